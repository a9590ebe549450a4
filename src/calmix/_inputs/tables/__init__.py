"""Tables of numbers, dates, categories and texts."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, option, plural, quote, quote_all, suppress_warnings, warn
from calmix._folders import Json, Tensors, under
from calmix._inputs.base import InputKind, Prepared
from calmix._inputs.tables.drift import Profile
from calmix._inputs.tables.encoder import TableEncoder
from calmix._inputs.tables.importance import importance
from calmix._inputs.tables.leaks import warn_of_leaks
from calmix._inputs.tables.texts import Texts, embed_with
from calmix._pipeline.dataset import Dataset, Source, View
from calmix._pipeline.encoder import Encoder
from calmix._pipeline.options import TABLE_MODELS, TrainOptions
from calmix._pipeline.predictor import Predictor
from calmix._pipeline.scorer import EnsembleScorer, Scorer
from calmix._pipeline.split import Datasets, check_enough
from calmix._pipeline.task import Task, make_task
from calmix._predictions import Predictions
from calmix._tables.columns import Category, Date, Number, Text
from calmix._tables.read import read_table
from calmix._tables.roles import infer_classes
from calmix._tables.schema import Schema, is_identifier
from calmix._tables.table import Table
from calmix.report._sections import Gallery

_SAMPLE_ROWS = 2000


class Features(NamedTuple):
    """A table, and which of its columns to learn from."""

    table: Table
    names: Sequence[str]
    categorical: set[str]
    left_out: dict[str, str]  # the reason for each
    numbered: bool = False  # whether it was an array, whose columns have no names of their own
    texts: Texts | None = None


class Tables(InputKind):
    key = "schema"

    def claims(self, options: TrainOptions) -> bool:
        return True

    def read(self, options: TrainOptions) -> Source:
        table = options.table
        _refuse_image_options(options)
        target = options.target_in(table)
        roles = {options.split_by: "it divides the rows", options.weight: "it weighs the rows"}
        left_out = {name: "a data frame's index" for name in table.index if name != target and not options.format1}
        left_out |= {table.resolve(name): reason for name, reason in roles.items() if name}
        unused = {target, *map(table.resolve, options.drop), *left_out}
        names = [name for name in table.columns if name not in unused]
        features = Features(
            table, names, set(map(table.resolve, options.categorical)), left_out, texts=Texts.of(table, names, options)
        )
        check_enough(len(table), table.source)
        task, tables = make_task(target, infer_classes(table, target, options.task)), {"train": table}
        if options.test is not None:
            test = replace(read_table(options.test, options.reading), format1=options.format1)
            numbers = (
                {*names, *[target] * (not task.classes)} - features.categorical - {*map(table.resolve, options.text)}
            )
            tables["test"] = replace(test, styles={test.find(name) or name: table.style(name) for name in numbers})
            _warn_of_shared_clusters(table, test, options.split_by)
        parts = {
            part: Dataset.read(one, task, options, part, features._replace(table=one), line=one.positions)
            for part, one in tables.items()
        }
        return table_source(options.name, task, parts)

    def prepare(self, source: Source, data: Datasets, options: TrainOptions) -> Prepared:
        table, names, categorical, left_out, numbered, texts = data.train.features.source
        rows, task = data.train.position, source.task
        targets = task.columns(data.train.y)
        targets = (targets - targets.mean(axis=0)) / targets.std(axis=0).clip(1e-12)
        schema = Schema.fit(table, names, rows, targets, categorical, texts.fit(table, rows) if texts else ())
        schema = replace(schema, left_out=schema.left_out | left_out)
        if not task.classes and data.test is not None:
            schema = schema.remember_styles(table, [task.target])

        def encoded(part: Dataset) -> Dataset:
            own = part.features.source.table
            with suppress_warnings() if own is table else nullcontext():  # a held-out row unlike the rest is no fault
                features = schema.encode(own if own is table else schema.with_styles(own), part.position)
            return replace(part, features=features)

        train, validation, test = (part and encoded(part) for part in (data.train, data.validation, data.test))
        assert train is not None
        schema.cross_fit(train.features, table, rows, targets, data.folds)
        warn_of_leaks(schema, train.features, train.y, task.name)
        numbers = [k for k in schema.numbers if len(np.unique(train.features[:_SAMPLE_ROWS, k])) > 2]
        from calmix._learners.vectors.learner import VectorLearner  # torch loads only once the input has passed

        data = Datasets(train, data.folds, validation, None)
        model = "mlp" if options.studies_mixing else options.model or "auto"
        learner = VectorLearner(
            task=task, data=data, epochs=options.epochs, numbers=np.array(numbers, np.int64), model=model
        )
        description, embedder = _describe(schema), texts.embedder if texts else None
        if embedder:
            embedded = sum(column.width for column in schema.columns if isinstance(column, Text))
            backbone = {"text_model": embedder.architecture["name"], "text": texts.names}
            learner = replace(learner, model="mlp", backbone=backbone, first_embedded=schema.width - embedded)
            schema = Schema.from_json(schema.to_json(), embed_with(embedder))  # it no longer writes to the folder
            description["Encoder"] = "{name}, frozen, on up to {tokens:,} tokens".format_map(embedder.architecture)
        with suppress_warnings():
            profile, count = Profile.fit(schema, table, rows), len(names) if numbered else None
        encoder = TableEncoder(
            schema=schema, array_columns=count, na=table.options.na, profile=profile, embedder=embedder
        )
        return Prepared(encoder, learner, test, description)

    def restore(self, model: Json, tensors: Tensors) -> tuple[Encoder, Scorer]:
        embedder = None
        if "text_encoder" in model:
            from calmix._learners.text import TextEmbedder

            embedder = TextEmbedder(model["text_encoder"], under("text_encoder", tensors))
        schema, na = (
            Schema.from_json(model["schema"], embed_with(embedder) if embedder else None),
            tuple(model.get("na", ())),
        )
        profile = Profile(schema, saved) if (saved := under("profile", tensors)) else None
        encoder = TableEncoder(
            schema=schema,
            array_columns=model["array_columns"],
            na=na,
            profile=profile,
            format1=model["format"] == 1,
            embedder=embedder,
        )
        return encoder, EnsembleScorer(model["architecture"], under("network", tensors))

    def examine(
        self,
        predictor: Predictor,
        data: Datasets,
        encoded: Dataset,
        predictions: Predictions,
        seed: int,
        repeated: bool,
    ) -> tuple[Json, Gallery | None]:
        assert isinstance(predictor.encoder, TableEncoder)
        if repeated:
            return {}, None
        return {"importance": importance(predictor, predictor.encoder.schema, encoded, len(data.train), seed)}, None


KIND = Tables()


def table_source(name: str, task: Task, parts: dict[str, Dataset]) -> Source:
    """Rows are compared on the features that all parts have, whatever their ids."""
    features, tables = parts["train"].features.source, [part.features.source.table for part in parts.values()]
    shared = sorted(column for column in features.names if all(table.find(column) for table in tables))
    texts = features.texts.names if features.texts else ()

    def keys(view: View) -> Iterator[Array]:
        table = view.source.table
        for column in (column for column in shared if column in texts or not is_identifier(features.table, column)):
            as_text = column in {*texts, *features.categorical} or not features.table.has_digits(column)
            yield _hashes(table, table.resolve(column), as_text)[view.rows]

    return Source(name=name, task=task, parts=parts, keys=keys, embedded=bool(texts))


def _hashes(table: Table, column: str, as_text: bool) -> Array:
    """A number's hash is the same however it is written."""
    from pandas.util import hash_array  # slow to import, and predicting does not need it

    values, words = (np.zeros(len(table)), np.ones(len(table), bool)) if as_text else table.parse(column)
    hashes = hash_array(np.where(np.isnan(values), np.inf, values + 0.0))
    if words.any():
        codes, levels = table.text(column)
        hashes[words] = hash_array(np.array([*levels, ""], dtype=object))[codes[words]]
    return hashes


def _refuse_image_options(options: TrainOptions) -> None:
    asked = {"resume": options.resume, "devices": options.layout.size > 1}
    if names := [option(name) for name in asked if asked[name]] + options.image_options:
        raise CalmixError(
            f"{names[0]} is for images, and {options.table.source} was read as a table: none of its columns names "
            "images that exist. Paths are taken from the table's folder."
            + f" A table's models are {quote_all(TABLE_MODELS)}."
            * (names[0] == option("model"))
        )


def _warn_of_shared_clusters(train: Table, test: Table, name: str | None) -> None:
    if name and test.find(name):
        own, other = (set(table.text(table.resolve(name)).levels) for table in (train, test))
        if shared := own & other:
            warn(
                f"The training and test rows share {plural(len(shared), 'value')} of {quote(name)}. If those are the "
                "same clusters, the figures are too good: give each cluster to one side."
            )


def _describe(schema: Schema) -> dict[str, str]:
    description, reasons = {}, dict[str, list[str]]()
    for title, kind in (("Numbers", Number), ("Dates", Date), ("Categories", Category), ("Texts", Text)):
        if names := [column.name for column in schema.columns if type(column) is kind]:
            description[title] = quote_all(names, None)
    for name, reason in schema.left_out.items():
        reasons.setdefault(reason, []).append(name)
    if reasons:
        description["Left out"] = "; ".join(f"{quote_all(names, None)} ({reason})" for reason, names in reasons.items())
    return description
