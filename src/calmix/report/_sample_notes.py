"""Notes that help a reader interpret an audit's numbers, shown on the page and in the terminal.

They explain what the audit did about weights, clusters of dependent rows, probabilities of exactly
0 or 1, and censoring. Censoring arises in time-to-event data, where the model predicts the risk of
an event by some time (the horizon). A row whose follow-up ended earlier is censored: its outcome is
unknown, so the number of events has to be estimated.
"""

from calmix._audit.results import AuditResult
from calmix._audit.risk import RiskCounts
from calmix._audit.sample import FollowUpCounts, Sample
from calmix._utils.messages import option, plural
from calmix.metrics._recalibration import certain_rows_note
from calmix.metrics._scores import ZERO_STAND_IN
from calmix.report._format import format_count
from calmix.report._places import class_title


def describe_sample(sample: Sample) -> str:
    """Return two sentences on the rows' weights and clusters, or nothing if they have neither."""
    clauses = []
    if sample.is_weighted:
        clauses.append("are weighted for censoring" if sample.follow_up else "are weighted")
    if sample.clusters:
        clauses.append(f"fall into {plural(sample.clusters, 'cluster')}")
    if not clauses:
        return ""
    return (
        f"The rows {' and '.join(clauses)}. "
        "The confidence intervals allow for that: the effective sample size is about "
        f"{round(sample.effective_rows):,}."
    )


def describe_events(counts: RiskCounts, sample: Sample) -> str:
    """Return, for example, "285 observed; 300 expected by the model", with any censoring."""
    total = format_count(counts.observed)
    if sample.follow_up and sample.follow_up.censored:
        observed = (
            f"{sample.follow_up.events:,} observed; {total} estimated after adjusting for censoring"
        )
    else:
        observed = f"{total} observed{' (weighted)' if sample.is_weighted else ''}"
    return f"{observed}; {format_count(counts.expected)} expected by the model"


def statistical_notes(result: AuditResult) -> list[str]:
    """Return what a reader must know about censoring, and about probabilities of 0 and 1."""
    notes = []
    risk = result.risk
    follow_up = result.verdict.sample.follow_up
    if risk and follow_up:
        notes.append(_describe_follow_up(follow_up, risk.counts.positive))
    if result.classifier and result.classifier.zero_probability_rows:
        rows = plural(result.classifier.zero_probability_rows, "row")
        notes.append(
            f"The true class has a probability of exactly 0 in {rows}, which makes NLL infinite. "
            f"The NLL shown puts {ZERO_STAND_IN:g} in place of those zeros."
        )
    # A risk of exactly 0 or 1 has no finite logit, which the calibration intercept and slope need.
    if risk and risk.certain_rows and risk.metrics["calibration_intercept"]:
        notes.append(certain_rows_note(risk.certain_rows, risk.certain_and_wrong))
    return notes


def _describe_follow_up(follow_up: FollowUpCounts, event: str) -> str:
    """Count the ways in which follow-up ended, and say what the estimated counts assume."""
    if follow_up.competing is None:
        others = f"{follow_up.reached:,} reached that time without it"
        assumption = (
            ", and that nothing else, such as death from another cause, prevented the event"
        )
    else:
        others = (
            f"{follow_up.competing:,} had a competing event and count as non-events, "
            f"{follow_up.reached:,} reached that time without either"
        )
        assumption = ""
    return (
        f"The risk is that of {class_title(event)} by a time of {follow_up.horizon:g}. Of the "
        f"rows, {follow_up.events:,} had the event by then, {others}, and {follow_up.censored:,} "
        "were followed for less (censored). Estimated counts include the events that the censored "
        f"rows would have had ({risk_estimator(follow_up)}). This assumes that they fared like the "
        f"others{assumption}."
    )


def risk_estimator(follow_up: FollowUpCounts) -> str:
    """Return the name of the method by which the observed risks were estimated."""
    return "Kaplan-Meier" if follow_up.competing is None else "Aalen-Johansen"


def follow_up_assumptions(follow_up: FollowUpCounts) -> list[str]:
    """Return the verdict's sentences on what is assumed of censored rows and competing events."""
    sentences = []
    if follow_up.censored:
        sentences.append(
            f"Follow-up was incomplete for {plural(follow_up.censored, 'row')}, which the results "
            "assume fared like the others."
        )
    if follow_up.competing is not None:
        rows = plural(follow_up.competing, "row")
        sentences.append(f"In {rows}, a competing event ruled the event out.")
    elif follow_up.censored:  # Without censored rows, the assumption would change no result.
        sentences.append(
            "No competing event is assumed. If one, such as death from another cause, ended some "
            "follow-up, the observed risk is overstated: give those rows a label of their own, and "
            f"name it with {option('competing')}."
        )
    return sentences
