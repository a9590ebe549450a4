"""The verdict that opens the report of a calibration audit, in words.

`word_verdict` turns the audit's statistics (a `Verdict`) into a headline and three paragraphs:

    The model is overconfident, by 7.0 percentage points.
    - What was found: The mean confidence is 90.0%, and the accuracy is 83.0% ...
    - What is uncertain: The error is unlikely to be chance, but its exact size is uncertain.
    - What to do: Do not rely on the predicted probabilities. Recalibrate the model ...

The wording follows the strength of the evidence. The verdict's `findings` are the statistically
significant errors. A finding is *material* unless it is shown to be within the tolerances that the
user set. The `open_questions` are errors beyond the tolerances that are neither detected nor ruled
out. There are four cases:

    A material finding        "The model is overconfident, by 7.0 percentage points."
    Only other findings       "A small calibration error was found, ..."
    Only open questions       "Inconclusive: 686 rows are too few to confirm calibration."
    None of these             "The model is well calibrated."

The last two have the statuses INCONCLUSIVE and CALIBRATED. With any finding, the status is
OVERCONFIDENT, UNDERCONFIDENT or MISCALIBRATED.
"""

from dataclasses import replace

from calmix._audit.findings import ALL_ROWS, Finding, Quantity, Status
from calmix._audit.skill import SkillFinding, TooGood
from calmix._audit.verdict import Verdict
from calmix._utils.messages import plural
from calmix.report._advice import advise
from calmix.report._clauses import (
    Statement,
    accuracy_clause,
    coverage_clause,
    has_censoring,
    risk_clause,
)
from calmix.report._findings import state_finding
from calmix.report._format import join_sentences, lower_first, upper_first
from calmix.report._places import class_title, group_title
from calmix.report._skill import (
    NO_SKILL_ADVICE,
    REVERSED_ADVICE,
    TOO_GOOD_ADVICE,
    TOO_GOOD_QUESTION,
    no_better_than,
    state_skill,
)
from calmix.report._tolerances import compare_with_tolerance, describe_what_is_ruled_out
from calmix.report._uncertainty import describe_uncertainty
from calmix.report._worded_verdict import WordedFinding, WordedVerdict

_CONFIDENCE_DEFINITION = (
    "Confidence is the probability of the likelier outcome, which may be the absence of the event."
)


def word_verdict(
    verdict: Verdict,
    *,
    has_calibrator: bool = False,
    is_multilabel: bool = False,
    rows_label: str = "rows",
) -> WordedVerdict:
    """Put a verdict into words.

    Args:
        verdict: The audit's status, its findings (most serious first) and its open questions.
        has_calibrator: Whether calmix has already applied a calibrator. It changes the advice.
        is_multilabel: Whether the predictions are for one label among several.
        rows_label: What the headline calls the rows, such as "test rows".
    """
    uncertainty = describe_uncertainty(verdict)
    advice = advise(verdict, has_calibrator=has_calibrator, is_multilabel=is_multilabel)
    findings = [
        WordedFinding(finding, _finding_text(finding, verdict)) for finding in verdict.findings
    ]
    worded = WordedVerdict(
        status=verdict.status,
        headline=_headline(verdict, rows_label),
        found=_what_was_found(verdict),
        uncertain=uncertainty.paragraph,
        action=advice.action,
        further_doubts=uncertainty.footnote,
        how_to=advice.how_to,
        findings=findings,
        rows_needed=verdict.rows_needed,
    )
    if verdict.skill:  # The predictions are useless, reversed, or too good to be true.
        return _add_skill_finding(worded, verdict, verdict.skill)
    return worded


def _headline(verdict: Verdict, rows_label: str) -> str:
    """Return the report's headline, which names the most serious error if any is material.

    The status prefers a finding with a direction (over- or underconfident) to one without. If that
    `deciding_finding` is not the most serious one, a second sentence names it. For example, the
    most serious error may lie in one group, while the model as a whole is overconfident.
    """
    if verdict.status is Status.CALIBRATED:
        return "The model is well calibrated."
    if verdict.status is Status.INCONCLUSIVE:
        return _inconclusive_headline(verdict, rows_label)
    if not verdict.material_findings:
        if verdict.open_questions:
            return "A small calibration error was found, and a larger one is not ruled out."
        return "A small calibration error was found, which is within the tolerances."
    most_serious = verdict.findings[0]
    headline = state_finding(most_serious, verdict.sample).headline()
    deciding = verdict.deciding_finding
    if deciding is None or deciding is most_serious:
        return headline
    is_in_subgroup = most_serious.place.group or most_serious.place.segment
    if _has_positive_class(verdict) and not is_in_subgroup:
        # Here `most_serious` is about the risk of an event, and `deciding` about confidence. They
        # can be one error: overestimating a rare event is underconfidence in its absence. But "The
        # model overestimates the risk. It is underconfident." would read as a contradiction.
        return headline
    return _append_statement(headline, state_finding(deciding, verdict.sample), verdict)


def _inconclusive_headline(verdict: Verdict, rows_label: str) -> str:
    """Say why calibration is not confirmed, and whether that of the confidence alone is."""
    if not verdict.has_too_few_rows:
        return "Inconclusive: too many labels are missing to confirm calibration."
    n_rows = verdict.sample.rows
    subject = "1 row is" if n_rows == 1 else f"{n_rows:,} {rows_label} are"
    headline = f"Inconclusive: {subject} too few to confirm calibration"
    if verdict.missing_label_question:
        return f"{headline}, and too many labels are missing."
    if verdict.top_label and verdict.top_label.is_calibrated:
        return f"{headline} for every class. The confidence in the top label is calibrated."
    return f"{headline}."


def _has_positive_class(verdict: Verdict) -> bool:
    """Return whether the audit is about the probability of one fixed class (its risk)."""
    return verdict.positive_class is not None


def _finding_text(finding: Finding, verdict: Verdict) -> str:
    """Return a finding's sentences, and define "confidence" if the report is about a risk."""
    text = state_finding(finding, verdict.sample).text
    if _has_positive_class(verdict) and finding.quantity in (Quantity.CONFIDENCE, Quantity.ECE):
        return f"{text} {_CONFIDENCE_DEFINITION}"
    return text


def _append_statement(headline: str, statement: Statement, verdict: Verdict) -> str:
    """Append a sentence about the whole model, with a subject that fits after the headline."""
    if not verdict.material_findings or verdict.findings[0].quantity is Quantity.SLOPE:
        subject = "The model"  # after "A small error was found" or "The model's risks are ..."
    elif verdict.findings[0].place == ALL_ROWS:  # after "The model is ..."
        subject = "It"
    else:  # after a headline about some of the rows, such as "In the group ..."
        subject = "Overall it"
    return f"{headline} {statement.headline(subject)}"


def _what_was_found(verdict: Verdict) -> str:
    """Give the size of the most serious error, or the averages if there is no error."""
    if verdict.findings:
        sentences = _describe_most_serious_error(verdict)
    elif verdict.open_questions:
        sentences = [_describe_averages(verdict), _describe_lack_of_evidence(verdict)]
    else:
        sentences = [_describe_averages(verdict)]

    if not verdict.material_findings and not verdict.open_questions:
        sentences.append(f"{upper_first(describe_what_is_ruled_out(verdict))}.")
    else:
        sentences.append(_describe_top_label(verdict))
    follow_up = verdict.sample.follow_up
    horizon = f"The risk is that of an event by time {follow_up.horizon:g}." if follow_up else ""
    return join_sentences(horizon, *sentences)


def _describe_most_serious_error(verdict: Verdict) -> list[str]:
    """Return sentences on the first finding's size, the tolerance, and the groups affected."""
    statement = state_finding(verdict.findings[0], verdict.sample)
    context = [compare_with_tolerance(verdict), _affected_groups(verdict)]
    if verdict.material_findings:  # The headline has already named the error.
        return [statement.detail, *context]
    return [statement.text, *context, "This error is within the tolerances."]


def _describe_averages(verdict: Verdict) -> str:
    """Return a sentence that sets the model's mean prediction beside what was observed."""
    predicted = verdict.predicted_rate
    observed = verdict.observed_rate
    sample = verdict.sample
    if verdict.positive_class is not None:
        clause = risk_clause(predicted, observed, is_censored=has_censoring(sample))
        return f"For {class_title(verdict.positive_class)}, {clause}."
    if sample.task == "regression":
        return f"{upper_first(coverage_clause(predicted, observed))}."
    return f"{upper_first(accuracy_clause(predicted, observed))}."


def _describe_top_label(verdict: Verdict) -> str:
    """Say whether a multi-class model's confidence is calibrated, if no error was found in it."""
    top_label = verdict.top_label
    if top_label is None:
        return ""
    confidence = "confidence in the top label (the predicted class)"
    if top_label.is_calibrated:
        return f"The {confidence} is calibrated: {describe_what_is_ruled_out(verdict)}."
    if verdict.findings:  # An error in some class matters more than this doubt.
        return ""
    if top_label.rows_needed:
        return f"Confirming only the {confidence} needs about {top_label.rows_needed:,} rows."
    return f"The {confidence} is not confirmed either."


def _describe_lack_of_evidence(verdict: Verdict) -> str:
    """Say that the data are inconclusive, with the effective sample size if it differs."""
    sample = verdict.sample
    subject = "the model is"
    if verdict.top_label and verdict.top_label.is_calibrated:
        subject = "every class's probability is"
    effective_rows = round(sample.effective_rows)
    effective_size = (
        "" if effective_rows == sample.rows else f", worth about {plural(effective_rows, 'row')},"
    )
    return f"These data{effective_size} cannot show whether {subject} calibrated."


def _affected_groups(verdict: Verdict) -> str:
    """Return a sentence such as "The error is larger in 1 group: 'f' of 'sex'.".

    It is empty if no group has a material error, or if the headline already names the only one.
    """
    groups = [finding.place.group for finding in verdict.material_findings if finding.place.group]
    if not groups or groups == [verdict.findings[0].place.group]:
        return ""
    # "Larger" compares the groups with the model as a whole, so it needs an error of the whole.
    is_only_in_subgroups = all(
        finding.place.group or finding.place.segment for finding in verdict.findings
    )
    opening = "The model is miscalibrated" if is_only_in_subgroups else "The error is larger"
    names = ", ".join(map(group_title, groups))
    return f"{opening} in {plural(len(groups), 'group')}: {names}."


def _add_skill_finding(
    worded: WordedVerdict, verdict: Verdict, skill: SkillFinding
) -> WordedVerdict:
    """Rewrite the headline and the advice for useless, reversed or too good predictions."""
    statement = state_skill(skill, verdict.sample.rows)
    worded = replace(worded, findings=[*worded.findings, WordedFinding(skill, statement.text)])

    if isinstance(skill, TooGood) or skill.is_reversed:
        warning = statement.headline()
        if isinstance(skill, TooGood):
            warning += f" {TOO_GOOD_QUESTION}"
        if verdict.status is Status.CALIBRATED:
            headline = warning
        elif verdict.status is Status.INCONCLUSIVE:
            headline = f"{worded.headline} {warning}"
        else:
            headline = f"{warning} Taken as they are, {lower_first(worded.headline)}"
        # The predictions themselves are in doubt, so advice on their calibration would mislead.
        action = TOO_GOOD_ADVICE if isinstance(skill, TooGood) else REVERSED_ADVICE
        worded = replace(worded, headline=headline, action=action, how_to="")
        if verdict.matches_like_training_rows and not verdict.findings:
            # On training rows, it means nothing that the errors are within the tolerances.
            return replace(worded, found=_describe_averages(verdict))
        return worded

    # The model is no better than a constant prediction.
    if verdict.status is Status.CALIBRATED:
        headline = f"The model is calibrated, but {no_better_than(skill)}."
    else:
        headline = _append_statement(worded.headline, statement, verdict)
    action = f"{NO_SKILL_ADVICE} {worded.action}" if verdict.findings else NO_SKILL_ADVICE
    return replace(worded, headline=headline, action=action)
