"""The entry points of an audit, which says whether a model's predictions are calibrated.

An audit takes predictions with their true labels, and has two parts:

1. Hypothesis tests give a `Verdict`: a status such as "calibrated" or "inconclusive", and any
   significant errors.
2. Descriptive statistics, such as the metrics, are added to make an `AuditResult`.

The public `calmix.audit`, the estimators and training runs call these functions, and
`calmix.report` turns the result into text, JSON or HTML.
"""

from collections.abc import Sequence
from dataclasses import replace

from calmix._audit.measurements import labelled_rows, measure_all
from calmix._audit.missing_labels import with_unlabelled_rows
from calmix._audit.multilabel import audit_multilabel
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._audit.risk import parse_risk_thresholds
from calmix._audit.settings import AuditSettings
from calmix._audit.verdict import Verdict, judge
from calmix._data.predictions import MultiLabel, Predictions
from calmix._utils.notes import suppress_warnings


def audit_predictions(
    predictions: Predictions,
    settings: AuditSettings,
    *,
    uncalibrated: Predictions | None = None,
    baseline: Predictions | None = None,
) -> AuditResult | MultiLabelResult:
    """Audit a model's predictions: a regression's, a classifier's or multi-label ones.

    Args:
        predictions: The predictions. Rows without a label are left out.
        settings: The audit's options.
        uncalibrated: The same rows before calibration, whose metrics are then given too.
        baseline: Another model's predictions to compare with, as `pair_baseline` returns them.
    """
    if isinstance(predictions, MultiLabel):
        return audit_multilabel(predictions, settings, uncalibrated, baseline)
    return audit_single_label(predictions, settings, uncalibrated=uncalibrated, baseline=baseline)


def audit_calibration(
    calibrated: Predictions,
    uncalibrated: Predictions,
    settings: AuditSettings,
    calibrated_unlabelled: Sequence[Predictions] = (),
) -> AuditResult | MultiLabelResult:
    """Audit calibrated predictions, and also judge the model as it was before calibration.

    `calibrated_unlabelled` holds the rows of `settings.unlabelled` after calibration.
    """
    # Cross-validation leaves a calibrator's counts nearly exact, as a fit to these rows would.
    after_settings = replace(settings, may_be_training_rows=False, unlabelled=calibrated_unlabelled)
    result = audit_predictions(calibrated, after_settings, uncalibrated=uncalibrated)
    with suppress_warnings():  # the audit above has issued the same warnings
        if isinstance(result, AuditResult):
            verdict = judge_predictions(uncalibrated, settings)
            if verdict.matches_like_training_rows:  # A calibrator learns nothing from such rows.
                result = replace(result, verdict=replace(result.verdict, skill=verdict.skill))
            return replace(result, uncalibrated_verdict=verdict)
        assert isinstance(uncalibrated, MultiLabel)
        before = audit_multilabel(uncalibrated, settings)
        return replace(result, uncalibrated_verdict=before.verdict)


def audit_single_label(
    predictions: Predictions,
    settings: AuditSettings,
    *,
    uncalibrated: Predictions | None = None,
    baseline: Predictions | None = None,
) -> AuditResult:
    """Audit single-label predictions. The arguments are those of `audit_predictions`."""
    rows = labelled_rows(predictions, uncalibrated, baseline)
    risk_thresholds = parse_risk_thresholds(settings.risk_thresholds, predictions)
    verdict = judge(rows.model, with_unlabelled_rows(settings, predictions))
    return measure_all(rows, verdict, settings, risk_thresholds)


def judge_predictions(predictions: Predictions, settings: AuditSettings) -> Verdict:
    """Return the verdict of `audit_single_label` alone, without the descriptive statistics."""
    return judge(predictions.labelled(), with_unlabelled_rows(settings, predictions))
