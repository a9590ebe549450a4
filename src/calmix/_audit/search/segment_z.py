"""The test statistic that confirms a miscalibrated segment, computed from its own rows.

A segment is the rows that meet a condition on the features, such as "age ≥ 65". segments.py first
screens all segments by an approximate test, and then calls `segment_z` for the few that stand out.
"""

from collections.abc import Callable

import numpy as np

from calmix._audit.search.significance import SignificanceTest
from calmix._audit.search.stats import TINY, Stats
from calmix._data.predictions import BinaryForecasts
from calmix._data.rows import Rows
from calmix.metrics._counts import saddlepoint_z

# Beyond this z, the test from sums is decisive, and the slower saddlepoint test is not needed.
_MAX_SADDLEPOINT_Z = 8


def segment_z(rows: Rows, sum_rows: Callable[[Rows], Stats]) -> float:
    """Return the calibration error as a normal deviate, positive if the predictions are too low.

    It is 0 if no outcome is known. Otherwise it comes from the saddlepoint test where that applies
    and is needed, and else from the p-value of the rows' sums.

    Args:
        rows: The segment's labelled predictions.
        sum_rows: Sums rows into `Stats`, such as "31.5 events expected, 44 observed".
    """
    from scipy.special import ndtri

    # Time-to-event labels are weighted for censoring, which is estimated again in these rows. Other
    # labels are left as they are.
    rows = rows.reweight_for_censoring()
    if not rows.total_weight:  # censoring has left no known outcome
        return 0
    stats = sum_rows(rows)

    # The saddlepoint approximation is more accurate, because it uses each row's own probability and
    # not just their sum. It needs a classifier's rows, with no weights and no clusters.
    allows_saddlepoint = stats.is_classifier and rows.is_simple_sample
    if allows_saddlepoint and abs(stats.z) < _MAX_SADDLEPOINT_Z:
        assert isinstance(rows, BinaryForecasts)
        return saddlepoint_z(rows)

    # Unlike `stats.z`, the p-value allows for having few clusters. Convert it back to a signed z.
    array_of_one_subset = stats[np.newaxis]
    [p_value] = SignificanceTest.of(rows).p_value(array_of_one_subset)
    one_tail = max(p_value / 2, TINY)
    absolute_z = -ndtri(one_tail)
    return float(np.sign(stats.z) * absolute_z)
