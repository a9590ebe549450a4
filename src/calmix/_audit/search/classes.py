"""Which of a classifier's calibration errors to report, when several have the same cause.

The search for calibration errors (search.py) tests one curve for each class's probability, and one
for the confidence, the probability of the predicted class. That gives three kinds of significant
error, or `Finding`:

- A count: a class occurs more or less often than predicted, in all rows.
- A range: a class's probability is wrong in part of its curve, such as above 0.8.
- The confidence is too high or too low (confidence.py).

General overconfidence distorts every class's curve, and a wrong base rate shifts the confidence
too. The rules here keep the findings that name the cause, so that a report says "overconfident"
once, and not once for each class. Many make an exception for the only `material` finding: the only
one whose error may exceed the tolerance.
"""

from collections.abc import Sequence

import numpy as np

from calmix._audit.findings import Evidence, Finding, OpenQuestion, Place, Status, severity_order
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.class_curves import (
    ClassCurves,
    absolute_mean_gap,
    excess_log_odds_z,
    explains_confidence,
)
from calmix._audit.search.confidence import ConfidenceChecks, is_only_material, ranked_after
from calmix._audit.search.curve_bins import Partition
from calmix._audit.search.ranges import ONLY_GROUP
from calmix._audit.search.task_checks import CurveFindings, TaskChecks
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._estimates import two_sided_z
from calmix.metrics._noise import NoiseFloor

# The parts of `Partition.OUTER_DECILES` that are the tails. The part between them is the middle.
_LOWEST_DECILE = 0
_HIGHEST_DECILE = 2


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
        self._tolerances = tolerances
        self._confidence = ConfidenceChecks(rows, tolerances, n_bins)
        self._class_curves = ClassCurves(rows, tolerances)
        self.curve_sets = [self._class_curves]

    @property
    def noise_floor(self) -> NoiseFloor | None:
        """The ECE that chance alone would give, once the search has simulated it."""
        return self._confidence.noise_floor

    def overall_findings(self, curves: Sequence[CurveFindings], alphas: Alphas) -> list[Finding]:
        """Choose which errors in the classes' counts, their ranges and the confidence to report.

        An error in the confidence shows in the classes' curves too. With two classes, the positive
        class's findings are preferred. With more, a class's range is kept only if it is more severe
        than the error in the confidence.
        """
        *classes, top_label = curves
        # The count findings, by the index of their class's curve.
        counts = {
            index: curve.whole_curve for index, curve in enumerate(classes) if curve.whole_curve
        }
        ranges = [
            ranked_after(finding, curve.whole_curve)
            for curve in classes
            for finding in curve.informative_ranges
        ]
        confidence_findings = self._confidence.merge_findings(
            top_label, self._mean_confidence(), ece_alpha=alphas.ece_or_ence
        )
        if not confidence_findings:
            return [*counts.values(), *ranges]

        most_severe = max(confidence_findings, key=severity_order)
        if self._class_curves.is_binary:
            confidence_findings = self._unexplained_confidence(
                confidence_findings, most_severe, count=classes[0].whole_curve, ranges=ranges
            )
        else:
            ranges = [
                finding
                for finding in ranges
                if severity_order(finding) > severity_order(most_severe)
            ]
            has_only_top_labels = not isinstance(self.rows, Probabilities)
            if has_only_top_labels:
                counts = self._counts_beyond_confidence(counts, most_severe, alphas)
        return [*counts.values(), *ranges, *confidence_findings]

    def _mean_confidence(self) -> Finding:
        """Describe the gap between the mean confidence and the accuracy, significant or not."""
        curves = self._class_curves
        stats = curves.overall.whole_curves[ONLY_GROUP, curves.confidence_curve]
        return curves.whole_curve_finding(curves.confidence_curve, stats)

    def _unexplained_confidence(
        self,
        confidence: list[Finding],
        most_severe: Finding,
        count: Finding | None,
        ranges: Sequence[Finding],
    ) -> list[Finding]:
        """Keep the findings on the confidence that the positive class's findings do not explain.

        Args:
            confidence: The findings on a binary classifier's confidence.
            most_severe: The most severe of them.
            count: The positive class's count finding, if it has one.
            ranges: The findings in ranges of the positive class's probability.
        """
        if count and explains_confidence(count, most_severe):
            is_small = absolute_mean_gap(most_severe) < self._tolerances.gap
            if is_small and not is_only_material(most_severe, [count]):
                return []
            return [ranked_after(most_severe, count)]
        if ranges and most_severe.status is Status.MISCALIBRATED:
            # This status means neither plain over- nor underconfidence. The class's ranges say
            # where the error lies, so they describe it better.
            return [finding for finding in confidence if is_only_material(finding, ranges)]
        return confidence

    def _counts_beyond_confidence(
        self, counts: dict[int, Finding], confidence: Finding, alphas: Alphas
    ) -> dict[int, Finding]:
        """Keep the count findings of the predicted classes that err more than the rest.

        With top labels alone, a class's curve is the confidence in the rows where it is predicted.
        A general error in the confidence then shows in every class.
        """
        curves = self._class_curves
        by_curve = curves.overall.whole_curves[ONLY_GROUP]  # the event counts, (curves,)
        all_rows = by_curve[curves.confidence_curve, np.newaxis]
        other_rows = all_rows.without(by_curve)  # for each class, the rows that predict another
        z = excess_log_odds_z(by_curve.counts, other_rows.counts)
        critical_z = two_sided_z(1 - curves.class_alpha(alphas))
        return {
            index: finding
            for index, finding in counts.items()
            if z[index] > critical_z or is_only_material(finding, [confidence])
        }

    def add_open_questions(self, evidence: Evidence) -> None:
        """Record in `evidence`, the search's results, which further errors are not ruled out.

        An ECE that could exceed the tolerated gap is an open question. A possible error in the
        lowest or highest tenth of the probabilities is only mentioned in the verdict.
        """
        evidence.tail_question = self._tail_question()
        self._confidence.add_ece_question(evidence)

    def _tail_question(self) -> OpenQuestion | None:
        """Describe the lowest or highest decile, if an error that matters is possible there."""
        curves = self._class_curves
        [scan] = curves.overall.scans  # the ranges of the predicted probability
        questions = []
        for part in (_LOWEST_DECILE, _HIGHEST_DECILE):
            tail = scan.part(curves.main_curve, Partition.OUTER_DECILES, part)
            if tail and tail.stats.max_error_over_tolerance() > 1:
                error = float(tail.stats.max_error_over_tolerance())
                place = Place(range=tail.range)
                questions.append(curves.open_question(curves.main_curve, tail.stats, place, error))
        return max(questions, key=lambda question: question.largest_error, default=None)

    def distinct_segments(self, segments: Sequence[tuple[Finding, Array]]) -> list[Finding]:
        """Keep every segment. They come from a single search, so they hardly overlap."""
        return [finding for finding, _ in segments]
