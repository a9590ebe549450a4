"""The HTML page of a calibration audit: choosing its Jinja template, and filling in its variables.

`render` takes an `AuditDocument`, which holds the statistics (`result`), the verdict in words, and
where the predictions came from (`context`). An ordinary audit uses page.html, and a multi-label
audit uses labels.html. If calmix trained the model, `context.training_section` supplies a template
that extends page.html, with variables and plots of its own.
"""

from typing import Any

from calmix._audit.groups import MIN_ROWS_PER_OUTCOME
from calmix._audit.performance import majority_class_accuracy
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._data.predictions import Answers, Gaussians, TopLabels
from calmix._utils.messages import plural
from calmix.metrics._table import RISK_METRICS
from calmix.report import _tables
from calmix.report._baseline import baseline_rows, better_or_worse
from calmix.report._cells import metric_table
from calmix.report._clauses import has_censoring
from calmix.report._document import AuditDocument, has_calibrator
from calmix.report._figures import audit_figures, label_figures
from calmix.report._group_figures import group_figures
from calmix.report._html import fill_template
from calmix.report._labels import label_outcome
from calmix.report._methods import describe_audit_methods
from calmix.report._performance import class_tables
from calmix.report._robustness import robustness_figures
from calmix.report._sample_notes import describe_events, describe_sample
from calmix.report._tolerances import describe_tolerances


def render(document: AuditDocument) -> str:
    """Return the page's HTML."""
    if isinstance(document.result, MultiLabelResult):
        return _render_multilabel(document, document.result)
    return _render_single_label(document, document.result)


def _render_single_label(document: AuditDocument, result: AuditResult) -> str:
    """Fill in page.html, or a trained model's extension of it."""
    context = document.context
    training = context.training_section
    sample = result.verdict.sample
    predictions = result.rows.model
    training_variables: dict[str, Any] = dict(training.page_values()) if training else {}
    figures = audit_figures(result) | training_variables.pop("figures", {})
    figures |= robustness_figures(context.robustness)
    # Tables by predicted class do not suit the audit of a binary risk: users act on a risk at a
    # threshold of their own, and not by predicting the more probable outcome.
    predicts_classes = context.has_run_model or not result.is_binary_risk
    constant_accuracy = None
    if isinstance(predictions, TopLabels):  # a classifier
        constant_accuracy = majority_class_accuracy(predictions)
    return fill_template(
        training.template if training else "page.html",
        context.title,
        _subtitle(document, sample.rows),
        figures,
        **(_shared_variables(document) | training_variables),
        group_figures=group_figures(result),
        by_class=class_tables(result) if predicts_classes else None,
        regression=isinstance(predictions, Gaussians),
        answers=isinstance(predictions, Answers),  # The rows are only marked right or wrong.
        constant_accuracy=constant_accuracy,
        follow_up=sample.follow_up,
        censored=has_censoring(sample),
        tolerances=describe_tolerances(result.verdict.tolerances),
        sample_note=describe_sample(sample),
        risk_metrics=RISK_METRICS,
        min_rows_per_outcome=MIN_ROWS_PER_OUTCOME,
        # The template calls these functions.
        describe_events=describe_events,
        metric_table=metric_table,
        baseline_rows=baseline_rows,
        better_or_worse=better_or_worse,
    )


def _render_multilabel(document: AuditDocument, result: MultiLabelResult) -> str:
    """Fill in labels.html, with a calibration curve for each of the worst labels."""
    context = document.context
    return fill_template(
        "labels.html",
        context.title,
        f"{plural(len(result.labels), 'label')}, {_subtitle(document, result.n_rows)}",
        robustness_figures(context.robustness),
        **_shared_variables(document),
        label_figures=label_figures(result),
        tolerances=describe_tolerances(result.verdict.worst.tolerances),
        regression=False,
        label_outcome=label_outcome,
        risks_by_label={label: audit.risk for label, audit in result.labels.items()},
    )


def _shared_variables(document: AuditDocument) -> dict[str, Any]:
    """Return the variables that the pages of single-label and multi-label audits both use."""
    context = document.context
    exclusions = context.exclusions
    return {
        "document": document,
        "result": document.result,
        "context": context,
        "calibrated": has_calibrator(document.result),
        "tables": _tables,  # the module, whose functions give each table's titles and rows
        "notes": [note for note in document.notes if note not in exclusions],
        "exclusions": exclusions,
        "methods": describe_audit_methods(document.result),
        "description": context.full_description | _describe_search(document),
    }


def _describe_search(document: AuditDocument) -> dict[str, str]:
    """List the columns that were searched for miscalibrated subgroups, and those that were not."""
    description = {}
    features = document.result.features
    if features and features.names:
        description["Searched for subgroups"] = ", ".join(features.names)
    if document.context.unsearched:
        description["Not searched"] = ", ".join(document.context.unsearched)
    return description


def _subtitle(document: AuditDocument, n_rows: int) -> str:
    """Count the rows, and point to any that were excluded."""
    excluded = " (some rows were excluded; see Methods)" if document.context.exclusions else ""
    return f"{n_rows:,} {document.context.rows_label}{excluded}"
