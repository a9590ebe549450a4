"""The metrics of each group of rows, for the table by group in an audit's report.

A group is the rows that share one value of a column that the user names, such as a hospital. These
metrics are descriptive: the significance tests of groups are in search/. The monitor reuses
`measure_subsets` for each period of a log.

`rows` holds labelled predictions: a regression's (`Gaussians`) or a classifier's (`TopLabels`, or
its subclass `Probabilities` if every class has a probability). `rows.group` has the group columns.
"""

from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from calmix._audit.findings import Group
from calmix._audit.metrics import Metrics, headline_metrics, interval_or_none
from calmix._audit.settings import DEFAULT_BINS
from calmix._data.predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._data.rows import MAX_GROUPS, Groups
from calmix._io.columns.groups import group_sort_key
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix._utils.text import warn_of_lookalikes
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval, Mean
from calmix.metrics._risk import ObservedExpectedRatio
from calmix.metrics._table import RISK_METRICS

# The most group columns. Each is tested and gets a table in the report, so more raise an error.
MAX_COLUMNS = 50

# A group gets these metrics only if it has this many rows with the event, and as many without it.
# The limit is a rule of thumb: with fewer, a single row decides their values.
_GROUP_RISK_METRICS = ("calibration_slope", "auroc")
MIN_ROWS_PER_OUTCOME = 5


@dataclass(frozen=True, kw_only=True)
class EventTotals:
    """The number of events (rows of the positive class) in some rows.

    Attributes:
        observed: The number that occurred. With time-to-event labels, it is None if too few of the
            rows were followed for long enough to know.
        expected: The sum of the predicted probabilities.
        observed_expected: The ratio of the two, with its confidence interval, if it is defined.
    """

    observed: float | None
    expected: float
    observed_expected: Interval | None


@dataclass(frozen=True)
class SubsetMetrics:
    """The metrics by which groups, or the periods of a log, are compared.

    Attributes:
        metrics: A classifier's "accuracy", "ece", "confidence" and "gap" (confidence minus
            accuracy), or a regression's "rmse", "coverage" and "bias" (prediction minus target).
        events: The positive class's events, if there is a positive class.
    """

    metrics: Metrics
    events: EventTotals | None


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """One group's size and metrics.

    `is_miscalibrated` is true if the group has a significant error that may be too large to accept.
    `risk_metrics` has the calibration slope and the AUROC, and is empty without a positive class.
    """

    group: Group
    rows: int
    is_miscalibrated: bool
    metrics: SubsetMetrics
    risk_metrics: Metrics


def check_groups(groups: Groups) -> None:
    """Raise an error if there are too many group columns, or too many groups in one."""
    if len(groups.columns) > MAX_COLUMNS:
        raise CalmixError(
            f"There are {len(groups.columns):,} group columns, and the limit is {MAX_COLUMNS}. "
            "Give fewer."
        )
    for column, (group_of_row, _) in groups.columns.items():
        n_groups = np.count_nonzero(np.bincount(group_of_row))
        if n_groups > MAX_GROUPS:
            raise CalmixError(
                f"The group column {quote(column)} has {n_groups:,} different values, and the "
                f"limit is {MAX_GROUPS}. Choose a column with fewer, or merge the rare ones."
            )


def measure_groups(
    rows: Predictions, bins: int, miscalibrated_groups: Container[Group | None]
) -> list[GroupResult]:
    """Measure every group that has rows, column by column, in the order of the groups' values.

    Args:
        rows: The labelled predictions.
        bins: The number of bins of the expected calibration error.
        miscalibrated_groups: The groups to mark as `is_miscalibrated`.
    """
    results = []
    columns = rows.group.columns if rows.group else {}
    for column, (group_of_row, values) in columns.items():  # `group_of_row` indexes `values`.
        # With time-to-event labels, rows with a known outcome are weighted to make up for those
        # lost to follow-up (censored). That loss may differ between groups.
        reweighted = rows.reweight_for_censoring(group_of_row)
        metrics_by_index = measure_subsets(reweighted, group_of_row, bins)
        sizes = np.bincount(group_of_row)
        order = sorted(metrics_by_index, key=lambda index: group_sort_key(values[index]))
        warn_of_lookalikes(f"The group column {quote(column)}", [values[index] for index in order])
        for index in order:
            group = Group(column, values[index])
            result = GroupResult(
                group=group,
                rows=int(sizes[index]),
                is_miscalibrated=group in miscalibrated_groups,
                metrics=metrics_by_index[index],
                risk_metrics=_risk_metrics(reweighted, group_of_row == index),
            )
            results.append(result)
    return results


def _risk_metrics(rows: Predictions, in_group: Array) -> Metrics:
    """Compute a group's calibration slope and AUROC. They are None if it cannot support them."""
    if not isinstance(rows, Probabilities) or rows.positive is None:
        return {}
    group = replace(rows, group=None)[np.flatnonzero(in_group)]
    events = group.events(rows.positive)
    # A censored row has a weight of 0, and so counts for neither outcome.
    n_events = np.count_nonzero(events.weigh(events.y))
    n_non_events = np.count_nonzero(events.weigh(~events.y))
    if min(n_events, n_non_events) < MIN_ROWS_PER_OUTCOME:
        return dict.fromkeys(_GROUP_RISK_METRICS)
    return {
        name: interval_or_none(RISK_METRICS[name].estimate(group, positive=rows.positive))
        for name in _GROUP_RISK_METRICS
    }


def measure_subsets(
    rows: Predictions, subset_of_row: Array, bins: int = DEFAULT_BINS
) -> dict[int, SubsetMetrics]:
    """Measure each subset that has rows, such as a group or a period.

    `subset_of_row` gives each row the number of its subset, from 0. These are the result's keys.
    """
    sizes = np.bincount(subset_of_row)
    counts = None  # the positive class's observed and expected events in each subset
    if isinstance(rows, Probabilities):
        if rows.positive is not None:
            counts = Counts.of(rows.events(rows.positive), subset_of_row, len(sizes))
        rows = rows.top_labels()  # Drop the other classes' probabilities, which are slow to index.

    results = {}
    for index in np.flatnonzero(sizes).tolist():
        subset = rows[np.flatnonzero(subset_of_row == index)]
        subset_counts = None if counts is None else counts[index]
        results[index] = _measure_subset(subset, subset_counts, bins)
    return results


def _measure_subset(rows: Predictions, counts: Counts | None, bins: int) -> SubsetMetrics:
    """Measure one subset, given the counts of its positive class if there is one."""
    if not rows.total_weight:
        # Every row was censored: it was lost to follow-up before its outcome was known.
        assert counts is not None
        undefined_metrics = dict.fromkeys(("accuracy", "ece", "confidence", "gap"))
        totals = EventTotals(observed=None, expected=float(counts.expected), observed_expected=None)
        return SubsetMetrics(undefined_metrics, totals)
    metrics = {**headline_metrics(rows, bins), **_mean_error(rows)}
    return SubsetMetrics(metrics, None if counts is None else _event_totals(counts))


def _mean_error(rows: Predictions) -> Metrics:
    """Return the mean of predicted minus observed: a regression's "bias", or else the "gap"."""
    if isinstance(rows, Gaussians):
        prediction_minus_target = -rows.error
        return {"bias": Mean(prediction_minus_target, rows).interval()}
    assert isinstance(rows, TopLabels)
    confidence_minus_correctness = -rows.events().residual
    return {"gap": Mean(confidence_minus_correctness, rows).interval()}


def _event_totals(counts: Counts) -> EventTotals:
    """Summarize one subset's counts. The ratio is None where it would be 0 / 0."""
    has_ratio = counts.observed > 0 or counts.expected > 0
    return EventTotals(
        observed=float(counts.observed),
        expected=float(counts.expected),
        observed_expected=ObservedExpectedRatio(counts).interval() if has_ratio else None,
    )
