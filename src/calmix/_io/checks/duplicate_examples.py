"""Finding duplicate rows among predictions, or in the data that an estimator is fitted to.

Both arrive as `Examples`, whose rows are compared by whichever of these fields it has:

- `scores`: one number for each row, which is equal where the predictions are equal.
- `time`: when a prediction was logged.
- `compared`: the names of further columns, which are in its `table`.
- `features`: a model's inputs, in which near-duplicates lie close together.

The search itself is in the `duplicates` package. This module adds two rules for predictions:

- A long file is first screened on a sample, and is searched in full only if the sample has
  duplicates. An audit of millions of clean rows therefore stays quick.
- Equal scores are common, so duplicates are ignored unless they would change a test of calibration.
"""

from collections.abc import Iterator

import numpy as np

from calmix._data.clusters import design_effect
from calmix._data.covariates import Covariates
from calmix._data.splits import dense_rank
from calmix._io.checks.duplicates import cluster_duplicates
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.checks.duplicates.near.table_points import columns_to_points, standardise
from calmix._io.checks.examples import Examples
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings

# The screening sample has about this many rows.
_SCREENED_ROWS = 10_000
# Its rows come from around these quantiles of the scores. Oversampling a rare class, for example,
# leaves duplicates mainly among the highest scores.
_SCREENED_QUANTILES = (0.05, 0.5, 0.95)
# Up to this many rows are searched directly, because a sample would save little time.
_MAX_UNSCREENED_ROWS = 2 * _SCREENED_ROWS
# Duplicates among predictions are ignored unless they raise a test's variance by this factor.
_MIN_DESIGN_EFFECT = 1.05


def find_duplicate_rows(examples: Examples, rows: Array) -> Array | None:
    """Return a cluster id for each example, shared with its duplicates, or None if there are none.

    Only the examples at the indices `rows` are searched. Each other one gets a cluster of its own.
    """
    are_predictions = examples.scores is not None
    if are_predictions and len(rows) > _MAX_UNSCREENED_ROWS:
        with suppress_warnings():
            if _search(examples, _sample_keeping_duplicates(examples, rows)) is None:
                return None
    searched_cluster = _search(examples, rows)
    if searched_cluster is None:
        return None
    cluster = np.full(len(examples.y), -1)
    cluster[rows] = searched_cluster
    is_unsearched = cluster < 0
    cluster[is_unsearched] = searched_cluster.max() + 1 + np.arange(np.count_nonzero(is_unsearched))
    return cluster


def _sample_keeping_duplicates(examples: Examples, rows: Array) -> Array:
    """Return the screening sample: all rows in a few narrow ranges of scores.

    Duplicates have equal scores, so they enter this sample together. A random sample would seldom
    hold both a row and its duplicate.
    """
    assert examples.scores is not None
    fraction_per_range = _SCREENED_ROWS / len(rows) / len(_SCREENED_QUANTILES)
    scores = examples.scores[rows]
    every_kth_score = scores[:: len(rows) // _SCREENED_ROWS]  # enough to estimate quantiles
    is_sampled = np.zeros(len(rows), bool)
    for centre in _SCREENED_QUANTILES:
        ends = np.clip([centre - fraction_per_range / 2, centre + fraction_per_range / 2], 0, 1)
        low, high = np.quantile(every_kth_score, ends, method="nearest")
        is_sampled |= (scores >= low) & (scores <= high)
    sample = rows[is_sampled]
    # If many rows have the same score, the sample is still too large. Then divide its rows into
    # buckets by another column's value, which duplicates share too, and keep one bucket.
    for name in sorted(examples.compared):
        if len(sample) <= _MAX_UNSCREENED_ROWS:
            break
        assert examples.table is not None
        codes = examples.table.codes(name, sample)  # an integer for each distinct value
        n_buckets = len(sample) // _SCREENED_ROWS
        buckets = codes % n_buckets
        sample = sample[buckets == buckets[0]]
    return sample


def _search(examples: Examples, rows: Array) -> Array | None:
    """Return the clusters of duplicates among these rows, or None if there are none that matter."""
    has_columns_to_compare = examples.scores is not None or bool(examples.compared)
    if not len(rows) or not has_columns_to_compare:
        return None
    cluster = cluster_duplicates(
        _compared_columns(examples, rows),
        examples.y[rows],
        _points(examples.features, rows),
        examples.repeats_by_chance,
    )
    if cluster is None or examples.residuals is None:
        return cluster
    # The design effect is the factor by which the duplicates raise the variance of the summed
    # prediction errors. It is 1 for independent rows, and 3 if each row occurs three times.
    matters = design_effect(cluster, examples.residuals(rows)) >= _MIN_DESIGN_EFFECT
    return cluster if matters else None


def _compared_columns(examples: Examples, rows: Array) -> Iterator[Array]:
    """Yield the columns in which duplicates are equal. The search may need only the first few."""
    if examples.scores is not None:
        yield examples.scores[rows]
    if examples.time is not None:
        yield examples.time[rows]
    for name in sorted(examples.compared):
        assert examples.table is not None
        yield examples.table.codes(name, rows)


def _points(features: Covariates | None, rows: Array) -> Points | None:
    """Return the rows as points for the search for near-duplicates, if they have features."""
    if not features:
        return None
    columns = (_as_point_column(column.values[rows]) for column in features.columns.values())
    return columns_to_points(columns, len(rows))


def _as_point_column(values: Array) -> Array:
    """Return a feature as standardised numbers, or else as an integer for each distinct value.

    `standardise` returns None if too many values are missing, or too few are distinct.
    """
    standardised = standardise(values) if values.dtype.kind == "f" else None
    return dense_rank(values) if standardised is None else standardised
