"""A trained network with all that it takes to apply it to a table."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from calmix import _models
from calmix._arrays import Array
from calmix._errors import CalmixError, quietly
from calmix._folders import Tensors, prefixed, under
from calmix._saved.predictor import Predictor
from calmix._saved.repair import calibrated
from calmix._tables.forms import Normals, Predictions, Scores
from calmix._tables.predictions import Roles
from calmix._tables.schema import Schema
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix.calibrators._base import Identity, smoothed

LOG_STD_BOUND = 12.0
_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Units:
    """A regression network gives a standardised mean and log std. These turn them into the target's units."""

    centre: float = 0.0
    scale: float = 1.0
    spread_power: float = 1.0


def uncalibrated(output: Array, classes: list[str] | None, units: Units | None) -> Scores | Normals:
    if units is None:
        return Scores(classes=classes or [], values=output, inputs="logits")
    std = units.scale * np.exp(units.spread_power * output[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND))
    return Normals(mean=units.centre + units.scale * output[:, 0], std=std)


def finished(raw: Scores | Normals, calibrator: Any, rows: int) -> Predictions:
    """Calibrate, and keep each probability off 0 and 1: the rows behind the model cannot show a certainty."""
    predictions = calibrated(calibrator, raw)
    if isinstance(predictions, Scores) and not isinstance(calibrator, Identity):
        return replace(predictions, values=smoothed(predictions.values, rows))
    return predictions


@torch.no_grad()
def outputs(network: nn.Module, x: Array) -> Array:
    """In float64 on the CPU, so that a row's prediction depends neither on the device nor on the rows beside it."""
    return torch.cat([network(part.double()) for part in torch.from_numpy(x).split(_CHUNK_ROWS)]).numpy()


@dataclass(eq=False, repr=False, kw_only=True)
class TableModel(Predictor):
    _target: str
    _schema: Schema
    _architecture: dict[str, Any]
    _weights: Tensors
    _units: Units | None
    _rows: int  # that it was trained and calibrated on
    _made_with: dict[str, Any]  # the method, seed and versions

    def __post_init__(self) -> None:
        self._network = _models.restore(self._architecture, self._weights).double()
        expected = self._schema.width, 2 if self.classes is None else len(self.classes)
        if (self._architecture["inputs"], self._architecture["outputs"]) != expected:
            raise CalmixError("its columns and classes do not fit its network")

    @classmethod
    def restore(cls, model: dict[str, Any], tensors: Tensors) -> Self:
        restored = cls(
            **cls._shared(model, tensors),
            _target=model["target"],
            _schema=Schema.from_json(model["schema"]),
            _architecture=model["architecture"],
            _weights=under("network", tensors),
            _units=Units(**model["units"]) if model["classes"] is None else None,
            _rows=int(model["rows"]),
            _made_with={key: model[key] for key in ("method", "seed", "versions")},
        )
        with quietly():  # a trial, so that missing state shows now as damage
            restored.predict({column.name: [0] for column in restored._schema.columns})
        return restored

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        model = {"target": self._target, "rows": self._rows, "architecture": self._architecture, **self._made_with}
        model |= {"units": self._units and vars(self._units), "schema": self._schema.to_json()}
        return model, prefixed("network", self._weights)

    def _from_table(self, table: Table, roles: Roles, labelled: bool) -> Predictions:
        if named := [role for role, column in vars(roles).items() if column and role != "label"]:
            raise CalmixError(f"--{named[0]} is for a saved calibrator, and this run predicts from the table itself.")
        output = outputs(self._network, self._schema.encode(table))
        predictions = finished(uncalibrated(output, self.classes, self._units), self._calibrator, self._rows)
        truth = table.resolve(roles.label, "label column") if roles.label else table.find(self._target)
        if truth is None or not labelled:
            return replace(predictions, line=table.positions)
        return replace(predictions, line=table.positions, label=Target(truth, self.classes).values(table))

    def _truth_column(self, roles: Roles) -> str:
        return roles.label or self._target
