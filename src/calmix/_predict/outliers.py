"""Flagging rows that are unlike the training rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from calmix._core.arrays import Array
from calmix._core.files import Json, Tensors, prefixed, under
from calmix._core.rows import Rows
from calmix.calibrators._conformal import effective_sample

REFERENCE_ROWS = 2048
_FALSE_ALARMS = 0.01
_CHUNK_ROWS = 256
_SHRINKAGE, _LEAST_STD = 0.1, 1e-3


class Network(NamedTuple):
    """What is known of a model that calmix trained, beside its outputs."""

    rows: int  # that it was trained and calibrated on
    reference: Array  # embeddings of rows that it learned from
    unseen: Array  # and of rows that it did not
    unseen_rows: Rows
    unit_length: bool
    layers: tuple[int, ...] = ()  # the widths of earlier layers' statistics, which come first in an embedding


def _unit(points: Array) -> Array:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)


class Mahalanobis(NamedTuple):
    """The distance from a Gaussian fitted to directions (Lee et al. 2018)."""

    mean: Array
    whitening: Array

    @classmethod
    def fit(cls, points: Array) -> "Mahalanobis":
        points = _unit(points.astype(float))
        mean, std = points.mean(axis=0), points.std(axis=0).clip(_LEAST_STD)
        scaled = (points - mean) / std
        variances, directions = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        return cls(mean, directions / np.sqrt(variances + _SHRINKAGE) / std[:, None])

    def __call__(self, points: Array) -> Array:
        return np.linalg.norm((_unit(points.astype(float)) - self.mean) @ self.whitening, axis=1)


@dataclass(frozen=True)
class OutlierDetector:
    """The score is the distance to the nearest of a sample of training embeddings (Sun et al. 2022).

    For images, embeddings are scaled to unit length first: an unfamiliar image excites few features, and would
    otherwise look close to everything. In a table, it is an extreme row that makes a long embedding.

    A network's last layer has learned to ignore all that does not tell its classes apart. So the score is multiplied
    by a distance in each of its earlier `layers`, which still see colour and texture.
    """

    reference: Array  # float32 (rows, width)
    unit_length: bool
    threshold: float = math.inf
    layers: tuple[Mahalanobis, ...] = ()

    @classmethod
    def fit(cls, network: Network) -> Self:
        """With fewer than 99 unseen rows the threshold is their largest score, which one new row in n + 1 exceeds."""
        *earlier, last = np.hsplit(network.reference, np.cumsum(network.layers, dtype=int))
        detector = cls(last, network.unit_length, layers=tuple(map(Mahalanobis.fit, earlier)))
        scores = effective_sample(detector.scores(network.unseen), network.unseen_rows)
        highest = float(scores[min(len(scores), math.ceil((len(scores) + 1) * (1 - _FALSE_ALARMS))) - 1])
        return replace(detector, threshold=highest * (1 + 1e-6) + 1e-5)  # rounding alone flags nothing

    def scores(self, embeddings: Array) -> Array:
        *earlier, last = np.hsplit(embeddings, np.cumsum([len(layer.mean) for layer in self.layers], dtype=int))
        points, (reference, centre, centred, lengths) = self._scaled(last), self._index
        nearest = np.empty(len(points), int)
        for start in range(0, len(points), _CHUNK_ROWS):
            distances = (points[start : start + _CHUNK_ROWS] - centre) @ centred
            nearest[start : start + _CHUNK_ROWS] = np.add(distances, lengths, out=distances).argmin(axis=1)
        factors = (layer(part) for layer, part in zip(self.layers, earlier, strict=True))
        return math.prod(factors, start=np.linalg.norm(points.astype(float) - reference[nearest], axis=1))

    def dump(self) -> tuple[Json, Tensors]:
        tensors = {"reference": self.reference}
        for number, layer in enumerate(self.layers):
            tensors |= prefixed(f"layers.{number}", layer._asdict())
        return {"unit_length": self.unit_length, "threshold": self.threshold, "layers": len(self.layers)}, tensors

    @classmethod
    def restore(cls, model: Json, tensors: Tensors) -> Self:
        layers = (Mahalanobis(**under(f"layers.{number}", tensors)) for number in range(model["layers"]))
        return cls(tensors["reference"], model["unit_length"], model["threshold"], tuple(layers))

    def _scaled(self, points: Array) -> Array:
        return _unit(points) if self.unit_length else points

    @cached_property
    def _index(self) -> tuple[Array, Array, Array, Array]:
        """The product form of a distance cancels digits, so the common offset goes first."""
        reference = self._scaled(self.reference)
        centred = reference - reference.mean(axis=0)
        return reference, reference.mean(axis=0), np.ascontiguousarray(-2 * centred.T), np.square(centred).sum(axis=1)
