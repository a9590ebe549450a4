"""Images: in folders, in a table of paths, in an .npz file, or a public data set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calmix._arrays import Array, cores
from calmix._errors import CalmixError, check_count, option, quote, quote_all
from calmix._folders import Json, Tensors, under
from calmix._inputs.base import InputKind, Prepared
from calmix._inputs.images.decode import Size
from calmix._inputs.images.examine import mistakes, robustness
from calmix._inputs.images.images import Images, fingerprints, load_if_small, typical_size
from calmix._inputs.images.listing import LABEL, ImageList
from calmix._inputs.images.sources import names_images, read_like, read_parts
from calmix._pipeline.dataset import Dataset, Source, View
from calmix._pipeline.encoder import Encoder, Input
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.predictor import Predictor
from calmix._pipeline.scorer import Scorer
from calmix._pipeline.split import Datasets
from calmix._pipeline.task import Task, make_task
from calmix._predictions import Predictions
from calmix._tables.options import ReadOptions
from calmix._tables.predictions import PredictionColumns
from calmix._tables.roles import infer_classes
from calmix._tables.text import match
from calmix.report._sections import Gallery

_SAMPLE_PIXELS = 2**22


@dataclass(frozen=True, kw_only=True)
class ImageEncoder(Encoder):
    size: Size
    column: str | None  # that held the paths, if it was trained from a table

    def read(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Input:
        images = read_like(data, self.column, task.classes, options)
        label = self._label_column(images.table, columns, task)
        if images.column is None:  # folders that are not classes, but days or cameras, give no labels
            known = max(match(images.classes or [], task.classes or []), default=-1) >= 0
            label = images.table.find(LABEL) if images.files is None or known else None
        return Input(images, images.table, label)

    def encode(self, given: Input, columns: PredictionColumns, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        return [Images(given.data.items, self.size)], given.data.origins() | {"y": given.labels(given.data.table, task)}

    def example(self, task: Task) -> Any:
        return np.zeros((1, *self.size, 3), np.uint8)

    def dump(self) -> Json:
        return {ImageFiles.key: {"size": self.size, "column": self.column}}


class ImageFiles(InputKind):
    key = "pictures"
    cross_validated = False

    def claims(self, options: TrainOptions) -> bool:
        return names_images(options)

    def read(self, options: TrainOptions) -> Source:
        lists = read_parts(options)
        task = _task(lists["train"], options)
        if options.test is not None:
            lists["test"] = read_like(options.test, lists["train"].column, task.classes, options.reading)
        parts = {part: _read_part(images, task, options, part) for part, images in lists.items()}
        return Source(name=options.name, task=task, parts=parts, keys=_keys, repeats_by_chance=False)

    def prepare(self, source: Source, data: Datasets, options: TrainOptions) -> Prepared:
        from calmix._learners.pixels.augment import Augment
        from calmix._learners.pixels.learner import PixelLearner
        from calmix._learners.pixels.recipe import Recipe, architecture_for, default_model, image_size

        task, given = source.task, data.train.features.source
        parts = [part for part in (data.train, data.validation, data.test) if part]
        items = [part.features.source.items[part.position] for part in parts]
        native = typical_size(items[0])
        model = options.model or default_model(native, len(data.train))
        size = image_size(model, native, options.size)
        loaded = load_if_small([Images(part, size) for part in items])
        train, validation, test = (replace(part, features=images) for part, images in zip(parts, loaded, strict=True))
        pixels = train.features[: max(32, _SAMPLE_PIXELS // (size[0] * size[1]))].read(cores())
        y = train.y[: len(pixels)]
        augment = Augment.from_name(options.augment or "auto", pixels, y if task.classes else y > np.median(y))
        recipe = Recipe(model, size, architecture_for(model, pixels) | {"outputs": task.outputs}, augment)
        hint = "; a tag, as in .a1_in1k, loads weights" * ("/" in model)
        origin = "pretrained" if recipe.pretrained else f"from scratch{hint}"
        description = {"Model": f"{model} ({origin}), at {size[1]}×{size[0]} pixels", "Augment": str(augment)}
        used = [given.table.find(name) for name in (given.column, task.target, *options.group, options.weight) if name]
        if unused := [name for name in given.table.columns if name not in used]:
            description["Left out"] = f"{quote_all(unused, None)} (only the images in {quote(given.column)} are used)"
        encoded = Datasets(train, data.folds, validation, None)
        learner = PixelLearner(task=task, data=encoded, epochs=options.epochs, recipe=recipe, layout=options.layout)
        return Prepared(ImageEncoder(size=size, column=given.column, na=options.reading.na), learner, test, description)

    def restore(self, model: Json, tensors: Tensors) -> tuple[Encoder, Scorer]:
        from calmix._learners.pixels.networks import PixelScorer
        from calmix._learners.pixels.recipe import MAX_SIZE

        height, width = model[self.key]["size"]
        for side in (height, width):
            check_count("The size", side, 1, MAX_SIZE)
        encoder = ImageEncoder(size=(height, width), column=model[self.key]["column"], na=tuple(model.get("na", ())))
        return encoder, PixelScorer(model["architecture"], under("network", tensors))

    def examine(
        self, predictor: Predictor, test: Dataset, predictions: Predictions, seed: int
    ) -> tuple[Json, Gallery | None]:
        return {"robustness": robustness(predictor, test, seed)}, mistakes(test, predictions)


KIND = ImageFiles()


def _read_part(images: ImageList, task: Task, options: TrainOptions, part: str) -> Dataset:
    table, hashes = images.table, np.zeros(len(images.items), np.uint64)
    if images.column is None:  # folders and arrays call their labels `label`, whatever a table called them
        if LABEL not in table.columns:
            raise CalmixError(f"{table.source} has no labels to test against. Give a folder for each class, or y.")
        table = replace(table, columns={task.target: table.columns[LABEL]})
    data = Dataset.read(table, task, options, part, replace(images, fingerprints=hashes), **images.origins())
    hashes[data.position] = fingerprints(images.items, data.position)  # images without a label are never decoded
    return data


def _keys(view: View) -> Iterator[Array]:
    yield view.source.fingerprints[view.rows]


def _task(images: ImageList, options: TrainOptions) -> Task:
    table = images.table
    if images.column is not None:
        return make_task(target := options.target_in(table), infer_classes(table, target, options.task))
    others = [name for name in (*options.named_columns, *options.categorical) if name is not options.target]
    if others or options.target not in (None, LABEL, "y"):
        raise CalmixError(f"{table.source} has no columns to name. Leave out {option('target')} and the like.")
    if LABEL not in table.columns:
        raise CalmixError(f"{table.source} has no labels. Save them beside x, as y.")
    classes = infer_classes(table, LABEL, options.task or ("classification" if images.classes else None))
    if classes and images.classes:  # in the source's own order, which its class ids refer to
        if empty := [name for name in images.classes if name not in classes]:
            raise CalmixError(f"The class {quote_all(empty)} in {table.source} has no images. Remove it.")
        classes = sorted(classes, key=(images.classes + classes).index)
    return make_task(LABEL, classes)
