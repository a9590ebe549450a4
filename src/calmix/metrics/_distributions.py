"""Detecting distribution shift in columns of numbers: a table's features, or a model's scores.

Only 21 quantiles of each earlier column are kept. New values are put to two tests. The range test
counts those that lie clearly outside the earlier range. The shift test is a two-sample
Kolmogorov-Smirnov test at the stored quantiles, with a threshold from Hoeffding's bound.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from calmix._data.drift import Difference, OutOfRange, Reference, ShiftedNumbers
from calmix._utils.arrays import Array, row_chunks

# The levels of the quantiles that are kept.
QUANTILES = np.linspace(0, 1, 21)
_MEDIAN_INDEX = len(QUANTILES) // 2
# The chance of any alarm for a batch with no drift. It is divided among the columns and tests.
FALSE_ALARMS = 0.01
# The least shift that is reported, as a difference between two distribution functions.
MIN_SHIFT = 0.1
# A value counts as out of range if it lies this many widths of the range outside it.
MIN_MARGIN = 0.1
# The least fraction of the rows out of range that is reported, unless a value is very far out.
MIN_OUTSIDE_FRACTION = 0.01
# Quantiles of scores are widened by this relative amount, so that a score that many rows share
# stays on one side of them in any float type.
ROUNDING_SLACK = 1e-6
# The relative error of a number that has been through float32 is below this.
_FLOAT32_ERROR = 2.0**-23


@dataclass(frozen=True, kw_only=True)
class Distributions:
    """The earlier distributions of some columns of numbers, and the limits of the tests on them.

    Attributes:
        names: The columns' names.
        quantiles: Each column's values at `QUANTILES`, (columns, 21).
        fractions_below: The fraction of each column's values at or below each of its quantiles.
        counts: The number of values that each column had.
        reference: Which earlier data these are, for the messages.
        significance: The false-alarm rate of each test.
        far_margin: One value is enough for an alarm if it lies this many widths outside the range.
        min_outside_fraction: Otherwise, at least this fraction of the values must be out of range.
        date_names: The columns that hold dates.
        slack: The relative amount by which `stored_quantiles` widened the quantiles.
    """

    names: list[str]
    quantiles: Array
    fractions_below: Array
    counts: Array
    reference: Reference
    significance: float
    far_margin: float = np.inf
    min_outside_fraction: float = MIN_OUTSIDE_FRACTION
    date_names: Collection[str] = ()
    slack: float = 0.0

    def compare(self, values: Array) -> Iterator[Difference]:
        """Yield at most one difference for each column of `values`, which is (columns, rows).

        All columns are first screened together, so that a few rows take only a few operations.
        """
        is_outside = (values < self.quantiles[:, :1]) | (values > self.quantiles[:, -1:])
        shifts = self._significant_shifts(values)
        for index in np.flatnonzero(is_outside.any(axis=1) | shifts.any(axis=1)).tolist():
            present = values[index][~np.isnan(values[index])]
            difference = self._test_range(index, present, n_rows=values.shape[1])
            if difference is not None:
                yield difference
            elif shifts[index].any():
                yield self._measure_shift(index, present, shifts[index])

    def _measure_shift(self, index: int, present: Array, shifts: Array) -> ShiftedNumbers:
        """Return where and how a column has moved, given its row of `_significant_shifts`."""
        quantiles = self._exact_quantiles(index)
        largest = int(np.abs(shifts).argmax())
        earlier_fraction_above = 1 - self.fractions_below[index, largest]
        median = np.median(present)
        earlier_median = quantiles[_MEDIAN_INDEX]
        are_medians_equal = np.isclose(median, earlier_median, rtol=ROUNDING_SLACK, atol=0)
        moves = np.append(shifts, 0 if are_medians_equal else median - earlier_median)
        return ShiftedNumbers(
            column=self.names[index],
            threshold=float(quantiles[largest]),
            fraction_above=float(earlier_fraction_above + shifts[largest]),
            earlier_fraction_above=float(earlier_fraction_above),
            highest=float(max(quantiles[-1], present.max())),
            median=float(median),
            earlier_median=float(earlier_median),
            has_median_moved=bool(shifts[_MEDIAN_INDEX] and not are_medians_equal),
            is_one_way=bool((moves >= 0).all() or (moves <= 0).all()),
            reference=self.reference,
            is_date=self.names[index] in self.date_names,
        )

    def _exact_quantiles(self, index: int) -> Array:
        """Return a column's quantiles without the slack."""
        quantiles = self.quantiles[index]
        return quantiles / (1 + _signed_slack(quantiles, self.slack))

    def _significant_shifts(self, values: Array) -> Array:
        """Return the earlier minus the new distribution function at each quantile, (columns, 21).

        An entry is 0 unless it is both significant and above `MIN_SHIFT`.
        """
        n_columns, n_rows = values.shape
        if hoeffding_bound(n_rows, self.counts.max(), self.significance) >= 1:
            return np.zeros((n_columns, 1))  # No shift could be significant in so few rows.
        n_present = n_rows - np.isnan(values).sum(axis=1)
        divisor = np.maximum(n_present, 1)
        n_below = sum(
            (values[:, None, rows] <= self._thresholds[..., None]).sum(axis=2)
            for rows in row_chunks(values.T)
        )
        shifts = self.fractions_below - n_below / divisor[:, None]
        threshold = np.maximum(MIN_SHIFT, hoeffding_bound(divisor, self.counts, self.significance))
        is_significant = (np.abs(shifts) > threshold[:, None]) & (n_present[:, None] > 0)
        return np.where(is_significant, shifts, 0)

    @cached_property
    def _thresholds(self) -> Array:
        """The quantiles, raised so that a common value such as 0.3 is no higher in float32.

        A quantile with a close neighbour stays as it is, since other values may lie between them.
        """
        errors = _FLOAT32_ERROR * np.abs(self.quantiles)
        with np.errstate(over="ignore"):
            gaps = np.abs(self.quantiles[:, :, None] - self.quantiles[:, None, :])
            has_neighbour = ((gaps > 0) & (gaps < 100 * errors[..., None])).any(axis=2)
            return np.where(has_neighbour, self.quantiles, self.quantiles + errors)

    def _test_range(self, index: int, present: Array, n_rows: int) -> OutOfRange | None:
        """Test whether one value lies far outside a column's range, or many clearly do."""
        low, high = self.quantiles[index, [0, -1]]
        distances = distance_outside_range(present, low, high)
        n_outside = int((distances > MIN_MARGIN).sum())
        # If old and new rows are exchangeable, the k most extreme values on either side are all
        # new ones with at most this chance.
        p_value = 2 * (len(present) / (len(present) + self.counts[index])) ** n_outside
        are_many = n_outside >= self.min_outside_fraction * len(present)
        is_one_far = distances.max() > self.far_margin
        if not (is_one_far or (are_many and p_value < self.significance)):
            return None
        low, high = self._exact_quantiles(index)[[0, -1]]
        return OutOfRange(
            column=self.names[index],
            count=int((distances > 0).sum()),
            n_rows=n_rows,
            low=float(low),
            high=float(high),
            farthest=float(present[distances.argmax()]),
            reference=self.reference,
            is_date=self.names[index] in self.date_names,
        )


def stored_quantiles(
    ordered: Array, slack: float = 0, weight: Array | None = None
) -> tuple[Array, Array]:
    """Return a sorted column's `QUANTILES`, and the fraction of its values at or below each.

    The relative amount `slack` lowers the first quantile, and raises all the others. `weight` holds
    any sampling weights, in the same order as the values.
    """
    if weight is None:
        quantiles = ordered[np.rint(QUANTILES * (len(ordered) - 1)).astype(int)]
    else:
        quantiles = np.quantile(ordered, QUANTILES, weights=weight, method="inverted_cdf")
    quantiles = quantiles + quantiles * _signed_slack(quantiles, slack)
    n_below = np.searchsorted(ordered, quantiles, "right")
    if weight is None:
        return quantiles, n_below / len(ordered)
    return quantiles, np.append(0, weight.cumsum())[n_below] / weight.sum()


def _signed_slack(quantiles: Array, slack: float) -> Array:
    """Return the relative change that lowers the first quantile, and raises all the others."""
    return np.where(QUANTILES > 0, slack, -slack) * np.sign(quantiles)


def hoeffding_bound(
    n_new: Array | float, n_earlier: Array | float, significance: Array | float
) -> Any:
    """Return how far chance can move a fraction between two samples, for each set of arguments.

    The bound is sqrt(log(2 / significance) / 2 · (1 / n_new + 1 / n_earlier)) (Hoeffding 1963).
    """
    return (np.log(2 / significance) / 2 * (1 / n_new + 1 / n_earlier)) ** 0.5


def distance_outside_range(values: Array, low: Array, high: Array) -> Array:
    """Return how far values lie outside a range, in units of its width. Inside, it is negative."""
    with np.errstate(over="ignore"):  # Halving keeps the differences finite, but not the quotient.
        half_distance = np.maximum(low / 2 - values / 2, values / 2 - high / 2)
        return half_distance / np.maximum(high / 2 - low / 2, 1e-300)
