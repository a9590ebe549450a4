"""Detecting distribution shift in the categorical columns of a table.

A *level* is one value of such a column, such as "red" in the column "colour". New rows are compared
with the training rows in three ways, each of which allows for chance by Hoeffding's bound:

1. More rows have a level that the model does not know (`NewLevels`).
2. A known level has become more or less frequent (`ShiftedLevel`).
3. More rows lack a value (`NewlyMissing`).

This runs on every prediction, even of one record. So all columns are counted and tested at once,
in arrays that `LevelLayout` describes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from calmix._data.drift import Difference, NewLevels, Reference, ShiftedLevel
from calmix._models.tables.columns import Category, TargetEncoding
from calmix._models.tables.rising_rates import RiseTest
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array
from calmix.metrics._distributions import MIN_SHIFT, hoeffding_bound


class _TargetEncoded(NamedTuple):
    """A column with too many levels to give each a one-hot feature.

    It is in the schema twice: as a `Category` for its commonest levels, and as a `TargetEncoding`,
    which represents each rarer level by the mean target of its training rows.
    """

    column_index: int  # Its index among the categorical columns.
    schema_position: int  # The position of its `TargetEncoding` in the schema.


class LevelLayout(NamedTuple):
    """The one-hot vectors of all categorical columns, laid end to end in one array of slots.

    Each column has a slot for each of its levels, then one for all other levels, and then one for
    missing values. For example:

        slot     0    1     2      3        4  5  6  7      8
        column   colour ------------------  size -----------------
        value    red  blue  other  missing  S  M  L  other  missing

    Here `first_slots` is [0, 4], `other_slots` is [2, 7] and `missing_slots` is [3, 8].
    """

    columns: list[Category]
    target_encoded: list[_TargetEncoded]
    # These have an entry for each column.
    first_slots: Array
    other_slots: Array
    missing_slots: Array
    n_levels: Array  # At least 1, because it is used as a divisor.
    has_all_levels: Array  # Whether every level seen in training has a slot of its own.
    # These have an entry for each slot.
    column_of_slot: Array
    is_level_slot: Array

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """Lay out the categorical columns of a schema."""
        columns = schema.of_kind(Category)
        names = [column.name for column in columns]
        widths = np.array([column.width for column in columns], int)
        stops = np.cumsum(widths)
        other_slots = stops - 2  # The last two slots of a column are "other" and "missing".
        column_of_slot = np.arange(len(columns)).repeat(widths)
        return cls(
            columns=columns,
            target_encoded=[
                _TargetEncoded(names.index(encoding.name), position)
                for position, encoding in enumerate(schema.columns)
                if isinstance(encoding, TargetEncoding)
            ],
            first_slots=stops - widths,
            other_slots=other_slots,
            missing_slots=stops - 1,
            n_levels=np.maximum(widths - 2, 1),
            has_all_levels=np.array([column.complete for column in columns], bool),
            column_of_slot=column_of_slot,
            is_level_slot=np.arange(len(column_of_slot)) < other_slots[column_of_slot],
        )

    def count_rows(self, codes: Array, weight: Array | None = None) -> Array:
        """Count the rows in each slot.

        `codes`, (columns, rows), gives each value's slot within its own column. In the example
        above, the size M has the code 1, and is counted in slot 5.
        """
        slots = codes + self.first_slots[:, None]
        slot_weights = None if weight is None else np.tile(weight, len(codes))
        return np.bincount(slots.ravel(), slot_weights, minlength=len(self.column_of_slot))


@dataclass(frozen=True, kw_only=True)
class CategoryProfile:
    """The training frequencies of the categorical columns, against which new rows are tested.

    Attributes:
        layout: The slots of the columns.
        training_fractions: The fraction of the training rows in each slot.
        unknown_fractions: For each target-encoded column, the fraction of new rows that are
            expected, without any shift, to have a level with neither a slot nor a mean target.
        n_training_rows: The size of the training set.
        significance: The false-alarm rate of one test on one column.
        reference: Which earlier rows these are, for the messages.
    """

    layout: LevelLayout
    training_fractions: Array
    unknown_fractions: Array
    n_training_rows: float
    significance: float
    reference: Reference

    def compare(self, values: ColumnValues) -> Iterator[Difference]:
        """Yield the columns with new or shifted levels, and then those that are newly missing."""
        layout = self.layout
        codes = values.levels  # (columns, rows): each value's slot, counted within its column
        n_rows = codes.shape[1]
        counts = layout.count_rows(codes)

        # Each column gets one of these findings. New levels take precedence over a shifted level.
        by_column = self._find_shifted_levels(counts, n_rows)
        by_column |= self._find_new_levels(values, counts, n_rows)
        for index in sorted(by_column):
            yield by_column[index]

        n_missing = counts[layout.missing_slots]
        missing_in_training = self.training_fractions[layout.missing_slots]
        yield from self._rise_test.newly_missing(
            layout.columns, n_missing, n_rows, missing_in_training
        )

    def _find_new_levels(
        self, values: ColumnValues, counts: Array, n_rows: int
    ) -> dict[int, Difference]:
        """Return a finding, by column index, wherever unknown levels have become more frequent."""
        layout = self.layout
        n_unknown = counts[layout.other_slots]
        expected_fractions = self.training_fractions[layout.other_slots]

        # In a target-encoded column, a level without a slot is still known if it has a mean target.
        for encoded, fraction in zip(layout.target_encoded, self.unknown_fractions, strict=True):
            n_unknown[encoded.column_index] = self._count_without_slot_or_mean(values, encoded)
            expected_fractions[encoded.column_index] = fraction

        # If every training level has a slot, "other" never occurred in training. A few such rows
        # then prove a change, and the test need not allow for chance.
        has_risen = self._rise_test.has_risen(
            n_unknown, n_rows, expected_fractions, zero_means_never=layout.has_all_levels
        )
        findings: dict[int, Difference] = {}
        for index in has_risen.nonzero()[0].tolist():
            findings[index] = NewLevels(
                column=layout.columns[index].name,
                count=int(n_unknown[index]),
                n_rows=n_rows,
                expected_fraction=float(expected_fractions[index]),
                reference=self.reference,
            )
        return findings

    def _count_without_slot_or_mean(self, values: ColumnValues, encoded: _TargetEncoded) -> int:
        """Count the rows whose level in a target-encoded column is unknown to the model."""
        codes = values.levels[encoded.column_index]
        other_code = len(self.layout.columns[encoded.column_index].levels)
        # These are the column's encoded features, (rows, width). A level with no saved mean gets
        # zeros. A saved mean is hardly ever exactly 0, and would then tell the model nothing.
        mean_targets = values.blocks[encoded.schema_position]
        has_mean_target = mean_targets.any(axis=1)
        return int(np.sum((codes == other_code) & ~has_mean_target))

    def _find_shifted_levels(self, counts: Array, n_rows: int) -> dict[int, Difference]:
        """Return the level whose frequency changed most, by the index of each shifted column."""
        if hoeffding_bound(n_rows, self.n_training_rows, self.significance) >= 1:
            return {}  # With so few rows, any shift could be due to chance.
        layout = self.layout

        # Find each level's fraction among its column's non-missing values, now and in training.
        n_present = np.maximum(n_rows - counts[layout.missing_slots], 1)
        present_in_training = 1 - self.training_fractions[layout.missing_slots]
        now = counts / n_present[layout.column_of_slot]
        before = self.training_fractions / present_in_training[layout.column_of_slot]
        shifts = np.where(layout.is_level_slot, np.abs(now - before), 0)

        # Test each column's largest shift, dividing the false-alarm rate among its levels.
        largest_shifts = np.maximum.reduceat(shifts, layout.first_slots)  # One for each column.
        n_present_in_training = present_in_training * self.n_training_rows
        largest_by_chance = hoeffding_bound(
            n_present, n_present_in_training, self.significance / layout.n_levels
        )
        has_shifted = largest_shifts > np.maximum(MIN_SHIFT, largest_by_chance)

        findings: dict[int, Difference] = {}
        for index in has_shifted.nonzero()[0].tolist():
            column = layout.columns[index]
            level_slots = slice(layout.first_slots[index], layout.other_slots[index])
            code = int(shifts[level_slots].argmax())
            findings[index] = ShiftedLevel(
                column=column.name,
                level=column.levels[code],
                fraction=float(now[level_slots][code]),
                earlier_fraction=float(before[level_slots][code]),
            )
        return findings

    @cached_property
    def _rise_test(self) -> RiseTest:
        return RiseTest(self.n_training_rows, self.significance)
