"""What monitoring a deployed model's log of predictions returns, and what follows from it.

The monitor raises an alarm if a sequential test finds a calibration error beyond the tolerances,
which are the largest errors that the user accepts. No alarm is no proof of calibration, so the
monitor then runs an ordinary one-off test, an audit, on the latest labelled rows.
It also looks for *problems* that neither would show, such as labels that have stopped.
`MonitorResult.outcome` combines the three, and `calmix.report` puts it into words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from calmix._audit.findings import Group, Status
from calmix._audit.groups import GroupResult
from calmix._audit.monitor.alarm import Alarm
from calmix._audit.monitor.discrimination import LostDiscrimination
from calmix._audit.monitor.periods import Period
from calmix._audit.monitor.shifted_scores import ShiftedScores
from calmix._audit.monitor.stale_labels import StaleLabels
from calmix._audit.monitor.stuck_scores import StuckScores
from calmix._audit.tolerances import Tolerances
from calmix._audit.verdict import Verdict
from calmix._data.drift import Difference

Problem: TypeAlias = StuckScores | ShiftedScores | LostDiscrimination | StaleLabels


class Outcome(Enum):
    """The conclusion that a log allows."""

    NO_LABELS = auto()
    ALARM = auto()
    PROBLEM = auto()  # no alarm, but the scores or the labels have a `Problem`
    SUSPECTED_ERROR = auto()  # no alarm, but the audit of the latest rows finds an error
    MISSING_LABELS = auto()  # no alarm, but labels that are not missing at random could hide one
    TOO_FEW_ROWS = auto()  # no alarm, but that audit cannot rule out too large an error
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
        labelled: How many of them have a label, and are judged.
        label_delay: How long the user said that a label can take to arrive.
        too_new: The number of rows that are newer than that, and are not judged yet.
        has_weights: Whether the rows have sampling weights.
        has_clusters: Whether they have clusters.
        is_dated: Whether times are seconds since 1970, or the caller's own numbers.
        period_name: The length of a period, such as "week", if it is a calendar period.
        periods: The metrics of each period that has rows, the earliest first.
        tolerances: The largest errors that raise no alarm.
        positive: The name of the positive class, if there is one.
        interval_level: The nominal coverage of a regression's prediction intervals, such as 0.9.
        drift: How the newest predictions differ from the earliest, the largest difference first.
        problems: The faults other than a calibration error, the most serious first.
        alarm: The first alarm, if there is one.
        failing: The groups with enough evidence for an alarm. None stands for all the rows.
        groups: The metrics of each group in the latest labelled rows.
        groups_start: The time at which those rows begin.
        recent_audit: The audit of the latest rows, if there are labels and no alarm.
    """

    task: str
    rows: int
    labelled: int
    label_delay: float | None
    too_new: int
    has_weights: bool
    has_clusters: bool
    is_dated: bool
    period_name: str | None
    periods: Sequence[Period]
    tolerances: Tolerances
    positive: str | None
    interval_level: float | None
    drift: list[Difference]
    problems: Sequence[Problem] = ()
    alarm: Alarm | None = None
    failing: Sequence[Group | None] = ()
    groups: Sequence[GroupResult] = ()
    groups_start: float | None = None
    recent_audit: RecentAudit | None = None

    @property
    def outcome(self) -> Outcome:
        """The conclusion. The first reason for doubt that applies decides it."""
        if self.alarm:
            return Outcome.ALARM
        if self.problems:
            return Outcome.PROBLEM
        if self.recent_audit is None:
            return Outcome.NO_LABELS
        verdict = self.recent_audit.verdict
        # A material finding is a significant error that may exceed a tolerance. The other faults
        # are predictions no better than a constant, or so good that the labels probably leaked.
        if verdict.material_findings or verdict.lacks_skill or verdict.is_too_good:
            return Outcome.SUSPECTED_ERROR
        if verdict.missing_label_question:
            return Outcome.MISSING_LABELS
        if verdict.open_questions:  # confidence intervals that reach beyond a tolerance
            return Outcome.TOO_FEW_ROWS
        return Outcome.CALIBRATED

    @property
    def status(self) -> Status:
        """The conclusion in one word."""
        if self.alarm:
            return self.alarm.status
        return Status.CALIBRATED if self.outcome is Outcome.CALIBRATED else Status.INCONCLUSIVE
