"""The monitor's entry point: has a deployed model stayed calibrated?

The public `calmix.monitor` passes `monitor_log` a log: a model's predictions, each with its time
and, once known, its label. The steps are:

1. Refuse the log if its labels arrive sooner for one outcome than for another.
2. Divide the log into periods, such as weeks, and measure each. They never affect the verdict.
3. Look for problems that a calibrated model can have too: scores that are stuck or have shifted,
   labels that have stopped, and a loss of discrimination.
4. Run a sequential test on the labelled rows. Unlike an ordinary test, it may be repeated as the
   log grows, without more false alarms. It raises an alarm on evidence of an error beyond the
   tolerances, which are the largest calibration errors that the user accepts.
5. No alarm is no proof of calibration. So without one, run the ordinary one-off test (an audit) on
   the latest labelled rows.
"""

from dataclasses import replace

from calmix._audit.audit import judge_predictions
from calmix._audit.groups import check_groups, measure_groups
from calmix._audit.monitor.alarm import describe_alarm
from calmix._audit.monitor.blocks import for_metrics, latest_rows
from calmix._audit.monitor.calendar import find_period_starts, with_calendar_times
from calmix._audit.monitor.discrimination import find_lost_discrimination
from calmix._audit.monitor.label_arrival import check_label_arrival
from calmix._audit.monitor.periods import main_scores, measure_periods, with_peak_evidence
from calmix._audit.monitor.result import MonitorResult, Problem, RecentAudit
from calmix._audit.monitor.sequential import run_sequential_test
from calmix._audit.monitor.shifted_scores import ShiftedScores, find_shifted_scores
from calmix._audit.monitor.stale_labels import (
    are_labels_stale,
    count_usefully_labelled_rows,
    describe_stale_labels,
)
from calmix._audit.monitor.stuck_scores import StuckScores, find_stuck_scores
from calmix._audit.monitor.unlabelled import find_latest_unlabelled
from calmix._audit.risk import positive_class_name
from calmix._audit.settings import DEFAULT_BINS, AuditSettings
from calmix._audit.tolerances import DEFAULT_FACTOR, Tolerances, parse_tolerances, tolerances_for
from calmix._data.log import Log
from calmix._data.predictions import Gaussians, Predictions
from calmix._utils.notes import suppress_warnings
from calmix._utils.options import KeyValueOptions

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
    rows = log.rows
    if rows.group:
        check_groups(rows.group)
    alarm_tolerances = _alarm_tolerances(rows, tolerance_overrides)
    check_label_arrival(log, alarm_tolerances)
    n_useful = count_usefully_labelled_rows(log)
    is_stale = are_labels_stale(log, n_useful)

    # The steps above depend on the unit of the times, which the period may change from here on.
    log = with_calendar_times(log, period)
    period_name, period_starts = find_period_starts(log, period)
    periods, drift = measure_periods(log, period_starts)
    score_problem = _find_score_problem(log, n_useful)
    stale_labels = describe_stale_labels(log, n_useful) if is_stale else None
    result = MonitorResult(
        task=rows.task,
        rows=len(rows),
        labelled=sum(measured.labelled for measured in periods),
        label_delay=log.label_delay,
        too_new=len(rows) - log.n_due,
        has_weights=rows.weight is not None,
        has_clusters=rows.cluster is not None,
        is_dated=log.is_dated,
        period_name=period_name,
        periods=periods,
        tolerances=alarm_tolerances,
        positive=positive_class_name(rows),
        interval_level=rows.level if isinstance(rows, Gaussians) else None,
        drift=score_problem.differences if isinstance(score_problem, ShiftedScores) else drift,
        problems=_present(score_problem),
    )
    if not result.labelled:
        return result

    unlabelled = find_latest_unlabelled(log, _count_audited(result.labelled), alarm_tolerances)
    log = log.keep_judged_rows_in_place()
    # Stuck scores cannot discriminate, which goes without saying.
    lost = None if _is_still_stuck(score_problem) else find_lost_discrimination(log)
    test = run_sequential_test(log.rows, log.time, alarm_tolerances)
    result = replace(
        result,
        periods=with_peak_evidence(periods, period_starts, test),
        problems=_present(score_problem, lost, stale_labels),
        failing=test.failing,
    )

    latest, latest_start = _latest_labelled_rows(log)
    if latest.group:
        groups = measure_groups(latest, DEFAULT_BINS, test.failing)
        result = replace(result, groups=groups, groups_start=latest_start)
    if test.trigger:  # the error that raised an alarm
        return replace(result, alarm=describe_alarm(log, test.trigger))
    settings = AuditSettings(
        tolerances=tolerance_overrides, unlabelled=[unlabelled.beside(latest)] if unlabelled else []
    )
    with suppress_warnings():
        verdict = judge_predictions(latest, settings)
    audit = RecentAudit(
        verdict=verdict,
        start=latest_start,
        first_labelled=float(log.time[0]),
        last_labelled=float(log.time[-1]),
    )
    return replace(result, recent_audit=audit)


def _find_score_problem(log: Log, n_useful: int) -> StuckScores | ShiftedScores | None:
    """Return the problem that the scores show without labels. Stuck ones have also shifted."""
    stuck = find_stuck_scores(log, main_scores(log.rows))
    if _is_still_stuck(stuck):
        return stuck
    return find_shifted_scores(log, n_useful) or stuck


def _is_still_stuck(problem: Problem | None) -> bool:
    return isinstance(problem, StuckScores) and problem.until is None


def _present(*problems: Problem | None) -> list[Problem]:
    return [problem for problem in problems if problem is not None]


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


def _count_audited(n_labelled: int) -> int:
    """Return how many of the latest labelled rows are audited, apart from ties in time."""
    return min(_MAX_AUDITED_ROWS, 1 + int(_AUDITED_FRACTION * n_labelled))


def _latest_labelled_rows(log: Log) -> tuple[Predictions, float]:
    """Return the rows of a labelled log that are audited, and the time at which they begin."""
    positions = latest_rows(log.time, _count_audited(len(log.time)))
    # Very many rows may share the start time, in which case a sample of the rows is audited.
    rows = for_metrics(log.rows[positions], 2 * _MAX_AUDITED_ROWS)
    return rows, float(log.time[positions.start])
