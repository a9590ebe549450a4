"""Decide which label means that the event ended a row's follow-up.

A wrong choice inverts every result. So the event is taken only from the option `positive`, from
class names such as "yes" or "censored", or from the class of a *lone* column: a single column of
scores for one of two classes. The values never choose the event, but an error is raised if they
contradict the choice.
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
from calmix._utils.arrays import Array, RowError, as_array, as_floats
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
    """Check the labels of rows with a follow-up, before the scores are matched to classes.

    Returns:
        The columns. If the name of the label column shows that a lone column is the event's risk,
        its `inferred_class` is set to the event, so that it is later paired with that class.
    """
    scores = columns.scores
    if scores is None or columns.label is None or columns.multilabel:
        return columns
    labels = columns.label
    if not isinstance(labels, Categorical):
        array = as_array(labels, "y")
        array = array.astype(int) if array.dtype == bool else array
        labels = as_categorical(array, "y", len(scores.values))
    if columns.follow_up is not None:  # A baseline model's rows come without the times.
        _check_followed_rows_are_labelled(labels, as_array(columns.follow_up, "follow_up"))

    # In a label column named like "censored", 0 and 1 are ambiguous, unlike "alive" and "dead".
    if not _may_flag_no_event(scores.label_name) or _find_no_event(labels.levels) is not None:
        return columns
    if columns.positive is None:
        raise _unclear_event(
            f"In a column named {quote(scores.label_name)}, either label could mean the event.",
            binary_class_pair(labels.levels) or labels.levels[:2],
        )
    # No model predicts censoring, so beside a label `censored` the scores are the event's risk.
    # Beside a label `alive` they may be the chance of surviving, unless their column is `risk`.
    is_named_risk = [_letters(column) for column in scores.columns] == ["risk"]
    scores_are_risk = names_censoring(scores.label_name) or is_named_risk
    if scores.inferred_class or not scores_are_risk:
        return columns
    changes: dict[str, Any] = {
        scores.role: replace(scores, inferred_class=to_text(columns.positive))
    }
    return replace(columns, **changes)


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
    no_yes = binary_class_pair(classes)
    is_lone = "" in (predictions.sources or ())  # A class with no column has the source "".
    positive = predictions.positive
    if is_named and positive is not None:
        if is_lone and no_yes and classes[positive] == no_yes[0]:
            _check_risk_is_not_reversed(predictions, positive)
        return positive
    if no_yes:
        return classes.index(no_yes[1])
    no_event = _find_no_event(classes)
    if no_event is not None:
        return 1 - no_event

    if is_lone and positive is not None:
        is_unclear = _letters(classes[positive]) in _UNCLEAR_CLASSES
        # An event ends the follow-up, so its risk is not higher in the rows that lasted longest.
        is_contradicted = are_higher_in(predictions.probs[:, positive], times > np.median(times))
        if not (is_unclear or is_contradicted):
            return positive
    raise _unclear_event(
        f"Cannot tell which of {quote_all(classes)} is the event, and which means that the "
        "follow-up ended without it.",
        classes,
    )


def _find_no_event(classes: Sequence[str]) -> int | None:
    """Return the position of the only class whose name means no event, if there is one."""
    means_no_event = [_letters(name) in _NO_EVENT_NAMES for name in classes]
    return means_no_event.index(True) if means_no_event.count(True) == 1 else None


def _check_risk_is_not_reversed(predictions: Probabilities, event: int) -> None:
    """Raise an error if a lone column seems to score the other class than it was taken for."""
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
