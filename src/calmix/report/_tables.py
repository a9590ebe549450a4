"""The rows and the column titles of the tables that the JSON, the page and the terminal share.

Defining them once keeps the three versions of a report alike. A `*_values` function returns one
row, such as {"events": 20, "expected": 25.3, ...}, and a `*_titles` function returns the column
headings under the same keys.

The tables show an audit's results by group (the rows with one value of a column), by period of a
monitored log, and by decision threshold. If there is a positive class, its predicted probability is
called a risk, and the tables count its events. O:E is the ratio of observed to expected events.
"""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from calmix._audit.groups import GroupResult, SubsetMetrics
from calmix._audit.monitor.periods import Period
from calmix._audit.risk import RiskResult, ThresholdResult
from calmix.metrics._estimates import Interval
from calmix.metrics._table import RISK_METRICS
from calmix.report._cells import CellText, format_cell, format_rate_cell
from calmix.report._format import format_number_or_infinity

# One row of a table, under the JSON's keys. Each value is an estimate, a count or missing.
TableRow: TypeAlias = dict[str, Interval | float | None]

# A report on a binary risk shows the risk's own metrics, and only these of the general ones.
METRICS_BESIDE_RISK = ("accuracy", "nll", "ece")

_SUBSET_TITLES = {
    "accuracy": "Accuracy",
    "confidence": "Confidence",
    "gap": "Gap",
    "ece": "ECE",
    "rmse": "RMSE",
    "bias": "Bias",
    "coverage": "Coverage",
}
_EVENT_TITLES = {"events": "Events", "expected": "Expected", "observed_expected": "O:E"}
_GROUP_RISK_TITLES = {"calibration_slope": "Slope", "auroc": "AUROC"}

RATE_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}


def subset_values(subset: SubsetMetrics) -> TableRow:
    """Return the row of a group or a period."""
    values: TableRow = dict(subset.metrics)
    if subset.events:  # There is a positive class.
        values["events"] = subset.events.observed
        values["expected"] = subset.events.expected
        values["observed_expected"] = subset.events.observed_expected
    return values


def group_values(group: GroupResult) -> TableRow:
    """Return a group's metrics."""
    return {**subset_values(group.metrics), **group.risk_metrics}


def period_values(period: Period) -> TableRow:
    """Return a period's metrics. One without labels has none."""
    subset = period.metrics
    if subset is None:
        return {}
    return {**subset_values(subset), **(period.risk_metrics or {})}


def risk_values(risk: RiskResult) -> TableRow:
    """Return the counts and the metrics of a risk."""
    return {"events": risk.counts.observed, "expected": risk.counts.expected, **risk.metrics}


def threshold_values(result: ThresholdResult) -> TableRow:
    """Return the counts, the rates and the net benefit of acting at a threshold."""
    return {
        "true_positives": result.true_positives,
        "false_positives": result.false_positives,
        "false_negatives": result.false_negatives,
        "true_negatives": result.true_negatives,
        "sensitivity": result.rates.sensitivity,
        "specificity": result.rates.specificity,
        "ppv": result.rates.ppv,
        "npv": result.rates.npv,
        "net_benefit": result.net_benefit,
    }


def threshold_cells(result: ThresholdResult) -> dict[str, CellText]:
    """Return the text of each of `threshold_values`, and of the net benefit of treating all."""
    cells = {key: format_cell(value) for key, value in threshold_values(result).items()}
    cells |= {key: format_rate_cell(getattr(result.rates, key)) for key in RATE_TITLES}
    return cells | {"treat_all": CellText(format_number_or_infinity(result.treat_all))}


def group_titles(groups: Sequence[GroupResult], is_censored: bool) -> dict[str, str]:
    """Return the title of each column in a table of groups, by its key.

    `is_censored` says that some rows' follow-up ended before their outcome was known. The counts of
    events are then estimates, weighted for censoring.
    """
    subset = groups[0].metrics  # every group has the same columns
    if subset.events:
        events = "Events (adjusted)" if is_censored else _EVENT_TITLES["events"]
        return (
            _EVENT_TITLES | {"events": events} | _GROUP_RISK_TITLES | {"ece": _SUBSET_TITLES["ece"]}
        )
    return _subset_titles(subset.metrics)


def period_titles(periods: Sequence[Period]) -> dict[str, str]:
    """Return the title of each column in a table of periods, by its key."""
    # Whether there are risk metrics depends on the log as a whole, so every period with labels has
    # the same keys. A metric that cannot be computed in a period keeps its key, with None.
    for period in periods:
        subset = period.metrics
        if subset is None:  # no labels
            continue
        if period.risk_metrics:
            return _EVENT_TITLES | {name: RISK_METRICS[name].title for name in period.risk_metrics}
        return _subset_titles(subset.metrics)
    return {}


def _subset_titles(names: Collection[str]) -> dict[str, str]:
    return {name: title for name, title in _SUBSET_TITLES.items() if name in names}
