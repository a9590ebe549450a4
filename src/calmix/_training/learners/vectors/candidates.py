"""A model that competes for a place in the ensemble, and the held-out rows that judge it.

A `Candidate` is an MLP or boosted trees with one set of hyperparameters. It is cross-validated, so
it consists of one model for each fold (a fold model), which learns from all the other folds.
`search.py` weights the candidates by their outputs for the same `HeldOut` rows.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import ClassVar, Self

import numpy as np

from calmix._data.dataset import Dataset, Datasets
from calmix._models.mlp import MLPMember
from calmix._training.learners.history import History
from calmix._training.learners.method_descriptions import summarise_method
from calmix._training.learners.vectors.recipes import Recipe
from calmix._training.summary import ModelLabel
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors

# Every epoch scores all the held-out rows, so their number is limited...
_MAX_ROWS = 100_000
# ...and so is rows × outputs.
_MAX_OUTPUT_VALUES = 5_000_000


@dataclass(frozen=True)
class HeldOut:
    """The rows that decide early stopping, the ensemble's weights and calibration.

    Usually they are training rows, each scored by the one fold model that did not learn from it.
    If the data have a validation set, as after a split in time, all fold models score that. The
    rows that a single fine-tuned text encoder leaves out count as a validation set too.
    """

    rows: Dataset
    folds: Array | None  # each row's fold; None for a validation set
    train_indices: Array  # each row's place among the training rows; empty if it is none of them

    @classmethod
    def choose(cls, data: Datasets, n_outputs: int, fewest_folds: bool = False) -> Self:
        """Take all the rows that can serve, or a sample if they are too many.

        Args:
            data: The training set, its folds, and the validation set if there is one.
            n_outputs: The model's number of outputs for a row, such as the number of classes.
            fewest_folds: Whether a sample should consist of the first few folds, instead of rows
                from every fold. Boosted trees then need to be grown for those folds only.
        """
        limit = min(_MAX_ROWS, _MAX_OUTPUT_VALUES // n_outputs)
        if data.validation is not None:
            stride = math.ceil(len(data.validation) / limit)
            return cls(data.validation[::stride], folds=None, train_indices=np.empty(0, int))

        if len(data.train) <= limit or not fewest_folds:
            # The training rows are in random order.
            rows = data.train[:limit]
            return cls(rows, data.folds[:limit], np.arange(len(rows)))

        cumulative_fold_sizes = np.bincount(data.folds).cumsum()
        n_folds_used = max(1, np.count_nonzero(cumulative_fold_sizes <= limit))
        indices = np.flatnonzero(data.folds < n_folds_used)[:limit]
        return cls(data.train[indices], data.folds[indices], indices)


@dataclass
class Candidate(History, ABC):
    """A cross-validated model that may get a weight in the ensemble.

    From its base class `History`, it has its `method` (mixup, a variant or none), its held-out loss
    after each epoch, and its `best_parameters`.
    """

    kind: ClassVar[str]  # "mlp" or "trees"
    # Whether it predicts a standard deviation (std) in a regression. If not, its log std is 0.
    predicts_std: ClassVar[bool] = False
    has_hidden_layer: ClassVar[bool] = False  # whether it has a hidden layer to detect outliers in
    is_fine_tuned: ClassVar[bool] = False  # whether it reads a fine-tuned encoder's embeddings

    seed: tuple[int, ...] = (0,)  # the run's seed, and any index that tells candidates apart
    outputs: Array = field(default_factory=lambda: np.empty(0))  # held-out, at the best epoch
    abandoned: bool = False  # whether training was cut short because it trailed other candidates
    is_control: bool = False  # whether it is the unmixed network that mixing is compared with

    @property
    @abstractmethod
    def variant(self) -> str:
        """The name that distinguishes the candidates of one kind, such as "log-trees"."""

    @property
    def label(self) -> ModelLabel:
        """The kind, variant and mixing method that name it in progress displays and reports."""
        return ModelLabel(self.kind, self.variant, summarise_method(self.method))

    @abstractmethod
    def saved(self) -> tuple[Json, Tensors]:
        """Return the settings and the parameters from which a saved ensemble rebuilds it."""

    def outputs_by_fold(self, x: Array, fold_count: int) -> Array | None:
        """Return each fold model's outputs for `x`, (folds, rows, outputs).

        The default, None, is for a candidate whose fold models are merged into a single model.
        """
        return None

    def features_used(self) -> Array:
        """Return a feature's index once for each use of it, such as each split of a tree."""
        return np.empty(0, int)


@dataclass
class NetworkCandidate(Candidate):
    """An MLP whose `recipe` gives its architecture and hyperparameters."""

    kind = "mlp"
    predicts_std = True
    has_hidden_layer = True

    recipe: Recipe = field(kw_only=True)

    @property
    def variant(self) -> str:
        return self.recipe.name

    def saved(self) -> tuple[Json, Tensors]:
        return asdict(self.recipe.architecture), self.best_parameters

    def outputs_by_fold(self, x: Array, fold_count: int) -> Array | None:
        outputs, _ = MLPMember(*self.saved(), np.float32).by_fold(x)
        return outputs
