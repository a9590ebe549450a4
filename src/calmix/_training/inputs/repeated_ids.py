"""What training does about an id that repeats, such as the `patient_id` of a table of visits.

A model that is tested on other visits of its training patients looks far better than it is, whether
or not the id is a feature. So the rows of each id are kept together, as with `split_by`, and the id
is not learned from. But the user may mean a column that would be a feature as a category, such as
one of a fixed set of customers. That is ambiguous, and raises an error.

`tables/numeric_ids.py` does the same for the features that are read as quantities.
"""

from collections.abc import Collection, Sequence

import numpy as np

from calmix._data.clusters import split_clusters
from calmix._io.checks.ids import find_repeated_ids
from calmix._io.checks.policy import CheckPolicy
from calmix._io.checks.repeats import RepeatedId
from calmix._io.columns.id_names import names_individual
from calmix._io.tables.table import Table
from calmix._training.inputs.request import TrainingRequest
from calmix._utils.arrays import Array
from calmix._utils.errors import Ambiguous
from calmix._utils.messages import option, quote
from calmix._utils.notes import Doubt, suppress_warnings, warn, warn_of_doubt

# An id could serve as a category only if at least this fraction of the rows repeat an earlier one.
_MIN_REPEATS_FOR_CATEGORY = 0.1


def check_repeated_ids(
    request: TrainingRequest,
    table: Table,
    y: Array,
    *,
    candidates: Sequence[str],
    features: Sequence[str] = (),
    categories: Collection[str] = (),
) -> list[RepeatedId]:
    """Return the repeated ids, none of which is to be a feature. The first defines the clusters.

    Args:
        request: The options.
        table: The training table.
        y: Its targets, with -1 or NaN where they are missing.
        candidates: The columns that may be ids.
        features: Those that the user could declare to be categories, and have the model use.
        categories: The features that are categorical.
    """
    options = request.options
    if options.split_by:
        return []
    if options.time:
        # A split by time tests on the future, in which the same people may well recur. Keeping
        # their rows together could leave no rows to train on.
        candidates = features
    else:
        _warn_of_ids_as_categories(request, table, y, features)
    ids = find_repeated_ids(table, candidates, y, request.policy, categories)
    for column in ids:
        if column.name in features and _could_be_category(column, table, features):
            raise ask_about_id(column)
    if ids:
        warn(
            f"{ids[0].describe()} Rows with the same value stay on the same side of every split, "
            "and the model does not learn from it."
        )
    return ids


def ask_about_id(column: RepeatedId, may_be_quantity: bool = False) -> Ambiguous:
    """Return the error that gives the option for each reading of the column."""
    readings = {
        "To keep the rows of each id together": {"split_by": column.name},
        "If it is a category that new rows will share": {"categorical": column.name},
    }
    if may_be_quantity:
        readings["If it is a quantity that really decides the label"] = {"allow_leak": column.name}
    return Ambiguous(
        f"{column.describe()} A model that is tested on the ids that it was trained on looks "
        "better than it is.",
        readings,
    )


def _warn_of_ids_as_categories(
    request: TrainingRequest, table: Table, y: Array, features: Sequence[str]
) -> None:
    """Say what the results mean if the user declared a person's id to be a category."""
    declared = [table.resolve(name) for name in request.policy.categorical]
    names = [name for name in declared if name in features and names_individual(name)]
    with suppress_warnings():  # A category has no placeholders to report.
        ids = find_repeated_ids(table, names, y, CheckPolicy())
    for column in ids:
        observation = (
            f"Column {quote(column.name)} is used as a category, so the results hold only for new "
            "rows whose value in it was seen in training."
        )
        advice = (
            f"To test on unseen values, pass {option('split_by', column.name)} in place of "
            f"{option('categorical', column.name)}."
        )
        warn_of_doubt(Doubt(observation, advice))


def _could_be_category(column: RepeatedId, table: Table, features: Sequence[str]) -> bool:
    """Return whether an id often repeats in rows that are not plain duplicates of each other."""
    min_distinct_rows = column.n_clusters + _MIN_REPEATS_FOR_CATEGORY * len(table)
    distinct_rows = column.cluster
    for name in features:
        distinct_rows = split_clusters(distinct_rows, table.codes(name) + 1)
        if np.max(distinct_rows) + 1 >= min_distinct_rows:
            return True
    return False
