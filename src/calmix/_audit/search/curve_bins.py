"""The bins into which an audit cuts a calibration curve, to look for miscalibrated ranges.

A curve compares one predicted quantity, such as a class's probability, with the outcomes.
`bin_curve` sorts its rows by their prediction, and cuts them into narrow bins. The callers
(class_sums.py and regression_curve.py) sum the rows in each bin, and ranges.py then tests every run
of consecutive bins.

The audit also needs coarser divisions, such as the quintiles. Each is a `Partition` into parts. The
bins are cut wherever a part ends, so a part's sums follow from its bins' sums, with no second pass
over the rows:

    quantile   0    0.01  0.02  0.05  0.1   0.2   0.4   0.5   0.6  ...
    bins       |  0  |  1  |  2  |  3  |  4  |  5  |  6  |  7  |
    quintiles  |              0              |  1  |     2     |

Equal predictions always share a bin, so ties can leave a bin or a part empty.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from calmix._data.bands import Cuts
from calmix._utils.arrays import Array

# Every curve is cut at these quantiles of its rows. They lie closer together in the tails, where
# models most often go wrong. They must include those of the two partitions of the rows, below.
_BIN_QUANTILES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.5, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99)
_QUINTILES = (0.2, 0.4, 0.6, 0.8)
_OUTER_DECILES = (0.1, 0.9)


class Partition(Enum):
    """A coarse division of a curve into parts, which are numbered from low to high."""

    ROW_QUINTILES = auto()  # five parts, each with a fifth of the rows
    OUTER_DECILES = auto()  # three parts: the lowest tenth of the rows, the middle, the highest
    EVENT_QUINTILES = auto()  # five parts, each with a fifth of a classifier's expected events

    @property
    def n_parts(self) -> int:
        quantiles = _OUTER_DECILES if self is Partition.OUTER_DECILES else _QUINTILES
        return len(quantiles) + 1


@dataclass(frozen=True)
class CurveBins:
    """The bins of one or more curves, such as one for each class, numbered from low to high.

    Attributes:
        lows: The least prediction in each bin, (curves, bins). An empty bin has the next above it.
        highs: The greatest prediction in each bin. An empty bin has the next below it.
        part_of_bin: For each partition, the part that each bin lies in, (curves, bins).
    """

    lows: Array
    highs: Array
    part_of_bin: Mapping[Partition, Array]

    @classmethod
    def concatenate(cls, curves: Sequence["CurveBins"]) -> Self:
        """Join several curves that have the same number of bins, and the same partitions."""
        return cls(
            lows=np.concatenate([curve.lows for curve in curves]),
            highs=np.concatenate([curve.highs for curve in curves]),
            part_of_bin={
                partition: np.concatenate([curve.part_of_bin[partition] for curve in curves])
                for partition in curves[0].part_of_bin
            },
        )

    @property
    def n_bins(self) -> int:
        """The number of bins in each curve."""
        return self.lows.shape[1]

    def membership(self, partition: Partition) -> Array:
        """Return whether each bin lies in each part, (curves, bins, parts)."""
        return self.part_of_bin[partition][..., np.newaxis] == np.arange(partition.n_parts)

    def coarsen(self, partition: Partition) -> "CurveBins":
        """Merge the bins of each part into one wide bin. The result has no partitions."""
        is_in_part = self.membership(partition)
        return CurveBins(
            lows=np.where(is_in_part, self.lows[..., np.newaxis], np.inf).min(axis=1),
            highs=np.where(is_in_part, self.highs[..., np.newaxis], -np.inf).max(axis=1),
            part_of_bin={},
        )


class BinnedCurve(NamedTuple):
    """The bins of a single curve, and the number of the bin that each row lies in, (rows,)."""

    bins: CurveBins
    bin_of_row: Array


def bin_curve(predictions: Array, weight: Array | None, *, are_probabilities: bool) -> BinnedCurve:
    """Cut one curve into bins.

    Args:
        predictions: Each row's predicted value.
        weight: Each row's sample weight, if the rows are weighted.
        are_probabilities: Whether to cut at the `EVENT_QUINTILES` too, as only a classifier can.
    """
    # `Cuts` sorts the rows. Its `places` give each cut as the number of sorted rows below it.
    cuts = Cuts.of(predictions, weight).at_quantiles(_BIN_QUANTILES)
    place_of_quantile = dict(zip(_BIN_QUANTILES, cuts.places.tolist(), strict=True))
    places_by_partition = {
        Partition.ROW_QUINTILES: [place_of_quantile[quantile] for quantile in _QUINTILES],
        Partition.OUTER_DECILES: [place_of_quantile[quantile] for quantile in _OUTER_DECILES],
    }
    if are_probabilities:
        expected_events = _rarer_outcome_probability(cuts.ordered, cuts.weight)
        cuts = cuts.at_quantiles(_QUINTILES, mass=expected_events)  # appends to `places`
        added_places = cuts.places[len(_BIN_QUANTILES) :]
        places_by_partition[Partition.EVENT_QUINTILES] = added_places.tolist()

    # A bin's part is the number of the partition's cuts that lie at or below the bin's start.
    bin_starts = np.sort([0, *cuts.places.tolist()])
    part_of_bin = {
        partition: np.searchsorted(places, bin_starts, side="right")[np.newaxis]
        for partition, places in places_by_partition.items()
    }
    lows, highs = cuts.ends().T
    bins = CurveBins(lows[np.newaxis], highs[np.newaxis], part_of_bin)  # the new axis is the curve
    return BinnedCurve(bins, bin_of_row=cuts.index(predictions))


def _rarer_outcome_probability(probability: Array, weight: Array) -> Array:
    """Return each row's probability of an event, or of a non-event if events are the majority.

    The `EVENT_QUINTILES` should make the ratio of observed to expected events about equally precise
    in each part. That precision depends on the count of the rarer outcome.
    """
    are_events_common = weight @ probability > weight.sum() / 2
    return 1 - probability if are_events_common else probability
