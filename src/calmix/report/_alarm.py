"""The sentences that describe an alarm of `calmix monitor`.

The monitor reads a log of predictions in order of time, and raises an alarm once it has enough
evidence of a calibration error. An `Alarm` has two times: `since`, when the error is estimated to
have begun, and `time`, when it was detected. For example:

    Since about 2024-03-01, the model is overconfident. From 2024-03-01 on, the mean confidence is
    90.0%, and the accuracy is 83.0% (95% CI ...). The error became detectable by 2024-04-15.
"""

from calmix._audit.findings import Direction, Kind
from calmix._audit.monitor.alarm import Alarm, ErrorSize, Statistic
from calmix._audit.monitor.result import MonitorResult
from calmix._data.log import format_time
from calmix.report._clauses import accuracy_clause, coverage_clause, observed_expected_ratio
from calmix.report._format import confidence_interval, format_number, format_percent
from calmix.report._places import class_title, group_title

_MAX_NAMED_GROUPS = 5


def alarm_headline(alarm: Alarm, result: MonitorResult) -> str:
    """Return a sentence such as "Since about 2024-03-01, the model is overconfident."."""
    since = time_in_words(alarm.since, result)
    when = f"the start ({since})" if alarm.is_from_start else f"about {since}"
    where = f"in the group {group_title(alarm.group)}, " if alarm.group else ""
    return f"Since {when}, {where}the model {_alarm_predicate(alarm)}."


def _alarm_predicate(alarm: Alarm) -> str:
    """Describe the error as a phrase that completes "the model ...", such as "is biased"."""
    is_high = alarm.direction is Direction.TOO_HIGH
    if alarm.class_name is None:
        probability = "its confidence"
    else:
        probability = f"the risk of {class_title(alarm.class_name)}"
    match alarm.kind:
        case Kind.CLASS_RATE:  # A class occurs more or less often than predicted.
            return f"{'overestimates' if is_high else 'underestimates'} {probability}"
        case Kind.CLASS_CURVE:
            spread = "extreme" if alarm.direction is Direction.TOO_EXTREME else "moderate"
            return f"has the wrong calibration slope: {probability} is too {spread}"
        case Kind.BIAS:
            return f"is biased: its predictions are too {'high' if is_high else 'low'}"
        case Kind.COVERAGE:
            width = "narrow" if alarm.direction is Direction.TOO_NARROW else "wide"
            return f"is {alarm.status}: its prediction intervals are too {width}"
    return f"is {alarm.status}"  # "overconfident" or "underconfident"


def alarm_evidence(alarm: Alarm, result: MonitorResult) -> list[str]:
    """Return the sentences on how large the error is, and when it was detected."""
    since = time_in_words(alarm.since, result)
    where = " in that group" if alarm.group else ""
    sentences = [f"From {since} on{where}, {_describe_error_size(alarm.until_now)}."]
    if alarm.latest:
        latest_start = time_in_words(alarm.latest_start, result)
        latest_size = _describe_error_size(alarm.latest)
        sentences.append(f"In the latest labelled rows, from {latest_start}, {latest_size}.")
    sentences.append(f"The error became detectable by {time_in_words(alarm.time, result)}.")
    others = [group for group in result.failing if group != alarm.group]
    if others:
        places = [f"the group {group_title(group)}" if group else "all rows" for group in others]
        listed = ", ".join(places[:_MAX_NAMED_GROUPS])
        if len(places) > _MAX_NAMED_GROUPS:
            listed += f" and {len(places) - _MAX_NAMED_GROUPS} more"
        sentences.append(f"There is also enough evidence for an alarm in {listed}.")
    return sentences


def summarize_alarm(alarm: Alarm, result: MonitorResult) -> str:
    """Describe an alarm from only the rows up to it, so that later rows do not change the text."""
    detected = time_in_words(alarm.time, result)
    size = _describe_error_size(alarm.until_alarm)
    return f"{alarm_headline(alarm, result)} From then until the alarm ({detected}), {size}."


def _describe_error_size(error: ErrorSize) -> str:
    """Return a clause that gives an error's size with its confidence interval."""
    estimate = error.value
    value = format_number(estimate.value)
    interval = confidence_interval(estimate, format_number)
    match error.statistic:
        case Statistic.BIAS:
            return f"the mean error (prediction minus true value) is {value} {interval}"
        case Statistic.COVERAGE:
            return coverage_clause(error.predicted, estimate)
        case Statistic.CALIBRATION_SLOPE:
            return f"the calibration slope, which should be 1, is {value} {interval}"
        case Statistic.ACCURACY:
            return accuracy_clause(error.predicted, estimate)
        case Statistic.OBSERVED_EXPECTED:
            assert error.counts is not None
            counts = error.counts
            return (
                f"the observed rate is {format_percent(counts.observed / counts.rows)} and the "
                f"predicted rate {format_percent(counts.expected / counts.rows)}, "
                f"{observed_expected_ratio(estimate)}"
            )


def time_in_words(time: float, result: MonitorResult) -> str:
    """Format a time for a sentence. A date's time of day is given to the minute."""
    text = str(format_time(time, result.is_dated))
    return text[: len("YYYY-MM-DDThh:mm")].replace("T", " ") if result.is_dated else text
