"""The splits among which the trees of multicalibration choose.

As in histogram-based gradient boosting, each column is cut into bins once, and a split sends some
of the bins to the right. A tree can then score every split from per-bin sums, with no sorting.

- A number is binned at its quantiles, and has a split between each two neighbouring bins.
- A category has a bin for each value, and a split that sets that value apart from the rest.

The matrix `goes_right` has a row for each split, with a 1 for each bin that it sends to the right:

    age         to 30   31 to 60   over 60        region    other   north   south
    > 30.5        0        1          1           north       0       1       0
    > 60.5        0        0          1           south       0       0       1

A finished tree tests `input[index] > threshold`, so each split also records that index and that
threshold. The input has one entry for a number, and a one-hot entry for each value of a category.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from calmix._data.bands import Cuts
from calmix._utils.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A number may be split near these quantiles: every 5%, and more finely in the tails.
_SPLIT_QUANTILES = (0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99)


class BinnedColumn(NamedTuple):
    """One column, cut into bins, with its possible splits.

    Attributes:
        bins: Each row's bin.
        goes_right: 1 where a split sends a bin to the right, and otherwise 0; (splits, bins).
        input_indices: For each split, which of this column's entries it tests: always 0 for a
            number, and the index of the one-hot entry for a category.
        thresholds: For each split, the value above which a row goes right.
        width: The number of entries that the column has in the trees' input.
    """

    bins: Array
    goes_right: Array
    input_indices: Array
    thresholds: Array
    width: int

    @classmethod
    def of_numbers(cls, values: Array) -> Self:
        """Bin float32 numbers at their quantiles."""
        # `Cuts` holds the sorted values, and the positions at which they are cut into bins.
        # `rounded` moves each cut by a few rows, to a round number.
        cuts = Cuts.of(values).at_quantiles(_SPLIT_QUANTILES).rounded()
        # Each threshold lies midway between one bin's highest value and the next bin's lowest.
        lowest, highest = cuts.ends().T
        below = highest[:-1]
        above = lowest[1:]
        middle = (below / 2 + above / 2).astype(np.float32)  # Their sum could overflow.
        # Between two adjacent float32 values, the middle may round up to the higher one.
        thresholds = np.where(middle < above, middle, below)
        n_splits = len(thresholds)
        # Split i sends every bin after bin i to the right.
        goes_right = np.triu(np.ones((n_splits, n_splits + 1)), k=1)
        bins = cuts.index(values)
        input_indices = np.zeros(n_splits, int)
        return cls(bins, goes_right, input_indices, thresholds, width=1)

    @classmethod
    def of_levels(cls, codes: Array, n_levels: int) -> Self:
        """Bin a categorical column. Each split separates one level (category value) from the rest.

        `codes` holds each row's level, from 0 to `n_levels` − 1, or -1 for any other value.
        """
        # Bin 0 holds the other levels. Split i sends only bin i + 1, which is level i, right.
        goes_right = np.eye(n_levels, n_levels + 1, k=1)
        bins = codes + 1
        # In the trees' one-hot input, split i tests whether entry i is 1 and not 0.
        input_indices = np.arange(n_levels)
        thresholds = np.full(n_levels, 0.5)
        return cls(bins, goes_right, input_indices, thresholds, width=n_levels)


@dataclass(frozen=True)
class CandidateSplits:
    """The possible splits of all columns.

    The bins are numbered across columns: if the first has bins 0 to 9, the next starts at 10.

    Attributes:
        bins: Each row's bin in each column, (rows, columns).
        goes_right: 1 where a split sends a bin to the right, (splits, bins).
        columns: For each split, its column in `bins`.
        input_indices: For each split, the entry that it tests in the trees' input.
        thresholds: For each split, the value above which a row goes right.
    """

    bins: Array
    goes_right: "csr_array"
    columns: Array
    input_indices: Array
    thresholds: Array

    @classmethod
    def of(cls, columns: Sequence[BinnedColumn]) -> Self:
        """Join binned columns, in the order of the trees' input."""
        from scipy.sparse import block_diag, csr_array

        bins = []
        input_indices = []
        first_bin = 0
        first_input = 0
        for column in columns:
            bins.append((first_bin + column.bins).astype(np.int32))
            input_indices.append(first_input + column.input_indices)
            first_bin += column.goes_right.shape[1]
            first_input += column.width
        # A split involves only its own column's bins, so the joint matrix is block diagonal.
        blocks = [csr_array(column.goes_right) for column in columns]
        split_counts = [len(column.thresholds) for column in columns]
        return cls(
            bins=np.column_stack(bins),
            goes_right=block_diag(blocks, "csr"),
            columns=np.repeat(np.arange(len(columns)), split_counts),
            input_indices=np.concatenate(input_indices),
            thresholds=np.concatenate([column.thresholds for column in columns]),
        )

    def rows_going_right(self, split: int) -> Array:
        """Return whether one split sends each row to the right."""
        bin_goes_right = self.goes_right[[split]].toarray()[0] > 0
        bin_of_row = self.bins[:, self.columns[split]]
        return bin_goes_right[bin_of_row]
