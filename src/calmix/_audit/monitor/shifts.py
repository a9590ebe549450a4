"""Calibration errors as shifts of the log odds, and the likelihood ratio of one shift to another.

The monitor tests predicted probabilities of yes-or-no outcomes, such as "the label is fraud" or
"the interval contains the target". It describes an error in them as

    logit(true probability) = logit(predicted probability) + shift

The null hypothesis is the largest shift that the user tolerates, and an alternative hypothesis is a
larger one. For example, if an odds ratio of 1.25 is tolerated, the null is a shift of log(1.25),
and one alternative is log(1.25) + 0.2. classifier_alternatives.py and regression_alternatives.py
build their hypotheses from these pieces. detector.py multiplies each alternative's likelihood
ratios over the rows, and their weighted average is the evidence on which an alarm is raised.
"""

from typing import NamedTuple

import numpy as np

from calmix._audit.findings import Direction
from calmix._audit.tolerances import Tolerances
from calmix._utils.arrays import Array


class ShiftSize(NamedTuple):
    """A shift of the log odds beyond the tolerated one, and its relative prior probability."""

    extra_shift: float
    weight: float


# The size of an error is unknown, so several are tested. A small shift gathers evidence slowly, but
# can detect an error that is only just too large. The values are rules of thumb. They decide how
# soon an error is found, and any weighted average of likelihood ratios keeps the false-alarm rate.
SHIFT_SIZES = (
    ShiftSize(0.07, weight=0.1),
    ShiftSize(0.2, weight=0.4),
    ShiftSize(0.5, weight=0.4),
    ShiftSize(1.2, weight=0.1),
)

# Predictions that are too high need a negative shift to reach the truth.
SHIFT_SIGNS = {Direction.TOO_HIGH: -1, Direction.TOO_LOW: 1}


def tolerated_shift(probability: Array, sign: int, tolerances: Tolerances) -> Array:
    """Return the largest shift of the log odds, upward or downward (`sign` ±1), that is tolerated.

    `tolerances.factor` limits the odds ratio, and `tolerances.gap` the change in probability. The
    stricter one applies. An infinite gap means no limit, and then one shift serves for all rows.
    """
    from scipy.special import logit

    factor_limit = np.log(tolerances.factor)
    if np.isinf(tolerances.gap):
        return np.array(sign * factor_limit, np.float32)  # avoids promoting float32 rows to float64
    # Convert the gap to a shift. Clipping keeps both logits finite. `shifted` may go nearer to 0
    # and 1 than `predicted`, or else a prediction of 1 would tolerate no shift at all.
    predicted = probability.clip(1e-6, 1 - 1e-6)
    shifted = (predicted + sign * tolerances.gap).clip(1e-7, 1 - 1e-7)
    gap_limit = np.abs(logit(shifted) - logit(predicted))
    return sign * gap_limit.clip(max=factor_limit)


def shift_log_ratios(y: Array, probability: Array, shift: Array, null_shift: Array) -> Array:
    """Return each outcome's log likelihood ratio of one shift of the log odds against another.

    A shift d turns the probability p into p eᵈ / (1 + p (eᵈ − 1)). The log likelihood of an outcome
    y, 0 or 1, is then y d − log(1 + p (eᵈ − 1)), plus a term without d that cancels in the ratio.
    """
    normalizer = np.log1p(probability * np.expm1(shift))
    null_normalizer = np.log1p(probability * np.expm1(null_shift))
    return y * (shift - null_shift) - normalizer + null_normalizer
