"""Metrics that score each row on its own."""

import numpy as np

from calmix._arrays import ArrayLike, log
from calmix.metrics._estimates import Mean, Share
from calmix.metrics._interval import estimated_by
from calmix.metrics._rows import Classified

# What reports and calibrators put in place of a probability of exactly 0 on the true class.
ZERO_STAND_IN = 1e-15


def accuracy_estimate(rows: Classified) -> Share:
    return Share(rows.prediction == rows.y, rows.weight)


def nll_estimate(rows: Classified, zero: float = 0.0) -> Mean:
    probability = rows.true_probability
    return Mean(0.0 - log(np.where(probability == 0, zero, probability)), rows.weight, least=0)


def brier_estimate(rows: Classified, normalize: bool = False) -> Mean:
    squares = np.einsum("ij,ij->i", rows.probs, rows.probs, dtype=np.float64)
    scores = squares - 2 * rows.probs[np.arange(len(rows)), rows.y] + 1
    return Mean(scores / rows.classes if normalize else scores, rows.weight, least=0)


@estimated_by(Classified.of, accuracy_estimate)
def accuracy(y: ArrayLike, probs: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose most probable class is the true one. A tie goes to the lower class id.

    >>> accuracy([0, 1, 1, 1], [0.2, 0.9, 0.6, 0.4])
    0.75
    """
    return accuracy_estimate(Classified.of(y, probs, sample_weight)).value


@estimated_by(Classified.of, nll_estimate)
def nll(y: ArrayLike, probs: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Negative log-likelihood: the mean of -log p(true class). A probability of exactly 0 makes it infinite.

    >>> round(nll([0], [[0.5, 0.5]]), 4)
    0.6931
    """
    return nll_estimate(Classified.of(y, probs, sample_weight)).value


@estimated_by(Classified.of, brier_estimate)
def brier(y: ArrayLike, probs: ArrayLike, *, normalize: bool = False, sample_weight: ArrayLike | None = None) -> float:
    """The mean over rows of the squared distance to the one-hot truth; `normalize` divides by the class count.

    With two classes, `normalize=True` gives the familiar mean of (p - y)².

    >>> round(brier([1], [0.4], normalize=True), 4)
    0.36
    """
    return brier_estimate(Classified.of(y, probs, sample_weight), normalize).value
