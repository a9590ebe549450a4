"""Images: in folders, in a table of paths, in an .npz file, or a public data set."""

from collections.abc import Iterator
from dataclasses import replace

from calmix._arrays import Array
from calmix._errors import CalmixError, option, quote_all
from calmix._folders import Json, Tensors, under
from calmix._inputs.base import InputKind, Prepared
from calmix._inputs.images.encoder import KEY, ImageEncoder
from calmix._inputs.images.examine import mistakes, robustness
from calmix._inputs.images.images import survey, typical_size
from calmix._inputs.images.listing import LABEL, ImageList
from calmix._inputs.images.models import choose_model
from calmix._inputs.images.prepare import ImageSource, Pretrained, prepare
from calmix._inputs.images.sources import names_images, read_like, read_parts
from calmix._pipeline.dataset import Dataset, Source, View
from calmix._pipeline.encoder import Encoder
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.predictor import Predictor
from calmix._pipeline.scorer import EnsembleScorer, Scorer
from calmix._pipeline.split import Datasets
from calmix._pipeline.task import Task, make_task
from calmix._predictions import Predictions
from calmix._tables.roles import infer_classes
from calmix.report._sections import Gallery


class ImageFiles(InputKind):
    key = KEY

    def claims(self, options: TrainOptions) -> bool:
        return names_images(options)

    def read(self, options: TrainOptions) -> Source:
        lists = read_parts(options)
        task, items = _task(lists["train"], options), lists["train"].items
        choice = choose_model(options, typical_size(items[:: -(-len(items) // 200)]))
        if options.test is not None:
            lists["test"] = read_like(options.test, lists["train"].column, task.classes, options.reading)
        parts = {part: _read_part(images, task, options, part) for part, images in lists.items()}
        return ImageSource(
            name=options.name,
            task=task,
            parts=parts,
            keys=_keys,
            repeats_by_chance=False,
            cross_validated=choice.frozen,
            embedded=choice.frozen,
            choice=choice,
            pretrained=Pretrained(str(choice.model), options),
        )

    def prepare(self, source: Source, data: Datasets, options: TrainOptions) -> Prepared:
        assert isinstance(source, ImageSource)
        return prepare(source, data, options)

    def restore(self, model: Json, tensors: Tensors) -> tuple[Encoder, Scorer]:
        from calmix._learners.pixels.scorer import PixelScorer

        encoder = ImageEncoder.restore(model, tensors)
        scorer = EnsembleScorer if encoder.embedding else PixelScorer
        return encoder, scorer(model["architecture"], under("network", tensors))

    def examine(
        self,
        predictor: Predictor,
        data: Datasets,
        encoded: Dataset,
        predictions: Predictions,
        seed: int,
        repeated: bool,
    ) -> tuple[Json, Gallery | None]:
        assert isinstance(predictor.encoder, ImageEncoder)
        assert data.test is not None
        found = robustness(predictor, predictor.encoder, data, predictions, seed, repeated)
        return {"robustness": found}, mistakes(data.test, predictions, predictor.encoder.decoder)


KIND = ImageFiles()


def _read_part(images: ImageList, task: Task, options: TrainOptions, part: str) -> Dataset:
    table = images.table
    if images.column is None:  # folders and arrays call their labels `label`, whatever a table called them
        if LABEL not in table.columns:
            raise CalmixError(f"{table.source} has no labels to test against. Give a folder for each class, or y.")
        table = replace(table, columns={task.target: table.columns[LABEL]})
    data = Dataset.read(table, task, options, part, images, **images.origins())
    return replace(data, features=View(survey(images, data.position), data.position))  # unlabelled ones are not decoded


def _keys(view: View) -> Iterator[Array]:
    yield view.source.fingerprints[view.rows]


def _task(images: ImageList, options: TrainOptions) -> Task:
    table = images.table
    if options.text or options.text_model:
        raise CalmixError(f"{option('text')} is for a table, and {table.source} was read as images. Leave it out.")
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
