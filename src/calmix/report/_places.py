"""Phrases that name a class or a subset of the rows, for use in a report's sentences.

An audit looks for calibration errors in three kinds of subset:

- a group, which shares one value of a column that the user named: "'f' of 'sex'";
- a segment, which the audit found by searching the features: "'age' is at least 60";
- a range of the predictions: "from 10.0% to 25.0%".
"""

from collections.abc import Sequence

import numpy as np

from calmix._audit.findings import (
    Axis,
    Condition,
    Finding,
    Group,
    LevelCondition,
    OpenQuestion,
    PredictionRange,
    Quantity,
    RangeCondition,
)
from calmix._data.covariates import SECONDS_PER_DAY
from calmix._utils.messages import quote
from calmix.report._format import format_number, format_percent

_AXIS_NAMES = {Axis.MEAN: "predictions", Axis.STD: "predicted standard deviations"}
# The name of a range that holds this percentage of the rows.
_PERCENT_NAMES = {10: "decile", 20: "quintile", 50: "half"}

# A condition's numbers get thousands separators from this size on, so that a year gets none.
_MIN_SEPARATED = 10_000


def class_title(name: str | None) -> str:
    """Return a class's name for a sentence. A bare code, such as 1, reads "outcome 1"."""
    text = str(name)
    is_code = (text.isascii() and text.isdigit()) or text.lower() in ("true", "false")
    return f"outcome {text}" if is_code else quote(text)


def group_title(group: Group) -> str:
    """Return the words that follow "the group", such as "'f' of 'sex'"."""
    value = quote(group.value) if group.value else "with no value"
    # A column that is itself called "group" would read "the group 'f' of 'group'".
    return value if group.column == "group" else f"{value} of {quote(group.column)}"


def describe_segment(conditions: Sequence[Condition]) -> str:
    """Return a clause such as "'age' is at least 60 and 'sex' is 'f'"."""
    return " and ".join(map(_condition_words, conditions))


def condition_ends(condition: RangeCondition) -> list[float | str | None]:
    """Return a condition's two ends, with dates as ISO text. An open end is None."""
    ends = [condition.low, condition.high]
    return [_date(end) if condition.is_date and end is not None else end for end in ends]


def _date(days_since_1970: float) -> str:
    """Return an ISO date, with the time of day only if it is not midnight."""
    timestamp = np.datetime64(round(days_since_1970 * SECONDS_PER_DAY), "s")
    return str(timestamp).removesuffix("T00:00:00")


def _condition_words(condition: Condition) -> str:
    """Return a clause such as "'age' is at least 60", for one condition of a segment."""
    column = quote(condition.column)
    if isinstance(condition, LevelCondition):
        return f"{column} is {quote(condition.level) if condition.level else 'missing'}"
    low, high = map(_format_bound, condition_ends(condition))
    if condition.low is None and condition.high is None:
        return f"{column} is not missing"
    if condition.low is None:
        return f"{column} is at most {high}"
    if condition.high is None:
        return f"{column} is at least {low}"
    if condition.low == condition.high:
        return f"{column} is {low}"
    return f"{column} is from {low} to {high}"


def _format_bound(end: float | str | None) -> str | None:
    """Format one end of a condition's range. A date's text and None are returned unchanged."""
    if not isinstance(end, float):
        return end
    return f"{end:,.15g}" if abs(end) >= _MIN_SEPARATED else f"{end:.15g}"


def describe_probability_range(prediction_range: PredictionRange) -> str:
    """Return the words after "predictions", such as "from 10.0% to 25.0%" or "up to 10.0%"."""
    low = format_percent(prediction_range.low)
    high = format_percent(prediction_range.high)
    if low == high:
        return f"of {low}"
    has_rows_below = prediction_range.fraction_below != 0
    has_rows_above = prediction_range.fraction_above != 0
    if not has_rows_below:
        return f"up to {high}"
    return f"from {low} to {high}" if has_rows_above else f"of {low} or more"


def describe_regression_range(prediction_range: PredictionRange) -> str:
    """Return a phrase such as "in the top decile of predictions (8.000 to 9.500)"."""
    sorted_by = _AXIS_NAMES[prediction_range.axis]
    low = format_number(prediction_range.low)
    high = format_number(prediction_range.high)
    ends = low if low == high else f"{low} to {high}"
    percent_of_rows = round(100 * prediction_range.fraction)
    has_rows_below = prediction_range.fraction_below != 0
    has_rows_above = prediction_range.fraction_above != 0
    if (has_rows_below and has_rows_above) or percent_of_rows == 0:
        return f"for {sorted_by} of {ends}"
    side = "top" if has_rows_below else "bottom"
    quantile = _PERCENT_NAMES.get(percent_of_rows, f"{percent_of_rows}%")
    return f"in the {side} {quantile} of {sorted_by} ({ends})"


def name_probabilities(error: Finding | OpenQuestion) -> str:
    """Name the probabilities that an error is in, such as "predicted risks of 'cat'"."""
    is_slope_of_class = error.quantity is Quantity.SLOPE and error.class_name is not None
    if error.quantity is Quantity.CLASS_PROBABILITY or is_slope_of_class:
        return f"predicted risks of {class_title(error.class_name)}"
    if error.quantity is Quantity.CLASS_CONFIDENCE:
        return f"confidences in {class_title(error.class_name)}"
    return "confidences"
