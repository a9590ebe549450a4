"""A regression's conformal prediction intervals in torch, for export to ONNX.

This repeats the NumPy code of `calibrators/_intervals.py`, with the operations that ONNX has.

A target may have bounds: a price lies between 0 and ∞. A plain interval, mean ± s · std, could
cross one. So each end of the interval is skewed, by treating the target's distance from the bound
on that side as log-normal:

    room = |bound − mean|
    σ² = log(1 + (std / room)²)
    end = mean ± room · (1 − exp(−|s| · σ))

Far from the bound this is the plain mean ± |s| · std. Near it, the end approaches the bound.

The multiplier s comes from split conformal prediction. Each calibration row has a score: the s at
which the end reaches its true target. The rows are divided into bands by their predicted mean, and
each band has a lower and an upper quantile of its scores, with 90% (say) of them in between. A new
row uses the two quantiles of its band as s.
"""

import numpy as np
import torch
from torch import Tensor

from calmix._export.float64 import as_float64, clip
from calmix._utils.arrays import Array
from calmix.calibrators._intervals import MAX_RELATIVE_STD, MIN_RELATIVE_STD
from calmix.calibrators._thresholds import CalibrationStatistics

# ONNX has no log1p or expm1, so below this, two terms of their Taylor series stand in.
_SERIES_LIMIT = 1e-5


def intervals(
    mean: Tensor, std: Tensor, calibration: CalibrationStatistics, coverage: float
) -> list[Tensor]:
    """Return the two ends of each row's interval, as `CalibrationStatistics.intervals` does.

    `calibration` holds what was saved of the calibration set: its scores, bands and bounds.
    """
    bounds = calibration.bounds
    bands = calibration.bands
    score_quantiles = bands.limits(coverage) if bands else None  # (bands, 2): lower and upper.
    if bands is None or score_quantiles is None:
        # No bands were saved, or they have too few rows to give each side its own quantile.
        # The interval is then symmetric: mean ± (one conformal quantile for all rows) · std.
        half_width = as_float64(calibration.conformal(coverage)) * std
        return [clip(mean - half_width, *bounds), clip(mean + half_width, *bounds)]

    # The edges are the predicted means between bands. ONNX has no searchsorted, so a row's band is
    # the number of edges below its mean. An infinite edge keeps the list from being empty.
    edges = as_float64(np.append(bands.edges, np.inf))
    band = (mean[:, None] > edges).long().sum(dim=1)
    bounded_mean = clip(mean, *bounds)
    lower_quantiles, upper_quantiles = score_quantiles.T
    low = _interval_end(lower_quantiles, band, bounded_mean, std, bounds.low, direction=-1.0)
    high = _interval_end(upper_quantiles, band, bounded_mean, std, bounds.high, direction=1.0)
    # `_interval_end` caps std / room. For a mean almost at its bound, that enlarges the room, and
    # the end could pass the bound.
    return [clip(low, *bounds), clip(high, *bounds)]


def _interval_end(
    score_quantiles: Array,
    band: Tensor,
    bounded_mean: Tensor,
    std: Tensor,
    bound: float,
    direction: float,
) -> Tensor:
    """Return one end of each row's interval, by the formula in the module's docstring.

    Args:
        score_quantiles: Each band's quantile on this side, (bands,). Infinity means the bound.
        band: Each row's band, (n,).
        bounded_mean: Each row's predicted mean, clipped to the bounds, (n,).
        std: Each row's predicted standard deviation, (n,).
        bound: The target's bound on this side.
        direction: -1 for the lower end and 1 for the upper. Each quantile has this sign or is 0.
    """
    is_infinite = np.isinf(score_quantiles)
    abs_score = as_float64(np.where(is_infinite, 0, np.abs(score_quantiles)))[band]
    reaches_bound = as_float64(is_infinite.astype(float))[band] > 0

    room = (as_float64(bound) - bounded_mean).abs()
    relative_std = clip(std / room, MIN_RELATIVE_STD, MAX_RELATIVE_STD)
    sigma = _log1p(relative_std * relative_std).sqrt()
    # std / relative_std is the room. For an infinite bound it is huge but finite, because
    # relative_std was clipped above 0. σ is then about relative_std, so distance ≈ |s| · std.
    distance = _one_minus_exp_minus(abs_score * sigma) * std / relative_std
    return torch.where(
        reaches_bound, as_float64(bound), bounded_mean + as_float64(direction) * distance
    )


def _log1p(x: Tensor) -> Tensor:
    """Return log(1 + x) for x ≥ 0, accurately even if x is tiny."""
    return torch.where(x < _SERIES_LIMIT, x - x * x / 2, (1 + x).log())


def _one_minus_exp_minus(x: Tensor) -> Tensor:
    """Return 1 − exp(−x) for x ≥ 0, accurately even if x is tiny."""
    return torch.where(x < _SERIES_LIMIT, x - x * x / 2, 1 - (-x).exp())
