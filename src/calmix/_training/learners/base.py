"""The interface of a learner, which trains a model on data that are already split and encoded.

There are three: `VectorLearner` for tables and embeddings, `FineTuningLearner` for texts, and
`PixelLearner` for images. The caller passes `Learner.fit` a `Method`, which is mixup or one of its
variants, and gets back a `TrainingResult`. It then calibrates that model and reports on it.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from calmix._data.dataset import Dataset, Datasets
from calmix._models.encoder import Encoder
from calmix._models.networks.devices import best_device
from calmix._models.outliers import TrainedModel
from calmix._models.scorer import Scorer
from calmix._models.tasks.base import Task
from calmix._training.learners.history import History, Losses
from calmix._training.summary import TrainingProgress, TrainingSummary
from calmix._utils.arrays import Array
from calmix._utils.files import Json
from calmix.mixing import Method


class CheckpointStore(Protocol):
    """A place that keeps the state of training after an epoch, so that it can be resumed."""

    def read(self) -> dict[str, Tensor] | None:
        """Return the state to resume from, or None to start afresh."""

    def write(self, state: dict[str, Tensor]) -> None:
        """Replace the kept state."""


@dataclass
class Callback:
    """The hooks that the training loops call. A subclass may raise an error to end training."""

    # Called as progress(model_label, done, planned), counting epochs or boosting rounds.
    progress: TrainingProgress = lambda *_: None

    def step(
        self, history: History, network: nn.Module, batch_size: int
    ) -> AbstractContextManager[None]:
        """Return a context that surrounds one optimizer step of `network`."""
        return nullcontext()

    def epoch(self, history: History, planned: int) -> None:
        """React to the end of one of the `planned` epochs. Its losses are already in `history`."""


class TrainingResult(NamedTuple):
    """A trained model, with what is needed to calibrate and describe it."""

    scorer: Scorer  # the model, which maps features to uncalibrated outputs
    calibration_set: Dataset  # the calibration set, with the model's outputs as its `features`
    outlier_data: TrainedModel  # embeddings for the outlier detector, and facts for the calibrator
    summary: TrainingSummary  # for the report
    encoder: Encoder | None = None  # replaces the prepared encoder, if training has extended it


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """A way to train a model on one split of the data, with any mixing method and seed."""

    task: Task  # the kind of prediction, such as classification; it encodes labels and gives losses
    data: Datasets  # the encoded training set, its folds and any validation set, but no test set
    epochs: int | None  # the number that the user asked for; None lets the learner choose

    @property
    @abstractmethod
    def planned_epochs(self) -> int:
        """The number of epochs that are run unless training stops early."""

    @property
    def settings(self) -> Json:
        """The learner's own choices, which a resumed run must share with the interrupted one."""
        return {}

    @property
    def device(self) -> torch.device:
        """The device to train on."""
        return best_device()

    def default_method(self) -> Method | None:
        """Return the method to use if the user named none, or None to choose while training."""
        return None

    @abstractmethod
    def fit(
        self,
        method: Method | None,
        seed: int,
        callback: Callback,
        checkpoint: CheckpointStore | None = None,
    ) -> TrainingResult:
        """Train a model.

        Args:
            method: The mixing method, or None to let the learner choose one.
            seed: The seed of all random choices in training.
            callback: The hooks for reporting progress and measuring steps.
            checkpoint: Where to save and resume training, if the learner supports that.
        """

    def losses(self, outputs: Array, rows: Dataset) -> Losses:
        """Return the mean negative log-likelihood of a model's `outputs` for these rows.

        It is given both as it is (`raw`), and after fitting a temperature to the same rows, or a
        factor on the variance in a regression (`scaled`).
        """
        raw, scaled = self.task.losses(outputs, rows.y, rows.weight)
        return Losses(rows.average(raw), rows.average(scaled))
