"""Replacing repeated rows by one weighted row, for calmix's scikit-learn estimators.

scikit-learn requires that repeating a row has the same effect as giving it a larger sample weight.
The estimators meet that by merging the repeats before they split the rows into folds.

Rows that are equal by chance, as in a table of a few coarse columns, are independent and must stay
apart. So rows are merged only if several columns each have a unique value for every distinct row,
as continuous measurements do. Equal rows are then evidently duplicates.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from pandas.util import hash_array

from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix._utils.messages import plural
from calmix._utils.notes import warn

RowsT = TypeVar("RowsT", bound=Rows)

# Rows are merged only if this many columns have a unique value for every distinct row.
_MIN_IDENTIFYING_COLUMNS = 3


def merge_duplicates(data: RowsT, columns: list[Array]) -> RowsT:
    """Merge evident duplicates into one row with their summed weight.

    The merged rows are sorted by their hashes, so that their given order does not matter. If equal
    rows could be chance, `data` is returned unchanged.

    Args:
        data: The rows.
        columns: The hashes of each feature's values, one array (n,) for each feature.
    """
    row_hashes = hash_array(data.y.astype(float))
    for column in columns:
        row_hashes = hash_array(row_hashes) ^ column
    _, first_rows, merged_index = np.unique(row_hashes, return_index=True, return_inverse=True)
    if not _has_identifying_columns(columns, first_rows):
        return data
    if len(first_rows) < len(data):
        warn(
            f"Found {plural(len(data) - len(first_rows), 'duplicate row')} among the "
            f"{len(data):,} rows. Each adds to its original's weight, and does not count as "
            "independent."
        )
    weight = np.bincount(merged_index, data.weight).astype(float)
    is_uniform = np.ptp(weight) == 0
    return replace(data[first_rows], weight=None if is_uniform else weight / weight.max())


def _has_identifying_columns(columns: list[Array], rows: Array) -> bool:
    """Return whether enough columns have a unique value for each of these rows."""
    n_identifying = 0
    for column in columns:
        if len(np.unique(column[rows])) == len(rows):
            n_identifying += 1
            if n_identifying == _MIN_IDENTIFYING_COLUMNS:
                return True
    return False
