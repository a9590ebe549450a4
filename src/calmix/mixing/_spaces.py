"""The base class of the mixers that measure distance, and the spaces in which they measure it.

A mixer draws a partner and a weight for each example of a batch. The weight is the fraction that
the example keeps of itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_choice
from calmix.mixing._batch import Batch, Model, call_model
from calmix.mixing._distance import as_vectors, labels_as_points
from calmix.mixing._embedding import EmbeddingHooks
from calmix.mixing._hooks import as_module
from calmix.mixing._memory import Memory, as_example_ids
from calmix.mixing._method import Mixer, ModuleT
from calmix.mixing._mix import FoldedMix, Mix
from calmix.mixing._tensors import Inputs

SPACES = ("embedding", "input", "label", "memory")


@dataclass(kw_only=True)
class DistanceMixer(Mixer):
    """A mixer whose `draw` is given the examples as points, between which it measures distance.

    Args:
        space: What the points are. "input" is the inputs, and "label" the targets. "embedding" is
            the input of the model's head, from an extra forward pass. "memory" is those embeddings
            as earlier training passes computed them, stored under each example's id.
        head: The name of the layer whose input is the embedding; by default the last `nn.Linear`
            that runs, or without one the last convolution.
    """

    space: str = "embedding"
    head: str | None = None

    def __post_init__(self) -> None:
        check_choice("space", self.space, SPACES)
        uses_embeddings = self.space in ("embedding", "memory")
        if self.head is not None and not (isinstance(self.head, str) and uses_embeddings):
            raise CalmixError(
                f'head={self.head!r} must name a layer, and goes with space="embedding" or '
                'space="memory".'
            )
        self._hooks = EmbeddingHooks(self.head)
        self._memory = Memory()
        self._has_checked_model = False

    def attach(self, model: ModuleT) -> ModuleT:
        if self.space == "memory":
            self._hooks.attach(model)
        return model

    def detach(self) -> None:
        self._hooks.detach()

    def state_dict(self) -> dict[str, Tensor]:
        return self._memory.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if self.space == "memory":
            self._memory.load_state_dict(state)
        else:
            super().load_state_dict(state)

    def draw_mixes(self, model: Model | None, batch: Batch, count: int = 1) -> list[Mix]:
        """Draw `count` mixes. With a memory, this also checks and converts `batch.ids`."""
        if self._uses_memory(batch) and model is not None:
            batch.ids = as_example_ids(batch.ids, batch.size)
        mixes = super().draw_mixes(model, batch, count)
        if not self.is_active:
            self._check_model(model, batch)
        elif self._uses_memory(batch):
            # A mixed example's embedding is stored under its own id, so it must be mostly itself.
            return [_fold_weights(mix) for mix in mixes]
        return mixes

    def run_model(self, model: Model, x: Inputs, batch: Batch, mix: Mix | None) -> Any:
        """Run the training pass, and with a memory, store the embeddings that it computed."""
        if not self._uses_memory(batch):
            return call_model(model, x, batch.output)
        module = as_module(model, "its embeddings")
        output, embeddings = self._hooks.run_and_embed(module, x, batch.output)
        if len(embeddings) != batch.size:  # a wrapper added mixed copies after the batch
            embeddings = embeddings[: batch.size]
        if mix is None:
            update_rate = embeddings.new_ones(batch.size)
        else:
            # The rate (1 − 2 · weight)² is 1 for an unmixed example, and 0 for an even mix, whose
            # embedding says little about either example. rsub(w, 1, alpha=2) is 1 − 2w in one step.
            update_rate = torch.rsub(mix.weight, 1, alpha=2).square_()
        assert batch.ids is not None
        self._memory.update(batch.ids, embeddings, update_rate)
        return output

    def _check_model(self, model: Model | None, batch: Batch) -> None:
        """Raise an error now if the model has no embeddings, and not when mixing starts."""
        needs_embeddings = self.space in ("embedding", "memory") and batch.features is None
        if needs_embeddings and not self._has_checked_model:
            self._hooks.find_heads(self._as_module(model))
            self._has_checked_model = True

    def _as_module(self, model: Model | None) -> nn.Module:
        if model is None:
            raise CalmixError(
                f'space="{self.space}" needs the model: call .loss(model, x, y). To mix without '
                'one, pass features=, or use space="input" or space="label".'
            )
        return as_module(model, "its embeddings")

    def _uses_memory(self, batch: Batch) -> bool:
        return self.space == "memory" and batch.features is None

    def _points(self, model: Model | None, batch: Batch) -> Tensor:
        """Return the given features, or else the examples as points in the `space`."""
        if batch.features is not None:
            return batch.features
        if self.space == "input":
            return as_vectors(batch.x)
        if self.space == "label":
            return labels_as_points(batch.y)
        module = self._as_module(model)
        if self.space == "embedding":
            return self._hooks.embed(module, batch.x, batch.size)
        assert batch.ids is not None
        return self._memory.recall(batch.ids, batch.first_input.device)


def _fold_weights(mix: Mix) -> Mix:
    """Replace each weight w by max(w, 1 − w), so that each example keeps at least half of itself.

    A distance is infinite if either example is not in the memory yet. That pair gets the weight 1.
    """
    if isinstance(mix, FoldedMix):  # `draw` has done this already
        return mix
    assert mix.distance is not None
    folded = torch.maximum(mix.weight, 1 - mix.weight)
    return replace(mix, weight=torch.where(mix.distance.isinf(), 1, folded))
