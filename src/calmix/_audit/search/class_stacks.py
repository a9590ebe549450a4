"""The sums of all of a classifier's curves, stacked so that they can be tested at once.

A classifier has a calibration curve for each class, and one for its confidence. class_sums.py sums
the expected and observed events of one curve at a time, in bins of its probability. Here those sums
are stacked into one array of the shape (sums, groups, curves, bins). Its first axis has the total
weight, the expected events, the observed events and so on. A group is, for example, a hospital.

The result, `GroupedStats`, offers them in the two forms that an audit tests: the total of each
curve, and a `RangeScan` of every range of consecutive bins. Both keep the `tolerances`, which are
the largest errors that do not matter, and the `test`, which turns sums into p-values.
"""

from collections.abc import Sequence

import numpy as np

from calmix._audit.findings import Axis
from calmix._audit.search.class_sums import CurveSums
from calmix._audit.search.curve_bins import CurveBins, Partition
from calmix._audit.search.curve_set import GroupedStats
from calmix._audit.search.event_stats import EventStats
from calmix._audit.search.ranges import RangeScan
from calmix._audit.search.significance import SignificanceTest
from calmix._audit.tolerances import Tolerances
from calmix._utils.arrays import Array


def stack_overall_sums(
    curves: Sequence[CurveSums], tolerances: Tolerances, test: SignificanceTest
) -> GroupedStats[EventStats]:
    """Stack the sums of all rows, which count as a single group."""
    bins = CurveBins.concatenate([curve.bins for curve in curves])
    return _stack([curve.overall for curve in curves], bins, tolerances, test)


def stack_group_sums(
    curves: Sequence[CurveSums], tolerances: Tolerances, test: SignificanceTest
) -> dict[str, GroupedStats[EventStats]]:
    """Stack the sums of the groups, for each column of the table that groups the rows.

    A column with only one group would repeat the tests of all rows, so it is left out.
    """
    fine_bins = CurveBins.concatenate([curve.bins for curve in curves])
    # A group has fewer rows, so it was summed in only five bins, each with a fifth of the expected
    # events. Merge the fine bins in the same way, to get the limits of those five.
    bins = fine_bins.coarsen(Partition.EVENT_QUINTILES)
    by_column = {}
    for column in curves[0].by_group_column:
        sums_by_curve = [curve.by_group_column[column] for curve in curves]
        grouped = _stack(sums_by_curve, bins, tolerances, test)
        if np.count_nonzero(grouped.group_sizes) > 1:
            by_column[column] = grouped
    return by_column


def _stack(
    sums_by_curve: list[Array], bins: CurveBins, tolerances: Tolerances, test: SignificanceTest
) -> GroupedStats[EventStats]:
    """Stack arrays of (sums, groups, bins) into one of (sums, groups, curves, bins)."""
    bin_stats = EventStats(np.stack(sums_by_curve, axis=2), tolerances)
    scan = RangeScan(bin_stats, bins, Axis.PROBABILITY, test)
    totals_over_bins = bin_stats.merge()
    # A regression has several scans. A classifier's ranges are only those of its probability.
    return GroupedStats(whole_curves=totals_over_bins, scans=[scan])
