"""The sums of all of a classifier's curves, stacked so that they can be tested at once.

A classifier has a calibration curve for each class, and one for its confidence. class_sums.py sums
the expected and observed events of one curve at a time, in bins of its probability. Here those sums
are stacked into arrays of (groups, curves, bins). A group is, for example, a hospital.

The result, `GroupedStats`, offers them in the two forms that an audit tests: the total of each
curve, and a `RangeScan` of every range of consecutive bins.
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
    # The groups were summed in five coarse bins, the quintiles of the expected events.
    fine_bins = CurveBins.concatenate([curve.bins for curve in curves])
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
    """Stack arrays of (n_sums, groups, bins) into one of (n_sums, groups, curves, bins)."""
    bin_stats = EventStats(np.stack(sums_by_curve, axis=2), tolerances)
    scan = RangeScan(bin_stats, bins, Axis.PROBABILITY, test)
    return GroupedStats(whole_curves=bin_stats.merge(), scans=[scan])
