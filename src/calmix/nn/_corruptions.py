"""Noise and blur for a batch of image tensors, however they are normalised.

A sample of the test images is set aside while the model runs. Each channel's lowest and highest
value in it stand for black and white. So a strength means the same for images from 0 to 1, from 0
to 255, or standardised by any mean and std, and the same as in the report of `calmix train`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from calmix._data.corruptions import CORRUPTIONS, MAX_CORRUPTED_IMAGES, WHITE, Corruption
from calmix.mixing._tensors import Inputs, map_tensors, tensors_in
from calmix.nn._sample import BoundedSample

Shift: TypeAlias = Callable[[Inputs], Inputs]

# An image has at most red, green, blue and alpha.
_MAX_CHANNELS = 4
# The sample holds at most this many values, which take 256 MB as float32.
_MAX_SAMPLE_VALUES = 2**26


class ImageSample:
    """A uniform sample of the examples of an image model. It stays empty for any other model."""

    def __init__(self) -> None:
        self._sample: BoundedSample[list[Tensor]] | None = None
        self._structure: Inputs = None  # the first batch's tuple or dict, with empty tensors
        self._image_index = 0  # the position of the images among the input tensors
        self._channel_axis = 1

    def watch(self, batches: Iterable[tuple[Inputs, Tensor]]) -> Iterator[tuple[Inputs, Tensor]]:
        """Yield the batches of inputs and labels unchanged, and keep a sample of them."""
        for index, (inputs, y) in enumerate(batches):
            if index == 0:
                self._begin(inputs, len(y))
            if self._sample is not None:
                tensors = tensors_in(inputs)
                images = tensors.pop(self._image_index)
                columns = (images, y, *tensors)
                self._sample.add([column.to("cpu", copy=True) for column in columns])
            yield inputs, y

    def batches(self) -> list[tuple[Inputs, Tensor]]:
        """Return the sampled inputs and labels, on the CPU."""
        batches = []
        for images, y, *tensors in self._sample.batches if self._sample else []:
            if len(y):
                tensors.insert(self._image_index, images)
                batches.append((_with_tensors(self._structure, tensors), y))
        return batches

    def shifts(self) -> dict[tuple[str, float], Shift]:
        """Return a function of the inputs for each corruption's name and strength."""
        by_batch = [tensors_in(inputs)[self._image_index] for inputs, _ in self.batches()]
        pixels = [self._channels_last(images).flatten(0, 2) for images in by_batch]
        black = torch.stack([values.amin(dim=0) for values in pixels]).amin(dim=0)
        white = torch.stack([values.amax(dim=0) for values in pixels]).amax(dim=0)
        rng = np.random.default_rng(0)
        return {
            (name, strength): partial(self._corrupt, corruption, strength, black, white, rng)
            for name, corruption in CORRUPTIONS.items()
            for strength in corruption.strengths
        }

    def _begin(self, inputs: Inputs, batch_size: int) -> None:
        """Start the sample if exactly one input holds images, and all have a row per example."""
        leaves = tree_leaves(inputs)
        if not all(isinstance(leaf, Tensor) and leaf.shape[:1] == (batch_size,) for leaf in leaves):
            return
        axes = {index: _channel_axis(leaf) for index, leaf in enumerate(leaves)}
        image_inputs = [(index, axis) for index, axis in axes.items() if axis is not None]
        if len(image_inputs) != 1:
            return
        [(self._image_index, self._channel_axis)] = image_inputs
        self._structure = map_tensors(lambda tensor: tensor.new_empty(0), inputs)
        values_per_image = leaves[self._image_index].shape[1:].numel()
        limit = min(_MAX_SAMPLE_VALUES, MAX_CORRUPTED_IMAGES * values_per_image)
        self._sample = BoundedSample(limit)

    def _channels_last(self, images: Tensor) -> Tensor:
        return images.movedim(self._channel_axis, -1).to("cpu", torch.float32)

    def _corrupt(
        self,
        corruption: Corruption,
        strength: float,
        black: Tensor,
        white: Tensor,
        rng: np.random.Generator,
        inputs: Inputs,
    ) -> Inputs:
        """Return the inputs with their images corrupted, in the same type, layout and scale."""
        tensors = tensors_in(inputs)
        images = tensors[self._image_index]
        step = (white - black) / WHITE  # It is 0 for a constant channel, which stays as it is.
        pixels = (self._channels_last(images) - black) / step.where(step > 0, 1)
        corrupted = torch.from_numpy(corruption.apply(pixels.numpy(), strength, rng))
        restored = corrupted * step + black
        if not images.is_floating_point():
            restored = restored.round()
        # `images` sets the memory format too, on which a model that calls `view` relies.
        restored = restored.movedim(-1, self._channel_axis)
        tensors[self._image_index] = torch.empty_like(images).copy_(restored)
        return _with_tensors(inputs, tensors)


def _channel_axis(tensor: Tensor) -> int | None:
    """Return 1 for images (B, C, H, W), 3 for (B, H, W, C), and None for any other tensor."""
    if tensor.ndim != 4 or not (tensor.is_floating_point() or tensor.dtype == torch.uint8):
        return None
    for axis in (1, 3):
        sides = [tensor.shape[other] for other in (1, 2, 3) if other != axis]
        if tensor.shape[axis] <= _MAX_CHANNELS and min(sides) > 1:
            return axis
    return None


def _with_tensors(structure: Inputs, tensors: Iterable[Tensor]) -> Inputs:
    """Put other tensors in the places of those in `structure`."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), structure)
