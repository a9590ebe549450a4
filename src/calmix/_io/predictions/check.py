"""Pass the predictions that were read, from a file or from arrays, through the data checks.

The checks, in `_io/checks`, look for problems such as repeated ids, duplicate rows and labels that
mark a missing value. This module tells them which other columns came with the rows: those that
could be ids, and those to compare when looking for duplicates. For example, take a file with the
columns label, p_sick, patient, age and hospital, audited with `--group hospital`:

    column          its use                              could be an id    compared for duplicates
    label, p_sick   the predictions                      no                always
    hospital        a group, to report separately        no                yes
    patient, age    features: they describe the row      yes               yes

A `Reading` records which column was read as what. If the checks find an id that repeats, it becomes
the rows' *cluster*, which marks rows that are not independent, and the returned `Reading` says so.
"""

from collections.abc import Mapping
from dataclasses import replace

from calmix._data.predictions import Predictions
from calmix._io.checks.policy import CheckPolicy
from calmix._io.checks.predictions import (
    OtherColumns,
    check_prediction_labels,
    check_prediction_rows,
)
from calmix._io.options import PredictionArrays, SubgroupArrays
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.roles import Request, Roles
from calmix._io.predictions.run_file import is_run_file
from calmix._io.predictions.sources import Source
from calmix._utils.options import as_strings


def check_file(
    predictions: Predictions, reading: Reading, source: Source, roles: Roles, request: Request
) -> tuple[Predictions, Reading]:
    """Check a file's predictions, together with the file's other columns.

    Args:
        predictions: The rows.
        reading: The record of how they were read.
        source: Their table or .npz file.
        roles: The use of each of its columns. `roles.used` names those that hold the predictions,
            the labels, the weights and the like. It excludes the groups and the features.
        request: What the command asked for. Its `policy` holds the user's options for the checks.
    """
    assert request.policy is not None
    others = _other_columns_of_file(source, roles, request)
    policy = request.policy
    if is_run_file(source):
        # This is the predictions.csv of a calmix run, whose labels were checked when it trained.
        policy = policy.allowing_markers()
    return _check(predictions, reading, others, policy)


def _other_columns_of_file(source: Source, roles: Roles, request: Request) -> OtherColumns:
    """Collect a file's columns that could be ids, and those to compare for duplicates."""
    assert request.subgroups is not None  # the user's options for groups and features

    # A reserved column is one that the user dropped, or that has another use, such as a log's time.
    reserved = [source.find(name) for name in request.reserved]  # None if the file lacks it
    cannot_be_ids = {*roles.used, *roles.groups, *reserved}
    # An .npz file may also hold arrays of other lengths, which do not belong to the rows.
    id_candidates = [
        name
        for name in source.columns
        if name not in cannot_be_ids and source.has_value_per_row(name, reference=roles.used[0])
    ]

    # Features count here whether or not the user chose them for the audit.
    compared = {*roles.features.chosen, *roles.features.unused_features, *roles.groups}
    if roles.follow_up:  # the column of survival times
        compared.add(roles.follow_up)

    if not id_candidates and not compared:
        return OtherColumns()
    return OtherColumns(
        table=source.feature_table(sorted({*id_candidates, *compared})),
        id_candidates=id_candidates,
        compared=sorted(compared),
        # A feature that the user asked for by name is kept, even if it looks like an id.
        named_features=[source.resolve(name) for name in as_strings(request.subgroups.features)],
    )


def check_arrays(
    predictions: Predictions,
    reading: Reading,
    arguments: PredictionArrays,
    *,
    is_dense: bool = False,
) -> tuple[Predictions, Reading]:
    """Check a caller's arrays, and leave out the features that the caller dropped.

    `is_dense` says that each row is a position in an example: a pixel or a token. Equal rows are
    then normal, and do not count as duplicates.
    """
    policy = replace(CheckPolicy.from_options(arguments), rows_are_positions=is_dense)
    # Only the functions whose arguments are `SubgroupArrays` take `features` and `drop`.
    if not isinstance(arguments, SubgroupArrays) or predictions.features is None:
        return _check(predictions, reading, OtherColumns(), policy)
    from calmix._io.tables.covariates import feature_table  # It imports pyarrow, which is slow.

    table = feature_table(arguments.features, len(predictions))
    dropped = [table.resolve(name) for name in as_strings(arguments.drop)]
    features = predictions.features.without(dropped, "dropped")  # The report gives this reason.
    names = [name for name in table.columns if name not in dropped]
    others = OtherColumns(
        table=table,
        id_candidates=names,
        compared=list(features.columns),
        # A caller picks a dict's entries one by one, so they are kept even if they look like ids.
        # A data frame is often passed whole.
        named_features=names if isinstance(arguments.features, Mapping) else (),
    )
    return _check(replace(predictions, features=features), reading, others, policy)


def check_labels(predictions: Predictions, reading: Reading, policy: CheckPolicy) -> Predictions:
    """Check the labels and any follow-up times for markers of a missing value."""
    return check_prediction_labels(
        predictions,
        policy,
        label_name=reading.single_column("label") or "y",
        follow_up_name=reading.single_column("follow_up") or "follow_up",
    )


def _check(
    predictions: Predictions, reading: Reading, others: OtherColumns, policy: CheckPolicy
) -> tuple[Predictions, Reading]:
    """Check the labels and then the rows, and record any id that has become the cluster."""
    predictions = check_labels(predictions, reading, policy)
    predictions, id_column = check_prediction_rows(predictions, others, policy)
    if id_column is None:
        return predictions, reading
    # The id now has a use, so it is no longer among the columns that could have been features.
    unused_features = [name for name in reading.unused_features if name != id_column]
    columns = {**reading.columns, "cluster": [id_column]}
    return predictions, replace(reading, columns=columns, unused_features=unused_features)
