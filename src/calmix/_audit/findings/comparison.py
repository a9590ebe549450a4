"""The numbers that show a calibration error: what a model predicted, beside what was observed.

For example, a `Comparison` may say that some rows have a mean predicted risk of 30%, but an
observed rate of 42% (95% confidence interval 37% to 47%). An audit attaches one to each error that
it finds or cannot rule out, and the report quotes it.
"""

from dataclasses import dataclass

from calmix.metrics._estimates import Interval

# An error whose whole confidence interval lies within this gap (2 percentage points) is called
# slight. This is a rule of thumb for what is too small to matter to most uses.
SLIGHT_GAP = 0.02


@dataclass(frozen=True, kw_only=True)
class EventCounts:
    """The weighted numbers of rows, of expected events and of observed events."""

    rows: float
    expected: float
    observed: float

    def complement(self) -> "EventCounts":
        """Return the counts of the rows without the event."""
        return EventCounts(
            rows=self.rows, expected=self.rows - self.expected, observed=self.rows - self.observed
        )


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The value that a model predicts for a statistic of some rows, beside the observed value.

    Usually the statistic is a rate: how often a class occurs, the model is right, or an interval
    holds its target. It may also be one that a calibrated model predicts to be 0: a regression's
    mean residual (target minus prediction), or an expected calibration error. A calibration slope
    is predicted to be 1.

    Attributes:
        predicted: The value that the statistic would have if the model were calibrated.
        observed: The value that it has, with its confidence interval.
        is_widened: Whether that interval is wider than usual, because a search picked these rows as
            the worst of many subsets.
        counts: The counts behind a rate.
        lacks_outcomes: Whether censoring (loss to follow-up) has left no outcomes to judge by.
    """

    predicted: float
    observed: Interval
    is_widened: bool = False
    counts: EventCounts | None = None
    lacks_outcomes: bool = False

    @property
    def gap(self) -> Interval:
        """The predicted value minus the observed one."""
        value, low, high = self.observed
        return Interval(self.predicted - value, self.predicted - high, self.predicted - low)

    @property
    def is_slight(self) -> bool:
        """Whether the gap's whole confidence interval lies within ±`SLIGHT_GAP`, for a rate."""
        return max(abs(limit) for limit in self.gap) <= SLIGHT_GAP


@dataclass(frozen=True, kw_only=True)
class SubsetMeans:
    """The number of rows in a subset that has an error, and their mean prediction and outcome."""

    rows: int
    predicted: float
    observed: float
