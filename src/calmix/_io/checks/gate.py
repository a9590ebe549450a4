"""Running the data checks on a set of examples that are all at hand.

`check_examples` looks for repeated ids, duplicates and leaks. It returns the clusters that the
caller must respect, and the features that are safe to use. `audit`, `calibrate` and the
scikit-learn wrappers all pass their data through it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.clusters import design_effect, merge_clusters, split_clusters
from calmix._data.covariates import ColumnKind, Covariates
from calmix._data.rows import MANY_CLUSTERS, Rows
from calmix._data.splits import dense_rank
from calmix._io.checks.duplicates import cluster_duplicates, warn_of_duplicates
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.checks.duplicates.near.table_points import columns_to_points, standardise
from calmix._io.checks.leaks import check_leaks, sample_for_leaks
from calmix._io.checks.policy import CheckPolicy
from calmix._io.columns.id_names import ends_in_id, names_category
from calmix._utils.arrays import Array
from calmix._utils.messages import quote_all
from calmix._utils.notes import suppress_warnings, warn

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# Among more predictions than this, duplicates are first looked for in about this many.
_SCREENED_ROWS = 10_000
# Duplicates among predictions are ignored unless they raise a test's variance by this factor.
_MIN_DESIGN_EFFECT = 1.05


@dataclass(frozen=True, kw_only=True)
class Examples:
    """The rows to check.

    Attributes:
        y: Each row's class id or numeric target, with -1 or NaN where it is missing.
        cluster: The clusters that the user gave. If there are any, ids define no others.
        table: The rows' other columns, or None if they have none.
        id_candidates: The columns of the table that may turn out to be ids.
        compared: The columns of the table in which duplicates are equal.
        features: The columns that a model will be fitted to, or that an audit will search.
        has_real_features: False if they only stand for the rows, as random projections do.
        named_features: The features that the user named one by one. They are kept even if ids.
        scores: For predictions, a number that is equal in rows with equal predictions.
        time: For a log of predictions, each row's time, which duplicates share too.
        residuals: For predictions, a function that returns some rows' errors, less their mean.
        repeats_by_chance: Whether independent rows can be equal. Long texts cannot.
    """

    y: Array
    cluster: Array | None = None
    table: "Table | None" = None
    id_candidates: Sequence[str] = ()
    compared: Sequence[str] = ()
    features: Covariates | None = None
    has_real_features: bool = True
    named_features: Sequence[str] = ()
    scores: Array | None = None
    time: Array | None = None
    residuals: Callable[[Array], Array] | None = None
    repeats_by_chance: bool = True


@dataclass(frozen=True)
class CheckedExamples:
    """The outcome of the checks.

    Attributes:
        cluster: The user's clusters, or else those of a repeated id, joined with the duplicates.
        id_column: The repeated id that defines the clusters, if there is one.
        features: The features, without any ids.
    """

    cluster: Array | None
    id_column: str | None
    features: Covariates | None


def check_examples(examples: Examples, policy: CheckPolicy) -> CheckedExamples:
    """Find the rows that are not independent, and check the features for ids and leaks."""
    checked = _check_ids(examples, policy)
    examples = replace(examples, features=checked.features)
    labelled_rows = np.flatnonzero(Rows(y=examples.y).is_labelled())
    if not len(labelled_rows):
        return checked

    duplicates = find_duplicate_rows(examples, labelled_rows)
    if duplicates is not None and not _lie_within(duplicates, checked.cluster):
        warn_of_duplicates(duplicates[labelled_rows])
        checked = replace(checked, cluster=merge_clusters(checked.cluster, duplicates))

    if checked.features and examples.has_real_features:
        sample = sample_for_leaks(labelled_rows)
        columns = {name: column.values[sample] for name, column in checked.features.columns.items()}
        check_leaks(columns, examples.y[sample], policy)
    return checked


def _lie_within(duplicates: Array, cluster: Array | None) -> bool:
    """Return whether every row already shares a cluster with its duplicates."""
    return cluster is not None and split_clusters(duplicates, cluster).max() == duplicates.max()


def _check_ids(examples: Examples, policy: CheckPolicy) -> CheckedExamples:
    """Use a repeated id as the cluster, and take all ids out of the features."""
    features = examples.features
    if examples.table is None:
        return CheckedExamples(examples.cluster, None, features)
    from calmix._io.checks.ids import find_repeated_ids  # This imports pyarrow, which is slow.

    n_levels_by_category = {
        name: len(column.levels)
        for name, column in (features.columns if features else {}).items()
        if column.kind == ColumnKind.CATEGORY and name not in examples.named_features
    }
    candidates = [name for name in examples.id_candidates if name not in examples.named_features]
    ids = find_repeated_ids(examples.table, candidates, examples.y, policy, n_levels_by_category)

    if features:
        # A column such as device_id may not make its rows dependent, but it is still no feature.
        id_names = [column.name for column in ids] + [
            name
            for name, n_levels in n_levels_by_category.items()
            if n_levels > MANY_CLUSTERS and _is_named_like_id(name, policy)
        ]
        features = _without_ids(features, id_names, policy)
    if examples.cluster is not None or not ids:
        return CheckedExamples(examples.cluster, None, features)
    warn(f"{ids[0].describe()} Rows with the same value are treated as one cluster.")
    return CheckedExamples(ids[0].cluster, ids[0].name, features)


def _is_named_like_id(name: str, policy: CheckPolicy) -> bool:
    return ends_in_id(name) and not names_category(name) and name not in policy.categorical


def _without_ids(features: Covariates, id_names: list[str], policy: CheckPolicy) -> Covariates:
    removed = [name for name in features.columns if name in id_names]
    if not removed:
        return features
    if not policy.is_estimator:  # A wrapped estimator still gets every column.
        warn(f"These columns are ids, and so are not used as features: {quote_all(removed, None)}.")
    return features.without(removed, "an id")


def find_duplicate_rows(examples: Examples, rows: Array) -> Array | None:
    """Search some rows for duplicates, and return a cluster id for every row, or None."""
    scores = examples.scores
    if scores is not None and len(rows) > 2 * _SCREENED_ROWS:
        with suppress_warnings():
            if _search(examples, _rows_with_middle_scores(scores, rows)) is None:
                return None
    searched_cluster = _search(examples, rows)
    if searched_cluster is None:
        return None
    cluster = np.full(len(examples.y), -1)
    cluster[rows] = searched_cluster
    is_unsearched = cluster < 0
    cluster[is_unsearched] = searched_cluster.max() + 1 + np.arange(np.count_nonzero(is_unsearched))
    return cluster


def _rows_with_middle_scores(scores: Array, rows: Array) -> Array:
    """Return a sample that keeps duplicates together, as a random one would not."""
    fraction = _SCREENED_ROWS / len(rows)
    evenly_spaced = rows[:: len(rows) // _SCREENED_ROWS]
    quantiles = [0.5 - fraction / 2, 0.5 + fraction / 2]
    low, high = np.quantile(scores[evenly_spaced], quantiles, method="nearest")
    row_scores = scores if len(rows) == len(scores) else scores[rows]
    return rows[(row_scores >= low) & (row_scores <= high)]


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
