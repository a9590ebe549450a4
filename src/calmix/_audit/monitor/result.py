"""What monitoring a deployed model's log of predictions returns, and what follows from it.

The monitor raises an alarm if a sequential test finds a calibration error beyond the tolerances,
which are the largest errors that the user accepts. No alarm is no proof of calibration, so the
monitor then runs an ordinary one-off test, an audit, on the latest labelled rows.
`MonitorResult.outcome` combines the two, and `calmix.report` puts it into words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from calmix._audit.findings import Status
from calmix._audit.monitor.alarm import Alarm
from calmix._audit.monitor.periods import Period
from calmix._audit.tolerances import Tolerances
from calmix._audit.verdict import Verdict
from calmix._data.drift import Difference


class Outcome(Enum):
    """The conclusion that a log allows."""

    NO_LABELS = auto()
    ALARM = auto()
    SUSPECTED_ERROR = auto()  # no alarm, but the audit of the latest rows finds a problem
    TOO_FEW_ROWS = auto()  # no alarm, but that audit cannot rule out too large an error
    STALE_LABELS = auto()  # that audit passes, but the newest rows lack labels or have drifted
    CALIBRATED = auto()


@dataclass(frozen=True, kw_only=True)
class RecentAudit:
    """The audit of the latest labelled rows, which is made if there is no alarm.

    Attributes:
        verdict: Whether those rows are calibrated.
        start: The time at which the audited rows begin.
        first_labelled: The time of the first labelled row in the whole log.
        last_labelled: The time of the last labelled row.
    """

    verdict: Verdict
    start: float
    first_labelled: float
    last_labelled: float


@dataclass(frozen=True, kw_only=True)
class MonitorResult:
    """The result of monitoring a log.

    Attributes:
        task: "classification" or "regression".
        rows: The number of rows.
        labelled: How many of them have a label.
        is_dated: Whether times are seconds since 1970, or the caller's own numbers.
        period_name: The length of a period, such as "week", if it is a calendar period.
        periods: The metrics of each period that has rows, the earliest first.
        tolerances: The largest errors that raise no alarm.
        positive: The name of the positive class, if there is one.
        interval_level: The nominal coverage of a regression's prediction intervals, such as 0.9.
        drift: How the newest predictions differ from the earliest, the largest difference first.
        alarm: The first alarm, if there is one.
        recent_audit: The audit of the latest rows, if there are labels and no alarm.
    """

    task: str
    rows: int
    labelled: int
    is_dated: bool
    period_name: str | None
    periods: Sequence[Period]
    tolerances: Tolerances
    positive: str | None
    interval_level: float | None
    drift: list[Difference]
    alarm: Alarm | None = None
    recent_audit: RecentAudit | None = None

    @property
    def outcome(self) -> Outcome:
        """The conclusion. The first reason for doubt that applies decides it."""
        if self.alarm:
            return Outcome.ALARM
        if self.recent_audit is None:
            return Outcome.NO_LABELS
        verdict = self.recent_audit.verdict
        # A material finding is a significant error that may exceed a tolerance. The other problems
        # are predictions no better than a constant, or so good that the labels probably leaked.
        if verdict.material_findings or verdict.lacks_skill or verdict.is_too_good:
            return Outcome.SUSPECTED_ERROR
        if verdict.open_questions:  # confidence intervals that reach beyond a tolerance
            return Outcome.TOO_FEW_ROWS
        latest_period = self.periods[-1]
        if self.drift or latest_period.labelled == 0:
            return Outcome.STALE_LABELS
        return Outcome.CALIBRATED

    @property
    def status(self) -> Status:
        """The conclusion in one word."""
        if self.alarm:
            return self.alarm.status
        return Status.CALIBRATED if self.outcome is Outcome.CALIBRATED else Status.INCONCLUSIVE
