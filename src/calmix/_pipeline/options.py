"""What `train`, `compare` and `tune` are all told about the data and the model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from calmix._errors import CalmixError, as_flag, check_count, option, quote, quote_all, quote_path
from calmix._folders import PathLike
from calmix._pipeline.layout import ProcessLayout
from calmix._pipeline.postprocessor import check_calibrator
from calmix._shell import path_word
from calmix._tables.options import ReadOptions, from_arguments
from calmix._tables.read import read_table
from calmix._tables.table import Table

MAX_EPOCHS = 100_000
LEAST_SIDE, SMALL_SIDE = 8, 64  # pixels: up to the second, a network trained from scratch does well
TABLE_MODELS = "auto", "mlp", "trees"
_NOT_FLAGS = {"data", "calibrator", "resume", "reading", "layout", "table", "out", "verbose", "freeze"}
_NOT_FLAGS |= {"pixel_method", "format1", "studies_mixing"}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """A field that the user gives is named as its argument in Python, and as its flag."""

    data: Any = None  # a path, or a table in memory
    target: str | None = None
    task: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    text_model: PathLike | None = None
    group: Sequence[str] = ()
    positive: Any = None
    weight: str | None = None
    split_by: str | None = None
    time: str | None = None
    test: Any = None
    epochs: int | None = None
    model: str | None = None
    size: int | None = None
    augment: str | None = None
    freeze: bool | None = None
    calibrator: Any = "auto"
    resume: bool = False
    out: PathLike | None = None
    verbose: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)
    layout: ProcessLayout = field(default_factory=ProcessLayout)
    pixel_method: str | None = None  # what, among the methods and their settings, cannot work on embeddings
    studies_mixing: bool = False  # a comparison or a tuning, which takes the networks alone
    format1: bool = False  # whether the work was begun by that release, whose defaults it keeps

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        options = from_arguments(cls, {**arguments, "reading": from_arguments(ReadOptions, arguments)})
        return replace(options, model=None) if options.model == "auto" else options

    def __post_init__(self) -> None:
        if self.epochs is not None:
            check_count(option("epochs"), self.epochs, 1, MAX_EPOCHS)
        check_calibrator(self.calibrator)
        if self.studies_mixing and self.model == "trees":
            raise CalmixError(
                f"Comparing and tuning study how a network's rows are mixed, so leave {option('model', 'trees')} out."
            )
        if not isinstance(self.freeze, bool | None):
            raise CalmixError(f"{option('freeze')} takes True or False, not {quote(self.freeze)}.")
        for name in ("target", "weight", "split_by", "time"):
            if not isinstance(value := getattr(self, name), str | None):
                raise CalmixError(f"{option(name)} takes the name of a column as text, not a {type(value).__name__}.")
        if self.split_by is not None and self.time is not None:
            raise CalmixError(
                f"{option('split_by')} and {option('time')} ask for different splits. Keep the one that matches "
                "later use."
            )

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | os.PathLike) else None

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else Path(self.out)

    @property
    def image_options(self) -> list[str]:
        """Those given that only images take, as the caller wrote them."""
        asked = {"size": self.size is not None, "model": self.model not in (None, *TABLE_MODELS)}
        asked["augment"] = self.augment not in (None, "none")
        return [option(name) for name in asked if asked[name]] + [option("freeze", self.freeze)] * (
            self.freeze is not None
        )

    @property
    def name(self) -> str:
        """Of the data, for a report."""
        return quote(self.path.absolute().name) if self.path else "the table"

    @cached_property
    def table(self) -> Table:
        """The data read as a table, once for all the kinds of input that look at it."""
        return replace(read_table(self.data, self.reading), format1=self.format1)

    @property
    def named_columns(self) -> list[str]:
        named = self.target, *self.group, self.weight, self.split_by, self.time, *self.drop
        return [name for name in named if name]

    def target_in(self, table: Table) -> str:
        if self.target is None:
            columns = quote_all(table.columns, 30)
            raise CalmixError(f"Name the column to predict with {option('target')}. {table.source} has {columns}.")
        name = table.resolve(self.target, "target column")
        if name in [table.resolve(column) for column in self.drop]:
            raise CalmixError(f"{quote(name)} is the target, so it cannot be dropped. It is never a feature.")
        return name

    def check_outside(self, folder: Path) -> None:
        if self.path and self.path.is_dir() and folder.resolve().is_relative_to(self.path.resolve()):
            raise CalmixError(f"{quote_path(folder)} would be read as part of the data. Choose a folder outside it.")

    def command_line(self) -> list[str] | None:
        """The same as words for a shell; None for data in memory."""
        if self.path is None or not isinstance(self.test, str | os.PathLike | None):
            return None
        given: dict[str, Any] = vars(self) | vars(self.reading) | {"skip_rows": self.reading.skip_rows or None}
        words = [path_word(self.data)]
        for name in [name for name in given if name not in _NOT_FLAGS]:
            for value in given[name] if isinstance(given[name], tuple) else [given[name]]:
                words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
        return words + ([] if self.freeze is None else [as_flag("freeze", self.freeze)])
