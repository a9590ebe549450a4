"""The sentences for a calibration error that an audit detected (a `Finding`).

`state_finding` returns a headline, and a detail that gives the numbers. For example:

    The model is overconfident, by 7.0 percentage points. The mean confidence is 90.0%, and the
    accuracy is 83.0%, a gap of 7.0 percentage points (95% CI 4.8 to 9.5): 100 mistakes were
    expected and 170 observed.

The wording depends on which `quantity` is miscalibrated, and in which rows (`place`). This file
words the errors of a classifier, which are either in its confidence (the probability of the
predicted class) or in a risk (the probability of one fixed class, the event). Those of a regression
are in `_regression_findings.py`.
"""

from dataclasses import replace

from calmix._audit.findings import (
    Comparison,
    Direction,
    EventCounts,
    Finding,
    PredictionRange,
    Quantity,
)
from calmix._audit.sample import Sample
from calmix.metrics._estimates import Interval
from calmix.report._clauses import (
    Statement,
    accuracy_clause,
    expected_and_observed,
    format_estimate,
    has_censoring,
    observed_expected_ratio,
    over_or_underconfident,
    risk_clause,
)
from calmix.report._format import (
    confidence_interval,
    format_count,
    format_percent,
    format_points,
    lower_first,
    upper_first,
)
from calmix.report._places import (
    class_title,
    describe_probability_range,
    describe_segment,
    group_title,
    name_probabilities,
)
from calmix.report._regression_findings import state_bias, state_coverage, state_ence


def state_finding(finding: Finding, sample: Sample) -> Statement:
    """Put a calibration error into words. `sample` describes the audited rows."""
    # If some outcomes are censored (unknown), the observed counts are worded as estimates.
    statement = _state_error(finding, is_censored=has_censoring(sample))
    place = finding.place
    if place.group:  # the rows with one value of a column that the user named
        where = f"In the group {group_title(place.group)}"
        detail = statement.detail
        if not place.range:  # The detail of a range already says which rows it is about.
            detail = f"In that group, {lower_first(detail)}"
        return replace(statement, where=where, detail=detail)
    if place.segment:  # the rows that meet a rule, such as "'age' is at least 60"
        return replace(statement, where=f"Where {describe_segment(place.segment)}")
    return statement


def _state_error(finding: Finding, *, is_censored: bool) -> Statement:
    """Word a finding without naming its group or segment."""
    match finding.quantity:
        case Quantity.BIAS:
            return state_bias(finding)
        case Quantity.COVERAGE:
            return state_coverage(finding)
        case Quantity.ECE:
            return _state_ece(finding)
        case Quantity.ENCE:
            return state_ence(finding)
        case Quantity.SLOPE:
            return _state_slope(finding)
    # What remains is a classifier's risk or confidence, whose wording depends on the rows.
    if finding.place.segment:
        return _state_class_segment(finding, is_censored=is_censored)
    if finding.place.range:
        return _state_class_range(finding, finding.place.range, is_censored=is_censored)
    if finding.quantity is Quantity.CONFIDENCE:
        return _state_confidence(finding, is_censored=is_censored)
    return _state_class_count(finding, is_censored=is_censored)


def _state_class_count(finding: Finding, *, is_censored: bool) -> Statement:
    """Say, for example, "the model overestimates the risk of 'fraud'"."""
    counts = _event_counts(finding.comparison)
    ratio = finding.observed_expected
    assert ratio is not None
    is_risk = finding.quantity is Quantity.CLASS_PROBABILITY
    noun = "events" if is_risk else "correct predictions"
    count_clause = expected_and_observed(counts, noun, is_censored=is_censored)
    if counts.expected > 0:  # otherwise the ratio is undefined
        count_clause += f", {observed_expected_ratio(ratio)}"
    rates = _rates_clause(finding, is_censored=is_censored)
    detail = f"{upper_first(rates)}. In all, {count_clause}."
    if finding.comparison.predicted > 0.5:
        # When the event is common, the error shows more clearly in the rows without it.
        opposite = "non-events" if is_risk else "mistakes"
        count_clause = expected_and_observed(counts.complement(), opposite, is_censored=is_censored)
        detail += f" Conversely, {count_clause}."
    return Statement(predicate=_class_error_predicate(finding), detail=detail)


def _state_confidence(finding: Finding, *, is_censored: bool) -> Statement:
    """Say, for example, "the model is overconfident, by 7.0 percentage points"."""
    comparison = finding.comparison
    correct_predictions = _event_counts(comparison)
    mistakes = correct_predictions.complement()
    count_clause = expected_and_observed(mistakes, "mistakes", is_censored=is_censored)
    # The tables give the accuracy a confidence interval of their own. The test's is narrower, as it
    # compares each row with its own confidence, so it is quoted as the interval of the gap.
    direction = 1 if finding.direction is Direction.TOO_HIGH else -1
    low, high = sorted(direction * end for end in (comparison.gap.low, comparison.gap.high))
    gap = Interval(abs(comparison.gap.value), low, high)
    detail = (
        f"The mean confidence is {format_percent(comparison.predicted)}, and the accuracy is "
        f"{format_percent(comparison.observed.value)}, a gap of {format_points(gap.value)} "
        f"percentage points {confidence_interval(gap, _format_signed_points)}: {count_clause}."
    )
    if finding.ece:
        detail += f" {_ece_sentence(finding.ece)}"
    size = f"{format_points(gap.value)} percentage points"
    return Statement(predicate=f"is {over_or_underconfident(finding)}, by {size}", detail=detail)


def _format_signed_points(gap: float) -> str:
    return f"-{format_points(gap)}" if gap < 0 else format_points(gap)


def _state_slope(finding: Finding) -> Statement:
    """Say, for example, "the model's predicted risks of 'fraud' are too extreme"."""
    slope = finding.comparison.observed
    noun = "confidences" if finding.class_name is None else "risks"
    if finding.direction is Direction.TOO_EXTREME:
        predicate = "are too extreme"
        meaning = (
            f"the {noun} are spread too widely, so that the high ones are too high compared with "
            "the low ones. This is typical of overfitting"
        )
    else:
        predicate = "are too moderate"
        meaning = (
            f"the {noun} are too close to their average, so that the high ones are too low "
            "compared with the low ones"
        )
    return Statement(
        subject=f"the model's {name_probabilities(finding)}",
        predicate=predicate,
        detail=f"The calibration slope is {format_estimate(slope)}, and should be 1: {meaning}.",
    )


def _state_ece(finding: Finding) -> Statement:
    """Word an expected calibration error (ECE), in which errors run in both directions."""
    return Statement(
        predicate="is overconfident in some predictions, and underconfident in others",
        detail=_ece_sentence(finding.comparison.observed),
    )


def _ece_sentence(ece: Interval) -> str:
    return (
        f"The expected calibration error (ECE) is {format_points(ece.value)} percentage points "
        f"{confidence_interval(ece, format_points)}."
    )


def _state_class_range(
    finding: Finding, prediction_range: PredictionRange, *, is_censored: bool
) -> Statement:
    """Say, for example, "the model's lowest predicted risks of 'fraud' are too low"."""
    has_rows_below = prediction_range.fraction_below > 0
    has_rows_above = prediction_range.fraction_above > 0
    if has_rows_below and has_rows_above:
        which = "some of the model's"
    elif has_rows_below:
        which = "the model's highest"
    else:
        which = "the model's lowest"

    counts = _event_counts(finding.comparison)
    # Count the mistakes, or a risk's rarer outcome, in which the error shows more clearly.
    if finding.quantity is not Quantity.CLASS_PROBABILITY:
        noun = "mistakes"
        shown_counts = counts.complement()
    elif finding.comparison.predicted > 0.5:
        noun = "non-events"
        shown_counts = counts.complement()
    else:
        noun = "events"
        shown_counts = counts
    count_clause = expected_and_observed(shown_counts, noun, is_censored=is_censored)
    rows = f"{format_count(counts.rows)} rows"
    if finding.place.group:
        rows += " of that group"
    return Statement(
        subject=f"{which} {name_probabilities(finding)}",
        predicate="are too high" if finding.direction is Direction.TOO_HIGH else "are too low",
        detail=(
            f"In the {rows} with predictions {describe_probability_range(prediction_range)}, "
            f"{_rates_clause(finding, is_censored=is_censored)}: {count_clause}."
        ),
    )


def _state_class_segment(finding: Finding, *, is_censored: bool) -> Statement:
    """Say, for example, "the model underestimates the risk of 'fraud'", in a segment."""
    assert finding.subset is not None
    if finding.quantity is Quantity.CONFIDENCE:
        predicate = f"is {over_or_underconfident(finding)}"
    else:
        predicate = _class_error_predicate(finding)
    rates = _rates_clause(finding, is_censored=is_censored)
    return Statement(predicate=predicate, detail=f"In those {finding.subset.rows:,} rows, {rates}.")


def _rates_clause(finding: Finding, *, is_censored: bool) -> str:
    """Return, for example, "the mean confidence is 90.0%, and the accuracy is 83.0% ..."."""
    comparison = finding.comparison
    if finding.quantity is Quantity.CLASS_PROBABILITY:
        return risk_clause(
            comparison.predicted,
            comparison.observed,
            is_censored=is_censored,
            is_widened=comparison.is_widened,
        )
    return accuracy_clause(
        comparison.predicted, comparison.observed, is_widened=comparison.is_widened
    )


def _class_error_predicate(finding: Finding) -> str:
    """Return the predicate for an error in the probability of one class."""
    name = class_title(finding.class_name)
    if finding.quantity is Quantity.CLASS_CONFIDENCE:
        return f"is {over_or_underconfident(finding)} when it predicts {name}"
    verb = "overestimates" if finding.direction is Direction.TOO_HIGH else "underestimates"
    return f"{verb} the risk of {name}"


def _event_counts(comparison: Comparison) -> EventCounts:
    """Return the expected and observed numbers of events, or of correct predictions."""
    assert comparison.counts is not None
    return comparison.counts
