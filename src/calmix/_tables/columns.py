"""The kinds of column. Each is fitted on training rows and saved with the run.

`read` turns a whole column's cells into values, and `encode` turns any part of those into a network's features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, TypeAlias

import numpy as np

from calmix._arrays import Array, mean_and_std
from calmix._errors import plural, quote, quote_some, warn
from calmix._tables.dates import DAY, Dates
from calmix._tables.table import Table
from calmix._tables.text import Matcher, truth

CLIP = 3.0
CYCLES = {"day": DAY, "week": 7 * DAY, "month": 365.2425 / 12 * DAY, "year": 365.2425 * DAY}
CYCLE_DIGITS = 6
_PRIOR_ROWS = 10  # a level's average counts as much as the overall one once it has this many rows


def soft_clip(values: Array) -> Array:
    values = values.clip(-1e9, 1e9)
    return values / np.sqrt(1 + (values / CLIP) ** 2)


def undo_soft_clip(features: Array) -> Array:
    """float32 tells values apart up to a few thousand."""
    features = features.astype(float)
    return features / np.sqrt(np.maximum(1 - (features / CLIP) ** 2, 1e-6))


@dataclass(frozen=True)
class Number:
    """Centred, scaled and softly clipped, so that no outlier dominates. A missing value sits at the centre."""

    kind: ClassVar[str] = "number"
    name: str
    centre: float
    scale: float
    flag_missing: bool

    @classmethod
    def fit(cls, name: str, values: Array) -> Self:
        known = values[~np.isnan(values)]
        low, high = np.quantile(known, [0.01, 0.99])
        bulk = np.clip(known, low, high) if low < high else known
        return cls(name, *mean_and_std(bulk), len(known) < len(values))

    @property
    def width(self) -> int:
        return 1 + self.flag_missing

    def read(self, table: Table, column: str) -> Array:
        values = self._values(table, column)
        missing = np.isnan(values)
        if missing.any() and not self.flag_missing:
            warn(
                f"Column {quote(column)} is missing in {plural(int(missing.sum()), 'row')}, first in "
                f"{table.place(int(missing.argmax()))}, but never was in training. Its average stands in."
            )
        return values

    def _values(self, table: Table, column: str) -> Array:
        if not table.has_digits(column):  # ones and zeros may come as true and false
            codes, levels = table.text(column)
            if None not in (truths := [truth(level) for level in levels]) and levels:
                return np.array([*truths, np.nan])[codes]
        return table.numbers(column)

    def encode(self, values: Array, out: Array) -> None:
        missing = np.isnan(values)
        with np.errstate(over="ignore"):
            out[:, 0] = soft_clip(np.where(missing, 0, values - self.centre) / self.scale)
        out[:, 1 : 1 + self.flag_missing] = missing[:, None]


@dataclass(frozen=True)
class Date(Number):
    """Time as a number, and then the place in each cycle that the training rows go round, as a point on a circle."""

    kind: ClassVar[str] = "date"
    cycles: list[str]
    order: str | None

    @classmethod
    def fit_dates(cls, name: str, seconds: Array, order: str | None) -> Self:
        known = np.unique(seconds[~np.isnan(seconds)])
        step, span = np.diff(known).min(), known[-1] - known[0]
        cycles = [cycle for cycle, length in CYCLES.items() if 2 * step <= length <= span]
        return cls(**vars(Number.fit(name, seconds)), cycles=cycles, order=order)

    @property
    def width(self) -> int:
        return super().width + 2 * len(self.cycles)

    def _values(self, table: Table, column: str) -> Array:
        return Dates.read(table, column, self.order).checked(table, column)

    def encode(self, values: Array, out: Array) -> None:
        super().encode(values, out)
        angles = 2 * np.pi * values[:, None] / [CYCLES[cycle] for cycle in self.cycles]
        # Rounded, or trees would split on the errors by which one Monday's sine differs from another's.
        out[:, super().width :] = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])).round(CYCLE_DIGITS)


@dataclass(frozen=True)
class Category:
    """One feature for each frequent level, one shared by all other levels, and one for missing."""

    kind: ClassVar[str] = "category"
    name: str
    levels: list[str]
    complete: bool  # training had no other levels, so a new one is worth a warning

    @property
    def width(self) -> int:
        return len(self.levels) + 2

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.levels)

    def read(self, table: Table, column: str) -> Array:
        coded = table.text(column)
        positions = coded.among(self.matcher, unknown=len(self.levels))
        unseen = positions == len(self.levels)
        if unseen.any() and self.complete:
            values = quote_some(list(dict.fromkeys(coded.strings()[unseen])))
            warn(
                f"Column {quote(column)} has {values}, which training did not, first in "
                f"{table.place(int(unseen.argmax()))}. Such rows are predicted without that knowledge."
            )
        return positions

    def encode(self, values: Array, out: Array) -> None:
        out[np.arange(len(values)), values] = 1


@dataclass(frozen=True)
class TargetEncoding:
    """For the rare levels of a category with too many for a feature each: the target's average in the row's level.

    The targets are standardised, and each average is shrunk toward 0, which is also what any other level gets.
    """

    kind: ClassVar[str] = "averages"
    name: str
    levels: list[str]
    averages: list[list[float]]

    @classmethod
    def fit(cls, name: str, levels: list[str], codes: Array, targets: Array) -> Self:
        return cls(name, levels, cls.of(codes, targets, len(levels))[:-1].round(4).tolist())

    @staticmethod
    def of(codes: Array, targets: Array, levels: int) -> Array:
        """A row for each level, and a last one of zeros, which a code of -1 finds."""
        known = codes >= 0
        sums = np.stack([np.bincount(codes[known], target, levels + 1) for target in targets[known].T], axis=1)
        return soft_clip(2 * sums / (np.bincount(codes[known], minlength=levels + 1)[:, None] + _PRIOR_ROWS))

    @property
    def width(self) -> int:
        return len(self.averages[0])

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.levels)

    @cached_property
    def table(self) -> Array:
        """The averages, and last what any other level gets."""
        return np.array([*self.averages, [0.0] * self.width], np.float32)

    def read(self, table: Table, column: str) -> Array:
        return self.table[table.text(column).among(self.matcher)]

    def encode(self, values: Array, out: Array) -> None:
        out[:] = values


Embed: TypeAlias = Callable[[Sequence[str]], tuple[Array, Array]]  # the embeddings, and which texts had to be cut


@dataclass(frozen=True)
class Text:
    """A frozen encoder's embedding, standardised. A missing text is an empty one."""

    kind: ClassVar[str] = "text"
    name: str
    mean: list[float]
    std: list[float]
    embed: Embed

    @property
    def width(self) -> int:
        return len(self.mean)

    def read(self, table: Table, column: str) -> Array:
        codes, texts = table.text(column)
        embeddings, cut = (values[codes] for values in self.embed([*texts, *[""] * bool(codes.min() < 0)]))
        if cut.any():
            warn(
                f"Column {quote(column)} has {plural(int(cut.sum()), 'text')} longer than the encoder takes, first in "
                f"{table.place(int(cut.argmax()))}. Only the beginning of each is read."
            )
        return (embeddings - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def encode(self, values: Array, out: Array) -> None:
        out[:] = values


Column: TypeAlias = Number | Category | TargetEncoding | Text
KINDS: dict[str, type[Column]] = {kind.kind: kind for kind in (Number, Date, Category, TargetEncoding, Text)}
