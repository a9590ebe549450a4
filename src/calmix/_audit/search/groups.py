"""The search for calibration errors in the groups that the user names, such as each hospital.

A curve compares a predicted quantity, such as one class's probability, with the outcomes. A
classifier's curves form one `CurveSet`. A regression has two sets: coverage and bias. Each set has
already summed every group into statistics such as "200 rows, 31.5 events expected, 44 observed".
`StatsT` is the type of those sums. One such object holds many, and is indexed like an array.

In every group, each curve is tested as a whole. For a classifier, so are its ranges, such as "risks
above 0.8". The tests share one significance level equally, by a Bonferroni correction. The results:

- A significant error is a `Finding`. Each group reports only its most severe one. If the data as a
  whole has an error, every large group would show it too. A group's error must then pass a second
  test, the *excess test*, which shows that it is larger than the overall error.
- A confidence interval that is too wide to rule out a large error is an *open question*. It
  prevents the verdict "calibrated".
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
    """Add the groups' findings and open questions to `evidence`.

    Args:
        evidence: The search's results so far.
        checks: The labelled predictions (`rows`), and their `curve_sets`.
        alpha: The significance level that all groups share.
        has_overall_error: Whether an error was found in all rows.
    """
    group_labels = checks.rows.group
    assert group_labels is not None
    alpha_per_test = alpha / checks.count_group_tests()
    # Every set of curves has the same groups, so the first supplies the columns and the sizes.
    for column, first_grouped in checks.curve_sets[0].by_group_column.items():
        _group_of_row, group_names = group_labels.columns[column]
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
            row_fraction = sizes[index] / sizes.sum()
            evidence.findings.append(_finding_to_report(findings, groups[index], row_fraction))


def _finding_to_report(findings: Sequence[Finding], group: Group, row_fraction: float) -> Finding:
    """Return the most severe of a group's findings, marked as an error of that group."""
    worst = max(findings, key=severity_order)
    place = replace(worst.place, group=group)  # a range's finding does not name its group yet
    # One calibrator for all rows could not correct an error that is particular to a group.
    worst = replace(worst, place=place, correctable=False)
    # The same error ranks lower in a small group than in a large one.
    return scale_severity(worst, row_fraction)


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
        grouped: The statistics of each group in one column, such as "hospital".
        groups: That column's groups, in the order of `grouped`.
        alpha: The significance level for one test of one curve in one group.
        has_overall_error: Whether an error was found in all rows.
    """
    whole_curves = grouped.whole_curves  # (groups, curves)
    whole_curve_mask = curve_set.test.p_value(whole_curves) < alpha
    # A scan holds the sums in every range of one predicted value, such as the probability. There is
    # a mask for each scan, (groups, curves, ranges).
    range_masks = [curve_set.significant_ranges(scan, alpha) for scan in grouped.scans]
    if has_overall_error:
        # The excess test can only remove findings, so a lenient α adds no false alarms to those
        # that the first test allows. The factor is 10 for a classifier, and 1 for a regression.
        lenient_alpha = curve_set.excess_test_leniency * alpha
        whole_curve_mask = _excess_errors(whole_curve_mask, curve_set, whole_curves, lenient_alpha)
        # A curve's ranges shared α in the first test. Here each gets all of it, which is lenient.
        range_masks = [
            _excess_errors(range_mask, curve_set, scan.range_stats, alpha)
            for scan, range_mask in zip(grouped.scans, range_masks, strict=True)
        ]

    for group_index, group in enumerate(groups):
        findings = []
        for curve_index in np.flatnonzero(whole_curve_mask[group_index]).tolist():
            stats = whole_curves[group_index, curve_index]
            findings.append(curve_set.whole_curve_finding(curve_index, stats, group))
        # Report an error once, even if a binary classifier's risk and its confidence both show it.
        findings = curve_set.distinct_group_findings(findings)
        if not any(finding.material for finding in findings):
            for scan, range_mask in zip(grouped.scans, range_masks, strict=True):
                findings += _range_findings(curve_set, grouped, scan, group_index, range_mask)
        if findings:
            yield group_index, findings


def _excess_errors(
    is_significant: Array, curve_set: CurveSet[StatsT], stats: StatsT, alpha: float
) -> Array:
    """Return the mask `is_significant`, less the entries of `stats` that fail the excess test."""
    is_excess = np.zeros_like(is_significant)
    if is_significant.any():
        is_excess[is_significant] = curve_set.exceeds_overall_error(stats, is_significant, alpha)
    return is_excess


def _range_findings(
    curve_set: CurveSet[StatsT],
    grouped: GroupedStats[StatsT],
    scan: RangeScan[StatsT],
    group_index: int,
    is_significant: Array,
) -> Iterator[Finding]:
    """Describe at most two ranges of each curve in one group: one too high, and one too low.

    `scan` holds the statistics of all ranges, and `is_significant` is (groups, curves, ranges).
    """
    has_significant_range = is_significant[group_index].any(axis=-1)  # (curves,)
    for curve_index in np.flatnonzero(has_significant_range).tolist():
        whole_curve = grouped.whole_curves[group_index, curve_index]
        for bin_range in scan.strongest_ranges(group_index, curve_index, is_significant):
            yield curve_set.range_finding(curve_index, bin_range, whole_curve)
