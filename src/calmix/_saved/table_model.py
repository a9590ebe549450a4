"""A saved model for tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from calmix import _models
from calmix._arrays import Array
from calmix._folders import Tensors
from calmix._saved.network import NetworkModel
from calmix._tables.forms import Predictions
from calmix._tables.predictions import Roles
from calmix._tables.schema import Schema
from calmix._tables.table import Table

_CHUNK_ROWS = 1024


@dataclass(eq=False, repr=False, kw_only=True)
class TableModel(NetworkModel):
    """It predicts in float64 on the CPU, so that a row's result depends neither on the device nor on other rows."""

    _schema: Schema

    @classmethod
    def restore(cls, model: dict[str, Any], tensors: Tensors) -> Self:
        return cls._restore(model, tensors, _schema=Schema.from_json(model["schema"]))

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        model, tensors = super()._dump()
        return model | {"schema": self._schema.to_json()}, tensors

    def _restored(self) -> nn.Sequential:
        return _models.restore(self._architecture, self._weights).double()

    def _batches(self, x: Array) -> Iterator[Tensor]:
        return (part.double() for part in torch.from_numpy(x).split(_CHUNK_ROWS))

    def _example(self) -> Any:
        return {column.name: [0] for column in self._schema.columns}

    def _from_source(self, source: Table, roles: Roles, labelled: bool) -> Predictions:
        truth = self._truth(source, roles, labelled)
        return replace(self._predicted(self._schema.encode(source)), label=truth, line=source.positions)
