"""Read the full values of images with more than 8 bits per channel, such as a microscope's.

Pillow's usual conversion to RGB would ruin such an image. It clips a grey one to white above 255,
and keeps only the high byte of a colour one. This module returns the values as they were saved, and
`levels.py` then scales them to 8 bits.
"""

import re
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from calmix._models.images.files import RawImage, open_image
from calmix._utils.arrays import Array


def high_bit_depth_values(raw_image: RawImage) -> Array | None:
    """Return the unscaled values (H, W, C) of an image that is not 8-bit, and otherwise None."""
    if isinstance(raw_image, np.ndarray):
        return None if raw_image.dtype == np.uint8 else raw_image
    with open_image(raw_image) as image:
        if isinstance(raw_image, str) and is_16_bit_colour(image):
            return read_16_bit_colour(raw_image)
        if is_high_bit_depth_grey(image):
            return np.asarray(ImageOps.exif_transpose(image))[..., None]
        return None


def is_high_bit_depth_grey(image: Image.Image) -> bool:
    """Return whether an image is grey and has more than 8 bits per pixel."""
    # Pillow's modes "I" and "I;16" hold integers, and "F" holds floats.
    return image.mode.startswith("I") or image.mode == "F"


def is_16_bit_colour(image: Image.Image) -> bool:
    """Return whether an image is a colour TIFF or PNG file with 16 bits per channel."""
    if image.format == "TIFF":
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [8])
        return image.mode in ("RGB", "RGBA") and max(bits) > 8
    if image.format == "PNG" and not is_high_bit_depth_grey(image):
        # Pillow describes each block of pixel data by a "tile", whose `args` give the layout in
        # the file. That is "RGB;16B" for 16-bit big-endian RGB.
        return any(str(tile.args).endswith(";16B") for tile in getattr(image, "tile", ()))
    return False


def read_16_bit_colour(path: str) -> Array:
    """Return all 16 bits of a colour file, as uint16 (H, W, 3).

    Pillow keeps only the high bytes, which would leave a 12-bit camera's image with 16 shades. So
    the file is decoded a second time with its byte order swapped, which gives the low bytes.
    """
    with open_image(path) as image:
        high_bytes = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    with open_image(path) as image:
        assert isinstance(image, ImageFile.ImageFile)
        # Each tile's `args` tell Pillow the byte order of one block of pixel data.
        image.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in image.tile]
        low_bytes = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    values = (high_bytes << 8) | low_bytes
    has_varying_alpha = values.shape[2] == 4 and np.ptp(values[..., 3]) > 0
    if has_varying_alpha:
        raise ValueError("it has both 16 bits and transparency")
    return values[..., :3]


def _swap_byte_order(tile_args: Any) -> Any:
    """Return a tile's arguments with the opposite byte order, such as "RGB;16L" for "RGB;16B".

    `tile_args` is that layout string, or a tuple that starts with it. Its last letter is the byte
    order: B for big-endian, L for little-endian and N for this machine's own.
    """
    layout = tile_args if isinstance(tile_args, str) else tile_args[0]
    match = re.fullmatch(r"(RGB[AX]?;16)([BLN])", layout)
    if not match:
        raise ValueError(f"its 16-bit layout {layout} cannot be read in full")
    channels_and_bits, byte_order = match.groups()
    is_big_endian = byte_order == "B" or (byte_order == "N" and sys.byteorder == "big")
    swapped = channels_and_bits + ("L" if is_big_endian else "B")
    return swapped if isinstance(tile_args, str) else (swapped, *tile_args[1:])
