"""Which values are black and white in images that are not 8-bit, such as a scanner's or a microscope's."""

from typing import TypeAlias

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import CalmixError, plural, warn

Levels: TypeAlias = tuple[float, float]

_LEEWAY = 0.1  # of the range: new images pass the training images' extremes by a little all the time


def to_8_bits(values: Array, levels: Levels) -> Array:
    if values.dtype == np.uint8:
        return values
    low, high = levels
    return np.rint((values - float(low)) * (255 / (high - low or 1))).clip(0, 255).astype(np.uint8)


def fit_levels(ranges: Array, dtype: np.dtype) -> Levels | None:
    """From each training image's least and greatest value, (n, 2). `dtype` is the array's, or object for files.

    None if all are 8-bit, or run from 0 to 1.
    """
    if np.isnan(ranges).all():
        return None
    low, high = float(np.nanmin(ranges)), float(np.nanmax(ranges))
    if low >= 0 and high <= 1 and dtype.kind in "bfO":
        return None
    return (0, 255) if low >= 0 and high <= 255 and dtype not in (np.uint16, object) else (low, high)


def levels_of_array(x: Array, fitted: Levels | None) -> Levels:
    """Those that were `fitted`, unless `x` is plainly on another of the usual scales; else the usual one that fits."""
    unit = x.dtype.kind in "bf" and x.max() <= 1
    if fitted:
        return (0, 1) if unit and (x.dtype == bool or any((image % 1).any() for image in x)) else fitted
    if unit:
        return 0, 1
    low, high = x.min(), x.max()
    if x.dtype == np.uint16 and high <= 255:
        warn("These 16-bit values are all below 256, and were read as 8-bit. To be sure of their scale, give uint8.")
    if not 0 <= low <= high <= (white := 65535 if x.dtype == np.uint16 and high > 255 else 255):
        raise CalmixError(
            f"The images' values run from {low:g} to {high:g}, and this model learned from ordinary ones. Give pixels "
            "from 0 to 1, or from 0 to 255."
        )
    return 0, white


def warn_of_clipping(ranges: Array, levels: Levels) -> None:
    low, high = levels
    leeway = _LEEWAY * (high - low)
    if count := int(((ranges[:, 0] < low - leeway) | (ranges[:, 1] > high + leeway)).sum()):
        warn(
            f"The training images' values ran from {low:g} to {high:g}, and those of {plural(count, 'image')} lie "
            f"well outside that (all run from {np.nanmin(ranges):g} to {np.nanmax(ranges):g}). They were clipped: "
            "check that they were recorded in the same way."
        )
