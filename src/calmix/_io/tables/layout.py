"""Finding the table among the rows of a CSV file or a sheet.

People put titles above the header, leave rows empty, and paste one export under another. This
module finds the header, skips the rows that hold no data, and raises an error for a row whose cells
do not line up with the header.

A long file arrives in *blocks* of consecutive rows. Each block is a list of `RowGroup`s, one for
each number of cells that its rows have.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import TEXT
from calmix._io.tables.formats import MAX_COLUMNS
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote
from calmix._utils.notes import warn_of_exclusion
from calmix._utils.text import clean_text

# The separator and the header are looked for in this many rows at the top of a file.
HEAD_ROWS = 60
# The name that pandas gives a saved index when it reads it back.
_INDEX_COLUMN = "Unnamed: 0"

_DECIMAL_POINT = re.compile(r"\d\.\d")
_THOUSANDS_COMMA = re.compile(r"\d,\d{3}(?!\d)")


@dataclass(frozen=True)
class RowGroup:
    """Rows of text that all have the same number of cells, with each row's line number."""

    lines: Array
    cells: pa.Table

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def width(self) -> int:
        return int(self.cells.num_columns)

    def select(self, is_kept: Array) -> "RowGroup":
        """Return the rows for which `is_kept` is true."""
        rows = np.flatnonzero(is_kept)
        if len(rows) == len(self):
            return self
        if len(rows) and rows[-1] - rows[0] + 1 == len(rows):  # A slice copies nothing.
            return RowGroup(self.lines[rows], self.cells.slice(rows[0], len(rows)))
        return RowGroup(self.lines[rows], self.cells.take(rows))


@dataclass(frozen=True)
class DataRows:
    """Rows of data under their columns' names.

    Attributes:
        cells: The columns.
        positions: Each row's number in the source.
        gaps: For each row, the number of rows that were skipped just before it.
    """

    cells: pa.Table
    positions: Array
    gaps: Array

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice) -> "DataRows":
        return DataRows(self.cells[rows], self.positions[rows], self.gaps[rows])

    @staticmethod
    def concatenate(parts: Sequence["DataRows"]) -> "DataRows":
        if len(parts) == 1:
            return parts[0]
        cells = pa.concat_tables([part.cells for part in parts])
        positions = np.concatenate([part.positions for part in parts])
        return DataRows(cells, positions, np.concatenate([part.gaps for part in parts]))


def empty_cells(n_rows: int) -> pa.Array:
    return pa.repeat(pa.scalar("", TEXT), n_rows)


def check_width(n_columns: int, source: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise CalmixError(
            f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep the ones you need."
        )


def data_rows(
    blocks: Iterable[list[RowGroup]], source: str, unit: str, commas_may_split_cells: bool = False
) -> Iterator[DataRows]:
    """Find the header, and yield each block's rows of data.

    Args:
        blocks: The rows in order, a block at a time. Within a block, they are grouped by length.
        source: How messages name the file.
        unit: "line" for a text file, and "row" for a sheet.
        commas_may_split_cells: Whether an unquoted comma could be why a row is too long.
    """
    blocks = iter(blocks)
    first_blocks = []
    head: list[_Row] = []
    for block in blocks:
        first_blocks.append(block)
        head += _first_filled_rows(block, HEAD_ROWS - len(head))
        if len(head) == HEAD_ROWS:
            break
    if not head:
        raise CalmixError(f"{source} is empty. Give a table with a header and some rows.")
    header = _find_header(head, source, unit, commas_may_split_cells)

    trailing_gap = 0  # The rows that were skipped after the last row of data.
    for block in chain(first_blocks, blocks):
        rows, skipped_lines = _separate_data(block, header)
        skipped_before = trailing_gap + np.searchsorted(skipped_lines, rows.lines)
        gaps = np.diff(skipped_before, prepend=0)
        trailing_gap += len(skipped_lines) - int(gaps.sum())
        yield DataRows(header.name_columns(rows.cells), rows.lines, gaps)


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclass(frozen=True)
class _Header:
    """The row that names the columns.

    Attributes:
        source: How messages name the file.
        unit: "line" or "row".
        line: Its number in the file.
        cells: Its cells as they were written.
        names: The columns' names. A column whose name is empty is not read.
    """

    source: str
    unit: str
    line: int
    cells: list[str]
    names: list[str]

    def place(self, line: int) -> str:
        """Name a row at the start of a sentence."""
        return f"{self.unit.capitalize()} {line} of {self.source}"

    def name_columns(self, cells: pa.Table) -> pa.Table:
        named = [column for column, name in enumerate(self.names) if name]
        return cells.select(named).rename_columns([self.names[column] for column in named])


def _first_filled_rows(block: list[RowGroup], count: int) -> list[_Row]:
    """Return the first rows of a block that are not empty."""
    rows = []
    for group in block:
        filled = group.select(~_is_empty(group))
        columns = [cells.to_pylist() for cells in filled.cells[:count].columns]
        for line, *cells in zip(filled.lines[:count].tolist(), *columns, strict=True):
            rows.append(_Row(line, cells))
    return sorted(rows)[:count]


def _find_header(head: list[_Row], source: str, unit: str, commas_may_split_cells: bool) -> _Header:
    """Return the first row that is not a title. A title fills only one cell."""
    min_filled = 2 if any(row.n_filled > 1 for row in head) else 1

    def can_be_header(row: _Row) -> bool:
        # With one column and its index, pandas writes a header that looks like a title.
        names_one_column = len(row.cells) == 2 and not row.cells[0]
        return row.n_filled >= min_filled or names_one_column

    position = next(index for index, row in enumerate(head) if can_be_header(row))
    line, cells = head[position]
    rows_below = [row.cells for row in head[position + 1 :]]
    names = [clean_text(cell) for cell in cells]
    # A second export that is pasted below repeats the header, and numbers its rows from 1 again.
    first_export = list(takewhile(lambda row: row != cells, rows_below))
    if unit == "line" and _has_row_names(cells, first_export, commas_may_split_cells):
        names = ["", *names]
    check_width(len(names), source)
    if not names[0] and any(row[0].strip() for row in rows_below):
        names[0] = _INDEX_COLUMN
    return _Header(source, unit, line, cells, names)


def _has_row_names(header: list[str], rows: list[list[str]], commas_may_split_cells: bool) -> bool:
    """Return whether each row starts with a name that the header omits, as R's write.table does."""
    if len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return False
    are_names_unique = len({row[0] for row in rows}) == len(rows)
    is_last_column_used = any(row[-1].strip() for row in rows)
    if not (are_names_unique and is_last_column_used):
        return False
    if not commas_may_split_cells:
        return True
    # A comma inside an unquoted text or number also makes a row one cell too long. So the rows
    # must be numbered, and their numbers must show that commas are neither decimal nor grouping.
    lines = [",".join(row[1:]) for row in rows]
    return (
        all(row[0].isdigit() for row in rows)
        and any(map(_DECIMAL_POINT.search, lines))
        and not all(map(_THOUSANDS_COMMA.search, lines))
    )


def _separate_data(block: list[RowGroup], header: _Header) -> tuple[RowGroup, Array]:
    """Return a block's rows of data, and the sorted line numbers of the rows that were skipped.

    Skipped rows are counted so that an output file can keep their places.
    """
    width = len(header.names)
    groups = []
    skipped_lines = []
    for group in block:
        group = group.select(group.lines > header.line)
        is_empty = _is_empty(group)
        is_repeat = _repeats_header(group, header)
        for line in group.lines[is_repeat]:
            warn_of_exclusion(f"{header.place(line)} repeats the header and was left out.")
        # A blank line stands for a row only if the table has a single column.
        if group.width > 1 or width == 1:
            skipped_lines.append(group.lines[is_empty])
        skipped_lines.append(group.lines[is_repeat])
        groups.append(group.select(~is_empty & ~is_repeat))

    groups = sorted(filter(len, groups), key=lambda group: group.lines[0])
    for group in groups:
        _check_alignment(group, header)
    return _merge(groups, width), np.sort(np.concatenate(skipped_lines))


def _is_filled(cells: pa.Table) -> Array:
    """Return a matrix that says whether each cell has anything but whitespace."""
    chunks = [chunk for column in cells.columns for chunk in column.chunks]
    all_cells = pa.chunked_array(chunks, TEXT).combine_chunks()
    lengths = pc.binary_length(pc.utf8_trim_whitespace(all_cells)).to_numpy()
    return lengths.reshape(cells.num_columns, len(cells)).T > 0


def _is_empty(group: RowGroup) -> Array:
    """Return whether each row has nothing but whitespace."""
    first_cells = group.cells.column(0)
    is_empty = pc.binary_length(pc.utf8_trim_whitespace(first_cells)).to_numpy() == 0
    if is_empty.any():
        is_empty[is_empty] = ~_is_filled(group.select(is_empty).cells).any(axis=1)
    return is_empty


def _repeats_header(group: RowGroup, header: _Header) -> Array:
    """Return whether each row is a copy of the header."""
    if group.width != len(header.cells):
        return np.zeros(len(group), bool)
    is_repeat = np.ones(len(group), bool)
    for column, name in enumerate(header.cells):
        is_repeat &= pc.equal(group.cells.column(column), pa.scalar(name, TEXT)).to_numpy()
        if not is_repeat.any():
            break
    return is_repeat


def _check_alignment(group: RowGroup, header: _Header) -> None:
    """Raise an error if a row fills a column that has no name, or ends before one that has."""
    names = header.names
    unnamed = [column for column in range(group.width) if column >= len(names) or not names[column]]
    if unnamed:
        stray_cells = np.argwhere(_is_filled(group.cells.select(unnamed)))
        if len(stray_cells):
            row = stray_cells[0, 0]
            column = unnamed[stray_cells[0, 1]]
            cell = group.cells.column(column)[row].as_py()
            raise CalmixError(
                f"{header.place(group.lines[row])} has {quote(cell)} in column {column + 1}, which "
                f"is unnamed in the header ({header.unit} {header.line}). If the header is further "
                f"down, pass {option('skip_rows')}; if a comma in a number or a text split the "
                "cell, quote it; or name the column."
            )
    if any(names[group.width :]):
        last_named = max(column for column, name in enumerate(names) if name)
        raise CalmixError(
            f"{header.place(group.lines[0])} has {plural(group.width, 'cell')}, but the header "
            f"({header.unit} {header.line}) has {last_named + 1}. Complete or remove the row."
        )


def _merge(groups: list[RowGroup], width: int) -> RowGroup:
    """Pad or cut the rows to one width, and put them back in the order of their lines."""
    if len(groups) == 1 and groups[0].width == width:
        return groups[0]
    names = [str(column) for column in range(width)]
    tables = [pa.table([empty_cells(0)] * width, names)]
    for group in groups:
        padding = [empty_cells(len(group))] * (width - group.width)
        tables.append(pa.table(group.cells.columns[:width] + padding, names))
    lines = np.concatenate([np.zeros(0, int), *(group.lines for group in groups)])
    order = np.argsort(lines)
    return RowGroup(lines[order], pa.concat_tables(tables).take(order))
