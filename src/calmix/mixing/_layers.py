"""Transforming a model's activations at chosen layers, for `ManifoldMixup` and `MIT`."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix.mixing._head import find_head, possible_heads
from calmix.mixing._hooks import Hooks, find_layer, hook_did_not_fire, named_layers
from calmix.mixing._tensors import Inputs, map_tensors, tensors_in

AUTO = "auto"  # in place of names: let `default_layers` choose
MODEL_INPUT = "input"  # as a name: the model's own input
INPUT_SUFFIX = ":input"  # after a name: that layer's input, in place of its output

Transform: TypeAlias = Callable[[Tensor], Tensor]


def as_layer_names(layers: str | Sequence[str]) -> str | tuple[str, ...]:
    """Check the setting `layers`, and return "auto" or a tuple of distinct names."""
    if layers == AUTO:
        return AUTO
    names = (layers,) if isinstance(layers, str) else layers
    is_sequence = isinstance(names, tuple | list)
    if not is_sequence or not all(isinstance(name, str) and name for name in names):
        raise CalmixError(
            f'layers must be "auto", or names from model.named_modules(), not {layers!r}.'
        )
    return tuple(dict.fromkeys(names))


def default_layers(model: nn.Module, x: Inputs | None) -> list[str]:
    """Name the layers through which everything that the model computes must pass.

    These are the children of an `nn.Sequential`, or else the input of the head (the last linear or
    convolutional layer that runs). At any other layer, a skip connection could carry unmixed
    activations past the mixed ones. Without inputs `x` to run, every possible head is named.
    """
    layers = named_layers(model)
    root = layers[""]
    if type(root).forward is nn.Sequential.forward:
        children = list(cast(nn.Sequential, root))
        child_names = [name for name in layers if name and "." not in name]
        # A module that is used twice has one name, which cannot say which use is meant.
        return [name for name in child_names[:-1] if children.count(layers[name]) == 1]

    heads = possible_heads(model) if x is None else [find_head(model, x)]
    # An empty name means that the model is a single layer.
    return [head + INPUT_SUFFIX for head in heads if head]


class LayerHooks(Hooks):
    """A hook at each of the `layers`, which does nothing unless a transform is pending there."""

    def __init__(self, layers: str | Sequence[str]) -> None:
        super().__init__()
        self._layers = layers
        self._pending: dict[str, Transform] = {}
        self._batch_size = 0
        self._choices = 1

    def names(self, model: nn.Module, x: Inputs | None) -> list[str]:
        """Name the layers to transform for the inputs `x`. The model's own input is left out."""
        if self._layers == AUTO:
            return default_layers(model, x)
        return [name for name in self._layers if name != MODEL_INPUT]

    def run(
        self,
        model: nn.Module,
        call: Callable[[], Any],
        transforms: dict[str, Transform],
        batch_size: int,
        choices: int = 1,
    ) -> Any:
        """Run `call`, applying each transform to its layer the first time that the layer runs.

        In multiple choice, a layer may have a row for each of an example's `choices`.
        """
        if not transforms:
            if self._layers != AUTO:
                self._find_layers(model, self.names(model, x=None))  # to report a wrong name now
            return call()
        self._choices = choices
        self._pending = dict(transforms)
        self._batch_size = batch_size
        try:
            output = self._run_training_pass(model, call)
            if self._pending:
                raise hook_did_not_fire(quote(next(iter(self._pending))))
        finally:
            self._pending = {}
        return output

    def _register(self, model: nn.Module) -> list[RemovableHandle]:
        """Hook the input or the output of each layer, as its name says."""
        names = self.names(model, x=None)
        if self._layers == AUTO and self._pending:  # for this pass only, whose head is known
            names = list(self._pending)
        # Find every layer first, so that a wrong name leaves no hook behind.
        layers = self._find_layers(model, names)
        handles = []
        for name, layer in layers.items():
            if name.endswith(INPUT_SUFFIX):
                hook = partial(self._on_input, name)
                handles.append(layer.register_forward_pre_hook(hook, with_kwargs=True))
            else:
                handles.append(layer.register_forward_hook(partial(self._on_output, name)))
        return handles

    def _find_layers(self, model: nn.Module, names: list[str]) -> dict[str, nn.Module]:
        return {name: find_layer(model, name.removesuffix(INPUT_SUFFIX)) for name in names}

    def _on_input(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        return self._apply_pending(name, (args, kwargs))

    def _on_output(self, name: str, module: nn.Module, args: Any, output: Any) -> Any:
        return self._apply_pending(name, output)

    def _apply_pending(self, name: str, activations: Any) -> Any:
        """Return the transformed activations, or None, which tells torch to leave them alone."""
        if name not in self._pending:
            return None
        transform = self._pending.pop(name)
        if not torch.compiler.is_compiling() and _is_inside_checkpoint():
            raise CalmixError(
                f"The layer {quote(name)} runs inside an activation checkpoint, whose backward "
                "pass would repeat it unmixed. Name a layer outside it, such as "
                'layers=["classifier:input"].'
            )
        tensors = tensors_in(activations)
        if not any(self._is_mixable(tensor) for tensor in tensors):
            shapes = [tuple(tensor.shape) for tensor in tensors]
            raise CalmixError(
                f"The layer {quote(name)} has shapes {shapes}, and none is floats with the "
                f"{self._batch_size} examples first. Name other layers with layers=."
            )
        return map_tensors(partial(self._transform_tensor, transform), activations)

    def _transform_tensor(self, transform: Transform, tensor: Tensor) -> Tensor:
        if not self._is_mixable(tensor):
            return tensor
        if len(tensor) == self._batch_size:
            return transform(tensor)
        by_example = tensor.unflatten(0, (self._batch_size, self._choices))
        return transform(by_example).flatten(0, 1)

    def _is_mixable(self, tensor: Tensor) -> bool:
        if not tensor.is_floating_point() or not tensor.ndim:
            return False
        return len(tensor) == self._batch_size or len(tensor) == self._batch_size * self._choices


def _is_inside_checkpoint() -> bool:
    """Tell from the call stack whether `torch.utils.checkpoint` is running this layer."""
    frames = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in frames)
