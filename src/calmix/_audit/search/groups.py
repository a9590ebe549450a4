"""The search for calibration errors in the groups that the user names, such as each hospital.

In every group, each calibration curve (such as one class's probability against its outcomes) is
tested as a whole. For a classifier, so are its ranges, such as "risks above 0.8". The tests share
one significance level equally, by a Bonferroni correction. A significant error is a `Finding`, and
each group reports only its most severe one.

If all rows already show an error, every large group would show it too. A group must then also pass
a contrast test, which asks whether its error is larger than that of the other rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from calmix._audit.findings import Evidence, Finding, Group, scale_severity, severity_order
from calmix._audit.search.curve_set import CurveSet, GroupedStats
from calmix._audit.search.equivalence import add_whole_curve_questions
from calmix._audit.search.ranges import RangeScan
from calmix._audit.search.stats import StatsT
from calmix._audit.search.task_checks import TaskChecks
from calmix._utils.arrays import Array


def search_groups(
    evidence: Evidence, checks: TaskChecks, alpha: float, has_overall_error: bool
) -> None:
    """Add each group's most severe error to `evidence`, and the errors that are not ruled out.

    Args:
        evidence: The search's results so far.
        checks: The labelled predictions, and the sums of their curves.
        alpha: The significance level that all groups share.
        has_overall_error: Whether an error was found in all rows.
    """
    group_labels = checks.rows.group
    assert group_labels is not None
    alpha_per_test = alpha / _count_group_tests(checks)
    # Every set of curves has the same groups, so the first supplies the columns and the sizes.
    for column, first_grouped in checks.curve_sets[0].by_group_column.items():
        _, group_names = group_labels.columns[column]
        groups = [Group(column, name) for name in group_names]
        findings_by_group: dict[int, list[Finding]] = defaultdict(list)
        for curve_set in checks.curve_sets:
            grouped = curve_set.by_group_column[column]
            add_whole_curve_questions(evidence, curve_set, grouped, groups)
            significant_groups = _test_groups(
                curve_set, grouped, groups, alpha_per_test, has_overall_error
            )
            for index, findings in significant_groups:
                findings_by_group[index] += findings

        sizes = first_grouped.group_sizes
        for index, findings in sorted(findings_by_group.items()):
            worst = max(findings, key=severity_order)
            place = replace(worst.place, group=groups[index])
            # One calibrator for all rows could not correct an error that is particular to a group.
            worst = replace(worst, place=place, correctable=False)
            # The same error ranks lower in a small group than in a large one.
            row_fraction = sizes[index] / sizes.sum()
            evidence.findings.append(scale_severity(worst, row_fraction))


def _count_group_tests(checks: TaskChecks) -> int:
    """Return the Bonferroni divisor for the groups: two tests for each curve in each group.

    A classifier tests a group's curve as a whole, and in its ranges. The ranges count as one test,
    because their p-values are already adjusted. A regression tests no ranges in a group, and has at
    most two curves. So the divisor is never less than the number of tests.
    """
    n_curves_in_groups = 0
    for grouped in checks.curve_sets[0].by_group_column.values():
        n_rows = grouped.whole_curves.weighted_rows  # (groups, curves)
        n_curves_in_groups += int(np.count_nonzero(n_rows))
    return 2 * n_curves_in_groups


def _test_groups(
    curve_set: CurveSet[StatsT],
    grouped: GroupedStats[StatsT],
    groups: Sequence[Group],
    alpha: float,
    has_overall_error: bool,
) -> Iterator[tuple[int, list[Finding]]]:
    """Yield the index and the findings of each group that has a significant error.

    A group's ranges are reported only if none of its whole curves has a `material` error, one that
    may exceed the tolerance.

    Args:
        curve_set: The curves and their test.
        grouped: The sums for one column of groups.
        groups: That column's groups, in the order of `grouped`.
        alpha: The significance level for one test of one curve in one group.
        has_overall_error: Whether an error was found in all rows.
    """

    def keep_if_worse_than_rest(
        is_significant: Array, stats: StatsT, contrast_alpha: float
    ) -> Array:
        """Return the mask `is_significant`, without groups that err no more than the rest."""
        passes = is_significant.copy()
        if has_overall_error and is_significant.any():
            passes[is_significant] = curve_set.has_larger_error_than_rest(
                stats, is_significant, contrast_alpha
            )
        return passes

    whole_curve_mask = curve_set.test.p_value(grouped.whole_curves) < alpha  # (groups, curves)
    # The contrast can only remove findings, so a more lenient level for it adds no false alarms.
    whole_curve_mask = keep_if_worse_than_rest(
        whole_curve_mask, grouped.whole_curves, curve_set.contrast_alpha_factor * alpha
    )
    range_masks = [
        keep_if_worse_than_rest(curve_set.significant_ranges(scan, alpha), scan.range_stats, alpha)
        for scan in grouped.scans
    ]
    for index, group in enumerate(groups):
        findings = [
            curve_set.whole_curve_finding(curve, grouped.whole_curves[index, curve], group)
            for curve in np.flatnonzero(whole_curve_mask[index]).tolist()
        ]
        findings = curve_set.distinct_group_findings(findings)
        if not any(finding.material for finding in findings):
            for scan, is_significant in zip(grouped.scans, range_masks, strict=True):
                findings += _range_findings(curve_set, grouped, scan, index, is_significant)
        if findings:
            yield index, findings


def _range_findings(
    curve_set: CurveSet[StatsT],
    grouped: GroupedStats[StatsT],
    scan: RangeScan[StatsT],
    group_index: int,
    is_significant: Array,
) -> Iterator[Finding]:
    """Describe one group's strongest ranges, given the mask (groups, curves, ranges)."""
    has_significant_range = is_significant[group_index].any(axis=-1)  # (curves,)
    for curve in np.flatnonzero(has_significant_range).tolist():
        whole_curve = grouped.whole_curves[group_index, curve]
        for bin_range in scan.strongest_ranges(group_index, curve, is_significant):
            yield curve_set.range_finding(curve, bin_range, whole_curve)
