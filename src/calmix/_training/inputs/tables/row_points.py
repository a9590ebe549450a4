"""Turning a table's rows into points, such that near-duplicate rows lie close together.

Two rows are near-duplicates if their numbers are similar and everything else is equal. A point
therefore has two groups of coordinates:

1. The numeric columns, standardised and randomly projected to a fixed number of dimensions.
2. Four coordinates that are cut from a hash of all that must match exactly: the categories, the
   texts, and which numbers are missing. Rows that differ in any of those land far apart.

The package `near_duplicates` searches the points for close pairs.
"""

from contextlib import suppress

import numpy as np

from calmix._data.dataset import RowSelection
from calmix._data.projection import PROJECTED_DIMENSIONS, random_projection
from calmix._io.tables.dates import Dates, UnclearDates, holds_dates
from calmix._io.tables.suspects import find_markers
from calmix._models.tables.columns import HARD_CLIP_BOUND
from calmix._training.inputs.tables.features import feature_columns_of
from calmix._training.inputs.tables.numeric import fit_number
from calmix._training.inputs.tables.row_hashes import RowHasher
from calmix._training.near_duplicates.points import Points
from calmix._utils.arrays import Array

# A 64-bit hash is cut into this many coordinates.
_HASH_DIMENSIONS = 4
_BITS_PER_DIMENSION = 64 // _HASH_DIMENSIONS
# Those coordinates run from 0 to this, which is far beyond the distance between near-duplicates.
_HASH_RANGE = 8
# A column is compared by distance if it has at least this many distinct numbers...
_MIN_DISTINCT_NUMBERS = 3
# ...and at least this fraction of its rows hold a number.
_MIN_NUMERIC_FRACTION = 0.1
# Markers of a missing value, such as -999, are looked for in this many rows.
_ROWS_SEARCHED_FOR_MARKERS = 100_000
# Beyond about this many standard deviations, distances grow only logarithmically.
_LINEAR_RANGE = 10


def rows_to_points(hasher: RowHasher, selections: list[RowSelection]) -> Points | None:
    """Return a point for each row of all the selections, or None if no column is numeric.

    Args:
        hasher: It lists the columns to compare, and hashes those that must match exactly.
        selections: Rows of the training table, and of any test table.
    """
    from pandas.util import hash_array  # pandas is slow to import.

    numeric_columns = []
    n_rows = sum(len(selection.indices) for selection in selections)
    exact_hash = np.zeros(n_rows, np.uint64)
    for name, is_text in hasher.is_text_by_column.items():
        standardised = None
        if not is_text:
            values = np.concatenate([_read_numbers(selection, name) for selection in selections])
            standardised = _standardise(values)
        if standardised is None:
            must_match = np.concatenate(
                [hasher.hash_column(selection, name, loose_text=True) for selection in selections]
            )
        else:
            numeric_columns.append(np.nan_to_num(standardised))
            must_match = np.isnan(standardised).astype(np.uint64)
        if must_match.any():
            exact_hash = hash_array(exact_hash) ^ must_match  # Add this column to the hash.
    if not numeric_columns:
        return None
    coordinates = np.hstack([_project(numeric_columns), _hash_coordinates(hash_array(exact_hash))])
    return Points(np.ascontiguousarray(coordinates, np.float32), hashed_dimensions=_HASH_DIMENSIONS)


def _read_numbers(selection: RowSelection, name: str) -> Array:
    """Return the rows' numbers, or their dates as seconds, with NaN for all other cells."""
    table = feature_columns_of(selection).table
    column = table.resolve(name)
    values, is_text_cell = table.parse(column)
    if is_text_cell.any() and holds_dates(table, column):
        with suppress(UnclearDates):
            values = Dates.read(table, column).seconds
    return values[selection.indices]


def _standardise(values: Array) -> Array | None:
    """Standardise a column robustly, or return None if it has too few numbers for distances."""
    markers = find_markers(values[:_ROWS_SEARCHED_FOR_MARKERS])
    values = np.where(np.isinf(values) | np.isin(values, markers), np.nan, values)
    known = values[~np.isnan(values)]
    if len(known) / len(values) < _MIN_NUMERIC_FRACTION:
        return None
    if len(np.unique(known)) < _MIN_DISTINCT_NUMBERS:
        return None
    encoding = fit_number(name="", values=values)  # Only its centre and scale are used.
    with np.errstate(over="ignore"):
        scaled = (values - encoding.centre) / encoding.scale / _LINEAR_RANGE
    scaled = scaled.clip(-HARD_CLIP_BOUND, HARD_CLIP_BOUND)
    # arcsinh is linear near 0 and logarithmic far from it, which limits the effect of outliers.
    return (_LINEAR_RANGE * np.arcsinh(scaled)).astype(np.float32)


def _project(columns: list[Array]) -> Array:
    """Project standardised columns so that rows that differ by 1 in each lie about 1 apart."""
    projection = random_projection(len(columns), PROJECTED_DIMENSIONS - _HASH_DIMENSIONS)
    projection = projection / len(columns) ** 0.5
    return np.array(columns).T @ projection


def _hash_coordinates(hashes: Array) -> Array:
    """Turn 64-bit hashes into coordinates that lie far apart unless the hashes are equal."""
    shifts = _BITS_PER_DIMENSION * np.arange(_HASH_DIMENSIONS, dtype=np.uint64)
    bit_fields = (hashes[:, None] >> shifts) % 2**_BITS_PER_DIMENSION
    coordinates = bit_fields.astype(np.float32) * (_HASH_RANGE / 2**_BITS_PER_DIMENSION)
    # Subtracting the first row changes no distance. If all hashes are equal, it leaves zeros, so
    # that large constant coordinates do not add rounding error to the float32 distances.
    return coordinates - coordinates[0]
