"""The interface that each kind of training input implements, such as tables or images.

Splitting, calibrating, reporting and saving are the same for every kind. An `InputKind` supplies
the three steps that differ, which `experiment.py` calls in this order:

    loaded = kind.read(request, table)      # Once: read and check all the data.
    prepared = kind.prepare(loaded, sets)   # For each split: encode the rows, and set up training.
    diagnostics = kind.diagnose(tested)     # For each trained model: extra results for the report.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from calmix._data.covariates import Covariates
from calmix._data.dataset import Dataset, Datasets, RowSelection
from calmix._data.predictions import Predictions
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.tables.table import Table
from calmix._models.encoder import Encoder
from calmix._models.predictor import Predictor
from calmix._models.tasks.base import Task
from calmix._training.diagnostics import Diagnostics
from calmix._training.inputs.request import TrainingRequest
from calmix._training.setup import InputSetup
from calmix._utils.arrays import Array

if TYPE_CHECKING:
    from calmix._training.learners.base import Learner


@dataclass(frozen=True, kw_only=True)
class LoadedData:
    """The data as an `InputKind` read them, not yet split or encoded.

    The four functions let the search for duplicates compare rows of any kind. They take the raw
    rows as a `RowSelection`, which is what `Dataset.features` holds until the rows are encoded.

    Attributes:
        request: The user's options.
        task: Classification or regression, with the name of the target.
        given_sets: The rows as the user supplied them, under the key "train", and also under
            "validation" and "test" if those came separately.
        hash_columns: Yields an array of hashes for each feature column, with one hash per row.
        hash_columns_loosely: The same, but ignoring differences such as the case of a text. If it
            is None, duplicates are found with `hash_columns`.
        to_points: Turns each row into a vector, such that near-duplicates lie close together.
        locate: Says where each row is in its file, as in "line 7".
        repeats_by_chance: Whether independent rows can be equal, as in a table of a few coarse
            columns. Two photos cannot.
        cross_validated: Whether the model is trained by cross-validation. If not, it is trained
            with one validation set, and writes checkpoints.
        uses_frozen_model: Whether a pretrained model embeds the rows, which makes `prepare` slow.
        code_columns: The numeric columns that calmix reads as categories because of their name,
            such as zip_code, or their type in a data frame.
    """

    request: TrainingRequest
    task: Task
    given_sets: dict[str, Dataset]
    hash_columns: Callable[[RowSelection], Iterator[Array]]
    hash_columns_loosely: Callable[[RowSelection], Iterator[Array]] | None = None
    to_points: Callable[[list[RowSelection]], Points | None] | None = None
    locate: Callable[[RowSelection], list[str]] | None = None
    repeats_by_chance: bool = True
    cross_validated: bool = True
    uses_frozen_model: bool = False
    code_columns: Sequence[str] = ()

    def digest(self, *set_names: str) -> str:
        """Return a SHA-256 checksum of the named sets, by which the same data can be recognised.

        It covers the values, and not the file's bytes, so the file may move or change format.
        """
        digest = hashlib.sha256()
        for name in set_names:
            if name not in self.given_sets:
                continue
            dataset = self.given_sets[name]
            weight = None if dataset.weight is None else dataset.weight.astype(np.float32)
            feature_hashes = self.hash_columns(dataset.features)
            for values in (dataset.y, weight, dataset.cluster, dataset.time, *feature_hashes):
                digest.update(b"none" if values is None else np.ascontiguousarray(values).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class PreparedSplit:
    """One split, encoded and ready for training.

    Attributes:
        encoder: Turns raw rows into the model's input. It is saved with the model.
        learner: Trains the model. It holds the encoded training and validation rows.
        test: The encoded test rows.
        covariates: The test rows' columns, in which the audit looks for miscalibrated subgroups.
        details: Facts for the report, such as the name of a pretrained model.
    """

    encoder: Encoder
    learner: "Learner"
    test: Dataset | None
    covariates: Covariates | None = None
    details: InputSetup | None = None


@dataclass(frozen=True)
class TestedModel:
    """A trained model, with its test rows.

    Attributes:
        predictor: The calibrated model, with its encoder.
        raw_sets: The training, validation and test sets, before encoding.
        encoded_test: The encoded test rows.
        predictions: The calibrated predictions for the test rows.
        seed: The seed for any random sample of the test rows.
        in_comparison: Whether this is one of the many models of `calmix.compare`, for which slow
            diagnostics are skipped.
    """

    predictor: Predictor
    raw_sets: Datasets
    encoded_test: Dataset
    predictions: Predictions
    seed: int
    in_comparison: bool


class InputKind(ABC):
    """A kind of data that calmix can train on."""

    encoder: ClassVar[type[Encoder]]  # The class of the encoder that `prepare` fits.

    def claims_path(self, path: Path) -> bool:
        """Return whether this kind reads the file or folder directly, and not as a table."""
        return False

    def claims_table(self, table: Table, request: TrainingRequest) -> bool:
        """Return whether this kind should read the table, as images do if it lists their paths."""
        return False

    @abstractmethod
    def read(self, request: TrainingRequest, table: Table | None) -> LoadedData:
        """Read the data. `table` is None for a path that this kind claimed."""

    @abstractmethod
    def prepare(self, loaded: LoadedData, sets: Datasets) -> PreparedSplit:
        """Fit the encoder on the training rows, encode all the rows, and choose the learner."""

    def add_trained_features(self, encoded: Dataset, raw: Dataset, encoder: Encoder) -> Dataset:
        """Complete rows that `prepare` encoded with any features that training added to `encoder`.

        `raw` holds the same rows before encoding.
        """
        return encoded

    def diagnose(self, tested: TestedModel) -> Diagnostics | None:
        """Compute any results that are specific to this kind, such as the importance of columns."""
        return None
