"""Read a log: predictions with a time each, whose labels may not have arrived yet.

A log may be far longer than memory could hold as a table. So a file is read one *part* at a time,
which is a few of the table reader's blocks. Only the numbers that the monitor needs are kept, in
small types. Beside the log comes a `Reading`, which records the columns that were used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from calmix._data.log import Log, format_time
from calmix._data.predictions import Answers, Predictions, TopLabels
from calmix._io.checks.log import find_id_columns, hash_ids, without_repeats
from calmix._io.checks.policy import CheckPolicy
from calmix._io.options import LogOptions, PredictionArrays, ReadOptions
from calmix._io.predictions.build import build_predictions
from calmix._io.predictions.check import check_labels
from calmix._io.predictions.columns import ARGUMENT_NAMES, columns_of_arguments
from calmix._io.predictions.labels import as_categorical
from calmix._io.predictions.read import read_predictions
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.roles import Expected, Request
from calmix._io.predictions.sources import NpzSource
from calmix._io.tables.digit_dates import read_digit_dates
from calmix._io.tables.paths import is_npz, opened_npz
from calmix._io.tables.read import read_blocks, read_table
from calmix._io.tables.roles import read_time_cells
from calmix._io.tables.table import Table, concatenate
from calmix._io.tables.totals import without_totals
from calmix._utils.arrays import Array, ArrayLike, as_array, check_rows
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_path
from calmix._utils.notes import suppress_warnings

# How many of the table reader's blocks make up one part.
_BLOCKS_PER_PART = 8
# The fields of `Predictions` that the monitor does not use.
_DROPPED_FIELDS = frozenset({"logits", "line"})
# In a part's arrays, the hashes of a column of ids are kept under this and the column's name.
_ID_PREFIX = "id:"


@dataclass(frozen=True)
class _Part:
    """Some rows of a log, in the order of the file.

    Attributes:
        arrays: The arrays of their `Predictions` by field, and their times under "time".
        is_dated: Whether the times are dates, and not the user's own numbers.
        origin: If they are numbers, the table without its columns, to name a row in a message.
    """

    arrays: dict[str, Array]
    is_dated: bool
    origin: Table | None = None


def read_log_arrays(
    arguments: PredictionArrays, time: ArrayLike, options: ReadOptions
) -> tuple[Log, Reading]:
    """Read a log from a caller's arrays. A label that is NaN, None or masked has not arrived."""
    columns = columns_of_arguments(arguments)
    role = "label" if columns.correct is None else "correct"
    name = ARGUMENT_NAMES.get(role, role)
    truth = getattr(columns, role)
    is_missing = _is_missing(truth, name)
    if is_missing.any():
        # `build_predictions` refuses missing labels, so they are filled now and blanked afterwards.
        columns = replace(
            columns, **{role: _fill_missing_labels(as_array(truth, name), is_missing)}
        )

    predictions = build_predictions(columns, Expected(Answers if role == "correct" else None))
    if is_missing.any() and predictions.y is not None:
        blank = np.nan if predictions.y.dtype.kind == "f" else -1
        predictions = replace(predictions, y=np.where(is_missing, blank, predictions.y))
    reading = Reading.of(predictions, columns.names)
    log = _log_of_array(predictions, "time", time, options)
    return _checked(log, {}, reading, CheckPolicy.from_options(arguments)), reading


def _is_missing(truth: ArrayLike, name: str) -> Array:
    if truth is None:
        return np.zeros(0, bool)
    labels = as_array(truth, name)
    check_rows(labels, name)
    if labels.dtype.kind in "OSU":
        texts = as_categorical(labels, name, len(labels))
        return np.array([level == "" for level in texts.levels])[texts.codes]
    if np.ma.isMaskedArray(truth):
        return np.isnan(labels) | np.ma.getmaskarray(truth).ravel()
    return np.isnan(labels)


def _fill_missing_labels(labels: Array, is_missing: Array) -> ArrayLike:
    """Copy the first known label to the missing ones. Return None if no label is known."""
    if is_missing.all():
        return None
    filled = np.where(is_missing, labels[is_missing.argmin()], labels)
    # With the None values gone, NumPy can infer the labels' real type from a list.
    return filled.tolist() if filled.dtype == object else filled


def read_log_file(
    path: Path, options: LogOptions, *, time: str, level: float | None
) -> tuple[Log, Reading]:
    """Read a log from a table, a folder of Parquet files or an .npz file.

    Args:
        path: The file or folder.
        options: The options for reading it.
        time: The column with each row's time.
        level: The level of a regression's prediction intervals, if they are to be judged.
    """
    request = Request(
        columns=options.columns(),
        positive=options.positive,
        reserved=[time, *options.drop],
        is_judged=True,
        level=level,
        can_judge_intervals=True,
    )
    policy = CheckPolicy.from_options(options)
    if not is_npz(path):
        log, id_hashes, reading = _read_in_parts(path, options, time, request)
        return _checked(log, id_hashes, reading, policy), reading
    predictions, reading = read_predictions(path, request)
    with opened_npz(path) as arrays:
        times = arrays[NpzSource(quote_path(path), arrays).resolve(time)]
    log = _log_of_array(predictions, time, times, options)
    return _checked(log, {}, reading, policy), reading


def _checked(log: Log, id_hashes: dict[str, Array], reading: Reading, policy: CheckPolicy) -> Log:
    """Check the labels for markers such as -999, and leave out the rows that were logged twice."""
    log = replace(log, rows=check_labels(log.rows, reading, policy))
    return without_repeats(log, id_hashes)


def _read_in_parts(
    path: Path, options: ReadOptions, time: str, request: Request
) -> tuple[Log, dict[str, Array], Reading]:
    """Read a table's parts in turn. The first that has labels settles what the columns mean.

    The second result has the hashes of each column of ids, in the order of the log's rows.
    """
    tables = _part_tables(path, options)
    tables_read = 0
    for table in tables:
        tables_read += 1
        table.resolve(time, "time column")
        first, reading = read_predictions(table, request)
        if first.is_labelled().any():
            break

    taken = {*map(table.find, request.reserved), *chain(*reading.columns.values())}
    id_columns = find_id_columns(table, [name for name in table.columns if name not in taken])

    parts = []
    if tables_read == 1:
        parts.append(_compact(first, table, time, id_columns))
    else:  # the earlier parts were read without knowing the classes
        tables = _part_tables(path, options)

    expected = _expected_after(first, reading)
    request = replace(request, expected=expected)
    for table in tables:
        with suppress_warnings():  # The first part has already given the same warnings.
            predictions, _ = read_predictions(table, request)
        predictions = predictions.aligned(expected.classes or [])
        parts.append(_compact(predictions, table, time, id_columns))
    log, id_hashes = _join(parts, first)
    return log, id_hashes, reading


def _expected_after(first: Predictions, reading: Reading) -> Expected:
    """Return what the other parts of a log must have in common with its first labelled part."""
    columns = reading.remembered
    for role in ("label", "correct"):
        column = reading.single_column(role)
        if column:
            columns[role] = column
    return Expected(type(first), getattr(first, "classes", None), columns)


def _part_tables(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Yield the parts of a file as tables.

    The last blocks join the part before them, since a few rows by themselves can seem to contradict
    what the columns mean.
    """
    blocks = read_blocks(path, options, is_log=True)
    current = list(islice(blocks, _BLOCKS_PER_PART))
    following = list(islice(blocks, _BLOCKS_PER_PART))
    while len(following) == _BLOCKS_PER_PART:
        yield without_totals(concatenate(current))
        current = following
        following = list(islice(blocks, _BLOCKS_PER_PART))
    yield without_totals(concatenate(current + following))


def _log_of_array(
    predictions: Predictions, name: str, times: ArrayLike, options: ReadOptions
) -> Log:
    """Make a log of predictions whose times are an array, and not a table's column."""
    if str(getattr(times, "dtype", "")).startswith("period"):  # Arrow cannot read pandas's periods
        times = times.astype(str)
    if hasattr(times, "tz_convert") and np.ndim(times) == 1:
        # It stays in pandas, since NumPy would make a Python object of each time with a zone.
        check_rows(np.empty(len(times), bool), name, len(predictions))
    else:
        times = as_array(times, name)
        check_rows(times, name, len(predictions))
    table = read_table({name: times}, options)
    log, _ = _join([_compact(predictions, table, name)], predictions)
    return log


def _compact(
    predictions: Predictions, table: Table, time: str, id_columns: Sequence[str] = ()
) -> _Part:
    """Keep only the arrays that the monitor uses, with the table's times and ids."""
    if type(predictions) is TopLabels:
        predictions = _as_answers(predictions)
    arrays = {}
    for field in fields(predictions):
        values = getattr(predictions, field.name)
        if isinstance(values, np.ndarray) and field.name not in _DROPPED_FIELDS:
            arrays[field.name] = values
    if isinstance(predictions, TopLabels):  # any classification, but no regression
        # This is the smallest signed type that holds every class id, and -1 for a missing label.
        class_type = np.min_scalar_type(-len(predictions.classes) - 1)
        for name, values in arrays.items():
            arrays[name] = values.astype(np.float32 if values.dtype.kind == "f" else class_type)

    for name in id_columns:
        arrays[_ID_PREFIX + name] = hash_ids(table, name)
    every_row = np.ones(len(table), bool)
    times, is_dated = read_time_cells(table, table.resolve(time), every_row, fast=True)
    origin = None if is_dated else replace(table, columns={})
    return _Part({**arrays, "time": times}, is_dated, origin)


def _as_answers(predictions: TopLabels) -> Answers:
    """Keep only whether each top label was right, since each part may have other classes."""
    if predictions.y is None:
        return Answers.of(None, predictions.confidence)
    grades = np.where(predictions.y < 0, -1, predictions.events().y)
    return Answers.of(grades, predictions.confidence)


def _join(parts: list[_Part], template: Predictions) -> tuple[Log, dict[str, Array]]:
    """Merge the parts in order of time, into predictions of the same kind as `template`.

    The hashes of each column of ids are returned too. This empties the parts' arrays, to free their
    memory.
    """
    if len({part.is_dated for part in parts}) > 1:
        raise CalmixError(
            f"{option('time')} has dates in some rows, and numbers in others. "
            "Write all of them in the same way."
        )
    is_dated = parts[0].is_dated or _convert_digit_dates(parts)
    arrays = _merge_by_time(parts)
    times = arrays.pop("time")
    id_keys = [key for key in arrays if key.startswith(_ID_PREFIX)]
    id_hashes = {key.removeprefix(_ID_PREFIX): arrays.pop(key) for key in id_keys}
    if type(template) is TopLabels:
        template = Answers.of(None, np.ones(0))
    dropped = dict.fromkeys(_DROPPED_FIELDS.intersection(vars(template)))
    predictions = replace(template, **arrays, **dropped)  # type: ignore[arg-type]

    if times[0] == times[-1]:
        raise CalmixError(
            f"Every row has the same time, {quote(format_time(times[0], is_dated))}, so there is "
            f"no change to watch for. Name another {option('time')}, or judge these rows with an "
            "audit."
        )
    return Log(predictions, times, is_dated), id_hashes


def _convert_digit_dates(parts: list[_Part]) -> bool:
    """Replace numeric times such as 31032025 by seconds since 1970. Return whether they were."""
    origin = concatenate([part.origin for part in parts if part.origin is not None])
    times = np.concatenate([part.arrays["time"] for part in parts])
    seconds = read_digit_dates(times, origin.options.date_order, origin.place)
    if seconds is None:
        return False
    for part in parts:
        n_rows = len(part.arrays["time"])
        part.arrays["time"] = seconds[:n_rows]
        seconds = seconds[n_rows:]
    return True


def _merge_by_time(parts: list[_Part]) -> dict[str, Array]:
    """Copy each part straight to its rows' sorted positions, and free its arrays.

    Concatenating the parts and then sorting them would need twice the memory.
    """
    order = np.argsort(np.concatenate([part.arrays["time"] for part in parts]), kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    del order

    merged = {
        name: np.empty((len(places), *values.shape[1:]), values.dtype)
        for name, values in parts[0].arrays.items()
    }
    start = 0
    for part in parts:
        stop = start + len(part.arrays["time"])
        for name, values in merged.items():
            values[places[start:stop]] = part.arrays.pop(name)
        start = stop
    return merged
