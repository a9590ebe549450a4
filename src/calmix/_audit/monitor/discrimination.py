"""Finding a classifier that has become much worse at telling the outcomes apart.

A model that loses an input can stay calibrated, by giving every row a score near the base rate.
So the earliest and the latest labelled rows are compared: by the area under the ROC curve (AUROC)
for the risk of an event, and otherwise by the accuracy.
"""

from dataclasses import dataclass
from typing import ClassVar

from calmix._audit.monitor.blocks import earliest_rows, for_metrics, latest_rows
from calmix._audit.risk import positive_class
from calmix._data.log import Log
from calmix._data.predictions import Probabilities, TopLabels
from calmix.metrics._estimates import Interval
from calmix.metrics._table import METRICS, RISK_METRICS, Metric

# The fractions of the labelled rows that are compared. The smaller one shows a recent loss sooner.
_EARLIEST_FRACTION = 0.25
_LATEST_FRACTIONS = (0.25, 0.05)
_MAX_MEASURED_ROWS = 100_000

# The limits below are judgement calls.
# The metric must fall by this much, and by this fraction of its distance from chance.
_MIN_FALL = 0.05
_MIN_RELATIVE_FALL = 0.25
# Its two confidence intervals at this level must not overlap. A log is checked again and again, so
# this is strict: with equal widths, it asks for 3.6 standard errors.
_CONFIDENCE_LEVEL = 0.99


@dataclass(frozen=True, kw_only=True)
class LostDiscrimination:
    """A large fall in the AUROC or the accuracy.

    Attributes:
        metric: The metric.
        since: The time at which the latest rows begin. The fall may have begun earlier.
        earliest: Its value in the earliest labelled rows, with a 95% confidence interval.
        latest: Its value in the latest ones.
    """

    kind: ClassVar[str] = "lost_discrimination"
    metric: Metric
    since: float
    earliest: Interval
    latest: Interval


def find_lost_discrimination(log: Log) -> LostDiscrimination | None:
    """Return the loss of discrimination in a log whose rows all have labels, if there is one."""
    rows = log.rows
    if not isinstance(rows, TopLabels):
        return None
    positive = positive_class(rows)
    if positive is not None:
        metric = RISK_METRICS["auroc"]
        chance = 0.5
    else:
        metric = METRICS["accuracy"]
        chance = 1 / len(rows.classes) if isinstance(rows, Probabilities) else 0

    first_rows = earliest_rows(log.time, 1 + int(_EARLIEST_FRACTION * len(rows)))
    earliest = metric.estimate(for_metrics(rows[first_rows], _MAX_MEASURED_ROWS), positive=positive)
    if earliest is None:  # Only one outcome occurs.
        return None
    min_fall = max(_MIN_FALL, _MIN_RELATIVE_FALL * (earliest.value - chance))
    for fraction in _LATEST_FRACTIONS:
        last_rows = latest_rows(log.time, 1 + int(fraction * len(rows)))
        latest = metric.estimate(
            for_metrics(rows[last_rows], _MAX_MEASURED_ROWS), positive=positive
        )
        if latest is None or earliest.value - latest.value < min_fall:
            continue
        if latest.interval(_CONFIDENCE_LEVEL).high < earliest.interval(_CONFIDENCE_LEVEL).low:
            return LostDiscrimination(
                metric=metric,
                since=float(log.time[last_rows.start]),
                earliest=earliest.interval(),
                latest=latest.interval(),
            )
    return None
