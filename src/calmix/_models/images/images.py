"""`Images`: the collection from which a network reads its batches of pixels.

To *decode* an image is to open it, crop and resize it, and convert it to 8-bit RGB. A data set may
be too large to decode into memory. So `Images` holds the images as they were given, together with a
`Decoder`, and decodes only the selection that is read:

    images = Images.from_raw(paths, Decoder(size=(32, 32)))
    pixels = images[:128].read()  # uint8 (128, 32, 32, 3)

Training also uses two functions here. `typical_size` helps to choose the decoder's size, and
`load_if_small` decodes a small data set once, so that each epoch need not decode it again.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from calmix._models.images.decode import Decoder
from calmix._models.images.files import RawImage, Size, size_of
from calmix._models.images.high_bit_depth import high_bit_depth_values
from calmix._models.images.levels import levels_of_array, robust_range, warn_of_clipping
from calmix._models.images.threads import decoding_threads, map_images
from calmix._utils.arrays import Array
from calmix._utils.notes import ignore_warning

# A data set that takes no more than this once decoded is kept in memory.
IN_MEMORY_BYTES = 256 * 2**20

# The typical size of image files is taken from this many headers.
_SAMPLED_HEADERS = 200


@dataclass(frozen=True)
class Images:
    """Images that are decoded when they are read.

    Attributes:
        items: An object array (n,) of paths or Pillow images, or an array of pixels (n, H, W, C).
        decoder: The final size and other settings. `decoder(item)` decodes one item.
    """

    items: Array
    decoder: Decoder

    @classmethod
    def from_raw(cls, items: Array, decoder: Decoder) -> Self:
        """Wrap images as the user gave them, which may be 16-bit or floats as well as 8-bit.

        The decoder converts them to 8 bits by its `levels`: the two values that become black and
        white, such as (100, 4000) for a scanner. These are None if the training images needed none.
        """
        if items.dtype == np.uint8:
            return cls(items, decoder)
        training_levels = decoder.levels
        is_pixel_array = items.dtype != object
        if is_pixel_array:
            # An array may need levels of its own, such as (0, 1) for floats from 0 to 1.
            decoder = replace(decoder, levels=levels_of_array(items, training_levels))
        uses_training_levels = decoder.levels == training_levels
        if training_levels and uses_training_levels:
            # Values far outside those levels would all be clipped to black or white.
            value_ranges = np.array(map_images(_high_bit_depth_range, items))
            warn_of_clipping(value_ranges, training_levels)
        return cls(items, decoder)

    @classmethod
    def decoded(cls, pixels: Array) -> Self:
        """Wrap pixels that need no further decoding."""
        return cls(pixels, Decoder(size=pixels.shape[1:3]))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.items[rows], self.decoder)

    @property
    def size(self) -> Size:
        """The height and width of the decoded images."""
        return self.decoder.size

    @property
    def in_memory(self) -> bool:
        """Whether the items are an array of finished pixels, so that `read` need not decode."""
        rgb_shape = (*self.size, 3)
        grey_shape = (*self.size, 1)
        has_final_shape = self.items.shape[1:] in (rgb_shape, grey_shape)
        keeps_whole_image = self.decoder.crop == 1  # `crop` is the fraction of each side to keep.
        return self.items.dtype == np.uint8 and has_final_shape and keeps_whole_image

    def read(self, threads: int = 1) -> Array:
        """Return the pixels as uint8 (n, height, width, 3)."""
        if self.in_memory:
            # This repeats a grey image's one channel three times, and leaves RGB as it is.
            rgb = np.broadcast_to(self.items, (len(self), *self.size, 3))
            return np.require(rgb, requirements=["C_CONTIGUOUS", "WRITEABLE"])
        if threads == 1:
            return np.stack([self.decoder(item) for item in self.items])
        with ThreadPoolExecutor(threads) as pool:
            return np.stack(list(pool.map(self.decoder, self.items)))


def _high_bit_depth_range(raw_image: RawImage) -> tuple[float, float]:
    """Return an image's range of values without outliers, or NaNs for an 8-bit image."""
    values = high_bit_depth_values(raw_image)
    return (np.nan, np.nan) if values is None else robust_range(values)


def load_if_small(splits: list[Images]) -> list[Images]:
    """Decode all the splits of a data set now, if together they fit the memory budget."""
    decoded_bytes = sum(3 * len(images) * math.prod(images.size) for images in splits)  # 3 for RGB
    if decoded_bytes > IN_MEMORY_BYTES:
        return splits
    with ignore_warning(Image.DecompressionBombWarning):
        return [
            images if images.in_memory else Images.decoded(images.read(decoding_threads()))
            for images in splits
        ]


def typical_size(items: Array) -> Size:
    """Return the median height and width of the first images."""
    is_pixel_array = items.dtype != object
    if is_pixel_array:
        return items.shape[1], items.shape[2]
    sizes = [size for size in map(size_of, items[:_SAMPLED_HEADERS]) if size]
    if not sizes:  # any size will do, since decoding them is about to raise an error
        return 32, 32
    height, width = np.median(sizes, axis=0)
    return round(height), round(width)
