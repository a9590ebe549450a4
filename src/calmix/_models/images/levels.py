"""Scale images that are not 8-bit (uint8), such as a scanner's or a microscope's, to 8 bits.

Such images often use a small part of their type's range: a 12-bit scanner may save 16-bit files
whose values run from 100 to 4000. So a black level and a white level are fitted on the training
images and saved with the model, and every image is mapped linearly from those to 0 and 255.

A few hot or dead pixels, or a few faulty images, must not stretch the range so far that all other
values become one grey. Outliers are therefore dropped twice: among each image's pixels by
`robust_range`, and then among the images by `fit_levels`. The *bulk* is the range of the values
without their extremes, against which an extreme is judged.

At prediction, `levels_of_array` chooses the levels for an array of new images, and
`warn_of_clipping` reports images whose values lie far outside the saved levels.
"""

from functools import reduce
from typing import TypeAlias

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural
from calmix._utils.notes import warn

Levels: TypeAlias = tuple[float, float]  # the values that become black and white

# The next three values are rules of thumb.
# An extreme is an outlier if it lies beyond the bulk by this many times the bulk's width. With a
# bulk from 100 to 200, that is above 600. Keeping an extreme costs contrast, but clips nothing.
_OUTLIER_WIDTHS = 4
# The bulk of a training set's values leaves out this fraction of the images at each end.
_FAULTY_IMAGE_FRACTION = 0.02
# New images often pass the training images' extremes by a little. They get a warning only beyond
# this fraction of the range.
_CLIPPING_MARGIN = 0.1

# An image with a shorter side than this is too small to tell an outlying pixel from its content.
_MIN_SIDE_FOR_OUTLIERS = 4


def to_8_bits(values: Array, levels: Levels) -> Array:
    """Map the black level to 0 and the white level to 255. An 8-bit image is returned unchanged."""
    if values.dtype == np.uint8:
        return values
    black, white = levels
    gain = 255 / (white - black or 1)  # `or 1` avoids dividing by zero if the levels are equal.
    return np.rint((values - float(black)) * gain).clip(0, 255).astype(np.uint8)


def fit_levels(ranges: Array, dtype: np.dtype) -> Levels | None:
    """Fit the levels on the training images.

    Args:
        ranges: Each image's minimum, maximum and the two ends of its `robust_range`, (n, 4). A
            uint8 image has NaN.
        dtype: The type of the array of images, or object for files.

    Returns:
        - None if the images need no levels, because they are uint8 or run from 0 to 1.
        - (0, 255) for 8-bit values in an array of a general type, such as int64 or float32.
        - Otherwise, the range of the images' values without outliers.
    """
    is_uint8 = np.isnan(ranges[:, 0])
    if is_uint8.all():
        return None
    minima, maxima, robust_lows, robust_highs = ranges[~is_uint8].T
    is_from_files = dtype == np.object_
    # A uint16 array or a high-bit-depth file comes from a device such as a scanner. Values up to
    # 255 then mean dark images, whose contrast should be stretched, and not 8-bit images.
    is_device_output = dtype == np.uint16 or is_from_files
    may_be_unit_scale = dtype.kind in "bf" or is_from_files  # "b" is boolean, and "f" is float.
    if minima.min() >= 0:
        if maxima.max() <= 1 and may_be_unit_scale:
            return None
        if maxima.max() <= 255 and not is_device_output:
            return 0, 255
    return _without_outliers(
        low=float(robust_lows.min()),
        high=float(robust_highs.max()),
        bulk_low=float(np.quantile(robust_lows, _FAULTY_IMAGE_FRACTION, method="higher")),
        bulk_high=float(np.quantile(robust_highs, 1 - _FAULTY_IMAGE_FRACTION, method="lower")),
    )


def robust_range(values: Array) -> tuple[float, float]:
    """Return the range of one image (H, W, C), ignoring hot or dead pixels and lines.

    The bulk is measured on squares of 2×2 pixels, because a single faulty pixel, or a line one
    pixel wide, cannot fill a square. The result is the image's minimum and maximum, except that one
    which lies far outside the bulk is replaced by the bulk's end.
    """
    low = float(values.min())
    high = float(values.max())
    if min(values.shape[:2]) < _MIN_SIDE_FOR_OUTLIERS:
        return low, high
    # These four shifted views hold the four pixels of every 2×2 square.
    corners = values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]
    brightest_of_each_square = reduce(np.maximum, corners)
    darkest_of_each_square = reduce(np.minimum, corners)
    bulk_low = float(brightest_of_each_square.min())  # Some square is entirely this dark.
    bulk_high = float(darkest_of_each_square.max())  # Some square is entirely this bright.
    return _without_outliers(low, high, bulk_low, bulk_high)


def _without_outliers(
    low: float, high: float, bulk_low: float, bulk_high: float
) -> tuple[float, float]:
    """Return `low` and `high`, but replace one that lies far outside the bulk by the bulk's end."""
    if bulk_high <= bulk_low:
        return low, high
    margin = _OUTLIER_WIDTHS * (bulk_high - bulk_low)
    if low < bulk_low - margin:
        low = bulk_low
    if high > bulk_high + margin:
        high = bulk_high
    return low, high


def levels_of_array(images: Array, fitted: Levels | None) -> Levels:
    """Return the levels for an array of new images, given those `fitted` in training, if any."""
    if fitted:
        return (0, 1) if _is_clearly_on_unit_scale(images) else fitted
    return _standard_levels(images)


def _standard_levels(images: Array) -> Levels:
    """Return the smallest standard scale that holds the values: 0 to 1, 8-bit or 16-bit.

    This is for a model that was trained on ordinary images. New images should be like those, so
    small uint16 values are read as 8-bit here, and not as dark images as in `fit_levels`.
    """
    if is_on_unit_scale(images):
        return 0, 1
    low = images.min()
    high = images.max()
    if images.dtype == np.uint16:
        if high > 255:
            return 0, 65535
        warn(
            "These 16-bit values are all below 256, and were read as 8-bit. To be sure of their "
            "scale, give uint8."
        )
    if not 0 <= low <= high <= 255:
        raise CalmixError(
            f"The images' values run from {low:g} to {high:g}, but this model was trained on "
            "8-bit images. Give pixels from 0 to 1, or from 0 to 255."
        )
    return 0, 255


def is_on_unit_scale(images: Array) -> bool:
    """Return whether an array holds booleans, or floats from 0 to 1.

    Negative floats are not checked for, because `arrays.as_images` has already refused them.
    """
    return bool(images.dtype.kind in "bf" and images.max() <= 1)


def _is_clearly_on_unit_scale(images: Array) -> bool:
    """Return whether an array is on the scale from 0 to 1, and is not merely very dark."""
    if not is_on_unit_scale(images):
        return False
    # Floats that are all exactly 0 or 1 could also be a nearly black 16-bit image. A value with a
    # fractional part, such as 0.5, rules that out.
    return images.dtype == bool or any((image % 1).any() for image in images)


def warn_of_clipping(ranges: Array, levels: Levels) -> None:
    """Warn if any image's `robust_range`, (n, 2), lies well outside the fitted levels."""
    black, white = levels
    lows, highs = ranges.T
    margin = _CLIPPING_MARGIN * (white - black)
    n_clipped = int(((lows < black - margin) | (highs > white + margin)).sum())
    if n_clipped:
        warn(
            f"The training images' values ran from {black:g} to {white:g}, and those of "
            f"{plural(n_clipped, 'image')} lie well outside that (all run from "
            f"{np.nanmin(ranges):g} to {np.nanmax(ranges):g}). They were clipped: check that they "
            "were recorded in the same way."
        )
