"""What the tests of a regression's coverage (coverage.py) and its bias (bias.py) have in common.

A regression predicts a mean and a standard deviation (std) for each row. Its *coverage* is how
often the target lies in the predicted interval, and its *bias* is its mean error. Either can be
plotted against the predictions, as a curve. It can be right on the whole and still wrong in:

- a range of the means or of the stds, such as "predicted means above 100";
- a group that the user names, such as a hospital;
- a segment of the features, such as "age ≥ 65".

`RegressionCurve` sums the rows into `Stats`: in total, in bins of the mean and of the std, and by
group. The search for calibration errors (search.py) tests those sums, and calls the `*_finding`
methods to describe each significant error. A report ranks the findings by their severity.

A *tolerance* is the largest error that does not matter. An error "in tolerances" is divided by it.
A *scan* tests every range of the means, or every range of the stds.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from calmix._audit.findings import Axis, Finding, Group, Place, SubsetMeans, scale_severity
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.curve_bins import bin_curve
from calmix._audit.search.curve_set import CurveSet, GroupedStats
from calmix._audit.search.ranges import BinRange, RangeScan
from calmix._audit.search.segments import Segment, SegmentData
from calmix._audit.search.significance import SignificanceTest
from calmix._audit.search.stats import Stats, StatsT
from calmix._audit.tolerances import Tolerances
from calmix._data.bands import Cuts
from calmix._data.predictions import Gaussians
from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix.metrics._estimates import two_sided_z

# The search takes sums of the shape (groups, curves, ...). This index adds those two axes.
_ONE_GROUP_ONE_CURVE = (np.newaxis, np.newaxis)


class RegressionCurve(CurveSet[StatsT]):
    """The coverage or the bias, searched along the predicted means and along the predicted stds.

    Its methods ignore their argument `curve_index`, which tells a classifier's curves apart.
    """

    n_scanned_curves = 1  # Both scans are of the same curve.
    # When an inconclusive audit recommends more rows, they must also be enough to confirm or rule
    # out any range's error that was nearly significant.
    rows_needed_covers_near_misses = True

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

        scans = []
        for axis, values in self._values_by_axis.items():
            if np.ptp(values) > 0:  # a constant has no ranges
                sorted_rows = Cuts.of(values, rows.weight)
                bins, bin_of_row = bin_curve(values, sorted_rows, are_probabilities=False)
                bin_stats = stats_type.of(rows_to_sum, tolerances, bin_of_row, bins.n_bins)
                scans.append(RangeScan(bin_stats[_ONE_GROUP_ONE_CURVE], bins, axis, self.test))
        self._whole_curve = stats_type.of(rows_to_sum, tolerances)
        self.overall = GroupedStats(self._whole_curve[_ONE_GROUP_ONE_CURVE], scans)

        by_group_column = {}
        group_columns = rows.group.columns if rows.group else {}
        for column, (group_of_row, group_names) in group_columns.items():
            if np.ptp(group_of_row) > 0:  # there is more than one group
                stats = stats_type.of(rows_to_sum, tolerances, group_of_row, len(group_names))
                by_group_column[column] = GroupedStats(stats[:, np.newaxis])  # (groups, 1 curve)
        self.by_group_column = by_group_column

    @abstractmethod
    def _finding(self, stats: StatsT, place: Place, ci_level: float = 0.95) -> Finding:
        """Describe the error in a subset of rows."""

    @abstractmethod
    def _subset_means(self, inside: Array) -> SubsetMeans:
        """Return the count and the predicted and observed means of the rows marked `inside`."""

    def scan_alpha(self, alphas: Alphas) -> float:
        """Return one scan's part of `alphas.ranges`, the significance level for all ranges."""
        n_scans = len(self.overall.scans)  # This is not 0, since only a scan needs this method.
        alpha_per_scan = alphas.ranges / n_scans
        return alpha_per_scan / 2  # half for the coverage, and half for the bias

    def whole_curve_finding(
        self, curve_index: int, stats: StatsT, group: Group | None = None
    ) -> Finding:
        """Describe the error in all rows, or in one group."""
        return self._finding(stats, Place(group=group))

    def range_finding(
        self, curve_index: int, bin_range: BinRange[StatsT], whole_curve: StatsT
    ) -> Finding:
        """Describe the error in a range. The fewer rows it has, the lower its severity."""
        values = self._values_by_axis[bin_range.range.axis]
        inside = (bin_range.range.low <= values) & (values <= bin_range.range.high)
        finding = self._finding(bin_range.stats, Place(range=bin_range.range), bin_range.ci_level)
        finding = replace(finding, subset=self._subset_means(inside))
        return scale_severity(finding, bin_range.range.fraction)

    def segment_finding(self, segment: Segment[StatsT]) -> Finding:
        """Describe the error in a segment. The caller scales its severity by the segment's size."""
        finding = self._finding(segment.stats, Place(segment=segment.rule), segment.ci_level)
        return replace(finding, subset=self._subset_means(segment.inside))

    def _segment_data_of(self, rows_to_sum: Rows, all_rows_stats: StatsT) -> SegmentData[StatsT]:
        """Build a subclass's `segment_data`: the rows in which to search for segments.

        That search first recalibrates the rows, to remove any error that depends only on the
        predicted mean or std. Such an error is already reported as a range.
        """
        return SegmentData(
            rows=rows_to_sum,
            all_rows_stats=all_rows_stats,
            recalibrate_by=[self._rows.mean, self._rows.std],
        )

    def exceeds_overall_error(self, stats: StatsT, candidates: Array, alpha: float) -> Array:
        """Return, for each group in the mask `candidates`, whether it errs more than all rows do.

        This z-test keeps an overall error from being reported again for each group. Errors are
        divided by their tolerance, which for a bias grows with the group's predicted stds. The
        result has one entry for each candidate.
        """
        groups = stats[candidates]
        error = _signed_error_in_tolerances(groups)
        overall_error = _signed_error_in_tolerances(self._whole_curve)
        # This is positive if a group errs further, in its own direction, than all rows do.
        excess = np.sign(error) * (error - overall_error)
        critical_z = two_sided_z(1 - alpha)  # two-sided, since the data chose the direction
        return excess > critical_z * _standard_error_in_tolerances(groups)


def _standard_error_in_tolerances(stats: Stats) -> Array:
    """Return standard error / tolerance."""
    # `error_in_tolerances(value)` is |value − predicted| / tolerance.
    return stats.error_in_tolerances(stats.predicted + stats.standard_error)


def _signed_error_in_tolerances(stats: Stats) -> Array:
    """Return (observed − predicted) / tolerance."""
    return np.sign(stats.observed - stats.predicted) * stats.error_in_tolerances(stats.observed)
