"""The checks of a classifier's confidence: the probability that it gives to its predicted class.

Three things are tested. search.py has already tested the first two, and this module adds the third:

1. The *mean gap*: the mean confidence against the accuracy, in all rows.
2. The same gap in *ranges* of the confidence, such as "above 0.8".
3. The expected calibration error (ECE): the mean of |confidence − accuracy| over bins.

A significant result is a *finding*. The three tests often detect the same problem, so classes.py
calls `merge_findings`. A model that is 5 percentage points too confident everywhere gets the one
finding "overconfident". One that is too confident above 0.8, and not confident enough below it,
gets a finding for each range.

A finding has three properties that the merging must keep right:

- `material`: the error may exceed a tolerance, such as `Tolerances.gap`, the largest difference
  from the accuracy that the user accepts. This decides whether the model passes.
- `slight`: the error is shown to be within 2 points (`SLIGHT_GAP`). This only softens the wording.
- `severity`: the order in which the report lists the findings, highest first.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from calmix._audit.findings import (
    SLIGHT_GAP,
    Comparison,
    Evidence,
    Finding,
    OpenQuestion,
    Quantity,
)
from calmix._audit.search.class_comparisons import absolute_mean_gap
from calmix._audit.search.task_checks import CurveFindings
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import TopLabels
from calmix.metrics._estimates import MONTE_CARLO_DRAWS, Interval
from calmix.metrics._noise import NoiseFloor, simulate_noise_floor
from calmix.metrics._table import METRICS

# The ECE has no simple standard error, so it is estimated as the upper end of the ECE's confidence
# interval divided by this. For a calibrated model, that end is about 3 standard errors above 0.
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
        self, curve_findings: CurveFindings, mean_finding: Finding, ece_alpha: float
    ) -> list[Finding]:
        """Test the ECE, and return the errors in the confidence that are worth reporting.

        The first case that applies decides:

        1. Neither the ECE nor a range is significant: report the mean gap if it is significant.
        2. The errors mostly have one direction: report the mean gap, significant or not, and the
           ranges that it does not explain.
        3. The errors have both directions: report their ranges.

        Args:
            curve_findings: What the search found to be significant: the mean gap
                (`whole_curve_finding`), the gaps in ranges (`range_findings`), and those of the
                ranges that the mean gap does not explain (`ranges_beyond_whole_curve`).
            mean_finding: The mean gap, described as a finding even if it is not significant.
            ece_alpha: The significance level for the ECE.
        """
        ece_finding = self._ece_finding() if self._test_ece(ece_alpha) else None
        is_mean_significant = curve_findings.whole_curve_finding is not None
        has_other_finding = ece_finding is not None or bool(curve_findings.range_findings)
        if not has_other_finding:
            return self._summarise(mean_finding) if is_mean_significant else []

        if self._has_dominant_direction(mean_finding):
            ranges = curve_findings.ranges_beyond_whole_curve
            return self._summarise(mean_finding, ece_finding, ranges)
        significant_mean = mean_finding if is_mean_significant else None
        return _list_by_range(curve_findings.range_findings, ece_finding, significant_mean)

    def _has_dominant_direction(self, mean_finding: Finding) -> bool:
        """Say whether at least three quarters of the error has the same sign.

        The mean gap equals the ECE if all bins err in one direction. If a quarter of the error has
        the opposite sign, it cancels another quarter, and the mean gap is half the ECE.
        """
        return absolute_mean_gap(mean_finding) >= self._ece.value / 2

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

    def _summarise(
        self,
        mean_finding: Finding,
        ece_finding: Finding | None = None,
        ranges: Sequence[Finding] = (),
    ) -> list[Finding]:
        """Report plain over- or underconfidence, and after it the `ranges` it does not explain."""
        ranges = [ranked_after(finding, mean_finding) for finding in ranges]
        summary = mean_finding
        if ece_finding:  # A significant ECE is quoted in the summary, and not listed separately.
            material = summary.material or ece_finding.material
            summary = replace(summary, material=material, ece=ece_finding.comparison.observed)
        is_any_material = any(finding.material for finding in (summary, *ranges))
        # A small mean gap can hide larger errors that cancel, so the ECE must be small too.
        are_both_small = summary.slight and self._ece.high <= SLIGHT_GAP
        return [replace(summary, slight=are_both_small and not is_any_material), *ranges]

    def _ece_finding(self) -> Finding:
        """Describe a significant ECE as a finding."""
        ece = self._ece
        return Finding(
            quantity=Quantity.ECE,
            material=bool(ece.high > self._tolerances.gap),
            severity=ece.low / self._tolerances.gap,
            slight=bool(ece.high <= SLIGHT_GAP),
            correctable=True,  # one calibrator for all rows could remove it
            comparison=Comparison(predicted=0, observed=ece),
        )

    def add_ece_question(self, evidence: Evidence) -> None:
        """Add an open question to the audit's `evidence` if the ECE may exceed the tolerance.

        An open question is an error that the rows do not rule out. It prevents the verdict
        "calibrated".
        """
        tolerance = self._tolerances.gap
        if self._ece.high > tolerance:
            question = OpenQuestion(
                quantity=Quantity.ECE,
                comparison=Comparison(predicted=0, observed=self._ece),
                largest_error=self._ece.high / tolerance,
            )
            evidence.open_questions.append(question)
            # From this ratio, the report estimates how many rows would settle the question.
            tolerance_in_standard_errors = _ECE_STANDARD_ERRORS * tolerance / self._ece.high
            evidence.tolerance_in_standard_errors.append(np.array([tolerance_in_standard_errors]))


def _list_by_range(
    ranges: Sequence[Finding], ece_finding: Finding | None, mean_finding: Finding | None
) -> list[Finding]:
    """Report errors of both directions by their ranges, and the overall findings if they add news.

    The ECE is added if no range was found. The ECE or the mean gap is also added if it is material
    while no finding before it is, since the model would otherwise seem to pass.
    """
    findings = list(ranges)
    if ece_finding and (not findings or adds_material_error(ece_finding, findings)):
        findings.append(ece_finding)
    if mean_finding and adds_material_error(mean_finding, findings):
        # Even a tiny gap can be material: 98% accuracy at a confidence of 99% is twice the
        # predicted mistakes. Such a gap is not worded as slight.
        findings.append(replace(mean_finding, slight=False))
    return findings


def adds_material_error(finding: Finding, others: Sequence[Finding]) -> bool:
    """Say whether a finding is material while none of the others is."""
    return finding.material and not any(other.material for other in others)


def ranked_after(finding: Finding, summary: Finding | None) -> Finding:
    """Lower a finding's severity so that it is reported just after the more general `summary`.

    It keeps its severity if it is material and the summary is not. If the summary's severity is 0,
    the two tie.
    """
    if summary is None or adds_material_error(finding, [summary]):
        return finding
    return replace(finding, severity=min(finding.severity, _JUST_BELOW * summary.severity))
