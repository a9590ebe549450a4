"""The metrics of each period, such as a week, in a deployed model's log of predictions.

The monitor's report has a line for each period, to show how the model has fared over time. These
metrics raise no alarm. Each period is also checked for drift: whether the distribution of its
predictions differs from that at the start of the log. Drift can be seen before any labels arrive.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from calmix._audit.groups import SubsetMetrics, measure_subsets
from calmix._audit.metrics import Metrics, interval_or_none
from calmix._audit.monitor.blocks import (
    earliest_rows,
    for_metrics,
    latest_rows,
    representative_rows,
)
from calmix._audit.monitor.sequential import SequentialResult
from calmix._audit.risk import positive_class
from calmix._data.drift import Difference, Reference
from calmix._data.log import Log, are_judged
from calmix._data.predictions import Predictions, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._distributions import MIN_SHIFT
from calmix.metrics._drift import ScoreProfile
from calmix.metrics._table import RISK_METRICS

# Drift is measured against this fraction of the rows, from the start of the log. It is a rule of
# thumb: more rows would be less noisy, but could include the drift itself.
_REFERENCE_FRACTION = 0.2

# The newest predictions are this fraction of the rows, whatever the period.
_NEWEST_FRACTION = 0.05

# Drift is tested on a sample of at most this many rows.
_MAX_DRIFT_ROWS = 20_000

# The metrics of the positive class's probability (the risk) that each period gets.
_RISK_METRICS = ("calibration_slope", "auroc")
# They are computed on a sample of at most this many rows. More would take gigabytes.
_MAX_RISK_METRIC_ROWS = 1_000_000
# With weights or clusters, the other metrics need a limit too.
_MAX_DEPENDENT_ROWS = 4_000_000

# The logarithm of the evidence is capped at this, below where its exponential overflows.
_MAX_LOG_EVIDENCE = 700


@dataclass(frozen=True, kw_only=True)
class Period:
    """One period of a log.

    Attributes:
        start: The time at which it starts.
        rows: Its number of rows.
        labelled: How many of them have a label.
        mean_prediction: The mean prediction of all its rows: the positive class's probability if
            there is one, or else a classifier's confidence or a regression's predicted value.
        has_drifted: Whether its predictions have drifted from those at the start of the log.
        metrics: Summary metrics, such as the accuracy or the RMSE, if any row has a label.
        risk_metrics: The calibration slope and the AUROC, if there is also a positive class.
        evidence: The peak of the monitor's test statistic, which raises the alarm when it is large
            (sequential.py). It is None if the test was not evaluated during the period.
    """

    start: float
    rows: int
    labelled: int
    mean_prediction: float
    has_drifted: bool
    metrics: SubsetMetrics | None = None
    risk_metrics: Metrics | None = None
    evidence: float | None = None


@dataclass(frozen=True)
class _DriftReference:
    """The distribution (`profile`) of the predictions in a log's first `n_rows` rows.

    There is none if all their weights are 0.
    """

    profile: ScoreProfile | None
    n_rows: int

    @classmethod
    def fit(cls, log: Log) -> Self:
        """Summarize the earliest rows, without splitting rows that share a time."""
        earliest = earliest_rows(log.time, 1 + int(_REFERENCE_FRACTION * len(log.time)))
        rows = representative_rows(log.rows[earliest], _MAX_DRIFT_ROWS)
        return cls(ScoreProfile.fit(rows) if len(rows) else None, earliest.stop)

    def drift_in(self, log: Log, positions: slice) -> list[Difference]:
        """Return how some rows differ from the reference, leaving out the reference's own rows."""
        first = max(positions.start, self.n_rows)
        rows = representative_rows(log.rows[first : positions.stop], _MAX_DRIFT_ROWS)
        if self.profile is None or not len(rows):
            return []
        # `EARLIEST` tells the messages what to call the reference. Values outside the reference's
        # range count as drift only if they are at least the fraction `MIN_SHIFT` of the rows.
        return self.profile.differences(rows, Reference.EARLIEST, min_outside_fraction=MIN_SHIFT)


def measure_periods(log: Log, period_starts: Array) -> tuple[list[Period], list[Difference]]:
    """Measure each period of a log, and check for drift.

    Args:
        log: The predictions (`rows`), and their ascending `time`.
        period_starts: The time at which each period starts.

    Returns:
        The periods, and the ways in which the newest predictions differ from the earliest.
    """
    reference = _DriftReference.fit(log)
    periods = []
    positions_by_period = _rows_of_periods(log, period_starts)
    for start_time, positions in zip(period_starts.tolist(), positions_by_period, strict=True):
        drift = reference.drift_in(log, positions)
        periods.append(_measure_period(log.rows[positions], start_time, has_drifted=bool(drift)))
    newest = latest_rows(log.time, 1 + int(_NEWEST_FRACTION * len(log.time)))
    latest_drift = reference.drift_in(log, newest)
    if not latest_drift:
        # The unlabelled rows at the end may be many more, and show a drift only together.
        latest_drift = reference.drift_in(log, _rows_after_last_label(log))
    return periods, latest_drift


def _rows_of_periods(log: Log, period_starts: Array) -> list[slice]:
    """Return the positions of each period's rows."""
    first_rows = np.searchsorted(log.time, period_starts).tolist()
    return [slice(first, stop) for first, stop in pairwise([*first_rows, len(log.time)])]


def _rows_after_last_label(log: Log) -> slice:
    """Return the positions after the last labelled time. It is empty if no row has a label."""
    n_rows = len(log.time)
    is_labelled_newest_first = log.rows.is_labelled()[::-1]
    n_unlabelled = int(is_labelled_newest_first.argmax())  # the first True, or 0 if there is none
    last_labelled_time = log.time[n_rows - n_unlabelled - 1]
    return slice(int(np.searchsorted(log.time, last_labelled_time, "right")), n_rows)


def _measure_period(rows: Predictions, start: float, has_drifted: bool) -> Period:
    """Measure one period's rows, with or without labels."""
    positive = positive_class(rows)
    rows = replace(rows, group=None)
    is_labelled = are_judged(rows)
    period = Period(
        start=start,
        rows=len(rows),
        labelled=int(is_labelled.sum()),
        mean_prediction=_mean_prediction(rows),
        has_drifted=has_drifted,
    )
    if not period.labelled:
        return period
    if not is_labelled.all():
        rows = rows[is_labelled]
    rows = for_metrics(rows, None if rows.is_simple_sample else _MAX_DEPENDENT_ROWS)
    # `measure_subsets` measures numbered subsets of the rows. Here every row is in subset 0.
    subset_of_row = np.zeros(len(rows), np.uint8)
    metrics = measure_subsets(rows, subset_of_row)[0]
    if len(rows) < period.labelled:
        metrics = _with_scaled_events(metrics, period.labelled / len(rows))
    period = replace(period, metrics=metrics)
    if positive is None:
        return period
    rows = for_metrics(rows, _MAX_RISK_METRIC_ROWS)
    risk_metrics = {
        name: interval_or_none(RISK_METRICS[name].estimate(rows, positive=positive))
        for name in _RISK_METRICS
    }
    return replace(period, risk_metrics=risk_metrics)


def _with_scaled_events(metrics: SubsetMetrics, scale: float) -> SubsetMetrics:
    """Scale a sample's numbers of events up to its whole period."""
    events = metrics.events
    if events is None or events.observed is None:
        return metrics
    scaled = replace(events, observed=scale * events.observed, expected=scale * events.expected)
    return replace(metrics, events=scaled)


def main_scores(rows: Predictions) -> Array:
    """Return each row's probability of the positive class, confidence, or predicted value."""
    positive = positive_class(rows)
    if positive is not None:
        return rows.probabilities()[:, positive]
    if isinstance(rows, TopLabels):
        return rows.confidence
    # Of the columns that are checked for drift, the first is a regression's mean.
    return next(iter(rows.drift_scores().values()))


def _mean_prediction(rows: Predictions) -> float:
    """Return the weighted mean of the `main_scores`, or their plain mean if all weights are 0."""
    scores = main_scores(rows)
    if rows.weight is None or not rows.weight.any():
        return float(scores.mean(dtype=float))
    return rows.average(scores)


def with_peak_evidence(
    periods: Sequence[Period], period_starts: Array, test: SequentialResult
) -> list[Period]:
    """Give each period the largest evidence that the sequential test reached during it."""
    # The test was evaluated at ascending times, so each period's evaluations are consecutive. If
    # their periods are [0, 0, 0, 2, 2], then periods 0 and 2 have their first ones at [0, 3], and
    # `reduceat` takes the maximum from each of those up to the next.
    period_of_evaluation = np.searchsorted(period_starts, test.times, "right") - 1
    evaluated_periods, first_evaluations = np.unique(period_of_evaluation, return_index=True)
    log_peaks = np.maximum.reduceat(test.log_evidence, first_evaluations)
    periods = list(periods)
    for index, log_peak in zip(evaluated_periods.tolist(), log_peaks, strict=True):
        evidence = float(np.exp(min(log_peak, _MAX_LOG_EVIDENCE)))
        periods[index] = replace(periods[index], evidence=evidence)
    return periods
