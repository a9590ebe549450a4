"""The noise floor: the expected calibration error (ECE) that chance alone produces.

On a finite sample, even a perfectly calibrated model has an ECE above 0. Its distribution is
simulated by drawing outcomes from the model's own probabilities.
"""

from typing import NamedTuple

import numpy as np

from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._utils.arrays import Array, ArrayLike
from calmix.metrics._binned import Bins, bin_index, equal_width_estimate
from calmix.metrics._estimates import MONTE_CARLO_DRAWS

# Each of the ECE's bins is divided until there are about this many in all. The rows of such a fine
# bin have nearly equal probabilities, so they can be drawn as one binomial.
_FINE_BINS = 240


class NoiseFloor(NamedTuple):
    """The ECE that a perfectly calibrated model with the same confidences would show.

    Args:
        value: The mean of the simulated ECEs.
        high: Their 95th percentile.
        p_value: The fraction of them that reach the measured ECE.
    """

    value: float
    high: float
    p_value: float


def calibrated_draws(bins: Bins, draws: int, seed: int) -> tuple[Array, Array]:
    """Simulate the frequencies that the bins would show if their forecasts were calibrated.

    Each bin is drawn as one binomial, so the cost does not grow with the number of rows. The
    binomial has the bin's effective sample size, which allows for weights and clusters.

    Returns:
        The indices of the bins that are not empty, and their frequencies (draws, bins).
    """
    filled = np.flatnonzero(bins.count)
    effective_size = bins.effective_count[filled]
    probability = np.minimum(bins.confidence[filled], 1)
    trials = np.rint(effective_size).clip(min=1).astype(np.int64)
    # NumPy sets a binomial up again whenever its parameters change, so bins are the outer axis.
    rng = np.random.default_rng(seed)
    hits = rng.binomial(trials[:, None], probability[:, None], (len(filled), draws)).T
    # Rescaling the noise undoes the rounding of the effective size to whole trials.
    noise = (hits / trials - probability) * np.sqrt(trials / effective_size)
    return filled, probability + noise


def simulate_noise_floor(events: BinaryForecasts, bins: int, seed: int = 0) -> NoiseFloor:
    """Simulate the ECE of a calibrated model with these forecasts."""
    measured = equal_width_estimate(events, bins).value
    parts_per_bin = max(1, _FINE_BINS // bins)
    size = bins * parts_per_bin
    fine = Bins(events, bin_index(events.probability, size), size)
    filled, frequency = calibrated_draws(fine, MONTE_CARLO_DRAWS, seed)
    fine_gaps = (frequency - fine.confidence[filled]) * fine.count[filled] / fine.count.sum()

    # The fine bins' signed gaps are summed within each of the ECE's own bins.
    _, bin_starts = np.unique(filled // parts_per_bin, return_index=True)
    simulated = np.abs(np.add.reduceat(fine_gaps, bin_starts, axis=1)).sum(axis=1)
    p_value = (1 + np.count_nonzero(simulated >= measured - 1e-12)) / (1 + MONTE_CARLO_DRAWS)
    return NoiseFloor(float(simulated.mean()), float(np.quantile(simulated, 0.95)), float(p_value))


def noise_floor(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    seed: int = 0,
    clusters: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> NoiseFloor:
    """Compute the ECE that chance alone would give a calibrated model, and test calibration.

    Outcomes are drawn 2,000 times from the model's own confidences, so the p-value is never below
    1/2001.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        bins: How many bins to use.
        positive: The index of a class, to measure its probability and not the top class's.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        seed: The seed of the random draws.
        clusters: Cluster ids, (n,). Rows that share an id are not independent.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> noise_floor([1] * 10 + [0] * 10, [0.99] * 20).p_value < 0.001
    True
    """
    rows = Probabilities.of(y, probs, sample_weight, clusters, ignore_index, class_dim)
    return simulate_noise_floor(rows.events(positive), bins, seed)
