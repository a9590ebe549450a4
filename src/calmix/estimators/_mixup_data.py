"""Building the training set of `MixupClassifier` and `MixupRegressor` from the arguments of `fit`.

`calmix.train` reads its rows from one table, in which options name the target, the weights and the
groups. A scikit-learn estimator gets these as separate arguments, and X holds only features. The
functions here build the same `Dataset` from them, so that both can share the training code.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from pandas.util import hash_array
from sklearn.utils import column_or_1d

from calmix._data.dataset import Dataset, RowSelection
from calmix._data.splits import dense_rank
from calmix._io.tables.memory import category_columns
from calmix._io.tables.table import Table
from calmix._models.tasks.base import Task
from calmix._training.data_options import DataOptions
from calmix._training.inputs.repeated_ids import check_repeated_ids
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables.features import FeatureColumns
from calmix._training.inputs.tables.texts import TextColumns
from calmix._utils.arrays import Array, ArrayLike, as_clusters, as_weights
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural
from calmix._utils.validation import check_count
from calmix.estimators._duplicate_weights import merge_duplicates

# One column or several, each given by its name or its position.
ColumnSelection: TypeAlias = str | int | Sequence[str | int] | None


def describe_features(
    X: Any,
    table: Table,
    options: DataOptions,
    *,
    text: ColumnSelection,
    categorical: ColumnSelection,
    has_column_names: bool,
) -> FeatureColumns:
    """Take every column as a feature, and mark those that are texts or categories.

    Args:
        X: The features as the user gave them. A frame's categorical dtypes are respected.
        table: The same columns, in the same order, as a table.
        options: The training options, which name the text encoder.
        text: The columns of free text.
        categorical: Further columns whose numbers stand for categories.
        has_column_names: Whether the table's names are the user's own, and not x0, x1 and so on.
    """
    names = list(table.columns)
    text_columns = _resolve_columns(table, text, "text")
    texts = TextColumns.from_options(table, names, replace(options, text=text_columns))

    categorical_columns = set(_resolve_columns(table, categorical, "categorical"))
    # A frame's columns are renamed in the table unless all their names are strings, so match them
    # by position.
    typed_as_category = category_columns(X)
    for frame_name, name in zip(getattr(X, "columns", ()), names, strict=False):
        if str(frame_name) in typed_as_category:
            categorical_columns.add(name)
    return FeatureColumns(
        table=table,
        names=names,
        categorical=categorical_columns,
        left_out={},  # No column of X has another role, such as the weight.
        from_array=not has_column_names,
        texts=texts,
    )


def _resolve_columns(table: Table, columns: ColumnSelection, argument: str) -> list[str]:
    """Return the names of the columns that are selected. `argument` is for error messages."""
    if columns is None:
        return []
    if isinstance(columns, str | int | np.integer):
        columns = [columns]
    all_names = list(table.columns)
    names = []
    for column in columns:
        if isinstance(column, str):
            names.append(table.resolve(column))
        else:
            check_count(f"A column's number in {argument}", column, 0, len(all_names) - 1)
            names.append(all_names[column])
    return names


def read_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    """Check the sample weights, and return one for each row. A scalar applies to all rows."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        return as_weights(np.full(n_rows, sample_weight), n_rows)
    return as_weights(np.asarray(sample_weight), n_rows)


def read_groups(groups: ArrayLike, n_rows: int) -> Array:
    """Check that no row lacks a group, and number the groups from 0."""
    as_clusters(groups, n_rows, "groups")  # This raises an error if one is missing.
    return dense_rank(column_or_1d(groups))


def use_repeated_ids(
    request: TrainingRequest, features: FeatureColumns, y: Array
) -> tuple[FeatureColumns, Array | None]:
    """Take the repeated ids out of the features, and return the clusters of the outermost one."""
    declared = {*features.categorical, *features.text_names}
    candidates = [name for name in features.names if name not in declared]
    ids = check_repeated_ids(
        request, features.table, y, candidates=candidates, categories=features.category_names
    )
    if not ids:
        return features, None
    return features.without_ids([column.name for column in ids]), ids[0].cluster


def build_dataset(
    features: FeatureColumns, y: Array, weight: Array | None, cluster: Array | None
) -> Dataset:
    """Join the features with each row's target, weight and cluster, and drop rows of weight 0."""
    all_rows = np.arange(len(y))
    dataset = Dataset(
        features=RowSelection(features, all_rows),
        y=y,
        position=all_rows,  # where the encoder finds each row in the table
        row=all_rows,  # the number by which a report names each row
        weight=weight,
        cluster=cluster,
    )
    return dataset if weight is None else dataset[np.flatnonzero(weight)]


def merge_duplicate_rows(dataset: Dataset, table: Table) -> Dataset:
    """Merge each set of duplicates into one row, with their summed weight.

    scikit-learn requires that repeating a row has the same effect as weighting it.
    """
    columns = [table.arrow(name).to_numpy() for name in sorted(table.columns)]
    hashes = [hash_array(column[dataset.position]) for column in columns]
    return merge_duplicates(dataset, hashes)


def check_enough_rows(dataset: Dataset, task: Task) -> None:
    """Raise an error if there are fewer than two rows, or a classifier's rows have one class."""
    if len(dataset) < 2 or (task.classes and np.ptp(dataset.y) == 0):
        samples = plural(len(dataset), "sample") + (" of one class" if task.classes else "")
        raise CalmixError(
            "Fitting needs samples that differ in y and have a weight above zero, "
            f"but got {samples}. Give more data."
        )
