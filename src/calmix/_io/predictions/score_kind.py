"""Catch scores that were given as the wrong kind, such as probabilities passed as logits.

Such a mistake would not fail by itself: a softmax of probabilities gives valid but wrong results.
So a classifier's scores pass through `check_score_kind` before they are converted.

One mistake needs the labels to be seen, so `check_log_odds` runs later, once those are read. It is
that of passing one class's log-probability as its logit, or log-odds. A score x means exp(x) as a
log-probability, and 1 / (1 + exp(-x)) as log-odds. The two readings part as x nears 0:

    score x    as a log-probability    as log-odds
    -3         0.05                    0.05
    -1.4       0.25                    0.20
    -0.1       0.90                    0.47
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
# Evidence of this many standard errors is enough by itself for an error...
_CLEAR_Z_SCORE = 3
# ...and this many for a warning.
_POSSIBLE_Z_SCORE = 2
# The largest log-probability is usually above this. If log-odds are all negative, it seldom is.
_MIN_SURE_SCORE = np.log(0.9)
# Only scores above this tell the two readings apart.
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
        or _occur_too_often_for_log_odds(values, is_event)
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


def _occur_too_often_for_log_odds(values: Array, is_event: Array) -> bool:
    """Return whether the highest scores have an event rate that is clearly over a half.

    Log-probabilities above log(0.5) predict such a rate, and negative log-odds never do.
    """
    outcomes = is_event[values > np.log(0.5)]
    excess_events = outcomes.sum() - len(outcomes) / 2
    standard_error = np.sqrt(len(outcomes)) / 2
    return bool(excess_events > _CLEAR_Z_SCORE * standard_error)


def _fit_better_as_logprobs(values: Array, is_event: Array) -> bool:
    """Return whether that reading has a significantly lower Brier score, where the two differ."""
    is_telling = values > _MIN_TELLING_SCORE
    as_logprobs = np.exp(values[is_telling])
    as_log_odds = as_logprobs / (1 + as_logprobs)
    outcomes = is_event[is_telling]
    gains = (outcomes - as_log_odds) ** 2 - (outcomes - as_logprobs) ** 2
    standard_error = np.linalg.norm(gains)  # that of their sum, if their true mean is 0
    return bool(gains.sum() > _POSSIBLE_Z_SCORE * standard_error)


def _remedy_for_probabilities(scores: Scores, expected: Expected) -> str:
    # A saved calibrator reads an unnamed array as it was fitted, which here was on logits.
    if expected.classes and not scores.columns:
        return "Pass logits, as before, or give probabilities in columns named p_<class>."
    return f"Pass probabilities with {option('probs')}, in place of {option('logits')}."
