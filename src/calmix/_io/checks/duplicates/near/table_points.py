"""Turning a table's rows into points, such that near-duplicate rows lie close together.

Two rows are near-duplicates if their numbers are similar and everything else is equal. A row's
*point*, the vector that stands for it, therefore has two groups of coordinates:

1. The numeric columns, standardised and randomly projected to a fixed number of dimensions.
2. Four coordinates that are cut from a hash of all that must match exactly: the categories, the
   texts, and which numbers are missing. Rows that differ in any of those land far apart.

The caller passes each numeric column through `standardise`, and then all columns to
`columns_to_points`. `find_near_duplicates` then searches the points for close pairs.
"""

from collections.abc import Iterable

import numpy as np

from calmix._data.projection import PROJECTED_DIMENSIONS, random_projection
from calmix._data.scaling import HARD_CLIP_BOUND, robust_centre_and_scale
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.tables.suspects import find_markers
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


def columns_to_points(columns: Iterable[Array], n_rows: int) -> Points | None:
    """Return a point for each row, or None if no column is numeric.

    Args:
        columns: Floats from `standardise` are compared by distance. Integers, which are category
            codes or hashes, must match exactly.
        n_rows: The length of each column.
    """
    from pandas.util import hash_array  # pandas is slow to import.

    numeric_columns = []
    exact_hash = np.zeros(n_rows, np.uint64)
    for column in columns:
        if column.dtype.kind == "f":
            numeric_columns.append(np.nan_to_num(column))  # A missing number becomes 0, the mean.
            must_match = np.isnan(column).astype(np.uint64)
        else:
            must_match = column.astype(np.uint64)
        if must_match.any():
            exact_hash = hash_array(exact_hash) ^ must_match  # Add this column to the hash.
    if not numeric_columns:
        return None
    exact_hash = hash_array(exact_hash)  # This spreads the last column over all 64 bits too.
    coordinates = np.hstack([_project(numeric_columns), _hash_coordinates(exact_hash)])
    return Points(np.ascontiguousarray(coordinates, np.float32), hashed_dimensions=_HASH_DIMENSIONS)


def standardise(values: Array) -> Array | None:
    """Standardise a column robustly, or return None if it has too few numbers for distances.

    Infinities, and values such as -999 that seem to mean "missing", become NaN.
    """
    markers = find_markers(values[:_ROWS_SEARCHED_FOR_MARKERS])
    values = np.where(np.isinf(values) | np.isin(values, markers), np.nan, values)
    known = values[~np.isnan(values)]
    if len(known) / len(values) < _MIN_NUMERIC_FRACTION:
        return None
    if len(np.unique(known)) < _MIN_DISTINCT_NUMBERS:
        return None
    centre, scale = robust_centre_and_scale(known)
    with np.errstate(over="ignore"):
        scaled = (values - centre) / scale / _LINEAR_RANGE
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
    # Cut each hash into four integers of 16 bits, and scale each to run from 0 to `_HASH_RANGE`.
    shifts = _BITS_PER_DIMENSION * np.arange(_HASH_DIMENSIONS, dtype=np.uint64)
    bit_fields = (hashes[:, None] >> shifts) % 2**_BITS_PER_DIMENSION
    coordinates = bit_fields.astype(np.float32) * (_HASH_RANGE / 2**_BITS_PER_DIMENSION)
    # Subtracting the first row changes no distance. If all hashes are equal, it leaves zeros, so
    # that large constant coordinates do not add rounding error to the float32 distances.
    return coordinates - coordinates[0]
