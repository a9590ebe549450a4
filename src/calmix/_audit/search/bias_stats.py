"""A regression's mean error in subsets of rows, and the z-test of whether it is 0.

An audit tests many subsets, such as each hospital. `BiasStats` holds the few sums that each needs.
It implements `Stats`, the interface that compares a `predicted` with an `observed` mean. Here those
are 0 and the mean error. bias.py builds these sums from a regression's rows (`Gaussians`), each of
which has a target `y`, a predicted `mean` and `std`, and the error y − mean.

A bias matters only in relation to the model's stated uncertainty. So its tolerance, the largest
bias that does not matter, is a multiple of the mean predicted standard deviation (std).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calmix._audit.search.stats import TINY, CILevel, Stats
from calmix._data.predictions import Gaussians
from calmix._utils.arrays import Array

# These limits keep squares and quotients within the range of float64, for any input.
_MAX_ERROR = 1e100
_MIN_STD = 1e-100
_MIN_STANDARD_ERROR = 1e-200


def scaled_errors(rows: Gaussians, scale: Array | float) -> Gaussians:
    """Return the rows as `BiasStats` takes them: `y` is the error and `mean` is 0.

    The errors and the stds are divided by `scale`, which is one number, or one for each row.
    """
    return Gaussians(
        y=(rows.error / scale).clip(-_MAX_ERROR, _MAX_ERROR),
        mean=np.zeros(len(rows)),
        std=(rows.std / scale).clip(_MIN_STD),
        weight=rows.weight,
        cluster=rows.cluster,
    )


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
    """The mean error of each subset. Its methods take the rows from `scaled_errors`.

    From `Stats` it inherits `sums`, each subset's totals of the `row_contributions`, and
    `weighted_rows`, which is Σ w.
    """

    @staticmethod
    def row_contributions(rows: Gaussians) -> Sequence[Array | None]:
        """Return what each row adds to each of the `_ErrorSums`."""
        errors = rows.y
        standardised_errors = rows.z  # error / std
        variance_weight = rows.variance_weights(standardised_errors)
        return _ErrorSums(
            weight=rows.weight,
            error=rows.weigh(errors),
            std=rows.weigh(rows.std),
            variance_weight=variance_weight,
            variance_weighted_error=variance_weight * errors,
            squared_error=variance_weight * errors**2,
            predicted_variance=variance_weight * rows.std**2,
        )

    @staticmethod
    def recalibrate(rows: Gaussians, bin_of_row: Array) -> Gaussians:
        """Subtract each bin's mean error, to leave only the bias that differs within bins."""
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
        return (self._error_sums.std / self.weighted_rows.clip(TINY)).clip(_MIN_STD)

    @cached_property
    def standard_error(self) -> Array:
        """The standard error of the mean error ē, which is √max(Σ v (e − ē)², Σ v s²) / Σ w.

        The first term is the observed variance, and the second is the one that the model predicts.
        With the larger, neither a few errors that happen to agree nor stds that are too small can
        make a bias look significant.
        """
        sums = self._error_sums
        mean = self.observed
        # Σ v (e − ē)² = Σ v e² − ē (2 Σ v e − ē Σ v)
        centring = mean * (2 * sums.variance_weighted_error - mean * sums.variance_weight)
        observed_variance = sums.squared_error - centring
        variance = np.maximum(observed_variance, sums.predicted_variance)
        return (np.sqrt(variance) / self.weighted_rows.clip(TINY)).clip(_MIN_STANDARD_ERROR)

    @property
    def z(self) -> Array:
        return self.observed / self.standard_error

    def bounds(self, ci_level: CILevel = 0.95) -> tuple[Array, Array]:
        from scipy.special import ndtri

        critical_z = -ndtri((1 - ci_level) / 2)  # 1.96 for a level of 95%
        half_width = critical_z * self.standard_error
        return self.observed - half_width, self.observed + half_width

    def error_in_tolerances(self, true_mean: Array, rate_offset: Array | float = TINY) -> Array:
        """Return |mean error| / tolerance. `rate_offset` is unused, since this is not a rate."""
        return np.abs(true_mean) / (self.tolerances.bias * self.predicted_std)
