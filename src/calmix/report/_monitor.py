"""The result of `calmix.monitor`, as users get it, and its JSON.

The monitor divides a log of predictions into periods, and raises an alarm if the model has become
miscalibrated. `Monitoring` presents those statistics. Its sentences come from `_monitor_document`,
and its HTML from `_monitor_page`. The base class `Result` provides the public methods that all
reports share, and calls the underscore methods here.
"""

from calmix._audit.monitor.result import MonitorResult, Problem
from calmix._data.log import format_time
from calmix._utils.files import Json
from calmix.report._context import ReportContext
from calmix.report._drift import drift_to_json
from calmix.report._json import metrics_json
from calmix.report._monitor_document import MonitorDocument
from calmix.report._monitor_problems import word_problem
from calmix.report._result import Result, VerdictText
from calmix.report._statistics_json import group_json
from calmix.report._tables import period_values
from calmix.report._verdict_json import tolerances_json


class Monitoring(Result):
    """The result of `calmix.monitor`. Print it for the verdict; a notebook shows the whole page."""

    def __init__(self, result: MonitorResult, context: ReportContext) -> None:
        self._document = MonitorDocument.of(result, context)

    @property
    def alarm(self) -> Json | None:
        """The alarm, or None.

        Its keys are `time` (when it was raised), `since` (when the error probably began), the
        `kind` of error, a `text`, and the `column` and `group` if the error is one group's.
        """
        result = self._document.result
        if result.alarm is None:
            return None
        group = result.alarm.group
        return {
            "time": format_time(result.alarm.time, result.is_dated),
            "since": format_time(result.alarm.since, result.is_dated),
            "kind": result.alarm.kind.value,
            "text": self._document.alarm_text,
            "column": group.column if group else None,
            "group": group.value if group else None,
        }

    @property
    def periods(self) -> list[Json]:
        """The periods, each with its `start`, its `rows`, how many are `labelled`, and metrics."""
        result = self._document.result
        periods = []
        for period in result.periods:
            content = {
                "start": format_time(period.start, result.is_dated),
                "rows": period.rows,
                "labelled": period.labelled,
                "mean_score": period.mean_prediction,
                **metrics_json(period_values(period)),
                "moved": period.has_drifted,
            }
            if period.evidence is not None:
                content["evidence"] = period.evidence
            periods.append(content)
        # Give all periods the same keys, with None where one has no value.
        every_key = dict.fromkeys(key for content in periods for key in content)
        return [every_key | content for content in periods]

    def _verdict_text(self) -> VerdictText:
        return self._document.verdict

    def _to_json(self) -> Json:
        """Return the results of the monitoring, in a form that can be saved as JSON."""
        result = self._document.result
        context = self._document.context
        content: Json = {
            "task": result.task,
            "rows": result.rows,
            "labelled": result.labelled,
            "label_delay": result.label_delay,
            "too_new": result.too_new,
            "period": result.period_name,
            "tolerances": tolerances_json(result.tolerances, result.task),
            "alarm": self.alarm,
            "problems": [_problem_json(problem, result) for problem in result.problems],
            "drift": drift_to_json(result.drift),
            "positive": result.positive,
        }
        if result.interval_level is not None:
            content["level"] = result.interval_level
        content["verdict"] = self.verdict
        content["periods"] = self.periods
        if result.groups:
            content["groups"] = [group_json(group) for group in result.groups]
        content["notes"] = [note.text for note in context.notes]
        content["description"] = context.full_description
        return content

    def _render(self) -> str:
        from calmix.report._monitor_page import render  # matplotlib takes a second to import

        return render(self._document)


def _problem_json(problem: Problem, result: MonitorResult) -> Json:
    """Convert a problem, such as stale labels."""
    worded = word_problem(problem, result)
    return {
        "kind": problem.kind,
        "since": format_time(problem.since, result.is_dated),
        "text": f"{worded.headline} {worded.detail}",
    }


def monitor_document(monitoring: Monitoring) -> MonitorDocument:
    """Return the statistics and text inside a `Monitoring`, for calmix's internal use."""
    return monitoring._document  # noqa: SLF001
