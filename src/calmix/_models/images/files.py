"""Open image files with Pillow, and read what their headers say.

All images are opened through `open_image`, so that a broken, huge or unknown file always raises the
same error, `Unreadable`, which names the file and the reason.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from PIL import ExifTags, Image, UnidentifiedImageError

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError

Size: TypeAlias = tuple[int, int]  # height and width; Pillow's `size` has them the other way round
RawImage: TypeAlias = str | Image.Image | Array  # a path, a Pillow image, or an array (H, W, C)

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_OTHER_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
SUFFIXES = _JPEG_SUFFIXES + _OTHER_SUFFIXES

# Only these formats are tried, because Pillow hands some others to external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")

_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class Unreadable(CalmixError):
    """An error for an image that cannot be decoded."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read the image {self.path!r}: {self.reason}. Replace or remove it."


def is_image(name: str | os.PathLike[str]) -> bool:
    """Return whether a file name has the extension of an image."""
    return os.fspath(name).lower().endswith(SUFFIXES)


@contextmanager
def open_image(path_or_image: str | Image.Image) -> Iterator[Image.Image]:
    """Yield a Pillow image, and turn any error in the `with` block into `Unreadable`.

    Pillow decodes lazily, so most errors arise in the block, when the pixels are first used.
    """
    if isinstance(path_or_image, str):
        path = path_or_image
    else:
        path = getattr(path_or_image, "filename", "") or "in memory"
    try:
        if isinstance(path_or_image, str):
            Image.init()  # Registers the formats that this Pillow supports, in `Image.OPEN`.
            formats = [name for name in _FORMATS if name in Image.OPEN]
            with Image.open(path, formats=formats) as image:
                yield image
        else:
            yield path_or_image
    except Image.DecompressionBombError:
        # Pillow warns above its `MAX_IMAGE_PIXELS`, and raises this error above twice that.
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise Unreadable(path, f"it is over the limit of {limit:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable(path, "it is not in a known image format") from None
    except Unreadable:  # A nested `open_image` has already explained the error.
        raise
    except Exception as error:  # Pillow's decoders raise many types for a broken file
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise Unreadable(path, reason) from None


def size_of(path: str) -> Size | None:
    """Return an image's size after its EXIF rotation, or None if its header cannot be read."""
    try:
        with open_image(path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            # Pillow already applies the rotation to a TIFF file's size.
            if orientation in _SIDEWAYS_ORIENTATIONS and image.format != "TIFF":
                return image.width, image.height
            return image.height, image.width
    except Unreadable:  # decoding it will report the reason
        return None


def has_pages(raw_image: RawImage) -> bool:
    """Return whether a file has several pages or frames.

    A JPEG never counts, since a camera's second frame is only a preview or a depth map.
    """
    if not isinstance(raw_image, str) or raw_image.lower().endswith(_JPEG_SUFFIXES):
        return False
    with open_image(raw_image) as image:
        return getattr(image, "is_animated", False)
