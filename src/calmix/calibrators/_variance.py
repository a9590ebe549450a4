"""Variance scaling."""

from typing import Self

import numpy as np

from calmix._arrays import Array, ArrayLike, as_std
from calmix._errors import warn
from calmix.calibrators._base import Fitted
from calmix.metrics._rows import Gaussians


class VarianceScaling(Fitted):
    """Multiplies a regressor's standard deviations by `scale_` = sqrt(mean((error / std)²)), which minimises NLL.

    >>> VarianceScaling().fit([0, 0], [1, 1], [2, -2]).predict_std([1, 3])
    array([2., 6.])
    """

    name = "variance"

    def fit(self, mean: ArrayLike, std: ArrayLike, y: ArrayLike) -> Self:
        self.scale_ = float(np.sqrt(np.mean(Gaussians.of(y, mean, std).z ** 2)))
        if self.scale_ == 0:
            warn("Every prediction is exact, so the errors cannot fix a scale. It was left at 1; fit on unseen rows.")
            self.scale_ = 1.0
        return self

    def predict_std(self, std: ArrayLike) -> Array:
        self._check_fitted()
        return as_std(std) * self.scale_
