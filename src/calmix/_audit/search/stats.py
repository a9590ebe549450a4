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

# The usual level. The worst of many subsets gets a higher one, to allow for having been selected.
_PLAIN_CI_LEVEL = 0.95

# Keeps a logarithm or a quotient finite where a subset is empty.
TINY = 1e-300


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

    # True if the rows are a classifier's predictions, and False if they are a regression's.
    is_classifier: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def row_contributions(rows: Any) -> Sequence[Array | None]:
        """Return one array (rows,) for each sum: what each row adds to that sum.

        The first array holds the rows' weights. None stands for an array of ones.
        `rows` is the subclass of `Rows` (labelled predictions) that this kind of `Stats` takes.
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
        """Sum each subset. `subset_of_row` numbers them from 0. Without it, sum all the rows."""
        sums = sum_by_cell(cls.row_contributions(rows), len(rows), subset_of_row, n_subsets)
        if subset_of_row is None:
            sums = sums[:, 0]  # There is only one subset, so drop the axis of subsets.
        return cls(sums, tolerances)

    def apply(self, transform: Callable[[Array], Array]) -> Self:
        """Form new subsets from these, by a function of `sums` that keeps its first axis."""
        return replace(self, sums=transform(self.sums))

    def __getitem__(self, index: Any) -> Self:
        """Select subsets as from an array, keeping all the sums of each."""
        all_sums = slice(None)
        return replace(self, sums=self.sums[(all_sums, *np.index_exp[index])])

    def merge(self, axis: int = -1) -> Self:
        """Pool the subsets along one axis of `subset_shape`."""
        axis_of_sums = axis if axis < 0 else axis + 1  # `sums` has one more axis, in front
        return replace(self, sums=self.sums.sum(axis_of_sums))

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
    def bounds(self, ci_level: CILevel = _PLAIN_CI_LEVEL) -> tuple[Array, Array]:
        """Return the confidence interval of the true mean that `observed` estimates."""

    @abstractmethod
    def error_in_tolerances(self, true_mean: Array, rate_offset: Array | float = TINY) -> Array:
        """Return |true_mean − predicted| / tolerance. Above 1, the error matters.

        Args:
            true_mean: A value that the true mean might have, such as a confidence limit.
            rate_offset: A classifier's tolerance on the ratio of the two rates is applied to
                (true_mean + rate_offset) / (predicted + rate_offset), so a rate may be 0.
        """

    @property
    def log_likelihood_ratio(self) -> Array:
        """The evidence against the predictions, z² / 2."""
        return self.z**2 / 2

    def max_error_in_tolerances(self, ci_level: CILevel = _PLAIN_CI_LEVEL) -> Array:
        """Return the largest error within the confidence interval, divided by the tolerance."""
        low, high = self.bounds(ci_level)
        largest = np.maximum(self.error_in_tolerances(low), self.error_in_tolerances(high))
        return np.where(self.weighted_rows > 0, largest, 0)  # an empty subset has no error

    def min_error_in_tolerances(self, ci_level: CILevel = _PLAIN_CI_LEVEL) -> Array:
        """Return the smallest error within the confidence interval, divided by the tolerance."""
        low, high = self.bounds(ci_level)
        nearest_to_predicted = np.clip(self.predicted, low, high)
        # Add one event to both counts of a ratio. Without it, 2 events where 0.01 were expected (a
        # ratio of 200) would be a larger error than 300 events where 100 were expected.
        rate_of_one_event = 1 / np.maximum(self.weighted_rows, 1)
        return self.error_in_tolerances(nearest_to_predicted, rate_offset=rate_of_one_event)

    def compare(self, ci_level: float = _PLAIN_CI_LEVEL) -> Comparison:
        """Return a single subset's predicted and observed values, as a report shows them.

        Callers raise `ci_level` above 95% only for a subset that a search picked as the worst of
        many. The result is then marked as widened, and the report says why its interval is wider.
        """
        low, high = self.bounds(ci_level)
        is_widened_for_search = bool(ci_level > _PLAIN_CI_LEVEL)
        return Comparison(
            predicted=float(self.predicted),
            observed=Interval(float(self.observed), float(low), float(high)),
            is_widened=is_widened_for_search,
        )


StatsT = TypeVar("StatsT", bound=Stats)
