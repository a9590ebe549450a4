"""The sentences on the monitor's problems: faults that a log can show without a calibration error.

They are scores that are stuck or have shifted, a loss of discrimination, and stale labels.
"""

from dataclasses import dataclass

from calmix._audit.monitor.discrimination import LostDiscrimination
from calmix._audit.monitor.result import MonitorResult, Problem
from calmix._audit.monitor.shifted_scores import ShiftedScores
from calmix._audit.monitor.stale_labels import StaleLabels
from calmix._audit.monitor.stuck_scores import StuckScores
from calmix._models.drift import describe_difference
from calmix._utils.messages import option, plural
from calmix.report._alarm import time_in_words
from calmix.report._format import confidence_interval, format_number


@dataclass(frozen=True, kw_only=True)
class WordedProblem:
    """A problem in words.

    Attributes:
        headline: A short sentence on what happened.
        detail: The evidence.
        action: What to do.
        how_to: Any option that helps, between backticks.
    """

    headline: str
    detail: str
    action: str
    how_to: str = ""


def word_problem(problem: Problem, result: MonitorResult) -> WordedProblem:
    """Put one of a result's problems into words."""
    match problem:
        case StuckScores():
            return _word_stuck_scores(problem, result)
        case ShiftedScores():
            return _word_shifted_scores(problem, result)
        case LostDiscrimination():
            return _word_lost_discrimination(problem, result)
        case StaleLabels():
            return _word_stale_labels(problem, result)


def _word_stuck_scores(stuck: StuckScores, result: MonitorResult) -> WordedProblem:
    """Say which score was repeated, since when, and whether it still is."""
    constant = f"a constant score of {stuck.value:.4g}"
    since = time_in_words(stuck.since, result)
    if stuck.until is None:
        headline = f"The scorer has been stuck at {constant} since {since}."
        action = "Repair the scorer or its inputs, and review the decisions made since it stuck."
    else:
        until = time_in_words(stuck.until, result)
        headline = f"The scorer was stuck at {constant} from {since} to {until}."
        action = (
            "Review the decisions made while the scorer was stuck. Once the cause is repaired, "
            "start a new log."
        )
    if stuck.rows == result.rows:
        detail = "Every row of the log has the same score."
    else:
        detail = (
            f"All or nearly all of the {stuck.rows:,} rows of that time have the same score, "
            "whereas the scores of the other rows vary."
        )
    return WordedProblem(headline=headline, detail=detail, action=action)


def _word_shifted_scores(shifted: ShiftedScores, result: MonitorResult) -> WordedProblem:
    since = time_in_words(shifted.since, result)
    return WordedProblem(
        headline="The scores of the newest rows have shifted.",
        detail=f"In the rows from {since} on, {describe_difference(shifted.differences[0])}.",
        action=(
            "Check the model's inputs for a fault. If the population has really changed, validate "
            "the model on it, and start a new log."
        ),
    )


def _word_lost_discrimination(lost: LostDiscrimination, result: MonitorResult) -> WordedProblem:
    """Compare the AUROC or the accuracy of the earliest rows with that of the latest."""
    metric = lost.metric.title if lost.metric.spelled_out else lost.metric.title.lower()
    earliest = format_number(lost.earliest.value)
    latest = format_number(lost.latest.value)
    return WordedProblem(
        headline=(
            f"The model has lost discrimination: its {metric} has fallen from {earliest} to "
            f"{latest}."
        ),
        detail=(
            f"The {metric} is {earliest} {confidence_interval(lost.earliest, format_number)} in "
            f"the earliest labelled rows, and {latest} "
            f"{confidence_interval(lost.latest, format_number)} in those from "
            f"{time_in_words(lost.since, result)} on."
        ),
        action=(
            "Look for an input that has gone missing or changed its meaning, or retrain the "
            "model. Recalibration cannot restore discrimination."
        ),
    )


def _word_stale_labels(stale: StaleLabels, result: MonitorResult) -> WordedProblem:
    """Say when the useful labels ended, and how many rows have come since."""
    later_rows = plural(stale.later_rows, "later row")
    if stale.later_labels:
        detail = f"The {later_rows} have only {plural(stale.later_labels, 'label')} to judge by."
    else:
        detail = f"There is no label to judge by in the {later_rows}."
    return WordedProblem(
        headline=(
            "The labels are stale: the last useful ones are from "
            f"{time_in_words(stale.since, result)}."
        ),
        detail=detail,
        action="Do not treat the newest rows as calibrated. Find out why their labels are missing.",
        how_to=f"If labels always take this long, give their delay with `{option('label_delay')}`.",
    )
