"""Each row's loss under a model, beside its loss under the best constant prediction.

skill.py uses these to test whether a model is any better than a constant. That test also needs the
covariance of the predictions with the labels, which is positive if they carry any signal. A useful
model of a rare event can have nearly a constant's loss, and only this tells them apart. All three
are given row by row, so that their means have standard errors.

In the formulas, [·] is 1 if its condition holds and otherwise 0, y is the label, and ŷ the
predicted class. The base rates are the frequencies of the classes among the labels. All means are
weighted by the rows' sample weights, if they have any.

`TopLabels` holds each row's predicted class (`prediction`) and its probability (`confidence`). The
subclass `Probabilities` has those of all classes. `Gaussians` holds a regression's predictions.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.predictions import Gaussians, Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._scores import nll_estimate

# Smaller probabilities are replaced by this, so that the log loss is finite.
_MIN_PROBABILITY = 1e-15


@dataclass(frozen=True, kw_only=True)
class Losses:
    """Three arrays with one value for each row.

    Attributes:
        model: The model's loss.
        constant: The loss of the best constant prediction.
        covariance: The row's term in the covariance of the predictions and the labels. The
            covariance is the mean of these terms. A regression's is divided by the targets'
            variance, so that it does not depend on their units.
    """

    model: Array
    constant: Array
    covariance: Array


def log_losses(rows: Probabilities) -> Losses:
    """Return the log losses of the model's probabilities p, and of predicting the base rates.

    The covariance is Σₖ Cov(pₖ, [y = k]), over the classes k.
    """
    base_rates = _base_rates(rows)
    return Losses(
        model=nll_estimate(rows, _MIN_PROBABILITY).scores,  # −log p of each row's label
        constant=-np.log(base_rates[rows.y]),
        covariance=_probability_covariance(rows, base_rates),
    )


def _probability_covariance(rows: Probabilities, base_rates: Array) -> Array:
    """Return each row's Σₖ (pₖ − mean_probsₖ) ([y = k] − base_ratesₖ).

    It is multiplied out, which needs no further array of the shape (rows, classes):

        p[y] − p · base_rates − mean_probs[y] + mean_probs · base_rates
    """
    # The confidences alone nearly always settle this, and are far quicker to compare.
    predictions_vary = np.ptp(rows.confidence) > 0 or np.ptp(rows.probs, axis=0).any()
    if not predictions_vary:
        return np.zeros(len(rows))  # exactly 0, which the formula would miss by rounding
    dtype = rows.probs.dtype  # Matching it avoids a float64 copy of float32 probabilities.
    weights = rows.weigh(np.ones(len(rows))) / rows.total_weight
    mean_probs = weights.astype(dtype) @ rows.probs
    return (
        rows.true_probability
        - rows.probs @ base_rates.astype(dtype)
        - mean_probs[rows.y]
        + mean_probs @ base_rates
    )


def zero_one_losses(rows: TopLabels) -> Losses:
    """Return the mistakes of the model, and of always predicting the most frequent class.

    The covariance is Σₖ Cov([ŷ = k], [y = k]), over the classes k. If the model always predicts the
    same class, only its confidence can tell rows apart, so it is Cov(confidence, [ŷ = y]) instead.
    """
    base_rates = _base_rates(rows)
    is_wrong = (rows.prediction != rows.y).astype(float)
    predicts_several_classes = np.ptp(rows.prediction) > 0
    if predicts_several_classes:
        covariance = _predicted_class_covariance(rows, base_rates)
    else:
        centred_confidence = rows.confidence - rows.average(rows.confidence)
        centred_correctness = rows.average(is_wrong) - is_wrong
        covariance = centred_correctness * centred_confidence
    return Losses(
        model=is_wrong,
        constant=(rows.y != base_rates.argmax()).astype(float),
        covariance=covariance,
    )


def _predicted_class_covariance(rows: TopLabels, base_rates: Array) -> Array:
    """Return each row's Σₖ ([ŷ = k] − predicted_ratesₖ) ([y = k] − base_ratesₖ), multiplied out."""
    predicted_counts = np.bincount(rows.prediction, weights=rows.weight, minlength=len(base_rates))
    predicted_rates = predicted_counts / rows.total_weight
    is_correct = rows.prediction == rows.y
    return (
        is_correct
        - base_rates[rows.prediction]
        - predicted_rates[rows.y]
        + predicted_rates @ base_rates
    )


def squared_errors(rows: Gaussians) -> Losses:
    """Return the squared errors of the model, and of always predicting the targets' mean."""
    # Only ratios of losses matter, so rescale the values, which keeps squares from overflowing.
    # The floors of 1e-300 and 1e-100 only prevent a division by 0.
    largest_value = max(np.abs(rows.y).max(), np.abs(rows.mean).max(), 1e-300)
    targets = rows.y / largest_value
    predictions = rows.mean / largest_value
    centred_targets = targets - rows.average(targets)
    variance = max(rows.average(centred_targets**2), 1e-100)
    targets_vary = np.ptp(targets) != 0
    return Losses(
        model=(targets - predictions) ** 2,
        constant=centred_targets**2 if targets_vary else np.zeros(len(rows)),
        covariance=centred_targets * (predictions - rows.average(predictions)) / variance,
    )


def _base_rates(rows: TopLabels) -> Array:
    """Return the weighted fraction of the rows that have each class as their label."""
    counts = np.bincount(rows.y, weights=rows.weight, minlength=len(rows.classes))
    return counts / counts.sum()
