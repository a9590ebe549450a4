"""From the images of one split to a learner: on their pixels, or on a frozen backbone's embeddings of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from calmix._arrays import cores
from calmix._errors import option, quote, quote_all
from calmix._inputs.base import Prepared
from calmix._inputs.images.decode import Decoder
from calmix._inputs.images.encoder import ImageEncoder
from calmix._inputs.images.frozen import Embedding, EmbeddingCache
from calmix._inputs.images.images import Images, load_if_small, typical_size
from calmix._inputs.images.levels import Levels, fit_levels
from calmix._inputs.images.models import MAX_SIZE, Choice
from calmix._pipeline.dataset import Dataset, Source
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.split import Datasets

if TYPE_CHECKING:
    from calmix._learners.pixels.backbones import Backbone

_SAMPLE_PIXELS = 2**22


@dataclass(frozen=True, kw_only=True)
class ImageSource(Source):
    """It loads a pretrained model, and embeds an image, only once for all splits."""

    choice: Choice
    pretrained: "Pretrained"


@dataclass
class Pretrained:
    model: str
    options: TrainOptions

    @cached_property
    def backbone(self) -> "Backbone":
        from calmix._learners.pixels.backbones import load_backbone

        return load_backbone(self.model, self.options.size, MAX_SIZE)

    @cached_property
    def cache(self) -> EmbeddingCache:
        from calmix._learners.pixels.networks import saved_weights, start_from
        from calmix._learners.pixels.scorer import Embedder

        embedder = Embedder(self.backbone.architecture | {"outputs": 0}, saved_weights(start_from(self.backbone, 0)))
        return EmbeddingCache(embedder, self.options.folder, self.options.verbose)


def prepare(source: ImageSource, data: Datasets, options: TrainOptions) -> Prepared:
    given = data.train.features.source
    levels = None if options.format1 else fit_levels(given.ranges[data.train.position], given.items.dtype)
    prepared = (_frozen if source.choice.frozen else _trained)(source, data, options, levels)
    description = dict(prepared.description)
    if levels not in (None, (0, 255)):
        description["Levels"] = "{:g} is black and {:g} is white, as in the training images".format(*levels or ())
    used = [
        given.table.find(name) for name in (given.column, source.task.target, *options.group, options.weight) if name
    ]
    if unused := [name for name in given.table.columns if name not in used]:
        description["Left out"] = f"{quote_all(unused, None)} (only the images in {quote(given.column)} are used)"
    return prepared._replace(description=description)


def images_of(part: Dataset, decoder: Decoder) -> Images:
    return Images.of(part.features.source.items[part.position], decoder)


def _trained(source: ImageSource, data: Datasets, options: TrainOptions, levels: Levels | None) -> Prepared:
    from calmix._learners.pixels.augment import Augment
    from calmix._learners.pixels.learner import PixelLearner
    from calmix._learners.pixels.recipe import choose_recipe, has_room, image_size
    from calmix._learners.pretrained import model_title

    task, given, choice = source.task, data.train.features.source, source.choice
    model = choice.model or (
        "fastnet" if not options.format1 else "resnet18" if has_room(len(data.train)) else "convnet"
    )
    start = source.pretrained.backbone if choice.is_backbone else None
    native = typical_size(given.items[data.train.position[:200]])
    decoder = Decoder(levels=levels, **start.framing if start else {"size": image_size(model, native, options.size)})
    parts = [part for part in (data.train, data.validation, data.test) if part]
    loaded = load_if_small([images_of(part, decoder) for part in parts])
    train, validation, test = (replace(part, features=images) for part, images in zip(parts, loaded, strict=True))
    height, width = decoder.size
    pixels = train.features[: max(32, _SAMPLE_PIXELS // (height * width))].read(cores())
    y = train.y[: len(pixels)]
    augment = Augment.from_name(options.augment or "auto", pixels, y if task.classes else y > np.median(y))
    recipe = choose_recipe(model, task, len(train), pixels, augment, start)
    origin = "from scratch" + "; a tag, as in .a1_in1k, loads weights" * ("/" in model)
    origin = f"pretrained, and fine-tuned {choice.reason}".strip() if recipe.pretrained else origin
    description = {"Model": f"{model_title(model)} ({origin}), at {width}×{height} pixels", "Augment": str(augment)}
    learner = PixelLearner(
        task=task,
        data=Datasets(train, data.folds, validation, None),
        epochs=options.epochs,
        recipe=recipe,
        layout=options.layout,
        steers=bool(task.classes) and not (options.format1 or recipe.pretrained),
    )
    return Prepared(
        ImageEncoder(decoder=decoder, column=given.column, na=options.reading.na), learner, test, description
    )


def _frozen(source: ImageSource, data: Datasets, options: TrainOptions, levels: Levels | None) -> Prepared:
    """Each part is embedded in its own order, so that the batches are the same whatever the split."""
    from calmix._learners.pretrained import model_title
    from calmix._learners.vectors.learner import VectorLearner

    pretrained, whole = source.pretrained, {id(part.features.source): part for part in source.parts.values()}
    decoder = Decoder(levels=levels, **pretrained.backbone.framing)
    embedded = pretrained.cache.embed({key: images_of(part, decoder) for key, part in whole.items()})

    def raw(part: Dataset) -> Any:
        key = id(part.features.source)
        return embedded[key][np.searchsorted(whole[key].position, part.position)]

    embedding = Embedding.fit(pretrained.cache.embedder, raw(data.train))
    train, validation, test = (
        part and replace(part, features=embedding.standardise(raw(part)))
        for part in (data.train, data.validation, data.test)
    )
    assert train is not None
    title, (height, width) = model_title(pretrained.model), decoder.size
    learner = VectorLearner(
        task=source.task,
        data=Datasets(train, data.folds, validation, None),
        epochs=options.epochs,
        backbone={"model": title, "size": decoder.size},
    )
    column = data.train.features.source.column
    encoder = ImageEncoder(decoder=decoder, column=column, embedding=embedding, na=options.reading.na)
    text = f"{title}, frozen, at {width}×{height} pixels ({option('freeze', False)} fine-tunes instead)"
    return Prepared(encoder, learner, test, {"Backbone": text})
