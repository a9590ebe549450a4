"""The bins into which an audit cuts a calibration curve, to look for miscalibrated ranges.

A curve compares one predicted quantity, such as a class's probability, with the outcomes.

The rows are sorted by their prediction and cut at 13 fixed quantiles, which lie closer together in
the tails. That gives 14 bins. A classifier gets four more cuts, into five parts that each expect
equally many events. Tied predictions can leave a bin empty.

The rows are summed once in these fine bins. ranges.py then tests every run of consecutive bins. A
coarser division, such as the quintiles, is a `Partition`: it uses only some of the cuts, so its
parts are runs of bins too, and need no second pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np

from calmix._data.bands import Cuts
from calmix._utils.arrays import Array

N_QUINTILES = 5

# The quantiles of the rows at which the predictions are cut, in the order that the cuts are made.
_CUT_QUANTILES = (
    *(0.2, 0.4, 0.6, 0.8),  # cuts 0 to 3
    *(0.1, 0.9),  # cuts 4 and 5
    *(0.01, 0.02, 0.05, 0.5, 0.95, 0.98, 0.99),  # cuts 6 to 12
)
# The quantiles of the expected events at which a classifier's predictions are also cut.
_COUNT_QUANTILES = (0.2, 0.4, 0.6, 0.8)  # cuts 13 to 16


class Partition(Enum):
    """A coarse division of a curve into parts, given by the numbers of the cuts that it uses."""

    ROW_QUINTILES = (0, 1, 2, 3)  # each part has a fifth of the rows
    OUTER_DECILES = (4, 5)  # the lowest tenth, the middle, and the highest tenth
    COUNT_QUINTILES = (13, 14, 15, 16)  # each part has a fifth of the expected events

    @property
    def cut_numbers(self) -> tuple[int, ...]:
        return self.value

    @property
    def n_parts(self) -> int:
        return len(self.cut_numbers) + 1


def cut_curve(sorted_predictions: Cuts, expected: Array | None = None) -> Cuts:
    """Add the cuts that divide predictions into bins.

    Args:
        sorted_predictions: The result of `Cuts.of`, which sorts values and makes no cut yet.
        expected: Each sorted row's expected number of events, such as its predicted probability.
            If it is given, the cuts of `Partition.COUNT_QUINTILES` are added too.
    """
    cuts = sorted_predictions.at_quantiles(_CUT_QUANTILES)
    if expected is None:
        return cuts
    return cuts.at_quantiles(_COUNT_QUANTILES, mass=expected)


@dataclass(frozen=True)
class CurveBins:
    """The bins of several curves, such as one for each class. Bins are numbered from low to high.

    Attributes:
        ends: The least and the greatest prediction in each bin, (curves, bins, 2). The ends of an
            empty bin have no meaning.
        bins_below: The number of bins below each cut, (curves, cuts). The cuts stay in the order
            that they were made, so that a `Partition` can refer to them by number. For example,
            cuts at the quantiles 0.5, 0.1 and 0.9 have 2, 1 and 3 bins below them.
    """

    ends: Array
    bins_below: Array

    @classmethod
    def of(cls, cuts: Cuts) -> Self:
        """Describe one curve that `cut_curve` has cut."""
        n_rows_below = cuts.places
        rank = np.argsort(np.argsort(n_rows_below, kind="stable"))  # 0 for the lowest cut
        return cls(ends=cuts.ends()[np.newaxis], bins_below=1 + rank[np.newaxis])

    @classmethod
    def concatenate(cls, curves: Sequence["CurveBins"]) -> Self:
        """Join several curves that have the same number of bins."""
        return cls(
            np.concatenate([curve.ends for curve in curves]),
            np.concatenate([curve.bins_below for curve in curves]),
        )

    def __len__(self) -> int:
        """Return the number of bins in each curve."""
        return self.ends.shape[1]

    def part_index(self, partition: Partition) -> Array:
        """Return the part of the partition that each bin lies in, (curves, bins)."""
        # Every part but the first starts at a cut. A bin's part is the number of starts it reaches.
        part_starts = self.bins_below[:, np.newaxis, partition.cut_numbers]  # (curves, 1, cuts)
        bin_numbers = np.arange(len(self))[:, np.newaxis]  # (bins, 1)
        return (bin_numbers >= part_starts).sum(axis=-1)

    def coarsen(self, partition: Partition) -> "CurveBins":
        """Return one bin for each part. The result has no other cuts, so no partition fits it."""
        # With 14 bins and cuts above bins 2 and 10, the parts are the bins 0-2, 3-10 and 11-13.
        bins_below = self.bins_below[:, partition.cut_numbers]  # (curves, cuts)
        n_curves = len(bins_below)
        first_bin = np.column_stack([np.zeros(n_curves, int), bins_below])  # (curves, parts)
        last_bin = np.column_stack([bins_below, np.full(n_curves, len(self))]) - 1
        lows = np.take_along_axis(self.ends[..., 0], first_bin, axis=1)
        highs = np.take_along_axis(self.ends[..., 1], last_bin, axis=1)
        parts_below = np.tile(np.arange(1, partition.n_parts), (n_curves, 1))
        return CurveBins(ends=np.stack([lows, highs], axis=-1), bins_below=parts_below)
