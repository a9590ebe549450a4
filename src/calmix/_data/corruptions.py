"""The noise and the blur under which the report on an image model measures it.

Images are arrays (n, H, W, channels), in which 0 is black and `WHITE` is white.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calmix._utils.arrays import Array

WHITE = 255

# At most this many test images are scored at each strength.
MAX_CORRUPTED_IMAGES = 1000


def _add_noise(pixels: Array, strength: float, rng: np.random.Generator) -> Array:
    """Add Gaussian noise, whose std is this fraction of the range from black to white."""
    noise = rng.standard_normal(pixels.shape, np.float32) * (WHITE * strength)
    return (pixels + noise).clip(0, WHITE)


def _blur(pixels: Array, strength: float, rng: np.random.Generator) -> Array:
    """Apply a Gaussian blur, whose std is this fraction of the image's longer side.

    `rng` is unused. It is there so that all corruptions have the same signature.
    """
    from scipy.ndimage import gaussian_filter

    std = strength * max(pixels.shape[1:3])
    return gaussian_filter(pixels, std, output=np.float32, mode="nearest", axes=(1, 2))


@dataclass(frozen=True)
class Corruption:
    """A function that degrades images, and the rising strengths at which it is applied."""

    apply: Callable[[Array, float, np.random.Generator], Array]
    strengths: tuple[float, ...]


CORRUPTIONS = {
    "noise": Corruption(_add_noise, (0.02, 0.05, 0.1, 0.2)),
    "blur": Corruption(_blur, (0.015, 0.03, 0.05, 0.08)),
}
