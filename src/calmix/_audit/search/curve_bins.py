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

A regression has 14 bins. A classifier has 18, since it is also cut where each fifth of its expected
events ends. Equal predictions always share a bin, so ties can leave a bin or a part empty.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from calmix._data.bands import Cuts
from calmix._utils.arrays import Array

# Every curve is cut at these quantiles of its rows. They lie closer together in the tails, where
# models most often go wrong. They must include the quintiles and the outer deciles.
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
        lows: The least prediction in each bin, (curves, bins). Ignore it for an empty bin.
        highs: The greatest prediction in each bin, likewise.
        part_of_bin: For each partition, the part that each bin lies in, (curves, bins). For the
            quintiles in this module's diagram, a curve's entries begin 0, 0, 0, 0, 0, 1, 2, 2.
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
        is_in_part = self.membership(partition)  # (curves, bins, parts)
        # The infinities keep the bins of other parts out of each minimum and maximum.
        return CurveBins(
            lows=np.where(is_in_part, self.lows[..., np.newaxis], np.inf).min(axis=1),
            highs=np.where(is_in_part, self.highs[..., np.newaxis], -np.inf).max(axis=1),
            part_of_bin={},
        )


class BinnedCurve(NamedTuple):
    """The bins of a single curve, and the number of the bin that each row lies in, (rows,)."""

    bins: CurveBins
    bin_of_row: Array


def bin_curve(predictions: Array, sorted_rows: Cuts, *, are_probabilities: bool) -> BinnedCurve:
    """Cut one curve into bins.

    Args:
        predictions: Each row's predicted value.
        sorted_rows: Those values in order, with their sample weights and no cut yet.
        are_probabilities: Whether to cut at the `EVENT_QUINTILES` too, as only a classifier can.
    """
    # A cut's "place" is the number of sorted rows below it. With 1,000 rows, no weights and no
    # ties, the cut at the quantile 0.2 has the place 200.
    places = sorted_rows.at_quantiles(_BIN_QUANTILES).places.tolist()
    place_of_quantile = dict(zip(_BIN_QUANTILES, places, strict=True))
    places_by_partition = {
        Partition.ROW_QUINTILES: [place_of_quantile[quantile] for quantile in _QUINTILES],
        Partition.OUTER_DECILES: [place_of_quantile[quantile] for quantile in _OUTER_DECILES],
    }
    if are_probabilities:
        event_places = _event_quintile_places(sorted_rows)
        places_by_partition[Partition.EVENT_QUINTILES] = event_places
        places += event_places

    cuts = sorted_rows.at(places)
    lows, highs = cuts.ends().T
    # `CurveBins` can hold several curves, so each of its arrays gets a first axis of length 1.
    bins = CurveBins(
        lows=lows[np.newaxis],
        highs=highs[np.newaxis],
        part_of_bin={
            partition: _part_of_each_bin(places, part_places)[np.newaxis]
            for partition, part_places in places_by_partition.items()
        },
    )
    return BinnedCurve(bins, bin_of_row=cuts.index(predictions))


def _part_of_each_bin(bin_places: list[int], part_places: list[int]) -> Array:
    """Return the part in which each bin starts, given where the bins and the parts are cut.

    For example, cuts at 100, 200 and 400 make four bins, which start at the sorted rows 0, 100, 200
    and 400. If the only cut between parts is at 200, those bins lie in the parts 0, 0, 1 and 1.
    """
    bin_starts = np.sort([0, *bin_places])
    return np.searchsorted(part_places, bin_starts, side="right")


def _event_quintile_places(sorted_rows: Cuts) -> list[int]:
    """Return the places of the four cuts that divide a classifier's expected events into fifths.

    The aim is a ratio of observed to expected events that is about equally precise in each part.
    That precision depends on the count of the rarer outcome. So if events are the majority, the
    expected non-events are divided instead.
    """
    probability = sorted_rows.ordered
    weight = sorted_rows.weight
    are_events_common = weight @ probability > weight.sum() / 2
    rarer_outcome_probability = 1 - probability if are_events_common else probability
    return sorted_rows.at_quantiles(_QUINTILES, mass=rarer_outcome_probability).places.tolist()
