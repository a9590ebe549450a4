"""The two baselines: no mixing, and Mixup (Zhang et al. 2018, https://arxiv.org/abs/1710.09412).

Mixup trains on weighted averages of random pairs of examples, with their targets averaged alike.
Here every example gets its own weight.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from calmix._utils.validation import check_positive
from calmix.mixing._beta import sample_beta
from calmix.mixing._method import Mixer
from calmix.mixing._mix import Mix, identity_mix
from calmix.mixing._tensors import Inputs


@dataclass(kw_only=True)
class NoMixup(Mixer):
    """Plain training, behind the same call as the other methods."""

    name = "none"

    @property
    def is_active(self) -> bool:
        return False

    def draw(self, points: Tensor) -> Mix:
        return identity_mix(len(points), points.device)

    def check_inputs(self, x: Inputs) -> None:
        """Accept inputs of any type, since they are not mixed."""


@dataclass(kw_only=True)
class Mixup(Mixer):
    """A mixer that gives each example a random partner and a random weight, whatever the distance.

    Args:
        alpha: The weights are drawn from Beta(alpha, alpha).
    """

    name = "mixup"
    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_positive("alpha", self.alpha)

    def draw(self, points: Tensor) -> Mix:
        partner = torch.randperm(len(points), device=points.device)
        weight = sample_beta(self.alpha, (len(points),), points.device)
        return Mix(partner, weight)
