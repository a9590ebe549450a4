"""Calibration within each group of rows."""

import math

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError
from calmix._tables.text import natural_order
from calmix.metrics._estimates import Interval, Mean
from calmix.metrics._rows import Events, Gaussians
from calmix.report._measures import MEASURES, Json, as_json

MAX_GROUPS = 100


def check_groups(group: Array) -> list[str]:
    names = set(group.tolist())
    if len(names) > MAX_GROUPS:
        raise CalmixError(
            f"The group column has {len(names):,} different values, and the limit is {MAX_GROUPS}. "
            "Choose a column of categories, or put its numbers into bands."
        )
    return sorted(names, key=natural_order)


def compare_groups(rows: Events | Gaussians, group: Array, bins: int) -> list[Json]:
    """A group is served worse when its ECE is clearly above, or its coverage clearly below, that of all other rows."""
    names = check_groups(group)
    position = {name: index for index, name in enumerate(names)}
    codes = np.fromiter(map(position.__getitem__, group), np.intp, len(group))
    keys = ("rmse", "coverage") if isinstance(rows, Gaussians) else ("accuracy", "ece")
    level = 1 - 0.05 / len(names)  # many groups give chance many tries

    def interval(key: str, part: Events | Gaussians, level: float = 0.95) -> Interval:
        estimate = MEASURES[key].estimate(part, bins)
        assert estimate is not None
        return estimate.interval(level)

    results = []
    for index, name in enumerate(names):
        inside = rows.take(codes == index)
        result: Json = {"group": name, "rows": len(inside), "served_worse": False}
        result |= {key: as_json(interval(key, inside)) for key in keys}
        if isinstance(inside, Events):
            result["confidence"] = as_json(Mean(inside.probability.astype(float), None, least=0).interval())
        if len(names) > 1:
            own, rest = interval(keys[1], inside, level), interval(keys[1], rows.take(codes != index), level)
            worse = (
                _clearly_above(own, rest) if isinstance(rows, Events) else _clearly_above(rest, own) and own.high < 0.9
            )
            result["served_worse"] = worse
        results.append(result)
    return results


def _clearly_above(upper: Interval, lower: Interval) -> bool:
    """The two estimates are independent, so the facing halves of their intervals add in quadrature."""
    return upper.value - lower.value > math.hypot(upper.value - upper.low, lower.high - lower.value)
