"""The Brier score split into what a calibrator can remove and what it cannot.

This is the CORP decomposition (Dimitriadis, Gneiting and Jordan 2021). It compares three Brier
scores: those of the forecasts, of their isotonic recalibration, and of the base rate alone.
"""

from typing import NamedTuple

import numpy as np

from calmix._data.bands import Cuts
from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._utils.arrays import Array, ArrayLike


class BrierDecomposition(NamedTuple):
    """The parts of the Brier score: `brier` equals `uncertainty - resolution + reliability`.

    Args:
        uncertainty: The score of always forecasting the class frequencies.
        resolution: How much lower the score of the recalibrated forecasts is than `uncertainty`.
        reliability: How much miscalibration adds to the score of the recalibrated forecasts.
    """

    uncertainty: float
    resolution: float
    reliability: float


def _pool_at_events(events: BinaryForecasts) -> tuple[Array, Array]:
    """Pool the sorted rows, and return the total weight and the events' weight in each pool.

    An isotonic fit can step up only at a probability at which an event occurred. So starting a
    pool at each such probability leaves the fit as it is, with far fewer points.
    """
    sorted_rows = events.sorted_rows
    event_weight = None if events.weight is None else events.weight.compress(events.y)
    sorted_events = Cuts.of(events.probability.compress(events.y), event_weight)
    first_tied_row = np.searchsorted(sorted_rows.ordered, sorted_events.ordered)
    starts = np.append(0, first_tied_row)  # The first pool holds the rows below every event.
    is_new_pool = np.diff(starts, prepend=-1) > 0
    pool_of_event = np.cumsum(is_new_pool)[1:] - 1
    weight = np.add.reduceat(sorted_rows.weight, starts[is_new_pool], dtype=np.float64)
    event_weight = np.bincount(pool_of_event, sorted_events.weight, len(weight))
    return weight[weight > 0], event_weight[weight > 0]


def decompose(events: BinaryForecasts) -> BrierDecomposition:
    """Decompose the Brier score of one event's forecasts."""
    from scipy.optimize import isotonic_regression

    weight, event_weight = _pool_at_events(events)
    fitted = isotonic_regression(event_weight / weight, weights=weight).x
    base_rate = events.average(events.y)
    uncertainty = base_rate * (1 - base_rate)
    score = events.average(events.residual**2)
    # Each step of an isotonic fit is its rows' own frequency f, so their Brier score is f(1 - f).
    recalibrated_score = np.average(fitted * (1 - fitted), weights=weight)
    return BrierDecomposition(
        uncertainty=float(uncertainty),
        resolution=float(max(uncertainty - recalibrated_score, 0)),
        reliability=float(max(score - recalibrated_score, 0)),
    )


def decompose_classes(rows: Probabilities, normalize: bool = False) -> BrierDecomposition:
    """Sum the decompositions of all classes, or average them if `normalize` is set."""
    n_classes = len(rows.classes)
    if n_classes == 2 and np.abs(rows.probs @ np.ones(2) - 1).max() < 1e-12:
        parts = 2 * np.array(decompose(rows.events(positive=1)))  # Both classes have equal parts.
    else:
        parts = np.sum([decompose(rows.events(k)) for k in range(n_classes)], axis=0)
    if normalize:
        parts = parts / n_classes
    return BrierDecomposition(*parts.tolist())


def brier_decomposition(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    normalize: bool = False,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> BrierDecomposition:
    """Split the Brier score exactly into uncertainty, resolution and reliability.

    This is the CORP decomposition (Dimitriadis, Gneiting and Jordan 2021), with an isotonic fit for
    each class.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        normalize: Whether to divide by the number of classes.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> brier_decomposition([0, 1], [0.25, 0.75], normalize=True)
    BrierDecomposition(uncertainty=0.25, resolution=0.25, reliability=0.0625)
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return decompose_classes(rows, normalize)
