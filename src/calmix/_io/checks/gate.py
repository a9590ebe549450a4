"""Running the data checks on a set of examples that are all at hand.

`check_examples` looks for repeated ids, duplicates and leaks. It returns the clusters that the
caller must respect, and the features that are safe to use. `audit`, `calibrate` and the
scikit-learn wrappers all pass their data through it.
"""

from dataclasses import dataclass, replace

import numpy as np

from calmix._data.clusters import merge_clusters, split_clusters
from calmix._data.covariates import ColumnKind, Covariates
from calmix._data.rows import MANY_CLUSTERS, Rows
from calmix._io.checks.duplicate_examples import find_duplicate_rows
from calmix._io.checks.duplicates import warn_of_duplicates
from calmix._io.checks.examples import Examples
from calmix._io.checks.leaks import check_leaks, sample_for_leaks
from calmix._io.checks.policy import CheckPolicy
from calmix._io.columns.id_names import ends_in_id, names_category
from calmix._utils.arrays import Array
from calmix._utils.messages import quote_all
from calmix._utils.notes import warn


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
