"""The search for calibration errors, for classifiers and regressions alike.

A calibration curve compares a predicted quantity, such as one class's probability, with the
outcomes. `search` tests each of a model's curves in three steps:

1. In all rows together, and in ranges of their predictions, such as "risks above 0.8". An error
   found here is an overall error. It would show in every subset too, so the next steps report only
   the errors that it does not explain.
2. In each group that the user named, such as each hospital (groups.py).
3. In segments of the features, such as "age ≥ 65 and region = north" (segments.py).

Each significant error is a `Finding`. All tests share one false-alarm rate (alphas.py).

Finding no error does not show that there is none. So steps 1 and 2 also record an `OpenQuestion`
wherever a confidence interval leaves room for an error that matters (equivalence.py). From the
findings and the open questions, verdict.py decides whether the model is calibrated.
"""

from collections.abc import Iterator, Sequence

from calmix._audit.findings import Evidence, scale_severity
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.conditions import FeatureConditions, feature_conditions
from calmix._audit.search.curve_set import CurveSet
from calmix._audit.search.equivalence import (
    add_near_miss_question,
    add_quintile_questions,
    add_whole_curve_questions,
)
from calmix._audit.search.groups import search_groups
from calmix._audit.search.ranges import ONLY_GROUP
from calmix._audit.search.segment_power import detectable_error
from calmix._audit.search.segments import find_segments
from calmix._audit.search.stats import StatsT
from calmix._audit.search.task_checks import CurveFindings, TaskChecks


def search(checks: TaskChecks, alpha: float) -> Evidence:
    """Search for calibration errors, and return the findings and the open questions.

    Args:
        checks: The labelled predictions (`rows`), their curves (`curve_sets`), and methods that
            choose among findings with the same cause. A `CurveSet` holds curves that take the same
            test, as sums such as "200 rows, 31.5 events expected, 44 observed". Its `overall` has
            the sums of all rows, and its `by_group_column` those of each group.
        alpha: The largest chance of any false finding in a calibrated model.
    """
    # For each feature, the conditions that can define a segment, such as "age ≥ 65".
    features = feature_conditions(checks.rows.features)
    has_groups = bool(checks.curve_sets[0].by_group_column)
    alphas = Alphas.divide(
        alpha, checks.weights, has_groups=has_groups, has_features=bool(features)
    )
    evidence = Evidence()

    # Step 1. A classifier has one set of curves. A regression has one for coverage, one for bias.
    curve_findings: list[CurveFindings] = []
    for curve_set in checks.curve_sets:
        curve_findings += _test_curves_in_all_rows(curve_set, alphas)
        add_whole_curve_questions(evidence, curve_set, curve_set.overall, groups=[None])
        # A scan holds the sums in every range of one predicted value: a classifier's probability,
        # or a regression's mean or standard deviation.
        for scan in curve_set.overall.scans:
            add_quintile_questions(evidence, curve_set, scan)
            add_near_miss_question(evidence, curve_set, scan, curve_set.scan_alpha(alphas))
    evidence.findings += checks.overall_findings(curve_findings, alphas)
    checks.add_open_questions(evidence)  # from the task's own tests, if it has any

    # Steps 2 and 3.
    has_overall_error = bool(evidence.findings)
    if has_groups:
        search_groups(evidence, checks, alphas.groups, has_overall_error)
    if features:
        _search_segments(evidence, checks, features, alphas.segments, has_overall_error)
    return evidence


def _test_curves_in_all_rows(
    curve_set: CurveSet[StatsT], alphas: Alphas
) -> Iterator[CurveFindings]:
    """Yield each curve's significant errors: that of the whole curve, and those in its ranges."""
    whole_curves = curve_set.overall.whole_curves[ONLY_GROUP]  # all rows are one group: (curves,)
    p_values = curve_set.test.p_value(whole_curves)
    is_curve_significant = p_values < curve_set.whole_curve_alphas(alphas)
    scans = curve_set.overall.scans
    range_masks = [
        curve_set.significant_ranges(scan, curve_set.scan_alpha(alphas)) for scan in scans
    ]

    for curve_index in range(len(curve_set.curves)):
        whole_curve = whole_curves[curve_index]
        whole_curve_finding = None
        if is_curve_significant[curve_index]:
            whole_curve_finding = curve_set.whole_curve_finding(curve_index, whole_curve)

        range_findings = []
        ranges_beyond_whole_curve = []  # those of them that the curve's mean error does not explain
        for scan, is_significant in zip(scans, range_masks, strict=True):
            # At most two ranges: one where the predictions are too low, and one where too high.
            for bin_range in scan.strongest_ranges(ONLY_GROUP, curve_index, is_significant):
                finding = curve_set.range_finding(curve_index, bin_range, whole_curve)
                range_findings.append(finding)
                if bin_range.shows_more_than(whole_curve):
                    ranges_beyond_whole_curve.append(finding)
        yield CurveFindings(whole_curve_finding, range_findings, ranges_beyond_whole_curve)


def _search_segments(
    evidence: Evidence,
    checks: TaskChecks,
    features: Sequence[FeatureConditions],
    alpha: float,
    has_overall_error: bool,
) -> None:
    """Add the miscalibrated segments, and how large an error their search could have missed.

    That size is the `segment_sensitivity`. Only the last curve set's is kept: for a regression,
    that of the bias, or that of the coverage if it predicts no mean.
    """
    alpha_per_curve_set = alpha / len(checks.curve_sets)
    segments = []  # each segment's finding, and the mask of its rows
    for curve_set in checks.curve_sets:
        data = curve_set.segment_data
        for segment in find_segments(data, features, alpha_per_curve_set, has_overall_error):
            row_fraction = segment.stats.weighted_rows / data.all_rows_stats.weighted_rows
            # The same error ranks lower in a small segment than in a large one.
            finding = scale_severity(curve_set.segment_finding(segment), row_fraction)
            segments.append((finding, segment.inside))
        standard_error = float(data.all_rows_stats.standard_error)
        error = detectable_error(standard_error, features, alpha_per_curve_set)
        evidence.segment_sensitivity = curve_set.segment_sensitivity(error)
    evidence.findings += checks.distinct_segments(segments)
