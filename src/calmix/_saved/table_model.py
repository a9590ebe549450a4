"""A saved model for tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from calmix import _models
from calmix._arrays import Array
from calmix._errors import CalmixError
from calmix._folders import Tensors
from calmix._saved.network import NetworkModel
from calmix._tables.forms import Predictions
from calmix._tables.options import ReadOptions
from calmix._tables.predictions import PredictionColumns
from calmix._tables.schema import Schema
from calmix._tables.table import Table

_CHUNK_ROWS, _ENCODED_CELLS = 256, 2**22


@dataclass(eq=False, repr=False, kw_only=True)
class TableModel(NetworkModel):
    """It predicts on the CPU, in chunks padded to one size, so that other rows do not change how a row is rounded."""

    _schema: Schema
    _array_columns: int | None = None  # how many there were, if it was fitted on an array

    @classmethod
    def restore(cls, model: dict[str, Any], tensors: Tensors) -> Self:
        schema = Schema.from_json(model["schema"])
        return cls._restore(model, tensors, _schema=schema, _array_columns=model["array_columns"])

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        model, tensors = super()._dump()
        return model | {"schema": self._schema.to_json(), "array_columns": self._array_columns}, tensors

    def _restored(self) -> nn.Module:
        return _models.restore(self._architecture, self._weights)

    def _forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        output, embedding = self._network(functional.pad(batch, (0, 0, 0, _CHUNK_ROWS - len(batch))))
        return output[: len(batch)], embedding[: len(batch)]

    def _batches(self, x: Array) -> Iterator[Tensor]:
        return iter(torch.from_numpy(x).split(_CHUNK_ROWS))

    def _example(self) -> Any:
        return {column.name: [None] for column in self._schema.columns}

    def _open(self, data: Any, options: ReadOptions) -> tuple[Any, Table | None]:
        if self._array_columns and isinstance(data, np.ndarray | list):
            data = numbered(data, self._array_columns)
        return super()._open(data, options)

    def _from_source(self, source: Table, roles: PredictionColumns, labelled: bool) -> Predictions:
        source = self._schema.styled(source)
        truth = self._truth(source, roles, labelled)
        rows = _CHUNK_ROWS * max(1, _ENCODED_CELLS // _CHUNK_ROWS // self._schema.width)
        batches = (batch for x in self._schema.in_chunks(source, rows) for batch in self._batches(x))
        return replace(self._predicted(batches), label=truth, line=source.positions)


def numbered(array: Any, columns: int) -> dict[str, Array]:
    """An array's columns, under scikit-learn's names for them: x0, x1 and so on."""
    array = array if isinstance(array, np.ndarray) else np.array(array, dtype=object)
    if array.ndim != 2 or array.shape[1] != columns:
        raise CalmixError(f"The array has shape {array.shape}, and this model takes (rows, {columns}).")
    return {f"x{number}": column for number, column in enumerate(array.T)}
