"""Out-of-distribution (OOD) detection for the models that calmix trains on images and text.

The score is that of `calmix.calibrators._outliers`. This module feeds it with a trained model's
embeddings, and saves it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._models.trained_model import Standardisation, TrainedModel, split_layers
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix.calibrators._outliers import (
    ClassGaussians,
    EmbeddingMoments,
    ScoreScale,
    join_layers,
    score_terms,
)


@dataclass(frozen=True)
class GaussianDetector:
    """An OOD score from class means and a covariance, and the threshold above which it flags.

    Attributes:
        gaussians: Those of the last layer, and then any of the earlier layers.
        scale: How the terms of the score are added, and the threshold.
        early_layer_widths: The width of each earlier layer's block of columns in an embedding.
        standardisation: What was done to the last layer's values, which is undone here.
    """

    kind = "gaussians"  # The name under which a saved model records this class.

    gaussians: tuple[ClassGaussians, ...]
    scale: ScoreScale
    early_layer_widths: tuple[int, ...]
    standardisation: Standardisation | None

    @classmethod
    def fit(cls, model: TrainedModel) -> Self:
        """Fit the Gaussians on the reference embeddings, and the threshold on held-out ones."""
        widths = model.early_layer_widths
        reference = _layers(model.reference_embeddings, widths, model.standardisation)
        held_out = _layers(model.held_out_embeddings, widths, model.standardisation)
        classes = _class_ids(model)
        gaussians = tuple(_fit_gaussians(layer, classes) for layer in reference)
        if model.folds is None:
            distances = _distances(gaussians, held_out)
        else:
            distances = [_out_of_fold_distances(layer, classes, model.folds) for layer in reference]
        terms = score_terms(distances, model.logits)
        n_classes = 0 if model.logits is None else model.logits.shape[1]
        scale = ScoreScale.fit(terms, len(distances), n_classes, model.held_out_rows)
        return cls(gaussians, scale, widths, model.standardisation)

    @property
    def threshold(self) -> float:
        """The highest score that is not flagged."""
        return float(self.scale.threshold)

    def scores(self, embeddings: Array, logits: Array | None = None) -> Array:
        """Return each input's OOD score."""
        layers = _layers(embeddings, self.early_layer_widths, self.standardisation)
        uses_logits = len(self.scale.term_weights) > len(layers)
        distances = _distances(self.gaussians, layers)
        return self.scale.scores(score_terms(distances, logits if uses_logits else None))

    def dump(self) -> tuple[Json, Tensors]:
        """Return the JSON and the arrays to save."""
        description = {
            "kind": self.kind,
            "threshold": self.threshold,
            "early_layer_widths": list(self.early_layer_widths),
        }
        tensors = add_prefix("scale", self.scale._asdict())
        del tensors["scale.threshold"]
        for index, gaussians in enumerate(self.gaussians):
            tensors |= add_prefix(f"gaussians.{index}", gaussians._asdict())
        if self.standardisation is not None:
            tensors |= add_prefix("standardisation", self.standardisation._asdict())
        return description, tensors

    @classmethod
    def restore(cls, description: Json, tensors: Tensors) -> Self:
        """Rebuild a detector from what `dump` returned."""
        widths = tuple(description["early_layer_widths"])
        gaussians = tuple(
            ClassGaussians(**strip_prefix(f"gaussians.{index}", tensors))
            for index in range(2 if widths else 1)
        )
        scale = ScoreScale(**strip_prefix("scale", tensors), threshold=description["threshold"])
        saved = strip_prefix("standardisation", tensors)
        return cls(gaussians, scale, widths, Standardisation(**saved) if saved else None)


def _layers(
    embeddings: Array, early_widths: tuple[int, ...], standardisation: Standardisation | None
) -> list[Array]:
    """Return the last layer's values, and then those of any earlier layers, joined."""
    *earlier_layers, last_layer = split_layers(embeddings, early_widths)
    if standardisation is not None:
        # The score compares directions, which centring would take from the wrong origin.
        last_layer = last_layer * standardisation.std + standardisation.mean
    return [last_layer, join_layers(earlier_layers)] if earlier_layers else [last_layer]


def _class_ids(model: TrainedModel) -> Array:
    """Return each reference row's class. The rows of a regression all count as one class."""
    labels = model.reference_labels
    if labels is None or labels.dtype.kind == "f":
        return np.zeros(len(model.reference_embeddings), int)
    return labels


def _fit_gaussians(points: Array, classes: Array) -> ClassGaussians:
    return EmbeddingMoments(points.shape[1], classes.max() + 1).add(points, classes).fit()


def _distances(gaussians: tuple[ClassGaussians, ...], layers: list[Array]) -> list[Array]:
    return [fitted.distances(layer) for fitted, layer in zip(gaussians, layers, strict=True)]


def _out_of_fold_distances(points: Array, classes: Array, folds: Array) -> Array:
    """Return each point's distance from Gaussians that are fitted to the other folds."""
    distances = np.empty(len(points))
    for fold in np.unique(folds):
        in_fold = folds == fold
        others = _fit_gaussians(points[~in_fold], classes[~in_fold])
        distances[in_fold] = others.distances(points[in_fold])
    return distances
