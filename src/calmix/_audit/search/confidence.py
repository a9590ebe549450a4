"""The checks of a classifier's confidence: the probability that it gives to its predicted class.

The search for calibration errors (search.py) has already tested the mean confidence against the
accuracy, and ranges of the confidence, such as "above 0.8". This module adds a third test, of the
expected calibration error (ECE): the mean of |confidence − accuracy| over bins.

The three tests often detect the same problem. So their significant results, the findings, are
merged: into plain over- or underconfidence if the errors have one direction, and otherwise into the
ranges in which they lie.

A finding is `material` if its error may exceed the tolerance, and `slight` if its error is shown to
be within `SLIGHT_GAP`. Reports list findings by `severity`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from calmix._audit.findings import (
    SLIGHT_GAP,
    Comparison,
    Direction,
    Evidence,
    Finding,
    OpenQuestion,
    Quantity,
)
from calmix._audit.search.class_curves import absolute_mean_gap
from calmix._audit.search.task_checks import CurveFindings
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import TopLabels
from calmix.metrics._estimates import MONTE_CARLO_DRAWS, Interval
from calmix.metrics._noise import NoiseFloor, simulate_noise_floor
from calmix.metrics._table import METRICS

# The upper end of a calibrated model's ECE interval lies about this many standard errors from 0.
# This converts that end to a standard error, for the sample size that a verdict recommends.
_ECE_STANDARD_ERRORS = 3

# A finding with this fraction of another's severity is reported just after it.
_JUST_BELOW = 0.99


class ConfidenceChecks:
    """The test of the ECE, and the rules that merge the findings on the confidence.

    Attributes:
        noise_floor: The ECE that chance alone would give, once `merge_findings` has simulated it.
    """

    def __init__(self, rows: TopLabels, tolerances: Tolerances, n_bins: int) -> None:
        self._rows = rows
        self._tolerances = tolerances
        self._n_bins = n_bins
        self.noise_floor: NoiseFloor | None = None

    def merge_findings(
        self, confidence: CurveFindings, mean_confidence: Finding, ece_alpha: float
    ) -> list[Finding]:
        """Test the ECE, and return the errors in the confidence that are worth reporting.

        Args:
            confidence: The significant errors in the mean confidence and in its ranges.
            mean_confidence: The gap between mean confidence and accuracy, significant or not.
            ece_alpha: The significance level for the ECE.
        """
        is_mean_significant = confidence.whole_curve is not None
        ece = self._ece_finding() if self._test_ece(ece_alpha) else None
        if ece or confidence.ranges:
            # The ECE is at least the absolute mean gap, and equals it if all bins err in the same
            # direction. So a mean gap of at least half the ECE counts as one direction.
            has_one_direction = absolute_mean_gap(mean_confidence) >= self._ece.value / 2
        else:
            has_one_direction = is_mean_significant
        if has_one_direction:
            return self._one_direction_findings(mean_confidence, ece, confidence.further_ranges)

        # The ranges say where the errors lie. Add a summary only if it tells the reader more.
        findings = list(confidence.ranges)
        if ece and (not findings or is_only_material(ece, findings)):
            findings.append(ece)
        if is_mean_significant and is_only_material(mean_confidence, findings):
            findings.append(replace(mean_confidence, slight=False))
        return findings

    @cached_property
    def _ece(self) -> Interval:
        """The ECE of all rows, with its 95% confidence interval."""
        estimate = METRICS["ece"].estimate(self._rows, self._n_bins)
        assert estimate is not None
        return estimate.interval()

    def _test_ece(self, alpha: float) -> bool:
        """Test the ECE by Monte Carlo, and store the simulation in `noise_floor`.

        Under the null hypothesis, outcomes are drawn from the model's own confidences.
        """
        smallest_p_value = 1 / (1 + MONTE_CARLO_DRAWS)
        if alpha <= smallest_p_value:
            # No simulation could be significant. This happens when a multi-label audit divides its
            # significance level among very many labels.
            return False
        self.noise_floor = simulate_noise_floor(self._rows.events(), self._n_bins)
        return self.noise_floor.p_value < alpha

    def _one_direction_findings(
        self, mean_confidence: Finding, ece: Finding | None, ranges: Sequence[Finding]
    ) -> list[Finding]:
        """Report over- or underconfidence, followed by the ranges that show a further error."""
        ranges = [ranked_after(finding, mean_confidence) for finding in ranges]
        if ece:
            mean_confidence = replace(
                mean_confidence, material=mean_confidence.material or ece.material, ece=ece.size
            )
        is_any_material = any(finding.material for finding in (mean_confidence, *ranges))
        slight = mean_confidence.slight and self._ece.high <= SLIGHT_GAP and not is_any_material
        return [replace(mean_confidence, slight=slight), *ranges]

    def _ece_finding(self) -> Finding:
        """Describe a significant ECE as a finding."""
        ece = self._ece
        return Finding(
            quantity=Quantity.ECE,
            direction=Direction.MIXED,
            size=ece,
            material=bool(ece.high > self._tolerances.gap),
            severity=ece.low / self._tolerances.gap,
            slight=bool(ece.high <= SLIGHT_GAP),
            correctable=True,
            comparison=Comparison(predicted=0, observed=ece),
        )

    def add_ece_question(self, evidence: Evidence) -> None:
        """Record an open question if an ECE beyond the tolerance cannot be ruled out."""
        tolerance = self._tolerances.gap
        if self._ece.high > tolerance:
            question = OpenQuestion(
                quantity=Quantity.ECE,
                comparison=Comparison(predicted=0, observed=self._ece),
                largest_error=self._ece.high / tolerance,
            )
            evidence.open_questions.append(question)
            tolerance_in_standard_errors = _ECE_STANDARD_ERRORS * tolerance / self._ece.high
            evidence.precisions.append(np.array([tolerance_in_standard_errors]))


def is_only_material(finding: Finding, others: Sequence[Finding]) -> bool:
    """Say whether a finding is material while none of the others is."""
    return finding.material and not any(other.material for other in others)


def ranked_after(finding: Finding, summary: Finding | None) -> Finding:
    """Lower a finding's severity so that it is reported just after the more general `summary`.

    It keeps its severity if it is material and the summary is not. If the summary's severity is 0,
    the two tie.
    """
    if summary is None or is_only_material(finding, [summary]):
        return finding
    return replace(finding, severity=min(finding.severity, _JUST_BELOW * summary.severity))
