"""Finding duplicates that differ only in a bookkeeping column, such as `source` or an export date.

When three exports of one table are stacked, each row occurs three times, but no two rows are equal:

    id   source     age   income   target
    1    jan.csv    41    52,310   yes
    2    feb.csv    41    52,310   yes
    3    mar.csv    41    52,310   yes

Such rows would leak from the training set into the test set, and count as independent evidence.
A search for exact duplicates misses them. This search first leaves the bookkeeping columns out:

1. Drop the *id-like* columns, whose values hardly repeat, so that even duplicates differ in them.
2. Try leaving out each remaining column in turn. Prefer the choices that make the most rows equal.
   Columns that divide the rows alike, as a file's name and its date do, are left out together.
3. Rows can also become equal by chance, if the kept columns have few values, as sex and region do.
   So accept a choice only if the equal rows mostly have equal targets, and there is one more sign
   of copying: a kept column has many distinct values, as income does, or every row occurs a
   multiple of k times, for some k > 1.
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
# In step 3, a column has many distinct values if it has at least one for every four distinct rows.
_MIN_VALUES_PER_DISTINCT_ROW = 0.25


def find_stacked_duplicates(columns: Iterable[Array], y: Array) -> Array | None:
    """Return a cluster id for each row, shared with its duplicates, or None if there are none.

    Args:
        columns: One array for each feature, with its values or their hashes.
        y: The targets.
    """
    min_duplicates = _MIN_DUPLICATE_FRACTION * len(y)

    # Step 1.
    repeating_columns = []
    n_id_like = 0
    for column in columns:
        value_ids = ids_by_appearance(column)  # For example, [41, 35, 41] becomes [0, 1, 0].
        n_repeats = len(y) - _count_values(value_ids)
        if n_repeats >= min_duplicates:
            repeating_columns.append(value_ids)
        else:
            n_id_like += 1
        if n_id_like > _MAX_LEFT_OUT_COLUMNS:
            # So many columns without repeats are measurements, and not ids, so the rows really
            # differ. Most tables end here.
            return None
    if not repeating_columns:
        return None

    # Step 2. Each choice is a list of the columns to keep.
    choices = _best_choices(repeating_columns, y, min_duplicates)
    if n_id_like:  # Leaving out only the columns of step 1 may be enough.
        choices.append(repeating_columns)

    # Steps 3 and 4.
    for kept in choices:
        # Equal rows mean little if as many columns were dropped in step 1 as are still compared.
        keeps_enough_columns = len(kept) > n_id_like
        if keeps_enough_columns and _look_like_duplicates(kept, y, min_duplicates):
            return find_duplicates(kept, y)
    return None


def _best_choices(columns: list[Array], y: Array, min_duplicates: float) -> list[list[Array]]:
    """Return the best choices of step 2, each as the list of the columns that it keeps.

    A choice must lower the number of distinct rows by at least `min_duplicates`. The one that
    leaves the fewest distinct rows comes first. Here a row includes its target.
    """
    # Values are numbered in order of appearance, so columns that divide the rows alike are equal.
    indices_by_content = defaultdict(list)
    for index, value_ids in enumerate(columns):
        indices_by_content[hash(value_ids.tobytes())].append(index)

    # A row's hash is a sum over the columns, so that one column can be subtracted again.
    target_ids = dense_rank(y)  # the targets, numbered from 0
    row_hashes = _hash_rows([*columns, target_ids])
    max_distinct_rows = len(np.unique(row_hashes)) - min_duplicates
    scored_choices = []
    for left_out in indices_by_content.values():
        if len(left_out) > _MAX_LEFT_OUT_COLUMNS or len(left_out) == len(columns):
            continue
        remaining_hashes = row_hashes.copy()
        for index in left_out:
            remaining_hashes -= _hash_column(columns[index], seed=index)
        n_distinct_rows = len(np.unique(remaining_hashes))
        if n_distinct_rows <= max_distinct_rows:
            scored_choices.append((n_distinct_rows, left_out))
    best_choices = sorted(scored_choices)[:_MAX_CHOICES_TRIED]
    return [
        [column for index, column in enumerate(columns) if index not in left_out]
        for _, left_out in best_choices
    ]


def _look_like_duplicates(columns: list[Array], y: Array, min_duplicates: float) -> bool:
    """Return whether the rows that are equal in these columns are no coincidence (step 3)."""
    row_hashes = _hash_rows(columns)
    _, counts = np.unique(row_hashes, return_counts=True)
    n_distinct_rows = len(counts)
    if len(y) - n_distinct_rows < min_duplicates:
        return False
    # Count the equal rows whose targets differ, and how many would if the rows were unrelated.
    n_differing, n_differing_by_chance = count_disagreements(row_hashes, y)
    if n_differing > MAX_RELATIVE_DISAGREEMENT * n_differing_by_chance:
        return False
    most_values = max(map(_count_values, columns))
    has_many_values = most_values >= _MIN_VALUES_PER_DISTINCT_ROW * n_distinct_rows
    n_copies = count_file_copies(counts)  # 3 if every row occurs 3, 6, 9, ... times
    return has_many_values or n_copies > 1


def _count_values(value_ids: Array) -> int:
    """Count the distinct values in a column whose values are numbered from 0."""
    return int(value_ids.max()) + 1


def _hash_rows(columns: list[Array]) -> Array:
    """Return a 64-bit hash of each row: the sum of its values' hashes, which may wrap around."""
    row_hashes = np.zeros(len(columns[0]), np.uint64)
    for index, value_ids in enumerate(columns):
        row_hashes += _hash_column(value_ids, seed=index)
    return row_hashes


def _hash_column(value_ids: Array, seed: int) -> Array:
    """Replace each value by a random 64-bit number, which is fixed by the seed."""
    rng = np.random.default_rng(seed)
    random_numbers = rng.integers(2**64, size=_count_values(value_ids), dtype=np.uint64)
    return random_numbers[value_ids]
