"""A test of whether something happens more often in new rows than it did in the training rows.

The checks for distribution shift apply it to each column's missing values, and to each categorical
column's unknown values. A rise must be large enough to matter, and larger than the difference that
chance allows between two samples, by Hoeffding's bound.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calmix._data.drift import NewlyMissing
from calmix._models.tables.columns import Category, Number
from calmix._models.tables.schema import MIN_NOTABLE_FRACTION
from calmix._utils.arrays import Array
from calmix.metrics._distributions import hoeffding_bound

# A smaller rise in a fraction is not reported, however many rows show it. This is a rule of thumb.
_MIN_RISE = 0.05


class RiseTest(NamedTuple):
    """The test, for a training set of a given size."""

    n_training_rows: float
    significance: float  # The false-alarm rate for one column.

    def has_risen(
        self,
        counts: Array,
        n_rows: int,
        training_fractions: Array,
        zero_means_never: Array | bool = True,
    ) -> Array:
        """Return, for each column, whether an event is clearly more frequent than in training.

        An event that never happened in training needs no statistical bound. It is reported once it
        affects `MIN_NOTABLE_FRACTION` of the new rows.

        Args:
            counts: For each column, the number of new rows with the event.
            n_rows: The number of new rows.
            training_fractions: For each column, the fraction of training rows with the event.
            zero_means_never: For each column, whether a training fraction of 0 proves that the
                event never happened. Where it is False, the bound applies as usual.
        """
        if not counts.any():  # A shortcut that speeds up predicting a single record.
            return np.zeros(len(counts), bool)
        min_rise = max(_MIN_RISE, hoeffding_bound(n_rows, self.n_training_rows, self.significance))
        never_in_training = zero_means_never & (training_fractions == 0)
        is_notable = counts >= MIN_NOTABLE_FRACTION * n_rows
        is_clear_rise = counts > n_rows * (training_fractions + min_rise)
        return np.where(never_in_training, is_notable, is_clear_rise)

    def newly_missing(
        self,
        columns: Sequence[Number | Category],
        n_missing: Array,
        n_rows: int,
        training_fractions: Array,
    ) -> Iterator[NewlyMissing]:
        """Yield a finding for each column that is missing clearly more often than in training."""
        has_risen = self.has_risen(n_missing, n_rows, training_fractions)
        for index in has_risen.nonzero()[0].tolist():
            yield NewlyMissing(
                column=columns[index].name,
                count=int(n_missing[index]),
                n_rows=n_rows,
                earlier_fraction=float(training_fractions[index]),
            )
