"""Encoding features, such as age or region, as the input of multicalibration's trees.

A number or a date becomes one float32 column. A categorical feature becomes a one-hot column for
each of its commonest values, or *levels*. `fit_encodings` chooses the encodings on the calibration
set, and they are saved with the trees, so that new rows are encoded in the same way.

The features arrive as `Covariates`, whose `columns` maps each name to a parsed column. Its `values`
are numbers (a date is seconds since 1970) with NaN where missing, or indices into its `levels`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calmix._data.covariates import MIN_SEGMENT_ROWS, ColumnKind, Covariates
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote
from calmix._utils.notes import warn
from calmix._utils.text import Categorical

# The trees compare in float32, whose largest value is 3.4e38, so numbers are clipped to this.
MAX_MAGNITUDE = 1e38
# This stands for a missing number. It is below all others, so one split can set it apart.
_MISSING_VALUE = -2 * MAX_MAGNITUDE
# The trees can split on this many of a category's commonest levels.
_MAX_LEVELS = 64


@dataclass(frozen=True)
class FeatureEncoding:
    """The way in which one feature enters the trees: as its value, or one-hot.

    Attributes:
        name: The feature's name.
        kind: NUMBER, DATE or CATEGORY.
        style: How its numbers or dates were written, so that new rows are read in the same way.
        levels: The levels of a category that the trees can split on.
        missing: The value that replaces a missing number: `_MISSING_VALUE` if the calibration set
            had missing values, and otherwise that set's median. A category does not use it.
    """

    name: str
    kind: ColumnKind
    style: str | None
    levels: list[str]
    missing: float

    @property
    def width(self) -> int:
        """The number of columns in the forest's input."""
        return len(self.levels) if self.kind == ColumnKind.CATEGORY else 1

    def read(self, features: Covariates) -> Array:
        """Return one value for each row: a float32 number, or a category's index in `levels`.

        With the levels ["north", "south"], the rows south, west and north give [1, -1, 0].
        """
        feature = features.columns[self.name]
        if self.kind == ColumnKind.CATEGORY:
            # New rows number their levels in their own way, so they are matched to ours by name.
            return Categorical(feature.values, list(feature.levels)).among(self.levels)
        return self._fill_missing(feature.values)

    def _fill_missing(self, values: Array) -> Array:
        """Replace NaN, with a warning if the trees have never seen this feature missing."""
        is_missing = np.isnan(values)
        was_never_missing = self.missing != _MISSING_VALUE
        if is_missing.any() and was_never_missing:
            warn(
                f"The feature {quote(self.name)} is missing in "
                f"{plural(int(is_missing.sum()), 'row')}, but was never missing in the calibration "
                "set. Its median is used instead.",
                kind="newly_missing",
                column=self.name,
            )
        numbers = np.where(is_missing, self.missing, clip_to_float32(values))
        return numbers.astype(np.float32)

    def encode(self, features: Covariates) -> Array:
        """Return the feature's columns of the forest's input, (rows, width)."""
        values = self.read(features)[:, None]
        if self.kind == ColumnKind.CATEGORY:
            return values == np.arange(self.width)  # One-hot, and all 0 for any other level.
        return values


def fit_encodings(features: Covariates, independent_rows: Array) -> list[FeatureEncoding]:
    """Choose each feature's encoding, leaving out any category with no common level.

    `independent_rows` holds the indices of one row for each person, such as each patient's first
    visit. A level is common if many people have it, and not merely many rows.
    """
    encodings = []
    for name, feature in features.columns.items():
        if feature.kind == ColumnKind.CATEGORY:
            levels = _common_levels(feature.values[independent_rows], feature.levels)
            if levels:
                encodings.append(
                    FeatureEncoding(name, feature.kind, feature.style, levels, missing=0)
                )
        else:
            missing = _replacement_for_missing(feature.values)
            encodings.append(
                FeatureEncoding(name, feature.kind, feature.style, levels=[], missing=missing)
            )
    return encodings


def _common_levels(codes: Array, levels: Sequence[str]) -> list[str]:
    """Return the commonest levels, in their original order. `codes` are indices into `levels`.

    The names of the levels are saved. For privacy, each needs `MIN_SEGMENT_ROWS` people or more.
    """
    counts = np.bincount(codes, minlength=len(levels))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return [levels[code] for code in np.sort(commonest) if counts[code] >= MIN_SEGMENT_ROWS]


def _replacement_for_missing(numbers: Array) -> float:
    """Return a marker if the trees can learn from missing values here, and otherwise the median."""
    if np.isnan(numbers).any():
        return _MISSING_VALUE
    return float(np.median(clip_to_float32(numbers)))


def clip_to_float32(values: Array) -> Array:
    """Clip numbers to a range in which they stay finite as float32."""
    return values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
