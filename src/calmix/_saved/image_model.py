"""A saved model for images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from calmix import _models
from calmix._errors import check_count
from calmix._folders import Tensors
from calmix._images.decode import Size
from calmix._images.feed import in_order
from calmix._images.images import Images
from calmix._images.listing import LABEL, ImageList
from calmix._images.sources import read_like
from calmix._saved.network import NetworkModel
from calmix._tables.forms import Predictions
from calmix._tables.options import ReadOptions
from calmix._tables.predictions import PredictionColumns
from calmix._tables.table import Table
from calmix._tables.text import match

MAX_SIZE = 1024


@dataclass(eq=False, repr=False, kw_only=True)
class ImageModel(NetworkModel):
    """It predicts in float32, on a GPU if there is one."""

    _size: Size
    _column: str | None  # that held the paths, if it was trained from a table

    @classmethod
    def restore(cls, model: dict[str, Any], tensors: Tensors) -> Self:
        height, width = model["pictures"]["size"]
        for side in (height, width):
            check_count("The size", side, 1, MAX_SIZE)
        return cls._restore(model, tensors, _size=(height, width), _column=model["pictures"]["column"])

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        model, tensors = super()._dump()
        return model | {"pictures": {"size": self._size, "column": self._column}}, tensors

    def _restored(self) -> nn.Module:
        self._device = _models.best_device()
        network = _models.restore(self._architecture, self._weights)
        return network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        *body, head = self._network.children()
        embedding = nn.Sequential(*body)(batch)
        return head(embedding), embedding

    def _batches(self, x: Images) -> Iterator[Tensor]:
        return in_order(x, self._device)

    def _example(self) -> Any:
        return np.zeros((1, *self._size, 3), np.uint8)

    def _open(self, data: Any, options: ReadOptions) -> tuple[ImageList, Table]:
        listing = read_like(data, self._column, self.classes, options)
        if listing.column is None and listing.files is not None:
            named = listing.classes and self.classes and max(match(listing.classes, self.classes)) >= 0
            if not named:  # these folders are not classes, but days or cameras or the like
                listing = replace(listing, table=replace(listing.table, columns={}))
        return listing, listing.table

    def _truth_column(self, table: Table, roles: PredictionColumns) -> str | None:
        return table.find(LABEL) if table.unit == "image" else super()._truth_column(table, roles)

    def _from_source(self, source: ImageList, roles: PredictionColumns, labelled: bool) -> Predictions:
        truth, batches = self._truth(source.table, roles, labelled), self._batches(Images(source.items, self._size))
        return replace(self._predicted(batches), label=truth, **source.places())
