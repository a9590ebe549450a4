"""Which calibration errors an audit looks for in a regression, and which of them it reports.

A regression predicts a mean and a standard deviation (std) for each row, or an interval. It has
three checks:

- Coverage: a 90% prediction interval should hold 90% of the targets (coverage.py).
- Bias: the mean error should be 0 (bias.py).
- The expected normalized calibration error (ENCE; Levi et al. 2022): in each bin of the std, the
  root mean squared error should equal the std.

search.py treats coverage and bias as two curves over the predictions. It tests each as a whole, in
ranges ("predicted means above 100") and in segments of the features ("age ≥ 65"). It hands each
significant error, a `Finding`, to `RegressionChecks`, which drops those that repeat another.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calmix._audit.findings import (
    Comparison,
    Evidence,
    Finding,
    Quantity,
    severity_order,
)
from calmix._audit.search.alphas import REGRESSION_WEIGHTS, Alphas
from calmix._audit.search.bias import BiasCurve
from calmix._audit.search.coverage import CoverageCurve
from calmix._audit.search.curve_set import CurveSet
from calmix._audit.search.task_checks import CurveFindings, TaskChecks
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Gaussians
from calmix._utils.arrays import Array
from calmix.metrics._regression import ence_estimate

# A segment is dropped if at least this fraction of its rows lie in more severe segments.
_MAX_SEGMENT_OVERLAP = 0.5


class RegressionChecks(TaskChecks):
    """The checks of a regression.

    If the model gave intervals alone, only their coverage is checked.

    Args:
        rows: The labelled predictions.
        tolerances: The largest errors that do not matter.
        n_bins: The number of bins for the ENCE.
    """

    rows: Gaussians

    def __init__(self, rows: Gaussians, tolerances: Tolerances, n_bins: int) -> None:
        self.rows = rows
        self._tolerances = tolerances
        self._n_bins = n_bins
        self._coverage = CoverageCurve(rows, tolerances)
        curve_sets: list[CurveSet[Any]] = [self._coverage]
        self._has_only_intervals = rows.implied  # True if the means and stds come from intervals
        if not self._has_only_intervals:
            curve_sets.append(BiasCurve(rows, tolerances))
        self.curve_sets = curve_sets
        self.weights = REGRESSION_WEIGHTS

    def overall_findings(
        self, findings_by_curve: Sequence[CurveFindings], alphas: Alphas
    ) -> list[Finding]:
        """Report the errors in coverage and bias. Test the ENCE only if there are none."""
        findings = []
        for curve_findings in findings_by_curve:
            if curve_findings.whole_curve_finding:
                findings.append(curve_findings.whole_curve_finding)
            # A range is left out if it shows only the error of the whole curve again.
            findings += curve_findings.nonredundant_ranges
        if findings or self._has_only_intervals:
            return findings
        return self._ence_findings(alphas.ece_or_ence)

    def _ence_findings(self, alpha: float) -> list[Finding]:
        """Test whether the ENCE is above 0, by its one-sided confidence interval.

        Coverage can be right while the errors outside the intervals are far larger than a normal
        distribution allows.
        """
        estimate = ence_estimate(self.rows, self._n_bins)
        # Each end of a two-sided interval at 1 − 2α is a one-sided bound at 1 − α.
        is_significant = estimate.interval(1 - 2 * alpha).low > 0
        if not is_significant:
            return []
        ence = estimate.interval()
        # The ENCE is measured in predicted stds, like the bias, so they share a tolerance.
        tolerance = self._tolerances.bias
        finding = Finding(
            quantity=Quantity.ENCE,
            material=bool(ence.high > tolerance),  # it may be large enough to matter
            severity=ence.low / tolerance,  # findings are ranked by the error that is certain
            comparison=Comparison(predicted=0, observed=ence),
        )
        return [finding]

    def count_group_tests(self) -> int:
        """Count two tests in each group that has rows: the coverage and the bias.

        The bias is counted even if it is not tested, which only makes false alarms rarer.
        """
        columns = self._coverage.by_group_column.values()
        return 2 * sum(grouped.n_nonempty_curves for grouped in columns)

    def add_open_questions(self, evidence: Evidence) -> None:
        """Add nothing to `evidence`, the search's results.

        An open question is an error that the rows are too few to rule out. search.py adds those for
        coverage and bias. The ENCE need not be ruled out, and counts only when it is significant.
        """

    def distinct_segments(self, segments: Sequence[tuple[Finding, Array]]) -> list[Finding]:
        """Keep the more severe of two overlapping segments, since a bias shows in coverage too.

        Each segment comes as its finding and the mask of its rows.
        """
        is_reported = np.zeros(len(self.rows), bool)
        findings = []
        worst_first = sorted(segments, key=lambda pair: severity_order(pair[0]), reverse=True)
        for finding, inside in worst_first:
            fraction_already_reported = is_reported[inside].mean()
            if fraction_already_reported < _MAX_SEGMENT_OVERLAP:
                is_reported |= inside
                findings.append(finding)
        return findings
