"""The paragraph "What is uncertain" in the report of a calibration audit.

An audit that detects no error may simply have had too few rows, so the report also says which
errors remain possible. The audit records each as an `OpenQuestion`: a confidence interval that
reaches beyond the tolerances (the largest errors that the user accepts). A paragraph reads:

    An error beyond the tolerances is not ruled out: for confidences around 70.0%, the true
    accuracy could be anywhere from 58.0% to 79.0%. There are too few rows to check subgroups.
"""

from collections.abc import Sequence
from typing import NamedTuple

from calmix._audit.findings import ALL_ROWS, OpenQuestion, Quantity, SegmentSensitivity
from calmix._audit.verdict import Verdict
from calmix.report._format import (
    format_number,
    format_percent,
    format_points,
    join_sentences,
    upper_first,
)
from calmix.report._open_questions import describe_open_question
from calmix.report._sample_notes import follow_up_assumptions

# If the search for subgroups could miss a gap this large between a predicted and an observed rate,
# the report says only that there are too few rows. It is a rule of thumb, and changes no verdict.
_MAX_REPORTED_GAP = 0.5
# The same limit for a regression's bias, in predicted standard deviations.
_MAX_REPORTED_BIAS = 2.0


class UncertaintyText(NamedTuple):
    """The paragraph "What is uncertain", and a footnote that lists smaller possible errors."""

    paragraph: str
    footnote: str = ""


def describe_uncertainty(verdict: Verdict) -> UncertaintyText:
    """Say which errors remain possible, what could be missed in subgroups, and what is assumed."""
    possible_errors = _describe_possible_errors(verdict)
    sentences = [_describe_missing_labels(verdict), possible_errors.paragraph]
    if verdict.segment_sensitivity and not verdict.material_findings:
        sentences.append(_describe_subgroup_power(verdict.segment_sensitivity))
    follow_up = verdict.sample.follow_up  # Only time-to-event data have one.
    if follow_up:
        sentences += follow_up_assumptions(follow_up)
    return UncertaintyText(join_sentences(*sentences), possible_errors.footnote)


def _describe_missing_labels(verdict: Verdict) -> str:
    """Say what error the rows without a label could hide, if it is beyond the tolerances."""
    question = verdict.missing_label_question
    if question is None:
        return ""
    which = "the" if question.place == ALL_ROWS else "those"
    return (
        "The results hold only if the rows without a label are like the others. Otherwise, "
        f"{describe_open_question(question)}, because "
        f"{format_percent(question.missing_fraction)} of {which} rows have no label."
    )


def _describe_possible_errors(verdict: Verdict) -> UncertaintyText:
    """Name the largest error that is not ruled out, and leave any others to the footnote."""
    if verdict.material_findings:  # An error was detected, and it may exceed the tolerances.
        return UncertaintyText(
            "The error is unlikely to be chance, but its exact size is uncertain."
        )

    if verdict.has_too_few_rows:
        questions = [each for each in verdict.open_questions if not each.missing_fraction]
        not_yet_reported = [each for each in questions if not _is_already_reported(each, verdict)]
        questions = _largest_of_each_topic(not_yet_reported or questions)
        largest, *others = [_describe_question(question, verdict) for question in questions]
        return UncertaintyText(
            paragraph=f"An error beyond the tolerances is not ruled out: {largest}.",
            footnote=f"Also not ruled out: {'; '.join(others)}." if others else "",
        )

    if verdict.missing_label_question:  # It has a sentence of its own.
        return UncertaintyText("")

    # Every quintile of the predictions passed, but the lowest or highest decile may be in doubt.
    if verdict.tail_question:
        tail_error = _describe_question(verdict.tail_question, verdict)
        return UncertaintyText(f"An error in a narrower range is not ruled out: {tail_error}.")
    return UncertaintyText("An error in a narrow range of predictions could be missed.")


def _describe_question(question: OpenQuestion, verdict: Verdict) -> str:
    """Describe a possible error, and explain an interval that seems to show it beyond doubt."""
    clause = describe_open_question(question)
    gap = question.comparison.gap
    excludes_prediction = gap.low > 0 or gap.high < 0
    if excludes_prediction and not verdict.findings and not question.comparison.lacks_outcomes:
        return f"{clause} (the worst of many checks, so the difference may be chance)"
    return clause


def _is_already_reported(question: OpenQuestion, verdict: Verdict) -> bool:
    """Return whether the paragraph "What was found" already gives this confidence interval.

    If no error was detected, that paragraph gives one rate over all rows: that of the positive
    class if there is one, and otherwise the accuracy or the coverage.
    """
    if verdict.findings or question.place != ALL_ROWS:
        return False
    if verdict.positive_class is not None:
        return question.class_name == verdict.positive_class
    return question.quantity in (Quantity.CONFIDENCE, Quantity.COVERAGE)


def _largest_of_each_topic(questions: Sequence[OpenQuestion]) -> list[OpenQuestion]:
    """Keep the question with the largest possible error on each topic, the largest first."""
    largest: dict[str, OpenQuestion] = {}
    for question in sorted(questions, key=lambda question: question.largest_error, reverse=True):
        largest.setdefault(_topic(question), question)
    return list(largest.values())


def _topic(question: OpenQuestion) -> str:
    """Return a key that groups similar questions, so that only one of each kind is reported."""
    if question.place.group:
        return "group"
    if question.quantity is Quantity.BIAS:
        return "bias"
    if question.quantity is Quantity.COVERAGE:
        return "coverage"
    if question.place.range or question.quantity is Quantity.ECE:
        return "probability range"
    return "confidence" if question.quantity is Quantity.CONFIDENCE else "class count"


def _describe_subgroup_power(sensitivity: SegmentSensitivity) -> str:
    """Say how large an error the search for miscalibrated subgroups could have missed."""
    detectable_error = sensitivity.detectable_error  # the smallest that is detected with 90% power
    is_bias = sensitivity.quantity is Quantity.BIAS
    if detectable_error >= (_MAX_REPORTED_BIAS if is_bias else _MAX_REPORTED_GAP):
        return "There are too few rows to check subgroups."
    if is_bias:
        error = f"a bias of up to {format_number(detectable_error)} predicted standard deviations"
    else:
        error = f"a gap of up to {format_points(detectable_error)} percentage points"
    if sensitivity.quantity is Quantity.COVERAGE:
        error += " in coverage"
    return f"{upper_first(error)} could be missed in a subgroup with a tenth of the rows."
