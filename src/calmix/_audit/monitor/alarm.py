"""The monitor's alarm: when a deployed model became miscalibrated, and how large its error is.

The sequential test says only which type of error it detected, and in which rows. `describe_alarm`
adds the times, and a statistic that shows the error to a person, such as "1.4 times as many events
as expected". That statistic is measured up to the alarm, up to now, and in the latest rows, so that
a reader can see whether the error persists. monitor.py calls it after an alarm.
"""

from dataclasses import dataclass
from enum import Enum, auto

from calmix._audit.bands import rate_interval
from calmix._audit.findings import (
    Direction,
    EventCounts,
    Group,
    Kind,
    Status,
    status_of_overall_error,
)
from calmix._audit.monitor.blocks import for_metrics, latest_rows
from calmix._audit.monitor.detector import ErrorType
from calmix._audit.monitor.groups import select_group
from calmix._audit.monitor.sequential import Trigger
from calmix._audit.search.event_stats import event_counts
from calmix._data.log import Log
from calmix._data.predictions import (
    BinaryForecasts,
    Gaussians,
    Predictions,
    Probabilities,
    TopLabels,
)
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval, Mean, Proportion
from calmix.metrics._recalibration import calibration_slope_estimate
from calmix.metrics._risk import ObservedExpectedRatio, UndefinedMetric

# An error is measured on a sample of at most this many rows. More would take gigabytes.
_MAX_MEASURED_ROWS = 2_000_000

# To show whether the error persists, it is also measured in this last fraction of the rows.
_LATEST_FRACTION = 0.1


class Statistic(Enum):
    """The statistics that can show the error behind an alarm."""

    BIAS = auto()  # a regression's mean of prediction minus target
    COVERAGE = auto()  # the fraction of the targets that lie in their prediction intervals
    CALIBRATION_SLOPE = auto()  # 1 if calibrated, and below 1 if the probabilities are too extreme
    ACCURACY = auto()  # to be compared with the mean confidence
    OBSERVED_EXPECTED = auto()  # a class's number of rows, over the sum of its probabilities


@dataclass(frozen=True)
class ErrorSize:
    """A statistic that shows an error in some rows.

    Attributes:
        statistic: Which statistic was measured.
        value: The estimate, with its confidence interval.
        predicted: What the model claimed: the intervals' nominal level (such as 0.9) for a
            coverage, or the mean confidence for an accuracy. It is 0 for the other statistics.
        counts: The counts behind a ratio of observed to expected events.
    """

    statistic: Statistic
    value: Interval
    predicted: float = 0.0
    counts: EventCounts | None = None


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A calibration error beyond the tolerances, which the sequential test has detected.

    Attributes:
        kind: What is miscalibrated.
        direction: The way in which it is wrong, such as too high or too narrow.
        class_name: The class whose probability is wrong, if any.
        group: The group that has the error, or None for all the rows.
        time: When the alarm was raised.
        since: When the error probably began.
        is_from_start: Whether the error probably began at the first labelled row.
        until_alarm: The size of the error from `since` until the alarm.
        until_now: Its size from `since` to the last labelled row.
        latest_start: The time at which the latest labelled rows begin.
        latest: Its size in those rows. It is None if the error began among them.
    """

    kind: Kind
    direction: Direction
    class_name: str | None
    group: Group | None
    time: float
    since: float
    is_from_start: bool
    until_alarm: ErrorSize
    until_now: ErrorSize
    latest_start: float
    latest: ErrorSize | None

    @property
    def status(self) -> Status:
        """The verdict that this error amounts to."""
        return status_of_overall_error(self.kind, self.direction)


def describe_alarm(log: Log, trigger: Trigger) -> Alarm:
    """Turn the sequential test's trigger into an `Alarm`.

    Args:
        log: The labelled predictions (`rows`), and their ascending `time`.
        trigger: The type of the error, and the rows from its likely start up to the alarm.
    """
    error_type = trigger.error_type
    class_name = None
    if error_type.class_index is not None:
        assert isinstance(log.rows, TopLabels)
        class_name = log.rows.classes[error_type.class_index]

    rows, times = select_group(log.rows, log.time, trigger.group)
    first_error_row = trigger.rows.start
    until_alarm = _measure_error(rows[trigger.rows], error_type)
    until_now = _measure_error(rows[first_error_row:], error_type)
    last_rows = latest_rows(times, 1 + int(_LATEST_FRACTION * len(times)))
    latest = None
    if last_rows.start > first_error_row:
        latest = _measure_error(rows[last_rows], error_type)

    return Alarm(
        kind=error_type.kind,
        direction=error_type.direction,
        class_name=class_name,
        group=trigger.group,
        time=trigger.time,
        since=float(times[first_error_row]),
        is_from_start=first_error_row == 0,
        until_alarm=until_alarm,
        until_now=until_now,
        latest_start=float(times[last_rows.start]),
        latest=latest,
    )


def _measure_error(rows: Predictions, error_type: ErrorType) -> ErrorSize:
    """Estimate the statistic that best shows this type of error."""
    rows = for_metrics(rows, _MAX_MEASURED_ROWS)
    if isinstance(rows, Gaussians):
        return _measure_regression_error(rows, error_type)
    assert isinstance(rows, TopLabels)
    return _measure_classifier_error(rows, error_type)


def _measure_regression_error(rows: Gaussians, error_type: ErrorType) -> ErrorSize:
    """Estimate the bias of the predicted means, or the coverage of the prediction intervals."""
    if error_type.kind is Kind.BIAS:
        prediction_minus_target = -rows.error
        return ErrorSize(Statistic.BIAS, Mean(prediction_minus_target, rows).interval())
    coverage = Proportion(rows.inside(), rows).interval()
    return ErrorSize(Statistic.COVERAGE, coverage, predicted=rows.level)


def _measure_classifier_error(rows: TopLabels, error_type: ErrorType) -> ErrorSize:
    """Estimate the calibration slope, the accuracy, or a class's observed over expected count."""
    # Take each row's `probability` of an event, and in `y` whether it occurred. The event is that
    # the label is the error's class or, without one, that the prediction is right.
    forecasts = rows.events(error_type.class_index)
    if error_type.kind is Kind.CLASS_CURVE:  # a wrong calibration slope
        slope = _calibration_slope(forecasts)
        if slope is not None:
            return ErrorSize(Statistic.CALIBRATION_SLOPE, slope)
    counts = Counts.of(forecasts)[0]  # the observed and expected events, with all rows in bin 0
    if error_type.class_index is None:
        mean_confidence = float(counts.forecast)
        return ErrorSize(Statistic.ACCURACY, rate_interval(counts), predicted=mean_confidence)
    ratio = ObservedExpectedRatio(counts).interval()
    return ErrorSize(Statistic.OBSERVED_EXPECTED, ratio, counts=event_counts(counts))


def _calibration_slope(forecasts: BinaryForecasts) -> Interval | None:
    """Regress the outcomes on the predicted log odds. Return None if no slope can be fitted."""
    rows = Probabilities.of(forecasts.y, forecasts.probability, forecasts.weight, forecasts.cluster)
    try:
        return calibration_slope_estimate(rows).interval()
    except UndefinedMetric:
        return None
