"""Searching `Examples` for duplicates, quickly enough for an audit of millions of rows.

Two rows are compared by their predicted scores, their time, and the other columns that came with
them. Two things differ from the search in a training table. A long file is screened on a sample
first, so that clean data cost little. And equal scores are common, so duplicates count only if they
would change a test of calibration.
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

# Among more predictions than this, duplicates are first looked for in about this many.
_SCREENED_ROWS = 10_000
# Duplicates among predictions are ignored unless they raise a test's variance by this factor.
_MIN_DESIGN_EFFECT = 1.05


def find_duplicate_rows(examples: Examples, rows: Array) -> Array | None:
    """Search some rows for duplicates, and return a cluster id for every row, or None."""
    if examples.scores is not None and len(rows) > 2 * _SCREENED_ROWS:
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
    """Return the rows with middling scores. A random sample would separate the duplicates."""
    assert examples.scores is not None
    fraction = _SCREENED_ROWS / len(rows)
    scores = examples.scores[rows]
    evenly_spaced = scores[:: len(rows) // _SCREENED_ROWS]
    quantiles = [0.5 - fraction / 2, 0.5 + fraction / 2]
    low, high = np.quantile(evenly_spaced, quantiles, method="nearest")
    sample = rows[(scores >= low) & (scores <= high)]
    # If many rows have the same score, narrow them down by the values of other columns too.
    for name in sorted(examples.compared):
        if len(sample) <= 2 * _SCREENED_ROWS:
            break
        assert examples.table is not None
        codes = examples.table.codes(name, sample)
        n_buckets = len(sample) // _SCREENED_ROWS
        sample = sample[codes % n_buckets == codes[0] % n_buckets]
    return sample


def _search(examples: Examples, rows: Array) -> Array | None:
    """Return the clusters of duplicates among these rows, or None if there are none that matter."""
    if not len(rows) or (examples.scores is None and not examples.compared):
        return None
    cluster = cluster_duplicates(
        _compared_columns(examples, rows),
        examples.y[rows],
        _points(examples.features, rows),
        examples.repeats_by_chance,
    )
    if cluster is None or examples.residuals is None:
        return cluster
    matters = design_effect(cluster, examples.residuals(rows)) >= _MIN_DESIGN_EFFECT
    return cluster if matters else None


def _compared_columns(examples: Examples, rows: Array) -> Iterator[Array]:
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
    columns = (_for_points(column.values[rows]) for column in features.columns.values())
    return columns_to_points(columns, len(rows))


def _for_points(values: Array) -> Array:
    """Return a feature as standardised numbers or, if it has too few numbers, as codes."""
    standardised = standardise(values) if values.dtype.kind == "f" else None
    return dense_rank(values) if standardised is None else standardised
