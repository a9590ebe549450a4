"""Describing a classifier's significant calibration error as a `Finding`, for the report.

The error lies on one calibration curve: that of a class's probability, or that of the confidence in
the predicted class. It may be in the whole curve, in a range ("risks above 0.8"), or in a segment
of the features ("age ≥ 65"). class_curves.py calls one function here for each of those three.
`EventStats` holds the expected and the observed events of the rows in question.

An error's gap is the predicted rate minus the observed rate. Two tolerances say whether it matters:
`tolerances.gap` limits its size, and `tolerances.factor` limits the ratio of the two rates.

A report lists findings by `severity`. By default, that is the smallest error within the confidence
interval, divided by the tolerance. The interval's level (`ci_level`) is 95%, or higher for a range
or a segment that was picked as the worst of many.
"""

from dataclasses import replace

import numpy as np

from calmix._audit.findings import Comparison, Finding, Group, Place, Quantity, SubsetMeans
from calmix._audit.search.curve_set import Curve
from calmix._audit.search.event_stats import EventStats
from calmix._audit.search.ranges import BinRange
from calmix._audit.search.segments import Segment
from calmix.metrics._risk import ObservedExpectedRatio

# General overconfidence causes errors in every class's curve, and is the best summary of them. So
# the severity of an error in the mean confidence is multiplied by this, to report it earlier.
_CONFIDENCE_PRIORITY = 1.5


def describe_whole_curve(curve: Curve, stats: EventStats, group: Group | None) -> Finding:
    """Describe an error in the mean confidence, or in one class's count of events.

    `group`, such as one hospital, is None for an error in all rows.
    """
    finding = _basic_finding(curve, stats, Place(group=group))
    if curve.quantity is Quantity.CONFIDENCE:
        severity = _CONFIDENCE_PRIORITY * _smallest_gap(finding) / stats.tolerances.gap
        return replace(finding, severity=severity)
    ratio = ObservedExpectedRatio(stats.counts).interval()
    return replace(finding, observed_expected=ratio)


def describe_range(
    curve: Curve, bin_range: BinRange[EventStats], whole_curve: EventStats
) -> Finding:
    """Describe the error in a range of the predicted probabilities.

    Its severity is the range's contribution to the whole curve's gap, divided by the gap that is
    tolerated in the whole curve. For example, a gap of at least 0.2 in a tenth of the rows
    contributes 0.02, which is a severity of 0.4 if 0.05 is tolerated.
    """
    stats = bin_range.stats
    finding = _basic_finding(curve, stats, Place(range=bin_range.range), bin_range.ci_level)
    contribution = bin_range.range.fraction * _smallest_gap(finding)
    return replace(
        finding,
        severity=contribution / tolerated_gap(whole_curve),
        subset=_subset_means(stats, n_rows=round(float(stats.weighted_rows))),
        log_likelihood_ratio=float(stats.log_likelihood_ratio),
    )


def describe_segment(curve: Curve, segment: Segment[EventStats]) -> Finding:
    """Describe the error in a segment, such as "age ≥ 65"."""
    stats = segment.stats
    finding = _basic_finding(curve, stats, Place(segment=segment.rule), segment.ci_level)
    comparison = _cut_at_predicted_rate(finding.comparison, has_excess_events=bool(stats.z > 0))
    # The report will say that `segment.ci_level` allows for the many segments that were tested.
    comparison = replace(comparison, is_widened=True)
    return replace(
        finding,
        slight=comparison.is_slight,
        correctable=False,  # a calibrator does not see the features
        comparison=comparison,
        subset=_subset_means(stats, n_rows=int(segment.inside.sum())),
    )


def _cut_at_predicted_rate(comparison: Comparison, has_excess_events: bool) -> Comparison:
    """Keep the observed rate's confidence interval on one side of the predicted rate.

    The search for segments has already shown which side is right, by a more powerful test than the
    interval's. With excess events and a predicted rate of 0.30, (0.28, 0.50) becomes (0.30, 0.50).
    """
    observed = comparison.observed
    if has_excess_events:
        observed = observed._replace(low=max(observed.low, comparison.predicted))
    else:
        observed = observed._replace(high=min(observed.high, comparison.predicted))
    return replace(comparison, observed=observed)


def _basic_finding(
    curve: Curve, stats: EventStats, place: Place, ci_level: float = 0.95
) -> Finding:
    """Describe the error in the rows at `place`, with the default severity.

    An error "in tolerances" is divided by its tolerance, so it matters if it is above 1.
    """
    comparison = stats.compare(ci_level)
    may_exceed_tolerance = bool(stats.max_error_in_tolerances(ci_level) > 1)
    return Finding(
        quantity=curve.quantity,
        class_name=curve.class_name,
        place=place,
        material=may_exceed_tolerance,
        severity=float(stats.min_error_in_tolerances(ci_level)),
        slight=comparison.is_slight,  # the gap is shown to be very small
        correctable=True,  # a calibrator, which sees only the probabilities, could remove it
        comparison=comparison,
    )


def tolerated_gap(whole_curve: EventStats) -> float:
    """Return the stricter of the two tolerances as a gap, but never less than one event.

    For example, at a predicted rate of 4%, a factor of 1.25 allows a gap of 0.25 × 4% = 1%.
    """
    tolerances = whole_curve.tolerances
    rarer_outcome_rate = float(min(whole_curve.predicted, 1 - whole_curve.predicted))
    gap_from_factor = (tolerances.factor - 1) * rarer_outcome_rate
    stricter_gap = min(tolerances.gap, gap_from_factor)
    gap_of_one_event = 1 / float(whole_curve.weighted_rows)
    return max(stricter_gap, gap_of_one_event)


def _smallest_gap(finding: Finding) -> float:
    """Return the smallest absolute gap within the confidence interval."""
    gap = finding.comparison.gap
    nearest_to_zero = np.clip(0, gap.low, gap.high)
    return abs(float(nearest_to_zero))


def _subset_means(stats: EventStats, n_rows: int) -> SubsetMeans:
    return SubsetMeans(
        rows=n_rows, predicted=float(stats.predicted), observed=float(stats.observed)
    )
