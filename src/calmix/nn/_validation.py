"""The two validation losses of `BestModel`: the plain one, and the one that chooses an epoch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from calmix._utils.errors import CalmixError
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._temperature import fit_temperature
from calmix.mixing._batch import Batch
from calmix.mixing._labels import Criterion

# With this many mistakes in the validation set, the losses before and after temperature scaling
# count equally. On the design tasks of benchmarks/regimes.py, values from 3 to 30 did about as
# well.
MISTAKES_FOR_HALF_WEIGHT = 10


def validation_loss(outputs: Tensor, y: Tensor, criterion: Criterion | None) -> float:
    """Return the mean loss, as `Method.loss` computes it for examples that are not mixed."""
    if y.is_floating_point() and criterion is None:
        raise CalmixError(
            "Float targets need a criterion: F.mse_loss for a regression, or "
            "F.binary_cross_entropy_with_logits for multi-label data. If these are class ids, "
            "pass y.long()."
        )
    return float(Batch(outputs, y, criterion).loss(outputs))


def selection_loss(outputs: Tensor, y: Tensor, criterion: Criterion | None) -> float:
    """Return the loss by which epochs are compared.

    For class ids it is the negative log-likelihood (NLL) after temperature scaling. A temperature
    is set by the mistakes, however, and with only a few of them it can make any model look nearly
    perfect. The NLL before scaling therefore gets a weight too, which falls as the mistakes grow.
    For float targets it is the plain loss.
    """
    if y.is_floating_point():
        return validation_loss(outputs, y, criterion)
    logits = outputs.double()
    if logits.ndim == 1:  # One logit for two classes.
        logits = torch.stack([torch.zeros_like(logits), logits], dim=1)
    raw_nll = float(functional.cross_entropy(logits, y))
    if not math.isfinite(raw_nll):
        return math.inf
    with suppress_warnings():
        temperature = fit_temperature(logits.numpy(), y.numpy())
    scaled_nll = float(functional.cross_entropy(logits / temperature, y))
    n_mistakes = int((logits.argmax(dim=1) != y).sum())
    scaled_weight = n_mistakes / (n_mistakes + MISTAKES_FOR_HALF_WEIGHT)
    return scaled_weight * scaled_nll + (1 - scaled_weight) * raw_nll
