"""Decode one image into 8-bit RGB pixels of the size that a network takes.

A `Decoder` is saved with the model, so that training and prediction see the same pixels. It:

1. rotates the image as its EXIF data say;
2. scales an image that has more than 8 bits per channel, such as a scanner's, to 8 bits;
3. puts a transparent image on a white background;
4. crops the centre, and resizes that.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from calmix._models.images.files import (
    RawImage,
    Size,
    open_image,
)
from calmix._models.images.high_bit_depth import (
    is_16_bit_colour,
    is_high_bit_depth_grey,
    read_16_bit_colour,
)
from calmix._models.images.levels import Levels, to_8_bits
from calmix._utils.arrays import Array

MAX_SIZE = 1024  # the longest side, in pixels, that a network may take


@dataclass(frozen=True)
class Decoder:
    """A function that decodes an image to 8-bit RGB, crops it about its centre, and resizes it.

    Attributes:
        size: The height and width of the result.
        levels: The two values that become black and white in an image that is not 8-bit, such as
            (100, 4000). They are fitted on the training images, and are None if those needed none.
        crop: The central fraction of each side that is kept: 0.875 trims a border, and 1 none.
        stretch: Whether to distort an image whose aspect ratio differs from that of `size`. If
            False, its longer side is cut to that ratio, before `crop` applies.
        resample: Pillow's resampling filter.
    """

    size: Size
    levels: Levels | None = None
    crop: float = 1.0
    stretch: bool = False
    resample: int = Image.Resampling.BILINEAR

    def __call__(self, raw_image: RawImage) -> Array:
        """Return a file, a Pillow image or an array (H, W, C) as uint8 (height, width, 3)."""
        if isinstance(raw_image, np.ndarray):
            return self._to_resized_rgb(_array_to_image(raw_image, self.levels))
        with open_image(raw_image) as image:
            if isinstance(raw_image, str):  # A file's path.
                # Pillow reduces colour to 8 bits, so 16-bit colour needs a reader of our own.
                if self.levels and is_16_bit_colour(image):
                    values = read_16_bit_colour(raw_image)  # This also rotates the image.
                    return self._to_resized_rgb(_array_to_image(values, self.levels))
                # `draft` lets a JPEG decode at a reduced size, which is far quicker. Asking for
                # twice the final size leaves enough detail for the resize.
                min_side = 2 * max(self.size)
                image.draft("RGB", (min_side, min_side))
            image = ImageOps.exif_transpose(image)
            if is_high_bit_depth_grey(image):
                image = self._grey_to_8_bits(image)
            return self._to_resized_rgb(image)

    def _grey_to_8_bits(self, image: Image.Image) -> Image.Image:
        """Scale a grey image to 8 bits. Without `levels`, white is 1.0 or the integer 65535."""
        values = np.asarray(image)[..., None]
        if self.levels:
            return _array_to_image(values, self.levels)
        holds_floats = image.mode == "F"
        white = 1 if holds_floats else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(
                f"its values run from {values.min():g} to {values.max():g}, not 0 to {white}"
            )
        return _array_to_image(values, (0, white))

    def _to_resized_rgb(self, image: Image.Image) -> Array:
        """Put the image on a white background, and resize its centre to `size`."""
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        image = image.convert("RGB")
        height, width = self.size
        if image.size == (width, height) and self.crop == 1:
            return np.asarray(image)
        return np.asarray(image.resize((width, height), self.resample, box=self._crop_box(image)))

    def _crop_box(self, image: Image.Image) -> tuple[float, float, float, float]:
        """Return the left, top, right and bottom edges of the central region that is kept."""
        # These sizes are in Pillow's order, (width, height).
        image_size = np.array(image.size)
        box_size = image_size
        if not self.stretch:  # Keep the largest box that has the output's aspect ratio.
            height, width = self.size
            output_size = np.array([width, height])
            shrink_factor = (image_size / output_size).min()
            box_size = np.minimum(image_size, output_size * shrink_factor)
        box_size = self.crop * box_size
        left, top = (image_size - box_size) / 2
        right, bottom = (image_size + box_size) / 2
        return left, top, right, bottom


def _array_to_image(values: Array, levels: Levels | None) -> Image.Image:
    """Make an 8-bit image of values (H, W, C), in which the levels become black and white."""
    pixels = to_8_bits(values, levels or (0, 255))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
