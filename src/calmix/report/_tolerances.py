"""Sentences about the tolerances: the largest calibration errors that the user accepts.

There are three, and one that does not apply to the task is infinite:

- `gap` limits the difference between a predicted and an observed rate, such as 0.05;
- `factor` limits the ratio between a classifier's expected and observed counts, such as 1.25;
- `bias` limits a regression's mean error, in predicted standard deviations.
"""

import math

from calmix._audit.findings import EventCounts, Quantity
from calmix._audit.tolerances import Tolerances
from calmix._audit.verdict import Verdict
from calmix.report._format import format_points


def describe_tolerances(tolerances: Tolerances) -> str:
    """Return the tolerances as a phrase that completes "The tolerances are ..."."""
    gap = f"{100 * tolerances.gap:g} percentage points"
    is_classifier = math.isfinite(tolerances.factor)
    if is_classifier:
        return (
            f"a gap of {gap} between the predicted and the observed rate, and a factor of "
            f"{tolerances.factor:g} between the expected and the observed count (of events, or of "
            "wrong predictions)"
        )
    coverage = f"a gap of {gap} in the coverage of the prediction intervals"
    if math.isfinite(tolerances.bias):
        return f"{coverage}, and a bias of {tolerances.bias:g} predicted standard deviations"
    return coverage


def compare_with_tolerance(verdict: Verdict) -> str:
    """Return a sentence that compares the audit's most serious error with its tolerance.

    An example is "The gap of 7.0 percentage points exceeds the tolerance of 5."
    """
    finding = verdict.findings[0]
    tolerances = verdict.tolerances
    if not finding.material:  # The error's whole confidence interval is within the tolerances.
        return ""
    if finding.quantity in (Quantity.ENCE, Quantity.SLOPE):  # Neither is a gap.
        return ""
    if finding.quantity is Quantity.BIAS:
        return f"The tolerance is {tolerances.bias:g} predicted standard deviations."

    gap = abs(finding.comparison.gap.value)
    if gap > tolerances.gap:
        return (
            f"The gap of {format_points(gap)} percentage points exceeds the tolerance of "
            f"{100 * tolerances.gap:g}."
        )
    events = finding.comparison.counts
    if events:
        non_events = events.complement()
        if _differ_by(events, tolerances.factor) or _differ_by(non_events, tolerances.factor):
            return f"The counts differ by more than the tolerated factor of {tolerances.factor:g}."
    return "This estimate is within the tolerances, but a larger error is not ruled out."


def _differ_by(counts: EventCounts, factor: float) -> bool:
    """Return whether the expected and the observed count differ by more than a factor."""
    return max(counts.expected, counts.observed) > factor * min(counts.expected, counts.observed)


def describe_what_is_ruled_out(verdict: Verdict) -> str:
    """Return the clause that says in which rows the error is shown to be within the tolerances."""
    if verdict.sample.task == "regression":
        scope = "each fifth of the rows, by prediction and by standard deviation"
    else:
        scope = "each fifth of the rows, by predicted probability"
    if verdict.sample.has_groups:
        scope += ", and in each group as a whole"
    return f"in {scope}, the error is within the tolerances"
