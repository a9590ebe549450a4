"""Metrics of accuracy and calibration, with confidence intervals. Nothing here imports torch.

Classification metrics take `(y, probs)`: class ids (n,), and probabilities (n, K), or (n,) for
class 1. For segmentation or tagging, they also take a label for each pixel or token, (B, ...),
with probabilities (B, K, ...). Regression metrics take `(y, mean, std)`, each (n,); `rmse` and
`mape` need no `std`.

All accept NumPy, torch, pandas and lists, take `sample_weight=`, and sum in float64. Rates and
calibration errors are fractions, and never percentages.
"""

from calmix.metrics._accumulator import Accumulator
from calmix.metrics._binned import adaptive_ece, classwise_ece, ece, mce
from calmix.metrics._curve import ReliabilityCurve, reliability_curve
from calmix.metrics._decomposition import BrierDecomposition, brier_decomposition
from calmix.metrics._estimates import Interval
from calmix.metrics._interval import interval
from calmix.metrics._noise import NoiseFloor, noise_floor
from calmix.metrics._recalibration import calibration_intercept, calibration_slope
from calmix.metrics._regression import coverage, crps, ence, gaussian_nll, mape, rmse, uce
from calmix.metrics._risk import (
    auroc,
    ici,
    net_benefit,
    observed_expected,
)
from calmix.metrics._scores import accuracy, brier, nll
from calmix.metrics._selective import aurc
from calmix.metrics._smooth import smooth_ece

__all__ = [
    "Accumulator",
    "BrierDecomposition",
    "Interval",
    "NoiseFloor",
    "ReliabilityCurve",
    "accuracy",
    "adaptive_ece",
    "aurc",
    "auroc",
    "brier",
    "brier_decomposition",
    "calibration_intercept",
    "calibration_slope",
    "classwise_ece",
    "coverage",
    "crps",
    "ece",
    "ence",
    "gaussian_nll",
    "ici",
    "interval",
    "mape",
    "mce",
    "net_benefit",
    "nll",
    "noise_floor",
    "observed_expected",
    "reliability_curve",
    "rmse",
    "smooth_ece",
    "uce",
]
