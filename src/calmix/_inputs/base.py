"""What a kind of input must do. Splitting, calibrating, reporting and saving are the same for all."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from calmix._folders import Json, Tensors
from calmix._pipeline.dataset import Dataset, Source
from calmix._pipeline.encoder import Encoder
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.predictor import Predictor
from calmix._pipeline.scorer import Scorer
from calmix._pipeline.split import Datasets
from calmix._predictions import Predictions
from calmix.report._sections import Gallery

if TYPE_CHECKING:
    from calmix._learners.base import Learner


class Prepared(NamedTuple):
    encoder: Encoder
    learner: "Learner"
    test: Dataset | None  # encoded
    description: dict[str, str]  # what was understood, for the terminal and the report


class InputKind(ABC):
    key: ClassVar[str]  # under which its encoder is saved in model.json

    @abstractmethod
    def claims(self, options: TrainOptions) -> bool: ...

    @abstractmethod
    def read(self, options: TrainOptions) -> Source: ...

    @abstractmethod
    def prepare(self, source: Source, data: Datasets, options: TrainOptions) -> Prepared:
        """Fit the encoder on the training rows, encode all rows, and choose the learner."""

    @abstractmethod
    def restore(self, model: Json, tensors: Tensors) -> tuple[Encoder, Scorer]: ...

    def examine(
        self,
        predictor: Predictor,
        data: Datasets,
        encoded: Dataset,
        predictions: Predictions,
        seed: int,
        repeated: bool,
    ) -> tuple[Json, Gallery | None]:
        """Further keys for the report, and a gallery of the confident mistakes.

        `encoded` and `predictions` are of the test rows in `data`. A comparison's runs are `repeated`.
        """
        return {}, None
