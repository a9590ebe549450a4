"""The test of a regression's coverage: do its 90% prediction intervals hold 90% of the targets?

Each interval is treated as a forecast, with probability 0.9 in this example, of the event "the
target lies inside". Coverage can then be tested just as a classifier's event rate is.

`CoverageCurve` prepares those forecasts for the search for calibration errors (search.py), and
describes each significant error as a `Finding`. `CoverageStats` holds the counts in each subset of
rows that the search tests: all rows, a range of the predictions, a group (such as a hospital) or a
segment (such as "age ≥ 65"). Their `predicted` rate is the stated coverage. An error matters if it
exceeds the tolerance, `tolerances.gap`, which is 5 percentage points for 90% intervals by default.

Here "interval" alone means a prediction interval. The uncertainty of an observed coverage is always
called its confidence interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calmix._audit.findings import SLIGHT_GAP, Finding, Group, Place, Quantity, SubsetMeans
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.curve_set import Curve
from calmix._audit.search.event_stats import EventStats
from calmix._audit.search.regression_curve import RegressionCurve
from calmix._audit.search.segments import SegmentData
from calmix._audit.search.stats import CILevel
from calmix._audit.tolerances import DEFAULT_GAP, Tolerances
from calmix._data.predictions import BinaryForecasts, Gaussians
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts
from calmix.metrics._regression import error_ratio


@dataclass(frozen=True, kw_only=True)
class CoverageEvents(BinaryForecasts):
    """A regression's intervals, each as a forecast that it will contain its target.

    Attributes:
        probability: The stated coverage, such as 0.9.
        y: Whether low ≤ target ≤ high.
        strictly_inside: Whether low < target < high.
    """

    strictly_inside: Array


class CoverageStats(EventStats):
    """The coverage of a regression's intervals.

    Discrete targets, such as counts, often fall exactly on an interval's end, and then no interval
    has exactly the stated coverage. So intervals are too narrow only if they cover too little with
    their ends included, and too wide only if they cover too much with their ends excluded.
    """

    is_classifier = False  # although it counts events, as a classifier's `EventStats` does

    @staticmethod
    def row_contributions(rows: BinaryForecasts) -> Sequence[Array | None]:
        """Count twice: first with a target on an interval's end as covered, then as missed.

        `Stats` adds up each returned array into `sums`, whose two halves are thus the two counts.
        """
        assert isinstance(rows, CoverageEvents)
        # `Counts.terms` gives each row's part in the sums of observed and expected events.
        inclusive = Counts.terms(rows)
        if np.array_equal(rows.y, rows.strictly_inside):  # No target is on an end.
            return [*inclusive, *inclusive]
        strict = Counts.terms(replace(rows, y=rows.strictly_inside))
        return [*inclusive, *strict]

    @cached_property
    def counts(self) -> Counts:
        """The counts in which a target on an interval's end is covered."""
        inclusive, _ = np.split(self.sums, 2)
        return Counts.from_sums(inclusive)

    @cached_property
    def _strict_counts(self) -> Counts:
        """The counts in which a target on an interval's end is not covered."""
        _, strict = np.split(self.sums, 2)
        return Counts.from_sums(strict)

    @property
    def z(self) -> Array:
        """The test statistic: negative if the intervals are too narrow, positive if too wide."""
        too_narrow_z = np.minimum(self.counts.z, 0)
        too_wide_z = np.maximum(self._strict_counts.z, 0)
        return too_narrow_z + too_wide_z  # at most one of the two is nonzero

    def max_error_in_tolerances(self, ci_level: CILevel = 0.95) -> Array:
        """Return the largest error within the confidence interval, divided by the tolerance.

        Undercoverage is measured with the intervals' ends included, and overcoverage without them.
        """
        lowest_with_ends, _ = self.counts.bounds(ci_level)
        _, highest_without_ends = self._strict_counts.bounds(ci_level)
        undercoverage = self.predicted - lowest_with_ends
        overcoverage = highest_without_ends - self.predicted
        furthest = np.maximum(undercoverage, overcoverage)
        return np.where(self.weighted_rows > 0, furthest / self.tolerances.gap, 0)

    def min_error_in_tolerances(self, ci_level: CILevel = 0.95) -> Array:
        """Return the smallest error within the confidence interval, divided by the tolerance.

        A coverage is plausible from the lower bound without the ends to the upper bound with them.
        The error is 0 if the stated coverage lies in that span.
        """
        lowest_without_ends, _ = self._strict_counts.bounds(ci_level)
        _, highest_with_ends = self.counts.bounds(ci_level)
        nearest_plausible = np.clip(self.predicted, lowest_without_ends, highest_with_ends)
        return self.error_in_tolerances(nearest_plausible)


class CoverageCurve(RegressionCurve[CoverageStats]):
    """The fraction of the targets that lie inside their intervals, against the stated level.

    The rows are `Gaussians`: a predicted mean and standard deviation (std) for each target. The
    intervals follow from those, unless the model gave its own ends, `low` and `high`. The base
    class sums the rows into `CoverageStats`, and keeps the sums of all rows in `_whole_curve`.
    """

    curves = (Curve(Quantity.COVERAGE),)

    def __init__(self, rows: Gaussians, tolerances: Tolerances) -> None:
        self._events = CoverageEvents(
            y=rows.inside(),
            strictly_inside=rows.inside(ends=False),
            probability=np.full(len(rows), rows.level),
            weight=rows.weight,
            cluster=rows.cluster,
        )
        super().__init__(rows, tolerances, CoverageStats, self._events)

    def whole_curve_alphas(self, alphas: Alphas) -> Array:
        """Return the significance level for all rows, the same as for a classifier's confidence."""
        return np.array([alphas.confidence_or_coverage])

    @property
    def segment_data(self) -> SegmentData[CoverageStats]:
        """Whether each target was covered, for the search for segments."""
        return self._segment_data_of(self._events, self._whole_curve)

    def _finding(self, stats: CoverageStats, place: Place, ci_level: float = 0.95) -> Finding:
        """Describe an error in the coverage of the rows at `place`. `severity` ranks it."""
        comparison = stats.compare(ci_level)
        largest_error = float(stats.max_error_in_tolerances(ci_level))
        may_exceed_tolerance = largest_error > 1
        return Finding(
            quantity=Quantity.COVERAGE,
            place=place,
            material=may_exceed_tolerance,
            severity=float(stats.min_error_in_tolerances(ci_level)),
            slight=self._is_small(largest_error) and not may_exceed_tolerance,
            comparison=comparison,
        )

    def _is_small(self, error_in_tolerances: float) -> bool:
        """Say whether an error is small enough for a report to call it "slight".

        The limit is 2 percentage points (`SLIGHT_GAP`). If the tolerance is stricter than the
        default of 5 points, the limit shrinks in proportion: to 1 point for a tolerance of 2.5.
        """
        if self._tolerances.gap >= DEFAULT_GAP:
            error = error_in_tolerances * self._tolerances.gap
            return error <= SLIGHT_GAP
        error_at_default_tolerance = error_in_tolerances * DEFAULT_GAP
        return error_at_default_tolerance <= SLIGHT_GAP

    def whole_curve_finding(
        self, curve_index: int, stats: CoverageStats, group: Group | None = None
    ) -> Finding:
        """Describe the coverage. For all rows, also say whether a calibrator could correct it.

        A calibrator scales the predicted stds, so it needs a model that gave some. If the intervals
        follow from those stds, the finding also says by how much they are wrong: an `error_ratio`
        of 1.3 means that the errors are 1.3 times as large as the stds predict.
        """
        finding = super().whole_curve_finding(curve_index, stats, group)
        if group:
            return finding
        rows = self._rows
        if rows.low is None:  # The model gave stds, and no intervals of its own.
            return replace(finding, correctable=True, error_ratio=error_ratio(rows).value)
        if rows.implied:  # The model gave only intervals, and the stds were derived from them.
            return replace(finding, correctable=False)
        return replace(finding, correctable=True)  # The model gave both.

    def _subset_means(self, inside: Array) -> SubsetMeans:
        """Return the stated and the observed coverage of the rows in the mask `inside`."""
        events = self._events[inside]
        coverage = events.average(events.y)
        return SubsetMeans(rows=len(events), predicted=self._rows.level, observed=coverage)
