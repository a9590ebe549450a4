"""The verdict with which an audit's report opens: is the model calibrated?

`judge` runs the hypothesis tests (search/) on a model's labelled predictions. They look for errors
in all the rows, in ranges of the predictions, in the user's groups, and in *segments*: subsets that
are defined by features, such as "age is at least 70". Each error is compared with a tolerance, the
largest error that the user accepts. This gives two lists:

- Findings: errors that are statistically significant. A finding is *material* unless it is shown to
  be within the tolerances, such as 0.05 for the gap between a predicted and an observed rate. If
  that gap is shown to be under 0.02, the report also calls it *slight*.
- Open questions: confidence intervals that are too wide to rule out an error beyond a tolerance,
  and any such error that missing labels could hide (missing_labels.py).

The status is "miscalibrated", "overconfident" or "underconfident" if there is a finding. Otherwise
it is "inconclusive" if there is an open question, and "calibrated" if there is none.

A verdict also gives the predicted and the observed rate of one event, which depends on the model:

    model                                     event
    binary classifier with a positive class   the label is that class, such as "fraud"
    any other classifier                      the predicted class is right
    regression                                the prediction interval holds the target

The first is called a binary risk. A classifier's predictions are `TopLabels`, or its subclass
`Probabilities` if every class has a probability. A regression's are `Gaussians`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from calmix._audit.bands import coverage_events, rate_interval
from calmix._audit.findings import (
    Finding,
    OpenQuestion,
    SegmentSensitivity,
    Status,
    severity_order,
)
from calmix._audit.groups import check_groups
from calmix._audit.missing_labels import missing_label_question
from calmix._audit.risk import count_risk, positive_class_name
from calmix._audit.sample import Sample, summarize_sample
from calmix._audit.sample_size import rows_needed
from calmix._audit.search.alphas import FALSE_ALARM_RATE
from calmix._audit.search.classes import ClassChecks
from calmix._audit.search.regression import RegressionChecks
from calmix._audit.search.search import search
from calmix._audit.search.top_label import TopLabelResult
from calmix._audit.settings import AuditSettings
from calmix._audit.skill import NoSkill, Score, SkillFinding, TooGood, check_skill
from calmix._audit.tolerances import Tolerances, tolerances_for
from calmix._data.predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._binned import check_bins
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Interval
from calmix.metrics._noise import NoiseFloor
from calmix.metrics._scores import accuracy_estimate


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether a model is calibrated.

    Attributes:
        sample: The rows that were judged.
        tolerances: The tolerances that they were judged by.
        positive_class: The name of the positive class, if the model is a binary risk.
        predicted_rate: How often the model expects its event (see the table above) to occur.
        observed_rate: How often that event occurred, with a 95% confidence interval.
        findings: The calibration errors: the material ones first, and then by severity.
        skill: A finding that the predictions are no better than a constant, or suspiciously good.
        open_questions: The errors beyond the tolerances that are not ruled out.
        tolerance_in_standard_errors: The input from which `rows_needed` was computed. A multi-label
            audit pools it over its labels.
        tail_question: An open question on the tenth of the rows with the lowest or the highest
            probabilities. It does not affect the status, since so few rows could seldom settle it.
        segment_sensitivity: How large an error in a segment could have been missed.
        rows_needed: How many rows would settle the open questions. It is None if there are none,
            or if no number would.
        noise_floor: The expected calibration error (ECE) that chance alone would give a perfectly
            calibrated model, if the ECE was tested.
        slope: A classifier's calibration slope: the positive class's, if there is one.
        top_label: The result for a multi-class model's confidence alone, if it has no error.
    """

    sample: Sample
    tolerances: Tolerances
    positive_class: str | None
    predicted_rate: float
    observed_rate: Interval
    findings: Sequence[Finding]
    skill: SkillFinding | None
    open_questions: Sequence[OpenQuestion]
    tolerance_in_standard_errors: Array
    tail_question: OpenQuestion | None
    segment_sensitivity: SegmentSensitivity | None
    rows_needed: int | None
    noise_floor: NoiseFloor | None
    slope: Interval | None
    top_label: TopLabelResult | None

    @property
    def deciding_finding(self) -> Finding | None:
        """The finding that sets the status.

        This is normally the most severe finding. But "overconfident" and "underconfident" say more
        than "miscalibrated", so a finding with either status is preferred. The exception is that a
        finding within the tolerances never takes precedence over a material one.
        """
        if not self.findings:
            return None
        most_severe = self.findings[0]
        for finding in self.findings:
            is_specific = finding.status in (Status.OVERCONFIDENT, Status.UNDERCONFIDENT)
            if is_specific and finding.material == most_severe.material:
                return finding
        return most_severe

    @property
    def status(self) -> Status:
        """The verdict in one word."""
        if self.deciding_finding:
            return self.deciding_finding.status
        return Status.INCONCLUSIVE if self.open_questions else Status.CALIBRATED

    @property
    def material_findings(self) -> list[Finding]:
        """The findings that are not shown to be within the tolerances."""
        return [finding for finding in self.findings if finding.material]

    @property
    def missing_label_question(self) -> OpenQuestion | None:
        """The error beyond the tolerances that missing labels could hide, if there is one."""
        questions = (question for question in self.open_questions if question.missing_fraction)
        return next(questions, None)

    @property
    def has_too_few_rows(self) -> bool:
        """Whether a question would stay open even if no label were missing."""
        return any(not question.missing_fraction for question in self.open_questions)

    @property
    def is_negligible(self) -> bool:
        """Whether errors were found, but all are slight, and no question is open."""
        if not self.findings or self.material_findings or self.open_questions:
            return False
        return all(finding.slight for finding in self.findings)

    @property
    def is_too_good(self) -> bool:
        """Whether the labels have probably leaked, or the model was fitted on these rows."""
        return isinstance(self.skill, TooGood)

    @property
    def matches_like_training_rows(self) -> bool:
        """Whether it is the calibration that is too good to be true, and not the accuracy."""
        return isinstance(self.skill, TooGood) and self.skill.score is Score.OBSERVED_EXPECTED

    @property
    def lacks_skill(self) -> bool:
        """Whether the model is shown to be hardly better than a constant prediction."""
        return isinstance(self.skill, NoSkill)


def judge(rows: Predictions, settings: AuditSettings, alpha: float = FALSE_ALARM_RATE) -> Verdict:
    """Check the user's settings, and judge whether predictions are calibrated.

    Args:
        rows: Predictions with one label each, as `Predictions.labelled` returns them.
        settings: The audit's options, with any rows that were left out for having no label.
        alpha: The largest chance of finding an error in a calibrated model.
    """
    check_bins(settings.bins)
    if rows.group:
        check_groups(rows.group)
    tolerances = tolerances_for(rows, settings.tolerances)
    checks: ClassChecks | RegressionChecks
    if isinstance(rows, Gaussians):  # a regression
        checks = RegressionChecks(rows, tolerances, settings.bins)
    else:
        assert isinstance(rows, TopLabels)
        checks = ClassChecks(rows, tolerances, settings.bins)
    evidence = search(checks, alpha)

    # Each test contributed an array, with an entry for each of its confidence intervals.
    tolerance_in_standard_errors = np.concatenate(evidence.tolerance_in_standard_errors)
    needed = None
    if evidence.open_questions:
        needed = rows_needed(tolerance_in_standard_errors, len(rows))
    # A subset's missing labels are worth naming only if nothing else keeps the model from passing.
    has_material_error = any(finding.material for finding in evidence.findings)
    would_pass = not has_material_error and not evidence.open_questions
    hidden_error = missing_label_question(
        rows, settings.unlabelled, tolerances, checks_subsets=would_pass
    )
    if hidden_error:
        evidence.open_questions.append(hidden_error)

    noise_floor = None
    slope = None
    top_label = None
    if isinstance(checks, ClassChecks):
        noise_floor = checks.noise_floor
        slope = checks.slope
        top_label = checks.judge_top_label(evidence)
    return Verdict(
        sample=summarize_sample(rows),
        tolerances=tolerances,
        positive_class=positive_class_name(rows) if _is_binary_risk(rows) else None,
        predicted_rate=_predicted_rate(rows),
        observed_rate=_observed_rate(rows),
        findings=sorted(evidence.findings, key=severity_order, reverse=True),
        skill=check_skill(rows, may_be_training_rows=settings.may_be_training_rows),
        open_questions=evidence.open_questions,
        tolerance_in_standard_errors=tolerance_in_standard_errors,
        tail_question=evidence.tail_question,
        segment_sensitivity=evidence.segment_sensitivity,
        rows_needed=needed,
        noise_floor=noise_floor,
        slope=slope,
        top_label=top_label,
    )


def _is_binary_risk(rows: Predictions) -> TypeGuard[Probabilities]:
    """Return whether the rows have probabilities for two classes, of which one is positive."""
    return isinstance(rows, Probabilities) and len(rows.classes) == 2 and rows.positive is not None


def _predicted_rate(rows: Gaussians | TopLabels) -> float:
    """Return the nominal coverage, the mean risk of a binary risk, or else the mean confidence."""
    if isinstance(rows, Gaussians):
        return rows.level
    if _is_binary_risk(rows):
        # Unlike `rows.average`, this also counts the rows whose outcome was censored.
        return count_risk(rows).expected / len(rows)
    return rows.average(rows.confidence)


def _observed_rate(rows: Gaussians | TopLabels) -> Interval:
    """Estimate the coverage, the event rate of a binary risk, or else the accuracy."""
    # `forecasts` pairs each row's predicted probability of the event with whether it occurred.
    if isinstance(rows, Gaussians):
        forecasts = coverage_events(rows)
    elif _is_binary_risk(rows):
        forecasts = rows.events(rows.positive)
    else:
        return accuracy_estimate(rows).interval()  # the same interval as in the table of metrics
    counts = Counts.of(forecasts)[0]  # `Counts` sums by bin. Without bins, all rows are in bin 0.
    return rate_interval(counts)
