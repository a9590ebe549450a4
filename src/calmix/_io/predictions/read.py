"""The entry points for reading predictions: from arrays, and from a file.

Each returns the `Predictions`, and a `Reading`: a record of which column had which *role*, such as
"label", "probs" or "weight". A `Request` says what the caller wants from a file. Its `Expected` is
what is known beforehand: the type of the predictions, their classes and likely column names.

A *baseline* is a second model for the same rows. A *follow-up* is how long a row was watched for an
event, as in survival analysis. A row is *censored* if that ended before its outcome was known.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from calmix._data.predictions import MultiLabel, Predictions
from calmix._io.checks.policy import CheckPolicy
from calmix._io.options import FileOptions, PredictionArrays, ReadOptions
from calmix._io.predictions.build import build_predictions
from calmix._io.predictions.check import check_arrays
from calmix._io.predictions.columns import columns_of_arguments
from calmix._io.predictions.competing import require_follow_up
from calmix._io.predictions.event import check_event_labels
from calmix._io.predictions.multilabel import check_multilabel_options
from calmix._io.predictions.npz_source import NpzSource
from calmix._io.predictions.read_source import read_source
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.roles import Expected, Request
from calmix._io.predictions.table_source import TableSource
from calmix._io.tables.paths import is_npz, opened_npz
from calmix._utils.messages import quote_path
from calmix._utils.options import PathLike

if TYPE_CHECKING:
    from calmix._io.tables.table import Table


def read_arrays(
    arguments: PredictionArrays, *, is_dense: bool = False
) -> tuple[Predictions, Reading]:
    """Read the arrays or data frames that a caller passed, and run the data checks on them.

    `is_dense` says that the arrays were flattened, so that each row is a pixel or a token.
    """
    predictions, reading = read_unchecked_arrays(arguments)
    return check_arrays(predictions, reading, arguments, is_dense=is_dense)


def read_unchecked_arrays(
    arguments: PredictionArrays, *, has_follow_up: bool = False
) -> tuple[Predictions, Reading]:
    """Read a caller's arrays without the data checks, which a baseline does not need again.

    `has_follow_up` is for a baseline. It says that the rows have follow-up times, which were passed
    with the first model and are not among these arguments.
    """
    columns = columns_of_arguments(arguments)
    if has_follow_up or columns.follow_up is not None:
        columns = check_event_labels(columns)
    else:
        require_follow_up(columns)
    predictions = build_predictions(columns, Expected())
    return predictions, Reading.of(predictions, columns.names)


def read_file(
    options: FileOptions, *, is_audit: bool = False, level: float | None = None
) -> tuple[Predictions, Reading]:
    """Read the file of `audit` or `calibrate`, with its weights, clusters, groups and features.

    Args:
        options: The command's options.
        is_audit: Whether the command is `audit`, which also tests a regression's intervals.
        level: The level of a regression's prediction intervals, if the user gave it.
    """
    predictions, reading = read_opened_file(
        open_file(options.predictions, options), options, is_audit=is_audit, level=level
    )
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow:  # The table is no longer needed. Release its memory so that NumPy can use it.
        pyarrow.default_memory_pool().release_unused()
    return predictions, reading


def read_opened_file(
    data: "Path | Table",
    options: FileOptions,
    *,
    is_audit: bool,
    level: float | None,
    hidden: Sequence[str] = (),
) -> tuple[Predictions, Reading]:
    """Do as `read_file` does, with what `open_file` returned. `hidden` columns get no role."""
    if options.multilabel:
        check_multilabel_options({**vars(options), "level": level})
    request = Request(
        columns=options.columns(),
        expected=Expected(MultiLabel if options.multilabel else None),
        positive=options.positive,
        is_evaluated=True,  # The model is tested against these rows' labels.
        level=level,
        study=options,  # for the weight, the cluster and the follow-up
        subgroups=options,  # for the groups and the features
        can_judge_intervals=is_audit,
        can_be_multilabel=True,
        reserved=options.drop,  # These columns get no role.
        hidden=hidden,
        policy=CheckPolicy.from_options(options),
    )
    return read_predictions(data, request, is_audit=is_audit)


def open_file(path: Path, options: ReadOptions) -> "Path | Table":
    """Return a file's table without any rows of totals, or the path itself for an .npz file."""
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
            return read_source(NpzSource(quote_path(data), arrays), request, is_audit)
    with data.locate_errors():  # An error about a row then names its line in the file.
        predictions, reading = read_source(TableSource(data), request, is_audit)
    return replace(predictions, line=data.positions), reading
