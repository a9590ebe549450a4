"""The calibration errors that the monitor tests for, each with its likelihood ratios.

The monitor's sequential test (detector.py) averages the likelihood ratios of many alternative
hypotheses. Each alternative is one error beyond the tolerances, which are the largest errors that
the user accepts. Its null hypothesis is the largest tolerated error in the same direction.

For a yes-or-no outcome, an error is a shift of the log odds:

    logit(true probability) = logit(predicted probability) + shift

For example, if an odds ratio of 1.25 is tolerated, one alternative is a shift of log(1.25) + 0.2,
against the null hypothesis of a shift of log(1.25).

Each alternative has a prior weight, and the weights sum to 1. While the model is within the
tolerances, each ratio has an expectation of at most 1. So does their weighted mean, which therefore
seldom grows large (Ville's inequality). The sizes and weights below are only tuning choices: they
affect how soon each error is detected, but not the false-alarm rate.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calmix._audit.findings import Direction, Kind
from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._audit.monitor.detector import Alternative, ErrorType
from calmix._audit.search.class_sums import binary_class
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import (
    BinaryForecasts,
    Gaussians,
    Predictions,
    Probabilities,
    TopLabels,
)
from calmix._utils.arrays import Array


class _ShiftSize(NamedTuple):
    """A shift of the log odds beyond the tolerated one, and the fraction of weight that it gets."""

    extra_shift: float
    weight: float


# A small shift gathers evidence slowly, but can detect an error that is only just too large.
_SHIFT_SIZES = (
    _ShiftSize(0.07, weight=0.1),
    _ShiftSize(0.2, weight=0.4),
    _ShiftSize(0.5, weight=0.4),
    _ShiftSize(1.2, weight=0.1),
)

# Each class of a multiclass model is tested for fewer sizes, since classes may be very many.
_PER_CLASS_SHIFT_SIZES = (_ShiftSize(0.15, weight=0.5), _ShiftSize(0.6, weight=0.5))

# The total weights of a classifier's alternatives on the calibration slope, and on single classes.
# Those on the confidence, or on a binary classifier's positive class, get the rest.
_SLOPE_WEIGHT = 0.15
_PER_CLASS_WEIGHT = 0.4

# The calibration slopes that are tested for. Below 1, the predictions are too extreme.
_SLOPES = (0.4, 0.7, 1.5)

# The cap on a row's absolute log odds, which are infinite for a probability of 0 or 1.
_MAX_LOG_ODDS = 14.0

# The cap on the shift that a slope gives one row, so that a few extreme rows cannot decide.
_MAX_SLOPE_SHIFT = 2.0

# The stakes λ of the bets in `_bias_alternatives`. A larger stake suits a larger bias. Capping the
# excess error at ±3 stds keeps every payoff above 0.
_BIAS_STAKES = (0.03, 0.1, 0.3)
_MAX_EXCESS_ERROR = 3.0

# The sign of the shift from the predictions to the truth, for each direction of error.
_SIGNS = {Direction.TOO_HIGH: -1, Direction.TOO_LOW: 1}


def make_alternatives(
    rows: Predictions, checkpoints: Checkpoints, tolerances: Tolerances
) -> Iterator[Alternative]:
    """Return the alternatives for a regression's or a classifier's labelled rows, in time order."""
    if isinstance(rows, Gaussians):
        return _regression_alternatives(rows, tolerances)
    assert isinstance(rows, TopLabels)
    return _classifier_alternatives(rows, checkpoints, tolerances)


def _classifier_alternatives(
    rows: TopLabels, checkpoints: Checkpoints, tolerances: Tolerances
) -> Iterator[Alternative]:
    """Yield a classifier's alternatives.

    A binary classifier is tested on the positive class's probability. Any other is tested on its
    confidence in the predicted class, and also on each class's probability if it gives them all.
    """
    positive = binary_class(rows)  # None unless there are probabilities for exactly two classes
    tests_each_class = positive is None and isinstance(rows, Probabilities)
    events = rows.events(positive)  # For None, the event is that the predicted class is right.
    weight = 1 - _SLOPE_WEIGHT - (_PER_CLASS_WEIGHT if tests_each_class else 0)
    yield from _shift_alternatives(events, positive, weight, _SHIFT_SIZES, tolerances)
    yield from _slope_alternatives(events, positive, checkpoints, tolerances)
    if tests_each_class:
        class_weight = _PER_CLASS_WEIGHT / len(rows.classes)
        for index in range(len(rows.classes)):
            yield from _shift_alternatives(
                rows.events(index), index, class_weight, _PER_CLASS_SHIFT_SIZES, tolerances
            )


def _shift_alternatives(
    events: BinaryForecasts,
    class_index: int | None,
    total_weight: float,
    sizes: Sequence[_ShiftSize],
    tolerances: Tolerances,
) -> Iterator[Alternative]:
    """Yield the alternatives that all rows' log odds are too high, or too low, by each size.

    Args:
        events: Each row's predicted `probability` of an event, and in `y` whether it occurred.
        class_index: The class whose probability is tested, or None for the confidence.
        total_weight: The weight that these alternatives share.
        sizes: How far the error exceeds the tolerances.
        tolerances: The largest errors that raise no alarm.
    """
    kind = Kind.CONFIDENCE if class_index is None else Kind.CLASS_RATE
    for direction, sign in _SIGNS.items():
        error_type = ErrorType(kind, direction, class_index)
        null_shift = _tolerated_shift(events.probability, sign, tolerances)
        for size in sizes:
            shift = null_shift + sign * size.extra_shift
            log_ratios = _log_ratios(events.y, events.probability, shift, null_shift)
            yield Alternative(error_type, total_weight * size.weight / len(_SIGNS), log_ratios)


def _slope_alternatives(
    events: BinaryForecasts,
    class_index: int | None,
    checkpoints: Checkpoints,
    tolerances: Tolerances,
) -> Iterator[Alternative]:
    """Yield the alternatives that the true log odds are centre + slope × (predicted − centre)."""
    centred_log_odds = _centred_log_odds(events.probability, checkpoints)
    lowest_tolerated = _tolerated_shift(events.probability, sign=-1, tolerances=tolerances)
    highest_tolerated = _tolerated_shift(events.probability, sign=1, tolerances=tolerances)
    for slope in _SLOPES:
        shift = ((slope - 1) * centred_log_odds).clip(-_MAX_SLOPE_SHIFT, _MAX_SLOPE_SHIFT)
        # The null is the same shift, cut back to what is tolerated. Where the shift is tolerated
        # anyway, the two hypotheses agree, and the row gives no evidence.
        null_shift = shift.clip(lowest_tolerated, highest_tolerated)
        log_ratios = _log_ratios(events.y, events.probability, shift, null_shift)
        # Predictions that are too extreme are reported as `TOO_HIGH`.
        direction = Direction.TOO_LOW if slope > 1 else Direction.TOO_HIGH
        error_type = ErrorType(Kind.CLASS_CURVE, direction, class_index)
        yield Alternative(error_type, _SLOPE_WEIGHT / len(_SLOPES), log_ratios)


def _centred_log_odds(probability: Array, checkpoints: Checkpoints) -> Array:
    """Return each row's log odds, minus their mean over the rows that had arrived by then.

    The mean is weighted by p (1 − p). A change of slope about that centre leaves the expected
    number of events nearly as it is, so a wrong slope is not confused with a shift. It is a running
    mean so that the test never looks ahead.
    """
    from scipy.special import logit

    log_odds = logit(probability).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    variance = probability * (1 - probability) + 1e-9
    weighted_sums = checkpoints.cumulative_sums(log_odds * variance)
    centres = weighted_sums / checkpoints.cumulative_sums(variance)
    log_odds -= checkpoints.repeat_for_rows(centres.astype(log_odds.dtype))
    return log_odds


def _regression_alternatives(rows: Gaussians, tolerances: Tolerances) -> Iterator[Alternative]:
    """Yield the alternatives that the intervals have the wrong coverage, or the mean is biased."""
    has_only_intervals = rows.implied  # The model then made no claim about the mean.
    # Each type of error has the same weight: two directions for the coverage, two for the bias.
    weight = 1 / 2 if has_only_intervals else 1 / 4
    for direction in _SIGNS:
        yield from _coverage_alternatives(rows, direction, weight, tolerances)
        if not has_only_intervals:
            yield from _bias_alternatives(rows, direction, weight, tolerances)


def _coverage_alternatives(
    rows: Gaussians, direction: Direction, total_weight: float, tolerances: Tolerances
) -> Iterator[Alternative]:
    """Yield the alternatives that the nominal coverage, such as 90%, is too high or too low."""
    sign = _SIGNS[direction]
    nominal_coverage = np.array(rows.level)
    tests_undercoverage = direction is Direction.TOO_HIGH
    # A target exactly on an interval's end counts in the model's favour: as covered when testing
    # for too little coverage, and as not covered when testing for too much.
    is_covered = rows.inside(ends=tests_undercoverage)
    null_shift = _tolerated_shift(nominal_coverage, sign, tolerances)
    error_type = ErrorType(Kind.COVERAGE, direction)
    for size in _SHIFT_SIZES:
        shift = null_shift + sign * size.extra_shift
        log_ratios = _log_ratios(is_covered, nominal_coverage, shift, null_shift)
        yield Alternative(error_type, total_weight * size.weight, log_ratios)


def _bias_alternatives(
    rows: Gaussians, direction: Direction, total_weight: float, tolerances: Tolerances
) -> Iterator[Alternative]:
    """Yield the alternatives that the predicted mean is too high or too low.

    The noise's distribution is unknown, so this is testing by betting. A row's *excess error* is
    its error in this direction, in stds, minus the tolerated bias. A bet on it pays 1 + λ × excess.
    If the mean excess is at most 0, so that the mean payoff is at most 1, the payoff can stand in
    for a likelihood ratio. The excess is capped, which can move its mean if the noise is skewed.
    """
    error_in_stds = _SIGNS[direction] * rows.z  # z is (target − mean) / std.
    excess_error = (error_in_stds - tolerances.bias).clip(-_MAX_EXCESS_ERROR, _MAX_EXCESS_ERROR)
    weight = total_weight / len(_BIAS_STAKES)
    for stake in _BIAS_STAKES:
        yield Alternative(ErrorType(Kind.BIAS, direction), weight, np.log1p(stake * excess_error))


def _tolerated_shift(probability: Array, sign: int, tolerances: Tolerances) -> Array:
    """Return the largest shift of the log odds, in the direction `sign`, that is tolerated.

    `tolerances.factor` limits the odds ratio, and `tolerances.gap` the change in probability.
    """
    from scipy.special import logit

    factor_limit = np.log(tolerances.factor)
    if np.isinf(tolerances.gap):
        return np.array(sign * factor_limit, np.float32)  # avoids promoting float32 rows to float64
    # Clipping keeps both logits finite.
    predicted = probability.clip(1e-6, 1 - 1e-6)
    shifted = (predicted + sign * tolerances.gap).clip(1e-7, 1 - 1e-7)
    gap_limit = np.abs(logit(shifted) - logit(predicted))
    return sign * gap_limit.clip(max=factor_limit)


def _log_ratios(y: Array, probability: Array, shift: Array, null_shift: Array) -> Array:
    """Return each outcome's log likelihood ratio of one shift of the log odds against another.

    After a shift d, an outcome's log likelihood is y d − log(1 + p (eᵈ − 1)), plus a constant.
    """
    normalizer = np.log1p(probability * np.expm1(shift))
    null_normalizer = np.log1p(probability * np.expm1(null_shift))
    return y * (shift - null_shift) - normalizer + null_normalizer
