"""The verdict of a multi-label audit in words: one summary of the verdicts on all labels.

In a multi-label task, a row can have any number of labels, and each label is audited as a binary
outcome. The report still needs a single headline, so `word_label_verdicts` takes three steps:

1. Word each label's verdict, and start from the text of the worst label.
2. Add how the other labels fared: "Calibration errors were found in 2 of the 5 labels: ...".
3. Add a warning if any label's predictions are useless (lack skill) or too good to be true.

A verdict's `findings` are its statistically significant errors. A finding is *material* unless it
is shown to be within the tolerances. Labels with findings rank as worse than those without.
"""

from dataclasses import replace

from calmix._audit.findings import Finding, Status
from calmix._audit.results import MultiLabelVerdict
from calmix._audit.skill import NoSkill
from calmix._audit.verdict import Verdict
from calmix._utils.messages import plural, quote, quote_all
from calmix.report._advice import advise_on_calibrated_model, advise_on_open_questions
from calmix.report._format import join_sentences, lower_first
from calmix.report._skill import (
    MATCH_TOO_CLOSELY,
    NO_SKILL_ADVICE,
    TOO_GOOD_ADVICE,
    TOO_GOOD_QUESTION,
)
from calmix.report._tolerances import describe_what_is_ruled_out
from calmix.report._verdict import word_verdict
from calmix.report._worded_verdict import WordedFinding, WordedVerdict


def word_label_verdicts(verdict: MultiLabelVerdict, *, has_calibrator: bool) -> WordedVerdict:
    """Put the verdict on all labels into words, starting from the verdict on the worst label."""
    worded_labels = {
        label: word_verdict(label_verdict, has_calibrator=has_calibrator, is_multilabel=True)
        for label, label_verdict in verdict.labels.items()
    }
    findings = [
        _with_label(label, finding)
        for label, worded in worded_labels.items()
        for finding in worded.findings
    ]
    # First the material errors, then smaller ones, then findings on skill.
    findings.sort(key=lambda finding: (not finding.is_material, finding.is_about_skill))
    worst = next(iter(worded_labels.values()))  # The labels are ordered with the worst first.
    summary = replace(worst, findings=findings, rows_needed=verdict.rows_needed)
    summary = _extend_to_all_labels(summary, verdict)
    return _add_skill_warnings(summary, verdict)


def _extend_to_all_labels(worst: WordedVerdict, verdict: MultiLabelVerdict) -> WordedVerdict:
    """Rewrite the worst label's text as a summary of all labels.

    There are three cases: all labels pass, some are inconclusive, or some have calibration errors.
    """
    miscalibrated_labels = _labels_with_errors(verdict)
    n_inconclusive = sum(
        label_verdict.status is Status.INCONCLUSIVE for label_verdict in verdict.labels.values()
    )
    of_all_labels = f"of the {plural(len(verdict.labels), 'label')}"
    worst_label = next(iter(verdict.labels))
    if not miscalibrated_labels and not n_inconclusive:
        return replace(
            worst,
            headline="Every label is well calibrated.",
            found=f"For each label, {describe_what_is_ruled_out(verdict.worst)}.",
            action=advise_on_calibrated_model("predicted probabilities"),
        )
    advice = advise_on_open_questions(verdict.labels.values(), verdict.rows_needed)
    if not miscalibrated_labels:
        has_too_few_rows = any(each.has_too_few_rows for each in verdict.labels.values())
        reason = "there are too few rows" if has_too_few_rows else "too many values are missing"
        return replace(
            worst,
            headline=(
                f"Inconclusive: for {n_inconclusive:,} {of_all_labels}, {reason} to confirm "
                "calibration."
            ),
            found=f"The least certain label is {quote(worst_label)}. {worst.found}",
            action=advice.action,
            how_to=advice.how_to,
        )

    headline = worst.headline
    if not _headline_opens_with_label(verdict.worst):
        headline = _for_label(worst_label, headline)
    names = quote_all(miscalibrated_labels, None)
    errors_found = (
        f"{worst.found} Calibration errors were found in {len(miscalibrated_labels):,} "
        f"{of_all_labels}: {names}."
    )
    worded = replace(worst, headline=headline, found=errors_found)
    if n_inconclusive:
        more = f"The audit is inconclusive for {plural(n_inconclusive, 'other label')}."
        worded = replace(worded, uncertain=join_sentences(worst.uncertain, more))
        # If the errors found are all within the tolerances, more data matters more than a remedy.
        if not verdict.worst.material_findings:
            worded = replace(worded, action=advice.action, how_to=advice.how_to)
    return worded


def _add_skill_warnings(worded: WordedVerdict, verdict: MultiLabelVerdict) -> WordedVerdict:
    """Add to the headline how many labels have useless or suspiciously good predictions.

    A headline about a calibration error is taken from the worst label, and already has any such
    warning for that label. So a sentence is added only if it concerns some other label too.
    """
    already_warned = set(_labels_with_errors(verdict)[:1])  # the worst label, if it has an error
    without_skill = [
        label for label, label_verdict in verdict.labels.items() if label_verdict.lacks_skill
    ]
    too_good = [
        label for label, label_verdict in verdict.labels.items() if label_verdict.is_too_good
    ]
    if set(without_skill) - already_warned:
        labels = plural(len(without_skill), "label")
        sentence = f"For {labels}, the model is no better than always predicting the base rate."
        advice = f"For {quote_all(without_skill)}, {lower_first(NO_SKILL_ADVICE)}"
        worded = replace(
            worded, headline=f"{worded.headline} {sentence}", action=f"{advice} {worded.action}"
        )
    if set(too_good) - already_warned:
        labels = plural(len(too_good), "label")
        are_fitted = all(verdict.labels[label].matches_like_training_rows for label in too_good)
        predicate = MATCH_TOO_CLOSELY if are_fitted else "are almost perfect"
        sentence = f"For {labels}, the predictions {predicate}. {TOO_GOOD_QUESTION}"
        # Without this, the headline would open with "Every label is well calibrated."
        headline = "" if worded.status is Status.CALIBRATED else worded.headline
        # A suspected leak puts the whole audit in doubt, so its advice replaces all the rest.
        worded = replace(
            worded, headline=join_sentences(headline, sentence), action=TOO_GOOD_ADVICE
        )
    return worded


def _labels_with_errors(verdict: MultiLabelVerdict) -> list[str]:
    return [label for label, label_verdict in verdict.labels.items() if label_verdict.findings]


def _headline_opens_with_label(verdict: Verdict) -> bool:
    """Return whether the headline for a label with findings needs no "For LABEL," in front."""
    is_reversed = isinstance(verdict.skill, NoSkill) and verdict.skill.is_reversed
    if verdict.is_too_good or is_reversed:
        return False  # It opens with a warning about the predictions, which names no label.
    most_serious = verdict.findings[0]
    if not most_serious.material:
        return False  # It opens with "A small calibration error was found".
    # It states this finding. One about a class's probability names that class, which is the label.
    return most_serious.class_name is not None


def _with_label(label: str, worded: WordedFinding) -> WordedFinding:
    """Attach a label to a finding, and prefix "For LABEL," unless the text already names it."""
    # The other kind is a finding on skill, whose text never names the label.
    names_label = isinstance(worded.finding, Finding) and worded.finding.class_name is not None
    text = worded.text if names_label else _for_label(label, worded.text)
    return replace(worded, text=text, label=label)


def _for_label(label: str, sentences: str) -> str:
    return f"For {quote(label)}, {lower_first(sentences)}"


def label_outcome(verdict: Verdict) -> str:
    """Return one label's verdict in a few words."""
    if verdict.material_findings:
        outcome = "miscalibrated"
    elif verdict.findings:  # statistically significant, but small
        outcome = "error within the tolerances"
    elif verdict.open_questions:  # A large error is neither detected nor ruled out.
        outcome = "inconclusive"
    else:
        outcome = "well calibrated"
    if verdict.is_too_good:
        return f"{outcome}; suspiciously perfect"
    return f"{outcome}; no skill" if verdict.lacks_skill else outcome
