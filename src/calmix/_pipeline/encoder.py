"""What turns a user's raw input into a scorer's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from calmix._arrays import Array
from calmix._errors import CalmixError, option, quote_path
from calmix._folders import Json, Tensors
from calmix._pipeline.task import Task
from calmix._tables.forms import PredictionColumns
from calmix._tables.options import ReadOptions
from calmix._tables.paths import is_npz
from calmix._tables.read import read_blocks, read_table
from calmix._tables.table import Table


class Input(NamedTuple):
    """New rows, read but not yet encoded."""

    data: Any
    table: Table | None  # with a row for each, if there is one
    label: str | None  # its column that holds the truth, if any does
    labelled: bool = True  # whether the truth is wanted
    whole: bool = True  # whether these are all the rows, and so can show drift

    def labels(self, table: Table, task: Task) -> Array | None:
        return task.read(table, self.label) if self.label and self.labelled else None


@dataclass(frozen=True, kw_only=True)
class Encoder(ABC):
    na: tuple[str, ...] = ()  # the markers of a missing value that the run was told of

    def read(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Input:
        table = self._table(data, options)
        return Input(table, table, self._label_column(table, columns, task))

    @abstractmethod
    def encode(self, given: Input, columns: PredictionColumns, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        """The features in chunks, and what is known of the rows: where each came from, any label and drift."""

    def encode_record(self, data: Any, task: Task, labelled: bool) -> tuple[Array, dict[str, Any]] | None:
        """A quicker way to what `read` and `encode` give, if `data` is one plain record."""
        return None

    def read_blocks(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Iterator[Input]:
        """A file's rows, in blocks of bounded size."""
        yield self.read(data, options, columns, task)

    def drift(self, table: Table) -> list[Json] | None:
        """How these rows differ from the training rows, if it can tell."""
        return None

    def sources(self, given: Input) -> Iterable[Any]:
        """The further files that these rows are read from."""
        return ()

    @property
    def number_names(self) -> list[str]:
        """The columns that it is known to read as numbers."""
        return []

    @property
    def device(self) -> str | None:
        """The kind on which it runs a frozen model, if it has one."""
        return None

    def extremeness(self, features: Any) -> Array | None:
        """For each encoded row, a score above 1 if it is an outlier whatever the model makes of it."""
        return None

    @abstractmethod
    def example(self, task: Task) -> Any:
        """Something to predict, by which loading finds damage."""

    @abstractmethod
    def dump(self) -> Json: ...

    def tensors(self) -> Tensors:
        return {}

    def _table(self, data: Any, options: ReadOptions) -> Table:
        if isinstance(data, Table):
            return data
        if is_npz(data):
            raise CalmixError(f"{quote_path(data)} holds arrays, and this run needs a table with named columns.")
        return read_table(data, options)

    def _label_column(self, table: Table, columns: PredictionColumns, task: Task) -> str | None:
        if named := [role for role in columns.of_predictions() if role != "label"]:
            raise CalmixError(f"{option(named[0])} is for a saved calibrator, and this run makes its own predictions.")
        return table.resolve(columns.label, "label column") if columns.label else table.find(task.target)


class StreamingEncoder(Encoder):
    """One whose files are tables, which can be read a block at a time."""

    def read_blocks(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Iterator[Input]:
        for block in [data] if is_npz(data) else read_blocks(data, options):
            yield self.read(block, options, columns, task)
