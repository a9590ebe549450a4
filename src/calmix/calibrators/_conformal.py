"""Split conformal prediction (Vovk, Gammerman and Shafer 2005).

Each calibration row gets a nonconformity score, which is high if its label is surprising:

    classification: −p(true class)        regression: |y − mean| / std

The threshold for a level is the ⌈(n + 1) · level⌉-th lowest of the n scores. A prediction set or
interval holds every label whose score would be within the threshold. If new rows are exchangeable
with the calibration rows, it holds the true label at least as often as the level says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from calmix._data.predictions import Gaussians, Probabilities
from calmix._data.rows import Rows
from calmix._utils.arrays import Array, ArrayLike, as_std, as_vector
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all
from calmix._utils.notes import suppress_warnings, warn
from calmix._utils.scores import as_probabilities
from calmix._utils.validation import check_fraction
from calmix.calibrators._base import BaseCalibrator

# This keeps rounding error from pushing a whole number of rows up to the next one.
RANK_TOLERANCE = 1e-9


@dataclass(eq=False)
class Conformal(BaseCalibrator):
    """Prediction sets or intervals that hold the true label for at least `level` of new rows.

    The guarantee is an average over new rows that come from the same distribution as the rows in
    `fit`. Those must not have been used to train or calibrate the model.

    Args:
        level: The fraction of new rows whose set or interval should hold the true label.
        by_class: Whether sets keep that level within each true class. Sets that keep it only on
            average can miss a rare class.

    >>> Conformal(level=0.8).fit([0] * 4, [1] * 4, [1, -2, 3, -4]).predict_interval([10], [1])
    array([[ 6., 14.]])
    """

    name = "conformal"
    level: float = 0.9
    by_class: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        check_fraction("level", self.level)

    def fit(self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on rows that were used for nothing else, and return the calibrator.

        Args:
            *arrays: `probs, y` for sets, or `mean, std, y` for intervals.
            sample_weight: Sampling weights, (n,). Only their ratios matter.
        """
        rows: Probabilities | Gaussians
        if len(arrays) == 2:
            probs, y = arrays
            rows = Probabilities.of(y, probs, sample_weight)
        elif len(arrays) == 3:
            mean, std, y = arrays
            rows = Gaussians.of(y, mean, std, sample_weight)
        else:
            raise CalmixError(
                f"Conformal.fit takes (probs, y) or (mean, std, y), not {len(arrays)} arguments."
            )
        if self.by_class:
            if not isinstance(rows, Probabilities):
                raise CalmixError(
                    "by_class is for sets of classes, and this is a regression. Leave it out."
                )
            self.class_scores_, self.class_sizes_ = class_scores(rows)
        self.scores_ = conformal_scores(rows)
        self.n_classes_ = len(rows.classes) if isinstance(rows, Probabilities) else 0
        return self

    def predict_set(self, probs: ArrayLike) -> Array:
        """Return each row's set as booleans (n, K). The most probable class is always in it.

        Args:
            probs: Probabilities (n, K), or (n,) for class 1.
        """
        self._check_fitted()
        probs, prediction, _ = as_probabilities(probs)
        if probs.shape[1] != self.n_classes_:
            fitted_on = f"{self.n_classes_} classes"
            if not self.n_classes_:
                fitted_on = "a regression; call predict_interval"
            raise CalmixError(
                f"probs has {probs.shape[1]} classes, but this Conformal was fitted on {fitted_on}."
            )
        if self.by_class:
            thresholds = class_thresholds(
                self.class_scores_, self.class_sizes_, self.level, range(self.n_classes_)
            )
            return conformal_sets(probs, prediction, thresholds)
        return conformal_sets(probs, prediction, conformal_threshold(self.scores_, self.level))

    def predict_interval(self, mean: ArrayLike, std: ArrayLike) -> Array:
        """Return the low and high end of each row's interval, (n, 2).

        Args:
            mean: The predicted means, (n,).
            std: The predicted standard deviations, (n,).
        """
        self._check_fitted()
        if self.n_classes_:
            raise CalmixError("This Conformal was fitted on class probabilities. Call predict_set.")
        mean = as_vector(mean, "mean")
        half_width = conformal_threshold(self.scores_, self.level) * as_std(std, len(mean))
        return np.stack([mean - half_width, mean + half_width], axis=1)


def conformal_scores(rows: Probabilities | Gaussians) -> Array:
    """Return the sorted nonconformity scores of a calibration set."""
    scores = -rows.true_probability if isinstance(rows, Probabilities) else np.abs(rows.z)
    return effective_sample(scores, rows)


def class_scores(rows: Probabilities) -> tuple[Array, Array]:
    """Return each true class's sorted scores, end to end, and how many scores each class has."""
    # A set always holds the predicted class, so a correct row gets the lowest possible score.
    scores = np.where(rows.prediction == rows.y, -1, -rows.true_probability)
    weighted_rows = np.flatnonzero(rows.weigh(np.ones(len(rows))))
    labels = rows.y[weighted_rows]
    in_class_order = weighted_rows[np.argsort(labels, kind="stable")]
    indices_by_class = split_by_sizes(
        in_class_order, np.bincount(labels, minlength=len(rows.classes))
    )
    weights_and_clusters = Rows(**rows.metadata())  # Indexing these copies no probabilities.
    samples = []
    for indices in indices_by_class:
        sample = scores[indices]
        if len(indices):
            sample = effective_sample(sample, weights_and_clusters[indices])
        samples.append(sample)
    return np.concatenate(samples), np.array([len(sample) for sample in samples], np.int64)


def split_by_sizes(values: Array, sizes: Array) -> list[Array]:
    """Split an array into consecutive parts of the given sizes."""
    return np.split(values, np.cumsum(sizes)[:-1])


def effective_sample(scores: Array, rows: Rows) -> Array:
    """Return sorted scores that stand for independent rows of equal weight.

    With weights or clusters, these are evenly spaced weighted quantiles of the scores, one for
    each row of the effective sample size.
    """
    if rows.is_simple_sample:
        return np.sort(scores)
    order = np.argsort(scores)
    sorted_scores = scores[order]
    ranks = np.searchsorted(sorted_scores, scores)
    # The ranks show how alike the scores are within clusters, whatever their distribution.
    n_effective = max(1, int(rows.effective_size(ranks) + 1e-6))
    cumulative_weight = np.cumsum(rows.weigh(np.ones(len(scores)))[order])
    # The last factor keeps rounding from moving a quantile to the next score, or past the end.
    targets = np.arange(1, n_effective + 1) / n_effective * cumulative_weight[-1] * (1 - 1e-12)
    return sorted_scores[np.searchsorted(cumulative_weight, targets)]


def conformal_threshold(sorted_scores: Array, level: float) -> float:
    """Return the ⌈(n + 1) · level⌉-th lowest score, or warn and return infinity if n is too low."""
    n_scores = len(sorted_scores)
    rank = max(1, math.ceil((n_scores + 1) * level - RANK_TOLERANCE))
    if rank > n_scores:
        warn(
            f"A level of {level} takes at least {_min_rows(level):,} independent calibration rows, "
            f"but there are {n_scores:,}, so nothing can be ruled out. Choose a lower level."
        )
        return math.inf
    return float(sorted_scores[rank - 1])


def class_thresholds(scores: Array, sizes: Array, level: float, classes: Sequence[object]) -> Array:
    """Return each class's own threshold, from what `class_scores` returned."""
    with suppress_warnings():  # One warning below names all the classes with too few rows.
        thresholds = [conformal_threshold(part, level) for part in split_by_sizes(scores, sizes)]
    too_rare = [classes[k] for k, threshold in enumerate(thresholds) if math.isinf(threshold)]
    if too_rare:
        warn(
            f"A level of {level} takes at least {_min_rows(level):,} independent calibration rows "
            f"of a class, so every set holds {quote_all(too_rare)}. "
            "Choose a lower level, or fit on more rows."
        )
    return np.array(thresholds)


def _min_rows(level: float) -> int:
    """Return the least n for which ⌈(n + 1) · level⌉ is at most n."""
    return math.ceil(level / (1 - level) - RANK_TOLERANCE)


def conformal_sets(probs: Array, prediction: Array, threshold: Array | float) -> Array:
    """Return a mask (n, K) of the predicted class and those whose score is within the threshold."""
    members = probs >= -np.asarray(threshold, np.float64)
    members[np.arange(len(probs)), prediction] = True
    return members
