"""The interface of a *scorer*: a trained model before calibration. It is not a metric.

A predictor has three stages. An encoder turns the user's input into features, the scorer maps those
to raw outputs, and a post-processor calibrates the outputs. The scorer also gives each row an
*embedding*, a vector whose distance from the training rows' reveals out-of-distribution inputs.

The scorers are `EnsembleScorer` for feature vectors, `PixelScorer` for images, and `IdentityScorer`
for a calibrator of someone else's model.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors


class Scorer(ABC):
    """A trained model before calibration, built from its saved architecture and weights.

    Its input, `features`, is an array (rows, width) or a collection of lazily decoded images. Its
    outputs are a classifier's logits, or a regression's mean and log standard deviation.

    Attributes:
        kind: The name under which the class is saved, and by which `_runs/load.py` finds it.
        device: The device that it computes on.
        unit_length: Whether its embeddings are compared by their direction alone.
        early_layer_widths: The width of each block of extra columns at the start of an embedding.
            An image network may put statistics of its earlier layers there, such as each channel's
            std. They let the outlier detector see changes of colour and texture that the last layer
            ignores. For example, (24, 24) means two blocks of 24 columns.
    """

    kind: ClassVar[str]
    device: object = "cpu"
    unit_length = False
    early_layer_widths: tuple[int, ...] = ()

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        self.architecture = architecture
        self.weights = weights

    @abstractmethod
    def batches(self, features: Any) -> Iterator[tuple[Any, Any]]:
        """Yield float64 outputs and float32 embeddings, some rows at a time."""

    def __call__(self, features: Any) -> tuple[Array, Array]:
        """Return the outputs and the embeddings of all rows."""
        outputs, embeddings = zip(*self.batches(features), strict=True)
        return np.concatenate(outputs), np.concatenate(embeddings)

    def in_float32(self) -> "Scorer":
        """Return a scorer that may compute in float32, which is quicker on many rows.

        Its outputs are still float64, and agree with this scorer's to within rounding.
        """
        return self

    def dump(self) -> tuple[Json, Tensors]:
        """Return the JSON and the arrays to save."""
        return {"architecture": self.architecture}, self.weights


class IdentityScorer(Scorer):
    """The scorer of a saved calibrator, whose rows are already another model's predictions.

    `batches` yields its input unchanged, with None for the embeddings. Use only that method:
    `__call__` would fail when it concatenates the embeddings.
    """

    kind = "identity"

    def batches(self, features: Any) -> Iterator[tuple[Any, Any]]:
        yield features, None
