"""A classifier's calibration curves, as the search for calibration errors (search.py) tests them.

Each class has a curve of its probability against how often it occurs. The top label, the most
probable class, has a curve of its probability (the confidence) against how often it is right.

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
    Axis,
    Finding,
    Group,
    OpenQuestion,
    Place,
    Quantity,
    SegmentSensitivity,
    SubsetMeans,
)
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.class_sums import binary_class, curve_forecasts, sum_curve
from calmix._audit.search.curve_bins import CurveBins, Partition
from calmix._audit.search.curve_set import CurveSet, GroupedStats, without_small_quintiles
from calmix._audit.search.event_stats import EventStats
from calmix._audit.search.ranges import ONLY_GROUP, BinRange, RangeScan
from calmix._audit.search.segments import Segment, SegmentData
from calmix._audit.search.stats import SignificanceTest
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import two_sided_z
from calmix.metrics._risk import ObservedExpectedRatio

# General overconfidence causes errors in every class's curve, and is the best summary of them. So
# the severity of an error in the mean confidence is multiplied by this, to report it earlier.
_CONFIDENCE_PRIORITY = 1.5

# With two classes, the positive class's gap explains the top label's gap if it is at least this
# fraction as large.
_EXPLAINED_FRACTION = 0.8


class ClassCurves(CurveSet[EventStats]):
    """The calibration curve of each class, followed by that of the top label.

    Attributes:
        is_binary: Whether there are probabilities for exactly two classes.
        confidence_curve: The index of the top label's curve, which is the last.
        main_curve: The index of the curve that is searched for segments: the positive class's if
            there are two classes, and otherwise the top label's.
    """

    # If all rows have an error, a group must also err more than the other rows. That test only
    # filters groups that are already significant, so a 10 times larger α adds no false alarms.
    contrast_alpha_factor = 10

    def __init__(self, rows: TopLabels, tolerances: Tolerances) -> None:
        self._rows = rows
        self._tolerances = tolerances
        self.test = SignificanceTest.of(rows)
        self.is_binary = binary_class(rows) is not None

        # The order of the curves is that of `curve_forecasts`: the classes, and then the top label.
        sums = [sum_curve(forecast, rows) for forecast in curve_forecasts(rows)]
        self.curves = [curve_sums.curve for curve_sums in sums]
        self.confidence_curve = len(sums) - 1
        self.main_curve = 0 if self.is_binary else self.confidence_curve
        self.n_scanned_curves = 1 if self.is_binary else len(sums)

        bins = CurveBins.concatenate([curve_sums.bins for curve_sums in sums])
        self.overall = self._grouped_stats([curve_sums.overall for curve_sums in sums], bins)

        # A column with only one group would repeat the tests of all rows, so it is left out.
        by_group_column = {}
        group_columns = rows.group.columns if rows.group else {}
        for column in group_columns:
            column_sums = [curve_sums.by_group_column[column] for curve_sums in sums]
            grouped = self._grouped_stats(column_sums, bins.coarsen(Partition.COUNT_QUINTILES))
            n_groups_with_rows = np.count_nonzero(
                grouped.whole_curves.weighted_rows[:, self.confidence_curve]
            )
            if n_groups_with_rows > 1:
                by_group_column[column] = grouped
        self.by_group_column = by_group_column

    def _grouped_stats(
        self, sums_by_curve: list[Array], bins: CurveBins
    ) -> GroupedStats[EventStats]:
        """Stack the curves' sums, each (sums, groups, bins), and prepare their scan."""
        stats = EventStats(np.stack(sums_by_curve, axis=2), self._tolerances)
        scan = RangeScan(stats, bins, Axis.PROBABILITY, self.test)
        return GroupedStats(whole_curves=stats.merge(), scans=[scan])

    def class_alpha(self, alphas: Alphas) -> float:
        """Return the significance level for one class's count."""
        n_classes = len(self.curves) - 1
        return alphas.counts_or_bias / max(1, n_classes)

    def whole_curve_alphas(self, alphas: Alphas) -> Array:
        """Return the significance level for the test of each whole curve, (curves,)."""
        curve_alphas = np.full(len(self.curves), self.class_alpha(alphas))
        curve_alphas[self.confidence_curve] = alphas.confidence_or_coverage
        return curve_alphas

    def scan_alpha(self, alphas: Alphas) -> float:
        """Divide the ranges' significance level equally among the scanned curves."""
        return alphas.ranges / self.n_scanned_curves

    def quintiles(self, scan: RangeScan[EventStats]) -> Iterator[tuple[Partition, EventStats]]:
        """Yield the quintiles of the rows, and those of the rarer outcome's expected count.

        The absolute tolerance (`gap`) applies in the first kind, and the relative one (`factor`) in
        the second, because the fifth of the rows with the lowest risk may not expect one event.
        """
        yield from super().quintiles(scan)
        # Where a curve's event is the more common outcome, its absence is counted instead.
        is_common = self.overall.whole_curves.predicted[..., None] > 0.5  # (groups, curves, 1)
        sums = scan.part_stats(Partition.COUNT_QUINTILES).sums
        rarer_outcome = EventStats(
            np.where(is_common, Counts.of_absence(sums), sums),
            replace(self._tolerances, gap=np.inf),
            limits_non_event_ratio=False,
        )
        stats = without_small_quintiles(rarer_outcome, rarer_outcome.counts.expected)
        yield Partition.COUNT_QUINTILES, stats

    def _finding(
        self, curve: int, stats: EventStats, place: Place, ci_level: float = 0.95
    ) -> Finding:
        """Describe a subset's gap. The callers add what is particular to each kind of place."""
        comparison = stats.compare(ci_level)
        may_exceed_tolerance = bool(stats.max_error_over_tolerance(ci_level) > 1)
        return Finding(
            quantity=self.curves[curve].quantity,
            class_name=self.curves[curve].class_name,
            direction=comparison.direction,
            place=place,
            size=comparison.gap,
            material=may_exceed_tolerance,
            severity=float(stats.min_error_over_tolerance(ci_level)),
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
        if curve == self.confidence_curve:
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
        rarer_rate = float(min(whole_curve.predicted, 1 - whole_curve.predicted))
        tolerated_gap = min(self._tolerances.gap, (self._tolerances.factor - 1) * rarer_rate)
        gap_of_one_event = 1 / float(whole_curve.weighted_rows)
        tolerated_gap = max(tolerated_gap, gap_of_one_event)
        gap_in_whole_curve = bin_range.range.fraction * _smallest_gap(finding)
        return replace(
            finding,
            severity=gap_in_whole_curve / tolerated_gap,
            subset=_subset_means(round(float(bin_range.stats.weighted_rows)), bin_range.stats),
        )

    def segment_finding(self, segment: Segment[EventStats]) -> Finding:
        """Describe a segment's error, with a confidence interval that does not cross zero error."""
        stats = segment.stats
        finding = self._finding(
            self.main_curve, stats, Place(segment=segment.rule), segment.ci_level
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
            correctable=False,
            comparison=comparison,
            subset=_subset_means(int(segment.inside.sum()), stats),
        )

    def has_larger_error_than_rest(
        self, stats: EventStats, candidates: Array, alpha: float
    ) -> Array:
        """Compare each group's error in log odds with that of all other groups together."""
        all_groups = stats.merge(axis=0)[np.newaxis]
        others = all_groups.without(stats)
        z = excess_log_odds_z(stats[candidates].counts, others[candidates].counts)
        return z > two_sided_z(1 - alpha)

    @cached_property
    def segment_data(self) -> SegmentData[EventStats]:
        """The main curve's forecasts, in which to search for segments."""
        events = self._rows.events(binary_class(self._rows))
        stats = self.overall.whole_curves[ONLY_GROUP, self.main_curve]
        return SegmentData(rows=events, all_rows_stats=stats, recalibrate_by=[events.probability])

    def segment_sensitivity(self, error: float) -> SegmentSensitivity:
        """Describe the gap that the search could miss. A gap between rates cannot exceed 1."""
        return SegmentSensitivity(self.curves[self.main_curve].quantity, min(error, 1))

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


def absolute_mean_gap(finding: Finding) -> float:
    """Return the absolute gap between the mean predicted and observed rates. An ECE has none."""
    return 0.0 if finding.quantity is Quantity.ECE else abs(finding.comparison.gap.value)


def explains_confidence(class_count: Finding, confidence: Finding) -> bool:
    """Say whether an error in the positive class's count accounts for one in the confidence."""
    return absolute_mean_gap(class_count) >= _EXPLAINED_FRACTION * absolute_mean_gap(confidence)


def excess_log_odds_z(subset: Counts, others: Counts) -> Array:
    """Return a z statistic that is positive if `subset` is more miscalibrated than `others`.

    This is a Wald test of two log odds ratios, d = logit(observed) − logit(predicted), with half
    an event added to each count: z = sign(d₁) (d₁ − d₂) / √(Var d₁ + Var d₂).
    """

    def log_odds_error(counts: Counts) -> tuple[Array, Array]:
        observed = (counts.rate * counts.size + 0.5) / (counts.size + 1)
        predicted = (counts.forecast * counts.size + 0.5) / (counts.size + 1)
        error = np.log(observed / (1 - observed) * (1 - predicted) / predicted)
        variance = 1 / ((counts.size + 1) * observed * (1 - observed))
        return error, variance

    error, variance = log_odds_error(subset)
    other_error, other_variance = log_odds_error(others)
    return np.sign(error) * (error - other_error) / np.sqrt(variance + other_variance)
