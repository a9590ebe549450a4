"""The bins into which an audit cuts a calibration curve, to look for miscalibrated ranges.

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

from calmix._data.bands import QUINTILES, Cuts
from calmix._utils.arrays import Array

N_QUINTILES = 5

# The quantiles of the rows at which a curve is cut. `Partition` depends on their order.
_CUT_QUANTILES = (*QUINTILES, 0.1, 0.9, 0.01, 0.02, 0.05, 0.5, 0.95, 0.98, 0.99)


class Partition(Enum):
    """A coarse division of a curve into parts, each of which is a range of its bins.

    Each value lists the indices of the partition's cuts. `cut_curve` makes the cuts in this order:
    `_CUT_QUANTILES`, and then the quintiles of the expected count. So (4, 5) means 0.1 and 0.9.
    """

    ROW_QUINTILES = (0, 1, 2, 3)  # each part has a fifth of the rows
    OUTER_DECILES = (4, 5)  # the lowest tenth, the middle, and the highest tenth
    # Each part has a fifth of the expected count, so parts with a low risk have more rows.
    COUNT_QUINTILES = tuple(range(len(_CUT_QUANTILES), len(_CUT_QUANTILES) + len(QUINTILES)))


def cut_curve(cuts: Cuts, expected: Array | None = None) -> Cuts:
    """Cut sorted predictions into bins.

    Args:
        cuts: The predictions, with no cut yet.
        expected: Each sorted row's expected number of events, such as its predicted probability.
            If it is given, the curve is also cut into five parts that expect equally many events.
    """
    cuts = cuts.at_quantiles(_CUT_QUANTILES)
    return cuts if expected is None else cuts.at_quantiles(QUINTILES, expected)


@dataclass(frozen=True)
class CurveBins:
    """The bins into which several curves are cut.

    Attributes:
        ends: The least and the greatest prediction in each bin, (curves, bins, 2).
        bins_below: The number of bins below each cut, (curves, cuts).
    """

    ends: Array
    bins_below: Array

    @classmethod
    def of(cls, cuts: Cuts) -> Self:
        """Describe one curve that `cut_curve` has cut."""
        # `places` is the number of rows below each cut, and is not sorted. The cut of rank r has
        # r + 1 bins below it. Indexing with None adds the axis of curves.
        rank = np.argsort(np.argsort(cuts.places, kind="stable"))
        return cls(ends=cuts.ends()[None], bins_below=1 + rank[None])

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
        boundaries = self.bins_below[:, None, partition.value]
        return (np.arange(len(self))[:, None] >= boundaries).sum(axis=-1)

    def coarsen(self, partition: Partition) -> "CurveBins":
        """Return the larger bins that only this partition's cuts make."""
        boundaries = self.bins_below[:, partition.value]
        # The first and the last of the present bins in each larger bin, (curves, parts).
        first = np.pad(boundaries, ((0, 0), (1, 0)))
        last = np.pad(boundaries, ((0, 0), (0, 1)), constant_values=len(self)) - 1
        ends = np.take_along_axis(self.ends, np.stack([first, last], axis=-1), axis=1)
        return CurveBins(ends, boundaries)
