"""Finding out what a pretrained model's image preprocessing does, from its effect on test images.

timm and transformers have many classes and rules for preprocessing, and nearly all come down to a
resize, a central crop and a linear map of the colours. `measure_preprocessing` finds those few
numbers, so that calmix can save the preprocessing as plain data, and apply it with its own code.

A black and a white image give the map of the colours. A third image has a red ramp from top to
bottom, a green ramp from left to right, and no blue. How much of each ramp survives gives the crop,
and the channel that stays dark gives the order of the colours.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from PIL import Image
from torch import Tensor

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.notes import warn

# A library's preprocessing, from an image to a network's input (3, height, width).
Transform: TypeAlias = Callable[[Image.Image], Tensor]

# The test images are not square, so that stretching can be told from cropping.
_TEST_HEIGHT = 900
_TEST_WIDTH = 1200
# Two measured proportions count as equal within this relative tolerance.
_TOLERANCE = 0.02
# A white image should give a constant output. If it varies by more than this, padding was added.
_MAX_WHITE_RANGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The numbers that a model's preprocessing comes down to."""

    size: tuple[int, int]  # the height and width of its output
    crop: float  # the central fraction of the side that is kept
    stretch: bool  # whether it changes the aspect ratio instead of cutting the longer side
    mean: list[float]  # of each channel, for pixels from 0 to 255
    std: list[float]  # likewise
    is_bgr: bool  # whether the channels are reversed, so that blue comes first


def measure_preprocessing(transform: Transform, model_name: str) -> Preprocessing:
    """Measure a `transform`, and warn if it does more than can be saved."""
    black = _transform_test_image(transform, red=0, green=0, blue=0)
    white = _transform_test_image(transform, red=255, green=255, blue=255)
    if black.ndim != 3 or len(black) != 3:
        raise CalmixError(
            f"{model_name} takes inputs of shape {black.shape}, and not one colour image. "
            "Choose another."
        )
    _, height, width = black.shape
    # Each channel's output is (pixel − mean) / std, so black and white determine both.
    std = 255 / np.median(white - black, axis=(1, 2))
    mean = -np.median(black, axis=(1, 2)) * std

    standardised = _transform_test_image(
        transform, red=_ramp(_TEST_HEIGHT)[:, None], green=_ramp(_TEST_WIDTH), blue=0
    )
    ramps = standardised * std[:, None, None] + mean[:, None, None]  # Back to 0 to 255.
    # The test image has red but no blue. So if the last channel is the brighter, red comes last.
    is_bgr = bool(ramps[2].mean() > ramps[0].mean())
    red, green, _ = ramps[::-1] if is_bgr else ramps
    height_kept = _fraction_kept(red.mean(axis=1))  # Red rises from top to bottom.
    width_kept = _fraction_kept(green.mean(axis=0))  # Green rises from left to right.

    # Stretching keeps the same fraction of both sides. Cropping scales both sides alike.
    stretch = math.isclose(height_kept, width_kept, rel_tol=_TOLERANCE)
    vertical_shrink = height_kept * _TEST_HEIGHT / height
    horizontal_shrink = width_kept * _TEST_WIDTH / width
    keeps_aspect_ratio = math.isclose(vertical_shrink, horizontal_shrink, rel_tol=_TOLERANCE)
    adds_padding = np.ptp(white, axis=(1, 2)).max() > _MAX_WHITE_RANGE
    if adds_padding or not (stretch or keeps_aspect_ratio):
        warn(
            f"{model_name} pads or crops images in a way that calmix cannot reproduce. "
            "calmix scales them and crops the centre instead."
        )
    # One side may also have been cut to fit the aspect ratio, so the other side shows the crop.
    crop = max(height_kept, width_kept)
    return Preprocessing(
        size=(height, width),
        crop=min(1, round(crop, 3)),
        stretch=stretch,
        mean=mean.round(4).tolist(),
        std=std.round(4).tolist(),
        is_bgr=is_bgr,
    )


def _transform_test_image(
    transform: Transform, red: Array | int, green: Array | int, blue: Array | int
) -> Array:
    """Return what the transform makes of a test image with these channels."""
    shape = (_TEST_HEIGHT, _TEST_WIDTH)
    pixels = np.stack([np.broadcast_to(channel, shape) for channel in (red, green, blue)], axis=2)
    image = Image.fromarray(np.rint(pixels).astype(np.uint8))
    return np.asarray(transform(image), float)


def _ramp(length: int) -> Array:
    """Return values that rise evenly from 0 to 255, taken at the centres of `length` pixels."""
    return (np.arange(length) + 0.5) * 255 / length


def _fraction_kept(ramp: Array) -> float:
    """Return how much of its range from 0 to 255 a ramp still spans, by a least-squares line."""
    positions = np.arange(len(ramp)) / len(ramp)  # From 0 to 1, so the slope is the total rise.
    slope, _ = np.polyfit(positions, ramp, 1)
    return float(slope) / 255
