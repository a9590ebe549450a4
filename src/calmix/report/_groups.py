"""Calibration within each group of rows."""

import math

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError
from calmix._folders import Json
from calmix._predictions import Gaussians, Predictions, Probabilities
from calmix._tables.text import natural_order, warn_of_lookalikes
from calmix.metrics._estimates import Interval
from calmix.metrics._table import METRICS
from calmix.report._format import measure_briefly

MAX_GROUPS = 100


def check_groups(group: Array) -> list[str]:
    names = set(group.tolist())
    if len(names) > MAX_GROUPS:
        raise CalmixError(
            f"The group column has {len(names):,} different values, and the limit is {MAX_GROUPS}. "
            "Choose a column of categories, or put its numbers into bands."
        )
    return sorted(names, key=natural_order)


def compare_groups(rows: Predictions, group: Array, bins: int) -> list[Json]:
    """A group is served worse when its ECE is clearly above, or its coverage clearly below, that of all other rows."""
    names = check_groups(group)
    if isinstance(rows, Probabilities):  # the top label is all that is judged, and its rows are cheaper to take
        rows = rows.top_labels()
    warn_of_lookalikes("The group column", names)
    position = {name: index for index, name in enumerate(names)}
    codes = np.fromiter(map(position.__getitem__, group), np.intp, len(group))
    level = 1 - 0.05 / len(names)  # many groups give chance many tries

    def interval(part: Predictions) -> Interval:
        estimate = METRICS["coverage" if isinstance(part, Gaussians) else "ece"].estimate(part, bins)
        assert estimate is not None
        return estimate.interval(level)

    results = []
    for index, name in enumerate(names):
        inside = rows[codes == index]
        result: Json = {"group": name, "rows": len(inside), "served_worse": False} | measure_briefly(inside, bins)
        if len(names) > 1:
            own, rest = interval(inside), interval(rows[codes != index])
            worse = (
                _clearly_above(own, rest)
                if not isinstance(rows, Gaussians)
                else _clearly_above(rest, own) and own.high < 0.9
            )
            result["served_worse"] = worse
        results.append(result)
    return results


def _clearly_above(upper: Interval, lower: Interval) -> bool:
    """The two estimates are independent, so the facing halves of their intervals add in quadrature."""
    return upper.value - lower.value > math.hypot(upper.value - upper.low, lower.high - lower.value)
