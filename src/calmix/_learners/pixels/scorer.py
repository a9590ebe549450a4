"""A trained network for images. It scores in float32, on a GPU if there is one."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from calmix._arrays import Array
from calmix._folders import Json, Tensors
from calmix._learners.pixels.feed import Pixels, in_order
from calmix._learners.pixels.networks import best_device, restore_network
from calmix._pipeline.scorer import Scorer

_HANDED_OVER = 4096  # images: NumPy's threads and torch's slow each other down if they take turns often


class PixelScorer(Scorer):
    unit_length = True

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        super().__init__(architecture, weights)
        self._device = best_device()
        *body, self._head = restore_network(architecture, weights, self._device).children()
        self._body = nn.Sequential(*body)

    @torch.no_grad()
    def batches(self, features: Pixels) -> Iterator[tuple[Array, Array]]:
        for part in np.array_split(np.arange(len(features)), -(-len(features) // _HANDED_OVER)):
            embeddings = torch.cat([self._body(batch) for batch in in_order(features[part], self._device)])
            yield self._head(embeddings).cpu().double().numpy(), embeddings.cpu().float().numpy()
