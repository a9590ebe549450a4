"""Finding the table among the rows of a CSV file or a sheet.

People put titles above the header, leave rows empty, and paste one export under another. This
module yields the rows below the header, skips those that are empty or repeat the header, and raises
an error for a row whose cells do not line up with the header. It also counts the *gaps*, the rows
skipped just above each row of data, so that `calmix predict` can line its output up with its input.

A long file arrives in *blocks* of consecutive rows. Each block is a list of `RowGroup`s, one for
each *width*, or number of cells, that its rows have.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import TEXT
from calmix._io.tables.header import HEAD_ROWS, FilledRow, Header, find_header, first_filled_rows
from calmix._io.tables.row_groups import DataRows, RowGroup, empty_cells, empty_rows, filled_cells
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote
from calmix._utils.notes import warn_of_exclusion


def data_rows(
    blocks: Iterable[list[RowGroup]], source: str, unit: str, commas_may_split_cells: bool = False
) -> Iterator[DataRows]:
    """Find the header, and yield each block's rows of data.

    Args:
        blocks: The rows in order, a block at a time. Within a block, they are grouped by width.
        source: How messages name the file.
        unit: "line" for a text file, and "row" for a sheet.
        commas_may_split_cells: Whether an unquoted comma could be why a row is too long.
    """
    blocks = iter(blocks)
    first_blocks = []
    head: list[FilledRow] = []
    for block in blocks:
        first_blocks.append(block)
        head += first_filled_rows(block, HEAD_ROWS - len(head))
        if len(head) == HEAD_ROWS:
            break
    if not head:
        raise CalmixError(f"{source} is empty. Give a table with a header and some rows.")
    header = find_header(head, source, unit, commas_may_split_cells)

    n_carried = 0  # How many rows were skipped after the last row of data in earlier blocks.
    for block in chain(first_blocks, blocks):
        rows, skipped_lines = _separate_data(block, header)
        gaps, n_carried = _count_gaps(rows.lines, skipped_lines, n_carried)
        yield DataRows(header.name_columns(rows.cells), rows.lines, gaps)


def _count_gaps(data_lines: Array, skipped_lines: Array, n_carried: int) -> tuple[Array, int]:
    """Count the skipped rows just above each row of data, and those below the last one.

    With data on lines 2, 5 and 6, and lines 3, 4 and 7 skipped, the result is ([0, 2, 0], 1).

    Args:
        data_lines: The sorted line numbers of a block's rows of data.
        skipped_lines: The sorted line numbers of its skipped rows.
        n_carried: How many skipped rows come just before the block.
    """
    n_skipped_above = n_carried + np.searchsorted(skipped_lines, data_lines)  # A running total.
    gaps = np.diff(n_skipped_above, prepend=0)
    n_skipped = n_carried + len(skipped_lines)
    return gaps, n_skipped - int(gaps.sum())


def _separate_data(block: list[RowGroup], header: Header) -> tuple[RowGroup, Array]:
    """Return a block's rows of data, and the sorted line numbers of the rows that were skipped."""
    width = len(header.names)
    groups = []
    skipped_lines = []
    for group in block:
        group = group.select(group.lines > header.line)
        is_empty = empty_rows(group)
        is_repeat = _repeats_header(group, header)
        for line in group.lines[is_repeat]:
            warn_of_exclusion(f"{header.place(line)} repeats the header and was left out.")
        # A line such as ",," is an empty row of the table. A blank line, which has one cell, is
        # only spacing, unless the table itself has one column.
        is_spacing = group.width == 1 and width > 1
        if not is_spacing:
            skipped_lines.append(group.lines[is_empty])
        skipped_lines.append(group.lines[is_repeat])
        groups.append(group.select(~is_empty & ~is_repeat))

    groups = sorted(filter(len, groups), key=lambda group: group.lines[0])
    for group in groups:
        _check_alignment(group, header)
    return _merge(groups, width), np.sort(np.concatenate(skipped_lines))


def _repeats_header(group: RowGroup, header: Header) -> Array:
    """Return whether each row is a copy of the header."""
    if group.width != len(header.cells):
        return np.zeros(len(group), bool)
    is_repeat = np.ones(len(group), bool)
    for column, name in enumerate(header.cells):
        is_repeat &= pc.equal(group.cells.column(column), pa.scalar(name, TEXT)).to_numpy()
        if not is_repeat.any():
            break
    return is_repeat


def _check_alignment(group: RowGroup, header: Header) -> None:
    """Raise an error if a row fills a column that has no name, or ends before one that has."""
    names = header.names  # An unnamed column has the name "".
    unnamed = [column for column in range(group.width) if column >= len(names) or not names[column]]
    if unnamed:
        stray_cells = np.argwhere(filled_cells(group.cells.select(unnamed)))
        if len(stray_cells):
            row, position_in_unnamed = stray_cells[0]
            column = unnamed[position_in_unnamed]
            cell = group.cells.column(column)[row].as_py()
            raise CalmixError(
                f"{header.place(group.lines[row])} has {quote(cell)} in column {column + 1}, which "
                f"is unnamed in the header ({header.unit} {header.line}). If the header is further "
                f"down, pass {option('skip_rows')}; if a comma in a number or a text split the "
                "cell, quote it; or name the column."
            )
    ends_before_named_column = any(names[group.width :])
    if ends_before_named_column:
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
    # Starting with a table of no rows makes this work when there are no groups.
    tables = [pa.table([empty_cells(0)] * width, names)]
    for group in groups:
        padding = [empty_cells(len(group))] * (width - group.width)
        tables.append(pa.table(group.cells.columns[:width] + padding, names))
    lines = np.concatenate([np.zeros(0, int), *(group.lines for group in groups)])
    order = np.argsort(lines)
    return RowGroup(lines[order], pa.concat_tables(tables).take(order))
