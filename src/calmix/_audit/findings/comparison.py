"""The numbers that show a calibration error: what a model predicted, beside what was observed.

For example, a `Comparison` may say that some rows have a mean predicted risk of 30%, but an
observed rate of 42% (95% confidence interval 37% to 47%). An audit attaches one to each error that
it finds or cannot rule out, and the report quotes it.
"""

from dataclasses import dataclass

from calmix._audit.findings.kinds import Direction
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
    """The predicted value for some rows, beside the observed one.

    Attributes:
        predicted: The mean predicted rate, or 0 if `observed` is itself a measure of error.
        observed: The observed rate, with its confidence interval. It may instead be a regression's
            mean error (target minus prediction), or an expected calibration error (ECE or ENCE).
        searched: Whether the confidence interval is widened to allow for the search that chose
            these rows.
        counts: The counts behind a rate.
        lacks_outcomes: Whether censoring (loss to follow-up) has left no outcomes to judge by.
    """

    predicted: float
    observed: Interval
    searched: bool = False
    counts: EventCounts | None = None
    lacks_outcomes: bool = False

    @property
    def gap(self) -> Interval:
        """The predicted value minus the observed one."""
        value, low, high = self.observed
        return Interval(self.predicted - value, self.predicted - high, self.predicted - low)

    @property
    def direction(self) -> Direction:
        """Whether the predicted value is too high or too low. An ECE or ENCE has no direction."""
        return Direction.TOO_HIGH if self.gap.value > 0 else Direction.TOO_LOW

    @property
    def is_slight(self) -> bool:
        """Whether the gap's whole confidence interval lies within ±`SLIGHT_GAP`, for a rate."""
        return max(abs(limit) for limit in self.gap) <= SLIGHT_GAP


@dataclass(frozen=True, kw_only=True)
class SubsetMeans:
    """The number of rows in a range or a segment, and their mean prediction and outcome."""

    rows: int
    predicted: float
    observed: float
