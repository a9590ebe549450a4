"""The HTML page of `calmix monitor`, which checks a log of predictions for calibration over time.

The log is divided into periods, such as weeks. The page has the verdict, a table of the periods,
and a plot over time for each quantity. Two quantities are not ordinary metrics. "mean_score" is
the mean prediction, which needs no labels. "evidence" is the statistic of the sequential test,
which raises the alarm when it reaches `ALARM_THRESHOLD`.
"""

import math
from functools import partial

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from calmix._audit.monitor.detector import ALARM_THRESHOLD
from calmix._audit.monitor.periods import Period
from calmix._audit.monitor.result import MonitorResult
from calmix._audit.tolerances import Tolerances
from calmix._data.log import format_time
from calmix._utils.arrays import Array
from calmix._utils.messages import plural
from calmix.metrics._estimates import Interval
from calmix.plots._time import draw_metric_over_time
from calmix.report._alarm import time_in_words
from calmix.report._format import join_sentences
from calmix.report._html import fill_template, svg
from calmix.report._monitor_document import MonitorDocument
from calmix.report._tables import group_titles, group_values, period_titles, period_values

# The height of each plot's dotted line. In the plot of coverage, it is the intervals' level.
_REFERENCE_LINES = {
    "observed_expected": 1,
    "calibration_slope": 1,
    "gap": 0,
    "bias": 0,
    "evidence": ALARM_THRESHOLD,
}

# These columns of the table have no plot.
_NOT_PLOTTED = ("events", "expected", "confidence", "ece")

# The plot of the evidence is cut off at these values.
_MIN_EVIDENCE_SHOWN = 1e-3
_MAX_EVIDENCE_SHOWN = 1e4


def render(document: MonitorDocument) -> str:
    """Return the page's HTML."""
    result = document.result
    titles = period_titles(result.periods)
    mean_prediction_title = f"Mean {_prediction_name(result)}"
    plotted = titles | {"mean_score": mean_prediction_title, "evidence": "Evidence of an error"}
    return fill_template(
        "monitor.html",
        document.context.title,
        f"{plural(result.rows, 'row')}, {result.labelled:,} labelled",
        _plots_over_time(result, plotted),
        document=document,
        result=result,
        context=document.context,
        titles=titles,
        mean_prediction_title=mean_prediction_title,
        period_values=period_values,
        format_time=format_time,
        tolerances=_describe_tolerances(result.tolerances),
        methods=_describe_methods(result),
        group_titles=group_titles(result.groups, is_censored=False) if result.groups else {},
        group_values=group_values,
        time_in_words=time_in_words,
    )


def _describe_methods(result: MonitorResult) -> str:
    """Return the paragraph on how the log was tested."""
    sentences = [
        "The labelled rows were tested in order of time with a sequential test (an e-detector), "
        "which stays valid however often the log is checked. If the "
        f"{'clusters' if result.has_clusters else 'rows'} are independent, a model within the "
        f"tolerances has at most a {1 / ALARM_THRESHOLD:.0%} chance of an alarm over the whole "
        "life of the log."
    ]
    if result.groups:
        sentences.append("Each group was tested too, and that chance covers all of them together.")
    if result.has_weights:
        sentences.append("The test allows for sampling weights, which may depend on the outcome.")
    if result.has_clusters:
        sentences.append("The evidence was divided by the clusters' estimated design effect.")
    sentences.append(
        "The absence of an alarm does not prove calibration, so without one the latest labelled "
        "rows are also audited. The log was also checked for stale labels, for stuck or shifted "
        "scores and, for a classifier, for a loss of discrimination."
    )
    return join_sentences(*sentences)


def _describe_tolerances(tolerances: Tolerances) -> str:
    """Return the words that follow "errors beyond", such as "a factor of 1.25 on the odds".

    A tolerance that does not apply is infinite. Only a classifier has a factor, so without one the
    gap is in the coverage of a regression's prediction intervals.
    """
    gap = f"a gap of {100 * tolerances.gap:g} percentage points"
    limits = []
    if math.isfinite(tolerances.factor):
        limits.append(f"a factor of {tolerances.factor:g} on the odds")
    if math.isfinite(tolerances.gap):
        limits.append(gap if math.isfinite(tolerances.factor) else f"{gap} in coverage")
    if math.isfinite(tolerances.bias):
        limits.append(f"a bias of {tolerances.bias:g} predicted standard deviations")
    return ", or ".join(limits)


def _prediction_name(result: MonitorResult) -> str:
    """Name the model output whose mean is shown for each period."""
    if result.task == "regression":
        return "prediction"
    # `positive` is the name of the class whose risk is monitored, if there is one.
    return "predicted risk" if result.positive else "confidence"


def _plots_over_time(result: MonitorResult, titles: dict[str, str]) -> dict[str, Markup]:
    """Plot each quantity that any period has."""
    figures = {}
    for key, title in titles.items():
        values = [_period_value(period, key) for period in result.periods]
        if key not in _NOT_PLOTTED and any(value is not None for value in values):
            # The shape is (periods, 3). A missing or infinite number becomes NaN, and is not drawn.
            series = np.array([_value_low_high(value) for value in values], float)
            series[np.isinf(series)] = np.nan
            draw = partial(_draw_over_time, result=result, key=key, title=title, series=series)
            figures[key] = svg(f"{title} over time", draw, left=0.19)
    return figures


def _period_value(period: Period, key: str) -> Interval | float | None:
    """Return one plotted quantity for a period, or None if the period lacks it."""
    values = period_values(period) | {
        "mean_score": period.mean_prediction,
        "evidence": period.evidence,
    }
    return values.get(key)


def _value_low_high(value: Interval | float | None) -> tuple[float | None, ...]:
    """Return (value, low, high). The ends are None if there is no confidence interval."""
    return value if isinstance(value, Interval) else (value, None, None)


def _draw_over_time(ax: Axes, result: MonitorResult, key: str, title: str, series: Array) -> None:
    """Draw one quantity. `series` has each period's value and its interval's ends, (periods, 3)."""
    if key == "evidence":
        ax.set_yscale("log")
        series = series.clip(_MIN_EVIDENCE_SHOWN, _MAX_EVIDENCE_SHOWN)
    reference = result.interval_level if key == "coverage" else _REFERENCE_LINES.get(key)
    starts = [format_time(period.start, result.is_dated) for period in result.periods]
    # Vertical lines mark when the error probably began, and when the alarm was raised.
    times = [result.alarm.since, result.alarm.time] if result.alarm else []
    onset_and_alarm = [format_time(time, result.is_dated) for time in times]
    draw_metric_over_time(ax, starts, series, title, reference, onset_and_alarm)
    if key == "mean_score" and result.task != "regression":
        highest_mean = series[:, 0].max()
        ax.set_ylim(0, 1.2 * highest_mean + 1e-9)  # The tiny term keeps the two limits apart at 0.
