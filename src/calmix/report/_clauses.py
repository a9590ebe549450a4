"""The building blocks of the sentences that compare predictions with outcomes.

Audits and the monitor share these clauses, so that a result is worded alike wherever it appears. A
clause starts in lower case and has no full stop. Each observed value is an `Interval`: an estimate
with its 95% confidence interval (CI), which `is_widened` if it is corrected for multiple testing.

With time-to-event data, a row `is_censored` if its follow-up ended before its outcome was known.
The observed values are then estimates, and the clauses say so.
"""

from dataclasses import dataclass

from calmix._audit.findings import ALL_ROWS, Direction, EventCounts, Finding
from calmix._audit.sample import Sample
from calmix.metrics._estimates import Interval
from calmix.report._cells import format_cell
from calmix.report._format import (
    confidence_interval,
    format_count,
    format_percent,
    upper_first,
)


@dataclass(frozen=True, kw_only=True)
class Statement:
    """A problem in words: a headline in three parts, and a `detail` that gives the numbers.

    In "Where 'age' is at least 60, the model is overconfident.", `where` is the part before the
    comma, `subject` is "the model", and `predicate` is "is overconfident".
    """

    where: str = ""
    subject: str = "the model"
    predicate: str
    detail: str

    def headline(self, subject: str | None = None) -> str:
        """Return the headline, with another subject if one is given."""
        clause = f"{subject or self.subject} {self.predicate}."
        return f"{self.where}, {clause}" if self.where else upper_first(clause)

    @property
    def text(self) -> str:
        """The headline followed by the detail."""
        return f"{self.headline()} {self.detail}"


def risk_clause(
    predicted: float, observed: Interval, *, is_censored: bool, is_widened: bool = False
) -> str:
    """Compare the mean predicted probability of an event (its risk) with how often it occurred.

    Example: "the mean predicted risk is 30.0%, and the observed risk is 20.0% (95% CI 17.6% to
    22.6%)".
    """
    name = "observed risk, adjusted for censoring," if is_censored else "observed risk"
    interval = confidence_interval(observed, format_percent, is_widened=is_widened)
    return (
        f"the mean predicted risk is {format_percent(predicted)}, and the {name} is "
        f"{format_percent(observed.value)} {interval}"
    )


def accuracy_clause(confidence: float, accuracy: Interval, *, is_widened: bool = False) -> str:
    """Compare the mean probability of the predicted class (the confidence) with the accuracy.

    Example: "the mean confidence is 90.0%, and the accuracy is 83.0% (95% CI 80.5% to 85.2%)".
    """
    interval = confidence_interval(accuracy, format_percent, is_widened=is_widened)
    return (
        f"the mean confidence is {format_percent(confidence)}, and the accuracy is "
        f"{format_percent(accuracy.value)} {interval}"
    )


def coverage_clause(level: float, coverage: Interval, *, is_widened: bool = False) -> str:
    """Compare the nominal `level` of a regression's prediction intervals with their coverage.

    Example: "the 90% prediction intervals contain 80.0% of the true values (95% CI 77.4% to
    82.4%)".
    """
    interval = confidence_interval(coverage, format_percent, is_widened=is_widened)
    return (
        f"the {intervals_title(level)} contain {format_percent(coverage.value)} of the true "
        f"values {interval}"
    )


def intervals_title(level: float) -> str:
    """Return a phrase such as "90% prediction intervals"."""
    return f"{100 * level:g}% prediction intervals"


def expected_and_observed(counts: EventCounts, noun: str, *, is_censored: bool = False) -> str:
    """Return a clause such as "300 events were expected and 100 observed"."""
    how = "estimated after adjusting for censoring" if is_censored else "observed"
    expected = format_count(counts.expected)
    return f"{expected} {noun} were expected and {format_count(counts.observed)} {how}"


def observed_expected_ratio(ratio: Interval) -> str:
    """Return, for example, "an observed-to-expected ratio (O:E) of 0.667 (95% CI ...)"."""
    return f"an observed-to-expected ratio (O:E) of {format_estimate(ratio)}"


def format_estimate(estimate: Interval) -> str:
    """Return, for example, "0.667 (95% CI 0.543 to 0.811)", with the digits of a table's cell."""
    cell = format_cell(estimate)
    return f"{cell.value} (95% CI {cell.interval})" if cell.interval else cell.value


def has_censoring(sample: Sample) -> bool:
    """Return whether any row's follow-up ended before its outcome was known."""
    return sample.follow_up is not None and sample.follow_up.censored > 0


def over_or_underconfident(finding: Finding) -> str:
    """Return "overconfident" or "underconfident", with "slightly" for a small overall error."""
    is_overconfident = finding.direction in (Direction.TOO_HIGH, Direction.TOO_NARROW)
    word = "overconfident" if is_overconfident else "underconfident"
    is_overall = finding.place == ALL_ROWS and finding.class_name is None
    return f"slightly {word}" if finding.slight and is_overall else word
