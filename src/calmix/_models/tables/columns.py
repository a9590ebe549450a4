"""The encodings of a table's columns: numbers, dates, categories and text.

An *encoding* says how one column becomes one or more *features*, the numbers that a model takes.
Training chooses and fits the encodings, and their fields are saved with the model. An encoding's
`read` method turns the column's cells into values, from which `Schema` builds the features.

A *level* is one value of a categorical column. With the levels ["red", "blue"], a `Category` has
four features: red, blue, any other level, and missing.

A `Table` is calmix's wrapper around the user's file or data frame. Each encoding's `kind` is the
name under which it is saved.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY, ColumnKind
from calmix._data.scaling import HARD_CLIP_BOUND
from calmix._io.tables.dates import Dates
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote
from calmix._utils.notes import warn
from calmix._utils.text import Matcher

# Standardised numbers are softly clipped, so that one extreme cell cannot dominate a prediction.
# They approach this many standard deviations, and never reach it.
SOFT_CLIP_BOUND = 3.0
# The length in seconds of each cycle that a date can be placed in.
CYCLES = {
    "day": SECONDS_PER_DAY,
    "week": 7 * SECONDS_PER_DAY,
    "month": 365.2425 / 12 * SECONDS_PER_DAY,
    "year": 365.2425 * SECONDS_PER_DAY,
}
# Sines and cosines are rounded to this many decimals. Otherwise trees would split on the rounding
# errors by which one Monday differs from another.
CYCLE_DECIMALS = 6


def soft_clip(values: Array) -> Array:
    """Squash values smoothly by x / sqrt(1 + (x / 3)²), which leaves small ones nearly alone."""
    values = values.clip(-HARD_CLIP_BOUND, HARD_CLIP_BOUND)  # The square must not overflow.
    return values / np.sqrt(1 + (values / SOFT_CLIP_BOUND) ** 2)


def undo_soft_clip(features: Array) -> Array:
    """Invert `soft_clip`, up to about ±3,000. Larger values look alike once clipped in float32."""
    features = features.astype(float)
    squared_shrinkage = 1 - (features / SOFT_CLIP_BOUND) ** 2
    return features / np.sqrt(np.maximum(squared_shrinkage, 1e-6))  # 3 / √1e-6 is 3,000.


@dataclass(frozen=True)
class Number:
    """A numeric column: one standardised feature, and a flag if values can be missing.

    Attributes:
        name: The column's name.
        centre: The training mean. It is subtracted, and it replaces missing values.
        scale: The training standard deviation, by which the centred values are divided.
        flag_missing: Whether a second feature marks the missing values.
        markers: Values such as -999, which mean missing in this column.
    """

    kind: ClassVar[ColumnKind] = ColumnKind.NUMBER
    name: str
    centre: float
    scale: float
    flag_missing: bool
    markers: Sequence[float] = field(default=(), kw_only=True)

    @property
    def width(self) -> int:
        """The number of features."""
        return 2 if self.flag_missing else 1

    def read(self, table: Table, column: str) -> Array:
        """Return the column's numbers, with NaN where they are missing."""
        # `booleans` reads true and false as 1 and 0. `limits` reads a cell such as "<7.0" as 7.0.
        values = table.numbers(column, booleans=True, inequalities=True)
        if self.markers:
            return np.where(np.isin(values, self.markers), np.nan, values)
        return values


@dataclass(frozen=True)
class Date(Number):
    """A column of dates: the time as a number, and then a sine and a cosine for each cycle.

    Attributes:
        cycles: The cycles that get features, such as ["week", "year"]. See `CYCLES`.
        order: The order of day, month and year, for ambiguous cells such as 01/02/2020.
    """

    kind: ClassVar[ColumnKind] = ColumnKind.DATE
    cycles: list[str]
    order: str | None

    @property
    def width(self) -> int:
        """The number of features."""
        return super().width + 2 * len(self.cycles)

    def read(self, table: Table, column: str) -> Array:
        """Return the column as seconds since 1970, with NaN where it is missing."""
        return Dates.read(table, column, self.order).checked(table, column)

    def cycle_features(self, seconds: Array) -> Array:
        """Return the sine of each cycle's phase, and then each cosine. A missing date gets 0."""
        is_missing = np.isnan(seconds)[:, None]
        periods = [CYCLES[cycle] for cycle in self.cycles]
        angles = 2 * np.pi * np.where(is_missing, 0, seconds[:, None]) / periods
        features = np.hstack([np.sin(angles), np.cos(angles)]).round(CYCLE_DECIMALS)
        return np.where(is_missing, 0, features)


@dataclass(frozen=True)
class Category:
    """A one-hot encoding: a feature for each frequent level, one for all others, one for missing.

    Attributes:
        name: The column's name.
        levels: The levels that have a feature of their own.
        complete: Whether `levels` has every level seen in training. If so, any other level is new,
            and causes a warning.
    """

    kind: ClassVar[ColumnKind] = ColumnKind.CATEGORY
    name: str
    levels: list[str]
    complete: bool

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.levels) + 2

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    def read(self, table: Table, column: str) -> Array:
        """Return, for each row, the position of the 1 in its one-hot vector."""
        other_level = len(self.levels)
        missing = other_level + 1
        # `among` gives each cell's index in `levels`, or else the code for unknown or missing.
        return table.among(column, self._matcher, unknown=other_level, absent=missing)


@dataclass(frozen=True)
class TargetEncoding:
    """A target encoding, which represents a level by the mean target of its training rows.

    It is for a column with too many levels for one-hot encoding. That column has two encodings in
    the schema: a `Category` for its commonest levels, and then this one for the rarer levels.

    Attributes:
        name: The column's name.
        levels: The levels that have an average.
        averages: For each level, the means of the standardised targets, shrunk towards 0.
    """

    kind: ClassVar[str] = "averages"
    name: str
    levels: list[str]
    averages: list[list[float]]

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.averages[0])

    @cached_property
    def lookup_table(self) -> Array:
        """The averages, and a last row of zeros for any other level and for missing values."""
        return np.array([*self.averages, [0.0] * self.width], np.float32)

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    def read(self, table: Table, column: str) -> Array:
        """Return the features, (rows, width). Any other level, or a missing value, gets zeros."""
        level_indices = table.among(column, self._matcher, unknown=-1, absent=-1)
        return self.lookup_table[level_indices]


# A function that returns the texts' embeddings, and whether each text was truncated.
Embed: TypeAlias = Callable[[Sequence[str]], tuple[Array, Array]]


@dataclass(frozen=True)
class Text:
    """A column of free text: the standardised embedding from a frozen encoder.

    Attributes:
        name: The column's name.
        mean: The mean of each dimension in the training rows.
        std: The standard deviation of each dimension.
        embed: The encoder. It is saved separately, because all text columns share it.
    """

    kind: ClassVar[str] = ColumnKind.TEXT
    name: str
    mean: list[float]
    std: list[float]
    embed: Embed

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.mean)

    def read(self, table: Table, column: str) -> Array:
        """Return the features, (rows, width)."""
        return self.standardise(embed_column(table, column, self.embed))

    def standardise(self, embeddings: Array) -> Array:
        """Return the features for these embeddings."""
        return (embeddings - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)


@dataclass(frozen=True)
class FineTunedText(Text):
    """A column of free text, as the fine-tuned encoder embeds it.

    Such a column has two encodings in the schema: a `Text`, and this one. Both have the same `mean`
    and `std`, which are those of the frozen encoder's embeddings.
    """

    kind: ClassVar[str] = "fine_tuned_text"

    def read(self, table: Table, column: str) -> Array:
        """Return the features, (rows, width). The column's `Text` warns of truncated texts."""
        codes, texts = distinct_texts(table, column)
        embeddings, _ = self.embed(texts)
        return self.standardise(embeddings[codes])


def distinct_texts(table: Table, column: str) -> tuple[Array, Sequence[str]]:
    """Return the index of each row's text, and the distinct texts. A missing text is empty."""
    codes, texts = table.text(column)
    if codes.min() < 0:
        texts = [*texts, ""]  # The code of a missing value, -1, selects this last text.
    return codes, texts


def embed_column(table: Table, column: str, embed: Embed) -> Array:
    """Return each row's embedding, and warn of truncated texts."""
    codes, texts = distinct_texts(table, column)
    embeddings, was_truncated = embed(texts)
    truncated_rows = np.flatnonzero(was_truncated[codes])
    if len(truncated_rows):
        warn(
            f"Column {quote(column)} has {plural(len(truncated_rows), 'text')} longer than the "
            f"encoder takes, first in {table.place(int(truncated_rows[0]))}. "
            "Only the beginning of each is read.",
            kind="long_texts",
            column=column,
        )
    return embeddings[codes]


# Any encoding of a column. A `Date` is a `Number`, and a `FineTunedText` is a `Text`.
Column: TypeAlias = Number | Category | TargetEncoding | Text
# The class of each encoding, by its name in a saved run.
ENCODINGS: dict[str, type[Column]] = {
    encoding.kind: encoding
    for encoding in (Number, Date, Category, TargetEncoding, Text, FineTunedText)
}
