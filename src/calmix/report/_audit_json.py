"""The JSON of a calibration audit, which `Report.to_dict` returns.

`audit_json` decides which parts the JSON has, and in which order. It takes an `AuditDocument`: the
audit's statistics (`result`), its `verdict` in words, and where the predictions came from
(`context`). Users' programs rely on the keys, so some differ from the names in the code. They are
described in docs/reports.md, and listed in tests/interface.txt.
"""

import copy
from dataclasses import asdict

from calmix._audit.results import AuditResult, MultiLabelResult, SearchedFeatures
from calmix._data.predictions import MultiLabel
from calmix._utils.files import Json, finite_or_none
from calmix.report._baseline import baseline_json
from calmix.report._context import ReportContext
from calmix.report._deviations import add_deviations
from calmix.report._document import AuditDocument, has_calibrator
from calmix.report._json import metrics_json, review_json
from calmix.report._robustness import robustness_json
from calmix.report._statistics_json import (
    classifier_json,
    conformal_json,
    group_json,
    intervals_json,
    sample_json,
)
from calmix.report._verdict import word_verdict
from calmix.report._verdict_json import tolerances_json, verdict_json


def audit_json(document: AuditDocument) -> Json:
    """Convert a whole audit. The result shares no list or dict with the document."""
    context = document.context
    if isinstance(document.result, MultiLabelResult):
        content = _multilabel_json(document.result, document)
    else:
        content = _single_label_json(document.result, document)
    content["notes"] = document.notes
    content["description"] = context.full_description
    if context.calibrator is not None:
        content["calibrator"] = copy.deepcopy(context.calibrator)
    if context.training_section:  # calmix trained the model
        content |= copy.deepcopy(context.training_section.to_dict())
    if context.robustness:
        content |= robustness_json(context.robustness)
    if document.uncalibrated_verdict:
        content["uncalibrated_verdict"] = verdict_json(document.uncalibrated_verdict)
    return content


def all_metrics_json(result: AuditResult | MultiLabelResult) -> Json:
    """Convert an audit's metrics. With several labels, each label has its own."""
    if isinstance(result, AuditResult):
        return metrics_json(result.metrics)
    return {label: metrics_json(audit.metrics) for label, audit in result.labels.items()}


def _single_label_json(result: AuditResult, document: AuditDocument) -> Json:
    """Convert an audit that is not multi-label. A part that does not apply has no key."""
    verdict = result.verdict
    content = sample_json(verdict.sample)
    content["metrics"] = metrics_json(result.metrics)
    if result.uncalibrated_metrics is not None:
        content["uncalibrated"] = metrics_json(result.uncalibrated_metrics)
    if result.classifier:
        content |= classifier_json(result.classifier)
    if result.intervals:
        content["intervals"] = intervals_json(result.intervals)
    content["tolerances"] = tolerances_json(verdict.tolerances, verdict.sample.task)
    content["verdict"] = verdict_json(document.verdict)
    if result.features or document.context.unsearched:
        sensitivity = verdict.segment_sensitivity  # The largest error that could go undetected.
        segments = _segments_json(result.features, document.context)
        segments["could_hide"] = (
            finite_or_none(sensitivity.detectable_error) if sensitivity else None
        )
        content["segments"] = segments
    if result.groups:
        content["groups"] = [group_json(group) for group in result.groups]
    if result.baseline:
        content["baseline"] = baseline_json(result.baseline, document.context.baseline_name)
    # An abstention rule declines to predict for the least confident rows.
    if result.abstention is not None:
        content["abstain"] = [asdict(rule) for rule in result.abstention]
    if result.conformal is not None:
        content["conformal"] = [conformal_json(rule) for rule in result.conformal]
    content["review"] = review_json(result.review)
    return content


def _multilabel_json(result: MultiLabelResult, document: AuditDocument) -> Json:
    """Convert a multi-label audit, with a whole audit of each label under "labels"."""
    label_context = ReportContext(baseline_name=document.context.baseline_name)
    labels = []
    for label, audit in result.labels.items():
        verdict = word_verdict(
            audit.verdict, has_calibrator=has_calibrator(audit), is_multilabel=True
        )
        verdict = add_deviations(verdict, audit)
        labels.append({"label": label} | audit_json(AuditDocument(audit, label_context, verdict)))
    content = {
        "task": MultiLabel.task,
        "rows": result.n_rows,
        "classes": list(result.classes),
        "verdict": verdict_json(document.verdict),
        "tolerances": tolerances_json(result.verdict.worst.tolerances, MultiLabel.task),
        "labels": labels,
        "metrics": all_metrics_json(result),
    }
    if result.baseline:
        content["baseline"] = baseline_json(result.baseline, document.context.baseline_name)
    if result.features or document.context.unsearched:
        content["segments"] = _segments_json(result.features, document.context)
    return content


def _segments_json(features: SearchedFeatures | None, context: ReportContext) -> Json:
    """List the features in which the audit searched for miscalibrated subgroups (segments).

    "passed_over" holds those that were given but unusable, and "unsearched" the file's other
    columns.
    """
    return {
        "features": list(features.names) if features else [],
        "passed_over": dict(features.passed_over) if features else {},
        "unsearched": list(context.unsearched),
    }
