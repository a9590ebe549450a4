"""Out-of-distribution (OOD) detection for the models that calmix trains.

A model gives each input an *embedding*, usually its last hidden layer. `OutlierDetector.fit` runs
once after training, and a predictor then flags each new input that scores above the threshold.

An input's score is the distance from its embedding to the nearest training embedding, as in deep
nearest neighbours (Sun et al. 2022). Two kinds of factor may multiply that distance:

- For images: a Mahalanobis distance (Lee et al. 2018) for each block of statistics from the
  network's earlier layers. These still respond to colour and texture, whereas the last layer has
  learned to ignore whatever does not separate the classes.
- For text with many classes: 1 + entropy / maximum entropy of the predicted probabilities, which is
  from 1 to 2. A text that belongs to no class can still have an embedding near several classes.

The threshold is a conformal quantile of the scores of held-out inputs, so that about 1% of ordinary
inputs are flagged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from calmix._data.rows import Rows
from calmix._models.distances import Mahalanobis, NeighbourIndex, pool
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.scores import softmax
from calmix.calibrators._outliers import outlier_threshold, to_unit_length


class TrainedModel(NamedTuple):
    """The embeddings of a model that calmix trained, and the facts needed to post-process it.

    Attributes:
        n_rows: The number of rows that it was trained and calibrated on.
        reference_embeddings: Those of training rows, among which nearest neighbours are searched.
        held_out_embeddings: Those of held-out rows, whose scores set the detector's threshold.
        held_out_rows: The sample weights and clusters of the held-out rows.
        unit_length: Whether embeddings are compared by their direction alone.
        early_layer_widths: The width of each block of statistics from earlier layers. With
            (24, 24), an embedding has two blocks of 24 columns, and then the last layer's values.
        folds: Each reference row's fold, or None. If given, the threshold comes from scoring each
            fold against the others, and not from `held_out_embeddings`. This suits a frozen
            pretrained network, which has learned from none of the rows. It cannot be combined with
            `early_layer_widths`.
        logits: The logits of the held-out rows, if the entropy is to count in the score.
        sharpening: The factor by which the final model's logits are scaled up, relative to the
            scale that suits its out-of-fold predictions. Only training reads this.
    """

    n_rows: int
    reference_embeddings: Array
    held_out_embeddings: Array
    held_out_rows: Rows
    unit_length: bool
    early_layer_widths: tuple[int, ...] = ()
    folds: Array | None = None
    logits: Array | None = None
    sharpening: float = 1.0


@dataclass(frozen=True)
class OutlierDetector:
    """An OOD score, and the threshold above which an input is flagged.

    Attributes:
        reference: Training embeddings from the last layer, averaged in small groups by `pool`, as
            float32 (groups, width). The averaging keeps single rows out of a saved model.
        unit_length: Whether embeddings are first scaled to unit length. This is true for images:
            an unfamiliar image has an embedding near zero, which would look close to everything.
            It is false for tables, where an embedding far from zero reveals an extreme row.
        threshold: The highest score that is not flagged.
        early_layer_distances: A Mahalanobis distance for each earlier layer's statistics.
        uses_entropy: Whether the score grows with the entropy of the probabilities.
    """

    reference: Array
    unit_length: bool
    threshold: float = math.inf
    early_layer_distances: tuple[Mahalanobis, ...] = ()
    uses_entropy: bool = False

    @classmethod
    def fit(cls, model: TrainedModel) -> Self:
        """Fit the score on the reference embeddings, and the threshold on held-out ones."""
        *earlier_layers, last_layer = _split_layers(
            model.reference_embeddings, model.early_layer_widths
        )
        if model.unit_length:
            last_layer = to_unit_length(last_layer)
        detector = cls(
            pool(last_layer),
            model.unit_length,
            early_layer_distances=tuple(Mahalanobis.fit(layer) for layer in earlier_layers),
            uses_entropy=model.logits is not None,
        )
        if model.folds is None:
            scores = detector.scores(model.held_out_embeddings, model.logits)
        else:
            scores = _out_of_fold_scores(detector, last_layer, model.folds, model.logits)
        return replace(detector, threshold=outlier_threshold(scores, model.held_out_rows))

    def scores(self, embeddings: Array, logits: Array | None = None) -> Array:
        """Return each input's OOD score."""
        widths = [len(distance.mean) for distance in self.early_layer_distances]
        *earlier_layers, last_layer = _split_layers(embeddings, widths)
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


def _split_layers(embeddings: Array, earlier_widths: Sequence[int]) -> list[Array]:
    """Split embeddings into the columns of each earlier layer, and then those of the last."""
    return np.hsplit(embeddings, np.cumsum(earlier_widths, dtype=int))


def _out_of_fold_scores(
    detector: OutlierDetector, embeddings: Array, folds: Array, logits: Array | None
) -> Array:
    """Score each fold's embeddings against a reference that is made of the other folds."""
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        in_fold = folds == fold
        without_fold = replace(detector, reference=pool(embeddings[~in_fold]))
        fold_logits = None if logits is None else logits[in_fold]
        scores[in_fold] = without_fold.scores(embeddings[in_fold], fold_logits)
    return scores
