"""`Table`: named columns whose cells are still as they were saved.

Nothing is inferred when a table is read. A column becomes numbers or categories only when a caller
asks for it as such, so the label `007` is never turned into 7.

A *marker* is a text that means a missing value, such as NA. A *word* is a cell that is neither a
number nor missing. A *limit* is a cell such as <7.0. A *block* is a table that holds some
consecutive rows of a long file.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from calmix._io.options import ReadOptions
from calmix._io.tables.cells import (
    TEXT,
    any_contains,
    any_matches,
    as_text,
    is_date,
    is_numeric,
    is_text,
    without_missing,
)
from calmix._io.tables.decimal_marks import (
    DECIMAL_POINTS_STYLE,
    choose_decimal_mark,
    number_style,
    shows_decimal_commas,
    shows_decimal_points,
)
from calmix._io.tables.formats import too_large
from calmix._io.tables.lists import as_matrix
from calmix._io.tables.memory import FEW_ROWS
from calmix._io.tables.numbers import Durations, WrittenNumbers, plain_numbers, split_limits
from calmix._utils.arrays import Array, RowError
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, suggestion
from calmix._utils.notes import suppress_warnings, warn
from calmix._utils.text import (
    Categorical,
    Matcher,
    cell_text,
    clean_text,
    match_texts,
    matching_key,
    missing_markers,
    natural_sort_key,
    parse_boolean,
    to_text,
)

# A number that needs no other cell to be understood. In 1.234, the point could group thousands.
_UNAMBIGUOUS_NUMBER = re.compile(r"-?\d+(\.(\d\d?|\d{4,}))?", re.ASCII)
# How many rows are searched for the name of a missing column, in case the header is among them.
_HEADER_SEARCH_ROWS = 10


@dataclass
class WholeFile:
    """A long file, as one of its blocks sees it.

    Attributes:
        first_block: The top of the file.
        blocks: A function that reads the file again.
    """

    first_block: "Table"
    blocks: Callable[[], Iterator["Table"]]
    _totals: dict[object, Array] = field(default_factory=dict)

    def total(self, count: Callable[["Table", str], Sequence[int]], name: str) -> Array:
        """Sum `count(block, name)` over all blocks. The first such call reads the file again."""
        if (count, name) not in self._totals:
            with suppress_warnings():
                counts = [count(block, name) for block in self.blocks()]
            self._totals[count, name] = np.sum(counts, axis=0)
        return self._totals[count, name]


@dataclass(frozen=True)
class Table:
    """Named columns, with what is needed to read their cells and to name a cell in a message.

    Attributes:
        source: How messages name the table.
        columns: The cells, in the types that `cells.to_column` gives.
        positions: Each row's number in the source.
        unit: What those numbers count: "line", "row" or "image".
        options: What the user said about the source.
        styles: How each column wrote its numbers in training, as `style` returned it.
        index: The columns that were a data frame's index.
        semicolons: Whether semicolons separated the cells, as is usual with decimal commas.
        unread: The columns that were left empty. Each maps to its conflicting types in a folder's
            files, or to "" if it is too large.
        gaps: For each row that follows skipped rows, how many those were.
        file: The whole file, if this table is one of its blocks.
    """

    source: str
    columns: dict[str, pa.ChunkedArray]
    positions: Array
    unit: str = "line"
    options: ReadOptions = field(default_factory=ReadOptions)
    styles: Mapping[str, str] = field(default_factory=dict)
    index: Sequence[str] = ()
    semicolons: bool = False
    unread: Mapping[str, str] = field(default_factory=dict)
    gaps: Mapping[int, int] = field(default_factory=dict)
    file: WholeFile | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Array) -> "Table":
        """Select rows by their positions."""
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, positions=self.positions[rows], gaps={})

    # Finding columns and naming cells

    def find(self, name: str) -> str | None:
        """Return the column's name as this table spells it, or None if there is no such column."""
        if name in self.columns:
            return name
        names = list(self.columns)
        [position] = match_texts([clean_text(name)], names)
        return names[position] if position >= 0 else None

    def resolve(self, name: str, role: str = "column") -> str:
        """Return the column's name as this table spells it. It must exist, and have been read."""
        column = self.find(name)
        if column is None:
            raise CalmixError(
                f"There is no {role} {quote(name)} in {self.source}. {self._advice_to_find(name)}"
            )
        if column in self.unread:
            self._require_dropped(column)
        return column

    def _advice_to_find(self, name: str) -> str:
        """Suggest skipping lines if an absent name occurs in a top row, or else a similar name."""
        if self.unit == "line":
            for cells in filter(is_text, self.columns.values()):
                for row, cell in enumerate(cells[:_HEADER_SEARCH_ROWS].to_pylist()):
                    if matching_key(cell_text(cell)) == matching_key(name):
                        line = self.positions[row]
                        skip_rows = option("skip_rows", line - 1)
                        return f"If line {line} is the header, pass {skip_rows}."
        return suggestion(name, self.columns)

    def _require_dropped(self, unread_column: str) -> None:
        """Raise an error for a column that was not read, unless the user drops it."""
        dropped = getattr(self.options, "drop", None)  # Only the options for training have it.
        types = self.unread[unread_column]
        if dropped is None:
            remedy = "Give it one type" if types else "Shorten it"
        elif unread_column in map(self.find, dropped):
            return
        else:
            remedy = f"Leave it out with {option('drop', unread_column)}"
        subject = f"Column {quote(unread_column)} of {self.source}"
        problem = f"{subject} changes its type: it is {types}." if types else too_large(subject)
        raise CalmixError(f"{problem} {remedy}.")

    def place(self, row: int) -> str:
        """Say where a row is, as in "line 7 of 'data.csv'"."""
        return f"{self.unit} {self.positions[row]} of {self.source}"

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Make a `RowError` that is raised in the block name its row's place in the source."""
        try:
            yield
        except RowError as error:
            error.place = self.place(error.row)
            raise

    def cell(self, name: str, row: int) -> str:
        """Return one cell's text, for a message."""
        return to_text(self.arrow(name)[row].as_py())

    # A column as it was given

    def arrow(self, name: str) -> pa.ChunkedArray:
        """Return the column as numbers if it is stored as numbers, and otherwise as text."""
        cells = self.columns[name]
        if is_text(cells) or is_numeric(cells):
            return cells
        if name not in self._converted_to_text:
            self._converted_to_text[name] = as_text(cells)
        return self._converted_to_text[name]

    @cached_property
    def _converted_to_text(self) -> dict[str, pa.ChunkedArray]:
        """A cache for dates and nested values, which are slow to turn into text."""
        return {}

    def as_given(self, name: str) -> Array:
        """Return the column for copying to the output.

        Integers with missing values become text, because floats would round a long id.
        """
        cells = self.arrow(name)
        if is_text(cells) or (pa.types.is_integer(cells.type) and cells.null_count):
            return self.text(name, missing=[""]).strings()
        return cells.to_numpy()

    def stores_text(self, name: str) -> bool:
        """Return whether the column is text in a source that, unlike CSV, has types for numbers."""
        return self.unit == "row" and not is_numeric(self.columns[name])

    def has_digits(self, name: str) -> bool:
        cells = self.arrow(name)
        return is_numeric(cells) or any_matches(cells, r"\d")

    def lists(self, name: str) -> Array | None:
        """Return a matrix with a row for each cell, if the cells are lists of numbers."""
        return as_matrix(self.columns[name], name)

    def typed_dates(self, name: str) -> pa.ChunkedArray | None:
        """Return the column if it is stored as dates, and no marker could make one missing."""
        cells = self.columns[name]
        return cells if is_date(cells) and not self.options.na else None

    # A column as text

    @cached_property
    def missing(self) -> frozenset[str]:
        """The texts that stand for a missing value."""
        return frozenset(missing_markers(self.options.na))

    def text(self, name: str, missing: Sequence[str] | None = None) -> Categorical:
        """Return the column as sorted categories. `missing` replaces the usual markers."""
        texts, text_of_row = self._distinct_texts(name)
        markers = self.missing if missing is None else missing
        levels = sorted(set(texts).difference(markers), key=natural_sort_key)
        code_by_level = {level: code for code, level in enumerate(levels)}
        codes = np.array([code_by_level.get(text, -1) for text in texts])
        return Categorical(codes[text_of_row], levels)

    def filled(self, name: str, rows: Array | None = None) -> pa.ChunkedArray:
        """Return the column, or some of its rows, with null where a text marks a missing value."""
        cells = self.arrow(name)
        if rows is not None and len(rows) < len(cells):
            cells = cells.take(rows)
        return without_missing(cells, self.missing) if is_text(cells) else cells

    def codes(self, name: str, rows: Array | None = None) -> Array:
        """Number a column's distinct values from 0, with -1 for a missing one.

        Unlike `text`, this builds no list of the values, and so is quick for a million ids. `rows`
        selects rows, in increasing order.
        """
        encoded = self.filled(name, rows).combine_chunks().dictionary_encode()
        return encoded.indices.fill_null(-1).to_numpy().astype(np.int64)

    def among(self, name: str, known: Matcher, unknown: int, absent: int) -> Array:
        """Return each row's position among the known levels.

        Args:
            name: The column.
            known: The levels.
            unknown: The result for any other level.
            absent: The result for a missing value.
        """
        texts, text_of_row = self._distinct_texts(name)
        positions = [
            absent if text in self.missing else known.level(text, unknown) for text in texts
        ]
        return np.array(positions)[text_of_row]

    def _distinct_texts(self, name: str) -> tuple[list[str], Array | slice]:
        """Return cleaned texts and an index, such that `texts[index]` gives each row's text.

        A long column's distinct cells are cleaned only once. The texts may still repeat.
        """
        cells = self.arrow(name)
        if len(cells) <= FEW_ROWS:
            return list(map(cell_text, cells.to_pylist())), slice(None)
        encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        return list(map(cell_text, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()

    def present(self, name: str) -> pa.ChunkedArray:
        """Return the column's trimmed text, with null where a number or a date would be missing."""
        # Python's None can be a label, but not a number or a date.
        return without_missing(self.arrow(name).cast(TEXT), (*self.missing, str(None)))

    def listed(self, name: str, pattern: re.Pattern[str]) -> list[str | None] | None:
        """Return the texts of a short column, if all that are not missing match the pattern.

        Missing values are None. This lets a caller read a served record without the general parser.
        """
        cells = self.arrow(name)
        if len(cells) > FEW_ROWS:
            return None
        texts = [
            None if text in self.missing else text for text in map(cell_text, cells.to_pylist())
        ]
        return texts if all(map(pattern.fullmatch, filter(None, texts))) else None

    # A column as numbers

    def numbers(
        self, name: str, remedy: str = "", truths: bool = False, limits: bool = False
    ) -> Array:
        """Return the column as finite float64, with NaN where it is missing.

        Args:
            name: The column.
            remedy: Further advice for the error that any other cell raises.
            truths: Whether a column that is all true and false, or yes and no, is read as 1 and 0.
            limits: Whether <7.0 is read as 7.0, with a warning. That suits a feature, whose effect
                a model learns, but would bias a label or a prediction.
        """
        values, is_word = self.parse(name)
        if limits and is_word.any():
            values, is_word = self._parse_and_warn_of_limits(name, is_word)
        is_bad = is_word | np.isinf(values)
        row = int(is_bad.argmax())
        if not is_bad[row]:
            return values
        if truths and not self.has_digits(name):
            codes, levels = self.text(name)
            truth_values = [parse_boolean(level) for level in levels]
            if None not in truth_values:
                return np.array([*truth_values, np.nan])[codes]
        cell = self.cell(name, row)
        raise CalmixError(
            f"Column {quote(name)} holds numbers, but has {quote(cell)} in {self.place(row)}. "
            f"Correct the cell, or pass {option('na', cell)} if it means missing.{remedy}"
        )

    def _parse_and_warn_of_limits(self, name: str, is_word_or_limit: Array) -> tuple[Array, Array]:
        values, is_word = self.parse(name, limits=True)
        if not is_word.any():
            row = int(is_word_or_limit.argmax())
            warn(
                f"Column {quote(name)} has limits, such as {quote(self.cell(name, row))} in "
                f"{self.place(row)}. Each is read as the number at its limit.",
                "limits",
                name,
            )
        return values, is_word

    def parse(self, name: str, limits: bool = False) -> tuple[Array, Array]:
        """Return the column as float64 with NaN for other cells, and which rows hold words.

        A limit is a word, unless `limits` is set.
        """
        values = self._plain_numbers(name)
        is_limit: Array | bool = False
        if values is None:
            cells = self.present(name)
            if limits:
                cells, is_limit = split_limits(cells)
            values = self._written_numbers(name, cells)
            is_word = np.isnan(values) & np.array(cells.is_valid())
        else:
            is_word = np.zeros(len(self), bool)
        # A numeric marker such as -999 also matches its other spellings, such as -999.0.
        markers = [key for key in map(matching_key, self.options.na) if isinstance(key, float)]
        if markers:
            is_marker = np.isin(values, markers) & np.logical_not(is_limit)
            values = np.where(is_marker, np.nan, values)
        return values, is_word

    def _plain_numbers(self, name: str) -> Array | None:
        """Return the values, if all are as a program writes numbers and no point is ambiguous."""
        cells = self.columns[name]
        if is_numeric(cells):
            # For a few cells, Python is faster than Arrow's conversion. None becomes NaN.
            is_short = len(cells) <= FEW_ROWS
            return np.array(cells.to_pylist() if is_short else cells.to_numpy(), float)
        cells = self.arrow(name)
        if cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        texts = None if self.options.decimal else self.listed(name, _UNAMBIGUOUS_NUMBER)
        if texts:
            return np.array(texts, float)
        trained_mark = self.styles.get(name, "")[:1]
        if self.has_decimal_commas or self.semicolons or trained_mark == ",":
            # Here a point may group thousands, which only the general parser can decide.
            likely_mark = (self.decimal_marks or trained_mark)[:1]
            if likely_mark in ("", ",") and any_contains(cells, "."):
                return None
        # Most columns have no spaces or markers, and looking for those takes longer than the cast.
        values = None if self.options.na else plain_numbers(cells)
        return plain_numbers(self.present(name)) if values is None else values

    def _written_numbers(self, name: str, cells: pa.ChunkedArray) -> Array:
        """Read numbers as people write them, or as durations if at least half the cells are."""
        numbers = WrittenNumbers(cells)
        values = numbers.values(choose_decimal_mark(self, name, numbers))
        if not any_contains(cells, ":"):
            return values
        seconds = Durations.split(cells).seconds(self.styles.get(name, ""))
        seconds = np.where(values == 0, 0, seconds)  # A bare 0 is a duration in any unit.
        n_present = len(cells) - cells.null_count
        return seconds if 2 * np.isfinite(seconds).sum() >= n_present else values

    def style(self, name: str) -> str:
        """Return how the column writes its numbers. The module `decimal_marks` lists the styles."""
        if is_numeric(self.columns[name]):
            return ""
        if any_contains(self.arrow(name), ":"):
            durations = Durations.split(self.present(name))
            if np.isfinite(durations.seconds()).any():
                return durations.style()
        return number_style(self, name)

    def decimal_mark(self, name: str) -> str:
        """Return the mark that the column is read with, or "" if it makes no difference."""
        style = self.style(name)
        if style == DECIMAL_POINTS_STYLE:
            return "."
        if style:
            return "" if ":" in style else style[0]
        cells = self.arrow(name)
        return "." if is_text(cells) and any_contains(cells, ".") else ""

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether the user says, or the top of the file shows, that there are decimal commas."""
        if self.options.decimal:
            return self.options.decimal == ","
        if self.file:
            return self.file.first_block.has_decimal_commas
        return shows_decimal_commas(self)

    @cached_property
    def decimal_marks(self) -> str:
        """The decimal marks that the user names or the top of the file shows, any comma first."""
        if self.options.decimal:
            return self.options.decimal
        if self.file:
            return self.file.first_block.decimal_marks
        comma = "," if self.has_decimal_commas else ""
        point = "." if shows_decimal_points(self) else ""
        return comma + point


def concatenate(blocks: Sequence[Table]) -> Table:
    """Join blocks of one file."""
    first = blocks[0]
    columns = {}
    for name, cells in first.columns.items():
        chunks = [chunk for block in blocks for chunk in block.columns[name].chunks]
        columns[name] = pa.chunked_array(chunks, cells.type)
    positions = np.concatenate([block.positions for block in blocks])
    return replace(first, columns=columns, positions=positions, gaps={})
