"""A table whose cells are still as they were saved. Each column becomes numbers or text only when asked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._arrays import Array, RowError
from calmix._errors import CalmixError, option, quote, suggestion
from calmix._tables.numbers import Spelling, durations, plain, present
from calmix._tables.options import ReadOptions
from calmix._tables.text import MISSING, Matcher, canonical, clean, match, natural_order, to_text

_SAMPLE_ROWS = 200
_POINTS = "points"  # the style of a column whose points were decimal, where they might have grouped thousands


class Categorical(NamedTuple):
    """A column of text: each row's position in `levels`, or -1 where it is missing."""

    codes: Array
    levels: list[str]

    def among(self, known: Sequence[str] | Matcher, unknown: int = -1) -> Array:
        """Each row's position in `known` instead."""
        matcher = known if isinstance(known, Matcher) else Matcher(known)
        return np.array([*(matcher.level(level, unknown) for level in self.levels), -1])[self.codes]

    def strings(self) -> Array:
        return np.array([*self.levels, ""], dtype=object)[self.codes]


@dataclass(frozen=True)
class Table:
    source: str  # how messages name it
    columns: dict[str, pa.ChunkedArray]  # of strings, or of numbers when the source was typed
    positions: Array  # each row's number in the source
    unit: str = "line"
    options: ReadOptions = field(default_factory=ReadOptions)
    styles: Mapping[str, str] = field(default_factory=dict)  # the `style` that each column had in training
    index: Sequence[str] = ()  # the columns that were a data frame's index
    semicolons: bool = False  # between the cells, as is usual where the decimal mark is a comma
    format1: bool = False  # whether to read as that release did, which knew no durations and took 1.250 for a decimal

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Array) -> "Table":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, positions=self.positions[rows])

    def place(self, row: int) -> str:
        return f"{self.unit} {self.positions[row]} of {self.source}"

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Restate a fault in an array's row with that row's place in the file."""
        try:
            yield
        except RowError as error:
            raise CalmixError(error.at(self.place(error.row))) from None

    def find(self, name: str) -> str | None:
        """The column's name as this table spells it."""
        if name in self.columns:
            return name
        names = list(self.columns)
        [position] = match([clean(name)], names)
        return names[position] if position >= 0 else None

    def resolve(self, name: str, role: str = "column") -> str:
        found = self.find(name)
        if found is not None:
            return found
        problem = f"There is no {role} {quote(name)} in {self.source}."
        for cells in self.columns.values():
            for row, cell in enumerate(cells[:10].to_pylist()):
                if isinstance(cell, str) and canonical(clean(cell)) == canonical(name) and self.unit == "line":
                    line = self.positions[row]
                    raise CalmixError(f"{problem} If line {line} is the header, pass {option('skip_rows', line - 1)}.")
        raise CalmixError(f"{problem} {suggestion(name, self.columns)}")

    def cell(self, name: str, row: int) -> str:
        return to_text(self.columns[name][row].as_py())

    def as_given(self, name: str) -> Array:
        cells = self.columns[name]
        if pa.types.is_large_string(cells.type) or (pa.types.is_integer(cells.type) and cells.null_count):
            return self.text(name, missing=[""]).strings()
        return cells.to_numpy()

    def text(self, name: str, missing: Sequence[str] | None = None) -> Categorical:
        encoded = pc.dictionary_encode(self.columns[name]).combine_chunks()
        spelled = [clean(to_text(value)) for value in encoded.dictionary.to_pylist()]
        levels = sorted(set(spelled).difference(self._missing if missing is None else missing), key=natural_order)
        position = {level: index for index, level in enumerate(levels)}
        codes = np.array([*(position.get(text, -1) for text in spelled), -1])
        return Categorical(codes[encoded.indices.fill_null(-1).to_numpy()], levels)

    def present(self, name: str) -> pa.ChunkedArray:
        """The column's trimmed text, null where a number or a date would be missing."""
        return present(self.columns[name].cast(pa.large_string()), (*self._missing, "None"))

    def has_digits(self, name: str) -> bool:
        cells = self.columns[name]
        return not pa.types.is_large_string(cells.type) or bool(pc.any(pc.match_substring_regex(cells, r"\d")).as_py())

    def style(self, name: str) -> str:
        """Where commas make it matter: a column's decimal mark, and then its mark for thousands if it has one."""
        cells = self.columns[name]
        if not pa.types.is_large_string(cells.type):
            return ""
        if not ("," in self._decimal_marks or _has(cells, ",")):
            return _POINTS if self._points_may_group(name) else ""
        decimal = self._decimal(name, Spelling(self.present(name)))
        thousands = "." if decimal == "," else ","
        return decimal + thousands * _has(cells, thousands)

    def decimal_mark(self, name: str) -> str:
        """The one that the column is read with, or nothing if it makes no difference."""
        cells = self.columns[name]
        if mark := self.style(name).replace(_POINTS, ".")[:1]:
            return mark
        return "." * (pa.types.is_large_string(cells.type) and _has(cells, "."))

    def parse(self, name: str) -> tuple[Array, Array]:
        """The column as float64 with NaN for the rest, and which rows hold a word instead of a number."""
        cells = self.columns[name]
        words = np.zeros(len(self), bool)
        if not pa.types.is_large_string(cells.type):
            values = np.array(pc.cast(cells, pa.float64(), safe=False))
        else:
            cells = self.present(name)
            marks = self._decimal_marks or self.styles.get(name, "")[:1]
            quick = None if "," in marks or (not marks and self._points_may_group(name)) else plain(cells)
            if quick is None:
                spelling = Spelling(cells)
                values = spelling.values(self._decimal(name, spelling))
                if not self.format1 and _has(cells, ":"):
                    seconds = np.where(values == 0, 0, durations(cells))
                    values = seconds if 2 * np.isfinite(seconds).sum() >= len(cells) - cells.null_count else values
                words = np.isnan(values) & np.array(cells.is_valid())
            else:
                values = quick
        codes = [key for key in map(canonical, self.options.na) if isinstance(key, float)]
        return np.where(np.isin(values, codes), np.nan, values) if codes else values, words

    def numbers(self, name: str, remedy: str = "") -> Array:
        """The column as finite float64, with NaN where it is missing."""
        values, words = self.parse(name)
        bad = words | np.isinf(values)
        if bad.any():
            row = int(bad.argmax())
            raise CalmixError(
                f"Column {quote(name)} holds numbers, but has {quote(self.cell(name, row))} in {self.place(row)}. "
                f"Correct the cell, or pass {option('na', self.cell(name, row))} if it means missing.{remedy}"
            )
        return values

    @property
    def _missing(self) -> tuple[str, ...]:
        return self.options.na if "" in self.options.na else MISSING + self.options.na

    @cached_property
    def _decimal_marks(self) -> str:
        """The decimal marks that the top of the table plainly uses, in columns that hold only numbers."""
        if self.options.decimal:
            return self.options.decimal
        marks = set()
        for cells in self.columns.values():
            if pa.types.is_large_string(cells.type):
                sample = present(cells[:_SAMPLE_ROWS], self._missing)
                if _has(sample, ","):
                    spelling = Spelling(sample)
                    if spelling.fits[","].sum() == len(sample) - sample.null_count and spelling.evidence()[1]:
                        marks.add(",")
                elif plain(sample) is not None and "." not in marks and Spelling(sample).evidence()[0]:
                    marks.add(".")
        return "".join(sorted(marks))

    def _points_may_group(self, name: str) -> bool:
        cells = self.columns[name]
        return not self.format1 and (self.semicolons or _has(cells, "€")) and _has(cells, ".")

    def _decimal(self, name: str, spelling: Spelling) -> str:
        """A column's own cells decide; then the other columns; then training. A cell still unclear is an error."""
        if self.options.decimal:
            return self.options.decimal
        point, comma = spelling.evidence()
        if point or comma:
            return "," if comma > point else "."
        style = self.styles.get(name, "")
        if len(style) == 2 and self._decimal_marks in ("", style[0]):
            return style[0]
        marks = self._decimal_marks or style.removeprefix(_POINTS)
        # Among decimal commas, 1,234 is a decimal; but 1.234 may be a thousand, or pasted from elsewhere.
        unclear = spelling.either_way("." if marks == "," else ",")
        if not marks and not style and self._points_may_group(name):
            unclear |= spelling.either_way(".")
        if unclear.any() and marks != ".":
            row = int(unclear.argmax())
            raise CalmixError(
                f"Column {quote(name)} has {quote(self.cell(name, row))} in {self.place(row)}, which could be a "
                f"decimal or thousands. Say which mark is the decimal one: "
                f"{option('decimal', ',')} or {option('decimal', '.')}"
            )
        return "," if marks == "," else "."


def _has(cells: pa.ChunkedArray, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())
