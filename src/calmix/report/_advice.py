"""The paragraph "What to do" in the report of a calibration audit.

The advice opens with how far to trust the model, which depends on the strength of the evidence. If
an error was found, a remedy follows, which depends on where the error lies:

- An error over all rows can often be removed by one calibrator, such as temperature scaling.
- An error in a segment (a subgroup that the audit found by searching the features) needs a
  calibrator that is given those features.
- An error in a group (the rows with one value of a column that the user named) needs a calibrator
  for each group.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from calmix._audit.findings import ALL_ROWS, Finding, Kind
from calmix._audit.verdict import Verdict


class Advice(NamedTuple):
    """An action that any reader can follow, and the command that carries it out, if any."""

    action: str
    how_to: str = ""


def advise(verdict: Verdict, *, has_calibrator: bool, is_multilabel: bool) -> Advice:
    """Say how far to trust the model, and how to correct any errors that were found.

    Args:
        verdict: The audit's statistics. Its `findings` are the significant errors, worst first.
        has_calibrator: Whether calmix has already applied a calibrator to the predictions.
        is_multilabel: Whether the predictions are for one label among several.
    """
    is_regression = verdict.sample.task == "regression"
    outputs = "predictions and their intervals" if is_regression else "predicted probabilities"
    if has_calibrator:
        outputs = "calibrated " + outputs.removeprefix("predicted ")

    findings = verdict.material_findings or verdict.findings
    if verdict.material_findings:  # An error may exceed the tolerances that the user set.
        affects_all_rows = any(finding.place == ALL_ROWS for finding in findings)
        scope = "" if affects_all_rows else " for the affected rows"
        opening = f"Do not rely on the {outputs}{scope}."
    elif verdict.open_questions:  # No such error was detected, but one is not ruled out.
        return advise_on_open_questions([verdict], verdict.rows_needed)
    elif not findings:
        return Advice(advise_on_calibrated_model(outputs))
    elif verdict.is_negligible:
        return Advice("The error is small enough to ignore for most uses.")
    else:
        opening = "Correcting an error of this size is optional."

    # An error is `correctable` if one calibrator for all rows could remove it.
    if is_regression:
        calibrator_helps = findings[0].correctable
    else:
        calibrator_helps = any(finding.correctable for finding in findings)
    remedies = _remedies(findings, calibrator_helps=calibrator_helps, has_calibrator=has_calibrator)
    action = " ".join([opening, *remedies])

    has_segments = any(finding.kind is Kind.SEGMENT for finding in findings)
    if has_calibrator or not (calibrator_helps or has_segments):
        return Advice(action)
    command = "calmix calibrate --multilabel" if is_multilabel else "calmix calibrate"
    features = " with the same features" if has_segments else ""
    how_to = f"To recalibrate, run `{command}`{features} (in Python, `calmix.calibrate`)."
    return Advice(action, how_to)


def advise_on_calibrated_model(outputs: str) -> str:
    """Return the advice for a well calibrated model. `outputs` names what the model predicts."""
    return (
        f"The {outputs} can be taken at face value only overall, and on data like these. Before "
        "you rely on them for a subgroup, check that subgroup. Calibration does not show that "
        "using the model helps."
    )


def advise_on_open_questions(verdicts: Collection[Verdict], rows_needed: int | None) -> Advice:
    """Return the advice if an error beyond the tolerances is not ruled out in some verdict."""
    sentences = ["Do not treat calibration as confirmed."]
    how_to = ""
    if any(verdict.missing_label_question for verdict in verdicts):
        sentences.append("Find out why labels are missing, and obtain them.")
        how_to = (
            "If the labels are known to be missing at random, as when a random sample was "
            "labelled, remove the rows without one and run this again."
        )
    if any(verdict.has_too_few_rows for verdict in verdicts):
        sentences.append("Audit the model on more data.")
    if rows_needed:
        sentences.append(
            f"Confirming it within the tolerances needs about {rows_needed:,} rows in total; a "
            "large error would show sooner."
        )
    return Advice(" ".join(sentences), how_to)


def _remedies(
    findings: Sequence[Finding], *, calibrator_helps: bool, has_calibrator: bool
) -> list[str]:
    """Return a remedy for each kind of error that was found."""
    kinds = {finding.kind for finding in findings}
    remedies = []
    if has_calibrator:
        if calibrator_helps:
            remedies.append(
                "Calibration did not remove this error, so calibrate on more data, or on data more "
                "like these."
            )
        if Kind.SEGMENT in kinds:
            remedies.append("Collect more data from the affected subgroup.")
    elif calibrator_helps or Kind.SEGMENT in kinds:
        remedies.append(
            "Recalibrate the model on data that it was not trained on, and then audit it on other "
            "data."
        )
    if Kind.GROUP in kinds:
        remedies.append(
            "One calibrator for all rows cannot correct a group, so calibrate each group "
            "separately, or retrain."
        )
    if Kind.BIAS in kinds:
        remedies.append(
            "Rescaling the intervals does not remove a bias, so correct the predictions or retrain."
        )
    if not remedies:
        remedies.append(
            "Rescaling all intervals alike cannot correct this error, so trust them on average at "
            "most, or retrain."
        )
    return remedies
