"""The text of the cells in a table of metrics, for both the HTML page and the terminal.

A cell has two lines: an estimate, such as "0.250", and under it the 95% confidence interval, such
as "0.200 to 0.300".
"""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from calmix._audit.metrics import Metrics
from calmix._utils.files import finite_or_none
from calmix.metrics._estimates import Interval
from calmix.metrics._table import METRICS, Metric
from calmix.report._format import format_count, format_number, format_percent


class CellText(NamedTuple):
    """The two lines of a table's cell. A plain count has no interval."""

    value: str
    interval: str = ""


def metric_table(
    *columns: Metrics,
    only: Container[str] | None = None,
    metrics: Mapping[str, Metric] = METRICS,
) -> Iterator[tuple[Metric, list[CellText]]]:
    """Yield the table's rows: each metric that any column has, with its cell in every column.

    Args:
        *columns: The estimates by metric name, such as those before and those after calibration.
            They have the same keys, with None for a metric that is undefined.
        only: The names of the metrics to show. By default, all are shown.
        metrics: The definitions of the metrics by name, in the order of the table's rows.
    """
    for name, metric in metrics.items():
        is_wanted = only is None or name in only
        if is_wanted and any(column.get(name) for column in columns):
            yield metric, [format_cell(column[name]) for column in columns]


def format_rate_cell(rate: Interval | None) -> CellText:
    """Format a rate and its interval as percentages, which keep 99.97% apart from 100%."""
    if rate is None:
        return format_cell(rate)
    value, low, high = map(format_percent, rate)
    return CellText(value, f"{low} to {high}")


def format_cell(result: Interval | float | None) -> CellText:
    """Format an estimate with its interval, a plain count, or None for an undefined metric."""
    if result is None:
        return CellText("n/a")
    if not isinstance(result, Interval):
        return CellText(format_count(result))
    # From here on, None stands for an infinite number, which `format_number` prints as "∞".
    value, low, high = map(finite_or_none, result)
    if value is None:
        return CellText(format_number(value))
    # All three numbers get the same decimals, set by the value or, if it is larger, by the distance
    # to the low end. A value near 0 would otherwise get far too many.
    distance_to_low = 0.0 if low is None else abs(value - low)
    magnitude = max(abs(value), distance_to_low)
    decimals_of = magnitude if magnitude > 0 else high  # In "0 (0 to 0.004)", only `high` has any.
    low_text = "−∞" if low is None else format_number(low, decimals_of)
    high_text = format_number(high, decimals_of)
    return CellText(format_number(value, decimals_of), f"{low_text} to {high_text}")
