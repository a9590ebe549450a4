"""The calibration errors that the monitor tests a classifier for, each with its likelihood ratios.

The monitor's sequential test (detector.py) averages the likelihood ratios of many alternative
hypotheses. Each alternative is one error beyond the tolerances, which are the largest errors that
the user accepts. Its null hypothesis is the largest tolerated error in the same direction. There
are two kinds, both in terms of the log odds (see shifts.py):

- A shift: all the probabilities are too high, or all are too low.
- A slope: the probabilities are too extreme, or not extreme enough.

Each alternative has a prior weight, and the weights sum to 1. The sizes and weights below are only
tuning choices: they affect how soon each error is detected, but not the false-alarm rate.

Every alternative is about `Outcomes`: each row's predicted probability of an event, and whether it
occurred. The `checkpoints` are the rows after which the test is evaluated.
"""

from collections.abc import Iterator, Sequence

from calmix._audit.findings import Direction, Kind
from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._audit.monitor.clusters import Clustering
from calmix._audit.monitor.detector import Alternative, ErrorType
from calmix._audit.monitor.outcomes import Outcomes
from calmix._audit.monitor.shifts import (
    SHIFT_SIGNS,
    SHIFT_SIZES,
    ShiftSize,
    tolerated_shift,
)
from calmix._audit.search.class_sums import binary_class
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import BinaryForecasts, Probabilities, TopLabels
from calmix._utils.arrays import Array

# Each class of a multiclass model is tested for fewer sizes, since classes may be very many.
_PER_CLASS_SHIFT_SIZES = (ShiftSize(0.15, weight=0.5), ShiftSize(0.6, weight=0.5))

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


def classifier_alternatives(
    rows: TopLabels, checkpoints: Checkpoints, clustering: Clustering | None, tolerances: Tolerances
) -> Iterator[Alternative]:
    """Yield the alternatives for a classifier's labelled rows, which are in order of time.

    A binary classifier is tested on the positive class's probability. Any other is tested on its
    confidence in the predicted class, and also on each class's probability if it gives them all.
    """
    positive = binary_class(rows)  # None unless there are probabilities for exactly two classes
    tests_each_class = positive is None and isinstance(rows, Probabilities)
    # For None, the event is that the predicted class is right.
    outcomes = Outcomes(rows.events(positive), checkpoints, clustering)
    shift_weight = 1 - _SLOPE_WEIGHT
    if tests_each_class:
        shift_weight -= _PER_CLASS_WEIGHT
    yield from _shift_alternatives(outcomes, positive, shift_weight, SHIFT_SIZES, tolerances)
    yield from _slope_alternatives(outcomes, positive, checkpoints, tolerances)
    del outcomes  # Its arrays are as long as the log.
    if tests_each_class:
        class_weight = _PER_CLASS_WEIGHT / len(rows.classes)
        for index in range(len(rows.classes)):
            yield from _shift_alternatives(
                Outcomes(rows.events(index), checkpoints, clustering),
                index,
                class_weight,
                _PER_CLASS_SHIFT_SIZES,
                tolerances,
            )


def _shift_alternatives(
    outcomes: Outcomes,
    class_index: int | None,
    total_weight: float,
    sizes: Sequence[ShiftSize],
    tolerances: Tolerances,
) -> Iterator[Alternative]:
    """Yield the alternatives that all rows' log odds are too high, or too low, by each size.

    Args:
        outcomes: The predicted probabilities, and the outcomes.
        class_index: The class whose probability is tested, or None for the confidence.
        total_weight: The weight that these alternatives share.
        sizes: How far the error exceeds the tolerances.
        tolerances: The largest errors that raise no alarm.
    """
    kind = Kind.CONFIDENCE if class_index is None else Kind.CLASS_RATE
    for direction, sign in SHIFT_SIGNS.items():
        error_type = ErrorType(kind, direction, class_index)
        null_shift = tolerated_shift(outcomes.forecasts.probability, sign, tolerances)
        for size in sizes:
            shift = null_shift + sign * size.extra_shift
            log_ratios = outcomes.log_ratios(shift, null_shift)
            yield Alternative(error_type, total_weight * size.weight / len(SHIFT_SIGNS), log_ratios)


def _slope_alternatives(
    outcomes: Outcomes,
    class_index: int | None,
    checkpoints: Checkpoints,
    tolerances: Tolerances,
) -> Iterator[Alternative]:
    """Yield the alternatives that the true log odds are centre + slope × (predicted − centre).

    That is a shift of (slope − 1) × (predicted − centre), which differs from row to row.
    """
    forecasts = outcomes.forecasts
    centred_log_odds = _centred_log_odds(forecasts, checkpoints)
    lowest_tolerated = tolerated_shift(forecasts.probability, sign=-1, tolerances=tolerances)
    highest_tolerated = tolerated_shift(forecasts.probability, sign=1, tolerances=tolerances)
    for slope in _SLOPES:
        shift = ((slope - 1) * centred_log_odds).clip(-_MAX_SLOPE_SHIFT, _MAX_SLOPE_SHIFT)
        # The null is the same shift, cut back to what is tolerated. Where the shift is tolerated
        # anyway, the two hypotheses agree, and the row gives no evidence.
        null_shift = shift.clip(lowest_tolerated, highest_tolerated)
        log_ratios = outcomes.log_ratios(shift, null_shift)
        direction = Direction.TOO_MODERATE if slope > 1 else Direction.TOO_EXTREME
        error_type = ErrorType(Kind.CLASS_CURVE, direction, class_index)
        yield Alternative(error_type, _SLOPE_WEIGHT / len(_SLOPES), log_ratios)


def _centred_log_odds(forecasts: BinaryForecasts, checkpoints: Checkpoints) -> Array:
    """Return each row's log odds, minus their mean over the rows that had arrived by then.

    The mean is weighted by p (1 − p). A change of slope about that centre leaves the expected
    number of events nearly as it is, so a wrong slope is not confused with a shift. It is a running
    mean so that the test never looks ahead.
    """
    from scipy.special import logit

    probability = forecasts.probability
    log_odds = logit(probability).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    variance = forecasts.weigh(probability * (1 - probability) + 1e-9)  # Its sum is a divisor.
    # Each checkpoint has its own mean, which centres the rows that are new at that checkpoint.
    weighted_sums = checkpoints.cumulative_sums(log_odds * variance)
    centres = weighted_sums / checkpoints.cumulative_sums(variance)
    log_odds -= checkpoints.repeat_for_rows(centres.astype(log_odds.dtype))
    return log_odds
