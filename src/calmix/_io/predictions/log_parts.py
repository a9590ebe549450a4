"""Hold a long log of predictions in little memory, and put its rows in order of time.

A log is read one *part* at a time. `compact_part` reduces a part to the arrays that the monitor
needs, in small types, and `join_parts` merges all parts into one `Log`. `log.py` calls both.

`Predictions` are dataclasses of arrays, with the labels in `y`. Three kinds matter here:

- `TopLabels` have a predicted class and its confidence. A log stores them as `Answers`.
- `Answers`, a subclass of `TopLabels`, have the confidence and whether the prediction was right.
- `Probabilities`, another subclass, have a probability for every class.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np

from calmix._data.log import Log, format_time
from calmix._data.predictions import Answers, Predictions, TopLabels
from calmix._data.rows import Groups, Rows
from calmix._io.checks.log import IdColumn, hash_ids
from calmix._io.tables.digit_dates import read_digit_dates
from calmix._io.tables.roles import read_time_cells
from calmix._io.tables.table import Table, concatenate
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote

# The fields of `Predictions` that the monitor does not use.
_DROPPED_FIELDS = frozenset({"logits", "line"})
# The arrays that `join_parts` gets for the whole log at once, and that a part therefore leaves out.
_CONTEXT_FIELDS = frozenset({"weight", "cluster"})

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class LogPart:
    """Some rows of a log, in the order of the file.

    Attributes:
        arrays: The arrays of their `Predictions` by field, and their times under "time".
        id_hashes: The hashes of each column of ids. They reveal rows logged twice.
        is_dated: Whether the times are dates, and not the user's own numbers.
        origin: A table with no columns, which knows each row's line in the file. It is kept if the
            times are numbers. They may turn out to be dates like 31032025, and an error must then
            be able to point to an invalid one.
    """

    arrays: dict[str, Array]
    id_hashes: dict[IdColumn, Array]
    is_dated: bool
    origin: Table | None = None


def compact_part(
    predictions: Predictions, table: Table, time: str, id_columns: Sequence[IdColumn] = ()
) -> LogPart:
    """Keep only the arrays that the monitor uses, with the table's times and ids.

    Args:
        predictions: The rows of the part.
        table: The same rows, with all their columns.
        time: The name of the column of times.
        id_columns: The columns of ids.
    """
    if type(predictions) is TopLabels:  # The subclasses are stored as they are.
        predictions = _as_answers(predictions)
    arrays = _compact_arrays(predictions)
    id_hashes = {column: hash_ids(table, column.name) for column in id_columns}
    every_row = np.ones(len(table), bool)
    times, is_dated = read_time_cells(table, table.resolve(time), every_row, fast=True)
    origin = None if is_dated else replace(table, columns={})
    return LogPart({**arrays, "time": times}, id_hashes, is_dated, origin)


def _compact_arrays(predictions: Predictions) -> dict[str, Array]:
    """Return the arrays by field. Those of `Answers` and `Probabilities` get smaller types."""
    arrays = {}
    for field in fields(predictions):
        values = getattr(predictions, field.name)
        if isinstance(values, np.ndarray) and field.name not in _DROPPED_FIELDS | _CONTEXT_FIELDS:
            arrays[field.name] = values
    if isinstance(predictions, TopLabels):
        # This is the smallest signed type that holds every class id, and -1 for a missing label.
        class_type = np.min_scalar_type(-len(predictions.classes) - 1)
        for name, values in arrays.items():
            arrays[name] = values.astype(np.float32 if values.dtype.kind == "f" else class_type)
    return arrays


def _as_answers(predictions: TopLabels) -> Answers:
    """Keep only whether each top label was right, since each part may have other classes."""
    if predictions.y is None:
        return Answers.of(None, predictions.confidence)
    is_right = predictions.events().y  # The "event" is that the predicted class is the label.
    grades = np.where(predictions.y < 0, -1, is_right)  # -1 marks a missing label.
    return Answers.of(grades, predictions.confidence)


def join_parts(
    parts: list[LogPart], template: Predictions, context: Rows
) -> tuple[Log, dict[IdColumn, Array]]:
    """Merge the parts in order of time. This empties their arrays, to free the memory.

    Args:
        parts: The parts, in the order of the file.
        template: The predictions of one part. They supply what `compact_part` did not keep: the
            kind of predictions, and the fields that are not arrays, such as the classes.
        context: The weights, clusters and groups of all the parts' rows, in the order of the file.

    Returns:
        The log, and the hashes of each column of ids in the same order.
    """
    if len({part.is_dated for part in parts}) > 1:
        raise CalmixError(
            f"{option('time')} has dates in some rows, and numbers in others. "
            "Write all of them in the same way."
        )
    is_dated = parts[0].is_dated
    if not is_dated:
        is_dated = _convert_digit_dates(parts)
    order = np.argsort(np.concatenate([part.arrays["time"] for part in parts]), kind="stable")
    context = _compact_context(context, order)
    positions = _positions_of_parts(parts, order)
    del order
    arrays = _merge([part.arrays for part in parts], positions)
    id_hashes = _merge([part.id_hashes for part in parts], positions)
    del positions  # It takes as much memory as a column of the log.
    times = arrays.pop("time")

    if type(template) is TopLabels:  # `compact_part` has converted such parts to `Answers`.
        template = Answers.of(None, np.ones(0))
    # The template still has its own rows in the dropped fields, so those are cleared.
    dropped = {name: None for name in _DROPPED_FIELDS if name in vars(template)}
    predictions = replace(template, **arrays, **dropped)  # type: ignore[arg-type]
    predictions = replace(
        predictions, weight=context.weight, cluster=context.cluster, group=context.group
    )

    if times[0] == times[-1]:
        raise CalmixError(
            f"Every row has the same time, {quote(format_time(times[0], is_dated))}, so there is "
            f"no change to watch for. Name another {option('time')}, or judge these rows with an "
            "audit."
        )
    return Log(predictions, times, is_dated), id_hashes


def _convert_digit_dates(parts: list[LogPart]) -> bool:
    """If the times are dates like 31032025, convert them to seconds since 1970 and return True."""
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


def _compact_context(context: Rows, order: Array) -> Rows:
    """Return the weights, clusters and groups in this order, and in small types."""
    weight = None if context.weight is None else context.weight.astype(np.float32)[order]
    cluster = None if context.cluster is None else context.cluster.astype(np.int32)[order]
    columns = context.group.columns if context.group else {}
    groups = {
        name: (codes.astype(np.min_scalar_type(len(levels)))[order], levels)
        for name, (codes, levels) in columns.items()
    }
    return Rows(weight=weight, cluster=cluster, group=Groups(groups) if groups else None)


def _positions_of_parts(parts: list[LogPart], order: Array) -> list[Array]:
    """Return, for each part, the positions of its rows in the log once `order` has sorted that.

    For example, two parts with the times [30, 10] and [20] give [2, 0] and [1].
    """
    positions = np.empty(len(order), np.min_scalar_type(len(order)))
    positions[order] = np.arange(len(order), dtype=positions.dtype)  # This inverts the permutation.
    part_ends = np.cumsum([len(part.arrays["time"]) for part in parts])
    return np.split(positions, part_ends[:-1])


def _merge(
    arrays_by_part: list[dict[_Key, Array]], positions_by_part: list[Array]
) -> dict[_Key, Array]:
    """Move each part's arrays straight to their rows' positions, which empties the parts' dicts.

    Concatenating the parts and then sorting them would need twice the memory.
    """
    n_rows = sum(map(len, positions_by_part))
    merged = {
        name: np.empty((n_rows, *values.shape[1:]), values.dtype)
        for name, values in arrays_by_part[0].items()
    }
    for arrays, positions in zip(arrays_by_part, positions_by_part, strict=True):
        for name, values in merged.items():
            values[positions] = arrays.pop(name)
    return merged
