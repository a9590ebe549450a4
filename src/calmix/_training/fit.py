"""What training one network leaves behind, and a way to look on as it happens."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from calmix._arrays import Array
from calmix._folders import Tensors, prefixed, under
from calmix.mixing import Method, Mix
from calmix.mixing._distance import pair_distances, relative

_SAMPLED_PAIRS, _EXAMPLES = 2000, 8


@dataclass
class Fit:
    """`weights` are those after the epoch with the lowest rescaled validation loss."""

    method: Method
    weights: Tensors = field(default_factory=dict)
    raw: list[float] = field(default_factory=list)  # validation NLL after each epoch
    rescaled: list[float] = field(default_factory=list)
    pairs: Array = field(default_factory=lambda: np.empty((2, 0), np.float32))  # distances, and weights
    examples: Tensors = field(default_factory=dict)  # a few of the last mixes, from near to far
    seconds: float = 0.0  # of all epochs, validation and checkpoints included
    passes: float = 0.0  # forward passes in a step, and its peak memory, if a `Watch` measured them
    peak_bytes: float = 0.0

    @property
    def score(self) -> float:
        return min(self.rescaled, default=math.inf)

    @property
    def kept_epoch(self) -> int:
        return self.rescaled.index(self.score) + 1

    def note_losses(self, raw: float, rescaled: float) -> bool:
        """Whether this epoch is the best so far."""
        self.raw.append(raw)
        self.rescaled.append(rescaled)
        return self.kept_epoch == len(self.raw)

    def note_pairs(self, mix: Mix, inputs: Tensor) -> None:
        """A method that measures no distance is shown against the distance between the inputs."""
        distance = relative(pair_distances(inputs, mix.partner)) if mix.distance is None else mix.distance
        pairs = torch.stack([distance, mix.weight]).cpu().numpy()
        self.pairs = np.hstack([self.pairs, pairs])
        order = np.argsort(pairs[0])
        order = order[(pairs[0, order] > 0) & np.isfinite(pairs[0, order])]
        rows = order[np.unique(np.linspace(0, len(order) - 1, _EXAMPLES).astype(int))] if len(order) else order
        self.examples = {"inputs": mix(inputs)[rows.tolist()].cpu().numpy(), "pairs": pairs[:, rows]}

    def sampled_pairs(self) -> Array:
        pairs = self.pairs[:, np.isfinite(self.pairs[0]) & (self.pairs[1] < 1).any()]
        return pairs[:, :: max(1, pairs.shape[1] // _SAMPLED_PAIRS)]

    def state(self) -> Tensors:
        history = {
            "losses": np.array([self.raw, self.rescaled]),
            "pairs": self.pairs,
            "cost": np.array([self.seconds, self.passes, self.peak_bytes]),
        }
        return history | prefixed("weights", self.weights) | prefixed("examples", self.examples)

    def load(self, state: Tensors) -> None:
        (self.raw, self.rescaled), self.pairs = state["losses"].tolist(), state["pairs"]
        self.weights, self.examples = under("weights", state), under("examples", state)
        self.seconds, self.passes, self.peak_bytes = state["cost"].tolist()


class Watch:
    """The loops call this. It does nothing; a subclass may measure a step, or raise to end the training."""

    def step(self, fit: Fit, network: nn.Module, rows: int) -> AbstractContextManager[None]:
        return nullcontext()

    def epoch(self, fit: Fit, planned: int) -> None:
        return
