"""From the table that a user gives to a scorer's features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, suppress_warnings
from calmix._folders import Json, Tensors, prefixed
from calmix._inputs.tables.drift import Profile
from calmix._inputs.tables.records import NotPlain, RecordEncoder, one_record
from calmix._pipeline.encoder import Input, StreamingEncoder
from calmix._pipeline.task import Task
from calmix._tables.columns import Number, Text
from calmix._tables.forms import PredictionColumns
from calmix._tables.options import ReadOptions
from calmix._tables.read import are_records
from calmix._tables.schema import Schema
from calmix._tables.table import Table
from calmix._tables.text import Matcher, clean

if TYPE_CHECKING:
    from calmix._learners.text import TextEmbedder

_ENCODED_CELLS = 2**22


@dataclass(frozen=True, kw_only=True)
class TableEncoder(StreamingEncoder):
    schema: Schema
    array_columns: int | None = None  # how many there were, if it was fitted on an array
    profile: Profile | None = None  # format 1 saved none
    format1: bool = False  # such a run keeps that release's rules for reading numbers
    embedder: "TextEmbedder | None" = None

    def read(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Input:
        if self.array_columns and isinstance(data, np.ndarray | list) and not are_records(data):
            data = number_columns(data, self.array_columns)
        return super().read(data, options, columns, task)

    def _table(self, data: Any, options: ReadOptions) -> Table:
        return replace(super()._table(data, options), format1=self.format1)

    def encode(self, given: Input, columns: PredictionColumns, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        table, rows = self.schema.with_styles(given.data), max(1, _ENCODED_CELLS // self.schema.width)
        values = list(self.schema.read(table))
        known = {"y": given.labels(table, task), "line": table.positions}
        return self.schema.in_chunks(values, rows), known | {
            "drift": self.profile.compare(values) if self.profile and given.whole else None
        }

    def encode_record(self, data: Any, task: Task, labelled: bool) -> tuple[Array, dict[str, Any]] | None:
        if (record := one_record(data)) is None:
            return None
        known: dict[str, Any] = {"line": np.zeros(1, int), "drift": self.profile and []}
        try:
            features = self._records(record)
            if labelled and (at := Matcher([clean(str(name)) for name in record])(clean(task.target))) >= 0:
                known["y"] = self._label([*record.values()][at], task)
        except NotPlain:
            return None
        return features, known

    def _label(self, value: Any, task: Task) -> Array:
        if not task.classes:
            return np.array([self._records.number(task.target, value)])
        if (text := self._records.text(value)) is None or text not in task.classes:
            raise NotPlain
        return np.array([task.classes.index(text)])

    @cached_property
    def _records(self) -> RecordEncoder:
        return RecordEncoder(self.schema, self.profile, self.na)

    def drift(self, table: Table) -> list[Json] | None:
        if self.profile is None:
            return None
        table = self.schema.with_styles(table)
        with suppress_warnings():
            values = [
                one.read(table, table.resolve(one.name)) for one in self.schema.columns if not isinstance(one, Text)
            ]
        return self.profile.compare(values)

    @property
    def number_names(self) -> list[str]:
        return [column.name for column in self.schema.columns if type(column) is Number]

    @property
    def device(self) -> str | None:
        return self.embedder.device.type if self.embedder else None

    def extremeness(self, features: Array) -> Array | None:
        return self.profile.extremeness(features) if self.profile else None

    def example(self, task: Task) -> Any:
        return {column.name: [None] for column in self.schema.columns}

    def dump(self) -> Json:
        texts = {"text_encoder": self.embedder.architecture} if self.embedder else {}
        return {"schema": self.schema.to_json(), "array_columns": self.array_columns} | texts

    def tensors(self) -> Tensors:
        weights = prefixed("text_encoder", self.embedder.weights if self.embedder else {})
        return weights | prefixed("profile", self.profile.tensors if self.profile else {})


def number_columns(array: Any, columns: int) -> dict[str, Array]:
    """An array's columns, under scikit-learn's names for them: x0, x1 and so on."""
    array = array if isinstance(array, np.ndarray) else np.array(array, dtype=object)
    if array.ndim != 2 or array.shape[1] != columns:
        raise CalmixError(f"The array has shape {array.shape}, and this model takes (rows, {columns}).")
    return {f"x{number}": column for number, column in enumerate(array.T)}
