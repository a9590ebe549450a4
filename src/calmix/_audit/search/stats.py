"""Sufficient statistics for subsets of rows, and the tests and intervals that follow from them.

To find where a model is miscalibrated, an audit tests thousands of overlapping subsets of rows,
such as "hospital A", "risks above 0.8" or "age ≥ 65". A few sums describe each subset well enough
to test it: for example, "200 rows, 31.5 events expected, 44 observed". The sums of small subsets
add up to those of larger ones, so one pass over the rows serves all the tests.

`Stats` holds those sums for a whole array of subsets, and `SignificanceTest` gives their p-values.
Each kind of prediction has its own subclass: `EventStats`, `CoverageStats` and `BiasStats`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from calmix._audit.findings import Comparison
from calmix._audit.tolerances import Tolerances
from calmix._data.rows import Rows, kish_effective_size
from calmix._utils.arrays import Array
from calmix.metrics._counts import sum_by_cell
from calmix.metrics._estimates import Interval

# The level of a confidence interval (CI), such as 0.95: one for all subsets, or one for each.
CILevel: TypeAlias = Array | float


# Keeps a logarithm or a quotient finite where a subset is empty.
TINY = 1e-300

# Exact tail probabilities are slow, so a subset within this many standard errors of its
# prediction is not tested.
_MIN_TESTED_Z = 1.5


@dataclass(frozen=True)
class Stats(ABC):
    """The sums that compare a predicted with an observed mean, for an array of subsets of rows.

    It is indexed like a NumPy array. Every property and method gives one value for each subset,
    unless it says otherwise.

    Attributes:
        sums: The sums over each subset, (sums, *subsets). Only a subclass knows what each sum is.
            Other code transforms them all alike, through `apply`.
        tolerances: The largest errors that do not matter, such as 5 percentage points.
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
        """Correct the rows' predictions so that they are right on average in each bin."""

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
        """Transform the sums, (sums, *subsets), by a linear function that leaves axis 0 alone."""
        return replace(self, sums=transform(self.sums))

    def __getitem__(self, index: Any) -> Self:
        """Select subsets as from an array, keeping all the sums of each."""
        all_sums = slice(None)
        return replace(self, sums=self.sums[(all_sums, *np.index_exp[index])])

    def merge(self, axis: int = -1) -> Self:
        """Pool the subsets along one of their axes, not counting the axis of the sums."""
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
    def error_over_tolerance(self, value: Array, smoothing: Array | float = TINY) -> Array:
        """Return |error| / tolerance if the true mean were `value`. Above 1, the error matters.

        `smoothing` is added to two rates before their ratio is taken.
        """

    @property
    def log_likelihood_ratio(self) -> Array:
        """The evidence against the predictions, z² / 2."""
        return self.z**2 / 2

    def max_error_over_tolerance(self, ci_level: CILevel = 0.95) -> Array:
        """Return the largest error within the confidence interval, divided by the tolerance."""
        low, high = self.bounds(ci_level)
        return np.where(
            self.weighted_rows > 0,
            np.maximum(self.error_over_tolerance(low), self.error_over_tolerance(high)),
            0,
        )

    def min_error_over_tolerance(self, ci_level: CILevel = 0.95) -> Array:
        """Return the smallest error within the confidence interval, divided by the tolerance."""
        low, high = self.bounds(ci_level)
        nearest_to_predicted = np.clip(self.predicted, low, high)
        # Add one event to both the observed and the expected count. Otherwise the ratio of 2 events
        # to almost 0 would count as a larger error than the ratio of 100 to 300.
        rate_of_one_event = 1 / np.maximum(self.weighted_rows, 1)
        return self.error_over_tolerance(nearest_to_predicted, smoothing=rate_of_one_event)

    def standard_errors_per_tolerance(self) -> Array:
        """Return tolerance / standard error for each nonempty subset, as a flat array.

        The sample size that a verdict recommends is computed from this. It is 0 where no sample
        size would do. `error_over_tolerance` is not linear, so its slope at the predicted value is
        taken by a finite difference, over a thousandth of a standard error.
        """
        step = 1e-3 * self.standard_error
        above = self.error_over_tolerance(self.predicted + step)
        below = self.error_over_tolerance(self.predicted - step)
        slope = 1e3 * np.maximum(above, below)  # in tolerances per standard error
        precision = np.where(slope > 0, 1 / slope.clip(1e-100), 0)
        return precision[self.weighted_rows > 0]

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


@dataclass(frozen=True)
class SignificanceTest:
    """The two-sided test of each subset's observed mean against its predicted one.

    Without clusters, p = 2 Φ(−|z|). A few clusters estimate their own variance poorly, so with
    clusters the tail is that of Student's t, with one degree of freedom fewer than Kish's
    effective number of clusters.
    """

    degrees_of_freedom: float | None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Choose the test that suits the clusters of these rows."""
        if rows.cluster is None:
            return cls(degrees_of_freedom=None)
        cluster_weights = np.bincount(rows.cluster, rows.weight)
        return cls(degrees_of_freedom=kish_effective_size(cluster_weights) - 1)

    def p_value(self, stats: Stats) -> Array:
        """Return each subset's p-value, or 1 where the difference is too small to test."""
        from scipy.special import ndtr, stdtr, stdtrit

        p_value = np.ones(stats.weighted_rows.shape)
        tested = np.abs(stats.observed - stats.predicted) > _MIN_TESTED_Z * stats.standard_error
        if not tested.any():
            return p_value
        z = np.abs(stats[tested].z)
        dof = self.degrees_of_freedom
        if dof is None:
            p_value[tested] = 2 * ndtr(-z)
        elif dof >= 1:  # fewer than two clusters allow no test, so their p-values stay at 1
            # `Rows.variance_weights` has already widened the standard error by the ratio of the
            # t and normal 97.5% quantiles. Undo that, or the correction for having few clusters
            # would be applied twice.
            t = z * stdtrit(dof, 0.975) / 1.96
            p_value[tested] = 2 * stdtr(dof, -t)
        return p_value
