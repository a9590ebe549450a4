"""Refusing a workbook that would exhaust memory, before the module `workbooks` loads it.

The library that loads workbooks, python-calamine, allocates the whole rectangle around a sheet's
cells, so one stray cell far from the table can exhaust memory. An .xlsx or .ods file is a zip
archive of XML files. Scanning their tags with regular expressions measures that rectangle cheaply.
"""

import re
import zipfile
from dataclasses import dataclass
from typing import IO

from calmix._io.tables.formats import check_unpacked_size
from calmix._utils.errors import CalmixError

# A sheet that spans up to this many cells is read, however many of them are empty.
_ALWAYS_ALLOWED_CELLS = 5_000_000
# In a larger sheet, at least one cell in this many must be filled.
_MAX_SPARSITY = 50

# The opening tag of a cell that has content, such as <c r="B7">. It captures B and 7.
_XLSX_CELL = re.compile(rb"<(?:\w+:)?c\s[^>]*?\br=.([A-Z]{1,3})(\d{1,9})[^>]*(?<!/)>")
# The opening tag of a sheet, a row or a cell, with its name and its attributes.
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)((?:\s[^>]*)?)/?>")
# An attribute such as table:number-rows-repeated="12".
_ODS_REPEATS = re.compile(rb"-repeated=.(\d{1,12})")

Cell = tuple[int, int]  # A row and a column, counted from 0.


@dataclass
class _Extent:
    """The rectangle from cell A1 to the last filled row and column, and its filled cells."""

    n_rows: int = 0
    n_columns: int = 0
    n_filled: int = 0


def check_sheet_sizes(stream: IO[bytes], source: str) -> None:
    """Raise an error if a sheet would take far more memory than its contents need.

    `source` is how messages name the file. An .xls file is not checked: it is not a zip archive,
    and its format keeps sheets small.
    """
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            check_unpacked_size(member.file_size, member.compress_size, source)
            with archive.open(member) as file:
                xml = file.read(member.file_size)
            # An .ods file has all its sheets in content.xml. A member with no cells measures 0.
            extent = _ods_extent(xml) if member.filename == "content.xml" else _xlsx_extent(xml)
            max_cells = max(_ALWAYS_ALLOWED_CELLS, _MAX_SPARSITY * extent.n_filled)
            if extent.n_rows * extent.n_columns > max_cells:
                corner = cell_address((extent.n_rows - 1, extent.n_columns - 1))
                raise CalmixError(
                    f"A sheet of {source} reaches to the cell {corner}, though only "
                    f"{extent.n_filled:,} of its cells are filled. Delete the stray cells far from "
                    "the table (Ctrl+End finds the last), or save the table as CSV."
                )


def _xlsx_extent(xml: bytes) -> _Extent:
    """Measure a sheet of an .xlsx file, in which every cell has its address."""
    extent = _Extent()
    column_letters = set()
    for cell in _XLSX_CELL.finditer(xml):
        letters, row_number = cell.groups()
        column_letters.add(letters)
        extent.n_rows = max(extent.n_rows, int(row_number))
        extent.n_filled += 1
    extent.n_columns = max(map(_column_number, column_letters), default=0)
    return extent


def _column_number(letters: bytes) -> int:
    """Return 1 for A, 26 for Z, 27 for AA, and so on."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _ods_extent(xml: bytes) -> _Extent:
    """Measure the sheets of an .ods file, whose rows and cells say only how often they repeat."""
    extent = _Extent()
    row = 0  # The number of rows of the current sheet so far.
    column = 0  # The number of cells of the current row so far.
    for tag in _ODS_TAG.finditer(xml):
        name, attributes = tag.groups()
        repeated = _ODS_REPEATS.search(attributes)
        repeats = int(repeated[1]) if repeated else 1
        if name == b"table":
            row = 0
        elif name == b"table-row":
            row += repeats
            column = 0
        else:
            column += repeats
            if b"value-type" in attributes:  # Only a filled cell has a type.
                extent.n_rows = max(extent.n_rows, row)
                extent.n_columns = max(extent.n_columns, column)
                extent.n_filled += 1
    return extent


def cell_address(cell: Cell) -> str:
    """Return a cell's address: "B7" for (6, 1), and "AA1" for (0, 26)."""
    row, column = cell
    letters = ""
    while column >= 0:
        letters = chr(ord("A") + column % 26) + letters
        column = column // 26 - 1
    return f"{letters}{row + 1}"
