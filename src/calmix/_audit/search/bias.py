"""The check of a regression's bias: is its mean error 0 everywhere?

The bias forms a curve: the mean error against the predictions. The search for calibration errors
(search.py) tests it in all rows, in ranges ("predicted means above 100"), in groups ("hospital A")
and in segments ("age ≥ 65"). `BiasCurve` supplies the sums to test (bias_stats.py), and describes
each significant result as a `Finding`.

A bias is reported in the target's units, except in a segment. There each error is divided by its
row's predicted standard deviation (std), so that rows with large stds do not dominate the test.
The tolerance, the largest bias that does not matter, is `tolerances.bias` times the mean std.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from calmix._audit.findings import Comparison, Finding, Place, Quantity, SubsetMeans
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.bias_stats import BiasStats, scaled_errors
from calmix._audit.search.curve_set import Curve
from calmix._audit.search.regression_curve import RegressionCurve
from calmix._audit.search.segments import SegmentData
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Gaussians
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval

# A bias also lowers the coverage. The severity of a bias is multiplied by this, so that the cause
# tends to be reported before its effect.
_BIAS_PRIORITY = 1.5

# A bias that is shown to be within this many predicted stds is too small to matter to most uses.
_SLIGHT_BIAS = 0.1


class BiasCurve(RegressionCurve[BiasStats]):
    """A regression's mean error, for which the tolerance is a multiple of its predicted std."""

    curves = (Curve(Quantity.BIAS),)

    def __init__(self, rows: Gaussians, tolerances: Tolerances) -> None:
        # Errors are divided by this before they are summed, so that their squares cannot overflow.
        # Results are multiplied by it again, to return to the target's units.
        self._error_scale = float(max(np.abs(rows.error).max(), rows.std.max()))
        super().__init__(rows, tolerances, BiasStats, scaled_errors(rows, self._error_scale))

    def whole_curve_alphas(self, alphas: Alphas) -> Array:
        """Return the significance level for all rows, the same as for a classifier's counts."""
        return np.array([alphas.counts_or_bias])

    @cached_property
    def segment_data(self) -> SegmentData[BiasStats]:
        """The errors in which to search for segments, each divided by its own row's std."""
        errors = scaled_errors(self._rows, self._rows.std)
        return self._segment_data_of(errors, BiasStats.of(errors, self._tolerances))

    def compare(self, stats: BiasStats, ci_level: float = 0.95) -> Comparison:
        """Describe a subset's mean error in the target's units."""
        comparison = stats.compare(ci_level)
        observed = Interval(*(self._error_scale * value for value in comparison.observed))
        return replace(comparison, observed=observed)

    def _finding(self, stats: BiasStats, place: Place, ci_level: float = 0.95) -> Finding:
        """Describe a bias: in predicted stds for a segment, and elsewhere in the target's units."""
        if place.segment:
            comparison = stats.compare(ci_level)
            predicted_std = None
        else:
            comparison = self.compare(stats, ci_level)
            predicted_std = self._error_scale * float(stats.predicted_std)
        # The least and the greatest |bias| in the confidence interval, divided by the tolerance.
        smallest_error = float(stats.min_error_in_tolerances(ci_level))
        largest_error = float(stats.max_error_in_tolerances(ci_level))
        largest_bias_in_stds = largest_error * self._tolerances.bias
        return Finding(
            quantity=Quantity.BIAS,
            place=place,
            material=largest_error > 1,  # it may be large enough to matter
            severity=_BIAS_PRIORITY * smallest_error,  # a report lists the most severe first
            slight=largest_bias_in_stds <= _SLIGHT_BIAS,  # this softens the report's wording
            comparison=comparison,
            predicted_std=predicted_std,
        )

    def _subset_means(self, inside: Array) -> SubsetMeans:
        """Return the mean prediction and the mean target of the rows in the mask `inside`."""
        rows = self._rows[inside]
        return SubsetMeans(
            rows=len(rows), predicted=rows.average(rows.mean), observed=rows.average(rows.y)
        )
