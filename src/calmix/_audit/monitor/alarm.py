"""The monitor's alarm: when a deployed model became miscalibrated, and how large its error is.

The sequential test says only which type of error it detected, and in which rows. `describe_alarm`
adds the times, and a statistic that shows the error to a person, such as "1.4 times as many events
as expected". That statistic is measured up to the alarm, up to now, and in the latest period (such
as a week), so that a reader can see whether the error persists. monitor.py calls it after an alarm.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from calmix._audit.bands import rate_interval
from calmix._audit.findings import Direction, EventCounts, Kind, Status, status_of_overall_error
from calmix._audit.monitor.detector import ErrorType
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
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval, Mean, Proportion
from calmix.metrics._recalibration import calibration_slope_estimate
from calmix.metrics._risk import ObservedExpectedRatio, UndefinedMetric

# The calibration slope is fitted to about this many rows at most. More would take gigabytes.
_MAX_SLOPE_ROWS = 2_000_000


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
        time: When the alarm was raised.
        since: When the error probably began.
        is_from_start: Whether the error probably began at the first labelled row.
        until_alarm: The size of the error from `since` until the alarm.
        until_now: Its size from `since` to the last labelled row.
        latest_start: The start of the latest period with labels.
        latest: Its size in that period. It is None if the error began in it, since `until_now` then
            covers only that period.
    """

    kind: Kind
    direction: Direction
    class_name: str | None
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


def describe_alarm(log: Log, trigger: Trigger, period_starts: Array) -> Alarm:
    """Turn the sequential test's trigger into an `Alarm`.

    Args:
        log: The labelled predictions (`rows`), and their ascending `time`.
        trigger: The type of the error, and the rows from its likely start up to the alarm.
        period_starts: The time at which each period of the log starts.
    """
    error_type = trigger.error_type
    class_name = None
    if error_type.class_index is not None:
        assert isinstance(log.rows, TopLabels)
        class_name = log.rows.classes[error_type.class_index]

    first_error_row = trigger.rows.start
    alarm_row = trigger.rows.stop - 1
    until_alarm = _measure_error(log.rows[trigger.rows], error_type)
    until_now = _measure_error(log.rows[first_error_row:], error_type)

    # Later periods may exist, but have no labels yet.
    latest_start = period_starts[period_starts <= log.time[-1]][-1]
    first_latest_row = int(np.searchsorted(log.time, latest_start))
    latest = None
    if first_latest_row > first_error_row:
        latest = _measure_error(log.rows[first_latest_row:], error_type)

    return Alarm(
        kind=error_type.kind,
        direction=error_type.direction,
        class_name=class_name,
        time=float(log.time[alarm_row]),
        since=float(log.time[first_error_row]),
        is_from_start=first_error_row == 0,
        until_alarm=until_alarm,
        until_now=until_now,
        latest_start=float(latest_start),
        latest=latest,
    )


def _measure_error(rows: Predictions, error_type: ErrorType) -> ErrorSize:
    """Estimate the statistic that best shows this type of error."""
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
    stride = 1 + len(forecasts) // _MAX_SLOPE_ROWS
    sample = forecasts[::stride]
    try:
        return calibration_slope_estimate(Probabilities.of(sample.y, sample.probability)).interval()
    except UndefinedMetric:
        return None
