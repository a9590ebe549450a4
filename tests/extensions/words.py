"""A kind of input: a .words file, with a word and its label on each line."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calmix._data.dataset import Dataset, RowSelection
from calmix._models.encoder import Encoder, Input
from calmix._models.tasks.classification import Classification
from calmix._training.inputs.base import InputKind, LoadedData, PreparedSplit
from calmix._training.learners.vectors.learner import VectorLearner


@dataclass(frozen=True, kw_only=True)
class WordEncoder(Encoder):
    kind = "words"

    def read(self, data, options, task):
        return Input(data if isinstance(data, list) else data.read_text().split()[::2], options)

    def encode(self, given, task):
        return [vowels(given.data)], {}

    def example(self, task):
        return ["word"]

    def dump(self):
        return {}, {}

    @classmethod
    def restore(cls, saved, tensors):
        return cls()


def vowels(words):
    return np.float32([[word.count(vowel) for vowel in "aeiou"] for word in words])


class Words(InputKind):
    encoder = WordEncoder

    def claims_path(self, path):
        return path.suffix == ".words"

    def read(self, request, table):
        words, labels = np.array(request.options.data_path.read_text().split()).reshape(-1, 2).T
        classes, y = np.unique(labels, return_inverse=True)
        rows = np.arange(len(words))
        return LoadedData(
            request=request,
            task=Classification("label", classes.tolist()),
            given_sets={"train": Dataset(features=RowSelection(words, rows), y=y, position=rows)},
            hash_columns=lambda view: iter(
                [pd.util.hash_array(view.raw_data[view.indices].astype(object))]
            ),
        )

    def prepare(self, source, data):
        train, test = (
            replace(one, features=vowels(one.features.raw_data[one.position]))
            for one in (data.train, data.test)
        )
        rows, epochs = data._replace(train=train, test=None), source.request.options.epochs
        learner = VectorLearner(
            task=source.task, data=rows, epochs=epochs, numeric_columns=np.arange(5)
        )
        return PreparedSplit(WordEncoder(), learner, test)
