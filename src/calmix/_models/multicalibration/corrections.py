"""How the trees of multicalibration adjust each form of predictions, and the loss they minimise.

Multicalibration fits boosted trees that correct calibrated predictions within subgroups. The trees'
summed outputs are called *adjustments*. They have the shape (rows, outputs), and zeros leave the
predictions as they are. One row's adjustments are written a₀, a₁ and so on.

A `Correction` wraps the predictions to be adjusted and, when fitting, their true labels. Fitting
the trees uses its `loss`, the negative log-likelihood (NLL), and predicting uses its `adjust`.
`correction_of` chooses the class that suits the predictions:

- `RiskCorrection` shifts log-odds, for binary and multi-label classifiers.
- `ClassCorrection` applies a temperature and biases, for more than two classes.
- `NormalCorrection` shifts a regression's mean and scales its std.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calmix._data.predictions import Gaussians, MultiLabel, Predictions, Probabilities
from calmix._utils.arrays import Array
from calmix._utils.scores import log_probabilities, softmax
from calmix.calibrators._log_odds import log_odds

# With up to this many classes, each has its own bias, and the trees can split on its log-odds. For
# a multi-label model, the trees can split on the log-odds of this many labels.
MAX_SEPARATE_CLASSES = 20
# Log-odds are clipped to this size, so that a probability of 0 or 1 leaves the loss finite.
MAX_LOG_ODDS = 30.0


class Loss(NamedTuple):
    """The NLL and its derivatives in the adjustments.

    Attributes:
        nll: Each row's NLL, up to a constant.
        gradient: Its first derivatives, (rows, outputs).
        hessian: Its expected second derivatives (the diagonal of the Fisher information).
    """

    nll: Array
    gradient: Array
    hessian: Array


class Correction(ABC):
    """The way to adjust one form of predictions, which are already calibrated overall."""

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of adjustments for each row."""

    @abstractmethod
    def tree_inputs(self) -> Array:
        """Return the predicted values on which the trees may split, (rows, columns)."""

    @abstractmethod
    def adjust(self, adjustments: Array) -> Array:
        """Return the adjusted probabilities or, for a regression, the columns [mean, std]."""

    @abstractmethod
    def loss(self, adjustments: Array) -> Loss:
        """Return the loss of the adjusted predictions."""


@dataclass(frozen=True)
class RiskCorrection(Correction):
    """A correction that adds to the log-odds of one or more yes-or-no events.

    For a binary classifier, the event is the second class. For a model that gives only an answer
    and a confidence, it is that the answer is correct. A multi-label model has one for each label.
    """

    predictions: Predictions

    @cached_property
    def _log_odds(self) -> Array:
        """The unadjusted log-odds: (rows, labels) if multi-label, and otherwise (rows, 1)."""
        logits = self.predictions.scores("logits").astype(float)
        if isinstance(self.predictions, MultiLabel):
            return logits  # Each label's logit already is its log-odds.
        return log_odds(logits)

    @cached_property
    def _outcomes(self) -> Array:
        """The outcomes as 0 or 1, with NaN where a label is unknown."""
        _, outcomes = self.predictions.fit_arguments("probs")  # The (X, y) of a calibrator's `fit`.
        return outcomes.reshape(len(self.predictions), -1).astype(float)

    @property
    def n_outputs(self) -> int:
        return self._log_odds.shape[1]

    def tree_inputs(self) -> Array:
        # The trees see the log-odds of only the first few labels, but adjust every label.
        return self._log_odds[:, :MAX_SEPARATE_CLASSES].clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)

    def adjust(self, adjustments: Array) -> Array:
        from scipy.special import expit

        adjusted = self._log_odds + adjustments
        if isinstance(self.predictions, MultiLabel):
            return expit(adjusted)
        # The two columns are the probabilities of no and yes.
        return expit(np.hstack([-adjusted, adjusted]))

    def loss(self, adjustments: Array) -> Loss:
        """Return the logistic loss, summed over the labels that are known."""
        adjusted = self._log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS) + adjustments
        risk = 1 / (1 + np.exp(-adjusted))
        is_known = ~np.isnan(self._outcomes)
        nll = np.logaddexp(0, adjusted) - self._outcomes * adjusted
        return Loss(
            nll=np.where(is_known, nll, 0).sum(axis=1),
            gradient=np.where(is_known, risk - self._outcomes, 0),
            hessian=np.where(is_known, risk * (1 - risk), 0),
        )


@dataclass(frozen=True)
class ClassCorrection(Correction):
    """A temperature and class biases, for a classifier with K > 2 classes.

    The probabilities p become softmax(exp(a₀) · log p + (a₁, ..., a_K)). So exp(a₀) is the inverse
    of a temperature, and a₀ > 0 makes a prediction more confident. With more than
    `MAX_SEPARATE_CLASSES` classes there are no biases, and a₀ is the only adjustment.
    """

    predictions: Probabilities

    @cached_property
    def _log_probs(self) -> Array:
        return log_probabilities(self.predictions.probs.astype(float))

    @property
    def _n_biases(self) -> int:
        n_classes = self._log_probs.shape[1]
        return n_classes if n_classes <= MAX_SEPARATE_CLASSES else 0

    @property
    def n_outputs(self) -> int:
        return 1 + self._n_biases

    def tree_inputs(self) -> Array:
        """Return the top class's log-odds, and then those of each class that has a bias."""
        by_class = log_odds(self._log_probs).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        top_class = by_class.max(axis=1, keepdims=True)
        return np.hstack([top_class, by_class[:, : self._n_biases]])

    def adjust(self, adjustments: Array) -> Array:
        scaled = self._apply_temperature(self._log_probs, adjustments)
        return softmax(self._add_biases(scaled, adjustments))

    def loss(self, adjustments: Array) -> Loss:
        """Return the cross-entropy."""
        scaled = self._apply_temperature(self._log_probs.clip(min=-MAX_LOG_ODDS), adjustments)
        probs = softmax(self._add_biases(scaled, adjustments))
        at_label = (np.arange(len(probs)), self.predictions.y)  # Indexes each row's true class.

        # For a₀, the gradient is the mean of `scaled` minus its value at the label, and the Hessian
        # is its variance. The mean and the variance are over the classes, weighted by `probs`.
        mean = (probs * scaled).sum(axis=1)
        temperature_gradient = mean - scaled[at_label]
        temperature_hessian = (probs * (scaled - mean[:, None]) ** 2).sum(axis=1)

        # For a class's bias, the gradient is p − 1 if the class is the label, and otherwise p. The
        # Hessian is p (1 − p).
        residuals = probs.copy()
        residuals[at_label] -= 1
        bias_gradients = residuals[:, : self._n_biases]
        probs_with_bias = probs[:, : self._n_biases]  # All the classes, or none.
        bias_hessians = probs_with_bias * (1 - probs_with_bias)
        return Loss(
            nll=-np.log(probs[at_label].clip(min=1e-300)),
            gradient=np.column_stack([temperature_gradient, bias_gradients]),
            hessian=np.column_stack([temperature_hessian, bias_hessians]),
        )

    def _apply_temperature(self, log_probs: Array, adjustments: Array) -> Array:
        """Multiply each row's log-probabilities by exp(a₀)."""
        return log_probs * np.exp(adjustments[:, :1])

    def _add_biases(self, scaled: Array, adjustments: Array) -> Array:
        """Add (a₁, ..., a_K) to the scaled log-probabilities, if the classes have biases."""
        return scaled + adjustments[:, 1:] if self._n_biases else scaled


@dataclass(frozen=True)
class NormalCorrection(Correction):
    """A shift and a scale for a regression: the mean + a₀ · std, and the std · exp(a₁)."""

    predictions: Gaussians

    @property
    def n_outputs(self) -> int:
        return 2

    def tree_inputs(self) -> Array:
        return np.column_stack([self.predictions.mean, self.predictions.std])

    def adjust(self, adjustments: Array) -> Array:
        shift, log_scale = adjustments.T
        mean = self.predictions.mean + self.predictions.std * shift
        return np.column_stack([mean, self.predictions.std * np.exp(log_scale)])

    def loss(self, adjustments: Array) -> Loss:
        """Return the Gaussian NLL. The derivatives have a column for a₀, and then one for a₁."""
        shift, log_scale = adjustments.T
        inverse_scale = np.exp(-log_scale)
        # `predictions.z` is (target − mean) / std before the adjustment, and `z` is that after it.
        z = (self.predictions.z - shift) * inverse_scale
        return Loss(
            nll=log_scale + z**2 / 2,
            gradient=np.column_stack([-z * inverse_scale, 1 - z**2]),
            hessian=np.column_stack([inverse_scale**2, np.full(len(z), 2.0)]),
        )


def correction_of(predictions: Predictions) -> Correction:
    """Return the correction that suits this form of predictions."""
    if isinstance(predictions, Gaussians):
        return NormalCorrection(predictions)
    if isinstance(predictions, Probabilities) and len(predictions.classes) > 2:
        return ClassCorrection(predictions)
    return RiskCorrection(predictions)
