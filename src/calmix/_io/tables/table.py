"""`Table`: the named columns of a user's file or data frame, with their cells as they were saved.

`read_table` makes one for every command. Nothing is inferred then. A column becomes numbers
(`numbers`) or categories (`text`) only when a caller asks for it as such, so the label `007` is
never turned into 7. The table also remembers where each row came from, so that an error can name
the line of a bad cell (`place`).

A *marker* is a text that means a missing value, such as NA. The *levels* of a column are its
distinct texts. A long file is read in *blocks*: tables that each hold some consecutive rows.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from calmix._io.options import ReadOptions
from calmix._io.tables import column_errors, column_numbers
from calmix._io.tables.cells import (
    TEXT,
    any_matches,
    as_text,
    is_date,
    is_numeric,
    is_text,
    without_missing,
)
from calmix._io.tables.decimal_marks import shows_decimal_commas, shows_decimal_points
from calmix._io.tables.lists import as_matrix
from calmix._io.tables.memory import FEW_ROWS
from calmix._io.tables.unread import UnreadReason
from calmix._io.tables.whole_file import WholeFile
from calmix._utils.arrays import Array, RowError
from calmix._utils.text import (
    Categorical,
    Matcher,
    cell_text,
    clean_text,
    match_texts,
    missing_markers,
    natural_sort_key,
    to_text,
)


@dataclass(frozen=True)
class Table:
    """Named columns, with what is needed to read their cells and to name a cell in a message.

    Attributes:
        source: How messages name the table.
        columns: The cells, in the types that `cells.to_column` gives.
        positions: Each row's number in the source.
        unit: What those numbers count: "line", "row" or "image".
        options: What the user said about the source.
        styles: How each column wrote its numbers when the model was trained. See `style`.
        index: The columns that were a data frame's index.
        semicolons: Whether semicolons separated the cells, as is usual with decimal commas.
        unread: The columns that could not be read, and hold only nulls, each with the reason.
        gaps: Where the source had rows that are not data, such as empty ones. {5: 2} means that two
            were skipped just above the row with index 5.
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
    unread: Mapping[str, UnreadReason] = field(default_factory=dict)
    gaps: Mapping[int, int] = field(default_factory=dict)
    file: WholeFile | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Array) -> "Table":
        """Select rows by their indices, counted from 0."""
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
        """Return the column's name as this table spells it, or raise an error if it is unusable.

        `role` is what the error calls the column, such as "weight column".
        """
        column = self.find(name)
        if column is None:
            raise column_errors.no_such_column(self, name, role)
        if column in self.unread:
            column_errors.refuse_unread_column(self, column)
        return column

    def place(self, row: int) -> str:
        """Say where a row is, as in "line 7 of 'data.csv'"."""
        return f"{self.unit} {self.positions[row]} of {self.source}"

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add the row's place in the source to a `RowError` that the `with` body raises."""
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
        """Return whether the source has types, as Parquet does, and this one is not numeric."""
        has_types = self.unit == "row"  # CSV, whose unit is "line", stores even numbers as text.
        return has_types and not is_numeric(self.columns[name])

    def has_digits(self, name: str) -> bool:
        """Return whether any cell is a number or has a digit."""
        cells = self.arrow(name)
        return is_numeric(cells) or any_matches(cells, r"\d")

    def lists(self, name: str) -> Array | None:
        """Return a matrix with a row for each cell, if the cells are lists of numbers."""
        return as_matrix(self.columns[name], name)

    def typed_dates(self, name: str) -> pa.ChunkedArray | None:
        """Return the column if it is stored as dates, and otherwise None.

        The result is also None if the user named markers, which can be found only in text.
        """
        cells = self.columns[name]
        return cells if is_date(cells) and not self.options.na else None

    # A column as text

    @cached_property
    def missing(self) -> frozenset[str]:
        """The texts that stand for a missing value."""
        return frozenset(missing_markers(self.options.na))

    def text(self, name: str, missing: Sequence[str] | None = None) -> Categorical:
        """Return the column as sorted categories, with code -1 for the markers in `missing`.

        By default, those are the markers in `self.missing`. The cells "b", "NA", "a" and "b" give
        the codes [1, -1, 0, 1] and the levels ["a", "b"].
        """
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
        """Return each row's position among the known levels, such as those seen in training.

        Args:
            name: The column.
            known: A lookup of the known levels.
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

    def trimmed_text(self, name: str) -> pa.ChunkedArray:
        """Return the column's trimmed text, with null where a number or a date would be missing."""
        # The text "None" can be a label, but among numbers or dates it means missing.
        return without_missing(self.arrow(name).cast(TEXT), (*self.missing, str(None)))

    def short_column_texts(self, name: str, pattern: re.Pattern[str]) -> list[str | None] | None:
        """Return the texts of a short column, if all that are not missing match the pattern.

        Missing values are None. The result is None for a long column, or if a text does not match.
        This is a shortcut for predicting a few records.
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
        self, name: str, remedy: str = "", booleans: bool = False, inequalities: bool = False
    ) -> Array:
        """Return the column as finite float64, with NaN where it is missing.

        Args:
            name: The column.
            remedy: Further advice for the error that any other cell raises.
            booleans: Whether a column of only true and false, or yes and no, is read as 1 and 0.
            inequalities: Whether a laboratory's <7.0 is read as 7.0, with a warning. That suits a
                feature, whose effect a model learns, but would bias a label or a prediction.
        """
        return column_numbers.checked_numbers(self, name, remedy, booleans, inequalities)

    def parse(self, name: str, inequalities: bool = False) -> tuple[Array, Array]:
        """Return the column as float64, and which cells are neither numbers nor missing.

        The cells "5.1", "" and "n.d." give [5.1, NaN, NaN] and [False, False, True]. A cell such as
        <7.0 is read as 7.0 if `inequalities` is set, and otherwise is not a number.
        """
        return column_numbers.parse_numbers(self, name, inequalities)

    def style(self, name: str) -> str:
        """Return a short text that records how the column writes its numbers.

        Examples are "," for decimal commas, and "h:m" for durations. A model saves it, so that new
        data are read in the same way. The module `decimal_marks` lists all styles.
        """
        return column_numbers.column_style(self, name)

    def decimal_mark(self, name: str) -> str:
        """Return the decimal mark that the column is read with, or "" if it needs none."""
        return column_numbers.column_decimal_mark(self, name)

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
        """The decimal marks that the user names or the file shows: "", ",", "." or both, ",."."""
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
