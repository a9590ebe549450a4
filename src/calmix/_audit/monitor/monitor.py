"""The monitor's entry point: has a deployed model stayed calibrated?

The public `calmix.monitor` passes `monitor_log` a log: a model's predictions, each with its time
and, once known, its label. The steps are:

1. Divide the log into periods, such as weeks. Measure each, and check whether its predictions have
   drifted from the earliest ones, which needs no labels.
2. Run a sequential test on the labelled rows. Unlike an ordinary test, it may be repeated as the
   log grows, without more false alarms. It raises an alarm on evidence of an error beyond the
   tolerances, which are the largest calibration errors that the user accepts.
3. No alarm is no proof of calibration. So without one, run the ordinary one-off test (an audit) on
   the latest labelled rows.
"""

from dataclasses import replace

import numpy as np

from calmix._audit.audit import judge_predictions
from calmix._audit.monitor.alarm import describe_alarm
from calmix._audit.monitor.calendar import find_period_starts, with_calendar_times
from calmix._audit.monitor.periods import measure_periods, with_peak_evidence
from calmix._audit.monitor.result import MonitorResult, RecentAudit
from calmix._audit.monitor.sequential import run_sequential_test
from calmix._audit.risk import positive_class_name
from calmix._audit.settings import AuditSettings
from calmix._audit.tolerances import DEFAULT_FACTOR, Tolerances, parse_tolerances, tolerances_for
from calmix._data.log import Log
from calmix._data.predictions import Gaussians, Predictions
from calmix._utils.notes import suppress_warnings
from calmix._utils.options import KeyValueOptions
from calmix.metrics._drift import sample_indices

# Without an alarm, this fraction of the labelled rows is audited, from the end of the log. It is a
# rule of thumb: more rows would give narrower confidence intervals, but would be less recent.
_AUDITED_FRACTION = 0.25

# The audit's cost is bounded by this number of rows. To keep the rows of one time together, it may
# take up to twice as many.
_MAX_AUDITED_ROWS = 100_000


def monitor_log(
    log: Log, period: str, tolerance_overrides: KeyValueOptions = None
) -> MonitorResult:
    """Monitor a log. This overwrites the log's arrays, because a copy would double the memory.

    Args:
        log: The predictions, in order of time.
        period: "auto", "day", "week", "month", "quarter" or "year".
        tolerance_overrides: The tolerances that the user set, or None for the defaults.
    """
    log = with_calendar_times(log, period)
    rows = log.rows
    alarm_tolerances = _alarm_tolerances(rows, tolerance_overrides)
    period_name, period_starts = find_period_starts(log, period)
    periods, drift = measure_periods(log, period_starts)
    result = MonitorResult(
        task=rows.task,
        rows=len(rows),
        labelled=sum(measured.labelled for measured in periods),
        is_dated=log.is_dated,
        period_name=period_name,
        periods=periods,
        tolerances=alarm_tolerances,
        positive=positive_class_name(rows),
        interval_level=rows.level if isinstance(rows, Gaussians) else None,
        drift=drift,
    )
    if not result.labelled:
        return result

    log = log.drop_unlabelled_in_place()
    test = run_sequential_test(log.rows, log.time, alarm_tolerances)
    result = replace(result, periods=with_peak_evidence(periods, period_starts, test))
    if test.trigger:  # the error that raised an alarm
        return replace(result, alarm=describe_alarm(log, test.trigger, period_starts))
    return replace(result, recent_audit=_audit_latest_rows(log, tolerance_overrides))


def _alarm_tolerances(rows: Predictions, overrides: KeyValueOptions) -> Tolerances:
    """Return the tolerances for the sequential test, with the user's `overrides` applied.

    A regression has the same ones as in an audit. For a classifier, `gap` limits the difference
    between a predicted and a true probability, and `factor` their odds ratio. By default only the
    factor applies. An odds ratio of 1.25 moves a probability by at most 0.056, which is close to an
    audit's default gap of 0.05.
    """
    if isinstance(rows, Gaussians):  # a regression
        return tolerances_for(rows, overrides)
    return replace(Tolerances(factor=DEFAULT_FACTOR), **parse_tolerances(overrides, rows.task))


def _audit_latest_rows(log: Log, tolerance_overrides: KeyValueOptions) -> RecentAudit:
    """Audit the latest rows of a labelled log, without splitting rows that share a time."""
    n_rows = len(log.time)
    n_wanted = min(_MAX_AUDITED_ROWS, 1 + int(_AUDITED_FRACTION * n_rows))
    start_time = log.time[-n_wanted]
    first_row = int(np.searchsorted(log.time, start_time))
    # Very many rows may share the start time, in which case a sample of the rows is audited.
    chosen = first_row + sample_indices(n_rows - first_row, 2 * _MAX_AUDITED_ROWS)
    settings = AuditSettings(tolerances=tolerance_overrides)
    with suppress_warnings():
        verdict = judge_predictions(log.rows[chosen], settings)
    return RecentAudit(
        verdict=verdict,
        start=float(log.time[first_row]),
        first_labelled=float(log.time[0]),
        last_labelled=float(log.time[-1]),
    )
