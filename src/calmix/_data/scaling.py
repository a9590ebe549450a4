"""Standardising a column of numbers in a way that outliers cannot distort.

Both a model's features and the search for near-duplicate rows are scaled like this.
"""

import numpy as np

from calmix._utils.arrays import Array, mean_and_std

# Standardised values are cut off here, so that their squares cannot overflow.
HARD_CLIP_BOUND = 1e9
# Numbers are clipped to these quantiles before their mean and standard deviation are taken.
_WINSOR_QUANTILES = (0.01, 0.99)


def robust_centre_and_scale(values: Array) -> tuple[float, float]:
    """Return the winsorised mean and standard deviation of finite numbers."""
    low, high = np.quantile(values, _WINSOR_QUANTILES)
    return mean_and_std(np.clip(values, low, high) if low < high else values)
