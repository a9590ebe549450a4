"""Read a log: predictions with a time each, whose labels may not have arrived yet.

`monitor` calls `read_log_arrays` or `read_log_file`. Each also returns a `Reading`, which records
the columns that were used.

A log may be far longer than memory could hold as a table. The table reader yields it in blocks of
rows, and a few blocks make one *part*. `log_parts.py` shrinks and merges the parts, and
`log_context.py` reads their weights, clusters and groups.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from calmix._data.log import Log, fill_missing_weights
from calmix._data.predictions import Answers, Predictions, Probabilities, rarer_class
from calmix._data.rows import Rows
from calmix._io.checks.log import IdColumn, find_id_columns, without_repeats
from calmix._io.checks.policy import CheckPolicy
from calmix._io.options import LogOptions, PredictionArrays, ReadOptions
from calmix._io.predictions.build import build_predictions
from calmix._io.predictions.check import check_labels
from calmix._io.predictions.columns import ARGUMENT_NAMES, columns_of_arguments
from calmix._io.predictions.labels import as_categorical
from calmix._io.predictions.log_context import ContextReader
from calmix._io.predictions.log_parts import LogParts
from calmix._io.predictions.npz_source import NpzSource
from calmix._io.predictions.read import read_predictions
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.roles import Expected, Request
from calmix._io.tables.paths import is_npz, opened_npz
from calmix._io.tables.read import read_blocks, read_table
from calmix._io.tables.table import Table, concatenate
from calmix._io.tables.totals import without_totals
from calmix._utils.arrays import Array, ArrayLike, as_array, as_floats, check_rows
from calmix._utils.messages import quote_path
from calmix._utils.notes import suppress_warnings
from calmix._utils.options import as_strings

# How many of the table reader's blocks make up one part.
_BLOCKS_PER_PART = 8


def read_log_arrays(
    arguments: PredictionArrays, time: ArrayLike, options: ReadOptions, label_delay: float | None
) -> tuple[Log, Reading]:
    """Read a log from a caller's arrays. A label that is NaN, None or masked has not arrived."""
    columns = columns_of_arguments(arguments)
    # The truth is either the label, or whether the model's answer was correct.
    role = "label" if columns.correct is None else "correct"
    name = ARGUMENT_NAMES.get(role, role)  # the argument's name in messages: "y" or "correct"
    truth = getattr(columns, role)
    is_missing = _is_missing(truth, name)
    if is_missing.any():
        # `build_predictions` refuses missing labels, so they are filled now and blanked afterwards.
        filled = _fill_missing_labels(as_array(truth, name), is_missing)
        columns = replace(columns, **{role: filled})
        columns = replace(columns, weight=_fill_unlabelled_weights(columns.weight, is_missing))

    # `Answers` are predictions graded as right or wrong. With None, the arrays decide the type.
    expected = Expected(prediction_type=Answers if role == "correct" else None)
    predictions = build_predictions(columns, expected)
    if is_missing.any() and predictions.y is not None:
        # A missing target is NaN, and a missing class is -1.
        blank = np.nan if predictions.y.dtype.kind == "f" else -1
        predictions = replace(predictions, y=np.where(is_missing, blank, predictions.y))
    reading = Reading.of(predictions, columns.names)
    log = _log_of_array(predictions, predictions, "time", time, options)
    log = _checked(log, reading, CheckPolicy.from_options(arguments), {}, label_delay)
    return _with_event(log, reading, columns.positive), reading


def _is_missing(truth: ArrayLike, name: str) -> Array:
    """Return which rows have no label yet. The result is empty if no labels were given."""
    if truth is None:
        return np.zeros(0, bool)
    labels = as_array(truth, name)
    check_rows(labels, name)
    if labels.dtype.kind in "OSU":  # objects or text
        texts = as_categorical(labels, name, len(labels))
        return np.array([level == "" for level in texts.levels])[texts.codes]
    if np.ma.isMaskedArray(truth):
        return np.isnan(labels) | np.ma.getmaskarray(truth).ravel()
    return np.isnan(labels)


def _fill_missing_labels(labels: Array, is_missing: Array) -> ArrayLike:
    """Copy the first known label to the missing ones. Return None if no label is known."""
    if is_missing.all():
        return None
    first_known = labels[is_missing.argmin()]
    filled = np.where(is_missing, first_known, labels)
    # With the None values gone, NumPy can infer the labels' real type from a list.
    return filled.tolist() if filled.dtype == object else filled


def _fill_unlabelled_weights(weight: ArrayLike, is_unlabelled: Array) -> ArrayLike:
    """Fill in missing weights if only unlabelled rows lack one. Others raise an error later."""
    if weight is None:
        return None
    values = as_floats(weight, "sample_weight")
    if values.shape != is_unlabelled.shape or np.isnan(values[~is_unlabelled]).any():
        return weight
    return fill_missing_weights(values)


def read_log_file(
    path: Path, options: LogOptions, *, time: str, level: float | None, label_delay: float | None
) -> tuple[Log, Reading]:
    """Read a log from a table, a folder of Parquet files or an .npz file.

    Args:
        path: The file or folder.
        options: The options for reading it.
        time: The column with each row's time.
        level: The level of a regression's prediction intervals, if they are to be judged.
        label_delay: How long a label can take to arrive. Newer rows lose their labels.
    """
    request = Request(
        columns=options.columns(),
        positive=options.positive,
        reserved=[time, *options.drop, *_context_columns(options)],  # These are no predictions.
        log_sampling=options,
        is_evaluated=True,  # The model is judged on these rows, so their labels are needed.
        level=level,
        can_judge_intervals=True,
    )
    if is_npz(path):
        log, reading = _read_npz(path, options, time, request)
        id_hashes: dict[IdColumn, Array] = {}
    else:
        log, id_hashes, reading = _read_in_parts(path, options, time, request)
    log = _checked(log, reading, CheckPolicy.from_options(options), id_hashes, label_delay)
    return _with_event(log, reading, options.positive), reading


def _context_columns(options: LogOptions) -> list[str]:
    """Return the columns that the user named as the weight, the cluster and the groups."""
    return [name for name in (options.weight, options.cluster, *as_strings(options.group)) if name]


def _checked(
    log: Log,
    reading: Reading,
    policy: CheckPolicy,
    id_hashes: dict[IdColumn, Array],
    label_delay: float | None,
) -> Log:
    """Check for markers such as -999, and leave out repeated rows and labels that are too new."""
    log = replace(log, rows=check_labels(log.rows, reading, policy))
    return without_repeats(log, id_hashes).with_label_delay(label_delay)


def _with_event(log: Log, reading: Reading, named_event: object) -> Log:
    """Make the rarer of two classes the event, unless the user or a single column chose it.

    This needs all the labels that are judged, since one part's may all be events.
    """
    rows = log.rows
    is_chosen = named_event is not None or reading.single_score_class is not None
    if is_chosen or not isinstance(rows, Probabilities):
        return log
    return replace(log, rows=replace(rows, positive=rarer_class(rows, rows.classes)))


def _read_npz(path: Path, options: LogOptions, time: str, request: Request) -> tuple[Log, Reading]:
    """Read a log from an .npz file."""
    predictions, reading = read_predictions(path, request)
    with opened_npz(path) as arrays:
        source = NpzSource(quote_path(path), arrays)
        times = arrays[source.resolve(time)]
        names = [source.resolve(name) for name in (time, *_context_columns(options))]
        for name in names:
            check_rows(arrays[name], name, len(predictions))
        names += [name for name in source.columns if source.has_value_per_row(name, names[0])]
        table = source.feature_table(list(dict.fromkeys(names)))
    context = ContextReader(table, options, _unused_columns(table, request, reading))
    context.add(table, predictions.is_labelled())
    log = _log_of_array(predictions, context.finish(), time, times, options)
    return log, _with_context_columns(reading, context)


def _with_context_columns(reading: Reading, context: ContextReader) -> Reading:
    """Record the columns of weights and clusters, and the unused ones that could be groups."""
    columns = {**reading.columns, **{role: [name] for role, name in context.columns.items()}}
    return replace(reading, columns=columns, unused_features=context.possible_groups.names)


def _read_in_parts(
    path: Path, options: LogOptions, time: str, request: Request
) -> tuple[Log, dict[IdColumn, Array], Reading]:
    """Read a table's parts in turn. The first that has labels settles what the columns mean.

    Returns:
        The log; the hashes of each column of ids, in the order of the log's rows, which reveal rows
        that were logged twice; and the record of the columns that were used.
    """
    tables = _part_tables(path, options)
    n_tables_read = 0
    # Stop at the first labelled part. If there is none, the last part takes its place.
    for table in tables:
        n_tables_read += 1
        table.resolve(time, "time column")  # This raises an error if the column is absent.
        first_labelled, reading = read_predictions(table, request)
        if first_labelled.is_labelled().any():
            break
    if _may_lack_a_class(first_labelled, reading):
        for later_table in tables:
            n_tables_read += 1
            if _has_other_labels(later_table, table, reading):
                table = concatenate([table, later_table])
                first_labelled, reading = read_predictions(table, request)
                break
    unused_columns = _unused_columns(table, request, reading)
    id_columns = find_id_columns(table, unused_columns)
    context = ContextReader(table, options, unused_columns)

    parts = LogParts(time, id_columns)
    if n_tables_read == 1:
        # Keep the part that was just read. `tables` will go on from the second part.
        parts.add(first_labelled, table)
        context.add(table, first_labelled.is_labelled())
    else:
        # The other parts were read without knowing the classes, so start again.
        tables = _part_tables(path, options)

    expected = _expected_after(first_labelled, reading)
    request = replace(request, expected=expected)
    for table in tables:
        with suppress_warnings():  # The first part has already given the same warnings.
            predictions, _ = read_predictions(table, request)
        predictions = predictions.aligned(expected.classes or [])  # one order of classes for all
        parts.add(predictions, table)
        context.add(table, predictions.is_labelled())
    pa.default_memory_pool().release_unused()  # NumPy needs the tables' memory from here on.
    log, id_hashes = parts.join(first_labelled, context.finish())
    return log, id_hashes, _with_context_columns(reading, context)


def _may_lack_a_class(part: Predictions, reading: Reading) -> bool:
    """Return whether a part names one class of two, as in a log that is sorted by its labels."""
    if reading.single_score_class is None or not reading.single_column("label"):
        return False
    return len(np.unique(part.y[part.is_labelled()])) == 1


def _has_other_labels(table: Table, earlier: Table, reading: Reading) -> bool:
    """Return whether a table has a label that an earlier one lacks."""
    [column] = reading.columns["label"]
    return not set(table.text(column).levels) <= set(earlier.text(column).levels)


def _unused_columns(table: Table, request: Request, reading: Reading) -> list[str]:
    """Return the columns that have no role, and that the user did not drop."""
    taken = {table.find(name) for name in request.reserved}
    for names in reading.columns.values():
        taken.update(names)
    return [name for name in table.columns if name not in taken]


def _expected_after(first: Predictions, reading: Reading) -> Expected:
    """Return what the other parts of a log must have in common with its first labelled part."""
    # Map roles to column names, such as {"probs": "risk"}. `remembered` has those that would not be
    # recognised by themselves. The column of the truth is added, whatever its name.
    columns = reading.remembered
    for role in ("label", "correct"):
        column = reading.single_column(role)
        if column:
            columns[role] = column
    classes = getattr(first, "classes", None)  # A regression has none.
    return Expected(prediction_type=type(first), classes=classes, columns=columns)


def _part_tables(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Yield the parts of a file as tables.

    Any blocks left over at the end join the part before them, since a few rows by themselves can
    seem to contradict what the columns mean.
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
    predictions: Predictions, context: Rows, name: str, times: ArrayLike, options: ReadOptions
) -> Log:
    """Make a log of predictions whose times are an array, and not a table's column.

    `context` has the rows' weights, clusters and groups, and `name` is what to call the times.
    """
    if str(getattr(times, "dtype", "")).startswith("period"):  # Arrow cannot read pandas's periods
        times = times.astype(str)
    if hasattr(times, "tz_convert") and np.ndim(times) == 1:
        # The times stay in pandas, since NumPy would make a Python object of each time with a zone.
        # Only their number is checked, through a stand-in array of the same length.
        check_rows(np.empty(len(times), bool), name, len(predictions))
    else:
        times = as_array(times, name)
        check_rows(times, name, len(predictions))
    parts = LogParts(name)
    parts.add(predictions, read_table({name: times}, options))
    log, _ = parts.join(predictions, context)
    return log
