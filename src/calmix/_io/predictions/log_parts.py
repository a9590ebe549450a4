"""Hold a long log of predictions in little memory, and put its rows in order of time.

A log is read one *part* at a time. `LogParts` keeps only the arrays that the monitor needs, in
small types, and finally sorts them into one `Log`.

`Predictions` are dataclasses of arrays, with the labels in `y`. Three kinds matter here:

- `TopLabels` have a predicted class and its confidence. A log stores them as `Answers`.
- `Answers`, a subclass of `TopLabels`, have the confidence and whether the prediction was right.
- `Probabilities`, another subclass, have a probability for every class.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace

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
from calmix._utils.growing_array import GrowingArray
from calmix._utils.messages import option, quote

# The fields of `Predictions` that the monitor does not use.
_DROPPED_FIELDS = frozenset({"logits", "line"})
# The arrays that `LogParts.join` gets for the whole log at once, and not with each part.
_CONTEXT_FIELDS = frozenset({"weight", "cluster"})


class LogParts:
    """The parts of a log that have been read so far, in the order of the file.

    Args:
        time: The name of the column of times.
        id_columns: The columns of ids, whose hashes reveal rows that were logged twice.
    """

    def __init__(self, time: str, id_columns: Sequence[IdColumn] = ()) -> None:
        self._time_column = time
        self._times = GrowingArray()
        self._is_dated: bool | None = None
        self._arrays: dict[str, GrowingArray] = defaultdict(GrowingArray)  # by field
        self._id_hashes = {column: GrowingArray() for column in id_columns}
        # Times that are numbers may turn out to be dates like 31032025. For an error to point to an
        # invalid one, these tables have no columns, but know each row's line in the file.
        self._origins: list[Table] = []

    def add(self, predictions: Predictions, table: Table) -> None:
        """Add the next part. `table` has the same rows as `predictions`, with all their columns."""
        if type(predictions) is TopLabels:  # The subclasses are stored as they are.
            predictions = _as_answers(predictions)
        for name, values in _compact_arrays(predictions).items():
            self._arrays[name].append(values)
        for column, hashes in self._id_hashes.items():
            hashes.append(hash_ids(table, column.name))

        every_row = np.ones(len(table), bool)
        time_column = table.resolve(self._time_column)
        times, is_dated = read_time_cells(table, time_column, every_row, fast=True)
        if self._is_dated not in (None, is_dated):
            raise CalmixError(
                f"{option('time')} has dates in some rows, and numbers in others. "
                "Write all of them in the same way."
            )
        self._is_dated = is_dated
        self._times.append(times)
        if not is_dated:
            self._origins.append(replace(table, columns={}))

    def join(self, template: Predictions, context: Rows) -> tuple[Log, dict[IdColumn, Array]]:
        """Sort all the rows by their time. No part can be added afterwards.

        Args:
            template: The predictions of one part. They supply what was not kept: the kind of
                predictions, and the fields that are not arrays, such as the classes.
            context: The weights, clusters and groups of all the rows, in the order of the file.

        Returns:
            The log, and the hashes of each column of ids in the same order.
        """
        times, is_dated = self._finish_times()
        order = np.argsort(times, kind="stable")
        times = times[order]
        if times[0] == times[-1]:
            raise CalmixError(
                f"Every row has the same time, {quote(format_time(times[0], is_dated))}, so there "
                f"is no change to watch for. Name another {option('time')}, or judge these rows "
                "with an audit."
            )
        arrays = {name: _reorder(values.finish(), order) for name, values in self._arrays.items()}
        id_hashes = {
            column: _reorder(hashes.finish(), order) for column, hashes in self._id_hashes.items()
        }

        if type(template) is TopLabels:  # `add` has converted such parts to `Answers`.
            template = Answers.of(None, np.ones(0))
        # The template still has its own rows in the dropped fields, so those are cleared.
        dropped = {name: None for name in _DROPPED_FIELDS if name in vars(template)}
        rows = replace(template, **arrays, **dropped)  # type: ignore[arg-type]
        context = _compact_context(context, order)
        rows = replace(rows, weight=context.weight, cluster=context.cluster, group=context.group)
        return Log(rows, times, is_dated), id_hashes

    def _finish_times(self) -> tuple[Array, bool]:
        """Return the times, and whether they are dates. Numbers like 31032025 become dates."""
        times = self._times.finish()
        if self._is_dated:
            return times, True
        origin = concatenate(self._origins)
        self._origins.clear()
        seconds = read_digit_dates(times, origin.options.date_order, origin.place)
        return (times, False) if seconds is None else (seconds, True)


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


def _reorder(values: Array, order: Array) -> Array:
    """Put an array's rows in this order, in place. One column at a time takes little memory."""
    for column in values.reshape(len(values), -1).T:
        column[:] = column[order]
    return values
