"""A trained network, with its calibrator and its outlier check."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from calmix._arrays import Array
from calmix._errors import CalmixError, suppress_warnings
from calmix._folders import Tensors, prefixed, under
from calmix._saved.outliers import Outliers
from calmix._saved.predictor import Predictor
from calmix._saved.repair import calibrated
from calmix._tables.forms import Normals, Predictions, Scores
from calmix._tables.predictions import PredictionColumns
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix.calibrators._base import Identity, smoothed

LOG_STD_BOUND = 12.0


@dataclass(frozen=True)
class Units:
    """A regression network gives a standardised mean and log std. These turn them into the target's units."""

    centre: float = 0.0
    scale: float = 1.0
    spread_power: float = 1.0

    def standardised(self, y: Array) -> Array:
        return ((y - self.centre) / self.scale).astype(np.float32)


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkModel(Predictor):
    _target: str
    _architecture: dict[str, Any]
    _weights: Tensors
    _units: Units | None
    _rows: int  # that it was trained and calibrated on
    _made_with: dict[str, Any]  # the method, seed and versions
    _outliers: Outliers

    def __post_init__(self) -> None:
        if self._architecture["outputs"] != (2 if self.classes is None else len(self.classes)):
            raise CalmixError("its classes do not fit its network")
        self._network = self._restored()

    @abstractmethod
    def _restored(self) -> nn.Module: ...

    @abstractmethod
    def _forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the embedding."""

    @abstractmethod
    def _batches(self, x: Any) -> Iterator[Tensor]: ...

    @abstractmethod
    def _example(self) -> Any:
        """Something to predict."""

    @classmethod
    def _restore(cls, model: dict[str, Any], tensors: Tensors, **own: Any) -> Self:
        restored = cls(
            **cls._shared(model, tensors),
            **own,
            _target=model["target"],
            _architecture=model["architecture"],
            _weights=under("network", tensors),
            _units=Units(**model["units"]) if model["classes"] is None else None,
            _rows=int(model["rows"]),
            _made_with={key: model[key] for key in ("method", "seed", "versions")},
            _outliers=Outliers(tensors["outliers.reference"].copy(), **model["outliers"]),
        )
        with suppress_warnings():  # a trial, so that missing state shows now as damage
            restored.predict(restored._example())
        return restored

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        outliers = {"unit_length": self._outliers.unit_length, "threshold": self._outliers.threshold}
        model = {"target": self._target, "rows": self._rows, "architecture": self._architecture, **self._made_with}
        model |= {"units": self._units and vars(self._units), "outliers": outliers}
        return model, prefixed("network", self._weights) | {"outliers.reference": self._outliers.reference}

    @property
    def _log_scale(self) -> float:
        """What turns the network's NLL into one in the target's own units."""
        return 0.0 if self._units is None else math.log(self._units.scale)

    @torch.no_grad()
    def _embeddings(self, batches: Iterable[Tensor]) -> Array:
        return torch.cat([self._forward(batch)[1] for batch in batches]).float().cpu().numpy()

    @torch.no_grad()
    def _outputs(self, batches: Iterable[Tensor]) -> tuple[Array, Array]:
        """The network's outputs, and the outlier scores."""
        parts = map(self._forward, batches)
        outputs, scores = zip(*((o.cpu().double().numpy(), self._outliers.scores(e)) for o, e in parts), strict=True)
        return np.concatenate(outputs), np.concatenate(scores)

    def _uncalibrated(self, output: Array, scores: Array | None = None) -> Scores | Normals:
        outlier, units = None if scores is None else scores > self._outliers.threshold, self._units
        if units is None:
            return Scores(classes=self.classes or [], values=output, inputs="logits", outlier=outlier, distance=scores)
        std = units.scale * np.exp(units.spread_power * output[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND))
        return Normals(mean=units.centre + units.scale * output[:, 0], std=std, outlier=outlier, distance=scores)

    def _calibrated(self, raw: Scores | Normals) -> Predictions:
        """Each probability is also kept off 0 and 1: the rows behind the model cannot show a certainty."""
        predictions = calibrated(self._calibrator, raw)
        if isinstance(predictions, Scores) and not isinstance(self._calibrator, Identity):
            return replace(predictions, values=smoothed(predictions.values, self._rows))
        return predictions

    def _predicted(self, batches: Iterable[Tensor]) -> Predictions:
        return self._calibrated(self._uncalibrated(*self._outputs(batches)))

    def _truth(self, table: Table, roles: PredictionColumns, labelled: bool) -> Array | None:
        if named := [role for role, column in vars(roles).items() if column and role != "label"]:
            raise CalmixError(f"--{named[0]} is for a saved calibrator, and this run makes its own predictions.")
        truth = table.resolve(roles.label, "label column") if roles.label else self._truth_column(table, roles)
        return Target(truth, self.classes).values(table) if truth and labelled else None

    def _truth_column(self, table: Table, roles: PredictionColumns) -> str | None:
        return table.find(roles.label or self._target)
