"""A classifier's calibration curves, as the search for calibration errors (search.py) tests them.

Each class has a curve of its probability against how often it occurs. With two classes, only the
positive class has one. The last curve is that of the confidence, the probability of the predicted
class, against how often that class is right.

`ClassCurves` holds the curves' expected and observed events, summed by class_sums.py. The search
tests them in all rows, in ranges ("risks above 0.8"), in groups ("hospital A") and in segments
("age ≥ 65"), and calls the `*_finding` methods to describe each significant error.

An error's gap is the predicted rate less the observed rate. Two tolerances say whether it matters:
`tolerances.gap` limits its size, and `tolerances.factor` limits the ratio of the two rates.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from calmix._audit.findings import (
    Finding,
    Group,
    OpenQuestion,
    Place,
    SegmentSensitivity,
    SubsetMeans,
)
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.class_comparisons import excess_log_odds_z, explains_confidence
from calmix._audit.search.class_stacks import stack_group_sums, stack_overall_sums
from calmix._audit.search.class_sums import binary_class, curve_forecasts, sum_curve
from calmix._audit.search.curve_bins import Partition
from calmix._audit.search.curve_set import CurveSet, without_small_quintiles
from calmix._audit.search.event_stats import EventStats
from calmix._audit.search.ranges import ONLY_GROUP, BinRange, RangeScan
from calmix._audit.search.segments import Segment, SegmentData
from calmix._audit.search.significance import SignificanceTest
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import two_sided_z
from calmix.metrics._risk import ObservedExpectedRatio

# General overconfidence causes errors in every class's curve, and is the best summary of them. So
# the severity of an error in the mean confidence is multiplied by this, to report it earlier.
_CONFIDENCE_PRIORITY = 1.5


class ClassCurves(CurveSet[EventStats]):
    """The calibration curves of the classes, followed by that of the confidence.

    Attributes:
        is_binary: Whether there are probabilities for exactly two classes.
        confidence_index: The index of the confidence's curve.
        main_index: The index of the curve that is searched for segments: the positive class's if
            there are two classes, and otherwise the confidence's.
        n_scanned_curves: How many curves are searched for ranges. A binary classifier's confidence
            is not, because its ranges follow from those of the positive class.
    """

    # `exceeds_overall_error` only filters groups that are already significant. So it can run at 10
    # times their significance level, and still keep the false-alarm rate.
    excess_test_leniency = 10

    def __init__(self, rows: TopLabels, tolerances: Tolerances) -> None:
        self._rows = rows
        self._tolerances = tolerances
        self.test = SignificanceTest.of(rows)
        self.is_binary = binary_class(rows) is not None

        # The order of the curves is that of `curve_forecasts`: the classes, then the confidence.
        sums = [sum_curve(forecast, rows) for forecast in curve_forecasts(rows)]
        self.curves = [curve_sums.curve for curve_sums in sums]
        self.confidence_index = len(sums) - 1
        self.main_index = 0 if self.is_binary else self.confidence_index
        self.n_scanned_curves = 1 if self.is_binary else len(sums)

        self.overall = stack_overall_sums(sums, tolerances, self.test)
        self.by_group_column = stack_group_sums(sums, tolerances, self.test)

    def class_alpha(self, alphas: Alphas) -> float:
        """Return the significance level for one class's count."""
        n_classes = len(self.curves) - 1
        return alphas.counts_or_bias / max(1, n_classes)

    def whole_curve_alphas(self, alphas: Alphas) -> Array:
        """Return the significance level for the test of each whole curve, (curves,)."""
        curve_alphas = np.full(len(self.curves), self.class_alpha(alphas))
        curve_alphas[self.confidence_index] = alphas.confidence_or_coverage
        return curve_alphas

    def scan_alpha(self, alphas: Alphas) -> float:
        """Divide the ranges' significance level equally among the scanned curves."""
        return alphas.ranges / self.n_scanned_curves

    def quintile_partitions(
        self, scan: RangeScan[EventStats]
    ) -> Iterator[tuple[Partition, EventStats]]:
        """Yield the quintiles in which the verdict "calibrated" needs a tolerable error.

        The `gap` applies in quintiles of the rows. The `factor` applies in quintiles of the
        expected events, because the rows with the lowest risk may not expect one event.
        """
        yield from super().quintile_partitions(scan)
        # Where a curve's event is the more common outcome, its absence is counted instead.
        is_common = self.overall.whole_curves.predicted[..., None] > 0.5  # (groups, curves, 1)
        sums = scan.part_stats(Partition.COUNT_QUINTILES).sums
        rarer_outcome = EventStats(
            np.where(is_common, Counts.of_absence(sums), sums),
            replace(self._tolerances, gap=np.inf),
            limits_non_event_ratio=False,  # the `factor` is for the rarer outcome alone
        )
        stats = without_small_quintiles(rarer_outcome, rarer_outcome.counts.expected)
        yield Partition.COUNT_QUINTILES, stats

    def _finding(
        self, curve: int, stats: EventStats, place: Place, ci_level: float = 0.95
    ) -> Finding:
        """Describe a subset's error. The callers adjust the result for each kind of place.

        The error is `material` if it may exceed a tolerance, and `slight` if it is certainly small.
        Its `severity`, by which a report sorts, is its lower bound divided by the tolerance. It is
        `correctable` if a calibrator, which sees only the probabilities, could remove it.
        """
        comparison = stats.compare(ci_level)
        may_exceed_tolerance = bool(stats.max_error_in_tolerances(ci_level) > 1)
        return Finding(
            quantity=self.curves[curve].quantity,
            class_name=self.curves[curve].class_name,
            direction=comparison.direction,
            place=place,
            size=comparison.gap,
            material=may_exceed_tolerance,
            severity=float(stats.min_error_in_tolerances(ci_level)),
            slight=comparison.is_slight,
            correctable=True,
            comparison=comparison,
        )

    def whole_curve_finding(
        self, curve: int, stats: EventStats, group: Group | None = None
    ) -> Finding:
        """Describe an error in the mean confidence, or in one class's count of events.

        The size of an error in a count is its O:E (observed over expected) ratio in all rows, and
        its gap in a group.
        """
        finding = self._finding(curve, stats, Place(group=group))
        if curve == self.confidence_index:
            severity = _CONFIDENCE_PRIORITY * _smallest_gap(finding) / self._tolerances.gap
            return replace(finding, severity=severity)
        ratio = ObservedExpectedRatio(stats.counts).interval()
        return replace(finding, size=finding.size if group else ratio, observed_expected=ratio)

    def range_finding(
        self, curve: int, bin_range: BinRange[EventStats], whole_curve: EventStats
    ) -> Finding:
        """Describe the error in a range.

        Findings are ordered by severity. Here that is the range's contribution to the whole curve's
        gap, divided by the gap that is tolerated there. For example, a gap of at least 0.2 in a
        tenth of the rows contributes 0.02, which is a severity of 0.4 if 0.05 is tolerated.
        """
        finding = self._finding(
            curve, bin_range.stats, Place(range=bin_range.range), bin_range.ci_level
        )
        gap_in_whole_curve = bin_range.range.fraction * _smallest_gap(finding)
        return replace(
            finding,
            severity=gap_in_whole_curve / self._tolerated_gap(whole_curve),
            subset=_subset_means(round(float(bin_range.stats.weighted_rows)), bin_range.stats),
        )

    def _tolerated_gap(self, whole_curve: EventStats) -> float:
        """Return the stricter of the two tolerances as a gap, but never less than one event."""
        rarer_rate = float(min(whole_curve.predicted, 1 - whole_curve.predicted))
        gap_from_factor = (self._tolerances.factor - 1) * rarer_rate
        gap_of_one_event = 1 / float(whole_curve.weighted_rows)
        return max(min(self._tolerances.gap, gap_from_factor), gap_of_one_event)

    def segment_finding(self, segment: Segment[EventStats]) -> Finding:
        """Describe a segment's error, with a confidence interval that does not cross zero error."""
        stats = segment.stats
        finding = self._finding(
            self.main_index, stats, Place(segment=segment.rule), segment.ci_level
        )
        # The search has shown the error's direction by a more powerful test than this interval's,
        # so the interval is cut off at the predicted rate.
        predicted = finding.comparison.predicted
        observed = finding.comparison.observed
        if stats.z > 0:  # more events than predicted
            observed = observed._replace(low=max(observed.low, predicted))
        else:
            observed = observed._replace(high=min(observed.high, predicted))
        comparison = replace(finding.comparison, observed=observed, searched=True)
        return replace(
            finding,
            size=comparison.gap,
            slight=comparison.is_slight,
            correctable=False,  # a calibrator does not see the features
            comparison=comparison,
            subset=_subset_means(int(segment.inside.sum()), stats),
        )

    def exceeds_overall_error(self, stats: EventStats, candidates: Array, alpha: float) -> Array:
        """Compare each group's error in log odds with that of all other groups together."""
        all_groups = stats.merge(axis=0)[np.newaxis]
        others = all_groups.without(stats)
        z = excess_log_odds_z(stats[candidates].counts, others[candidates].counts)
        return z > two_sided_z(1 - alpha)

    @cached_property
    def segment_data(self) -> SegmentData[EventStats]:
        """The main curve's forecasts, in which to search for segments."""
        events = self._rows.events(binary_class(self._rows))
        stats = self.overall.whole_curves[ONLY_GROUP, self.main_index]
        return SegmentData(rows=events, all_rows_stats=stats, recalibrate_by=[events.probability])

    def segment_sensitivity(self, error: float) -> SegmentSensitivity:
        """Describe the gap that the search could miss. A gap between rates cannot exceed 1."""
        return SegmentSensitivity(self.curves[self.main_index].quantity, min(error, 1))

    def distinct_group_findings(self, findings: list[Finding]) -> list[Finding]:
        """Drop the confidence's finding if, with two classes, the positive class's explains it."""
        # The findings are in the order of the curves: the positive class's, then the confidence's.
        if self.is_binary and len(findings) == 2 and explains_confidence(*findings):
            return findings[:1]
        return findings

    def distinct_questions(self, questions: list[OpenQuestion]) -> list[OpenQuestion]:
        """Keep only one open question if there are two classes, preferably the positive class's.

        An open question is a confidence interval that reaches beyond a tolerance.
        """
        return questions[:1] if self.is_binary else questions


def _smallest_gap(finding: Finding) -> float:
    """Return the smallest absolute gap within the confidence interval."""
    gap = finding.comparison.gap
    return abs(float(np.clip(0, gap.low, gap.high)))


def _subset_means(n_rows: int, stats: EventStats) -> SubsetMeans:
    return SubsetMeans(
        rows=n_rows, predicted=float(stats.predicted), observed=float(stats.observed)
    )
