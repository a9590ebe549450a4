"""The three forms that a model's predictions come in. The truth may be missing for some rows, or for all."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from calmix._arrays import Array, log, softmax
from calmix._errors import CalmixError, plural, warn
from calmix.metrics._rows import Classified, Events, Gaussians


@dataclass(frozen=True, kw_only=True)
class _Form:
    task: ClassVar[str] = "classification"
    label: Array | None = None  # float64: a class's position or a number, and NaN where it is unknown
    group: Array | None = None  # text
    line: Array | None = None  # each row's number in its file
    row: Array | None = None  # each row's position before any were left out
    file: Array | None = None  # each row's image
    outlier: Array | None = None  # whether the row is far from all that the model was trained on
    distance: Array | None = None  # how far

    def take(self, index: Array) -> Self:
        values: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        values["row"] = np.arange(len(self)) if self.row is None else self.row
        return replace(self, **{name: value[index] for name, value in values.items() if isinstance(value, np.ndarray)})

    def __len__(self) -> int:
        raise NotImplementedError

    def as_probabilities(self) -> Self:
        """The same predictions, with any logits converted once."""
        return self

    def table(self) -> dict[str, Array]:
        """The columns to write."""
        files = {} if self.file is None else {"file": self.file}
        if self.outlier is None or self.distance is None:
            return files | self.columns()
        return files | self.columns() | {"outlier": self.outlier, "outlier_score": self.distance}

    def columns(self) -> dict[str, Array]:
        raise NotImplementedError

    def labelled(self) -> Self:
        """The rows whose truth is known."""
        if self.label is None or np.isnan(self.label).all():
            raise CalmixError("The predictions have no labels. Add a column 'label', or name it with --label.")
        known = ~np.isnan(self.label)
        if known.all():
            return self
        warn(f"Left out {plural(int((~known).sum()), 'row')} with no label.")
        return self.take(np.flatnonzero(known))


@dataclass(frozen=True, kw_only=True)
class _Classes(_Form):
    classes: list[str]

    def names(self, positions: Array) -> Array:
        return np.array([*self.classes, ""], dtype=object)[np.nan_to_num(positions, nan=-1).astype(int)]

    def _label_column(self) -> dict[str, Array]:
        return {} if self.label is None else {"label": self.names(self.label)}


@dataclass(frozen=True, kw_only=True)
class Scores(_Classes):
    """A probability or a logit for every class."""

    values: Array
    inputs: str = "probs"

    def __len__(self) -> int:
        return len(self.values)

    def values_as(self, inputs: str) -> Array:
        if inputs == self.inputs:
            return self.values
        return softmax(self.values) if inputs == "probs" else log(self.values)

    def as_probabilities(self) -> Self:
        return replace(self, values=self.values_as("probs"), inputs="probs")

    def top(self) -> tuple[Array, Array]:
        probs = self.values_as("probs")
        return probs.argmax(axis=1), probs.max(axis=1)

    def rows(self) -> Classified:
        return Classified.of(self.label, self.values_as("probs"))

    def columns(self) -> dict[str, Array]:
        probs, (prediction, confidence) = self.values_as("probs"), self.top()
        columns = self._label_column() | {"prediction": self.names(prediction), "confidence": confidence}
        return columns | {f"p_{name}": probs[:, k] for k, name in enumerate(self.classes)}


@dataclass(frozen=True, kw_only=True)
class TopLabels(_Classes):
    """The predicted class and its probability alone."""

    prediction: Array
    confidence: Array

    def __len__(self) -> int:
        return len(self.prediction)

    def top(self) -> tuple[Array, Array]:
        return self.prediction, self.confidence

    def rows(self) -> Events:
        return Events(np.asarray(self.label == self.prediction), None, np.minimum(self.confidence, 1))

    def columns(self) -> dict[str, Array]:
        return self._label_column() | {"prediction": self.names(self.prediction), "confidence": self.confidence}


@dataclass(frozen=True, kw_only=True)
class Normals(_Form):
    """A mean and a standard deviation."""

    task: ClassVar[str] = "regression"
    mean: Array
    std: Array

    def __len__(self) -> int:
        return len(self.mean)

    def rows(self) -> Gaussians:
        return Gaussians.of(self.label, self.mean, self.std)

    def columns(self) -> dict[str, Array]:
        return ({} if self.label is None else {"label": self.label}) | {"mean": self.mean, "std": self.std}


Predictions: TypeAlias = Scores | TopLabels | Normals
