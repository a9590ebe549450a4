"""Read what the out-of-distribution score needs from a model, by hooks, during a forward pass.

A model's *embedding* is the input of its head: the last linear layer that runs, or without one the
last convolution. Training teaches that layer to ignore whatever does not separate the classes, so
that even noise can get an ordinary embedding. The *middle layers* of a convolutional network still
respond to texture, and the mean of each of their input channels is read too. The first convolution
of an image network, even of a vision transformer, counts as one more of them. Its input is the
image, whose sharpness is read instead.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from calmix._utils.errors import CalmixError
from calmix.mixing._batch import Output, call_model
from calmix.mixing._hooks import CONVOLUTIONS, head_candidates, is_compiled, run_uncompiled
from calmix.mixing._tensors import Inputs, at_least_float32, tensors_in
from calmix.mixing._tokens import count_choices, last_token_mask, select_last_tokens
from calmix.nn._collect import as_logits
from calmix.nn._sharpness import SHARPNESS_WIDTH, sharpness

# The middle layers lie at these percentages of the list of convolutions. They were chosen on a
# ResNet-18 that was fine-tuned on photos of clothing, against noise and CIFAR-100. Later layers
# missed the noise, and earlier ones the other photos.
_MIDDLE_DEPTHS = (30, 38, 47, 55)
# The position of the convolution whose input is the image.
_IMAGE_POSITION = 0
# Wider embeddings are averaged down to this width, a ResNet-50's, since the covariance has width²
# entries and takes width³ operations to invert.
_MAX_WIDTH = 2048
# The middle layers together get the same limit.
_MAX_MIDDLE_WIDTH = _MAX_WIDTH // len(_MIDDLE_DEPTHS)


class Embedded(NamedTuple):
    """The result of one forward pass over B examples."""

    logits: Tensor
    embeddings: Tensor  # (B, width)
    middle: list[Tensor]  # The statistics (B, width) of each middle layer.


def choose_middle_layers(model: nn.Module) -> list[int]:
    """Return the positions of the middle layers in the list of the model's convolutions."""
    convolutions = _convolutions(model.modules())
    positions = {depth * len(convolutions) // 100 for depth in _MIDDLE_DEPTHS}
    inner_positions = sorted(positions - {_IMAGE_POSITION})
    takes_images = bool(convolutions) and isinstance(convolutions[_IMAGE_POSITION], nn.Conv2d)
    return [_IMAGE_POSITION, *inner_positions] if takes_images else inner_positions


class MiddleLayers:
    """The convolutions among `layers` at the `positions` that `choose_middle_layers` gave.

    Attributes:
        widths: The number of statistics that each layer gives.
    """

    def __init__(self, layers: Iterable[nn.Module], positions: Sequence[int]) -> None:
        convolutions = _convolutions(layers)
        if any(position >= len(convolutions) for position in positions):
            raise CalmixError(
                "The out-of-distribution score was fitted on a model with more than these "
                f"{len(convolutions)} convolutions. Fit it again on this model."
            )
        self._layers = [convolutions[position] for position in positions]
        self._image_layer = convolutions[_IMAGE_POSITION] if _IMAGE_POSITION in positions else None
        self.widths = tuple(self._width(layer) for layer in self._layers)

    @contextmanager
    def recording(self, first_input: Tensor) -> Iterator[list[Tensor]]:
        """Yield a list, in which a forward pass puts each layer's statistics, (B, width).

        They stay 0 if a layer does not run, or runs on something else than the B examples, such as
        the frames of videos.
        """
        batch_size = len(first_input)
        device = first_input.device
        statistics = [torch.zeros(batch_size, width, device=device) for width in self.widths]

        def record(layer: nn.Module, maps: Tensor) -> None:
            if len(maps) == batch_size:
                statistics[self._layers.index(layer)] = self._measure(layer, maps)

        with _recording_inputs(self._layers, record):
            yield statistics

    def _width(self, layer: Any) -> int:
        if layer is self._image_layer:
            return SHARPNESS_WIDTH
        return min(layer.in_channels, _MAX_MIDDLE_WIDTH)

    def _measure(self, layer: nn.Module, maps: Tensor) -> Tensor:
        if layer is self._image_layer:
            return sharpness(maps)
        channel_means = maps.mean(dim=tuple(range(2, maps.ndim)), dtype=torch.float32)
        return _narrow(channel_means, _MAX_MIDDLE_WIDTH)


def run_and_embed(
    model: nn.Module, x: Inputs, output: Output | None, middle_positions: Sequence[int]
) -> Embedded:
    """Run the model once, and return its logits with what the hooks read."""
    last_call: list[tuple[nn.Module, Tensor]] = []

    def record(layer: nn.Module, states: Tensor) -> None:
        last_call[:] = [(layer, states)]

    layers = list(model.modules())
    heads = head_candidates((layer, layer) for layer in layers)
    middle_layers = MiddleLayers(layers, middle_positions)
    with _recording_inputs(heads, record), middle_layers.recording(tensors_in(x)[0]) as middle:
        if is_compiled(model):  # A compiled model ignores hooks that were added after tracing.
            logits = run_uncompiled(lambda: call_model(model, x, output))
        else:
            logits = call_model(model, x, output)
    if not last_call:
        raise CalmixError(
            "The out-of-distribution score reads the input of the model's last nn.Linear or "
            "convolution, and this model runs none that a hook can reach. Leave reference= out, "
            "or pass the model as it was before TorchScript, torch.export or nn.DataParallel."
        )
    [(head, head_input)] = last_call
    embeddings = _as_embeddings(at_least_float32(head_input), head, model, x)
    return Embedded(as_logits(logits), embeddings, middle)


@contextmanager
def _recording_inputs(
    layers: Sequence[nn.Module], record: Callable[[nn.Module, Tensor], None]
) -> Iterator[None]:
    """During the block, call `record` with each layer that this thread runs, and its input."""
    thread = threading.get_ident()

    def hook(layer: nn.Module, args: tuple[Any, ...], kwargs: Any = None) -> None:
        if threading.get_ident() == thread:  # A server may run the model in several threads.
            record(layer, args[0] if args else tensors_in(kwargs)[0])

    handles = [layer.register_forward_pre_hook(hook, with_kwargs=True) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _convolutions(layers: Iterable[nn.Module]) -> list[Any]:
    return [layer for layer in layers if isinstance(layer, CONVOLUTIONS)]


def _narrow(vectors: Tensor, max_width: int) -> Tensor:
    """Average neighbouring columns of (B, width), if there are more than `max_width`."""
    if vectors.shape[1] <= max_width:
        return vectors
    return functional.adaptive_avg_pool1d(vectors, max_width)


def _as_embeddings(states: Tensor, head: nn.Module, model: nn.Module, x: Inputs) -> Tensor:
    """Reduce the head's input to one vector for each example, by a mean over any positions."""
    batch_size = len(tensors_in(x)[0])
    n_choices = count_choices(x)
    if n_choices > 1 and len(states) == batch_size * n_choices:
        states = states.unflatten(0, (batch_size, n_choices))
    if states.ndim < 2 or len(states) != batch_size:
        raise CalmixError(
            f"The input of the model's last layer has shape {tuple(states.shape)}, which is not "
            f"one embedding for each of the {batch_size} examples. The out-of-distribution score "
            "needs those, so leave reference= out."
        )
    if isinstance(head, CONVOLUTIONS):
        states = states.movedim(1, -1)
    elif states.ndim > 2:
        states = select_last_tokens(states, last_token_mask(model, x))
    if states.ndim > 2:
        is_token = x.get("attention_mask") if isinstance(x, dict) else None
        if is_token is not None and is_token.shape == states.shape[:-1]:
            states = states * is_token[..., None]  # Only the direction of the mean is used.
        states = states.flatten(1, -2).mean(dim=1)
    return _narrow(states, _MAX_WIDTH)
