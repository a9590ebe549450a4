"""The entry points for reading predictions: from arrays, from a file, and from a baseline's file.

Each returns the checked predictions, and a `Reading`: a record of which column was read as what.
A `Request` says what the caller wants from a file, and `Expected` what it knows beforehand.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from calmix._data.predictions import MultiLabel, Predictions
from calmix._io.checks.policy import CheckPolicy
from calmix._io.options import FileOptions, PredictionArrays, ReadOptions
from calmix._io.predictions.build import build_predictions
from calmix._io.predictions.check import check_arrays, check_file
from calmix._io.predictions.columns import columns_of_arguments
from calmix._io.predictions.event import check_event_labels
from calmix._io.predictions.load import load_context, load_predictions
from calmix._io.predictions.multilabel import check_multilabel_options
from calmix._io.predictions.npz_source import NpzSource
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.resolve import find_named_truth, resolve_roles
from calmix._io.predictions.roles import Expected, Request, UnusedColumns
from calmix._io.predictions.run_file import is_run_file, with_run_options
from calmix._io.predictions.sources import Source
from calmix._io.predictions.table_source import TableSource
from calmix._io.predictions.unused_follow_up import check_unused_follow_up
from calmix._io.tables.paths import is_npz, opened_npz
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, quote, quote_path
from calmix._utils.notes import Doubt, warn, warn_of_doubt
from calmix._utils.options import PathLike

if TYPE_CHECKING:
    from calmix._io.tables.table import Table


def read_arrays(arguments: PredictionArrays) -> tuple[Predictions, Reading]:
    """Read the arrays or data frames that a caller passed, and run the data checks on them."""
    predictions, reading = read_unchecked_arrays(arguments)
    return check_arrays(predictions, reading, arguments)


def read_unchecked_arrays(
    arguments: PredictionArrays, *, has_follow_up: bool = False
) -> tuple[Predictions, Reading]:
    """Read a caller's arrays without the data checks, which a baseline does not need again.

    A *baseline* is a second model for the same rows. `has_follow_up` says that the rows have
    follow-up times, which were passed with the first model and are not among these arguments.
    """
    columns = columns_of_arguments(arguments)
    if has_follow_up or columns.follow_up is not None:
        columns = check_event_labels(columns)
    predictions = build_predictions(columns, Expected())
    return predictions, Reading.of(predictions, columns.names)


def read_file(
    options: FileOptions, *, is_audit: bool = False, level: float | None = None
) -> tuple[Predictions, Reading]:
    """Read the file of `audit` or `calibrate`, with its weights, clusters, groups and features.

    Args:
        options: The command's options.
        is_audit: Whether the command is `audit`, which fits nothing and judges intervals too.
        level: The level of a regression's prediction intervals, if the user gave it.
    """
    if options.multilabel:
        check_multilabel_options({**vars(options), "level": level})
    request = Request(
        columns=options.columns(),
        expected=Expected(MultiLabel if options.multilabel else None),
        positive=options.positive,
        is_judged=True,
        level=level,
        study=options,
        subgroups=options,
        can_judge_intervals=is_audit,
        can_be_multilabel=True,
        reserved=options.drop,
        policy=CheckPolicy.from_options(options),
    )
    predictions, reading = read_predictions(
        _open(options.predictions, options), request, is_audit=is_audit
    )
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow:  # The table is no longer needed. Release its memory so that NumPy can use it.
        pyarrow.default_memory_pool().release_unused()
    return predictions, reading


def read_baseline(
    path: Path, options: FileOptions, model: Predictions, model_reading: Reading
) -> tuple[Predictions, Reading]:
    """Read another model's predictions for the same rows.

    The file is read by the names of the model's columns if it has them, and otherwise by its own.
    """
    data = _open(path, options)
    columns = model_reading.remembered | options.columns()
    # If the baseline is a table with labels, they tell which class each of its columns is for.
    # Otherwise the model's classes are used. `data` is a `Path` only for an .npz file.
    if not isinstance(data, Path) and find_named_truth(data, columns):
        expected = Expected(type(model), classes=None, columns=columns)
        request = Request(expected=expected, positive=options.positive, study=options)
    else:
        request = Request(expected=Expected(type(model), getattr(model, "classes", None), columns))
    try:
        return read_predictions(data, request)
    except Ambiguous as error:
        # The options that would settle it apply to the model's file too, so none can be offered.
        raise CalmixError(
            f"In the baseline: {error.problem} Give its columns the same names as the model's."
        ) from None


def _open(path: Path, options: ReadOptions) -> "Path | Table":
    """Return a file's table, or the path itself for an .npz file."""
    if is_npz(path):
        return path
    # These import pyarrow, which is slow.
    from calmix._io.tables.read import read_table
    from calmix._io.tables.totals import without_totals

    return without_totals(read_table(path, options))


def read_predictions(
    data: "PathLike | Table", request: Request, *, is_audit: bool = False
) -> tuple[Predictions, Reading]:
    """Read the predictions in a table, or in the .npz file at a path.

    An unused column that is clearly a length of follow-up raises an error, since ignoring censoring
    biases the results. With `is_audit`, it gives a warning instead.
    """
    if isinstance(data, str | os.PathLike):
        with opened_npz(data) as arrays:
            return _read_source(NpzSource(quote_path(data), arrays), request, is_audit)
    with data.locate_errors():
        predictions, reading = _read_source(TableSource(data), request, is_audit)
    return replace(predictions, line=data.positions), reading


def _read_source(source: Source, request: Request, is_audit: bool) -> tuple[Predictions, Reading]:
    """Decide what each column holds, load the columns, and check their values."""
    if request.is_judged and is_run_file(source):
        request = with_run_options(source, request)
    if request.is_judged:  # A saved calibrator's features may be given apart from its predictions.
        for name in request.reserved:
            source.resolve(name)  # This raises an error if the name is misspelled.
    roles = resolve_roles(source, request)
    for column in roles.used:
        source.resolve(column)  # It raises an error for a column that could not be read.
    columns = load_predictions(source, roles, request)
    if request.is_judged and roles.has_truth:
        _warn_about_unused(roles.unused, has_options=request.study is not None)
        columns = load_context(source, roles, columns)
    if request.study and request.study.follow_up:
        columns = check_event_labels(columns)
    predictions = build_predictions(columns, request.expected)

    check_unused_follow_up(predictions, source, roles.unused.durations, request, only_warn=is_audit)
    reading = Reading.of(predictions, columns.names, roles.features.unsearched)
    if request.policy is None or not roles.has_truth:
        return predictions, reading
    return check_file(predictions, reading, source, roles, request)


def _warn_about_unused(unused: UnusedColumns, has_options: bool) -> None:
    """Warn about possible weights, clusters and intervals that the user did not ask to use.

    Args:
        unused: The columns.
        has_options: Whether the command takes weights and clusters, as `monitor` does not.
    """

    def doubt(column: str, role: str, condition: str) -> Doubt:
        """Word the warning. A `Doubt` can also be shown beside the verdict."""
        consequence = f"pass {option(role, column)}" if has_options else "an alarm may be false"
        return Doubt(f"The column {quote(column)} is not used.", f"If {condition}, {consequence}.")

    for column in unused.weights:
        warn(str(doubt(column, "weight", "it holds sampling weights")))
    for column in unused.clusters:
        warn_of_doubt(doubt(column, "cluster", "it marks rows that are not independent"))
    if unused.intervals:
        warn(
            "The columns 'low' and 'high' are not judged. "
            f"To judge them, give their level with {option('level')}."
        )
