"""Convert log-probabilities, as a language model gives them, to probabilities.

Such a model spreads its probability over all tokens, so the classes, such as the answers A to D,
sum to less than 1. Each row is therefore renormalised, as if the answer had to be a class.

An API lists only the k most likely tokens, so a class may be *unlisted*: its value is NaN. It is no
more likely than the least likely listed class, and all unlisted classes together have at most the
probability that is left over. Each gets half of the most that these two bounds allow. For example,
the probabilities (0.7, 0.2, NaN, NaN) become (0.7, 0.2, 0.025, 0.025), and are then divided by
their sum.

A row's result depends on no other row, so it is the same in a batch of any size.
"""

from collections.abc import Sequence

import numpy as np

from calmix._utils.arrays import Array, RowError, check_elements
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option
from calmix._utils.scores import softmax

# Some APIs write this in place of the log-probability of an unlisted token.
_UNLISTED_MARKER = -9999
# A log-probability may exceed 0 by this much, through rounding in float32.
MAX_LOGPROB = 1e-5
# The least probability that counts as left over. A very sure answer is often rounded to exactly 1.
_MIN_LEFTOVER = 1e-6
# How many rows `check_not_logprobs` looks at first. They nearly always spare it a full pass.
_FIRST_ROWS = 50


def class_probabilities(logprobs: Array) -> Array:
    """Return probabilities (n, K) from log-probabilities (n, K), or (n,) for class 1 of two."""
    if logprobs.ndim == 1:
        event = _checked_events(logprobs)
        # Unlike 1 - exp(x), this keeps the other class's probability when it is tiny.
        return np.column_stack([np.abs(np.expm1(event)), np.exp(event)])

    _check_at_most_zero(logprobs)
    is_unlisted = np.isnan(logprobs) | (logprobs == _UNLISTED_MARKER)
    listed = np.where(is_unlisted, -np.inf, logprobs).astype(float, copy=False)
    has_listed_class = (listed > -np.inf).any(axis=1)
    if not has_listed_class.all():
        remedy = "Predict the row again, or remove it."
        raise RowError("No class has a log-probability", int(has_listed_class.argmin()), remedy)
    if is_unlisted.any():
        fill = _unlisted_logprob(listed, is_unlisted.sum(axis=1))
        return softmax(np.where(is_unlisted, fill[:, None], listed))
    return softmax(listed)


def event_probabilities(logprobs: Array) -> Array:
    """Return the probabilities of separate events, such as the labels of a multi-label task."""
    return np.exp(_checked_events(logprobs))


def check_not_logprobs(probs: Array, columns: Sequence[str]) -> None:
    """Raise an error if scores that were given as probabilities are negative, and none above 0.

    `columns` are their names in a file, and are empty if the caller passed the values.
    """
    # Any positive value rules out log-probabilities. The first rows are tried alone for speed.
    if (probs[:_FIRST_ROWS] > MAX_LOGPROB).any() or (probs > MAX_LOGPROB).any():
        return
    if not (probs < 0).any():
        return
    problem = "The probabilities are negative, and a probability lies between 0 and 1."
    if not columns:
        raise CalmixError(
            f"{problem} Pass log-probabilities with {option('logprobs')}, and log-odds with "
            f"{option('logits')}."
        )
    names = ",".join(columns)
    raise Ambiguous(
        problem,
        {
            "If they are log-probabilities, as a language model gives": {
                "probs": None,
                "logprobs": names,
            },
            "If they are log-odds": {"probs": None, "logits": names},
        },
    )


def _unlisted_logprob(listed: Array, n_unlisted: Array) -> Array:
    """Return the log-probability for each row's unlisted classes, which are -inf in `listed`."""
    least_likely = listed.min(axis=1, where=listed > -np.inf, initial=0)
    leftover = np.maximum(1 - np.exp(listed).sum(axis=1), _MIN_LEFTOVER)
    log_equal_part = np.log(leftover / np.maximum(n_unlisted, 1))
    log_upper_bound = np.minimum(least_likely, log_equal_part)
    return log_upper_bound - np.log(2)  # half of the bound


def _checked_events(logprobs: Array) -> Array:
    """Check log-probabilities that are not normalised together, and return them as float64."""
    _check_at_most_zero(logprobs)
    # With no other class beside it, an empty cell may just as well be a request that failed.
    is_empty = np.isnan(logprobs).reshape(len(logprobs), -1).any(axis=1)
    if is_empty.any():
        remedy = (
            f"If the model did not list this option, write {_UNLISTED_MARKER}. Otherwise predict "
            "the row again, or remove it."
        )
        raise RowError("A log-probability is missing", int(is_empty.argmax()), remedy)
    capped = np.minimum(logprobs, 0, dtype=float)
    return np.where(logprobs == _UNLISTED_MARKER, np.log(_MIN_LEFTOVER), capped)


def _check_at_most_zero(logprobs: Array) -> None:
    remedy = (
        f"Log-probabilities are at most 0. Pass probabilities with {option('probs')}, and logits "
        f"with {option('logits')}."
    )
    # The negated comparison lets NaN pass, since it marks an unlisted class.
    check_elements(~(logprobs > MAX_LOGPROB), logprobs, "A log-probability", remedy)
