"""Choosing the risk threshold for the option `min_recall` or `min_precision`.

`calibrators/_rate_curves.py` has the statistics. A run may keep several curves for a class, and the
threshold must hold on each. This module also allows for a new prevalence, and words the errors.

If only the prevalence changes, the recall at a threshold stays the same. The odds of the precision
change by the same factor as those of the prevalence, and so do the odds of each risk.
"""

import math
from collections.abc import Sequence

import numpy as np

from calmix._models.options import RateTarget
from calmix._models.tasks.rules import PrevalenceShift
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix.calibrators._rate_curves import (
    RateCurve,
    events_needed,
    precision_threshold,
    recall_threshold,
)
from calmix.calibrators._thresholds import CalibrationStatistics

# The targets that an error may offer in place of one that is out of reach, from the highest.
_OFFERED_TARGETS = np.r_[999:990:-1, 990:0:-10, 9:0:-1] / 1000

# A threshold that was moved to a new prevalence is rounded to this many significant digits of its
# distance from 0 or 1, so that it can be printed in full.
_SHIFTED_DIGITS = 6


def guaranteed_threshold(
    statistics: CalibrationStatistics | None,
    target: RateTarget,
    index: int,
    name: str,
    shift: PrevalenceShift | None = None,
) -> float:
    """Return the threshold at which a class reaches a target, with 95% confidence.

    Args:
        statistics: The statistics of the run's calibration set.
        target: The recall or precision to reach.
        index: The index of the class or label.
        name: Its name.
        shift: Any change of its prevalence. The target and the result both apply after it.

    Raises:
        CalmixError: If the run keeps no curves, or if the target is out of reach.
    """
    curves = statistics.rate_curves(target.rate, index) if statistics else []
    if not curves:
        raise CalmixError(
            f"{option(target.option_name)} needs the recall and precision of the calibration set, "
            "which this run does not keep. Fit it again with calmix's train or calibrate."
        )
    odds_ratio = 1.0 if shift is None else _odds(shift.new) / _odds(shift.old)
    threshold = _choose_threshold(curves, target, odds_ratio)
    if threshold is None:
        raise _out_of_reach(curves, target, name, odds_ratio)
    if shift is None or threshold == 0:
        return threshold
    shifted = _scale_odds(threshold, odds_ratio)
    distance_from_certainty = max(min(shifted, 1 - shifted), math.ulp(1))
    return round(shifted, _SHIFTED_DIGITS - math.ceil(math.log10(distance_from_certainty)))


def _choose_threshold(
    curves: Sequence[RateCurve], target: RateTarget, odds_ratio: float
) -> float | None:
    """Return the most cautious of the curves' thresholds, or None unless each curve has one."""
    if target.rate == "recall":
        thresholds = [recall_threshold(curve, target.minimum) for curve in curves]
        most_cautious = min
    else:
        at_old_prevalence = _scale_odds(target.minimum, 1 / odds_ratio)
        if not 0 < at_old_prevalence < 1:  # An extreme shift has rounded it.
            return None
        thresholds = [precision_threshold(curve, at_old_prevalence) for curve in curves]
        most_cautious = max
    found = [threshold for threshold in thresholds if threshold is not None]
    return most_cautious(found) if len(found) == len(curves) else None


def _out_of_reach(
    curves: Sequence[RateCurve], target: RateTarget, name: str, odds_ratio: float
) -> CalmixError:
    """Return the error for a target that no threshold is shown to reach."""
    problem = (
        f"{option(target.option_name, target.minimum)} is out of reach for {quote(name)}: the "
        f"calibration set does not show that {target.rate} at any threshold, with 95% confidence."
    )
    if target.rate == "recall":
        remedy = (
            f"fit again on at least {events_needed(target.minimum):,} rows of {quote(name)}. "
            "It takes more if they have weights or clusters."
        )
    else:
        remedy = "fit again with more rows or a better model."
    for minimum in _OFFERED_TARGETS[target.minimum > _OFFERED_TARGETS].tolist():
        if _choose_threshold(curves, target._replace(minimum=minimum), odds_ratio) is not None:
            return CalmixError(
                f"{problem} The most that it shows is {minimum:g}. Lower the target, or {remedy}"
            )
    return CalmixError(f"{problem} No lower target is in reach either, so {remedy}")


def _odds(probability: float) -> float:
    return probability / (1 - probability)


def _scale_odds(probability: float, factor: float) -> float:
    """Return the probability whose odds are `factor` times those of the given one."""
    return probability * factor / (probability * factor + 1 - probability)
