"""Labelled rows, as they are read and before they are split."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, plural, quote, warn
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.task import Task
from calmix._rows import Rows
from calmix._splits import dense
from calmix._tables.roles import read_clusters, read_groups, read_times, read_weights
from calmix._tables.table import Table


@dataclass(frozen=True)
class View:
    """Some rows of what a kind of input read, still unencoded. Indexing it copies nothing."""

    source: Any
    rows: Array

    def __getitem__(self, index: Array | slice) -> "View":
        return View(self.source, self.rows[index])


@dataclass(frozen=True, kw_only=True)
class Dataset(Rows):
    features: Any  # a `View`; once encoded, an array or whatever else the learner takes
    position: Array  # in the source
    time: Array | None = None

    @classmethod
    def read(cls, table: Table, task: Task, options: TrainOptions, part: str, features: Any, **origin: Any) -> Self:
        """The rows of `table` that have a target and a weight. A part given for testing may lack those columns."""
        y = task.read(table, table.resolve(task.target, "target column"))
        known = y >= 0 if task.classes else ~np.isnan(y)
        if not known.any():
            raise CalmixError(f"The target {quote(task.target)} has no values in {table.source}. Fill it in.")
        if not known.all():
            warn(
                f"Left out {plural(int((~known).sum()), 'row')} with no value for {quote(task.target)}, "
                f"the first in {table.place(int(known.argmin()))}."
            )
        weight = cluster = None
        if options.weight and (part == "train" or table.find(options.weight)):
            weight = read_weights(table, options.weight, known)
        elif options.weight:
            warn(f"{table.source} has no column {quote(options.weight)}, so its rows count equally.")
        if options.split_by and part == "train":
            cluster = read_clusters(table, options.split_by, known, "split_by")
        elif options.split_by and (column := table.find(options.split_by)):
            codes = table.text(column).codes
            cluster = dense(np.where(codes < 0, -1 - np.arange(len(codes)), codes))
        time = read_times(table, options.time, known) if options.time and part == "train" else None
        tested = part == "test" or (part == "train" and options.test is None)
        group = read_groups(table, options.group) if tested else None
        rest: dict[str, Any] = {"weight": weight, "cluster": cluster, "time": time, "group": group, **origin}
        dataset = cls(y=y, features=View(features, np.arange(len(y))), position=np.arange(len(y)), **rest)
        return dataset[np.flatnonzero(known if weight is None else known & (weight > 0))]


@dataclass(frozen=True, kw_only=True)
class Source:
    """All that a kind of input read."""

    name: str  # for the report
    task: Task
    parts: dict[str, Dataset]  # "train"; and "validation" and "test", if they were given apart
    keys: Callable[[View], Iterator[Array]]  # columns of hashes, which are equal where the features are
    repeats_by_chance: bool = True  # whether independent rows can be equal
    cross_validated: bool = True  # its learner takes folds; if not, validation rows and a checkpoint
    embedded: bool = False  # by a frozen model, which makes preparing it slow

    def digest(self, *parts: str) -> str:
        """Of the values alone, so that a file may move or be saved in another format."""
        digest = hashlib.sha256()
        for data in (self.parts[part] for part in parts if part in self.parts):
            weight = None if data.weight is None else data.weight.astype(np.float32)
            for values in (data.y, weight, data.cluster, data.time, *self.keys(data.features)):
                digest.update(b"none" if values is None else np.ascontiguousarray(values).data)
        return digest.hexdigest()
