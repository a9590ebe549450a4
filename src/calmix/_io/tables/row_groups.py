"""The containers in which rows pass from a parser to a `Table`.

A parser of CSV or of a spreadsheet yields `RowGroup`s. The rows of such a file may differ in their
*width*, or number of cells, and those of an Arrow table cannot. So there is one group for each
width: a title on line 1 makes a group of width 1, and the table below it makes another. Once the
header has been found, the rows below it become `DataRows`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import TEXT
from calmix._utils.arrays import Array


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
        are_consecutive = len(rows) > 0 and rows[-1] - rows[0] + 1 == len(rows)
        if are_consecutive:  # A slice copies nothing, unlike `take`.
            return RowGroup(self.lines[rows], self.cells.slice(rows[0], len(rows)))
        return RowGroup(self.lines[rows], self.cells.take(rows))


@dataclass(frozen=True)
class DataRows:
    """Rows of data under their columns' names.

    Attributes:
        cells: The columns.
        positions: Each row's number in the file, for messages.
        gaps: For each row, how many empty rows or repeated headers were skipped just before it.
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
    """Return a column of empty texts."""
    return pa.repeat(pa.scalar("", TEXT), n_rows)


def filled_cells(cells: pa.Table) -> Array:
    """Return a (rows, columns) matrix that says whether each cell has anything but whitespace."""
    # Putting the columns end to end lets one call to Arrow examine them all.
    chunks = [chunk for column in cells.columns for chunk in column.chunks]
    all_cells = pa.chunked_array(chunks, TEXT).combine_chunks()
    lengths = pc.binary_length(pc.utf8_trim_whitespace(all_cells)).to_numpy()
    return lengths.reshape(cells.num_columns, len(cells)).T > 0


def empty_rows(group: RowGroup) -> Array:
    """Return whether each row has nothing but whitespace."""
    # Few rows start with an empty cell, and only those need their other cells examined.
    first_cells = group.cells.column(0)
    is_empty = pc.binary_length(pc.utf8_trim_whitespace(first_cells)).to_numpy() == 0
    if is_empty.any():
        candidates = group.select(is_empty)
        is_empty[is_empty] = ~filled_cells(candidates.cells).any(axis=1)
    return is_empty
