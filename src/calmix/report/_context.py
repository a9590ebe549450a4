"""What a command knows about predictions that they don't say themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from calmix._arrays import Array
from calmix.report._measures import Json


@dataclass(frozen=True)
class History:
    """What the page shows of training."""

    curves: Mapping[str, Sequence[float]]
    kept_epoch: int
    distance: Array  # of a sample of the pairs that were mixed; empty when nothing was
    weight: Array
    mixing_caption: str


@dataclass(frozen=True)
class Gallery:
    images: Sequence[Array]  # uint8 (H, W, 3)
    captions: Sequence[Sequence[str]]  # the lines under each


@dataclass(frozen=True)
class Context:
    title: str = "Calibration audit"
    rows_are: str = "rows"
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    extra: Json = field(default_factory=dict)  # further keys for the JSON
    history: History | None = None
    galleries: Mapping[str, Gallery] = field(default_factory=dict)
