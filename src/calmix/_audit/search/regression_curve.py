"""What the tests of a regression's coverage (coverage.py) and its bias (bias.py) have in common.

A regression predicts a mean and a standard deviation (std) for each row. It can be right on the
whole and still wrong where its mean is high, where its std is small, or in one group of rows, such
as a hospital. So `RegressionCurve` sums the rows in total, in bins of the mean, in bins of the std,
and by group. The search for calibration errors (search.py) tests those sums, and calls the
`*_finding` methods to describe each significant error.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from calmix._audit.findings import Axis, Finding, Group, Place, SubsetMeans, scale_severity
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.curve_bins import CurveBins, cut_curve
from calmix._audit.search.curve_set import CurveSet, GroupedStats
from calmix._audit.search.ranges import BinRange, RangeScan
from calmix._audit.search.segments import Segment
from calmix._audit.search.stats import SignificanceTest, StatsT
from calmix._audit.tolerances import Tolerances
from calmix._data.bands import Cuts
from calmix._data.predictions import Gaussians
from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix.metrics._estimates import two_sided_z


class RegressionCurve(CurveSet[StatsT]):
    """One curve, which is searched along the predicted means and along the predicted stds.

    Its methods ignore their argument `curve`, the index that tells a classifier's curves apart.
    """

    n_scanned_curves = 1
    # The recommended sample size must also be enough to settle a nearly significant range.
    near_miss_counts_in_rows_needed = True

    def __init__(
        self, rows: Gaussians, tolerances: Tolerances, stats_type: type[StatsT], rows_to_sum: Rows
    ) -> None:
        """Sum the rows: in total, by bin of the means and of the stds, and by group.

        Args:
            rows: The labelled predictions, which decide each row's bin and group.
            tolerances: The largest errors that do not matter.
            stats_type: `CoverageStats` or `BiasStats`.
            rows_to_sum: The same rows in the form that `stats_type` takes: whether each target was
                covered, or each prediction's error.
        """
        self._rows = rows
        self._tolerances = tolerances
        self._values_by_axis = {Axis.MEAN: rows.mean, Axis.STD: rows.std}
        self.test = SignificanceTest.of(rows)

        # Indexing with None adds the axes for groups and curves, of which there is one each.
        scans = []
        for axis, values in self._values_by_axis.items():
            if np.ptp(values) > 0:  # a constant has no ranges
                cuts = cut_curve(Cuts.of(values, rows.weight))
                bins = CurveBins.of(cuts)
                stats = stats_type.of(rows_to_sum, tolerances, cuts.index(values), len(bins))
                scans.append(RangeScan(stats[None, None], bins, axis, self.test))
        self._whole_curve = stats_type.of(rows_to_sum, tolerances)
        self.overall = GroupedStats(self._whole_curve[None, None], scans)

        by_group_column = {}
        group_columns = rows.group.columns if rows.group else {}
        for column, (group_of_row, group_names) in group_columns.items():
            if np.ptp(group_of_row) > 0:  # there is more than one group
                stats = stats_type.of(rows_to_sum, tolerances, group_of_row, len(group_names))
                by_group_column[column] = GroupedStats(stats[:, None])
        self.by_group_column = by_group_column

    @abstractmethod
    def _finding(self, stats: StatsT, place: Place, ci_level: float = 0.95) -> Finding:
        """Describe the error in a subset of rows."""

    @abstractmethod
    def _subset_means(self, inside: Array) -> SubsetMeans:
        """Return the count and the predicted and observed means of the rows marked `inside`."""

    def scan_alpha(self, alphas: Alphas) -> float:
        """Divide the ranges' level equally among the axes, and between coverage and bias."""
        alpha_per_axis = alphas.ranges / len(self.overall.scans)
        return alpha_per_axis / 2

    def whole_curve_finding(self, curve: int, stats: StatsT, group: Group | None = None) -> Finding:
        """Describe the error in all rows, or in one group."""
        return self._finding(stats, Place(group=group))

    def range_finding(
        self, curve: int, bin_range: BinRange[StatsT], whole_curve: StatsT
    ) -> Finding:
        """Describe the error in a range, with its severity scaled by its fraction of the rows."""
        values = self._values_by_axis[bin_range.range.axis]
        inside = (bin_range.range.low <= values) & (values <= bin_range.range.high)
        finding = self._finding(bin_range.stats, Place(range=bin_range.range), bin_range.ci_level)
        finding = replace(finding, subset=self._subset_means(inside))
        return scale_severity(finding, bin_range.range.fraction)

    def segment_finding(self, segment: Segment[StatsT]) -> Finding:
        """Describe the error in a segment."""
        finding = self._finding(segment.stats, Place(segment=segment.rule), segment.ci_level)
        return replace(finding, subset=self._subset_means(segment.inside))

    def has_larger_error_than_rest(self, stats: StatsT, candidates: Array, alpha: float) -> Array:
        """Compare each group's error with that of all rows by a z-test, in tolerance units."""

        def signed_error(subset: StatsT) -> Array:
            return np.sign(subset.observed - subset.predicted) * subset.error_over_tolerance(
                subset.observed
            )

        groups = stats[candidates]
        error = signed_error(groups)
        # This is positive if a group errs further, in its own direction, than all rows do.
        excess = np.sign(error) * (error - signed_error(self._whole_curve))
        # An error of one standard error, converted to tolerances like the excess.
        standard_error = groups.error_over_tolerance(groups.predicted + groups.standard_error)
        return excess > two_sided_z(1 - alpha) * standard_error
