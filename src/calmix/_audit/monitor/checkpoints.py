"""The points in a log of predictions at which the monitor evaluates its sequential test.

A checkpoint is like an interim analysis of a clinical trial: the test is evaluated on all the rows
that have arrived so far. Rows with the same time have no order, so they arrive together. A long log
has fewer checkpoints than times, because the test's cost grows with their number.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._utils.arrays import Array

# After t rows, checkpoints are about 1 + t / _THINNING_ROWS rows apart: 21 after a million rows.
# Their number therefore grows only with log t. A smaller value is faster, but can delay an alarm.
_THINNING_ROWS = 50_000
# A log may have a hundred groups, so theirs are thinned more. That delays an alarm by 0.05%.
_GROUP_THINNING_ROWS = 2000


@dataclass(frozen=True)
class Checkpoints:
    """The points at which a sequential test is evaluated.

    Attributes:
        rows_seen: The number of rows that have arrived by each checkpoint, in ascending order.
            A log's last few rows may come after the last checkpoint, so cut it to `total_rows`
            before passing its values to `cumulative_sums`.
    """

    rows_seen: Array

    @classmethod
    def from_times(cls, times: Array, *, is_group: bool = False) -> Self:
        """Choose the checkpoints for rows with these ascending times.

        For example, the times [1, 1, 2, 3, 3] give checkpoints after 2, 3 and 5 rows.
        """
        rows_before_new_time = 1 + np.flatnonzero(times[1:] > times[:-1])
        candidates = np.append(rows_before_new_time, len(times))
        # Thin them out: keep only the first candidate in each cell of a grid over the rows. With
        # T = `thinning`, T log(1 + t / T) rises by 1 in about 1 + t / T rows, a cell's width.
        thinning = _GROUP_THINNING_ROWS if is_group else _THINNING_ROWS
        grid_cell = np.ceil(thinning * np.log1p(candidates / thinning))
        is_first_in_cell = np.diff(grid_cell, prepend=0) > 0
        return cls(candidates[is_first_in_cell])

    def __len__(self) -> int:
        return len(self.rows_seen)

    @property
    def total_rows(self) -> int:
        """The number of rows that have arrived by the last checkpoint."""
        return int(self.rows_seen[-1])

    @property
    def first_new_rows(self) -> Array:
        """The index of the first row that each checkpoint adds: [0, 2, 3] for [2, 3, 5]."""
        return np.append(0, self.rows_seen[:-1])

    def cumulative_sums(self, row_values: Array) -> Array:
        """Return, for each checkpoint, the sum of the values of all the rows so far."""
        sums_of_new_rows = np.add.reduceat(row_values, self.first_new_rows, dtype=float)
        return np.cumsum(sums_of_new_rows)

    def repeat_for_rows(self, checkpoint_values: Array) -> Array:
        """Give each row the value of the first checkpoint that includes it.

        With checkpoints after 2, 3 and 5 rows, the values [a, b, c] become [a, a, b, c, c].
        """
        n_new_rows = np.diff(self.rows_seen, prepend=0)
        return checkpoint_values.repeat(n_new_rows)
