"""How each column becomes inputs for a network. It is fitted on training rows and saved with the run."""

import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, counted, listed, lookup, shown, warn
from calmix._tables.read import INDEX_COLUMN
from calmix._tables.table import Table
from calmix._tables.text import warn_of_lookalikes

MAX_INPUTS = 25_000
_MAX_LEVELS, _MIN_LEVEL_ROWS = 100, 3
_CLIP = 3.0
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx)_*$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Number:
    """Centred, scaled and softly clipped, so that no outlier dominates. A missing value sits at the centre."""

    kind: ClassVar[str] = "number"
    name: str
    centre: float
    scale: float
    flag_missing: bool

    @classmethod
    def fit(cls, name: str, values: Array) -> Self:
        known = values[~np.isnan(values)]
        low, high = np.quantile(known, [0.01, 0.99])
        bulk = np.clip(known, low, high) if low < high else known
        size = float(np.abs(bulk).max())  # dividing by it first keeps the squares from overflowing
        return cls(
            name, float((bulk / size).mean() * size), float((bulk / size).std() * size), len(known) < len(values)
        )

    @property
    def width(self) -> int:
        return 1 + self.flag_missing

    def encode(self, table: Table, column: str, out: Array) -> None:
        values = table.numbers(column)
        missing = np.isnan(values)
        if missing.any() and not self.flag_missing:
            warn(
                f"Column {shown(column)} is missing in {counted(int(missing.sum()), 'row')}, first in "
                f"{table.place(int(missing.argmax()))}, but never was in training. Its average stands in."
            )
        with np.errstate(over="ignore"):
            out[:, 0] = _CLIP * np.sin(np.arctan(np.where(missing, 0, values - self.centre) / self.scale / _CLIP))
        out[:, 1:] = missing[:, None]


@dataclass(frozen=True)
class Category:
    """One input for each frequent level, one shared by all other levels, and one for missing."""

    kind: ClassVar[str] = "category"
    name: str
    levels: list[str]
    complete: bool  # training had no other levels, so a new one is worth a warning

    @property
    def width(self) -> int:
        return len(self.levels) + 2

    def encode(self, table: Table, column: str, out: Array) -> None:
        coded = table.text(column)
        positions = coded.among(self.levels, unknown=len(self.levels))
        unseen = positions == len(self.levels)
        if unseen.any() and self.complete:
            warn(
                f"Column {shown(column)} has {listed(dict.fromkeys(coded.strings()[unseen]))}, which training did "
                f"not, first in {table.place(int(unseen.argmax()))}. Such rows are predicted without that knowledge."
            )
        out[np.arange(len(table)), positions] = 1


_KINDS: dict[str, type[Number | Category]] = {Number.kind: Number, Category.kind: Category}


@dataclass(frozen=True)
class Schema:
    columns: list[Number | Category]
    left_out: dict[str, str]  # the reason for each

    @classmethod
    def fit(cls, table: Table, names: Sequence[str], training: Array, categorical: Collection[str] = ()) -> Self:
        """Learn from the `training` rows alone. The other rows are only checked for cells that cannot be read."""
        ordered = sorted(names, key=lambda name: (name.casefold(), name))  # so that the file's order changes nothing
        fitted = {name: _fit_column(table, name, training, name in categorical) for name in ordered}
        left_out = {name: column for name, column in fitted.items() if isinstance(column, str)}
        schema = cls([column for column in fitted.values() if not isinstance(column, str)], left_out)
        if not schema.columns:
            reasons = "".join(f" {shown(name)} is {reason}." for name, reason in list(left_out.items())[:5])
            raise CalmixError(f"{table.source} has no column to learn from.{reasons} Add one, or check --sep.")
        if schema.width > MAX_INPUTS:
            raise CalmixError(
                f"The columns make {schema.width:,} inputs, and the limit is {MAX_INPUTS:,}. Remove some with --drop."
            )
        return schema

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def blocks(self, inputs: Array) -> list[Array]:
        """Views of `inputs`, one for each column."""
        return np.split(inputs, np.cumsum([column.width for column in self.columns[:-1]], dtype=int), axis=1)

    def encode(self, table: Table) -> Array:
        """float32 (n, width). Columns are found by name, so their order and any extra ones do not matter."""
        names = [table.resolve(column.name) for column in self.columns]
        inputs = np.zeros((len(table), self.width), np.float32)
        for column, name, block in zip(self.columns, names, self.blocks(inputs), strict=True):
            column.encode(table, name, block)
        return inputs

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [{"kind": column.kind} | asdict(column) for column in self.columns],
            "left_out": self.left_out,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        columns = [dict(column) for column in saved["columns"]]
        return cls(
            [lookup("kind of column", column.pop("kind"), _KINDS)(**column) for column in columns], saved["left_out"]
        )


def _fit_column(table: Table, name: str, training: Array, categorical: bool) -> Number | Category | str:
    """The column's encoding, or the reason to leave it out."""
    if categorical or not _holds_numbers(table, name):
        return _fit_category(table, name, training)
    values = table.numbers(name, f" If the values are codes, pass --categorical {shown(name)}.")[training]
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 2:
        return _fit_category(table, name, training)  # being filled in or not may still mean something
    if len(distinct) == len(values) and (distinct == np.floor(distinct)).all():
        if name == INDEX_COLUMN or _ID_NAME.search(name):
            return "an id"
        if distinct[-1] - distinct[0] < len(table):
            warn(f"Column {shown(name)} looks like a row number. If it is one, leave it out with --drop.")
    return Number.fit(name, values)


def _holds_numbers(table: Table, name: str) -> bool:
    """True also when a few words are among the numbers, so that reading the column names the first of them."""
    values, words = table.parse(name)
    numbers = values[~np.isnan(values)]
    if words.sum() <= max(1, 0.02 * len(numbers)):
        return len(numbers) >= words.sum()
    kinds_of_word = len(np.unique(table.text(name).codes[words]))
    if kinds_of_word <= 5 and len(np.unique(numbers)) > 20:
        return True
    if len(numbers) > words.sum():
        row = int(words.argmax())
        warn(
            f"Column {shown(name)} is mostly numbers, but is read as categories because of values such as "
            f"{table.cell(name, row)} in {table.place(row)}. If those mean missing, pass them to --na."
        )
    return False


def _fit_category(table: Table, name: str, training: Array) -> Category | str:
    codes, levels = table.text(name)
    codes = codes[training]
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    if not counts.any():
        return "empty"
    if counts.max() == len(codes):
        return "the same in every row"
    seen = np.flatnonzero(counts)
    frequent = np.argsort(-counts, kind="stable")[: min(_MAX_LEVELS, int((counts >= _MIN_LEVEL_ROWS).sum()))]
    if len(seen) > 10 and counts[counts >= _MIN_LEVEL_ROWS].sum() < 0.1 * counts.sum():
        return "an id, a date or free text: the values hardly repeat"
    if len(seen) <= _MAX_LEVELS:
        warn_of_lookalikes(f"Column {shown(name)}", levels)
    return Category(name, [levels[code] for code in sorted(frequent)], len(frequent) == len(seen))
