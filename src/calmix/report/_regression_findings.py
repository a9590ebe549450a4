"""The sentences for the calibration errors of a regression model.

The model predicts a mean and a standard deviation for each row. An audit can find that the means
are biased, that the prediction intervals are too narrow or too wide, or that the standard
deviations are too large for some rows and too small for others.

Each function words one such `Finding` as a `Statement`: a headline, and a detail with the numbers.
The finding's `place` says which rows have the error: all of them, a range of the predictions, or a
subgroup (a `group` or a `segment`). The caller, `state_finding`, adds the name of any subgroup.
"""

import numpy as np

from calmix._audit.findings import ALL_ROWS, Direction, Finding, Place
from calmix.metrics._estimates import Interval
from calmix.report._clauses import Statement, coverage_clause, over_or_underconfident
from calmix.report._format import confidence_interval, format_number, format_percent, upper_first
from calmix.report._places import describe_regression_range


def state_bias(finding: Finding) -> Statement:
    """Say, for example, "The model's predictions are too high."."""
    bias = finding.comparison.gap
    magnitude = abs(bias.value)
    # The headline gives the direction, so flip a negative bias and its interval to positive.
    low, high = sorted(np.sign(bias.value) * np.array([bias.low, bias.high]))
    interval = confidence_interval(
        Interval(magnitude, low, high),
        lambda end: format_number(end, decimals_of=magnitude),
        is_widened=finding.comparison.is_widened,
    )
    if finding.predicted_std is None:  # The bias is standardized, and not in the target's units.
        amount = f"{format_number(magnitude)} predicted standard deviations {interval}"
    else:
        amount = (
            f"{format_number(magnitude)} {interval}, and the mean predicted standard deviation is "
            f"{format_number(finding.predicted_std)}"
        )
    direction = "high" if finding.direction is Direction.TOO_HIGH else "low"
    return Statement(
        subject="the model's predictions",
        predicate=_append_range(f"are too {direction}", finding.place),
        detail=_detail_sentence(f"the mean error (bias) is {amount}", finding.place),
    )


def state_coverage(finding: Finding) -> Statement:
    """Say, for example, "The model is overconfident: its prediction intervals are too narrow."."""
    comparison = finding.comparison
    width = "narrow" if finding.direction is Direction.TOO_NARROW else "wide"
    coverage = coverage_clause(
        level=comparison.predicted, coverage=comparison.observed, is_widened=comparison.is_widened
    )
    detail = _detail_sentence(coverage, finding.place)
    if finding.place != ALL_ROWS:
        return Statement(
            subject="the model's prediction intervals",
            predicate=_append_range(f"are too {width}", finding.place),
            detail=detail,
        )
    if finding.error_ratio is not None:
        ratio = format_number(finding.error_ratio)
        detail += f" The errors are {ratio} times as large as the model predicts."
    return Statement(
        predicate=f"is {over_or_underconfident(finding)}: its prediction intervals are too {width}",
        detail=detail,
    )


def state_ence(finding: Finding) -> Statement:
    """Word a regression's expected normalized calibration error (ENCE), which has no direction."""
    ence = finding.comparison.observed
    return Statement(
        predicate="understates its uncertainty for some rows, and overstates it for others",
        detail=(
            "The predicted standard deviation differs from the observed error by "
            f"{format_percent(ence.value)} on average {confidence_interval(ence, format_percent)}."
        ),
    )


def _append_range(predicate: str, place: Place) -> str:
    """Add any range of predictions, as in "are too high in the top decile of predictions"."""
    if place.range is None:
        return predicate
    return f"{predicate} {describe_regression_range(place.range)}"


def _detail_sentence(clause: str, place: Place) -> str:
    """Turn a clause into a sentence, which refers to the headline's range or segment, if any.

    For a group, `state_finding` adds "In that group".
    """
    if place.range or place.segment:
        return f"In those rows, {clause}."
    return f"{upper_first(clause)}."
