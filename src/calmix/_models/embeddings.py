"""Scaling and caching the embeddings of a frozen model, for images and texts alike.

A *frozen* model is a pretrained network whose weights stay fixed. calmix trains a small model on
its embeddings, after standardising them. Embedding is the slow step, so training caches each batch
on disk.
"""

import hashlib
import json
from pathlib import Path
from typing import Protocol

import safetensors.numpy

from calmix._utils.arrays import Array
from calmix._utils.files import EMBEDDINGS_FOLDER, Json, Tensors, write_file

# No dimension's std counts as less than this fraction of the mean std, so that standardising does
# not magnify the noise of a dimension that is almost constant.
_MIN_RELATIVE_STD = 0.1


class Embedder(Protocol):
    """A frozen model that maps a batch to its embeddings."""

    architecture: Json  # The settings from which the network is built.
    weights: Tensors  # Its arrays, by name.

    def __call__(self, batch: Array, /) -> Array: ...


def fit_standardisation(embeddings: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation with which to standardise embeddings."""
    std = embeddings.std(axis=0)
    floor = _MIN_RELATIVE_STD * std.mean()
    if floor == 0:  # Every dimension is constant, so avoid dividing by zero.
        floor = 1
    return embeddings.mean(axis=0), std.clip(min=floor)


class CachedEmbedder:
    """An embedder that caches each batch under `folder`, so that training can resume.

    Each file is named after a hash of the model and the batch, so a stale one is never used. If
    `folder` is None, nothing is cached.
    """

    def __init__(self, embedder: Embedder, folder: Path | None) -> None:
        digest = hashlib.sha256(json.dumps(embedder.architecture, sort_keys=True).encode())
        for _, weights in sorted(embedder.weights.items()):
            digest.update(weights.tobytes())
        self._embedder = embedder
        self._folder = folder
        self._model_digest = digest.digest()

    def __call__(self, batch: Array) -> Array:
        """Return the batch's embeddings from the cache, or else compute and cache them."""
        if self._folder is None:
            return self._embedder(batch)
        digest = hashlib.sha256(self._model_digest + repr(batch.shape).encode() + batch.tobytes())
        file = self._folder / EMBEDDINGS_FOLDER / f"{digest.hexdigest()[:32]}.safetensors"
        try:
            return safetensors.numpy.load(file.read_bytes())["embeddings"]
        except (OSError, KeyError, safetensors.SafetensorError):  # Not cached yet, or damaged.
            embeddings = self._embedder(batch)
            write_file(file, safetensors.numpy.save({"embeddings": embeddings}))
            return embeddings
