"""Read the labels that mark a competing event in time-to-event data.

A *competing event*, such as death from another cause, ends the follow-up and rules the event out.
A label column then has three kinds of values: the event, censoring, and those that the user named
with the option `competing`.

The model still predicts two classes. So `set_competing_aside` first hides the competing labels, as
if they were missing, and the other two are paired with the scores by the usual rules. Once it is
known which of those is the event, `with_follow_up` gives the hidden rows the other class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calmix._io.predictions.columns import CompetingRows, PredictionColumns
from calmix._io.predictions.conventions import class_in
from calmix._io.predictions.event import categorical_labels, find_no_event
from calmix._io.predictions.labels import as_class_labels
from calmix._io.predictions.scores import Scores
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.text import (
    Categorical,
    binary_class_pair,
    clean_text,
    match_texts,
    matching_key,
    to_text,
)


def require_follow_up(columns: PredictionColumns) -> None:
    """Raise an error if competing events were named for rows that have no follow-up times."""
    if columns.competing and columns.follow_up is None:
        raise CalmixError(
            f"{option('competing')} needs {option('follow_up')} and {option('horizon')}: how long "
            "each row was followed, and the time by which the risk is predicted. If every outcome "
            "is final, label a competing event as no event instead."
        )


def set_competing_aside(columns: PredictionColumns) -> PredictionColumns:
    """Return the columns with the competing labels hidden, and their rows in `competing_rows`.

    A baseline model's rows come without the times. Their labels may lack the competing events, and
    only serve to check the order of the rows.
    """
    scores = columns.scores
    has_times = columns.follow_up is not None
    if scores is None or columns.label is None or columns.multilabel:
        return columns
    if not columns.competing and not has_times:
        return columns

    labels = categorical_labels(columns.label, n_rows=len(scores.values))
    labels = as_class_labels(labels, "y", len(scores.values))
    competing = [level for level in labels.levels if _is_among(level, columns.competing)]
    others = [level for level in labels.levels if level not in competing]
    if has_times and columns.competing:
        _check_competing_values(columns, labels.levels)
    if has_times and len(set(map(matching_key, others))) > 2:
        raise _too_many_labels(others, columns)
    if not competing:
        return columns
    _check_is_one_risk(scores, competing)

    if len(others) == 1 and not binary_class_pair(others):
        # Every follow-up ended in the event or in a competing one, so no label means censored.
        others.append(f"not {others[0]}")
    # The code of a missing label, -1, selects the last entry of these arrays.
    new_codes = [others.index(level) if level in others else -1 for level in labels.levels]
    is_competing = [level in competing for level in labels.levels]
    return replace(
        columns,
        label=Categorical(np.array([*new_codes, -1])[labels.codes], others),
        competing_rows=CompetingRows(
            mask=np.array([*is_competing, False])[labels.codes], label=" or ".join(competing)
        ),
    )


def _is_among(value: object, names: Sequence[str]) -> bool:
    """Return whether a value is one of the names, whatever its case or its spelling as a number."""
    return matching_key(clean_text(to_text(value))) in map(matching_key, names)


def _check_competing_values(columns: PredictionColumns, labels: Sequence[str]) -> None:
    """Raise an error unless each value that the user named could label a competing event."""
    for value in columns.competing:
        named = option("competing", value)
        if not _is_among(value, labels):
            raise CalmixError(
                f"{named} is not one of the labels: {quote_all(labels)}. Name each competing "
                "event's label separately, or leave the option out if no row had one."
            )
        if columns.positive is not None and _is_among(columns.positive, [value]):
            raise CalmixError(
                f"{option('positive', columns.positive)} and {named} name the same label. Name the "
                "event that the model predicts with the first, and any that rules it out with the "
                "second."
            )
        if find_no_event([value]) is not None:
            raise CalmixError(
                f"{named} names a label that means no event. Name only the events that rule out "
                "the predicted one, such as death from another cause."
            )

    others = [label for label in labels if not _is_among(label, columns.competing)]
    no_yes = binary_class_pair(others)
    is_event_hidden = no_yes is not None and _is_among(no_yes[1], columns.competing)
    if not others or (is_event_hidden and columns.positive is None):
        raise CalmixError(
            f"Of the labels {quote_all(labels)}, {option('competing')} leaves none for the event. "
            "Name only the events that rule out the predicted one."
        )


def _censored_label(labels: Sequence[str]) -> list[str]:
    """Return the label that by convention means no event, such as 0 or "alive", or else []."""
    position = find_no_event(labels)
    if position is None:
        [position] = match_texts(["0"], labels)
    return [labels[position]] if position >= 0 else []


def _check_is_one_risk(scores: Scores, competing: Sequence[str]) -> None:
    """Raise an error if the scores include the probability of a competing event."""
    if scores.class_count > 2:
        raise CalmixError(
            f"With {option('competing')}, one event's risk is judged at a time, and there are "
            f"scores for {scores.class_count} classes. Give only that event's column, with "
            f"{option(scores.role)}."
        )
    for column in scores.columns:
        named_class = class_in(column)  # "death" for p_death
        if named_class != column and _is_among(named_class, competing):
            raise CalmixError(
                f"The column {quote(column)} is named for {quote(named_class)}, which was given as "
                f"a competing event. Give the risk of the event with {option(scores.role)}, or "
                "rename this column if it holds that risk."
            )


def _too_many_labels(labels: Sequence[str], columns: PredictionColumns) -> CalmixError:
    """Return the error for labels that are not just the event and censoring."""
    besides = "Besides the competing events, there" if columns.competing else "There"
    problem = (
        f"{besides} are {len(labels):,} labels: {quote_all(labels)}. With {option('follow_up')}, "
        "one is the event and one means censored. Name all competing events, which rule the event "
        f"out as death from another cause does, with {option('competing')}."
    )
    censored = _censored_label(labels)
    if len(labels) > 3 or not censored or columns.competing:
        return CalmixError(problem)
    first, second = (label for label in labels if label not in censored)
    readings = {
        f"If {quote(event)} is the event and {quote(other)} competes with it": {
            "positive": event,
            "competing": other,
        }
        for event, other in ((first, second), (second, first))
        if columns.positive is None or _is_among(columns.positive, [event])
    }
    return Ambiguous(problem, readings)
