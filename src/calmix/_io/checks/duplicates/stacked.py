"""Finding duplicates that differ only in a bookkeeping column, such as `source` or an export date.

When three exports of one table are stacked, each row occurs three times, but no two rows are equal:
a column says which export each came from, or each got a new id. This search leaves such columns
out.

1. Set aside the columns whose values hardly repeat, such as ids. Duplicates cannot share them.
2. Try leaving out each remaining column in turn. Prefer the choices that make the most rows equal.
   Columns that divide the rows alike, as a file's name and its date do, are left out together.
3. Leaving a column out of any coarse table makes some rows equal. So accept a choice only if the
   equal rows also have equal targets, and there is one more sign of copying: a kept column has many
   distinct values (a fine measurement), or every row occurs a multiple of k times, for some k > 1.
4. Search the remaining columns for exact duplicates.

The constants are rules of thumb. They err toward finding nothing.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from calmix._data.clusters import count_disagreements, ids_by_appearance
from calmix._data.splits import dense_rank
from calmix._io.checks.duplicates.exact import (
    MAX_RELATIVE_DISAGREEMENT,
    count_file_copies,
    find_duplicates,
)
from calmix._utils.arrays import Array

# Duplicates are found this way only if they make up at least this fraction of the rows.
_MIN_DUPLICATE_FRACTION = 0.1
# Steps 1 and 2 each leave out at most this many columns.
_MAX_LEFT_OUT_COLUMNS = 3
# Of the choices in step 2, this many of the best are examined.
_MAX_CHOICES_TRIED = 3
# A fine measurement has at least this many distinct values for each distinct row.
_MIN_VALUES_PER_DISTINCT_ROW = 0.25


def find_stacked_duplicates(columns: Iterable[Array], y: Array) -> Array | None:
    """Return a cluster id for each row, shared with its duplicates, or None if there are none."""
    min_duplicates = _MIN_DUPLICATE_FRACTION * len(y)

    # Step 1.
    repeating = []  # the columns that are not set aside, each with its values numbered from 0
    n_set_aside = 0
    for column in columns:
        value_ids = ids_by_appearance(column)
        n_repeats = len(y) - (value_ids.max() + 1)
        if n_repeats >= min_duplicates:
            repeating.append(value_ids)
            continue
        n_set_aside += 1
        if n_set_aside > _MAX_LEFT_OUT_COLUMNS:
            # So many columns without repeats are measurements, and not ids, so the rows really
            # differ. Most tables end here.
            return None
    if not repeating:
        return None

    # Steps 2 to 4.
    choices = _without_one_column(repeating, y, min_duplicates)  # Each lists the columns to keep.
    if n_set_aside:  # Leaving out only the columns of step 1 may be enough.
        choices.append(repeating)
    for kept in choices:
        # Equal rows mean little if as many columns were set aside as are still compared.
        keeps_enough_columns = len(kept) > n_set_aside
        if keeps_enough_columns and _look_like_copies(kept, y, min_duplicates):
            return find_duplicates(kept, y)
    return None


def _without_one_column(columns: list[Array], y: Array, min_duplicates: float) -> list[list[Array]]:
    """Return the best choices of step 2, each as the list of the columns that it keeps.

    A choice must lower the number of distinct rows by at least `min_duplicates`. The one that
    leaves the fewest distinct rows comes first.
    """
    # Values are numbered in order of appearance, so columns that divide the rows alike are equal.
    alike_columns = defaultdict(list)
    for index, value_ids in enumerate(columns):
        alike_columns[hash(value_ids.tobytes())].append(index)

    # A row's hash is a sum over the columns, so that one column can be subtracted again.
    row_hashes = _hash_rows([*columns, dense_rank(y)])
    max_distinct_rows = len(np.unique(row_hashes)) - min_duplicates
    choices = []
    for left_out in alike_columns.values():
        if len(left_out) > _MAX_LEFT_OUT_COLUMNS or len(left_out) == len(columns):
            continue
        remaining_hashes = row_hashes.copy()
        for index in left_out:
            remaining_hashes -= _hash_column(columns[index], seed=index)
        n_distinct_rows = len(np.unique(remaining_hashes))
        if n_distinct_rows <= max_distinct_rows:
            choices.append((n_distinct_rows, left_out))
    return [
        [column for index, column in enumerate(columns) if index not in left_out]
        for _, left_out in sorted(choices)[:_MAX_CHOICES_TRIED]
    ]


def _look_like_copies(columns: list[Array], y: Array, min_duplicates: float) -> bool:
    """Return whether the rows that are equal in these columns are copies, and no coincidence."""
    row_hashes = _hash_rows(columns)
    _, counts = np.unique(row_hashes, return_counts=True)
    if len(y) - len(counts) < min_duplicates:
        return False
    n_differing, n_expected = count_disagreements(row_hashes, y)
    if n_differing > MAX_RELATIVE_DISAGREEMENT * n_expected:
        return False
    most_values = max(value_ids.max() + 1 for value_ids in columns)
    has_fine_measurement = most_values >= _MIN_VALUES_PER_DISTINCT_ROW * len(counts)
    return bool(has_fine_measurement or count_file_copies(counts) > 1)


def _hash_rows(columns: list[Array]) -> Array:
    """Return a 64-bit hash of each row: the sum of its values' hashes, which may wrap around."""
    row_hashes = np.zeros(len(columns[0]), np.uint64)
    for index, value_ids in enumerate(columns):
        row_hashes += _hash_column(value_ids, seed=index)
    return row_hashes


def _hash_column(value_ids: Array, seed: int) -> Array:
    """Replace each value by a random 64-bit number, which is fixed by the seed."""
    random_numbers = np.random.default_rng(seed).integers(
        2**64, size=value_ids.max() + 1, dtype=np.uint64
    )
    return random_numbers[value_ids]
