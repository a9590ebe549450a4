"""Reading one sheet of an xlsx, xls or ods workbook as rows of text, with python-calamine.

The module `read` then treats the rows like those of a CSV file. Two things are particular to
workbooks, and are settled here: which sheet is meant, and what merged cells stand for.
"""

from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from calmix._io.options import ReadOptions
from calmix._io.tables.cells import TEXT
from calmix._io.tables.header import HEAD_ROWS
from calmix._io.tables.row_groups import RowGroup
from calmix._io.tables.sheet_sizes import Cell, cell_address, check_sheet_sizes
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_all, suggestion
from calmix._utils.notes import warn
from calmix._utils.text import to_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


def read_sheet(stream: IO[bytes], source: str, options: ReadOptions) -> list[RowGroup]:
    """Return the sheet's rows as one `RowGroup`, or an empty list if the sheet is empty.

    A `RowGroup` is a table of text cells with each row's number. `source` is how messages name the
    file.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    check_sheet_sizes(stream, source)
    stream.seek(0)
    try:
        with CalamineWorkbook.from_filelike(stream) as book:
            chosen = _choose_sheet(book, source, options.sheet)
    except CalamineError as error:
        raise CalmixError(
            f"Cannot read {source} as a spreadsheet: {error}. Save it again, or as CSV."
        ) from None
    if chosen is None:
        return []
    rows = chosen.cells.to_python(skip_empty_area=False)
    _fill_merged_cells(rows, chosen.merged_ranges, source, options.skip_rows)
    values_by_column = zip(*rows[options.skip_rows :], strict=True)
    columns = {
        str(number): pa.array(map(to_text, values), TEXT)
        for number, values in enumerate(values_by_column)
    }
    if not columns:
        return []
    row_numbers = np.arange(options.skip_rows, len(rows)) + 1  # A sheet counts its rows from 1.
    return [RowGroup(row_numbers, pa.table(columns))]


class _Sheet(NamedTuple):
    """A loaded sheet, with the first and the last cell of each range of merged cells."""

    cells: "CalamineSheet"
    merged_ranges: list[tuple[Cell, Cell]]


def _load_sheet(book: "CalamineWorkbook", name: str) -> _Sheet:
    from python_calamine import MergedCellsNotSupported

    try:
        cells = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # calamine does not read the merged cells of an .ods file.
        return _Sheet(book.get_sheet_by_name(name, load_merged_cells=False), merged_ranges=[])
    return _Sheet(cells, cells.merged_cell_ranges)


def _choose_sheet(book: "CalamineWorkbook", source: str, wanted: str | None) -> _Sheet | None:
    """Return the sheet that the user named, or else the only one that is not empty.

    Hidden sheets count only if all visible ones are empty. If every sheet is empty, return None.
    """
    from python_calamine import SheetVisibleEnum

    if wanted is not None:
        if wanted not in book.sheet_names:
            raise CalmixError(
                f"There is no sheet {quote(wanted)} in {source}. "
                f"{suggestion(wanted, book.sheet_names)}"
            )
        return _load_sheet(book, wanted)

    sheets = {name: _load_sheet(book, name) for name in book.sheet_names}
    filled = [name for name, sheet in sheets.items() if sheet.cells.height]
    hidden = [
        metadata.name
        for metadata in book.sheets_metadata
        if metadata.name in filled and metadata.visible != SheetVisibleEnum.Visible
    ]
    visible = [name for name in filled if name not in hidden]
    candidates = visible or hidden
    if not candidates:
        return None
    if len(candidates) > 1:
        about_hidden = f" Hidden in the workbook: {quote_all(hidden)}." if hidden else ""
        raise CalmixError(
            f"{source} has several sheets: {quote_all(filled)}.{about_hidden} "
            f"Choose one with {option('sheet')}."
        )
    if hidden:
        warn(
            f"{source} has hidden sheets: {quote_all(hidden)}. The sheet that was read is "
            f"{quote(candidates[0])}; {option('sheet')} names another."
        )
    return sheets[candidates[0]]


def _fill_merged_cells(
    rows: list[list[Any]], merged_ranges: list[tuple[Cell, Cell]], source: str, skip_rows: int
) -> None:
    """Copy the value of cells that are merged down a column to each of their rows.

    A workbook stores the value in the first cell alone. Cells that are merged across columns raise
    an error, unless they are a title. Each `Cell` is a row and a column, counted from 0.
    """
    top_rows = range(skip_rows, min(skip_rows + HEAD_ROWS, len(rows)))
    # The header is the first row with several filled cells. Any row above it is a title.
    header_row = next((row for row in top_rows if _count_filled(rows[row]) > 1), len(rows))
    merged_down = []  # A description of each range whose value was copied.
    for first, last in sorted(merged_ranges):
        top, left = first
        bottom, right = last
        is_in_table = header_row <= top < len(rows)
        if not is_in_table:
            continue
        description = f"{source} has merged cells at {cell_address(first)}:{cell_address(last)}"
        if top == header_row:
            raise CalmixError(
                f"{description}, in its header. Unmerge them so that each column has one name; or, "
                f"if the next row has the names, pass {option('skip_rows', header_row + 1)}."
            )
        # Empty merged cells may lie beyond the end of a row. A slice, unlike an index, allows that.
        column = slice(left, left + 1)
        is_one_column_wide = left == right
        if is_one_column_wide:
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
            merged_down.append(description)
        elif _count_filled(rows[top][column]) and _count_filled(rows[top]) > 1:
            # The merged cells have a value, and are not a title, which would be alone in its row.
            raise CalmixError(
                f"{description}, and their value could belong to any of those columns. "
                "Unmerge them."
            )
    if merged_down:
        warn(
            f"{merged_down[0]}. Each row of cells that are merged down a column is given their "
            "value."
        )


def _count_filled(row: list[Any]) -> int:
    return len(row) - row.count("")
