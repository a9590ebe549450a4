"""What training minimises, and the figure by which it stops: validation NLL once confidence has been rescaled.

Rescaling is free afterwards, so stopping on the raw NLL would give up accuracy to avoid an overconfidence that
costs nothing (Berta et al. 2025, arXiv 2501.19195).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from calmix._arrays import Array, softmax
from calmix._errors import suppress_warnings
from calmix._saved.network import LOG_STD_BOUND
from calmix.calibrators import Temperature
from calmix.metrics._rows import Classified
from calmix.metrics._scores import ZERO_STAND_IN, nll_estimate

_SPREAD_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
_SPREAD_SHARE = 0.02  # of the loss, so that learning the spread hardly disturbs learning the mean


class Objective(NamedTuple):
    criterion: Callable[[Tensor, Tensor], Tensor]  # a loss for each row, and for each member if there are several
    row_losses: Callable[[Array, Array], tuple[Array, Array]]  # validation NLL as it is, and after rescaling

    def losses(self, output: Array, y: Array) -> tuple[float, float]:
        raw, rescaled = self.row_losses(output, y)
        return float(raw.mean()), float(rescaled.mean())


def _class_criterion(logits: Tensor, targets: Tensor) -> Tensor:
    """The classes go before the members, since softmax is slow over a short last axis."""
    return -(logits.movedim(-1, 0).log_softmax(dim=0) * targets.movedim(-1, 0)).sum(dim=0)


def _class_losses(logits: Array, y: Array) -> tuple[Array, Array]:
    scaling = Temperature(inputs="logits")
    with suppress_warnings():
        scaling._fit(logits, y)
    raw, scaled = (Classified.of(y, probs) for probs in (softmax(logits), scaling._predict(logits)))
    return nll_estimate(raw, ZERO_STAND_IN).scores, nll_estimate(scaled, ZERO_STAND_IN).scores


def _regression_criterion(output: Tensor, y: Tensor) -> Tensor:
    """The mean learns by squared error alone: under the likelihood it would neglect the rows that it finds hard."""
    mean, log_std = output[..., 0], output[..., 1].clamp(-LOG_STD_BOUND, LOG_STD_BOUND)
    squared = (mean - y).square()
    spread = log_std + squared.detach() * torch.exp(-2 * log_std) / 2
    return squared + _SPREAD_SHARE * squared.detach().mean(dim=0) * spread


def spread_power(output: Array, y: Array) -> tuple[float, Array]:
    """The power of the predicted std that fits these rows best, and each one's NLL once its scale is fitted too.

    The std is learned from training errors, whose pattern may be noise. At power 0, it is the same for every row.
    """
    squared, log_std = (y - output[:, 0]) ** 2, output[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND)

    def nll(power: float) -> Array:
        scaled = squared * np.exp(-2 * power * log_std)
        variance = max(float(scaled.mean()), 1e-30)
        return power * log_std + (scaled / variance + math.log(2 * math.pi * variance)) / 2

    return min(((power, nll(power)) for power in _SPREAD_POWERS), key=lambda found: found[1].mean())


def _regression_losses(output: Array, y: Array) -> tuple[Array, Array]:
    log_std = output[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND)
    raw = log_std + ((y - output[:, 0]) ** 2 * np.exp(-2 * log_std) + math.log(2 * math.pi)) / 2
    return raw, spread_power(output, y)[1]


OBJECTIVES = {
    "classification": Objective(_class_criterion, _class_losses),
    "regression": Objective(_regression_criterion, _regression_losses),
}
