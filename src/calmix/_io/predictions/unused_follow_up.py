"""Notice a column that holds the length of follow-up, though the user did not name it.

A row's *follow-up* is how long it was observed, until the event or the last contact. If that column
is ignored, rows that left early (censored rows) count as having no event, and the model seems to
overstate the risk.

`resolve_roles` picks the suspects by name, with `may_be_duration`. Once the predictions have been
read, `check_unused_follow_up` examines their values. The vaguer the name, the more the outcomes
must show before a column is clearly a follow-up:

    name                    sign needed in the outcomes
    fu_days, os_months      none: the name is enough
    days, months            events come early, or there are fewer than predicted
    t, time                 events come early
    duration, tenure, ...   events come early, and there are more or fewer than predicted

A suspect is never used as the follow-up. It only leads to a warning, or to an error that asks the
user.
"""

import re
from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np

from calmix._data.predictions import Predictions, Probabilities
from calmix._io.predictions.event import names_censoring
from calmix._io.predictions.roles import Request
from calmix._io.predictions.sources import Source
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import Doubt, warn_of_doubt
from calmix._utils.text import binary_class_pair

_UNIT = "(?:day|week|month|year|yr)s"
_TIME = f"(?:time|duration|{_UNIT})"
# Whole names, without their punctuation, that can only mean a length of follow-up. These words are
# enough alone, as in fu, fu_days or time_to_event...
_FOLLOW_UP_WORD = f"(?:{_TIME}(?:of)?)?(?:followup|fu|toevent|tte){_TIME}*"
# ...and these need a word for time, as in os_months. That is overall survival, a relative of dfs,
# pfs and rfs. Alone, they could be the name of the label.
_SURVIVAL_TIME = f"(?:surv|survival|[dpr]fs|os){_TIME}+"
_FOLLOW_UP_NAME = re.compile(f"{_FOLLOW_UP_WORD}|{_SURVIVAL_TIME}")
# Parts of the name of any duration, such as a loan's term. mob is "months on book".
_DURATION_NAME = re.compile(
    rf"time|duration|tenure|follow.?up|to.?event|(?<![a-z])(t|fu|mob|{_UNIT})(?![a-z])",
    re.IGNORECASE,
)
# A sign in the outcomes is possible, or clear, if its z-score exceeds these. By chance alone, that
# happens once in 740 and once in 32,000 columns.
_POSSIBLE_Z_SCORE = 3
_CLEAR_Z_SCORE = 4
# A column of follow-up must have a valid time in this fraction of the labelled rows.
_MIN_FILLED_FRACTION = 0.9


class _Evidence(IntEnum):
    """The strength of the signs that a column is a length of follow-up."""

    NONE = auto()
    POSSIBLE = auto()
    CLEAR = auto()


def may_be_duration(column: str, source: Source) -> bool:
    """Return whether a column's name suggests a length of time."""
    return _is_named_follow_up(column, source) or bool(_DURATION_NAME.search(column))


def _is_named_follow_up(column: str, source: Source) -> bool:
    # In CDISC, the standard for clinical trials, AVAL ("analysis value") is the time if a flag of
    # censoring is beside it.
    if column.casefold() == "aval":
        return any(map(names_censoring, source.columns))
    return bool(_FOLLOW_UP_NAME.fullmatch(re.sub(r"[\W_]", "", column.casefold())))


def check_unused_follow_up(
    predictions: Predictions,
    source: Source,
    columns: Sequence[str],
    request: Request,
    only_warn: bool,
) -> None:
    """Raise an error if one of these columns is clearly a follow-up, or warn if one may be.

    Args:
        predictions: The rows, which were read with no follow-up.
        source: Their table or .npz file.
        columns: Its unused columns that are named like a duration.
        request: What the command asked for.
        only_warn: Whether a warning is enough, as in an audit, whose report shows it prominently.
    """
    if not isinstance(predictions, Probabilities) or len(predictions.classes) != 2:
        return
    # A long column of dates is slow to read, so a sample of the rows must show a number first.
    numeric_columns = [name for name in columns if np.isfinite(source.sample.numbers(name)).any()]
    evidence = {name: _weigh_evidence(predictions, name, source) for name in numeric_columns}
    column = max(evidence, key=lambda name: evidence[name], default=None)
    if column is None or evidence[column] is _Evidence.NONE:
        return

    observation = (
        f"The column {quote(column)} looks like a length of follow-up, and rows that were "
        "not followed for long count as having no event."
    )
    options = f"{option('follow_up', column)} {option('horizon', 'T')}"
    command_takes_follow_up = bool(request.study)  # All do, except the monitor.
    if command_takes_follow_up:
        advice = f"If the risk is that of the event by some time T, add {options}."
    else:
        advice = (
            "The monitor does not allow for censoring. If the risk is that of the event by some "
            f"time T, run an audit with {options} instead."
        )
    if only_warn or evidence[column] is _Evidence.POSSIBLE:
        warn_of_doubt(Doubt(observation, advice))
        return
    raise CalmixError(
        f"{observation} {advice} If the column is no follow-up, or every label is final, pass "
        f"{option('drop', column)}."
    )


def _weigh_evidence(predictions: Probabilities, name: str, source: Source) -> _Evidence:
    """Judge whether the column `name` is a follow-up that ended early in rows without the event."""
    times = source.numbers(name)
    if times.ndim > 1:  # Each cell holds a list.
        return _Evidence.NONE
    is_labelled = predictions.is_labelled()
    is_filled = is_labelled & (times >= 0) & (times < np.inf)
    n_labelled = is_labelled.sum()
    if n_labelled < 2 or is_filled.sum() < _MIN_FILLED_FRACTION * n_labelled:
        return _Evidence.NONE
    no_yes = binary_class_pair(predictions.classes)  # such as ["0", "1"], or else None
    # The event is the class that means yes, or else the one that the report will examine.
    event = predictions.classes.index(no_yes[1]) if no_yes else predictions.positive
    events = predictions.events(event)[is_filled]  # `events.y` says whether the event occurred.
    times = times[is_filled]
    is_flag = np.isin(times, (0, 1)).all()  # as in "needs a follow-up"
    # Censoring matters only if a row without the event left well before the end of the study.
    some_left_early = (times[~events.y] < times.max() / 2).any()
    if is_flag or not some_left_early:
        return _Evidence.NONE
    if _is_named_follow_up(name, source):
        return _Evidence.CLEAR
    return _evidence_from_outcomes(name, times, events.residual)


def _evidence_from_outcomes(name: str, times: Array, residuals: Array) -> _Evidence:
    """Judge a column with a vague name by the residuals: each row's outcome minus its risk.

    A loan's term is a duration too, so a vague name needs a sign in the outcomes. There are two:

    - Events come early, in the rows whose time is short, because an event ends the follow-up.
    - There are fewer events than predicted. This is weaker, as a miscalibrated model shows it too.
    """
    # Both signs are z-scores: of the residuals' covariance with the time, and of their sum.
    events_come_early = -_z_score((residuals - residuals.mean()) * (times - times.mean()))
    too_few_events = -_z_score(residuals)
    are_events_early = events_come_early > _CLEAR_Z_SCORE
    if re.fullmatch(_UNIT, name.casefold()):  # A name such as "days" is always worth a warning.
        is_clear = are_events_early or too_few_events > _CLEAR_Z_SCORE
        return _Evidence.CLEAR if is_clear else _Evidence.POSSIBLE

    if name.casefold() in ("t", "time"):
        is_clear = are_events_early
    else:
        # "duration" could be that of a visit to a website, which the event also cuts short. If the
        # model predicts the right number of events, ignoring the column has done no harm.
        is_count_wrong = abs(too_few_events) > _CLEAR_Z_SCORE
        is_clear = are_events_early and is_count_wrong
    if is_clear:
        return _Evidence.CLEAR
    is_possible = max(too_few_events, events_come_early) > _POSSIBLE_Z_SCORE
    return _Evidence.POSSIBLE if is_possible else _Evidence.NONE


def _z_score(terms: Array) -> float:
    """Return the sum in standard errors. For terms of mean 0, its standard error is √Σ term²."""
    return float(terms.sum() / (np.linalg.norm(terms) or 1))
