"""The interface through which the search for calibration errors tests any kind of prediction.

A *curve* compares one predicted quantity with the outcomes. The subclasses of `CurveSet` are:

    ClassCurves      a classifier's: a curve for each class, and a last one for its confidence
    CoverageCurve    a regression's: how often its intervals hold the target
    BiasCurve        a regression's: its mean error

The search (search.py) tests each curve as a whole, in ranges ("risks above 0.8"), in groups that
the user names ("hospital A") and in segments that it discovers ("age ≥ 65"). A *scan* is the test
of all the ranges. The search uses a `CurveSet` in three steps, and its methods are in that order:

1. It takes the `Stats` of those subsets of rows: sums such as "200 rows, 31.5 events expected, 44
   observed". One `Stats` object holds many subsets, and is indexed like an array of them.
2. It tests each subset at a significance level, `alpha`. A significant error becomes a `Finding`.
3. It compares confidence intervals with the *tolerances*, which limit the difference (`gap`) and
   the ratio (`factor`) of the observed and the predicted rate. An interval that reaches beyond one
   becomes an `OpenQuestion`: an error that cannot be ruled out. A model is called calibrated only
   if there is none in any whole curve, in any group, or in any quintile of the predictions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, NamedTuple

import numpy as np

from calmix._audit.findings import (
    Comparison,
    Finding,
    Group,
    OpenQuestion,
    Place,
    Quantity,
    SegmentSensitivity,
)
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.curve_bins import Partition
from calmix._audit.search.ranges import BinRange, RangeScan
from calmix._audit.search.segments import Segment, SegmentData
from calmix._audit.search.significance import SignificanceTest
from calmix._audit.search.stats import StatsT
from calmix._utils.arrays import Array

# Ties can leave a quintile nearly empty. A verdict ignores a quintile that has less than this
# fraction of its curve's rows or expected events.
_MIN_QUINTILE_FRACTION = 0.1


class Curve(NamedTuple):
    """One calibration curve: a predicted quantity that is compared with the outcomes.

    Attributes:
        quantity: What is predicted, such as a class's probability, the confidence or the coverage.
        class_name: The class that the curve is about, if any.
    """

    quantity: Quantity
    class_name: str | None = None


@dataclass(frozen=True)
class GroupedStats(Generic[StatsT]):
    """The sums to test for each group of one column, or for all rows as a single group.

    Attributes:
        whole_curves: The sums over each whole curve, (groups, curves).
        scans: A *scan* bins the rows by one predicted value, and holds the sums in every range of
            consecutive bins. A classifier scans its probabilities. A regression has two scans, of
            its means and of its standard deviations.
    """

    whole_curves: StatsT
    scans: Sequence[RangeScan[StatsT]] = ()

    @property
    def group_sizes(self) -> Array:
        """The weighted number of rows in each group, (groups,).

        It is read from the last curve, which always has every row. If a model gives only its
        predicted class and confidence, a class's curve has only the rows that predict that class.
        """
        return self.whole_curves.weighted_rows[:, -1]

    @property
    def n_nonempty_curves(self) -> int:
        """The number of curves that have any rows, counted in each group and added up."""
        return int(np.count_nonzero(self.whole_curves.weighted_rows))


class CurveSet(ABC, Generic[StatsT]):
    """One or more calibration curves that take the same statistical test.

    All of a classifier's curves form one set. A regression has two sets of one curve each.

    Attributes:
        curves: The curves, to which each `curve_index` refers.
        n_scanned_curves: How many curves, from the first, are searched for ranges. All are, except
            the confidence of a binary classifier, which follows from the positive class's curve.
        test: The significance test that gives a subset its p-value.
        overall: The sums of all rows.
        by_group_column: The sums for each column of groups that has more than one group.
    """

    curves: Sequence[Curve]
    n_scanned_curves: int
    test: SignificanceTest
    overall: GroupedStats[StatsT]
    by_group_column: Mapping[str, GroupedStats[StatsT]]

    # A group is reported if it passes two tests: its error is significant, and is larger than the
    # overall error. The first already limits the false alarms, so the second may use this many
    # times the significance level.
    excess_test_leniency: ClassVar[float] = 1

    # An inconclusive verdict recommends a number of rows. This says whether they must be enough to
    # settle a "near miss" too: a range whose error is large and nearly significant.
    rows_needed_covers_near_misses: ClassVar[bool] = False

    # Step 2: the significance tests. (The sums of step 1 are the attributes above.)

    @abstractmethod
    def whole_curve_alphas(self, alphas: Alphas) -> Array:
        """Return the significance level for each whole curve in all rows, (curves,).

        `alphas` divides the audit's false-alarm rate among the families of tests, such as those of
        ranges and those of groups. This method and the next divide a family's part further.
        """

    @abstractmethod
    def scan_alpha(self, alphas: Alphas) -> float:
        """Return the significance level that the ranges of one curve in one scan share."""

    @abstractmethod
    def whole_curve_finding(
        self, curve_index: int, stats: StatsT, group: Group | None = None
    ) -> Finding:
        """Describe the error of a whole curve, in all rows or in one group."""

    @abstractmethod
    def range_finding(
        self, curve_index: int, bin_range: BinRange[StatsT], whole_curve: StatsT
    ) -> Finding:
        """Describe the error in a range of a curve, given the sums over the whole curve too."""

    @abstractmethod
    def segment_finding(self, segment: Segment[StatsT]) -> Finding:
        """Describe the error in a segment."""

    @abstractmethod
    def exceeds_overall_error(self, stats: StatsT, candidates: Array, alpha: float) -> Array:
        """Test whether groups have a larger error than the data as a whole.

        An overall error shows in every large group. This keeps it from being reported for each.

        Args:
            stats: The sums of every group in a column, (groups, ...).
            candidates: A mask of the entries of `stats` to test.
            alpha: The significance level.

        Returns:
            One boolean for each true entry of `candidates`.
        """

    @property
    @abstractmethod
    def segment_data(self) -> SegmentData[StatsT]:
        """The rows in which to search for segments."""

    def segment_sensitivity(self, error: float) -> SegmentSensitivity:
        """Describe the size of error, `error`, below which a segment could be missed."""
        return SegmentSensitivity(self.curves[-1].quantity, error)

    def compare(self, stats: StatsT, ci_level: float = 0.95) -> Comparison:
        """Describe a single subset of rows in the units that are reported."""
        return stats.compare(ci_level)

    def significant_ranges(self, scan: RangeScan[StatsT], alpha: float) -> Array:
        """Return a mask of the significant ranges, (groups, curves, ranges).

        All the ranges of one curve in one group share `alpha`: the p-values are adjusted for that.
        """
        is_significant = scan.adjusted_p_value < alpha
        is_significant[:, self.n_scanned_curves :] = False
        return is_significant

    def distinct_group_findings(self, findings: list[Finding]) -> list[Finding]:
        """Drop redundant findings among one group's whole curves. By default, keep them all."""
        return findings

    # Step 3: ruling out large errors.

    def quintile_partitions(self, scan: RangeScan[StatsT]) -> Iterator[tuple[Partition, StatsT]]:
        """Yield each way to divide a scan into quintiles, and its sums, (groups, curves, 5).

        By default there is one way: into equal numbers of rows. A subclass may add others.
        """
        stats = scan.part_stats(Partition.ROW_QUINTILES)
        # A fifth of the rows may expect too few events to estimate a ratio, so only the gap counts.
        gap_only = replace(stats.tolerances, factor=np.inf)
        stats = replace(stats, tolerances=gap_only)
        yield Partition.ROW_QUINTILES, without_small_quintiles(stats, stats.weighted_rows)

    def distinct_questions(self, questions: list[OpenQuestion]) -> list[OpenQuestion]:
        """Drop redundant questions among the whole curves. At least one must be kept."""
        return questions

    def open_question(
        self,
        curve_index: int,
        stats: StatsT,
        place: Place,
        largest_error: float,
        group_rows: float = 0.0,
    ) -> OpenQuestion:
        """Describe a subset of rows whose confidence interval reaches beyond a tolerance.

        Args:
            curve_index: The curve's position in `curves`.
            stats: The sums over the rows in question.
            place: Which rows those are: all rows, a range or a group.
            largest_error: The largest error in the confidence interval, divided by the tolerance.
            group_rows: If the place is a group, its weighted number of rows, for the report.
        """
        return OpenQuestion(
            quantity=self.curves[curve_index].quantity,
            class_name=self.curves[curve_index].class_name,
            place=place,
            comparison=self.compare(stats),
            largest_error=float(largest_error),
            group_rows=float(group_rows),
        )


def without_small_quintiles(quintiles: StatsT, mass: Array) -> StatsT:
    """Empty each quintile that has too little of its curve's `mass`: rows or expected events."""
    is_large = mass >= _MIN_QUINTILE_FRACTION * mass.sum(axis=-1, keepdims=True)
    return quintiles.apply(lambda sums: sums * is_large)
