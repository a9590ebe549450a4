"""Finding a repeated id that is written as whole numbers, and whose name does not give it away.

Such a column is read as a quantity, and a model can still learn each id's label from it. Rows with
the same id have the same label, but so do rows with the same value of a very strong feature. The
difference lies in the order of the values: the ages 61 and 62 have similar labels, and the patients
61 and 62 do not. So a column behaves like an id if:

1. it has many whole numbers that each occur in a few rows;
2. rows with the same number nearly always have the same label;
3. one number's label says little about the next number's.

Duplicate rows would pass these tests in any column, so each set of them is counted only once.
"""

from collections.abc import Iterable

import numpy as np

from calmix._data.clusters import with_own_clusters
from calmix._data.rows import MANY_CLUSTERS, Rows
from calmix._data.splits import dense_rank
from calmix._io.checks.repeats import MAX_ROWS_PER_ID, RepeatedId, follows_id
from calmix._utils.arrays import Array

# The constants are rules of thumb. They err toward finding nothing.
# Step 1 needs this fraction of the rows to have such a number.
_MIN_REPEATED_FRACTION = 0.2
# In step 3, neighbours must differ at least this much, relative to two random ids...
_MIN_RELATIVE_ROUGHNESS = 0.5
# ...and at least this many ids must have another label than the commonest one.
_MIN_IDS_WITH_OTHER_LABEL = 10
# A long column is judged by about this many rows, from the middle of its range.
_EXAMINED_ROWS = 20_000


def find_numeric_id(
    columns: Iterable[tuple[str, Array]], y: Array, duplicates: Array | None
) -> RepeatedId | None:
    """Return the numeric feature that behaves like an id, or None if none does.

    A feature that is fixed for each person, such as an income, can behave like the person's id. Of
    several such columns, the one with the most values is returned.

    Args:
        columns: The name and the values of each numeric feature, with NaN where they are missing.
        y: Each row's class id or numeric target, with -1 or NaN where it is missing.
        duplicates: An id for each row, which it shares with its duplicates, if any row has some.
    """
    is_counted = Rows(y=y).is_labelled()
    if duplicates is not None:
        is_original = np.zeros(len(y), bool)
        is_original[np.unique(duplicates, return_index=True)[1]] = True
        is_counted = is_counted & is_original

    ids = []
    for name, values in columns:
        if not _has_many_whole_numbers(values):
            continue
        is_examined = is_counted & _in_examined_range(values)
        if _behaves_like_id(values[is_examined], y[is_examined]):
            # The rows of one id form a *cluster*. A row without a value is a cluster of its own.
            codes = np.where(np.isnan(values), -1, dense_rank(values))
            ids.append(RepeatedId(name, with_own_clusters(codes)))
    return max(ids, key=lambda column: column.n_clusters, default=None)


def _sampling_stride(values: Array) -> int:
    return max(1, len(values) // _EXAMINED_ROWS)


def _distinct_in_sample(values: Array) -> Array:
    sample = values[:: _sampling_stride(values)]
    return np.unique(sample[~np.isnan(sample)])


def _has_many_whole_numbers(values: Array) -> bool:
    distinct = _distinct_in_sample(values)
    return len(distinct) >= MANY_CLUSTERS and bool((distinct == np.floor(distinct)).all())


def _in_examined_range(values: Array) -> Array:
    """Mark the rows to test: all of a short column, or those with the middle values of a long one.

    Unlike a random sample, a range of values keeps all the rows of an id, and its neighbours.
    """
    fraction = 1 / _sampling_stride(values)
    # A placeholder such as 0 may fill most rows, so the range is chosen among the distinct values.
    low, high = np.quantile(_distinct_in_sample(values), [0.5 - fraction / 2, 0.5 + fraction / 2])
    return (values >= low) & (values <= high)


def _behaves_like_id(values: Array, y: Array) -> bool:
    """Return whether some whole numbers pass the three tests."""
    # `first_rows` and `counts` have an entry for each distinct number, in ascending order.
    _, first_rows, codes, counts = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    # 1. Many numbers occur in a few rows each.
    is_repeated_number = (counts > 1) & (counts <= MAX_ROWS_PER_ID)
    is_repeated_row = is_repeated_number[codes]
    if is_repeated_number.sum() < MANY_CLUSTERS or is_repeated_row.mean() < _MIN_REPEATED_FRACTION:
        return False
    # 2. The rows of one number share their label.
    if not follows_id(codes[is_repeated_row], y[is_repeated_row]):
        return False
    # 3. Consecutive numbers do not.
    labels_in_order_of_number = y[first_rows[is_repeated_number]]
    return _are_unordered(labels_in_order_of_number)


def _are_unordered(labels: Array) -> bool:
    """Return whether neighbours in a sequence of labels differ about as much as any two do.

    Classes are judged by their number of runs (Wald and Wolfowitz 1940), and numeric targets by the
    mean squared successive difference of their ranks (Bartels 1982).
    """
    ranks = dense_rank(labels)
    counts = np.bincount(ranks)
    if len(labels) - counts.max() < _MIN_IDS_WITH_OTHER_LABEL:
        return False
    if labels.dtype.kind == "f":
        roughness = np.mean(np.diff(ranks) ** 2)
        by_chance = 2 * ranks.var()
    else:
        roughness = np.mean(np.diff(ranks) != 0)
        by_chance = 1 - np.sum((counts / len(labels)) ** 2)
    return bool(roughness >= _MIN_RELATIVE_ROUGHNESS * by_chance)
