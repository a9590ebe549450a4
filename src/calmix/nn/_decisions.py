"""Prediction sets and abstention in torch, at any level that is asked for after fitting.

The thresholds are those of `calmix.calibrators._thresholds`, as for a model that calmix trained.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from calmix._data.predictions import Predictions, Probabilities
from calmix._utils.arrays import Array
from calmix._utils.files import Tensors
from calmix._utils.validation import check_fraction
from calmix.calibrators import Auto, Calibrator
from calmix.calibrators._auto import MIN_ROWS
from calmix.calibrators._out_of_fold import fold_masks, predict_out_of_fold, refit_choice
from calmix.calibrators._thresholds import CalibrationStatistics, RiskCurve
from calmix.nn._buffers import FittedBuffers, required_arrays
from calmix.nn._collect import Collected

# The statistics come from a sample of at most this many rows, which bounds their size and the time
# to cross-validate. A coverage of 90% then has a standard error of 0.1 points.
_MAX_ROWS = 100_000
# A probability that equals a set's threshold belongs in the set. float32 logits vary by about this
# fraction between batch sizes and devices, which must not push it out.
_ROUNDING = 1e-6
# The thresholds of this many levels, and of as many error rates, are remembered.
_MAX_REMEMBERED = 16


class Prediction(NamedTuple):
    """The result of `Calibrated.predict`: tensors on the model's device, or None.

    The shapes are for B examples and K classes. With a label for each pixel or token, `probs` and
    `set` are laid out as the logits are, and `prediction`, `confidence` and `abstain` as the labels
    are. For a multi-label model, `prediction` and `confidence` have a column for each label.

    Args:
        probs: The calibrated probabilities, (B, K).
        prediction: The most probable class, (B,); or whether each label is more likely than not.
        confidence: The probability that the prediction is right, (B,).
        set: Whether each class is in the prediction set, (B, K). It needs `level`.
        abstain: Whether the confidence is too low to answer, (B,). It needs `error_rate`.
        outlier: Whether the example is out-of-distribution, (B,). It needs a `reference` in `fit`.
        outlier_score: How unfamiliar the example is, (B,). It needs a `reference` too.
    """

    probs: Tensor
    prediction: Tensor
    confidence: Tensor
    set: Tensor | None = None
    abstain: Tensor | None = None
    outlier: Tensor | None = None
    outlier_score: Tensor | None = None


class DecisionModule(FittedBuffers):
    """The statistics of a calibration set, as buffers, and the decisions that follow from them."""

    def __init__(self, arrays: Tensors) -> None:
        super().__init__()
        self.store(arrays)
        counts = {name: arrays[name].astype(np.int64) for name in ("answered", "mistakes")}
        copies = {name: array.copy() for name, array in arrays.items()}
        self.statistics = CalibrationStatistics(copies | counts)
        self._conformal_thresholds: dict[float, float | None] = {}
        self._least_confidences: dict[float, float | None] = {}

    @classmethod
    def fit(cls, calibrator: Calibrator, collected: Collected) -> "DecisionModule":
        """Record the statistics from out-of-fold predictions of a fitted calibrator."""
        n_rows = len(collected.y)
        chosen = np.sort(np.random.default_rng(0).permutation(n_rows)[:_MAX_ROWS])
        logits = collected.logits[chosen].double()
        if logits.numel() == len(chosen):
            logits = torch.cat([torch.zeros_like(logits.view(-1, 1)), logits.view(-1, 1)], dim=1)
        held_out = Probabilities.from_scores(
            logits.numpy(),
            "logits",
            y=collected.y[chosen].long().flatten().numpy(),
            cluster=None if collected.clusters is None else collected.clusters[chosen].numpy(),
        )
        folds = fold_masks(held_out, calibrator.n_classes_, calibrator.name)
        if len(held_out) >= MIN_ROWS and len(folds) > 1:
            refit = partial(_refit_and_predict, calibrator)
            calibrated = predict_out_of_fold(held_out, folds, refit)
        else:
            calibrated = held_out.with_calibrated(held_out.apply(calibrator))
        return cls(CalibrationStatistics.fit(calibrated, by_class=False).tensors)

    @classmethod
    def from_state(cls, state: dict[str, Tensor], prefix: str) -> "DecisionModule":
        """Rebuild the module from the entries of a `state_dict` that have the `prefix`."""
        return cls(required_arrays(state, prefix, ("scores", *RiskCurve._fields)))

    def sets(self, probs: Tensor, prediction: Tensor, level: float) -> Tensor:
        """Return a mask (..., K) of the classes in each set, which always holds the prediction."""
        check_fraction("level", level)
        threshold = _remember(self._conformal_thresholds, self.statistics.conformal, level)
        assert threshold is not None
        is_ruled_out = probs < -threshold * (1 - _ROUNDING)
        return (~is_ruled_out).scatter_(-1, prediction[..., None], True)

    def abstentions(self, confidence: Tensor, error_rate: float) -> Tensor:
        """Return a mask of the confidences that are too low to keep within the error rate."""
        check_fraction("error_rate", error_rate)
        least = _remember(self._least_confidences, self.statistics.abstention_or_warn, error_rate)
        if least is None:
            return torch.ones_like(confidence, dtype=torch.bool)
        return ~(confidence >= least)  # A confidence of NaN abstains too.


def _remember(
    known: dict[float, float | None], compute: Callable[[float], float | None], level: float
) -> float | None:
    """Return `compute(level)`, which can take longer than a forward pass, from `known` if there."""
    if level in known:
        return known[level]
    threshold = compute(level)
    if len(known) < _MAX_REMEMBERED:
        known[level] = threshold
    return threshold


def _refit_and_predict(fitted: Calibrator, train: Predictions, test: Predictions) -> Array:
    """Fit the calibrator again on `train`, and return the probabilities for `test`."""

    def fit(calibrator: Calibrator) -> Calibrator:
        return calibrator.fit(*train.fit_arguments("logits"))

    if isinstance(fitted, Auto):
        return test.apply(refit_choice(fitted, fit))
    return test.apply(fit(copy.deepcopy(fitted)))
