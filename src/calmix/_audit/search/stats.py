"""Sufficient statistics for subsets of rows: the sums from which a calibration error is estimated.

To find where a model is miscalibrated, an audit tests thousands of overlapping subsets of rows,
such as "hospital A", "risks above 0.8" or "age ≥ 65". A few sums describe each subset well enough
to test it: for example, "200 rows, 31.5 events expected, 44 observed". The sums of small subsets
add up to those of larger ones, so one pass over the rows serves all the tests.

`Stats` holds those sums for a whole array of subsets. Its subclasses are `EventStats` for a
classifier, and `CoverageStats` and `BiasStats` for a regression.

A tolerance is the largest error that does not matter. Errors are measured in tolerances, so that
different kinds can be compared: if 5 percentage points are tolerated, an error of 8 points is 1.6
tolerances. A classifier has a second tolerance, on the ratio of the observed to the predicted rate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from calmix._audit.findings import Comparison
from calmix._audit.tolerances import Tolerances
from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix.metrics._counts import sum_by_cell
from calmix.metrics._estimates import Interval

# The level of a confidence interval (CI), such as 0.95: one for all subsets, or one for each.
CILevel: TypeAlias = Array | float


# Keeps a logarithm or a quotient finite where a subset is empty.
TINY = 1e-300

# Sets the step of a finite difference, small enough for the error to be linear in it.
_STEPS_PER_STANDARD_ERROR = 1000


@dataclass(frozen=True)
class Stats(ABC):
    """The sums that compare a predicted with an observed mean, for an array of subsets of rows.

    It is indexed like an array of subsets. With 3 hospitals and 14 bins of risk, `sums` has the
    shape (n_sums, 3, 14), `observed` has the shape (3, 14), and `stats[0]` is the first hospital.

    Attributes:
        sums: The sums, (n_sums, *subset_shape). The subclass defines what each of them is.
        tolerances: The largest errors that do not matter.
    """

    sums: Array
    tolerances: Tolerances

    # Whether the rows are a classifier's probabilities of events.
    is_classifier: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def row_contributions(rows: Any) -> Sequence[Array | None]:
        """Return, for each sum, what each row adds to it, (rows,). None means that each adds 1.

        Each subclass takes its own subclass of `Rows`. The first sum is that of the rows' weights.
        """

    @staticmethod
    @abstractmethod
    def recalibrate(rows: Any, bin_of_row: Array) -> Rows:
        """Correct the rows' predictions so that they are right on average in each bin.

        segments.py uses this to remove the error that all rows share, before it tests a subset.
        """

    @classmethod
    def of(
        cls,
        rows: Rows,
        tolerances: Tolerances,
        subset_of_row: Array | None = None,
        n_subsets: int = 1,
    ) -> Self:
        """Sum the rows in the subsets that `subset_of_row` assigns them to, or all together."""
        sums = sum_by_cell(cls.row_contributions(rows), len(rows), subset_of_row, n_subsets)
        return cls(sums[:, 0] if subset_of_row is None else sums, tolerances)

    def apply(self, transform: Callable[[Array], Array]) -> Self:
        """Transform `sums` by a linear function that leaves its first axis alone."""
        return replace(self, sums=transform(self.sums))

    def __getitem__(self, index: Any) -> Self:
        """Select subsets as from an array, keeping all the sums of each."""
        all_sums = slice(None)
        return replace(self, sums=self.sums[(all_sums, *np.index_exp[index])])

    def merge(self, axis: int = -1) -> Self:
        """Pool the subsets along one axis of `subset_shape`."""
        return replace(self, sums=self.sums.sum(axis if axis < 0 else axis + 1))

    @property
    def weighted_rows(self) -> Array:
        """The total weight of each subset's rows."""
        return self.sums[0]

    @property
    @abstractmethod
    def predicted(self) -> Array:
        """The mean that the model predicts: an event rate, a coverage, or a mean error of 0."""

    @property
    @abstractmethod
    def observed(self) -> Array:
        """The mean that was observed, in the units of `predicted`."""

    @property
    @abstractmethod
    def z(self) -> Array:
        """The test statistic as a normal deviate. It is positive where `observed` is the larger."""

    @property
    @abstractmethod
    def standard_error(self) -> Array:
        """The standard error of `observed` if the predictions are right."""

    @abstractmethod
    def bounds(self, ci_level: CILevel = 0.95) -> tuple[Array, Array]:
        """Return the confidence interval of the true mean that `observed` estimates."""

    @abstractmethod
    def error_in_tolerances(self, true_mean: Array, smoothing: Array | float = TINY) -> Array:
        """Return |error| / tolerance for a supposed true mean. Above 1, the error matters.

        For a classifier's tolerance on the ratio of the true to the predicted rate, `smoothing` is
        added to both rates, so that the ratio stays moderate when one of them is near 0.
        """

    @property
    def log_likelihood_ratio(self) -> Array:
        """The evidence against the predictions, z² / 2."""
        return self.z**2 / 2

    def max_error_in_tolerances(self, ci_level: CILevel = 0.95) -> Array:
        """Return the largest error within the confidence interval, divided by the tolerance."""
        low, high = self.bounds(ci_level)
        return np.where(
            self.weighted_rows > 0,
            np.maximum(self.error_in_tolerances(low), self.error_in_tolerances(high)),
            0,
        )

    def min_error_in_tolerances(self, ci_level: CILevel = 0.95) -> Array:
        """Return the smallest error within the confidence interval, divided by the tolerance."""
        low, high = self.bounds(ci_level)
        nearest_to_predicted = np.clip(self.predicted, low, high)
        # Smooth by one event. Otherwise 2 events where almost 0 were expected would be a larger
        # error, as a ratio, than 300 events where 100 were expected.
        rate_of_one_event = 1 / np.maximum(self.weighted_rows, 1)
        return self.error_in_tolerances(nearest_to_predicted, smoothing=rate_of_one_event)

    def tolerance_in_standard_errors(self) -> Array:
        """Return tolerance / standard error for each nonempty subset, as a flat array.

        The smaller this is, the more rows are needed to rule out an error. It is 0 if it is
        undefined: the standard error is 0, or the tolerance is infinite.
        """
        # Convert one standard error to tolerances. A tolerance on a ratio is not linear in the
        # error, so a small step from the prediction is converted, and the result is scaled up.
        step = (1 / _STEPS_PER_STANDARD_ERROR) * self.standard_error
        above = self.error_in_tolerances(self.predicted + step)
        below = self.error_in_tolerances(self.predicted - step)
        one_standard_error = _STEPS_PER_STANDARD_ERROR * np.maximum(above, below)
        reciprocal = np.where(one_standard_error > 0, 1 / one_standard_error.clip(1e-100), 0)
        return reciprocal[self.weighted_rows > 0]

    def compare(self, ci_level: float = 0.95) -> Comparison:
        """Return a single subset's predicted and observed values, as a report shows them.

        A subset that was picked as the worst of many gets a `ci_level` above 95% to allow for that.
        """
        low, high = self.bounds(ci_level)
        return Comparison(
            predicted=float(self.predicted),
            observed=Interval(float(self.observed), float(low), float(high)),
            searched=bool(ci_level > 0.95),
        )


StatsT = TypeVar("StatsT", bound=Stats)
