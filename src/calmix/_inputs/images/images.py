"""Many images, decoded when they are needed or, if they are few, once."""

import hashlib
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from PIL import Image

from calmix._arrays import Array, cores
from calmix._errors import CalmixError, plural, quote_path
from calmix._inputs.images.decode import Size, Unreadable, decode, resize, size_of

IN_MEMORY_BYTES = 256 * 2**20
_CHECKED_AT_ONCE, _NAMED, _THUMBNAIL = 64, 10, (32, 32)


def typical_size(items: Array) -> Size:
    """The median height and width of a sample."""
    if items.dtype != object:
        return items.shape[1], items.shape[2]
    sizes = [size for path in items[:200] if (size := size_of(path))] or [(32, 32)]
    height, width = np.median(sizes, axis=0)
    return round(height), round(width)


@dataclass(frozen=True)
class Images:
    items: Array  # paths, or uint8 (n, H, W, 3)
    size: Size

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.items[rows], self.size)

    @property
    def in_memory(self) -> bool:
        return self.items.shape[1:3] == self.size

    def read(self, threads: int = 1) -> Array:
        """uint8 (n, height, width, 3)."""
        if self.in_memory:
            return np.require(self.items, requirements=["C", "W"])
        with ThreadPoolExecutor(threads) as pool:  # Pillow decodes without holding the interpreter
            return np.stack(list((map if threads == 1 else pool.map)(partial(_read, size=self.size), self.items)))


def _read(item: str | Array, size: Size) -> Array:
    return (
        decode(item, size)
        if isinstance(item, str)
        else item
        if item.shape[:2] == size
        else resize(Image.fromarray(item), size)
    )


def fingerprints(items: Array, rows: Array) -> list[int]:
    """A hash of each of these images' pixels, whatever its name or format.

    That decodes every file now, so none fails an hour into training.
    """

    def fingerprint(row: int) -> int | Unreadable:
        try:
            return int.from_bytes(hashlib.blake2b(_read(items[row], _THUMBNAIL).tobytes(), digest_size=8).digest())
        except Unreadable as error:
            return error

    found: list[Any] = []
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, cores())) as pool:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it is for sizes under the limit
        for part in np.array_split(rows, -(-len(rows) // _CHECKED_AT_ONCE)):
            found += (pool.map if items.dtype == object else map)(fingerprint, part)
    if failures := [error for error in found if isinstance(error, Unreadable)]:
        named = "; ".join(f"{quote_path(error.path)} ({error.reason})" for error in failures[:_NAMED])
        more = f"; and {len(failures) - _NAMED:,} more" if len(failures) > _NAMED else ""
        raise CalmixError(f"Cannot read {plural(len(failures), 'image')}: {named}{more}. Replace or remove them.")
    return found


def load_if_small(parts: list[Images]) -> list[Images]:
    if sum(3 * len(part) * part.size[0] * part.size[1] for part in parts) > IN_MEMORY_BYTES:
        return parts
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return [part if part.in_memory else Images(part.read(min(8, cores())), part.size) for part in parts]
