"""Many images, decoded when they are needed or, if they are few, once."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from PIL import Image

from calmix._arrays import Array
from calmix._errors import CalmixError, plural, quote
from calmix._images.decode import Size, Unreadable, decode, fitted, size_of

IN_MEMORY_BYTES = 256 * 2**20
_CHECKED_AT_ONCE, _NAMED = 64, 10


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    def ready(self) -> bool:
        return self.items.shape[1:3] == self.size

    @property
    def nbytes(self) -> int:
        return len(self) * self.size[0] * self.size[1] * 3

    def read(self, threads: int = 1) -> Array:
        """uint8 (n, height, width, 3)."""
        if self.ready:
            return np.require(self.items, requirements=["C", "W"])
        if threads == 1:
            return np.stack([self._one(item) for item in self.items])
        with ThreadPoolExecutor(threads) as pool:  # Pillow decodes without holding the interpreter
            return np.stack(list(pool.map(self._one, self.items)))

    def _one(self, item: str | Array) -> Array:
        return decode(item, self.size) if isinstance(item, str) else fitted(Image.fromarray(item), self.size)


def checked(parts: list[Images]) -> list[Images]:
    """Decode every file now, so that none fails an hour into training. A small set is then kept as it was decoded."""
    keep = sum(part.nbytes for part in parts) <= IN_MEMORY_BYTES
    failures: list[Unreadable] = []

    def attempt(part: Images, row: int, kept: Array | None) -> Unreadable | None:
        try:
            image = part._one(part.items[row])
        except Unreadable as error:
            return error
        if kept is not None:
            kept[row] = image
        return None

    results = []
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, cores())) as pool:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it is for sizes under the limit
        for part in parts:
            if part.ready or (part.items.dtype != object and not keep):
                results.append(part)
                continue
            kept = np.empty((len(part), *part.size, 3), np.uint8) if keep else None
            for start in range(0, len(part), _CHECKED_AT_ONCE):
                rows = range(start, min(start + _CHECKED_AT_ONCE, len(part)))
                failures += filter(None, pool.map(partial(attempt, part, kept=kept), rows))
            results.append(part if kept is None else Images(kept, part.size))
    if failures:
        named = "; ".join(f"{quote(error.path, 200)} ({error.reason})" for error in failures[:_NAMED])
        more = f"; and {len(failures) - _NAMED:,} more" if len(failures) > _NAMED else ""
        raise CalmixError(f"Cannot read {plural(len(failures), 'image')}: {named}{more}. Replace or remove them.")
    return results
