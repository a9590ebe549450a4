"""Embedding images with a frozen backbone: once for all splits, and so that an interrupted call goes on."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

from calmix._arrays import Array, cores
from calmix._folders import EMBEDDINGS, write_file
from calmix._inputs.images.images import Images
from calmix._progress import progress_bar

if TYPE_CHECKING:
    from calmix._learners.pixels.scorer import Embedder

_BATCH_PIXELS = 16 * 224**2  # on a CPU, larger batches outgrow the cache and are slower


def _batches(images: Images) -> Iterator[Array]:
    rows = max(1, _BATCH_PIXELS // (images.size[0] * images.size[1]))
    return (images[start : start + rows].read(min(8, cores())) for start in range(0, len(images), rows))


@dataclass(frozen=True)
class Embedding:
    """A backbone, and the mean and standard deviation of its embeddings of the training images."""

    embedder: "Embedder"
    mean: Array
    std: Array

    @classmethod
    def fit(cls, embedder: "Embedder", embeddings: Array) -> Self:
        std = embeddings.std(axis=0)  # a unit that is all but dead must not be magnified
        return cls(embedder, embeddings.mean(axis=0), std.clip(0.1 * std.mean() or 1))

    def standardise(self, embeddings: Array) -> Array:
        return (embeddings - self.mean) / self.std

    def __call__(self, images: Images) -> Iterator[Array]:
        return (self.standardise(self.embedder(pixels)) for pixels in _batches(images))


@dataclass
class EmbeddingCache:
    """Each batch is saved in `out` under a hash of the backbone and the pixels, so that no stale one can be taken."""

    embedder: "Embedder"
    out: Path | None
    verbose: bool
    _known: dict[tuple[int, object], Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        digest = hashlib.sha256(json.dumps(self.embedder.architecture, sort_keys=True).encode())
        for _, weights in sorted(self.embedder.weights.items()):
            digest.update(weights.tobytes())
        self._backbone = digest.digest()

    def embed(self, parts: dict[int, Images]) -> dict[int, Array]:
        """A key must stand for the same images in every call."""
        new = {key: images for key, images in parts.items() if (key, images.decoder) not in self._known}
        done, total = 0, sum(map(len, new.values()))
        with progress_bar(self.verbose, "Embedding {}", "image {:,} of {:,}") as progress:
            for key, images in new.items():
                batches = []
                for pixels in _batches(images):
                    batches.append(self._embed_batch(pixels))
                    progress("the images", done := done + len(pixels), total)
                self._known[key, images.decoder] = np.concatenate(batches)
        return {key: self._known[key, images.decoder] for key, images in parts.items()}

    def _embed_batch(self, pixels: Array) -> Array:
        if self.out is None:
            return self.embedder(pixels)
        name = hashlib.sha256(self._backbone + repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]
        file = self.out / EMBEDDINGS / f"{name}.safetensors"
        try:
            return safetensors.numpy.load(file.read_bytes())["embeddings"]
        except (OSError, KeyError, safetensors.SafetensorError):
            embeddings = self.embedder(pixels)
            write_file(file, safetensors.numpy.save({"embeddings": embeddings}))
            return embeddings
