"""Keeping the place of a file's empty rows among the predictions.

The reader skips an empty row. If the output skipped it too, all later predictions would be off by
one for a user who pastes them beside the input.

For example, if a file has the rows A, (empty), (empty), B, then the table holds only A and B.
Its `gaps` are {1: 2}: just before the row with index 1, two rows were skipped. The output positions
are [0, 3], and the predictions become [a, NaN, NaN, b].
"""

import numpy as np

from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.messages import plural
from calmix._utils.notes import warn


def output_row_positions(table: Table | None) -> Array | None:
    """Return each row's position in the output, with a warning; or None if no row was skipped."""
    if table is None or not table.gaps:
        return None
    skipped_before = np.zeros(len(table), int)
    skipped_before[list(table.gaps)] = list(table.gaps.values())
    warn(
        f"Found {plural(int(skipped_before.sum()), 'empty row')}, the first just above "
        f"{table.place(min(table.gaps))}. Each keeps its place, with no prediction.",
        "empty_rows",
    )
    return np.arange(len(table)) + np.cumsum(skipped_before)


def insert_empty_rows(values: Array, positions: Array | None) -> Array:
    """Spread the values over their `output_row_positions`, with NaN or None in each empty row."""
    if positions is None:
        return values
    shape = (positions[-1] + 1, *values.shape[1:])
    if values.dtype.kind == "f":
        padded = np.full(shape, np.nan, values.dtype)
    else:
        padded = np.full(shape, None)
    padded[positions] = values
    return padded
