"""Sequential change detection: the evidence that a deployed model has become miscalibrated.

An ordinary test that is repeated as a log of predictions grows would sooner or later raise a false
alarm. This one, an e-detector (Shin, Ramdas and Rinaldo 2022), may be repeated without limit.

The null hypothesis is that the model's calibration error is tolerably small. An alternative is one
particular error that is larger. If alternative a holds from row s on, the likelihood ratio of the
first t rows is the product of the ratios of rows s to t. Neither a nor the change point s is known,
so the evidence averages over both:

    evidence(t) = Σ_a weight(a) Σ_s prior(s) Π_{i = s..t} ratio(a, i)

Under the null hypothesis, each ratio has a conditional expectation of at most 1. By Ville's
inequality, the chance that the evidence ever reaches 20 is then at most 1/20.

sequential.py calls `detect` with the alternatives for a classifier or a regression. To save time,
the evidence is computed only at some values of t, the checkpoints.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calmix._audit.findings import Direction, Kind
from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._utils.arrays import Array

# The evidence at which the monitor raises an alarm, for a false-alarm rate of at most 5%.
ALARM_THRESHOLD = 20.0

# The prior probability that an error is there from the first row. Any prior of the change point
# keeps the false-alarm rate, so this and the next constant affect only how soon an error is found.
_PRIOR_OF_FIRST_ROW = 0.1

# The prior probability that the change comes at any time after row s is
# (1 − _PRIOR_OF_FIRST_ROW) / √(1 + s / _PRIOR_SCALE_ROWS). This falls slowly, so that a late change
# needs little more evidence than an early one.
_PRIOR_SCALE_ROWS = 10_000


@dataclass(frozen=True)
class ErrorType:
    """A kind and direction of miscalibration, such as "class 1's probability is too low".

    Attributes:
        kind: What is miscalibrated, such as a classifier's confidence or an interval's coverage.
        direction: The way in which it is wrong, such as too high or too narrow.
        class_index: The class whose probability is wrong, if the error concerns one class.
    """

    kind: Kind
    direction: Direction
    class_index: int | None = None


@dataclass(frozen=True)
class Alternative:
    """An alternative hypothesis: that the model has an error of one type and one size.

    Attributes:
        error_type: The type of the error.
        weight: The alternative's prior probability. The weights of all alternatives sum to 1.
        log_ratios: Each row's log likelihood ratio of this alternative against the null hypothesis.
    """

    error_type: ErrorType
    weight: float
    log_ratios: Array


@dataclass(frozen=True)
class Detection:
    """The evidence over time, and the error that best explains all the rows.

    Attributes:
        log_evidence: The logarithm of the evidence at each checkpoint.
        error_type: The type of the alternative that contributes most to the final evidence.
        change_point: The row at which that error probably began: the median of its posterior.
    """

    log_evidence: Array
    error_type: ErrorType
    change_point: int


def detect(alternatives: Iterable[Alternative], checkpoints: Checkpoints) -> Detection:
    """Compute the evidence of the formula above, in logarithms.

    Args:
        alternatives: The errors to test for. There must be at least one.
        checkpoints: The values of t at which the evidence is computed.
    """
    # A change is assumed to occur at the first row, or just after a checkpoint.
    change_points = checkpoints.first_new_rows
    log_prior = _log_prior(change_points)

    log_evidence = np.full(len(checkpoints), -np.inf)
    largest_log_contribution = -np.inf
    for alternative in alternatives:
        # Let L(t) be the product of the ratios of rows 1 to t. The product from s to t is then
        # L(t) / L(s − 1), so the sum over s is L(t) × Σ_s prior(s) / L(s − 1). That last sum is a
        # running sum, which serves every t at once.
        log_product = checkpoints.cumulative_sums(alternative.log_ratios)
        log_product_before_change = np.append(0, log_product[:-1])
        log_running_sum = np.logaddexp.accumulate(log_prior - log_product_before_change)
        log_contribution = np.log(alternative.weight) + log_product + log_running_sum
        log_evidence = np.logaddexp(log_evidence, log_contribution)

        if log_contribution[-1] > largest_log_contribution:
            largest_log_contribution = log_contribution[-1]
            error_type = alternative.error_type
            change_point = _posterior_median(change_points, log_running_sum)
    return Detection(log_evidence, error_type, change_point)


def _log_prior(change_points: Array) -> Array:
    """Return the logarithm of the prior probability of each change point.

    It does not depend on the length of the log, so later rows cannot alter an earlier alarm.
    """
    prob_of_later_change = (1 - _PRIOR_OF_FIRST_ROW) / np.sqrt(
        1 + change_points / _PRIOR_SCALE_ROWS
    )
    # The probability of a change at s is the amount by which that of a later change falls at s.
    prior = -np.diff(prob_of_later_change, prepend=1)
    return np.log(prior)


def _posterior_median(change_points: Array, log_running_sum: Array) -> int:
    """Return the change point at which the running sum reaches half of its total.

    Each term of that sum is proportional to one change point's posterior probability.
    """
    log_half_total = log_running_sum[-1] - np.log(2)
    return int(change_points[np.searchsorted(log_running_sum, log_half_total)])
