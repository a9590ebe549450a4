"""Reading a model's embeddings, which are the inputs of its head (last layer), through a hook."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix.mixing._batch import Output, call_model
from calmix.mixing._hooks import (
    CONVOLUTIONS,
    Hooks,
    find_layer,
    head_candidates,
    hook_did_not_fire,
    run_uncompiled,
)
from calmix.mixing._tensors import Inputs, tensors_in
from calmix.mixing._tokens import count_choices, last_token_mask, select_last_tokens

# A convolution's input is averaged down to this many cells along each side.
GRID_SIZE = 4


class EmbeddingHooks(Hooks):
    """Hooks that record the input of the layer named `head`, or of the last `nn.Linear` to run.

    In a model without one, they record the input of the last convolution, on a coarse grid. The
    order of the layers is only known once they run, so every candidate gets a hook, and each
    overwrites what the one before it recorded.
    """

    def __init__(self, head: str | None) -> None:
        super().__init__()
        self._head = head
        self._recorded: Tensor | None = None
        self._is_feature_map = False

    def embed(self, model: nn.Module, x: Inputs, batch_size: int) -> Tensor:
        """Compute the embeddings in an extra pass without gradients.

        As in the SK Mixup paper, the model stays in training mode, so BatchNorm's running
        statistics also learn from the unmixed examples.
        """
        self._recorded = None
        with torch.no_grad(), self._registered(model):
            run_uncompiled(lambda: call_model(model, x))
        # Autocast keeps the weights that it cast. Without a graph they would pass no gradient back.
        torch.clear_autocast_cache()
        embeddings = self._take_recorded(batch_size, count_choices(x))
        return select_last_tokens(embeddings, last_token_mask(model, x))

    def run_and_embed(
        self, model: nn.Module, x: Inputs, output: Output | None
    ) -> tuple[Any, Tensor]:
        """Run the training pass, and return its output and the embeddings that it computed."""
        self._recorded = None
        logits = self._run_training_pass(model, lambda: call_model(model, x, output))
        embeddings = self._take_recorded(len(tensors_in(x)[0]), count_choices(x))
        return logits, select_last_tokens(embeddings, last_token_mask(model, x))

    def find_heads(self, model: nn.Module) -> list[nn.Module]:
        """Return the layers that may be the head, or raise an error if there are none."""
        if self._head is not None:
            heads = [find_layer(model, self._head)]
        else:
            heads = head_candidates((module, module) for module in model.modules())
        if not heads:
            raise CalmixError(
                "The model has no nn.Linear or convolution whose input could be its embedding. "
                'Name its last layer with head=, pass features=, or use space="input".'
            )
        return heads

    def _register(self, model: nn.Module) -> list[RemovableHandle]:
        heads = self.find_heads(model)
        return [head.register_forward_pre_hook(self._record, with_kwargs=True) for head in heads]

    def _record(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Keep the first tensor among the layer's arguments."""
        for value in (*args, *kwargs.values()):
            if isinstance(value, Tensor):
                self._recorded = value.detach()
                self._is_feature_map = self._head is None and isinstance(module, CONVOLUTIONS)
                return

    def _take_recorded(self, batch_size: int, choices: int) -> Tensor:
        """Return the recorded input as one embedding for each example, and forget it."""
        recorded = self._recorded
        self._recorded = None
        if recorded is None:
            raise hook_did_not_fire(self._describe_head())
        if choices > 1 and recorded.shape[:1] == (batch_size * choices,):
            recorded = recorded.unflatten(0, (batch_size, choices))
        if not recorded.ndim or len(recorded) != batch_size:
            raise CalmixError(
                f"The input of {self._describe_head()} has shape {tuple(recorded.shape)}, which is "
                f"not one embedding for each of the {batch_size} examples. Name another layer "
                "with head=, or pass features=."
            )
        return _average_pool(recorded) if self._is_feature_map else recorded

    def _describe_head(self) -> str:
        if self._head is not None:
            return quote(self._head)
        return "the last convolution" if self._is_feature_map else "the last nn.Linear"


def _average_pool(maps: Tensor) -> Tensor:
    """Average feature maps (B, C, ...) down to at most `GRID_SIZE` cells along each side."""
    for axis in range(2, maps.ndim):
        cells = maps.tensor_split(min(GRID_SIZE, maps.shape[axis]), dim=axis)
        maps = torch.stack([cell.mean(dim=axis) for cell in cells], dim=axis)
    return maps
