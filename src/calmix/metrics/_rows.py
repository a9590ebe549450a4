"""Predictions beside their truth, checked once so that many metrics can share them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from calmix._arrays import Array, ArrayLike, as_labels, as_probabilities, as_std, as_vector, as_weights
from calmix._errors import check_count


@dataclass(frozen=True)
class Rows:
    """Arrays that share their first axis."""

    y: Array
    weight: Array | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: Array | slice) -> Self:
        arrays: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[index] for name, array in arrays.items() if array is not None})

    def weigh(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight


@dataclass(frozen=True)
class Events(Rows):
    """Yes-or-no forecasts: `y` says whether each came true."""

    probability: Array


@dataclass(frozen=True)
class Classified(Rows):
    probs: Array
    prediction: Array
    confidence: Array

    @classmethod
    def of(cls, y: ArrayLike, probs: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        table, prediction, confidence = as_probabilities(probs)
        labels = as_labels(y, *table.shape)
        return cls(labels, as_weights(sample_weight, len(labels)), table, prediction, confidence)

    @property
    def classes(self) -> int:
        return self.probs.shape[1]

    @cached_property
    def true_probability(self) -> Array:
        return np.minimum(self.probs[np.arange(len(self)), self.y], 1, dtype=np.float64)

    def events(self, positive: int | None = None) -> Events:
        """The forecasts "the top label is right", or "the class is `positive`"."""
        if positive is None:
            return Events(self.prediction == self.y, self.weight, self.confidence)
        check_count("positive", positive, 0, self.classes - 1)
        return Events(self.y == positive, self.weight, np.minimum(self.probs[:, positive], 1))


@dataclass(frozen=True)
class Gaussians(Rows):
    mean: Array
    std: Array

    @classmethod
    def of(cls, y: ArrayLike, mean: ArrayLike, std: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        centre = as_vector(mean, "mean")
        rows = len(centre)
        return cls(as_vector(y, "y", rows), as_weights(sample_weight, rows), centre, as_std(std, rows))

    @property
    def error(self) -> Array:
        return self.y - self.mean

    @property
    def z(self) -> Array:
        return self.error / self.std
