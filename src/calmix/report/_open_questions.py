"""The wording of one calibration error that an audit could neither detect nor rule out.

Such an `OpenQuestion` arises when there are few rows. The confidence interval of the observed value
is then so wide that it includes both the predicted value and an unacceptable error. For example:

    in the group 'f' of 'sex' (80 rows), the true risk of outcome 1 could be 12.0% to 31.0%,
    against 20.0% predicted
"""

from calmix._audit.findings import Axis, OpenQuestion, PredictionRange, Quantity
from calmix._utils.messages import plural
from calmix.report._clauses import intervals_title
from calmix.report._format import format_number, format_percent, format_points
from calmix.report._places import (
    class_title,
    describe_probability_range,
    describe_regression_range,
    group_title,
    name_probabilities,
)


def describe_open_question(question: OpenQuestion) -> str:
    """Return a clause that says in which rows an error is possible, and how large it could be."""
    phrases = []
    place = question.place
    if place.group:
        n_rows = max(1, round(question.group_rows))
        phrases.append(f"in the group {group_title(place.group)} ({plural(n_rows, 'row')})")
    if place.range:
        phrases.append(_describe_range(question, place.range))
    phrases.append(_describe_possible_error(question))
    return ", ".join(phrases)


def _describe_range(question: OpenQuestion, prediction_range: PredictionRange) -> str:
    """Return a phrase such as "for predicted risks of outcome 1 around 20.0%"."""
    if prediction_range.axis is not Axis.PROBABILITY:  # a range of a regression's means or stds
        return describe_regression_range(prediction_range)
    probabilities = name_probabilities(question)
    comparison = question.comparison
    if comparison.lacks_outcomes:
        return f"for {probabilities} {describe_probability_range(prediction_range)}"
    return f"for {probabilities} around {format_percent(comparison.predicted)}"


def _describe_possible_error(question: OpenQuestion) -> str:
    """Return a clause such as "the 90% prediction intervals could contain 80.0% to 95.0% ..."."""
    comparison = question.comparison
    low = comparison.observed.low
    high = comparison.observed.high
    if question.quantity is Quantity.ECE:
        ece = format_points(high)
        return f"the expected calibration error (ECE) could be up to {ece} percentage points"
    if question.quantity is Quantity.BIAS:
        return f"the mean error (bias) could be up to {format_number(max(abs(low), abs(high)))}"
    possible_rates = f"{format_percent(low)} to {format_percent(high)}"
    if question.quantity is Quantity.COVERAGE:
        intervals = intervals_title(level=comparison.predicted)
        return f"the {intervals} could contain {possible_rates} of the true values"
    if comparison.lacks_outcomes:  # In time-to-event data, censoring can leave no known outcome.
        return "too few rows were followed to the horizon to estimate the risk"
    is_overall_accuracy = question.quantity is Quantity.CONFIDENCE and not question.place.range
    if is_overall_accuracy and not question.missing_fraction:
        # The tables give this accuracy a confidence interval of their own, so this is the gap's.
        gap = format_points(max(map(abs, comparison.gap)))
        return f"the confidence could differ from the accuracy by up to {gap} percentage points"
    return _describe_possible_class_rate(question, possible_rates)


def _describe_possible_class_rate(question: OpenQuestion, possible_rates: str) -> str:
    """Say how often a class could really occur (its risk), or how accurate the model could be."""
    if question.quantity is Quantity.CLASS_PROBABILITY:
        subject = "the true risk"
        class_phrase = f" of {class_title(question.class_name)}"
    else:
        subject = "the true accuracy"
        class_phrase = f" when the model predicts {class_title(question.class_name)}"
    if question.place.range:  # `_describe_range` has named the class and the predicted rate.
        return f"{subject} could be anywhere from {possible_rates}"
    if question.class_name is not None:
        subject += class_phrase
    predicted = format_percent(question.comparison.predicted)
    return f"{subject} could be {possible_rates}, against {predicted} predicted"
