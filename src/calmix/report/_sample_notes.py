"""Notes that help a reader interpret an audit's numbers, shown on the page and in the terminal.

They explain what the audit did about weights, clusters of dependent rows, probabilities of exactly
0 or 1, and censoring. Censoring arises in time-to-event data, where the model predicts the risk of
an event by some time (the horizon). A row whose follow-up ended earlier is censored: its outcome is
unknown, so the number of events has to be estimated.
"""

from calmix._audit.results import AuditResult
from calmix._audit.risk import RiskCounts
from calmix._audit.sample import Sample
from calmix._utils.messages import plural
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
        notes.append(
            f"The risk is that of {class_title(risk.counts.positive)} by a time of "
            f"{follow_up.horizon:g}. Of the rows, {follow_up.events:,} had the event by then, "
            f"{follow_up.reached:,} reached that time without it, and {follow_up.censored:,} were "
            "followed for less (censored). Estimated counts include the events that the censored "
            "rows would have had (Kaplan-Meier). This assumes that they fared like the others, "
            "and that nothing else, such as death from another cause, prevented the event."
        )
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
