"""An out-of-distribution (OOD) score for embeddings, and the threshold above which it flags.

The score has up to three terms:

- The Mahalanobis distance from the embedding, scaled to unit length, to the nearest class mean
  (Mahalanobis++; Müller and Hein 2025, arXiv 2505.18032). It finds inputs that look unfamiliar.
- The same distance for statistics of a network's earlier layers, as in Lee et al. (2018), and of
  the image's sharpness. It finds noise, blur and unfamiliar textures, which the last layer has
  learned to ignore.
- The largest logit, negated. It finds inputs that look familiar but fit no class.

Each term, with a distance d as log(1 + d), is standardised on held-out examples. The score is a
weighted sum of softplus(term) = log(1 + exp(term)). That is near 0 for a low term, so that high
confidence cannot cancel a large distance.

Only the class means and their covariance are kept, so a saved score holds no example. This module
fits them, for `calmix train` and for `calmix.nn.Calibrated`, which applies them in torch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from calmix._data.rows import MIN_POOLED_ROWS, Rows
from calmix._utils.arrays import Array
from calmix.calibrators._conformal import effective_sample

# The fraction of in-distribution inputs that are flagged.
FALSE_ALARM_RATE = 0.01
# The next three values were chosen on photos of clothing against noise and CIFAR-100, and on the
# training texts of banking77 against unseen intents and TREC.
# This fraction of the mean variance is added to each feature's, before features are scaled by it.
_VARIANCE_FLOOR = 0.1
# The covariance of the scaled features gets this multiple of its mean variance on its diagonal.
_SHRINKAGE = 1.0
# The usual weight of the largest logit in the score. Each distance has a weight of 1.
_LOGIT_WEIGHT = 0.5
# Without earlier layers, the logit's weight grows with the number of classes, up to a limit. Both
# were chosen on the training texts of 8, 25 and 60 of banking77's intents, against the other
# intents and TREC.
_LOGIT_WEIGHT_PER_CLASS = 0.05
_MAX_LOGIT_WEIGHT = 3.0
# The least length, variance or standard deviation that anything is divided by.
TINY = 1e-12


class ClassGaussians(NamedTuple):
    """A Gaussian for each class, with a shared covariance, of embeddings scaled to unit length.

    Attributes:
        centre: The mean of all embeddings, (width,).
        whitening: The map from a centred embedding to independent unit scales, (width, width).
        means: The class means after centring and whitening, (classes, width).
    """

    centre: Array
    whitening: Array
    means: Array

    def distances(self, embeddings: Array) -> Array:
        """Return the Mahalanobis distance from each embedding to the nearest class mean."""
        points = (to_unit_length(embeddings.astype(float)) - self.centre) @ self.whitening
        # |x − m|² = |x|² − 2 x·m + |m|², whose first term is the same for every mean m.
        nearest = (np.square(self.means).sum(axis=1) - 2 * points @ self.means.T).argmin(axis=1)
        return np.linalg.norm(points - self.means[nearest], axis=1)


class EmbeddingMoments:
    """Running sums from which `ClassGaussians` are fitted. Their size depends on no row count."""

    def __init__(self, width: int, n_classes: int) -> None:
        self._counts = np.zeros(n_classes)
        self._sums = np.zeros((n_classes, width))
        self._products = np.zeros((width, width))

    def add(self, embeddings: Array, classes: Array) -> Self:
        """Add embeddings (n, width) with their class ids (n,), and return the sums."""
        points = to_unit_length(embeddings.astype(float))
        np.add.at(self._counts, classes, 1)
        np.add.at(self._sums, classes, points)
        self._products += points.T @ points
        return self

    def fit(self) -> ClassGaussians:
        """Return the class means and their shared covariance, shrunk toward its diagonal."""
        # The mean of a class with very few examples would reveal them, so such classes are merged.
        is_common = self._counts >= MIN_POOLED_ROWS
        counts = np.append(self._counts[is_common], self._counts[~is_common].sum())
        sums = np.vstack([self._sums[is_common], self._sums[~is_common].sum(axis=0)])
        means = sums / counts.clip(1)[:, None]

        n_rows = counts.sum()
        covariance = (self._products - sums.T @ means) / n_rows
        feature_variances = covariance.diagonal().clip(TINY)
        stds = np.sqrt(feature_variances + _VARIANCE_FLOOR * feature_variances.mean())
        variances, directions = np.linalg.eigh(covariance / np.outer(stds, stds))
        variances = variances.clip(0) + _SHRINKAGE * max(variances.mean(), TINY)
        whitening = directions / np.sqrt(variances) / stds[:, None]

        centre = sums.sum(axis=0) / n_rows
        is_kept = counts >= min(MIN_POOLED_ROWS, counts.max())
        whitened_means = (means[is_kept] - centre) @ whitening
        arrays = (centre, whitening, whitened_means)
        return ClassGaussians(*(np.ascontiguousarray(array, np.float32) for array in arrays))


class ScoreScale(NamedTuple):
    """How the terms are added up to a score, and the highest score that is not flagged."""

    term_means: Array
    term_stds: Array
    term_weights: Array
    threshold: float = math.inf

    @classmethod
    def fit(cls, terms: Array, n_distances: int, n_classes: int, rows: Rows) -> "ScoreScale":
        """Fit to the `score_terms` of held-out rows, of which the first are `n_distances`."""
        stds = terms.std(axis=0)
        is_distance = np.arange(terms.shape[1]) < n_distances
        weights = np.where(is_distance, 1.0, _logit_weight(n_distances, n_classes))
        scale = cls(terms.mean(axis=0), np.where(stds > TINY, stds, 1), weights)
        return scale._replace(threshold=outlier_threshold(scale.scores(terms), rows))

    def scores(self, terms: Array) -> Array:
        """Return the score of each row of `score_terms`."""
        standardised = (terms - self.term_means) / self.term_stds
        return np.logaddexp(0, standardised) @ self.term_weights


def _logit_weight(n_distances: int, n_classes: int) -> float:
    """Return the weight of the largest logit.

    Among many classes, an unseen one tends to lie between those that are known, where it has an
    ordinary distance and a low logit. For images, a larger weight hid what the earlier layers find.
    """
    has_earlier_layers = n_distances > 1
    if has_earlier_layers:
        return _LOGIT_WEIGHT
    return float(np.clip(_LOGIT_WEIGHT_PER_CLASS * n_classes, _LOGIT_WEIGHT, _MAX_LOGIT_WEIGHT))


def score_terms(distances: Sequence[Array], logits: Array | None) -> Array:
    """Return a column for each of the distances (n,), and then one for any logits (n, K)."""
    terms = [np.log1p(distance) for distance in distances]
    if logits is not None:
        terms.append(-logits.max(axis=1))
    return np.column_stack(terms)


def join_layers(layers: Sequence[Array]) -> Array:
    """Join statistics (n, width) of several layers, each scaled to unit length to count alike."""
    return np.hstack([to_unit_length(layer) for layer in layers])


def outlier_threshold(scores: Array, rows: Rows) -> float:
    """Return the conformal quantile of held-out scores, above which an input is flagged.

    Of n scores, it is the ⌈(n + 1)(1 − false-alarm rate)⌉-th smallest. With fewer than 99 scores,
    that rank exceeds n, so the largest score is used, and more than 1% of rows are flagged.
    """
    # This sorts the scores. If weights or clusters make 1,000 rows worth only 400 independent ones,
    # it returns 400 weighted quantiles of the scores instead.
    sorted_scores = effective_sample(scores, rows)
    n_scores = len(sorted_scores)
    rank = min(n_scores, math.ceil((n_scores + 1) * (1 - FALSE_ALARM_RATE)))
    # Raise the threshold slightly, so that a rounding error alone cannot push a score over it.
    return float(sorted_scores[rank - 1]) * (1 + 1e-6) + 1e-5


def to_unit_length(points: Array) -> Array:
    """Scale each point to length 1. A point at the origin stays there."""
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(TINY)
