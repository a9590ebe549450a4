"""Variance scaling: one factor on a regression's predicted standard deviations.

For Gaussian predictions, the factor with the least negative log-likelihood (NLL) is the root mean
square of the standardised errors (y − mean) / std.
"""

import math
from typing import Self

import numpy as np

from calmix._data.predictions import Gaussians
from calmix._utils.arrays import Array, ArrayLike, as_std
from calmix._utils.notes import warn
from calmix.calibrators._base import BaseCalibrator, sample_for_drift


class VarianceScaling(BaseCalibrator):
    """A factor `scale_` = sqrt(mean((error / std)²)) on a regressor's stds, which minimises NLL.

    >>> VarianceScaling().fit([0, 0], [1, 1], [2, -2]).predict_std([1, 3])
    array([2., 6.])
    """

    name = "variance"

    def fit(
        self,
        mean: ArrayLike,
        std: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit on rows that the model did not train on, and return the calibrator.

        Args:
            mean: The predicted means, (n,).
            std: The predicted standard deviations, (n,).
            y: The true values, (n,).
            sample_weight: Sampling weights, (n,). Only their ratios matter.
        """
        rows = Gaussians.of(y, mean, std, sample_weight)
        self.scale_ = math.sqrt(rows.average(rows.z**2))
        if self.scale_ == 0:
            warn(
                "Every prediction is exact, so the errors cannot determine a scale. It was left at "
                "1. Fit on rows that the model did not train on."
            )
            self.scale_ = 1.0
        sampled, weight = sample_for_drift(np.column_stack([rows.mean, rows.std]), rows.weight)
        self._drift_reference = Gaussians(mean=sampled[:, 0], std=sampled[:, 1], weight=weight)
        return self

    def predict_std(self, std: ArrayLike) -> Array:
        """Return the calibrated standard deviations, (n,).

        Args:
            std: The predicted standard deviations, (n,).
        """
        self._check_fitted()
        return as_std(std) * self.scale_
