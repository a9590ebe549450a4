"""Passing split thresholds to CatBoost, and reading its trees back, both through temporary files.

CatBoost takes a user's thresholds (it calls them borders) only from a file, and shows its trees'
splits only in a saved model. `boosting.py` uses `quantized_pool` before it trains, and
`forest_from_catboost` afterwards, so that a saved run can predict without CatBoost.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calmix._models.forest import Forest
from calmix._training.learners.vectors.thresholds import split_thresholds
from calmix._utils.arrays import Array
from calmix._utils.errors import needs_extra, temporary_space_error

if TYPE_CHECKING:
    from catboost import CatBoost, Pool

# With fewer rows for each output, CatBoost's packing of binary features costs more than it saves.
_MIN_ROWS_FOR_PACKING = 5000


def quantized_pool(x: Array, labels: Array, weight: Array | None, n_outputs: int) -> "Pool":
    """Return these rows as a CatBoost dataset, binned by thresholds that come from them alone."""
    with needs_extra(None, "Boosting trees"):
        from catboost import Pool

    pool = Pool(x, labels, weight=weight, thread_count=1)
    borders = _borders_text(x, labels, n_outputs)
    with _temporary_file() as path:
        path.write_text(borders)
        pool.quantize(input_borders=str(path))
    return pool


def _borders_text(x: Array, labels: Array, n_outputs: int) -> str:
    """Return the text of CatBoost's borders file: a feature's index and a threshold on each line.

    CatBoost packs binary features (those with one threshold) in groups of eight, and evaluates 256
    bins for each group, leaf and output. On few rows that is up to eight times slower. To prevent
    the packing, each binary feature then gets a second threshold, above all of its values.
    """
    avoid_packing = len(x) < _MIN_ROWS_FOR_PACKING * n_outputs
    is_classification = labels.dtype.kind == "i"
    lines = []
    for feature, thresholds in enumerate(split_thresholds(x, labels, is_classification)):
        if avoid_packing and len(thresholds) == 1:
            thresholds = np.append(thresholds, x[:, feature].max() + 1)
        lines += [f"{feature}\t{float(threshold)}\n" for threshold in thresholds]
    return "".join(lines)


def forest_from_catboost(model: "CatBoost", depth: int, n_outputs: int) -> Forest:
    """Copy a fitted model's trees into arrays.

    CatBoost's trees are *oblivious*: all nodes of one level share a feature and a threshold. A tree
    that is shallower than `depth` is padded with infinite thresholds, which no row passes.
    """
    with _temporary_file() as path:
        model.save_model(str(path), format="json")
        trees = json.loads(path.read_bytes())["oblivious_trees"]

    split_features = np.zeros((len(trees), depth), np.int32)
    thresholds = np.full((len(trees), depth), np.inf, np.float32)
    leaves = np.zeros((len(trees), 2**depth, n_outputs), np.float32)
    for index, tree in enumerate(trees):
        for level, split in enumerate(tree["splits"] or ()):
            split_features[index, level] = split["float_feature_index"]
            thresholds[index, level] = split["border"]
        leaves[index].flat[: len(tree["leaf_values"])] = tree["leaf_values"]
    return Forest(split_features, thresholds, leaves, np.zeros(n_outputs))


@contextmanager
def _temporary_file() -> Iterator[Path]:
    """Yield a temporary path, and turn a failure to write or read it into a clear error."""
    from catboost import CatBoostError

    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "trees")
    except (OSError, CatBoostError, json.JSONDecodeError) as error:
        raise temporary_space_error("the trees", error) from None
