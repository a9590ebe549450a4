"""From an image as it was saved to 8-bit RGB of the size that a network takes."""

import os
from typing import TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from calmix._arrays import Array
from calmix._errors import CalmixError

Size: TypeAlias = tuple[int, int]  # height, width

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")  # Pillow hands some others to other programs
_TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class Unreadable(CalmixError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read the image {self.path!r}: {self.reason}. Replace or remove it."


def is_image(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(SUFFIXES)


def _open(path: str) -> Image.Image:
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def size_of(path: str) -> Size | None:
    """From the header alone; None if even that cannot be read."""
    try:
        with _open(path) as image:
            return image.size if image.getexif().get(ExifTags.Base.Orientation) in _TURNED else image.size[::-1]
    except Exception:  # the full check names the image and the reason
        return None


def decode(path: str, size: Size) -> Array:
    try:
        with _open(path) as image:
            image.draft("RGB", (2 * max(size),) * 2)  # a JPEG decodes far quicker at a fraction of its size
            return resize(_rgb(ImageOps.exif_transpose(image)), size)
    except Image.DecompressionBombError:
        raise Unreadable(path, f"it is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable(path, "it is not in a known image format") from None
    except Exception as error:  # Pillow's decoders raise many types for a broken file
        raise Unreadable(path, getattr(error, "strerror", None) or str(error).rstrip(".")) from None


def resize(image: Image.Image, size: Size) -> Array:
    """Scaled to cover `size`, and cropped round its centre."""
    wanted = size[::-1]
    return np.asarray(image if image.size == wanted else ImageOps.fit(image, wanted, Image.Resampling.BILINEAR))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these at 255, and turn them white
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}, not within 0 to {white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def as_pixels(x: Array, name: str) -> Array:
    """uint8 (n, H, W, 3) from grey or colour, channels first or last, and integers to 255 or floats to 1."""
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim != 4 or not x.size or x.dtype.kind not in "biuf" or not {x.shape[1], x.shape[3]} & {1, 3, 4}:
        raise CalmixError(
            f"{name} must be images of shape (n, H, W), (n, H, W, C) or (n, C, H, W), with 1, 3 or 4 channels; "
            f"it is {x.dtype} of shape {x.shape}."
        )
    x = x if x.shape[3] in (1, 3, 4) else x.transpose(0, 2, 3, 1)
    if x.dtype != np.uint8:
        low, high = x.min(), x.max()
        white = 65535 if x.dtype == np.uint16 and high > 255 else 1 if x.dtype.kind in "bf" and high <= 1 else 255
        if not 0 <= low <= high <= white:
            raise CalmixError(
                f"The values of {name} run from {low:g} to {high:g}. Give pixels from 0 to 1, or from 0 to 255: "
                "calmix standardises them itself."
            )
        x = np.stack([np.rint(image * (255 / white)).astype(np.uint8) for image in x])
    if x.shape[3] == 4:
        return np.stack([np.asarray(_rgb(Image.fromarray(image))) for image in x])
    return np.broadcast_to(x, (*x.shape[:3], 3))
