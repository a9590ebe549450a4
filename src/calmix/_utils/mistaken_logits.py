"""Detect probabilities that were given as logits.

A softmax of probabilities is nearly uniform, so a calibrated model would seem very underconfident.
A few real logits can look like probabilities by chance, so a few rows are always accepted.
"""

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.scores import PROBABILITY_TOLERANCE, summed_to_one_before_rounding

# A row of real logits rarely lies from 0 to 1 and sums to 1, so this many such rows are no chance.
_MIN_PROBABILITY_ROWS = 3
# A single logit has no sum to check, and often lies from 0 to 1, so many more are needed.
_MIN_SINGLE_PROBABILITIES = 50
# An untrained network's logits may all lie near one value from 0 to 1. Probabilities either span
# this range, or are risks of a rare event, whose largest is this many times the smallest.
_MIN_PROBABILITY_RANGE = 0.25
_MIN_RISK_RATIO = 10


def check_not_probabilities(logits: Array, remedy: str) -> None:
    """Raise an error if scores that were given as logits, (n, K) or (n,), are probabilities."""
    if not look_like_probabilities(logits):
        return
    evidence = "every row lies in [0, 1]"
    if logits.ndim > 1:
        evidence += " and sums to 1"
    raise CalmixError(f"The logits look like probabilities: {evidence}. {remedy}")


def look_like_probabilities(scores: Array) -> bool:
    """Return whether scores, (n, K) or (n,), resemble probabilities too well to be logits."""
    min_rows = _MIN_SINGLE_PROBABILITIES if scores.ndim == 1 else _MIN_PROBABILITY_ROWS
    if len(scores) < min_rows:
        return False
    # The first rows rule out nearly all real logits, at almost no cost.
    if not (_in_unit_range(scores[:min_rows]) and _in_unit_range(scores)):
        return False
    if scores.ndim == 1:
        is_wide = np.ptp(scores) > _MIN_PROBABILITY_RANGE
        return bool(is_wide or scores.max() > _MIN_RISK_RATIO * scores.min())
    misses_one = abs(scores.sum(axis=1) - 1) > PROBABILITY_TOLERANCE
    return bool(summed_to_one_before_rounding(scores[misses_one]).all())


def _in_unit_range(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1 + PROBABILITY_TOLERANCE)
