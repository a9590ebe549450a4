"""The gate: one function that runs the checks for repeated ids, duplicates and leaks.

`audit`, `calibrate` and the scikit-learn wrappers all pass their data through `check_examples`. It
returns the features that are safe to use, and the clusters. A cluster is a set of rows that are not
independent, such as one patient's visits, and the caller must not divide it between two splits.

- A *repeated id* is a column, such as patient_id, that shows which rows belong together.
- *Duplicates* are rows that are equal, or nearly so.
- A *leak* is a feature that gives the label away.

`Examples` holds the labels `y`, the `features`, and the `table` of all the rows' other columns. Its
`named_features` are those that the user asked for by name, which are kept even if they look like
ids. `CheckPolicy` holds the user's options, such as the columns declared `categorical`.
"""

from dataclasses import dataclass, replace

import numpy as np

from calmix._data.clusters import merge_clusters, split_clusters
from calmix._data.covariates import ColumnKind, Covariates
from calmix._data.rows import MANY_CLUSTERS, Rows
from calmix._io.checks.duplicate_examples import find_duplicate_rows
from calmix._io.checks.duplicates import describe_duplicates
from calmix._io.checks.examples import Examples
from calmix._io.checks.leaks import check_leaks, sample_for_leaks
from calmix._io.checks.numeric_ids import find_numeric_id
from calmix._io.checks.policy import CheckPolicy
from calmix._io.columns.id_names import ends_in_id, names_category
from calmix._utils.arrays import Array
from calmix._utils.messages import quote_all
from calmix._utils.notes import warn
from calmix._utils.text import matching_key


@dataclass(frozen=True)
class CheckedExamples:
    """The outcome of the checks.

    Attributes:
        cluster: Each row's cluster, or None if all rows are independent. These are the user's
            clusters, or else a repeated id's. A row also shares a cluster with its duplicates.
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

    # `duplicates` gives each row a number that it shares with its duplicates, if there are any.
    duplicates = None if policy.rows_are_positions else find_duplicate_rows(examples, labelled_rows)
    # Features are not "real" if they are random projections of the data, or a kernel matrix.
    if checked.cluster is None and examples.has_real_features:
        checked = _check_numeric_ids(examples, duplicates, policy) or checked
    if duplicates is not None and not _are_already_clustered(duplicates, checked.cluster):
        warn(
            f"{describe_duplicates(duplicates[labelled_rows])} A row and its duplicates are "
            "treated as one cluster, and not as independent rows. Nothing needs to be done."
        )
        checked = replace(checked, cluster=merge_clusters(checked.cluster, duplicates))

    if checked.features and examples.has_real_features:
        sample = sample_for_leaks(labelled_rows)
        columns = {name: column.values[sample] for name, column in checked.features.columns.items()}
        check_leaks(columns, examples.y[sample], policy)
    return checked


def _check_numeric_ids(
    examples: Examples, duplicates: Array | None, policy: CheckPolicy
) -> CheckedExamples | None:
    """Use a numeric feature as the cluster if it behaves like an id. Return None if none does.

    The column stays among the features, since it may be a quantity too.
    """
    if not examples.features:
        return None
    exempt = {matching_key(name) for name in (*policy.allow_leak, *examples.named_features)}
    columns = [
        (name, column.values)
        for name, column in examples.features.columns.items()
        if column.kind == ColumnKind.NUMBER and matching_key(name) not in exempt
    ]
    numeric_id = find_numeric_id(columns, examples.y, duplicates)
    if numeric_id is None:
        return None
    warn(f"{numeric_id.describe()} Rows with the same value are treated as one cluster.")
    return CheckedExamples(numeric_id.cluster, numeric_id.name, examples.features)


def _are_already_clustered(duplicates: Array, cluster: Array | None) -> bool:
    """Return whether every row already shares a cluster with its duplicates."""
    if cluster is None:
        return False
    # Dividing the groups of duplicates by cluster makes more groups only if one spans two clusters.
    return bool(split_clusters(duplicates, cluster).max() == duplicates.max())


def _check_ids(examples: Examples, policy: CheckPolicy) -> CheckedExamples:
    """Use a repeated id as the cluster, and take all ids out of the features."""
    features = examples.features
    if examples.table is None:
        return CheckedExamples(examples.cluster, id_column=None, features=features)
    from calmix._io.checks.ids import find_repeated_ids  # This imports pyarrow, which is slow.

    # Declaring a feature categorical says that it is no id. For any other column the declaration is
    # ignored, because an id that is not a feature still marks the rows that belong together.
    feature_names = features.columns if features else {}
    declared = [name for name in policy.categorical if examples.table.find(name) in feature_names]
    policy = replace(policy, categorical=declared)

    candidates = [name for name in examples.id_candidates if name not in examples.named_features]
    n_levels_by_category = _count_category_levels(examples)
    ids = find_repeated_ids(
        examples.table, candidates, examples.y, policy, categories=n_levels_by_category.keys()
    )

    if features:
        id_names = [column.name for column in ids]
        # Also remove columns such as device_id that have an id's name and many values. Their rows
        # may be independent, but such a column is still of no use as a feature.
        declared_columns = {examples.table.find(name) for name in declared}
        for name, n_levels in n_levels_by_category.items():
            looks_like_id = n_levels > MANY_CLUSTERS and _is_named_like_id(name)
            if looks_like_id and name not in declared_columns:
                id_names.append(name)
        features = _without_ids(features, id_names, policy)

    if examples.cluster is not None or not ids:
        return CheckedExamples(examples.cluster, id_column=None, features=features)
    chosen_id = ids[0]  # `find_repeated_ids` puts the one that should define the clusters first.
    warn(f"{chosen_id.describe()} Rows with the same value are treated as one cluster.")
    return CheckedExamples(chosen_id.cluster, chosen_id.name, features)


def _count_category_levels(examples: Examples) -> dict[str, int]:
    """Count the distinct values of each categorical feature that the user did not ask for."""
    if not examples.features:
        return {}
    return {
        name: len(column.levels)
        for name, column in examples.features.columns.items()
        if column.kind == ColumnKind.CATEGORY and name not in examples.named_features
    }


def _is_named_like_id(name: str) -> bool:
    """Return whether a name ends in "id", unless it is a category's, as shop_id is."""
    return ends_in_id(name) and not names_category(name)


def _without_ids(features: Covariates, id_names: list[str], policy: CheckPolicy) -> Covariates:
    removed = [name for name in features.columns if name in id_names]
    if not removed:
        return features
    if not policy.is_estimator:  # A wrapped estimator still gets every column.
        names = quote_all(removed, limit=None)
        warn(f"These columns are ids, and so are not used as features: {names}.")
    return features.without(removed, "an id")
