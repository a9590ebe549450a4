"""The test of a regression's bias: is its mean error 0?

`BiasStats` compares the mean error in a subset of rows with 0 by a z-test. A bias matters only in
relation to the model's stated uncertainty, so its tolerance is a multiple of the mean predicted
standard deviation (std).

`BiasCurve` prepares the errors for the search for calibration errors (search.py), which tests all
rows, ranges of the predictions, groups (such as a hospital) and segments (such as "age ≥ 65"). It
then describes each significant result as a `Finding`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calmix._audit.findings import Comparison, Finding, Place, Quantity, SubsetMeans
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.curve_set import Curve
from calmix._audit.search.regression_curve import RegressionCurve
from calmix._audit.search.segments import SegmentData
from calmix._audit.search.stats import TINY, CILevel, Stats
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Gaussians
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval

# A bias also lowers the coverage. The severity of a bias is multiplied by this, so that the cause
# tends to be reported before its effect.
_BIAS_PRIORITY = 1.5

# A bias that is shown to be within this many predicted stds is too small to matter to most uses.
_SLIGHT_BIAS = 0.1


class _ErrorSums(NamedTuple):
    """Sums over rows with a weight w, a variance weight v, an error e and a predicted std s.

    The variance weight is the row's weight in the variance of a weighted sum. It is w² for
    independent rows, and also allows for clusters if there are any.
    """

    weight: Array | None  # Σ w. In `row_contributions`, None means that every w is 1.
    error: Array  # Σ w e
    std: Array  # Σ w s
    variance_weight: Array  # Σ v
    variance_weighted_error: Array  # Σ v e
    squared_error: Array  # Σ v e²
    predicted_variance: Array  # Σ v s²


class BiasStats(Stats):
    """A regression's mean error, which a z-test compares with 0.

    It takes rows from `_scaled_errors`, whose `y` holds the prediction error and whose `mean` is 0.
    The error over its tolerance is |mean error| / (bias tolerance × mean predicted std).
    """

    @staticmethod
    def row_contributions(rows: Gaussians) -> Sequence[Array | None]:
        standardised_errors = rows.z
        variance_weight = rows.variance_weights(standardised_errors)
        return _ErrorSums(
            weight=rows.weight,
            error=rows.weigh(rows.y),
            std=rows.weigh(rows.std),
            variance_weight=variance_weight,
            variance_weighted_error=variance_weight * rows.y,
            squared_error=variance_weight * rows.y**2,
            predicted_variance=variance_weight * rows.std**2,
        )

    @staticmethod
    def recalibrate(rows: Gaussians, bin_of_row: Array) -> Gaussians:
        """Subtract each bin's mean error."""
        error_sums = np.bincount(bin_of_row, rows.weigh(rows.y))
        weights = np.bincount(bin_of_row, rows.weight)
        return replace(rows, y=rows.y - error_sums[bin_of_row] / weights[bin_of_row])

    @cached_property
    def _error_sums(self) -> _ErrorSums:
        return _ErrorSums(*self.sums)

    @property
    def predicted(self) -> Array:
        return np.zeros_like(self.weighted_rows)

    @property
    def observed(self) -> Array:
        return self._error_sums.error / self.weighted_rows.clip(TINY)

    @property
    def predicted_std(self) -> Array:
        """The mean predicted standard deviation."""
        return (self._error_sums.std / self.weighted_rows.clip(TINY)).clip(1e-100)

    @cached_property
    def standard_error(self) -> Array:
        """The standard error √max(Σ v (e − ē)², Σ v s²) / Σ w: observed, or predicted if larger."""
        sums = self._error_sums
        mean = self.observed
        # Σ v (e − ē)² = Σ v e² − ē (2 Σ v e − ē Σ v)
        centring = mean * (2 * sums.variance_weighted_error - mean * sums.variance_weight)
        variance = np.maximum(sums.squared_error - centring, sums.predicted_variance)
        return (np.sqrt(variance) / self.weighted_rows.clip(TINY)).clip(1e-200)

    @property
    def z(self) -> Array:
        return self.observed / self.standard_error

    def bounds(self, ci_level: CILevel = 0.95) -> tuple[Array, Array]:
        from scipy.special import ndtri

        half_width = -ndtri((1 - ci_level) / 2) * self.standard_error
        return self.observed - half_width, self.observed + half_width

    def error_over_tolerance(self, value: Array, smoothing: Array | float = TINY) -> Array:
        return np.abs(value) / (self.tolerances.bias * self.predicted_std)


class BiasCurve(RegressionCurve[BiasStats]):
    """The mean error: in the target's units, except in segments, where it is in predicted stds."""

    curves = (Curve(Quantity.BIAS),)

    def __init__(self, rows: Gaussians, tolerances: Tolerances) -> None:
        # The errors are summed in this unit, so that their squares cannot overflow.
        self._unit = float(max(np.abs(rows.error).max(), rows.std.max()))
        super().__init__(rows, tolerances, BiasStats, _scaled_errors(rows, self._unit))

    def whole_curve_alphas(self, alphas: Alphas) -> Array:
        """Return the significance level for the bias in all rows."""
        return np.array([alphas.counts_or_bias])

    @cached_property
    def segment_data(self) -> SegmentData[BiasStats]:
        """The errors, each divided by its own row's std."""
        errors = _scaled_errors(self._rows, self._rows.std)
        stats = BiasStats.of(errors, self._tolerances)
        return SegmentData(
            rows=errors, all_rows_stats=stats, recalibrate_by=list(self._values_by_axis.values())
        )

    def compare(self, stats: BiasStats, ci_level: float = 0.95) -> Comparison:
        """Describe a subset's mean error in the target's units."""
        comparison = stats.compare(ci_level)
        observed = Interval(*(self._unit * value for value in comparison.observed))
        return replace(comparison, observed=observed)

    def _finding(self, stats: BiasStats, place: Place, ci_level: float = 0.95) -> Finding:
        """Describe a bias. A segment's errors are already in stds, and the others need `_unit`."""
        if place.segment:
            comparison = stats.compare(ci_level)
            predicted_std = None
        else:
            comparison = self.compare(stats, ci_level)
            predicted_std = self._unit * float(stats.predicted_std)
        error_over_tolerance = float(stats.max_error_over_tolerance(ci_level))
        return Finding(
            quantity=Quantity.BIAS,
            direction=comparison.direction,
            place=place,
            size=comparison.gap,
            material=error_over_tolerance > 1,
            severity=_BIAS_PRIORITY * float(stats.min_error_over_tolerance(ci_level)),
            slight=error_over_tolerance * self._tolerances.bias <= _SLIGHT_BIAS,
            comparison=comparison,
            predicted_std=predicted_std,
        )

    def _subset_means(self, inside: Array) -> SubsetMeans:
        rows = self._rows[inside]
        return SubsetMeans(
            rows=len(rows), predicted=rows.average(rows.mean), observed=rows.average(rows.y)
        )


def _scaled_errors(rows: Gaussians, unit: Array | float) -> Gaussians:
    """Return the rows as `BiasStats` takes them, with their errors and stds divided by `unit`."""
    return Gaussians(
        y=(rows.error / unit).clip(-1e100, 1e100),
        mean=np.zeros(len(rows)),
        std=(rows.std / unit).clip(1e-100),
        weight=rows.weight,
        cluster=rows.cluster,
    )
