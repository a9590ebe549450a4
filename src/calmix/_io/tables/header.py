"""Finding the header among the first rows of a CSV file or a sheet.

The module `layout` calls `find_header`, and then reads the rows below. The header is the first row
that is not a *title*: a line such as "Sales in 2024", which fills only one cell. Its first column
may lack a name: pandas writes an empty cell above a frame's index, and R's write.table writes no
cell at all above its row names.

Throughout, `source` is how messages name the file, and `unit` is "line" for a text file and "row"
for a sheet.
"""

import re
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa

from calmix._io.tables.formats import MAX_COLUMNS
from calmix._io.tables.row_groups import RowGroup, empty_rows
from calmix._utils.errors import CalmixError
from calmix._utils.text import clean_text

# The separator and the header are looked for in this many rows at the top of a file.
HEAD_ROWS = 60
# The name that pandas gives a saved index when it reads it back.
_INDEX_COLUMN = "Unnamed: 0"

_DECIMAL_POINT = re.compile(r"\d\.\d")
_THOUSANDS_COMMA = re.compile(r"\d,\d{3}(?!\d)")


class FilledRow(NamedTuple):
    """A row that is not empty, with its line number."""

    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclass(frozen=True)
class Header:
    """The row that names the columns.

    Attributes:
        source: How messages name the file.
        unit: "line" or "row".
        line: Its number in the file.
        cells: Its cells as they were written.
        names: The columns' names. A column whose name is empty is not read. In a file with R's row
            names, there is one more name than there are cells.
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
        """Give the columns their names, and drop those that have none."""
        named = [column for column, name in enumerate(self.names) if name]
        return cells.select(named).rename_columns([self.names[column] for column in named])


def first_filled_rows(block: list[RowGroup], count: int) -> list[FilledRow]:
    """Return the first `count` rows that are not empty, in the order of the file.

    `block` holds some consecutive rows, in one group for each number of cells that they have.
    """
    rows = []
    for group in block:
        filled = group.select(~empty_rows(group))
        columns = [cells.to_pylist() for cells in filled.cells[:count].columns]
        for line, *cells in zip(filled.lines[:count].tolist(), *columns, strict=True):
            rows.append(FilledRow(line, cells))
    return sorted(rows)[:count]


def find_header(
    head: list[FilledRow], source: str, unit: str, commas_may_split_cells: bool
) -> Header:
    """Return the first row that is not a title.

    Args:
        head: The first rows of the file that are not empty.
        source: How messages name the file.
        unit: "line" or "row".
        commas_may_split_cells: Whether the cells are unquoted, and separated by commas.
    """
    # A title fills only one cell. But so does every row of a table that has one column.
    min_filled = 2 if any(row.n_filled > 1 for row in head) else 1

    def can_be_header(row: FilledRow) -> bool:
        # For one column and its index, pandas writes a header such as ",age", which is no title.
        names_one_column = len(row.cells) == 2 and not row.cells[0]
        return row.n_filled >= min_filled or names_one_column

    position = next(index for index, row in enumerate(head) if can_be_header(row))
    line, cells = head[position]
    rows_below = [row.cells for row in head[position + 1 :]]
    names = [clean_text(cell) for cell in cells]
    # Row names must be unique. A second export that is pasted below repeats the header and numbers
    # its rows from 1 again, so only the rows above such a repeat are examined.
    first_export = list(takewhile(lambda row: row != cells, rows_below))
    if unit == "line" and _has_row_names(cells, first_export, commas_may_split_cells):
        names = ["", *names]
    check_width(len(names), source)
    if not names[0] and any(row[0].strip() for row in rows_below):
        names[0] = _INDEX_COLUMN  # The first column has values but no name, so it is an index.
    return Header(source, unit, line, cells, names)


def _has_row_names(header: list[str], rows: list[list[str]], commas_may_split_cells: bool) -> bool:
    """Return whether each row starts with a name that the header omits, as R's write.table does."""
    are_all_one_cell_longer = all(len(row) == len(header) + 1 for row in rows)
    if len(rows) < 2 or not are_all_one_cell_longer:
        return False
    are_names_unique = len({row[0] for row in rows}) == len(rows)
    # If the last cell is always empty, the rows are longer only because they end in a separator.
    is_last_column_used = any(row[-1].strip() for row in rows)
    if not (are_names_unique and is_last_column_used):
        return False
    return not commas_may_split_cells or _rules_out_split_cells(rows)


def _rules_out_split_cells(rows: list[list[str]]) -> bool:
    """Return whether the rows show that their extra cell does not come from an unquoted comma.

    Under the header "id,price", each of these rows has three cells but no row name:

        row             the comma is            which is ruled out if
        Smith, J,0.5    in a text               all first cells are digits, like R's row names
        1,0,25          a decimal mark          some row has a decimal point, as in 0.25
        1,1,234.5       a thousands separator   some row has no number such as 1,234
    """
    after_first_cell = [",".join(row[1:]) for row in rows]
    are_numbered = all(row[0].isdigit() for row in rows)
    has_decimal_point = any(map(_DECIMAL_POINT.search, after_first_cell))
    may_all_group_thousands = all(map(_THOUSANDS_COMMA.search, after_first_cell))
    return are_numbered and has_decimal_point and not may_all_group_thousands


def check_width(n_columns: int, source: str) -> None:
    """Raise an error if a table has more columns than the limit."""
    if n_columns > MAX_COLUMNS:
        raise CalmixError(
            f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep the ones you need."
        )
