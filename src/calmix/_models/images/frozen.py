"""Embed images with a frozen backbone: a pretrained network whose weights stay fixed.

With `freeze=True`, calmix trains only a small model on the backbone's standardised embeddings.
`FrozenBackbone` is the backbone with that standardisation. It is saved with the model, and embeds
new images. `EmbeddingCache` serves training, where the same images are needed for several splits.

An embedding starts with statistics of the backbone's earlier layers, which only the
out-of-distribution detector reads. The rest is the last layer, and only that is standardised.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from calmix._models.embeddings import CachedEmbedder, fit_standardisation
from calmix._models.images.decode import Decoder
from calmix._models.images.images import Images
from calmix._models.images.threads import decoding_threads
from calmix._models.trained_model import split_layers
from calmix._utils.arrays import Array
from calmix._utils.progress import progress_bar

if TYPE_CHECKING:
    from calmix._models.networks.pixel_scorer import ImageEmbedder

# This is 8 images of 224×224. With DINOv2 on one CPU thread, 16 took longer for each image, and 4
# were no quicker.
_BATCH_PIXELS = 8 * 224**2


def _batches(images: Images) -> Iterator[Array]:
    """Yield the decoded pixels, uint8 (n, height, width, 3), a batch at a time."""
    batch_size = max(1, _BATCH_PIXELS // math.prod(images.size))
    for start in range(0, len(images), batch_size):
        yield images[start : start + batch_size].read(decoding_threads())


@dataclass(frozen=True)
class FrozenBackbone:
    """A backbone, with the mean and standard deviation of its last layer on the training images."""

    embedder: "ImageEmbedder"
    mean: Array
    std: Array

    @classmethod
    def fit(cls, embedder: "ImageEmbedder", embeddings: Array) -> Self:
        """Fit the standardisation on the training images' embeddings, (n, width)."""
        *_, last_layer = split_layers(embeddings, embedder.early_layer_widths)
        mean, std = fit_standardisation(last_layer)
        return cls(embedder, mean, std)

    def split(self, embeddings: Array) -> tuple[Array, Array]:
        """Return the statistics of the earlier layers, and the standardised last layer."""
        early_layers, last_layer = np.hsplit(embeddings, [sum(self.embedder.early_layer_widths)])
        # A view of the statistics would keep all the raw embeddings in memory.
        return early_layers.copy(), (last_layer - self.mean) / self.std

    def standardise(self, embeddings: Array) -> Array:
        """Return embeddings whose last layer is standardised, as the trained model takes them."""
        return np.hstack(self.split(embeddings))

    def __call__(self, images: Images) -> Iterator[Array]:
        """Yield standardised embeddings, a batch at a time."""
        for pixels in _batches(images):
            yield self.standardise(self.embedder(pixels))


class EmbeddingCache:
    """Embeddings that are computed once for all splits, and saved so that training can resume.

    They are kept in memory, and also in the training's output folder, if there is one.
    """

    def __init__(
        self, embedder: "ImageEmbedder", output_folder: Path | None, verbose: bool
    ) -> None:
        self.embedder = embedder
        self._verbose = verbose
        # This reads a batch's embeddings from the folder, or else computes and saves them.
        self._embed_batch = CachedEmbedder(embedder, output_folder)
        self._in_memory: dict[tuple[int, Decoder], Array] = {}

    def embed(self, image_sets: dict[int, Images]) -> dict[int, Array]:
        """Return the embeddings, (n, width), of each set of images, under the same keys.

        The results are cached by key and by decoder (the images' size and crop), so a key must
        stand for the same images in every call. Training uses Python's `id()` of the images' list.
        """
        not_embedded = {
            (key, images.decoder): images
            for key, images in image_sets.items()
            if (key, images.decoder) not in self._in_memory
        }
        n_total = sum(len(images) for images in not_embedded.values())
        n_done = 0
        with progress_bar(
            self._verbose, title="Embedding {}", count="image {:,} of {:,}"
        ) as progress:
            for cache_key, images in not_embedded.items():
                batches = []
                for pixels in _batches(images):
                    batches.append(self._embed_batch(pixels))
                    n_done += len(pixels)
                    progress("the images", n_done, n_total)
                self._in_memory[cache_key] = np.concatenate(batches)
        return {key: self._in_memory[key, images.decoder] for key, images in image_sets.items()}
