"""What a report is told about predictions that they don't say themselves. It is all plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from calmix._core.arrays import Array
from calmix._core.errors import Note
from calmix._core.files import Json


@dataclass(frozen=True)
class Gallery:
    images: Sequence[Array]  # uint8 (H, W, 3)
    captions: Sequence[Sequence[str]]  # the lines under each


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    score: float  # held-out NLL after scaling
    curves: dict[str, Sequence[float]]  # validation NLL by epoch
    pairs: Array  # the distances and weights of a sample of the pairs that were mixed; empty if none were
    pairs_method: str
    cost: dict[str, float]
    versions: dict[str, str]
    extra: Json  # keys for the JSON: "method", "epochs", "candidates", and the learner's own
    description: dict[str, str] = field(default_factory=dict)
    mixes: Gallery | None = None
    rounds: int = 0  # of boosting between two points of the curves, if those are not epochs


@dataclass(frozen=True, kw_only=True)
class Sections:
    title: str = "Calibration audit"
    rows_are: str = "rows"
    baseline: str = ""  # the name of the other model's file
    description: dict[str, str] = field(default_factory=dict)  # how it was made
    notes: Sequence[Note] = ()
    unsearched: Sequence[str] = ()  # the file's columns that could have been searched for segments
    digests: dict[str, str] = field(default_factory=dict)  # each input file's SHA-256, by its name
    extra: Json = field(default_factory=dict)  # further keys for the JSON
    training: TrainingSummary | None = None
    mistakes: Gallery | None = None
