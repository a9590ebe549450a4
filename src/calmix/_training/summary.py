"""The record of a model's training, as plain data: learning curves, choices and costs.

Training returns a `TrainingSummary`, which `report/_training.py` turns into words and JSON. Its
`details` depend on what was trained:

- For a table or embeddings, several candidate models are trained, and the best are combined into
  an ensemble. `EnsembleDetails` lists them, and says whether Mixup helped.
- For images, one network is trained on the pixels, and `ImageDetails` describes that.

A "method" is Mixup or one of its variants, which train on weighted averages of pairs of examples.
Each loss is a negative log-likelihood (NLL) in the target's own units. Unless it is called raw, it
is measured after temperature scaling or, for a regression, variance scaling.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from calmix._utils.arrays import Array
from calmix._utils.files import Json


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """All that a report shows about training.

    For an ensemble, `method` and `curve` are those of the network with the largest weight, or of
    the leading ensemble member if no network was selected.
    """

    validation_nll: float  # the final model's validation NLL
    method: MethodSummary
    curve: LearningCurve
    scaling_name: str  # what was fitted for the scaled NLL: "Temperature" or "Variance"
    mixed_pairs: MixedPairs
    cost: TrainingCost
    versions: dict[str, str]  # of the libraries, such as {"torch": "2.5.1"}
    details: EnsembleDetails | ImageDetails


@dataclass(frozen=True)
class MethodSummary:
    """A mixing method and its settings."""

    title: str  # its name and changed settings, such as "sk (tau_max=0.1)"
    settings: Json = field(compare=False)  # all of them, as a run saves them
    mixes: bool  # false for the method "none"


@dataclass(frozen=True, kw_only=True)
class LearningCurve:
    """A model's validation NLL in the course of its training."""

    raw_nll: list[float]  # one entry for each evaluation
    scaled_nll: list[float]  # the same after temperature or variance scaling
    kept_point: int  # the entry of the two lists whose weights were kept, counted from 1
    rounds_per_point: int | None = None  # boosting rounds per entry; None if an entry is an epoch

    @property
    def kept_nll(self) -> float:
        """The scaled NLL at the point of training whose weights were kept."""
        return self.scaled_nll[self.kept_point - 1]


@dataclass(frozen=True, kw_only=True)
class MixedPairs:
    """A sample of the pairs that a method mixed. It is empty if nothing was mixed."""

    distance: Array  # between the two examples: squared, and relative to the batch's mean
    weight: Array  # of the pair's first example in the mix
    method: MethodSummary


@dataclass(frozen=True, kw_only=True)
class TrainingCost:
    """The cost of training. The passes and the memory are measured only by `calmix.compare`."""

    training_seconds: float
    forward_passes: float  # in one step
    peak_memory_mb: float


@dataclass(frozen=True)
class ModelLabel:
    """The facts by which a progress bar or a report names a model."""

    kind: str  # a kind of ensemble member, such as "mlp" or "trees", or "pixels" for images
    variant: str  # within that kind, such as "smooth" or "log-trees"
    method: MethodSummary
    adaptive: bool = False  # whether a scheduler sets the mixing strength


# Called with the model in training, the epochs or boosting rounds done, and those planned.
TrainingProgress: TypeAlias = Callable[[ModelLabel, float, int], None]


# The details of an ensemble, for tables and embeddings.


@dataclass(frozen=True, kw_only=True)
class EnsembleDetails:
    """The outcome of the search for an ensemble."""

    candidates: list[CandidateSummary]  # in the order of training
    members: list[CandidateSummary]  # those selected, from the largest weight down
    mixing: MixingComparison | None  # None unless the search tried mixing


@dataclass(frozen=True, kw_only=True)
class CandidateSummary:
    """A model that was trained for an ensemble, whether or not it was selected as a member."""

    label: ModelLabel
    curve: LearningCurve
    seed: tuple[int, ...]  # the run's seed and, for a network, its place in the search
    weight: float  # in the ensemble; 0 if it was not selected
    dropped: bool  # whether its training was stopped early, as it was far behind the others
    is_control: bool  # whether it is the unmixed network that mixing was compared with


@dataclass(frozen=True, kw_only=True)
class MixingComparison:
    """The best mixed network against its control: the same network and seed without mixing."""

    network_mixed: float  # the validation NLL of the mixed network
    network_unmixed: float  # that of the control
    ensemble_mixed: float  # that of the whole ensemble, with mixing
    ensemble_unmixed: float  # and without
    network_gain: Gain
    ensemble_gain: Gain | None  # None if the mixed network was stopped early
    epochs: int  # the number for which the mixed network was trained


@dataclass(frozen=True)
class Gain:
    """The amount by which one model's NLL is lower than another's on the same validation rows."""

    value: float
    noise_margin: float = 0.0  # a smaller gain or loss could be chance


# The details of a network that was trained on pixels.


@dataclass(frozen=True, kw_only=True)
class ImageDetails:
    """The details of training one network directly on images, and not on their embeddings."""

    images_per_second: float
    adaptive_mixing: AdaptiveMixing | None  # None if the mixing strength was fixed
    batch_norm: BatchNormRefresh | None  # None if the network has no BatchNorm
    mixed_images: MixedImages | None


@dataclass(frozen=True, kw_only=True)
class AdaptiveMixing:
    """The mixing strength in each epoch, and the losses from which a scheduler adapted it."""

    tau_max: list[float]  # the mixing strength of Similarity Kernel Mixup
    training_loss: list[float]
    validation_loss: list[float]


@dataclass(frozen=True, kw_only=True)
class BatchNormRefresh:
    """The validation NLL with and without recomputing BatchNorm statistics on clean images.

    Training gathers those statistics from mixed and augmented images, which differ from real ones.
    """

    refreshed: float
    as_trained: float

    @property
    def helped(self) -> bool:
        """Whether recomputing the statistics lowered the NLL."""
        return self.refreshed < self.as_trained


@dataclass(frozen=True, kw_only=True)
class MixedImages:
    """A few mixed training images, from the nearest pair to the farthest."""

    images: Array  # uint8 (n, H, W, 3)
    distance: Array  # between the two images of each pair
    weight: Array  # of the pair's first image in the mix
