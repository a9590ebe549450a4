"""The steps that turn the columns of a table, or the arrays of an .npz file, into predictions.

1. Decide each column's role, such as the label or a probability (`resolve_roles`).
2. Load those columns, check their values, and build the `Predictions`.
3. Run the data checks, for duplicates, repeated ids and leaks (`check_file`).

Rows are read for one of two purposes. If `request.is_evaluated`, the model is tested against their
labels, as in `audit`, `calibrate` and `monitor`. Weights, clusters and groups are then loaded too,
and an unused column that could change the result gets a warning. Otherwise the rows are a baseline,
or new rows for a saved calibrator, and only their predictions and labels are needed.
"""

from collections.abc import Sequence
from dataclasses import replace

from calmix._data.predictions import Predictions
from calmix._io.predictions.build import build_predictions
from calmix._io.predictions.check import check_file
from calmix._io.predictions.competing import require_follow_up
from calmix._io.predictions.event import check_event_labels
from calmix._io.predictions.load import load_context, load_predictions
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.resolve import resolve_roles
from calmix._io.predictions.roles import Request, UnusedColumns
from calmix._io.predictions.run_file import is_run_file, with_run_options
from calmix._io.predictions.sources import Source
from calmix._io.predictions.unused_follow_up import check_unused_follow_up
from calmix._utils.errors import Ambiguous
from calmix._utils.messages import option, quote
from calmix._utils.notes import Doubt, warn, warn_of_doubt


def read_source(source: Source, request: Request, is_audit: bool) -> tuple[Predictions, Reading]:
    """Return the predictions, and a record of which column was read as what.

    Args:
        source: The table or the .npz file.
        request: The columns that the user named, and what the command needs.
        is_audit: Whether an unused column of follow-up times gets a warning, and not an error.
    """
    is_from_run = request.is_evaluated and is_run_file(source)
    if request.is_evaluated:
        if is_from_run:  # calmix wrote it, so its column `weight` needs no option.
            request = with_run_options(source, request)
        _require_columns(source, request.reserved)  # the dropped columns, and a log's time

    roles = resolve_roles(source, request)
    _require_columns(source, roles.used)

    columns = load_predictions(source, roles, request)
    if request.is_evaluated and roles.has_truth:
        if request.log_sampling:
            _refuse_unused_weights(roles.unused)
        _warn_about_unused(roles.unused)
        columns = load_context(source, roles, columns)  # weights, clusters, groups and features
        require_follow_up(columns)
    if request.study and request.study.follow_up:
        columns = check_event_labels(columns)  # Does the label 1 mean the event, or censoring?
    predictions = build_predictions(columns, request.expected)
    check_unused_follow_up(predictions, source, roles.unused.durations, request, only_warn=is_audit)

    reading = Reading.of(predictions, columns.names, roles.features.unused_features)
    reading = replace(reading, is_from_run=is_from_run)
    wants_data_checks = request.policy is not None
    if wants_data_checks and roles.has_truth:
        return check_file(predictions, reading, source, roles, request)
    return predictions, reading


def _require_columns(source: Source, names: Sequence[str]) -> None:
    """Raise an error if one of these columns is absent, or could not be read."""
    for name in names:
        source.resolve(name)


def _refuse_unused_weights(unused: UnusedColumns) -> None:
    """Raise an error for a log's possible weights. A nightly job's warning would go unread."""
    if unused.weights:
        column = unused.weights[0]
        raise Ambiguous(
            f"The column {quote(column)} looks like a sampling weight, and to ignore one would "
            "raise false alarms.",
            {"If it is one": {"weight": column}, "If it is not": {"drop": column}},
        )


def _warn_about_unused(unused: UnusedColumns) -> None:
    """Warn about possible weights, clusters and intervals that the user did not ask to use."""

    def doubt(column: str, role: str, condition: str) -> Doubt:
        """Word the warning. A `Doubt` can also be shown beside the verdict."""
        advice = f"If {condition}, pass {option(role, column)}."
        return Doubt(f"The column {quote(column)} is not used.", advice)

    for column in unused.weights:  # Often a body weight, so the verdict does not repeat this.
        warn(str(doubt(column, "weight", "it holds sampling weights")))
    for column in unused.clusters:
        warn_of_doubt(doubt(column, "cluster", "it marks rows that are not independent"))
    if unused.intervals:
        warn(
            "The columns 'low' and 'high' are not judged. "
            f"To judge them, give their level with {option('level')}."
        )
