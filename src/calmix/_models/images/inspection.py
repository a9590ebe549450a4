"""Decode every image once before training, and record what later steps need to know about it.

A broken file is thus reported at once, and not an hour into training. Each image gets:

- its range of values, from which the whole dataset's brightness scale is fitted later;
- a fingerprint, the hash of a thumbnail, by which exact duplicates are found;
- a random projection of its brightness, by which near-duplicates are found.

The thumbnail has 8 bits. An image with more is scaled by its *levels*: the two raw values that
become black and white, such as (100, 4000) for a 12-bit scanner.

Inspection also warns about files with several pages, such as TIFF stacks. Prediction repeats only
that check, through `warn_of_pages`.
"""

import hashlib
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from calmix._data.projection import random_projection
from calmix._models.images.decode import Decoder
from calmix._models.images.files import RawImage, Unreadable, has_pages
from calmix._models.images.high_bit_depth import high_bit_depth_values
from calmix._models.images.levels import Levels, is_on_unit_scale, robust_range, to_8_bits
from calmix._models.images.listing import ImageList
from calmix._models.images.threads import map_images
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote_some
from calmix._utils.notes import warn

# Near-duplicates are compared on a brightness map with this many pixels a side. The thumbnail
# that identifies exact duplicates has twice as many.
_BRIGHTNESS_MAP_SIDE = 16
_THUMBNAIL_SIZE = (2 * _BRIGHTNESS_MAP_SIDE, 2 * _BRIGHTNESS_MAP_SIDE)

# These are JPEG's weights for brightness, which JPEG preserves far better than colour.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


class ValueRanges(NamedTuple):
    """An image's extreme values, and its range without outlying pixels.

    All are NaN for an 8-bit image, which needs no scaling.
    """

    minimum: float = np.nan
    maximum: float = np.nan
    robust_low: float = np.nan
    robust_high: float = np.nan


class Inspection(NamedTuple):
    """The summary of one image.

    Attributes:
        fingerprint: A hash of a small thumbnail, which does not depend on the file's name or
            format. Images whose thumbnails are equal count as exact duplicates.
        value_ranges: The range of its values.
        projection: A random projection of its brightness map. Resizing and compression hardly
            change it, so near-duplicates have nearby projections.
    """

    fingerprint: int
    value_ranges: ValueRanges
    projection: Array


def inspect_images(images: ImageList, rows: Array) -> ImageList:
    """Return a copy of `images` that holds the summaries of the images at the indices `rows`.

    The other images are not read. Their entries are zeros, or NaN for the ranges.
    """
    items = images.items
    # White is 1 in an array of booleans or of floats from 0 to 1, and 255 in other ordinary arrays.
    array_max = 1 if is_on_unit_scale(items) else 255
    inspections = map_images(lambda row: inspect(items[row], array_max), rows)

    fingerprints = np.zeros(len(items), np.uint64)
    value_ranges = np.full((len(items), len(ValueRanges._fields)), np.nan)
    projections = np.zeros((len(items), len(inspections[0].projection)), np.float32)
    fingerprints[rows] = [inspection.fingerprint for inspection in inspections]
    value_ranges[rows] = [inspection.value_ranges for inspection in inspections]
    projections[rows] = [inspection.projection for inspection in inspections]
    warn_of_pages(images, rows)
    return replace(
        images, fingerprints=fingerprints, value_ranges=value_ranges, projections=projections
    )


def inspect(raw_image: RawImage, array_max: float = 255) -> Inspection:
    """Summarise one image, which is a file, a Pillow image or an array of pixels.

    There are three cases:

    1. An 8-bit image is summarised as it is.
    2. An array of another type with values from 0 to `array_max` (1 or 255) is an ordinary image.
       It is converted to 8 bits, so that it counts as a duplicate of its 8-bit version.
    3. Any other image, such as a 16-bit scan, is scaled by its own range, because the dataset's
       scale is not known until all images have been inspected.
    """
    values = high_bit_depth_values(raw_image)
    if values is None:  # The image is 8-bit.
        return _summarise(raw_image, ValueRanges(), levels=(0, 255))
    ranges = ValueRanges(float(values.min()), float(values.max()), *robust_range(values))
    extremes = np.array([ranges.minimum, ranges.maximum])
    if not np.isfinite(extremes).all():
        raise Unreadable(str(raw_image), "some of its values are not finite")
    is_ordinary_array = (
        isinstance(raw_image, np.ndarray) and 0 <= ranges.minimum <= ranges.maximum <= array_max
    )
    if is_ordinary_array:
        return _summarise(to_8_bits(values, (0.0, array_max)), ranges, levels=(0, 255))
    # Two images that differ only in brightness get the same thumbnail when each is scaled by its
    # own range. Their extremes are hashed too, so that they do not count as exact duplicates.
    levels = ranges.robust_low, ranges.robust_high
    return _summarise(values, ranges, levels, also_hashed=extremes.tobytes())


def _summarise(
    raw_image: RawImage, ranges: ValueRanges, levels: Levels, also_hashed: bytes = b""
) -> Inspection:
    """Hash and project a thumbnail, in which the two `levels` become black and white."""
    thumbnail = Decoder(_THUMBNAIL_SIZE, levels)(raw_image)
    digest = hashlib.blake2b(thumbnail.tobytes() + also_hashed, digest_size=8).digest()

    # The brightness map averages the thumbnail over squares of 2×2 pixels.
    squares = (thumbnail @ _LUMA_WEIGHTS).reshape(_BRIGHTNESS_MAP_SIDE, 2, _BRIGHTNESS_MAP_SIDE, 2)
    black, white = levels
    brightness_8_bit = squares.mean(axis=(1, 3)).ravel()
    # Convert back to raw pixel values, which are comparable between images with different levels.
    brightness = brightness_8_bit * (white - black) / 255 + black
    projection = (brightness @ _projection_matrix()).astype(np.float32)
    return Inspection(int.from_bytes(digest), ranges, projection)


@cache
def _projection_matrix() -> Array:
    """Return the random matrix that shortens every brightness map to its projection."""
    return random_projection(_BRIGHTNESS_MAP_SIDE**2)


def warn_of_pages(images: ImageList, rows: Array | slice = slice(None)) -> None:
    """Warn about files with several pages or frames, of which only the first is read."""
    if images.display_paths is None:
        return
    has_several_pages = map_images(has_pages, images.items[rows])
    paged_files = images.display_paths[rows][has_several_pages]
    if len(paged_files):
        warn(
            f"Only the first page was read of {plural(len(paged_files), 'file')} with several "
            f"pages or frames: {quote_some(paged_files.tolist())}. To use the others, save each as "
            "an image of its own."
        )
