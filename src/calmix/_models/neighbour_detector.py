"""Out-of-distribution (OOD) detection by nearest neighbours, for tables and for fastnet.

An input's score is the distance from its embedding to the nearest training embedding, as in deep
nearest neighbours (Sun et al. 2022). Two kinds of factor may multiply that distance:

- For fastnet: a Mahalanobis distance (Lee et al. 2018) for each block of statistics from the
  network's earlier layers, which still respond to colour and texture.
- For text, in runs that calmix 0.1.0 saved: 1 + entropy / maximum entropy of the probabilities.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from calmix._models.distances import Mahalanobis, NeighbourIndex, pool
from calmix._models.trained_model import TrainedModel, split_layers
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.scores import softmax
from calmix.calibrators._outliers import outlier_threshold, to_unit_length


@dataclass(frozen=True)
class NeighbourDetector:
    """An OOD score, and the threshold above which an input is flagged.

    Attributes:
        reference: Training embeddings from the last layer, averaged in small groups by `pool`, as
            float32 (groups, width). The averaging keeps single rows out of a saved model.
        unit_length: Whether embeddings are first scaled to unit length.
        threshold: The highest score that is not flagged.
        early_layer_distances: A Mahalanobis distance for each earlier layer's statistics.
        uses_entropy: Whether the score grows with the entropy of the probabilities.
    """

    kind = "neighbours"  # A saved detector that names no kind is of this one.

    reference: Array
    unit_length: bool
    threshold: float = math.inf
    early_layer_distances: tuple[Mahalanobis, ...] = ()
    uses_entropy: bool = False

    @classmethod
    def fit(cls, model: TrainedModel) -> Self:
        """Fit the score on the reference embeddings, and the threshold on held-out ones."""
        *earlier_layers, last_layer = split_layers(
            model.reference_embeddings, model.early_layer_widths
        )
        if model.unit_length:
            last_layer = to_unit_length(last_layer)
        detector = cls(
            pool(last_layer),
            model.unit_length,
            early_layer_distances=tuple(Mahalanobis.fit(layer) for layer in earlier_layers),
        )
        scores = detector.scores(model.held_out_embeddings)
        return replace(detector, threshold=outlier_threshold(scores, model.held_out_rows))

    def scores(self, embeddings: Array, logits: Array | None = None) -> Array:
        """Return each input's OOD score."""
        widths = [len(distance.mean) for distance in self.early_layer_distances]
        *earlier_layers, last_layer = split_layers(embeddings, widths)
        scores = self._neighbours.distances(self._normalise(last_layer))
        for distance, layer in zip(self.early_layer_distances, earlier_layers, strict=True):
            scores *= distance(layer)
        if self.uses_entropy and logits is not None:
            probs = softmax(logits)
            entropy = -(probs * np.log(probs.clip(1e-30))).sum(axis=1)
            max_entropy = math.log(probs.shape[1])
            scores *= 1 + entropy / max_entropy
        return scores

    def dump(self) -> tuple[Json, Tensors]:
        """Return the JSON and the arrays to save."""
        description = {
            "unit_length": self.unit_length,
            "threshold": self.threshold,
            "doubts": self.uses_entropy,  # The saved format's key for `uses_entropy`.
            "layers": len(self.early_layer_distances),
        }
        tensors = {"reference": self.reference}
        for index, distance in enumerate(self.early_layer_distances):
            tensors |= add_prefix(f"layers.{index}", distance._asdict())
        return description, tensors

    @classmethod
    def restore(cls, description: Json, tensors: Tensors) -> Self:
        """Rebuild a detector from what `dump` returned."""
        distances = tuple(
            Mahalanobis(**strip_prefix(f"layers.{index}", tensors))
            for index in range(description["layers"])
        )
        return cls(
            reference=tensors["reference"],
            unit_length=description["unit_length"],
            threshold=description["threshold"],
            early_layer_distances=distances,
            uses_entropy=description["doubts"],
        )

    def _normalise(self, points: Array) -> Array:
        """Scale the points to unit length, if this detector compares directions only."""
        return to_unit_length(points) if self.unit_length else points

    @cached_property
    def _neighbours(self) -> NeighbourIndex:
        return NeighbourIndex.of(self._normalise(self.reference))
