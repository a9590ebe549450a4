"""Labelled examples to train on, before and after they are split."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from calmix._data.rows import Rows
from calmix._utils.arrays import Array


@dataclass(frozen=True)
class RowSelection:
    """A selection of rows from a table or a list of images. Indexing it copies no data.

    Attributes:
        raw_data: The whole table or list.
        indices: The indices of the selected rows.
    """

    raw_data: Any
    indices: Array

    def __getitem__(self, index: Array | slice) -> "RowSelection":
        return RowSelection(self.raw_data, self.indices[index])


@dataclass(frozen=True, kw_only=True)
class Dataset(Rows):
    """Examples with their features. Their targets `y`, weights and clusters are fields of `Rows`.

    Attributes:
        features: A `RowSelection` of the raw data or, after encoding, the model's input.
        position: Each example's index in the data as it was read.
        time: Each example's time, if the split is by time.
        unlabelled_fraction: The fraction of the data as read that was dropped for having no label.
        early_layers: For images that a frozen network has embedded, statistics of its earlier
            layers. They serve to detect out-of-distribution images, and no model learns from them.
    """

    features: Any
    position: Array
    time: Array | None = None
    unlabelled_fraction: float = 0.0
    early_layers: Array | None = None


class Datasets(NamedTuple):
    """The parts of one split.

    Attributes:
        train: The training set, in random order.
        folds: Each training example's fold, or an empty array if there is no cross-validation.
        validation: The validation set, or None if out-of-fold predictions take its place.
        test: The test set, or None for a scikit-learn estimator, whose user does the testing.
    """

    train: Dataset
    folds: Array
    validation: Dataset | None
    test: Dataset | None
