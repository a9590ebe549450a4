"""Isotonic regression for calibration (Zadrozny and Elkan 2002).

For each class, the fit is the non-decreasing function of its probability that has the least
squared error against the outcome "the label is this class". The function is a staircase. Only the
two ends of each step are kept, and new probabilities are interpolated between them.
"""

from itertools import pairwise

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.scores import softmax
from calmix.calibrators._base import Calibrator, shrink_toward_uniform
from calmix.calibrators._log_odds import one_vs_rest_classes
from calmix.calibrators._score_counts import count_by_score
from calmix.calibrators._stages import IsotonicStage, Stage


class Isotonic(Calibrator):
    """The best non-decreasing map from probability to frequency (Zadrozny and Elkan 2002).

    It needs many rows. With more than two classes, each is fitted against the rest. One pseudo-row
    with the opposite outcome is added at each end, so that a step of a few rows does not claim near
    certainty.

    After `fit`, `knots_` is (2, corners): the probability at each corner of the staircases, and the
    calibrated value there. All classes' corners are stored end to end, and `starts_` has the column
    at which each class begins. `rows_` is the effective sample size, which sets the smoothing.

    Args:
        inputs: Whether the scores are "probs" or "logits". It is never guessed.

    >>> Isotonic().fit([0.1] * 9 + [0.9] * 9, [0] * 9 + [1] * 9).predict_proba([0.95]).round(1)
    array([[0.1, 0.9]])
    """

    name = "isotonic"

    def _fit(self, logits: Array, y: Array, weight: Array | None = None) -> None:
        """Fit a curve for each class against the rest."""
        probs = softmax(logits)
        n_classes = probs.shape[1]
        # `fit` scales any weights so that they sum to the effective sample size.
        self.rows_ = len(y) if weight is None else float(weight.sum())
        if weight is None:
            weight = np.ones(len(y))
        curves = [
            _fit_curve(probs[:, k], y == k, weight, n_classes)
            for k in one_vs_rest_classes(n_classes)
        ]
        self.knots_ = np.hstack(curves)
        self.starts_ = np.cumsum([0] + [curve.shape[1] for curve in curves], dtype=np.int64)

    def _predict(self, logits: Array) -> Array:
        probs = softmax(logits)
        n_classes = probs.shape[1]
        for k, (knots, values) in zip(one_vs_rest_classes(n_classes), self._curves(), strict=True):
            probs[:, k] = _interpolate(probs[:, k], knots, values)
        if n_classes == 2:
            probs[:, 0] = 1 - probs[:, 1]
        probs[~probs.any(axis=1)] = 1  # If every curve gives 0, the classes are equally likely.
        return shrink_toward_uniform(probs / probs.sum(axis=1, keepdims=True), self.rows_)

    def _stages(self) -> list[Stage]:
        """Return the curves for torch, padded to one length by repeating their last corners.

        The length is a power of two, so that a binary search can take a fixed number of steps.
        """
        longest = int(np.diff(self.starts_).max())
        length = 2 ** longest.bit_length()
        padded = [
            np.pad(curve, ((0, 0), (0, length - curve.shape[1])), mode="edge")
            for curve in self._curves()
        ]
        knots, values = np.stack(padded, axis=2)
        return [IsotonicStage(knots, values, self.rows_)]

    def _curves(self) -> list[Array]:
        """Return each curve as (2, corners): its knots, and the values there."""
        return [self.knots_[:, start:stop] for start, stop in pairwise(self.starts_)]


def _fit_curve(probs: Array, is_event: Array, weight: Array, n_classes: int) -> Array:
    """Return the corners of the fitted staircase as (2, corners): the knots, and their values."""
    from scipy.optimize import isotonic_regression

    # One pseudo-event is added at the lowest probability, and one non-event at the highest. The
    # event's weight is divided among the classes, or many rare classes would each gain too much.
    pseudo_event_weight = _mean_weight(weight[is_event]) / (n_classes - 1)
    pseudo_non_event_weight = _mean_weight(weight[~is_event])
    knots, total_weight, event_weight = count_by_score(
        np.append(probs, [probs.min(), probs.max()]),
        np.append(is_event, [1, 0]),
        np.append(weight, [pseudo_event_weight, pseudo_non_event_weight]),
    )
    values = isotonic_regression(event_weight / total_weight, weights=total_weight).x
    rises = np.diff(values) > 0
    starts_step = np.append(True, rises)
    ends_step = np.append(rises, True)
    is_corner = starts_step | ends_step
    return np.stack([knots[is_corner], values[is_corner]])


def _mean_weight(weight: Array) -> float:
    return weight.mean() if len(weight) else 1.0


def _interpolate(probs: Array, knots: Array, values: Array) -> Array:
    """Interpolate linearly, by the fraction of the way from one knot to the next.

    `np.interp` computes slopes, which overflow between knots such as 0 and 1e-320.
    """
    probs = np.clip(probs, knots[0], knots[-1])
    left = np.searchsorted(knots, probs, side="right") - 1
    right = np.minimum(left + 1, len(knots) - 1)
    width = np.where(right > left, knots[right] - knots[left], 1)
    fraction = (probs - knots[left]) / width
    return values[left] + fraction * (values[right] - values[left])
