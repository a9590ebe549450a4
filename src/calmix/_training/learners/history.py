"""The record of one model's training: its validation losses, its best weights and its cost.

A training loop updates a `History` after each epoch. The history picks the best epoch, is saved in
checkpoints, and supplies the report's learning curve. For the report's plots of mixup, it also
records which pairs of examples were blended, and how strongly.

The best epoch is chosen by the validation negative log-likelihood (NLL) *after* temperature
scaling, or variance scaling for a regression. The raw NLL starts to rise when the model becomes
overconfident, which scaling can correct after training. Stopping at that point would give up
accuracy for no benefit (Berta et al. 2025, arXiv 2501.19195).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from calmix._training.learners.method_descriptions import summarise_method
from calmix._training.summary import LearningCurve, MixedPairs, TrainingCost
from calmix._utils.arrays import Array
from calmix._utils.files import Tensors, add_prefix, strip_prefix
from calmix.mixing import Method, Mix
from calmix.mixing._distance import divide_by_mean, pair_distances

# About this many pairs are drawn in the report's scatter plot.
_PLOTTED_PAIRS = 2000
# The number of mixed inputs that are kept for the report's gallery.
_EXAMPLE_COUNT = 8


class Losses(NamedTuple):
    """A mean validation NLL, as it is and after scaling."""

    raw: float
    scaled: float


class AdaptiveMixingEpoch(NamedTuple):
    """One epoch's mixing strength, `tau_max`, and its mean training loss.

    It is recorded only if a `MixingScheduler` adjusts the strength after each epoch.
    """

    tau_max: float
    training_loss: float


@dataclass(frozen=True)
class MixedExamples:
    """A few mixed inputs of one batch, from the nearest pair to the farthest."""

    inputs: Array
    distance: Array  # between the two examples that each input blends
    weight: Array  # of the first of the two; 1 means unmixed


def _no_pairs() -> Array:
    return np.empty(0, np.float32)


@dataclass
class History:
    """The state of one model's training, which a loop updates after each epoch."""

    method: Method  # mixup, one of its variants, or `NoMixup`
    best_parameters: Tensors = field(default_factory=dict)  # the state dict at `best_epoch`
    raw_nlls: list[float] = field(default_factory=list)  # the validation NLL after each epoch
    scaled_nlls: list[float] = field(default_factory=list)  # the same after scaling
    # Scaled NLLs within this of the lowest count as a tie, which the latest epoch wins.
    tolerance: float = 0.0

    # Mixup blends a pair of examples into weight · first + (1 − weight) · second. These hold the
    # distance within each pair, and its weight, for the last batch of every epoch.
    pair_distances: Array = field(default_factory=_no_pairs)
    pair_weights: Array = field(default_factory=_no_pairs)
    examples: MixedExamples | None = None  # a few blended inputs, for the report's gallery
    schedule: list[AdaptiveMixingEpoch] = field(default_factory=list)  # if mixing is adaptive

    seconds: float = 0.0  # of all epochs, validation and checkpoints included
    # The cost of one step. Both stay 0 unless the callback `CostMeter` measures them.
    forward_passes: float = 0.0
    peak_bytes: float = 0.0

    @property
    def epochs_done(self) -> int:
        return len(self.raw_nlls)

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights are kept, counted from 1."""
        lowest = min(self.scaled_nlls)
        nearly_best = [
            index for index, loss in enumerate(self.scaled_nlls) if loss < lowest + self.tolerance
        ]
        return max(nearly_best, default=self.scaled_nlls.index(lowest)) + 1

    @property
    def best_nll(self) -> float:
        """The scaled validation NLL of the best epoch."""
        return self.scaled_nlls[self.best_epoch - 1] if self.scaled_nlls else math.inf

    def record_losses(self, raw: float, scaled: float) -> bool:
        """Add an epoch's validation losses, and return whether it is the best epoch so far."""
        self.raw_nlls.append(raw)
        self.scaled_nlls.append(scaled)
        return self.best_epoch == self.epochs_done

    def record_pairs(self, mix: Mix, inputs: Tensor, keep_examples: bool = True) -> None:
        """Record the pairs that `mix` drew for a batch of unmixed `inputs`.

        `mix` holds each example's partner and mixing weight, and calling it blends the batch.

        With `keep_examples`, a few of the blended inputs replace `examples`.
        """
        distances = mix.distance
        if distances is None:
            # The report plots weight against distance. If the method measures no distance, use
            # the distance between the two inputs.
            distances = divide_by_mean(pair_distances(inputs, mix.partner))
        distance, weight = torch.stack([distances, mix.weight]).detach().float().cpu().numpy()
        self.pair_distances = np.concatenate([self.pair_distances, distance])
        self.pair_weights = np.concatenate([self.pair_weights, weight])
        if keep_examples:
            shown = _evenly_spaced_by_distance(distance)
            mixed = mix(inputs)[shown.tolist()].cpu().numpy()
            self.examples = MixedExamples(mixed, distance[shown], weight[shown])

    @property
    def has_mixed(self) -> bool:
        """Whether any recorded pair was really mixed, and there are distances to plot."""
        return bool((self.pair_weights < 1).any() and np.isfinite(self.pair_distances).any())

    def sampled_pairs(self) -> MixedPairs:
        """Return an evenly spaced sample of the recorded pairs, or none if nothing was mixed."""
        plottable = np.empty(0, int)
        if self.has_mixed:
            plottable = np.flatnonzero(np.isfinite(self.pair_distances))
        stride = max(1, len(plottable) // _PLOTTED_PAIRS)
        sample = plottable[::stride]
        return MixedPairs(
            distance=self.pair_distances[sample],
            weight=self.pair_weights[sample],
            method=summarise_method(self.method),
        )

    def curve(self, nll_offset: float) -> LearningCurve:
        """Return the losses for the report.

        A regression trains on a standardised target. Adding `nll_offset` converts its NLL to the
        target's own units.
        """
        return LearningCurve(
            raw_nll=np.add(self.raw_nlls, nll_offset).tolist(),
            scaled_nll=np.add(self.scaled_nlls, nll_offset).tolist(),
            kept_point=self.best_epoch,
        )

    def state_dict(self) -> Tensors:
        """Return the arrays for a checkpoint. Their names and shapes are a saved format."""
        state = {
            "losses": np.array([self.raw_nlls, self.scaled_nlls]),
            "pairs": np.stack([self.pair_distances, self.pair_weights]),
            "cost": np.array([self.seconds, self.forward_passes, self.peak_bytes]),
            # The schedule of adaptive mixing, (epochs, 2). It is empty if the strength is fixed.
            "steering": np.array(self.schedule),
        }
        if self.examples:
            state["examples.inputs"] = self.examples.inputs
            state["examples.pairs"] = np.stack([self.examples.distance, self.examples.weight])
        return state | add_prefix("weights", self.best_parameters)

    def load_state_dict(self, state: Tensors) -> None:
        """Restore what `state_dict` returned."""
        self.raw_nlls, self.scaled_nlls = state["losses"].tolist()
        self.pair_distances, self.pair_weights = state["pairs"]
        self.seconds, self.forward_passes, self.peak_bytes = state["cost"].tolist()
        self.schedule = [AdaptiveMixingEpoch(*epoch) for epoch in state["steering"].tolist()]
        self.best_parameters = strip_prefix("weights", state)
        if "examples.inputs" in state:
            self.examples = MixedExamples(state["examples.inputs"], *state["examples.pairs"])


def total_cost(histories: Sequence[History]) -> TrainingCost:
    """Add up the time of several models, and take the largest cost of one step."""
    return TrainingCost(
        training_seconds=sum(history.seconds for history in histories),
        forward_passes=max(history.forward_passes for history in histories),
        peak_memory_mb=max(history.peak_bytes for history in histories) / 2**20,
    )


def _evenly_spaced_by_distance(distance: Array) -> Array:
    """Return the indices of a few pairs, from the nearest to the farthest, without self-pairs."""
    order = np.argsort(distance)
    is_usable = (distance > 0) & np.isfinite(distance)
    order = order[is_usable[order]]
    if not len(order):
        return order
    ranks = np.linspace(0, len(order) - 1, _EXAMPLE_COUNT).astype(int)
    return order[np.unique(ranks)]
