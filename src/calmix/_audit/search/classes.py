"""Which of a classifier's calibration errors to report, when several have the same cause.

The search (search.py) tests one calibration curve for each class: its probability against how often
it occurs. One more is that of the confidence, the probability of the predicted class, against the
accuracy. That gives four kinds of significant error, or `Finding`:

- A count: a class occurs more or less often than predicted, in all rows.
- A range: a class's probability is wrong in part of its curve, such as above 0.8.
- The confidence is too high or too low (confidence.py).
- The calibration slope is not 1 (slope.py).

General overconfidence distorts every class's curve, and a wrong base rate shifts the confidence
too. The rules here keep the findings that name the cause, so that a report says "overconfident"
once, and not once for each class.

One exception runs through the rules. A finding is *material* if its error may be large enough to
matter to the user. Dropping the only material finding would make the model look better than it is,
so a finding that `adds_material_error` is kept. A report lists the findings in `severity_order`:
material ones first, and then by the size of the error.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calmix._audit.findings import Direction, Evidence, Finding, Status, severity_order
from calmix._audit.search.alphas import BINARY_WEIGHTS, MULTICLASS_WEIGHTS, Alphas
from calmix._audit.search.class_comparisons import (
    absolute_mean_gap,
    excess_log_odds_z,
    explains_confidence,
)
from calmix._audit.search.class_curves import ClassCurves
from calmix._audit.search.confidence import ConfidenceChecks, adds_material_error, ranked_after
from calmix._audit.search.slope import estimate_slope, find_slope_error, merge_slope
from calmix._audit.search.tails import tail_question
from calmix._audit.search.task_checks import CurveFindings, TaskChecks
from calmix._audit.search.top_label import TopLabelResult, judge_top_label
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._estimates import two_sided_z
from calmix.metrics._noise import NoiseFloor


class ClassChecks(TaskChecks):
    """The checks of a classifier, in any form that its predictions take.

    Args:
        rows: The labelled predictions.
        tolerances: The largest errors that do not matter.
        n_bins: The number of bins for the expected calibration error (ECE).
    """

    rows: TopLabels

    def __init__(self, rows: TopLabels, tolerances: Tolerances, n_bins: int) -> None:
        self.rows = rows
        self.slope = estimate_slope(rows)
        self._tolerances = tolerances
        self._confidence_checks = ConfidenceChecks(rows, tolerances, n_bins)
        self._class_curves = ClassCurves(rows, tolerances)
        self.curve_sets = [self._class_curves]
        self.weights = BINARY_WEIGHTS if self._class_curves.is_binary else MULTICLASS_WEIGHTS
        self._stats_by_curve = self._class_curves.stats_in_all_rows()

    @property
    def noise_floor(self) -> NoiseFloor | None:
        """The ECE that chance alone would give, once the search has simulated it."""
        return self._confidence_checks.noise_floor

    def judge_top_label(self, evidence: Evidence) -> TopLabelResult | None:
        """Judge a multi-class model's confidence alone, once the search has run."""
        return judge_top_label(self._class_curves, evidence, len(self.rows))

    def overall_findings(
        self, findings_by_curve: Sequence[CurveFindings], alphas: Alphas
    ) -> list[Finding]:
        """Test the calibration slope, and choose which errors in all rows to report."""
        findings = self._curve_findings(findings_by_curve, alphas)
        slope = find_slope_error(self.rows, self.slope, self._class_curves, alphas.slope)
        if slope is None:
            return findings
        return merge_slope(slope, findings) + self._confidence_behind(slope, findings, alphas)

    def _confidence_behind(
        self, slope: Finding, findings: Sequence[Finding], alphas: Alphas
    ) -> list[Finding]:
        """Report the over- or underconfidence that a binary classifier's wrong slope causes.

        It gives the verdict a more specific status. The confidence may reuse the significance level
        of the slope, since that adds no false alarm to the one that the slope would already be.
        """
        curves = self._class_curves
        if not curves.is_binary or any(finding.class_name is None for finding in findings):
            return []
        mean_confidence = self._stats_by_curve[curves.confidence_index, np.newaxis]
        [p_value] = curves.test.p_value(mean_confidence)
        if p_value >= alphas.confidence_or_coverage + alphas.slope:
            return []
        finding = self._mean_confidence()
        is_too_extreme = slope.direction is Direction.TOO_EXTREME
        if is_too_extreme != (finding.direction is Direction.TOO_HIGH):
            return []  # Something else causes it, such as a wrong base rate.
        return [ranked_after(replace(finding, slight=finding.slight and slope.slight), slope)]

    def _curve_findings(
        self, findings_by_curve: Sequence[CurveFindings], alphas: Alphas
    ) -> list[Finding]:
        """Choose which errors in the classes' counts, their ranges and the confidence to report.

        An error in the confidence shows in the classes' curves too. With two classes, the positive
        class's findings are preferred. With more, a class's range is kept only if it is more severe
        than the error in the confidence.

        Args:
            findings_by_curve: The significant errors of each class, and last, of the confidence.
            alphas: The significance levels.
        """
        *findings_by_class, confidence_curve_findings = findings_by_curve
        count_findings = {}  # by the index of the class's curve
        ranges = []
        for index, class_findings in enumerate(findings_by_class):
            count_finding = class_findings.whole_curve_finding
            if count_finding:
                count_findings[index] = count_finding
            # Ranges that do not just repeat the error in the count are listed below it.
            for finding in class_findings.nonredundant_ranges:
                ranges.append(ranked_after(finding, count_finding))
        ece_alpha = alphas.ece_or_ence  # the significance level for the test of the ECE
        confidence_findings = self._confidence_checks.merge_findings(
            confidence_curve_findings, self._mean_confidence(), ece_alpha=ece_alpha
        )
        if not confidence_findings:
            return [*count_findings.values(), *ranges]

        most_severe = max(confidence_findings, key=severity_order)
        if self._class_curves.is_binary:
            positive_count = count_findings.get(0)  # only the positive class has a curve
            confidence_findings = self._binary_confidence_findings(
                confidence_findings, most_severe, positive_count, ranges
            )
        else:
            # A less severe range is taken to be an effect of the error in the confidence.
            ranges = [
                finding
                for finding in ranges
                if severity_order(finding) > severity_order(most_severe)
            ]
            has_only_top_labels = not isinstance(self.rows, Probabilities)
            if has_only_top_labels:
                count_findings = self._counts_beyond_confidence(count_findings, most_severe, alphas)
        return [*count_findings.values(), *ranges, *confidence_findings]

    def _mean_confidence(self) -> Finding:
        """Describe the gap between the mean confidence and the accuracy, significant or not."""
        curves = self._class_curves
        stats = self._stats_by_curve[curves.confidence_index]
        return curves.whole_curve_finding(curves.confidence_index, stats)

    def _binary_confidence_findings(
        self,
        confidence_findings: list[Finding],
        most_severe: Finding,
        count: Finding | None,
        ranges: Sequence[Finding],
    ) -> list[Finding]:
        """Choose which findings on the confidence to report beside those of the positive class.

        Args:
            confidence_findings: The findings on a binary classifier's confidence.
            most_severe: The most severe of them.
            count: The positive class's count finding, if it has one.
            ranges: The findings in ranges of the positive class's probability.
        """
        if count and explains_confidence(count, most_severe):
            # The wrong base rate is the cause. Its effect is mentioned below it, and only if large.
            is_large = absolute_mean_gap(most_severe) >= self._tolerances.gap
            if is_large or adds_material_error(most_severe, [count]):
                return [ranked_after(most_severe, count)]
            return []

        # MISCALIBRATED is the status of an error that is neither over- nor underconfidence.
        has_no_single_direction = most_severe.status is Status.MISCALIBRATED
        if ranges and has_no_single_direction:
            # The ranges say better where such an error lies.
            return [
                finding for finding in confidence_findings if adds_material_error(finding, ranges)
            ]
        return confidence_findings

    def _counts_beyond_confidence(
        self, count_findings: dict[int, Finding], confidence_finding: Finding, alphas: Alphas
    ) -> dict[int, Finding]:
        """Keep the count findings of the predicted classes that err more than the rest.

        If a model gives only its top label and a confidence, a class's curve is the confidence in
        the rows that predict it. A general error in the confidence then shows in every class.
        """
        curves = self._class_curves
        # The confidence's curve has every row. The new axis lets it broadcast against each class.
        total = self._stats_by_curve[curves.confidence_index, np.newaxis]
        sums_of_class = self._stats_by_curve
        sums_of_other_classes = total.without(sums_of_class)
        # Compare the expected and observed numbers of right answers (`counts`) in the two parts.
        # z is positive for a class whose rows are more miscalibrated than the others.
        z = excess_log_odds_z(sums_of_class.counts, sums_of_other_classes.counts)
        critical_z = two_sided_z(1 - curves.class_alpha(alphas))
        return {
            index: finding
            for index, finding in count_findings.items()
            if z[index] > critical_z or adds_material_error(finding, [confidence_finding])
        }

    def count_group_tests(self) -> int:
        """Count the tests within groups, such as hospitals, for their Bonferroni correction.

        In a group, each curve that has rows gets two tests. One is of the whole curve. The other is
        of all its ranges, which count as a single test because their p-values are already adjusted.
        """
        columns = self._class_curves.by_group_column.values()
        return 2 * sum(grouped.n_nonempty_curves for grouped in columns)

    def add_open_questions(self, evidence: Evidence) -> None:
        """Record in `evidence`, the search's results, where the rows cannot rule out a large error.

        Such an *open question* is a confidence interval that reaches beyond the tolerance. One in
        the lowest or highest tenth of the probabilities is only mentioned in the verdict. One in
        the ECE prevents the verdict "calibrated".
        """
        evidence.tail_question = tail_question(self._class_curves)
        self._confidence_checks.add_ece_question(evidence)

    def distinct_segments(self, segments: Sequence[tuple[Finding, Array]]) -> list[Finding]:
        """Keep the finding of every segment, such as "age ≥ 65", whichever rows it has."""
        return [finding for finding, _row_mask in segments]
