"""Choosing how far to trust the differences between a regression's predicted standard deviations.

A network predicts a standard deviation (std) for each row. It learns these from its training
errors, so their differences between rows may be noise. Its errors on held-out rows are modelled as

    error ~ N(0, (c · std^power)²)

A power of 1 keeps the differences, and a power of 0 gives every row the same std. For each
candidate power, the best c² is the mean of (error / std^power)². The power with the lowest mean
negative log-likelihood (NLL) is chosen.
"""

import math

import numpy as np

from calmix._utils.arrays import Array

_CANDIDATE_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
# This keeps the NLL finite if every error is 0.
_MIN_C_SQUARED = 1e-30


def fit_std_power(error: Array, log_std: Array, weight: Array | None) -> tuple[float, Array]:
    """Return the best power, and each row's NLL under it. `weight` holds any sample weights."""
    nll_by_power = {power: _row_nll(error, log_std, power, weight) for power in _CANDIDATE_POWERS}
    best = min(_CANDIDATE_POWERS, key=lambda power: np.average(nll_by_power[power], weights=weight))
    return best, nll_by_power[best]


def _row_nll(error: Array, log_std: Array, power: float, weight: Array | None) -> Array:
    """Return each row's Gaussian NLL for one power, with the best factor c for that power."""
    squared_z = error**2 * np.exp(-2 * power * log_std)
    c_squared = max(float(np.average(squared_z, weights=weight)), _MIN_C_SQUARED)
    return power * log_std + (squared_z / c_squared + math.log(2 * math.pi * c_squared)) / 2
