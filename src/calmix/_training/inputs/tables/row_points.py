"""Reading a table's rows as points, in which the search for near-duplicates looks for close pairs.

Numbers and dates are compared by distance. Every other column must match exactly.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from calmix._data.dataset import RowSelection
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.checks.duplicates.near.table_points import columns_to_points, standardise
from calmix._io.tables.dates import Dates, UnclearDates, holds_dates
from calmix._training.inputs.tables.features import feature_columns_of
from calmix._training.inputs.tables.row_hashes import RowHasher
from calmix._utils.arrays import Array


def rows_to_points(hasher: RowHasher, selections: list[RowSelection]) -> Points | None:
    """Return a point for each row of all the selections, or None if no column is numeric.

    Args:
        hasher: It lists the columns to compare, and hashes those that must match exactly.
        selections: Rows of the training table, and of any test table.
    """
    n_rows = sum(len(selection.indices) for selection in selections)
    return columns_to_points(_read_columns(hasher, selections), n_rows)


def _read_columns(hasher: RowHasher, selections: list[RowSelection]) -> Iterator[Array]:
    """Yield each column as standardised numbers or, if it has too few numbers, as hashes."""
    for name, is_text in hasher.is_text_by_column.items():
        standardised = None
        if not is_text:
            numbers = [_read_numbers(selection, name) for selection in selections]
            standardised = standardise(np.concatenate(numbers))
        if standardised is not None:
            yield standardised
            continue
        hashes = [hasher.hash_column(selection, name, loose_text=True) for selection in selections]
        yield np.concatenate(hashes)


def _read_numbers(selection: RowSelection, name: str) -> Array:
    """Return the rows' numbers, or their dates as seconds, with NaN for all other cells."""
    table = feature_columns_of(selection).table
    column = table.resolve(name)
    values, is_text_cell = table.parse(column, inequalities=True)
    if is_text_cell.any() and holds_dates(table, column):
        with suppress(UnclearDates):
            values = Dates.read(table, column).seconds
    return values[selection.indices]
