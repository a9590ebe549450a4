"""Catch scores that were given as the wrong kind, such as probabilities passed as logits.

Such a mistake would not fail by itself: a softmax of probabilities gives valid but wrong results.
So a classifier's scores pass through `check_score_kind` before they are converted.
"""

import numpy as np

from calmix._io.predictions.logprobs import MAX_LOGPROB, check_not_logprobs
from calmix._io.predictions.roles import Expected
from calmix._io.predictions.scores import Scores
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix._utils.mistaken_logits import check_not_probabilities
from calmix._utils.notes import Doubt, warn_of_doubt

# The constants of `check_log_odds` are rules of thumb.
# How many standard errors make a sign in the labels clear by itself, and worth a warning.
_CLEAR_Z_SCORE = 3
_POSSIBLE_Z_SCORE = 2
# Negative log-odds seldom end just short of 0, above this value, as log-probabilities do.
_MIN_SURE_SCORE = np.log(0.9)
# Below this value, log-odds and a log-probability mean nearly the same: 0.2 and 0.25.
_MIN_TELLING_SCORE = np.log(0.25)
# A sure model's log-probabilities crowd into this range below 0...
_NEAR_ZERO = 0.01
# ...in at least this fraction of the rows, with at least this many distinct values.
_MIN_NEAR_ZERO_FRACTION = 0.1
_MIN_NEAR_ZERO_VALUES = 10


def check_score_kind(scores: Scores, expected: Expected) -> None:
    """Raise an error if the values contradict the kind of scores that they were given as.

    Args:
        scores: The values, with their kind as `role`: "probs", "logits" or "logprobs".
        expected: Its `classes` are set if earlier rows, such as a saved calibrator's, fixed them.
    """
    if scores.role == "probs":
        file_columns = scores.columns if scores.is_from_source else ()
        check_not_logprobs(scores.values, file_columns)
    elif scores.role == "logits":
        check_not_probabilities(scores.values, _remedy_for_probabilities(scores, expected))


def check_log_odds(scores: Scores, is_event: Array, is_labelled: Array) -> None:
    """Raise an error if one class's logits are clearly log-probabilities, or warn if they may be.

    No value of either need be above 0: the log-odds of a rare event are all negative. But such
    log-odds give no probability above a half, and log-probabilities near 0 mean near certainty.

    Args:
        scores: The logits: one column, or in a multi-label task a column for each label.
        is_event: Whether the class of each score occurred.
        is_labelled: Whether that is known.
    """
    if scores.values.max() > MAX_LOGPROB:
        return
    values = scores.values[is_labelled].astype(float)
    is_event = is_event[is_labelled]
    logprobs = option("logprobs")
    if scores.is_from_source:
        logprobs = option("logprobs", ",".join(scores.columns))
    observation = (
        "The logits look like log-probabilities. None is above 0, so as log-odds they give no "
        "probability above 50%."
    )
    advice = f"If they are log-probabilities, pass {logprobs} in place of {option('logits')}."
    fit_better = _fit_better_as_logprobs(values, is_event)
    reach_certainty = fit_better and values.max() > _MIN_SURE_SCORE
    if (
        reach_certainty
        or _crowd_below_zero(values)
        or _exceeds_half(is_event[values > np.log(0.5)])
    ):
        raise CalmixError(
            f"{observation} {advice} If they are log-odds x, pass 1 / (1 + exp(-x)) with "
            f"{option('probs')}."
        )
    if fit_better:
        warn_of_doubt(Doubt(observation, advice))


def _crowd_below_zero(values: Array) -> bool:
    """Return whether many values lie just below 0, though others are far from it."""
    near_zero = values[values > -_NEAR_ZERO]
    if len(np.unique(near_zero)) < _MIN_NEAR_ZERO_VALUES:
        return False
    is_crowded = len(near_zero) >= _MIN_NEAR_ZERO_FRACTION * len(values)
    return bool(is_crowded and values.min() < _MIN_TELLING_SCORE)


def _exceeds_half(is_event: Array) -> bool:
    """Return whether the event clearly occurs in over half of these rows, by a sign test."""
    return bool(2 * is_event.sum() - len(is_event) > _CLEAR_Z_SCORE * np.sqrt(len(is_event)))


def _fit_better_as_logprobs(values: Array, is_event: Array) -> bool:
    """Return whether that reading has a lower Brier score, where the readings differ."""
    is_telling = values > _MIN_TELLING_SCORE
    as_logprobs = np.exp(values[is_telling])
    as_log_odds = as_logprobs / (1 + as_logprobs)
    outcomes = is_event[is_telling]
    gains = (outcomes - as_log_odds) ** 2 - (outcomes - as_logprobs) ** 2
    return bool(gains.sum() > _POSSIBLE_Z_SCORE * np.linalg.norm(gains))


def _remedy_for_probabilities(scores: Scores, expected: Expected) -> str:
    if expected.classes and not scores.columns:  # a bare array for a calibrator fitted on logits
        return "Pass logits, as before, or give probabilities in columns named p_<class>."
    return f"Pass probabilities with {option('probs')}, in place of {option('logits')}."
