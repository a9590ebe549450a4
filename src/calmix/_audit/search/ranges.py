"""The search for ranges of the predictions in which a model is miscalibrated.

A model can be right on average and still wrong in part of its range: "where it predicts a risk of
0.8 to 1, the observed rate is 0.6". To find such ranges, the rows are binned by their predictions
(curve_bins.py), and each bin is summed into `Stats`, such as "200 rows, 31.5 events expected, 44
observed". `RangeScan` adds up every range of consecutive bins, and tests it.

It does so at once for several calibration curves (one for each class) in several groups of rows
(one for each hospital). `Stats` are indexed like an array: with 2 hospitals, 3 classes and 14 bins,
the bins have the shape (2, 3, 14), and their 105 ranges have the shape (2, 3, 105).

The ranges of one curve share its significance level α by a weighted Bonferroni correction: range i
is significant if pᵢ < α wᵢ / Σ w. The ranges that reach one end of the curve get most of the
weight, because that is where models go wrong.

`Stats` give each range a test statistic `z`, which is positive if the predictions are too low. They
also give its error in units of the *tolerance*, the largest error that does not matter. If 5
percentage points are tolerated, an error of 8 points is 1.6. `min_error_in_tolerances` and
`max_error_in_tolerances` give the least and the greatest error within a confidence interval.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Generic, NamedTuple

import numpy as np

from calmix._audit.findings import Axis, PredictionRange
from calmix._audit.search.curve_bins import CurveBins, Partition
from calmix._audit.search.significance import SignificanceTest
from calmix._audit.search.stats import TINY, StatsT
from calmix._utils.arrays import Array

# `Stats` have the shape (groups, curves, ...). All rows together are one group, at this index.
ONLY_GROUP = 0

# The Bonferroni weight of a range that reaches one end of the curve. Other ranges have 1.
_TAIL_WEIGHT = 10

# A range is a near miss if its p-value is within this factor of being significant.
_NEAR_MISS_FACTOR = 5


@dataclass(frozen=True)
class BinRange(Generic[StatsT]):
    """A range of consecutive bins of one curve.

    Attributes:
        stats: The sums over its rows.
        range: Its limits, as predicted values and as fractions of the rows.
        ci_level: The level for its confidence interval. If a scan selected the range, this is above
            95%, to allow for that selection.
    """

    stats: StatsT
    range: PredictionRange
    ci_level: float = 0.95

    def shows_more_than(self, whole_curve: StatsT) -> bool:
        """Say whether this range is worth reporting beside the error of its whole curve.

        It is if the error of the whole curve, with all its rows pooled, would give a wrong idea of
        the range.
        """
        errs_the_other_way = self.stats.z * whole_curve.z < 0
        if errs_the_other_way:
            return True
        largest_curve_error = whole_curve.max_error_in_tolerances()
        smallest_range_error = self.stats.min_error_in_tolerances(self.ci_level)
        if smallest_range_error > largest_curve_error:
            return True
        is_curve_within_tolerance = largest_curve_error <= 1
        estimated_range_error = self.stats.error_in_tolerances(self.stats.observed)
        is_range_beyond_tolerance = estimated_range_error > 1
        return bool(is_curve_within_tolerance and is_range_beyond_tolerance)


class _AllRanges(NamedTuple):
    """Every range of consecutive bins. Three bins have six: 0, 0-1, 0-2, 1, 1-2 and 2."""

    first: Array  # (ranges,): each range's first bin
    last: Array  # (ranges,): each range's last bin, inclusive
    membership: Array  # (bins, ranges): 1 where the range holds the bin


@cache
def _all_ranges(n_bins: int) -> _AllRanges:
    first, last = np.triu_indices(n_bins)
    bin_index = np.arange(n_bins)[:, None]
    membership = (first <= bin_index) & (bin_index <= last)
    return _AllRanges(first, last, membership.astype(float))


@dataclass(frozen=True)
class RangeScan(Generic[StatsT]):
    """The tests of all ranges of several curves, in each of several groups of rows.

    Attributes:
        bin_stats: The sums in each bin, (groups, curves, bins).
        bins: Where the bins begin and end.
        axis: What the rows are binned by: a probability, or a regression's mean or its std.
        test: The significance test that gives a range its p-value.
    """

    bin_stats: StatsT
    bins: CurveBins
    axis: Axis
    test: SignificanceTest

    @property
    def _ranges(self) -> _AllRanges:
        return _all_ranges(self.bins.n_bins)

    @cached_property
    def range_stats(self) -> StatsT:
        """The sums in each range, (groups, curves, ranges)."""
        return self.bin_stats.apply(lambda sums: sums @ self._ranges.membership)

    @cached_property
    def _bonferroni_weights(self) -> Array:
        """The fraction of its curve's significance level for each range, (groups, curves, ranges).

        The range of all bins gets none, because the whole curve has its own test. Nor does a range
        that begins or ends with an empty bin, because it has the same rows as a shorter range.
        """
        first, last, _ = self._ranges
        is_filled = self.bin_stats.weighted_rows > 0
        # For bins with 0, 30, 0 and 20 rows, this is 0, 1, 1, 2, and `n_filled` is 2.
        filled_so_far = np.cumsum(is_filled, axis=-1)
        n_filled = filled_so_far[..., -1:]
        # Among the ranges with rows at both ends, mark those that reach an end of the curve.
        is_lowest = filled_so_far[..., first] == 1
        is_highest = filled_so_far[..., last] == n_filled
        weights = np.where(is_lowest | is_highest, _TAIL_WEIGHT, 1)
        is_whole_curve = is_lowest & is_highest
        has_empty_end = ~is_filled[..., first] | ~is_filled[..., last]
        weights[is_whole_curve | has_empty_end] = 0
        total = weights.sum(axis=-1, keepdims=True)  # 0 if the curve has under two nonempty bins
        return weights / total.clip(min=1)

    @cached_property
    def adjusted_p_value(self) -> Array:
        """The p-values divided by the ranges' Bonferroni weights, (groups, curves, ranges)."""
        weights = self._bonferroni_weights
        adjusted = self.test.p_value(self.range_stats) / weights.clip(min=TINY)
        return np.where(weights > 0, adjusted, np.inf)

    def strongest_ranges(
        self, group_index: int, curve_index: int, significant: Array
    ) -> Iterator[BinRange[StatsT]]:
        """Yield at most two significant ranges: one where predictions are too low, one too high.

        In each direction, the ranges are ranked by these criteria in turn:

        1. The whole confidence interval is beyond a tolerance.
        2. The point estimate is beyond a tolerance.
        3. The log likelihood ratio, plus the log of the Bonferroni weight, is larger.
        4. The range has more rows.

        `significant` is a mask of the significant ranges, (groups, curves, ranges).
        """
        candidates = np.flatnonzero(significant[group_index, curve_index])
        if not len(candidates):
            return
        stats = self.range_stats[group_index, curve_index][candidates]
        weights = self._bonferroni_weights[group_index, curve_index][candidates]
        # The weights divide a 5% chance of error among the ranges, so that their confidence
        # intervals are all right at once 95% of the time.
        ci_levels = 1 - 0.05 * weights
        is_interval_beyond = stats.min_error_in_tolerances(ci_levels) > 1
        is_estimate_beyond = stats.error_in_tolerances(stats.observed) > 1
        log_evidence = stats.log_likelihood_ratio + np.log(weights)
        # lexsort sorts by its last key first.
        ascending = np.lexsort(
            [stats.weighted_rows, log_evidence, is_estimate_beyond, is_interval_beyond]
        )
        are_predictions_too_low = stats.z > 0
        are_predictions_too_high = stats.z < 0
        for has_direction in (are_predictions_too_low, are_predictions_too_high):
            weakest_first = [index for index in ascending if has_direction[index]]
            if weakest_first:
                best = weakest_first[-1]
                yield self._range_at(group_index, curve_index, candidates[best], ci_levels[best])

    def near_miss(self, alpha: float, n_curves: int) -> tuple[int, BinRange[StatsT]] | None:
        """Find a nearly significant range whose plain 95% interval is wholly beyond a tolerance.

        Such a range is not reported as an error, but it withholds the verdict "calibrated".

        Args:
            alpha: The significance level of one curve's scan.
            n_curves: Only the first `n_curves` are searched. A binary classifier's last curve, of
                its confidence, is left out, because it follows from the positive class's curve.

        Returns:
            The curve's index and the range with the largest such error, or None if there is none.
        """
        p_value = self.adjusted_p_value
        is_near = (p_value >= alpha) & (p_value < _NEAR_MISS_FACTOR * alpha)
        is_near[:, n_curves:] = False
        if not is_near.any():
            return None
        errors = self.range_stats[is_near].min_error_in_tolerances()
        if errors.max() <= 1:
            return None
        positions = np.argwhere(is_near)  # a (group, curve, range) for each of the `errors`
        group_index, curve_index, range_index = positions[errors.argmax()].tolist()
        return curve_index, self._range_at(group_index, curve_index, range_index)

    def part_stats(self, partition: Partition) -> StatsT:
        """Return the sums in each part of a partition, (groups, curves, parts).

        A partition divides a curve into fixed ranges, its parts, such as the five quintiles. The
        verdict "calibrated" requires a small error in each quintile.
        """
        membership = self.bins.membership(partition)  # (curves, bins, parts)
        return self.bin_stats.apply(lambda sums: (sums[..., None] * membership).sum(axis=-2))

    def part(
        self, curve_index: int, partition: Partition, part_index: int
    ) -> BinRange[StatsT] | None:
        """Return one part of a partition of all rows, or None if that part is empty."""
        is_in_part = self.bins.part_of_bin[partition][curve_index] == part_index
        has_rows = self.bin_stats.weighted_rows[ONLY_GROUP, curve_index] > 0
        filled = np.flatnonzero(is_in_part & has_rows)
        if not len(filled):
            return None
        return self._range_between(ONLY_GROUP, curve_index, first=filled[0], last=filled[-1])

    def _range_at(
        self, group_index: int, curve_index: int, range_index: int, ci_level: float = 0.95
    ) -> BinRange[StatsT]:
        """Return the range at position `range_index` on the axis of ranges."""
        first = self._ranges.first[range_index]
        last = self._ranges.last[range_index]
        return self._range_between(group_index, curve_index, first, last, ci_level)

    def _range_between(
        self, group_index: int, curve_index: int, first: int, last: int, ci_level: float = 0.95
    ) -> BinRange[StatsT]:
        """Return the range from bin `first` to bin `last`, inclusive. Both must have rows."""
        stats = self.bin_stats[group_index, curve_index]
        fractions = stats.weighted_rows / stats.weighted_rows.sum()
        prediction_range = PredictionRange(
            axis=self.axis,
            low=float(self.bins.lows[curve_index, first]),
            high=float(self.bins.highs[curve_index, last]),
            fraction_below=float(fractions[:first].sum()),
            fraction_above=float(fractions[last + 1 :].sum()),
        )
        return BinRange(stats[first : last + 1].merge(), prediction_range, ci_level)
