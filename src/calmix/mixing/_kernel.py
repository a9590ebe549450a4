"""Similarity Kernel Mixup (SK Mixup), which mixes near pairs strongly and distant pairs barely.

Bouniot, Mozharovskyi and d'Alché-Buc, "Tailoring Mixup to Data for Calibration", ICLR 2025,
https://arxiv.org/abs/2311.01434. For each batch:

1. Pair each example with another, by a random permutation.
2. Let d be a pair's squared Euclidean distance, over the batch's mean of those.
3. Let τ = tau_max · exp(−(d − 1) / (2 · tau_std²)).
4. Draw the pair's weight from Beta(τ, τ). A large τ puts it near ½, and a small τ near 0 or 1.

`SKMixup()` is exactly this method. `space="memory"` and `MixingScheduler` are calmix's additions.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from calmix._utils.validation import check_positive
from calmix.mixing._batch import Batch
from calmix.mixing._beta import beta_log_odds
from calmix.mixing._distance import divide_by_mean, gaussian_denominator, pair_distances
from calmix.mixing._mix import FoldedMix, Mix
from calmix.mixing._spaces import DistanceMixer
from calmix.mixing._tensors import at_least_float32

# Below this value of 1 / (2 · tau_std²), `_log_tau` saves an operation by adding it to log(tau_max)
# first. A larger value would round away digits of log(tau_max) in float32.
MAX_FUSED_SLOPE = 100


class KernelSettings(NamedTuple):
    """The two parameters of the similarity kernel."""

    tau_max: float
    tau_std: float


class Schedule(Protocol):
    """The part of a `MixingScheduler` that `SKMixup` uses."""

    @property
    def is_active(self) -> bool: ...

    @property
    def kernel_settings(self) -> KernelSettings: ...

    def record_training_loss(self, loss: Tensor) -> None: ...


def similarity_kernel(distances: Tensor, tau_max: float = 1.0, tau_std: float = 0.25) -> Tensor:
    """Return τ = tau_max · exp(−(d − 1) / (2 · tau_std²)), with d each distance over their mean.

    Args:
        distances: The pairs' squared distances, (B,).
        tau_max: τ for a pair at the batch's mean distance.
        tau_std: How slowly τ changes with distance.

    >>> [round(tau, 2) for tau in similarity_kernel(torch.tensor([5.0, 10.0, 15.0])).tolist()]
    [54.6, 1.0, 0.02]
    """
    check_positive("tau_max", tau_max)
    check_positive("tau_std", tau_std)
    relative_distances = divide_by_mean(at_least_float32(torch.as_tensor(distances)))
    tau = _log_tau(relative_distances, tau_max, tau_std).exp()
    limits = torch.finfo(tau.dtype)
    return tau.clamp(limits.tiny, limits.max)


def _log_tau(distance: Tensor, tau_max: float, tau_std: float) -> Tensor:
    """Return log(tau_max) − (distance − 1) / (2 · tau_std²)."""
    slope = 1 / gaussian_denominator(tau_std)
    # torch.rsub(x, a, alpha=b) is a − b · x, in one operation.
    if slope < MAX_FUSED_SLOPE:
        return torch.rsub(distance, math.log(tau_max) + slope, alpha=slope)
    return torch.rsub(distance - 1, math.log(tau_max), alpha=slope)


@dataclass(kw_only=True)
class SKMixup(DistanceMixer):
    """Mixup in which each pair's weight is Beta(τ, τ), with a τ that falls with its distance.

    Args:
        space: Where distance is measured. "embedding" is the input of the head, and costs one more
            forward pass without gradients. "memory" remembers those embeddings from earlier steps:
            it costs no pass, but needs `ids`, and mixes nothing in the first epoch. "input" is the
            inputs, and "label" the targets, as the paper does for regression.
        head: The name of the layer whose input is the embedding; by default the last `nn.Linear`
            that runs, or without one the last convolution.
        tau_max: τ for a pair at the batch's mean distance.
        tau_std: How slowly τ changes with distance.

    >>> x, y = SKMixup(space="input")(torch.randn(8, 4), torch.arange(8), num_classes=10)
    >>> x.shape, y.shape
    (torch.Size([8, 4]), torch.Size([8, 10]))
    """

    name = "sk"
    tau_max: float = 1.0
    tau_std: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("tau_max", self.tau_max)
        check_positive("tau_std", self.tau_std)
        self._schedule: Schedule | None = None

    @property
    def is_active(self) -> bool:
        return self._schedule is None or self._schedule.is_active

    def draw(self, points: Tensor) -> Mix:
        settings = self if self._schedule is None else self._schedule.kernel_settings
        partner = torch.randperm(points.shape[0], device=points.device)
        distance = divide_by_mean(pair_distances(points, partner))
        log_odds = beta_log_odds(_log_tau(distance, settings.tau_max, settings.tau_std))
        if self._schedule is None and self.space != "memory":
            return Mix(partner, log_odds.sigmoid_(), distance)
        # Fold each weight w to max(w, 1 − w). At a low strength, the weights near 0 would replace
        # half the examples by their partners, which drops some examples and repeats others.
        return FoldedMix(partner, log_odds.abs_().sigmoid_(), distance)

    def follow_schedule(self, schedule: Schedule) -> None:
        """Draw with the settings of a `schedule` from now on. `MixingScheduler` calls it."""
        if self._schedule is not None:
            self.load_state_dict({})  # a second schedule is a new run, so forget the embeddings
        self._schedule = schedule

    def finish_step(self, batch: Batch) -> None:
        """Report the loss on the mixed examples to the schedule, if this was a training step.

        A regression's loss is left out. Mixing shrinks the spread of its targets, so that the loss
        falls as if the network were overfitting.
        """
        loss = batch.last_loss
        if self._schedule is None or loss is None:
            return
        if loss.requires_grad and batch.is_classification():
            self._schedule.record_training_loss(loss)
