"""Classification or regression: how targets are read and encoded, how outputs are scored, and what they predict."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from calmix._arrays import Array, mean_and_std, softmax
from calmix._errors import CalmixError, option, quote, quote_all, suppress_warnings
from calmix._folders import Json
from calmix._predictions import Gaussians, Probabilities, rarer_class
from calmix._rows import Rows
from calmix._tables.roles import read_class_ids
from calmix._tables.table import Table
from calmix._tables.text import find_positive
from calmix.calibrators._intervals import Bounds
from calmix.calibrators._temperature import fit_temperature
from calmix.metrics._scores import ZERO_STAND_IN

LOG_STD_BOUND = 12.0
_STD_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
_ENCODED_CLASSES = 8


@dataclass(frozen=True)
class Classification:
    """A network's outputs are logits."""

    name: ClassVar[str] = "classification"
    nll_offset: ClassVar[float] = 0.0
    target: str
    classes: list[str]
    positive: int | None = None  # the class whose risk is judged and acted on

    def __str__(self) -> str:
        return f"{self.name} of {quote(self.target)}, with {len(self.classes)} classes: {quote_all(self.classes, None)}"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def read(self, table: Table, column: str) -> Array:
        return read_class_ids(table, column, self.classes)

    def fit(self, rows: Rows, positive: object = None) -> Self:
        named = positive is not None
        return replace(
            self, positive=find_positive(positive, self.classes) if named else rarer_class(rows, self.classes)
        )

    def encode(self, y: Array) -> Array:
        return y.astype(np.int64)

    def strata(self, y: Array) -> Array | None:
        return y

    def columns(self, y: Array) -> Array:
        """The target as a few columns of numbers: whether a row is in each of the commonest classes."""
        common = np.argsort(-np.bincount(y), kind="stable")[: 1 if self.outputs == 2 else _ENCODED_CLASSES]
        return (y[:, None] == common).astype(float)

    def losses(self, outputs: Array, y: Array, weight: Array | None) -> tuple[Array, Array]:
        """Each row's NLL as it is, and after temperature scaling."""
        with suppress_warnings():
            scales = 1, 1 / fit_temperature(outputs, y, weight)
        raw, scaled = (softmax(outputs, scale)[np.arange(len(y)), y] for scale in scales)
        return -np.log(np.where(raw == 0, ZERO_STAND_IN, raw)), -np.log(np.where(scaled == 0, ZERO_STAND_IN, scaled))

    def gain(self, before: float, after: float) -> float:
        """The share by which NLL fell."""
        return 1 - after / max(before, 1e-12)

    def predictions(self, outputs: Array, **rows: Any) -> Probabilities:
        return Probabilities.from_scores(outputs, "logits", self.classes, positive=self.positive, **rows)

    def std_power(self, held_out: Any) -> float:
        return 1.0

    def flatten_std(self, raw: Any, power: float) -> Any:
        return raw


@dataclass(frozen=True)
class Regression:
    """A network's outputs are a mean and a log std, for targets less `centre` and divided by `scale`."""

    name: ClassVar[str] = "regression"
    outputs: ClassVar[int] = 2
    classes: ClassVar[None] = None
    positive: ClassVar[None] = None
    target: str
    centre: float = 0.0
    scale: float = 1.0
    bounds: Bounds = Bounds()  # noqa: RUF009 - a tuple

    def __str__(self) -> str:
        return f"{self.name} of {quote(self.target)}"

    @property
    def nll_offset(self) -> float:
        """What turns `losses` into an NLL in the target's own units."""
        return math.log(self.scale)

    def read(self, table: Table, column: str) -> Array:
        return table.numbers(column, f" If the values are classes, pass {option('task', 'classification')}.")

    def fit(self, rows: Rows, positive: object = None) -> Self:
        if positive is not None:
            raise CalmixError(f"{option('positive')} names a class, and this is a regression. Leave it out.")
        centre, scale = mean_and_std(rows.y)
        return replace(self, centre=centre, scale=scale, bounds=Bounds.of(rows.y))

    def encode(self, y: Array) -> Array:
        return ((y - self.centre) / self.scale).astype(np.float32)

    def strata(self, y: Array) -> Array | None:
        return None

    def columns(self, y: Array) -> Array:
        return y[:, None] / np.abs(y).max()

    def losses(self, outputs: Array, y: Array, weight: Array | None) -> tuple[Array, Array]:
        """Each row's NLL as it is, and after variance scaling."""
        error, log_std = self.encode(y) - outputs[:, 0], outputs[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND)
        raw = log_std + (error**2 * np.exp(-2 * log_std) + math.log(2 * math.pi)) / 2
        return raw, fit_std_power(error, log_std, weight)[1]

    def gain(self, before: float, after: float) -> float:
        """This NLL has no natural zero, so it is the share by which the spread that it implies fell."""
        return 1 - math.exp(min(after - before, 50))

    def predictions(self, outputs: Array, **rows: Any) -> Gaussians:
        std = self.scale * np.exp(outputs[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND))
        return Gaussians(mean=self.centre + self.scale * outputs[:, 0], std=std, **rows)

    def std_power(self, held_out: Any) -> float:
        return fit_std_power(held_out.error / self.scale, np.log(held_out.std / self.scale), held_out.weight)[0]

    def flatten_std(self, raw: Any, power: float) -> Any:
        return raw if power == 1 else replace(raw, std=self.scale * (raw.std / self.scale) ** power)


Task: TypeAlias = Classification | Regression


def make_task(target: str, classes: list[str] | None, units: Json | None = None, positive: int | None = None) -> Task:
    if classes is not None:
        return Classification(target, classes, positive)
    return Regression(target, units["centre"], units["scale"]) if units else Regression(target)


def fit_std_power(error: Array, log_std: Array, weight: Array | None) -> tuple[float, Array]:
    """The power of the predicted std that fits these rows best, and each one's NLL once its scale is fitted too.

    The std is learned from training errors, whose pattern may be noise. At power 0, it is the same for every row.
    """

    def nll(power: float) -> Array:
        scaled = error**2 * np.exp(-2 * power * log_std)
        variance = max(float(np.average(scaled, weights=weight)), 1e-30)
        return power * log_std + (scaled / variance + math.log(2 * math.pi * variance)) / 2

    return min(((power, nll(power)) for power in _STD_POWERS), key=lambda found: np.average(found[1], weights=weight))
