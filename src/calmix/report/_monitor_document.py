"""The verdict of `calmix monitor` in words: a headline, the evidence, its limits, and what to do.

The monitor reads a log of predictions in order of time. A sequential test raises an alarm once it
has enough evidence of a calibration error beyond the tolerances (the largest errors that the user
accepts). If there is an alarm, the verdict describes it.

The absence of an alarm does not show that the model is calibrated. In that case the verdict rests
on an ordinary audit of the latest rows, and `result.outcome` selects the headline and the advice.

With or without an alarm, the headline also names any problems, such as a scorer that is stuck.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from calmix._audit.monitor.alarm import Alarm
from calmix._audit.monitor.result import MonitorResult, Outcome, RecentAudit
from calmix._audit.monitor.shifted_scores import ShiftedScores
from calmix._audit.monitor.stuck_scores import StuckScores
from calmix._models.drift import describe_difference
from calmix._utils.messages import option, plural, quote_all
from calmix.report._alarm import alarm_evidence, alarm_headline, summarize_alarm, time_in_words
from calmix.report._context import ReportContext
from calmix.report._format import join_sentences, lower_first
from calmix.report._monitor_problems import word_problem
from calmix.report._result import VerdictText
from calmix.report._verdict import word_verdict

_HEADLINES = {
    Outcome.NO_LABELS: "Inconclusive: no row has a label yet, so calibration cannot be checked.",
    Outcome.SUSPECTED_ERROR: "No alarm, but an audit of the latest rows suggests a problem.",
    Outcome.MISSING_LABELS: (
        "Inconclusive: there is no alarm, but the missing labels could hide an error, because the "
        "labelled rows are not a random sample."
    ),
    Outcome.TOO_FEW_ROWS: (
        "Inconclusive: there is no alarm, but the latest rows are too few to confirm calibration."
    ),
    Outcome.CALIBRATED: "No alarm: on the latest rows, calibration is within the tolerances.",
}
_ALL_TOO_NEW = (
    "Inconclusive: no labelled row is older than the label delay, so calibration cannot be checked."
)
_ACTIONS = {
    Outcome.NO_LABELS: "Do not treat calibration as confirmed. Check again as labels arrive.",
    Outcome.SUSPECTED_ERROR: (
        "Investigate the latest rows. Repeated audits sometimes find an error by chance, so "
        "confirm it before you change the model."
    ),
    Outcome.MISSING_LABELS: (
        "Do not treat calibration as confirmed. Find out why labels are missing, and obtain them."
    ),
    Outcome.TOO_FEW_ROWS: "Do not treat calibration as confirmed. Check again as the log grows.",
    Outcome.CALIBRATED: "No correction is needed now. Check again as the log grows.",
}


@dataclass(frozen=True)
class MonitorDocument:
    """A monitored log's statistics, where it came from, and its verdict and alarm in words."""

    result: MonitorResult
    context: ReportContext
    verdict: VerdictText
    alarm_text: str | None

    @classmethod
    def of(cls, result: MonitorResult, context: ReportContext) -> Self:
        """Put a monitored log's verdict and alarm into words."""
        alarm = result.alarm
        verdict = _alarm_verdict(alarm, result) if alarm else _verdict_without_alarm(result)
        verdict = _with_problems(verdict, result)
        verdict = _with_unchecked_groups(verdict, result, context.unsearched)
        # A warning has a `doubt` if it suggests that the results are too optimistic.
        doubts = [str(note.doubt) for note in context.notes if note.doubt]
        verdict = replace(verdict, uncertain=join_sentences(*doubts, verdict.uncertain))
        alarm_text = summarize_alarm(alarm, result) if alarm else None
        return cls(result, context, verdict, alarm_text)


def _alarm_verdict(alarm: Alarm, result: MonitorResult) -> VerdictText:
    """Word the verdict on a log that has raised an alarm."""
    start_is_estimated = "" if alarm.is_from_start else "The start of the error is an estimate."
    predictions = "this group's predictions" if alarm.group else "the predictions"
    rows = "the group's rows" if alarm.group else "the rows"
    return VerdictText(
        status=result.status,
        headline=f"Alarm: {lower_first(alarm_headline(alarm, result))}",
        found=join_sentences(*alarm_evidence(alarm, result)),
        uncertain=join_sentences(
            "The log does not show the cause.", start_is_estimated, *_caveats(result)
        ),
        action=(
            f"Do not rely on {predictions}, and review the decisions made since the error began. "
            "First check for a real change in outcomes, or in how they are recorded, which "
            "recalibration would hide. Only then recalibrate or retrain the model."
        ),
        how_to=(
            f"To recalibrate, run `calmix calibrate` on {rows} since the error began. Keep this "
            "log as the record, and monitor the corrected model in a new one."
        ),
    )


def _verdict_without_alarm(result: MonitorResult) -> VerdictText:
    """Word the verdict on a log with no alarm, from the audit of its latest rows.

    A log with problems gets its headline and its advice from `_with_problems`.
    """
    found = ""
    uncertain = ""
    further_doubts = ""
    if result.recent_audit:
        recent = word_verdict(result.recent_audit.verdict)
        found = _describe_recent_audit(result.recent_audit, recent, result)
        uncertain = recent.uncertain
        further_doubts = recent.further_doubts
    is_all_too_new = result.outcome is Outcome.NO_LABELS and result.too_new
    is_suspected = result.outcome is Outcome.SUSPECTED_ERROR
    return VerdictText(
        status=result.status,
        headline=_ALL_TOO_NEW if is_all_too_new else _HEADLINES.get(result.outcome, ""),
        found=found,
        uncertain=join_sentences(*_caveats(result), uncertain),
        action=_ACTIONS.get(result.outcome, ""),
        further_doubts=further_doubts,
        how_to="For the details, run `calmix audit` on those rows." if is_suspected else "",
    )


def _with_problems(verdict: VerdictText, result: MonitorResult) -> VerdictText:
    """Add the log's problems to a verdict. Without an alarm, they lead it."""
    if not result.problems:
        return verdict
    worded = [word_problem(problem, result) for problem in result.problems]
    headline = join_sentences(*(problem.headline for problem in worded))
    detail = join_sentences(*(problem.detail for problem in worded))
    action = join_sentences(*(problem.action for problem in worded))
    how_to = join_sentences(*(problem.how_to for problem in worded))
    if not result.alarm:
        no_labels = "" if result.labelled else "No row has a label to judge by yet."
        return replace(
            verdict,
            headline=f"Inconclusive: {lower_first(headline)}",
            found=join_sentences(detail, no_labels, verdict.found),
            action=action,
            how_to=how_to,
        )
    is_stuck = any(isinstance(problem, StuckScores) for problem in result.problems)
    if not is_stuck:  # To recalibrate on a stuck scorer's rows would spoil the model.
        action = join_sentences(verdict.action, action)
        how_to = join_sentences(verdict.how_to, how_to)
    return replace(
        verdict,
        headline=join_sentences(verdict.headline, headline),
        found=join_sentences(verdict.found, detail),
        action=action,
        how_to=how_to,
    )


def _with_unchecked_groups(
    verdict: VerdictText, result: MonitorResult, unused_columns: Sequence[str]
) -> VerdictText:
    """Name the unused columns that could be groups, or say that no group was checked."""
    if not result.labelled:
        return verdict
    if unused_columns:
        doubt = (
            f"Groups by {quote_all(unused_columns)} were not checked, and errors in them can "
            "cancel out overall."
        )
        how_to = f"To monitor each group, add `{option('group', unused_columns[0])}`."
        verdict = replace(verdict, how_to=join_sentences(verdict.how_to, how_to))
    else:
        doubt = "" if result.groups or result.alarm else "No subgroups were checked."
    return replace(verdict, uncertain=join_sentences(verdict.uncertain, doubt))


def _describe_recent_audit(audit: RecentAudit, verdict: VerdictText, result: MonitorResult) -> str:
    """Say which rows raised no alarm, and what the audit of the latest rows found."""
    first = time_in_words(audit.first_labelled, result)
    last = time_in_words(audit.last_labelled, result)
    no_alarm = (
        f"No alarm was raised in {plural(result.labelled, 'labelled row')}, from {first} to {last}."
    )
    if result.problems and not audit.verdict.material_findings:
        return no_alarm  # To add that those rows are calibrated would be false reassurance.
    return (
        f"{no_alarm} The rows from {time_in_words(audit.start, result)} on were also audited. "
        f"{verdict.headline} {verdict.found}"
    )


def _caveats(result: MonitorResult) -> list[str]:
    """Return warnings about rows that have no label yet, and about distribution shift."""
    sentences = []
    if result.too_new:
        sentences.append(
            f"The newest {plural(result.too_new, 'row')} are within the label delay, and are not "
            "judged yet."
        )
    n_unlabelled = result.rows - result.too_new - result.labelled
    if n_unlabelled:
        sentences.append(
            f"No label has arrived yet for {plural(n_unlabelled, 'row')}. If one outcome is "
            "reported sooner than another, the newest labels are misleading."
        )
    is_shift_a_problem = any(isinstance(problem, ShiftedScores) for problem in result.problems)
    if result.drift and not is_shift_a_problem:
        shift = describe_difference(result.drift[0])
        sentences.append(f"The newest predictions show distribution shift: {shift}.")
    return sentences
