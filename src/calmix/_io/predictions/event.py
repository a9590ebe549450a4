"""Decide which of two labels means the event, such as death, in time-to-event data.

Each row is followed for some time, its *follow-up*. That ends either with the event or without it,
and in the latter case the row is *censored*. A wrong choice of label inverts every result. So the
event is taken only from these, in order:

1. The user's option `positive`.
2. The classes' names: "yes" or 1 is the event, and "censored" or "alive" is not.
3. The class of a *lone* column: a single column of scores for one of two classes, as in p_relapse.

The values never choose the event, but an error is raised if they contradict the choice.

`check_event_labels` runs first, on the raw columns, and refuses labels that are blank or ambiguous.
`event_class` makes the choice later, when the scores have been paired with the classes.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from calmix._data.predictions import Probabilities
from calmix._io.columns.id_names import split_words
from calmix._io.predictions.columns import PredictionColumns
from calmix._io.predictions.evidence import are_higher_in
from calmix._io.predictions.labels import as_categorical
from calmix._io.predictions.scores import Scores
from calmix._utils.arrays import Array, ArrayLike, RowError, as_array, as_floats
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, plural, quote, quote_all
from calmix._utils.text import Categorical, binary_class_pair, to_text

# The names in these tables are in the form that `_letters` returns.
# Classes, or label columns, that mean that the event did not occur.
_NO_EVENT_NAMES = frozenset(
    {"censored", "censor", "censoring", "cens", "cnsr", "iscensored", "rightcensored"}
    | {"alive", "isalive", "living", "survived", "survivor", "none", "noevent", "nonevent"}
    | {"eventfree", "diseasefree", "progressionfree", "recurrencefree", "relapsefree"}
)
# Classes that are the event in some studies and its absence in others, as a repayment is.
_UNCLEAR_CLASSES = frozenset(
    {"active", "current", "good", "healthy", "remission", "retained", "stay", "stayed"}
    | {"paid", "fullypaid", "paidoff", "repaid", "nodefault", "nondefault", "norecurrence"}
)
# A word in the name of a column that flags censoring, as in OS_CNSR, pfs_censored or DFSCENS.
# CDISC's CNSR is 1 if censored, but R's GBSG2 has a column `cens` that is 1 for an event. So the
# name never says which value is the event. It only shows that the user must be asked.
_CENSORING_WORD = re.compile(r"censor|cnsr|cens$")


def _letters(name: str) -> str:
    """Return a name in lower case, without its spaces, digits and punctuation."""
    return "".join(filter(str.isalpha, name.casefold()))


def names_censoring(column: str) -> bool:
    """Return whether a column is named like a flag of censoring."""
    return any(map(_CENSORING_WORD.search, split_words(column)))


def _may_flag_no_event(column: str) -> bool:
    """Return whether 1 may mean no event in a label column, such as OS_CNSR or alive_at_5y."""
    words = split_words(column)
    pairs = [first + second for first, second in pairwise(words)]  # as in "event_free"
    names = {_letters(column), *words, *pairs}
    return names_censoring(column) or not _NO_EVENT_NAMES.isdisjoint(names)


def check_event_labels(columns: PredictionColumns) -> PredictionColumns:
    """Check the labels of rows with a follow-up, and return the columns.

    A single column of scores is later taken for the probability of the label 1. Under a name such
    as "censored", the event may be 0 instead. The returned scores then name the event as their
    class (`inferred_class`).
    """
    scores = columns.scores  # the probabilities, the logits or the log-probabilities
    if scores is None or columns.label is None or columns.multilabel:
        return columns
    labels = categorical_labels(columns.label, n_rows=len(scores.values))
    if columns.follow_up is not None:  # A baseline model's rows come without the times.
        _check_followed_rows_are_labelled(labels, as_array(columns.follow_up, "follow_up"))

    if not _may_flag_no_event(scores.label_name):
        return columns
    # The label column has a name such as "censored" or "alive". Labels such as "alive" and "dead"
    # still speak for themselves, but with 0 and 1 the user must name the event.
    if find_no_event(labels.levels) is not None:
        return columns
    if columns.positive is None:
        raise _unclear_event(
            f"In a column named {quote(scores.label_name)}, either label could mean the event.",
            binary_class_pair(labels.levels) or labels.levels[:2],
        )
    if scores.inferred_class or not _is_risk_by_name(scores):
        return columns
    risk = replace(scores, inferred_class=to_text(columns.positive))
    changes: dict[str, Any] = {scores.role: risk}  # The role is "probs", "logits" or "logprobs".
    return replace(columns, **changes)


def categorical_labels(labels: ArrayLike, n_rows: int) -> Categorical:
    """Return the distinct labels as texts (`levels`), and each row's index into them (`codes`)."""
    if isinstance(labels, Categorical):
        return labels
    array = as_array(labels, "y")
    if array.dtype == bool:
        array = array.astype(int)
    return as_categorical(array, "y", n_rows)


def _is_risk_by_name(scores: Scores) -> bool:
    """Return whether the columns' names show that the scores are the event's risk.

    No model predicts censoring, so beside a label column named "censored" they must be the risk.
    Beside "alive" they may be the chance of surviving, unless their own column is named "risk".
    """
    is_named_risk = [_letters(column) for column in scores.columns] == ["risk"]
    return names_censoring(scores.label_name) or is_named_risk


def _check_followed_rows_are_labelled(labels: Categorical, times: Array) -> None:
    """Raise an error for blank labels, since leaving out censored rows would overstate the risk."""
    # The code of a missing label, -1, selects the last entry.
    is_blank_by_code = np.array([*(level == "" for level in labels.levels), True])
    is_blank = is_blank_by_code[labels.codes]
    # Times of the wrong shape, dates and timedeltas get their own error later.
    are_times_invalid = times.shape != is_blank.shape or times.dtype.kind in "mM"
    if not is_blank.any() or are_times_invalid:
        return
    is_blank &= as_floats(times, "follow_up") > 0
    if is_blank.any():
        raise RowError(
            f"The label is missing in {plural(int(is_blank.sum()), 'row')} with a follow-up time, "
            "first",
            int(is_blank.argmax()),
            "If such a row is censored, give it the label that means no event, such as 0: leaving "
            "it out would overstate the risk. If nothing is known about it, remove it.",
        )


def event_class(predictions: Probabilities, times: Array, is_named: bool) -> int:
    """Return which of the two classes is the event.

    Args:
        predictions: The rows that have a label.
        times: How long each of them was followed.
        is_named: Whether the user named the event, which is then `predictions.positive`.
    """
    classes = predictions.classes
    no_yes = binary_class_pair(classes)  # such as ["0", "1"] or ["no", "yes"], or else None
    # `sources` names each class's column of scores, and has "" for a class without one.
    is_lone = "" in (predictions.sources or ())
    positive = predictions.positive

    # 1. The user's option.
    if is_named and positive is not None:
        event_is_no_or_zero = no_yes is not None and classes[positive] == no_yes[0]
        if is_lone and event_is_no_or_zero:  # The column may have been read as the risk of 1.
            _check_risk_is_not_reversed(predictions, positive)
        return positive

    # 2. The classes' names.
    if no_yes:
        return classes.index(no_yes[1])
    no_event = find_no_event(classes)
    if no_event is not None:
        return 1 - no_event

    # 3. The class of a lone column, which is then `positive`.
    if is_lone and positive is not None:
        is_unclear = _letters(classes[positive]) in _UNCLEAR_CLASSES
        # An event ends the follow-up, so its risk is not higher in the rows that lasted longest.
        lasted_long = times > np.median(times)
        is_contradicted = are_higher_in(predictions.probs[:, positive], lasted_long)
        if not is_unclear and not is_contradicted:
            return positive
    raise _unclear_event(
        f"Cannot tell which of {quote_all(classes)} is the event, and which means that the "
        "follow-up ended without it.",
        classes,
    )


def find_no_event(classes: Sequence[str]) -> int | None:
    """Return the position of the only class whose name means no event, if there is one."""
    means_no_event = [_letters(name) in _NO_EVENT_NAMES for name in classes]
    return means_no_event.index(True) if means_no_event.count(True) == 1 else None


def _check_risk_is_not_reversed(predictions: Probabilities, event: int) -> None:
    """Raise an error if the event's risk is significantly higher in the rows without the event."""
    if are_higher_in(predictions.probs[:, event], predictions.y != event):
        name = predictions.classes[event]
        other = predictions.classes[1 - event]
        raise CalmixError(
            f"The event is {quote(name)}, but as the scores were read, its risk is lower in the "
            f"rows that had it. Name the column p_{name} if it is the risk of the event, or "
            f"p_{other} if it is the chance of no event."
        )


def _unclear_event(problem: str, classes: Sequence[str]) -> Ambiguous:
    return Ambiguous(
        f"{problem} Name the event with {option('positive')}.",
        {f"If {quote(name)} is the event": {"positive": name} for name in classes},
    )
