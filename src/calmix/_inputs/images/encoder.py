"""From the images that a user gives to what a scorer takes: pixels, or a frozen backbone's embeddings."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from calmix._errors import check_count, check_positive
from calmix._folders import Json, Tensors, prefixed, under
from calmix._inputs.images.decode import Decoder
from calmix._inputs.images.frozen import Embedding
from calmix._inputs.images.images import Images, warn_of_pages
from calmix._inputs.images.listing import LABEL
from calmix._inputs.images.models import MAX_SIZE
from calmix._inputs.images.sources import read_like
from calmix._pipeline.encoder import Encoder, Input
from calmix._pipeline.task import Task
from calmix._tables.forms import PredictionColumns
from calmix._tables.options import ReadOptions
from calmix._tables.text import match

KEY = "pictures"


@dataclass(frozen=True, kw_only=True)
class ImageEncoder(Encoder):
    decoder: Decoder
    column: str | None  # that held the paths, if it was trained from a table
    embedding: Embedding | None = None

    def read(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Input:
        images = read_like(data, self.column, task.classes, options)
        warn_of_pages(images)
        label = self._label_column(images.table, columns, task)
        if images.column is None:  # folders that are not classes, but days or cameras, give no labels
            known = max(match(images.classes or [], task.classes or []), default=-1) >= 0
            label = images.table.find(LABEL) if images.files is None or known else None
        return Input(images, images.table, label)

    def encode(self, given: Input, columns: PredictionColumns, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        rows = given.data.origins() | {"y": given.labels(given.data.table, task)}
        return self.features(Images.of(given.data.items, self.decoder)), rows

    def features(self, images: Images) -> Iterable[Any]:
        return self.embedding(images) if self.embedding else [images]

    @property
    def device(self) -> str | None:
        return self.embedding.embedder.device.type if self.embedding else None

    def sources(self, given: Input) -> Iterable[Any]:
        return given.data.items if given.data.files is not None else ()

    def example(self, task: Task) -> Any:
        return np.zeros((1, *self.decoder.size, 3), np.uint8)

    def dump(self) -> Json:
        backbone = {"backbone": self.embedding.embedder.architecture} if self.embedding else {}
        return {KEY: asdict(self.decoder) | {"column": self.column} | backbone}

    def tensors(self) -> Tensors:
        if not (embedding := self.embedding):
            return {}
        scaling = prefixed("embedding", {"mean": embedding.mean, "std": embedding.std})
        return scaling | prefixed("backbone", embedding.embedder.weights)

    @classmethod
    def restore(cls, model: Json, tensors: Tensors) -> Self:
        from calmix._learners.pixels.scorer import Embedder

        saved, embedding = model[KEY], None
        settings: Json = {one.name: saved[one.name] for one in fields(Decoder) if one.name in saved}
        settings.update((key, tuple(settings[key])) for key in ("size", "levels") if settings.get(key))
        decoder = Decoder(**settings)
        for side in decoder.size:
            check_count("The size", side, 1, MAX_SIZE)
        check_positive("The crop", decoder.crop)
        if "backbone" in saved:
            embedding = Embedding(
                Embedder(saved["backbone"], under("backbone", tensors)), **under("embedding", tensors)
            )
        return cls(decoder=decoder, column=saved["column"], embedding=embedding, na=tuple(model.get("na", ())))
