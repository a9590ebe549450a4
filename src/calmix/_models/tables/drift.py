"""Detecting distribution shift: how new rows of a table differ from its training rows.

A model's calibration may not hold on rows unlike those it was trained on. A saved model keeps no
training rows, only a `Profile` of each column, which supports two checks:

- `Profile.compare` tests a batch of new rows, column by column, for values that training lacked,
  for a shifted distribution, and for more missing values. A difference is reported if it is large
  enough to matter, and larger than chance allows by Hoeffding's bound. The false-alarm rate is
  divided among all these tests (Bonferroni's correction).
- `Profile.extremeness` flags single rows with a number far outside its training range.

A calibrator keeps a `Profile` too, of the features that its multicalibration uses.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from calmix._data.drift import Difference, Reference, largest_first
from calmix._models.tables.category_drift import CategoryProfile, LevelLayout
from calmix._models.tables.columns import Category, Date, Number, undo_soft_clip
from calmix._models.tables.rising_rates import RiseTest
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array
from calmix._utils.files import Tensors
from calmix.metrics._distributions import (
    FALSE_ALARMS,
    QUANTILES,
    Distributions,
    distance_outside_range,
)

# Each column is tested for values that training lacked, for a shift, and for missing values.
_TESTS_PER_COLUMN = 3
# A row is flagged as an outlier if a number lies beyond the training range by `Profile.margin`. A
# warning about the whole column should be rarer, so it needs a value this many margins beyond.
_WARNING_MARGINS = 3
# For that warning, a smaller margin counts as this. Both values are rules of thumb.
_MIN_WARNING_MARGIN = 0.5


class _EncodedRanges(NamedTuple):
    """The training range of each numeric column, in the units of the encoded features."""

    feature_indices: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Profile:
    """A summary of the training rows, against which new rows are compared.

    Attributes:
        schema: How each column is encoded: as a `Number`, a `Date` or a `Category`, for example.
        n_rows: The number of training rows.
        quantiles: For each number or date, its values at `QUANTILES`, from its min to its max.
        fractions_below: The fraction of the non-missing values at or below each quantile.
        missing_fractions: For each number or date, the fraction of rows that lack it.
        level_fractions: For each one-hot feature of a category, the fraction of rows that have it.
        unknown_fractions: For each category with too many values for one-hot encoding, the
            fraction of new rows that are expected to have a value that the model does not know.
        margin: How far outside its range a number makes a row an outlier, in widths of that range.
            With a range of 10 to 20 and a margin of 0.5, outliers are below 5 or above 25.
        reference: Which earlier rows these are, for the messages.
    """

    schema: Schema
    n_rows: float
    quantiles: Array
    fractions_below: Array
    missing_fractions: Array
    level_fractions: Array
    unknown_fractions: Array
    margin: float
    reference: Reference = Reference.TRAINING

    def compare(self, values: ColumnValues) -> list[Difference]:
        """Return the clear differences between new rows and the training rows, largest first."""
        differences: list[Difference] = []
        if self._numeric_columns:
            differences += self._compare_numbers(values.numbers)
        if self._categories is not None:
            differences += self._categories.compare(values)
        return largest_first(differences)

    def _compare_numbers(self, numbers: Array) -> Iterator[Difference]:
        """Test the numbers and dates, which are (columns, rows) with NaN for a missing value."""
        yield from self._numeric_distributions.compare(numbers)
        n_missing = np.isnan(numbers).sum(axis=1)
        n_rows = numbers.shape[1]
        yield from self._rise_test.newly_missing(
            self._numeric_columns, n_missing, n_rows, self.missing_fractions
        )

    def extremeness(self, features: Array) -> Array:
        """Return each row's largest distance outside a training range, in units of `margin`.

        `features` are the encoded rows. Above 1, a row is an outlier. Dates do not count, because
        every new row is later than the training rows.
        """
        feature_indices, low, high = self._encoded_ranges
        numbers = features[:, feature_indices]
        is_outside = ((numbers < low) | (numbers > high)).any(axis=1)
        # Encoding squashes large values with a soft clip, which would hide how extreme they are.
        distances = distance_outside_range(
            undo_soft_clip(numbers[is_outside]), undo_soft_clip(low), undo_soft_clip(high)
        )
        largest_distance = np.zeros(len(features))
        largest_distance[is_outside] = distances.max(axis=1, initial=0)
        return largest_distance / self.margin

    def to_tensors(self) -> Tensors:
        """Return the arrays under their names in a saved model."""
        return {
            "quantiles": self.quantiles,
            "below": self.fractions_below,
            "missing": self.missing_fractions,
            "once": self.unknown_fractions,
            "shares": self.level_fractions,
            "margin": np.array(self.margin),
            "rows": np.array(self.n_rows),
        }

    @classmethod
    def from_tensors(cls, schema: Schema, tensors: Tensors) -> Self:
        """Rebuild a profile from `to_tensors`."""
        return cls(
            schema=schema,
            n_rows=float(tensors["rows"]),
            quantiles=tensors["quantiles"],
            fractions_below=tensors["below"],
            missing_fractions=tensors["missing"],
            level_fractions=tensors["shares"],
            unknown_fractions=tensors["once"],
            margin=float(tensors["margin"]),
        )

    @cached_property
    def _significance(self) -> float:
        """The false-alarm rate of each test. `FALSE_ALARMS` is that of all tests together."""
        return FALSE_ALARMS / (_TESTS_PER_COLUMN * len(self.schema.columns))

    @cached_property
    def _numeric_columns(self) -> list[Number]:
        """The columns of numbers and of dates. `Date` is a subclass of `Number`."""
        return self.schema.of_kind(Number)

    @cached_property
    def _rise_test(self) -> RiseTest:
        return RiseTest(self.n_rows, self._significance)

    @cached_property
    def _categories(self) -> CategoryProfile | None:
        if not self.schema.of_kind(Category):
            return None
        return CategoryProfile(
            layout=LevelLayout.of(self.schema),
            training_fractions=self.level_fractions,
            unknown_fractions=self.unknown_fractions,
            n_training_rows=self.n_rows,
            significance=self._significance,
            reference=self.reference,
        )

    @cached_property
    def _numeric_distributions(self) -> Distributions:
        return Distributions(
            names=[number.name for number in self._numeric_columns],
            quantiles=self.quantiles,
            fractions_below=self.fractions_below,
            counts=(1 - self.missing_fractions) * self.n_rows,
            reference=self.reference,
            significance=self._significance,
            far_margin=_WARNING_MARGINS * max(self.margin, _MIN_WARNING_MARGIN),
            date_names={date.name for date in self.schema.of_kind(Date)},
        )

    @cached_property
    def _encoded_ranges(self) -> _EncodedRanges:
        # The reshape gives an empty array two axes, if the table has no numbers.
        quantiles = self.quantiles.reshape(-1, len(QUANTILES))
        min_and_max = quantiles[:, [0, -1]]
        low, high = self.schema.scale_numbers(min_and_max).astype(np.float32).T
        indices = np.array([span.start for _, span in self.schema.with_spans(Number)], int)
        is_date = np.array([isinstance(column, Date) for column in self._numeric_columns], bool)
        return _EncodedRanges(indices[~is_date], low[~is_date], high[~is_date])
