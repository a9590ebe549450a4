"""The plots on the page of a calibration audit: which ones apply, and which predictions they show.

`calmix.plots` does the drawing. The choice depends on the model:

- For a regression, the observed error is plotted against the predicted error.
- For a classifier with a positive class, the plots show that class's probability: the risk.
- For any classifier but a binary one with a positive class, they show the probability of the
  predicted class (the top label): the confidence.

Each plot is returned as an SVG element, under the name by which the templates ask for it.
"""

from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

from markupsafe import Markup

from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._audit.risk import RiskResult, positive_class
from calmix._data.predictions import BinaryForecasts, TopLabels
from calmix.metrics._risk import auroc_of_events
from calmix.plots._discrimination import draw_precision_recall, draw_roc
from calmix.plots._reliability import draw_regression, draw_reliability, draw_risk_coverage
from calmix.plots._risk import draw_binned, draw_decisions, draw_distribution, draw_smooth, is_rare
from calmix.report._html import svg

# In a multi-label audit, only this many of the worst labels get a plot.
_MAX_PLOTTED_LABELS = 12


def audit_figures(result: AuditResult) -> dict[str, Markup]:
    """Draw the plots that apply to the task, keyed by the names that the templates use."""
    if result.classifier is None:  # a regression
        draw = partial(draw_regression, models=_predictions_by_title(result))
        return {"regression": svg("Observed against predicted error", draw, left=0.21)}
    figures: dict[str, Markup] = {}
    if result.risk:  # There is a positive class, whose probability is audited.
        figures |= _risk_figures(_risks(result), result.risk)
        figures |= _discrimination_figures(result, result.risk)
    if not result.is_binary_risk:  # more than two classes, or no positive class
        figures |= _top_label_figures(_predictions_by_title(result), result.classifier.bins)
    return figures


def label_figures(result: MultiLabelResult) -> dict[str, Markup]:
    """Draw a calibration curve for each of the worst labels of a multi-label audit."""
    worst_labels = islice(result.labels.items(), _MAX_PLOTTED_LABELS)  # The worst come first.
    return {
        label: _calibration_curve(f"Calibration curve of {label}", _risks(audit))
        for label, audit in worst_labels
    }


def _predictions_by_title(result: AuditResult) -> dict[str, Any]:
    """Map each curve's title to its predictions.

    The audited predictions come first. Any second entry is for comparison: a baseline model, or the
    same model before calibration. A single curve has an empty title.
    """
    predictions = result.rows
    if predictions.baseline is not None:
        return {"The model": predictions.model, "The baseline": predictions.baseline}
    if predictions.uncalibrated is not None:
        return {
            "After calibration": predictions.model,
            "Before calibration": predictions.uncalibrated,
        }
    return {"": predictions.model}


def _risks(result: AuditResult) -> dict[str, BinaryForecasts]:
    """Return each model's predicted risks of the positive class, with the outcomes."""
    positive = positive_class(result.rows.model)
    return {
        title: predictions.events(positive)
        for title, predictions in _predictions_by_title(result).items()
    }


def _risk_figures(risks: Mapping[str, BinaryForecasts], result: RiskResult) -> dict[str, Markup]:
    """Draw a risk's calibration curve, its histograms by outcome and its decision curve."""
    audited = next(iter(risks.values()))
    log_scale = is_rare(audited)
    thresholds = [threshold_result.threshold for threshold_result in result.thresholds]
    histograms = partial(draw_distribution, events=audited, log=log_scale)
    decisions = partial(draw_decisions, models=risks, marks=thresholds)
    return {
        "log" if log_scale else "smooth": _calibration_curve("Calibration curve", risks),
        "distribution": svg("Risks by outcome", histograms),
        "decisions": svg("Decision curve", decisions, left=0.19),
    }


def _discrimination_figures(result: AuditResult, risk: RiskResult) -> dict[str, Markup]:
    """Draw the ROC and precision-recall curves, with those of any baseline.

    Calibration hardly changes them, so those from before it are left out.
    """
    if risk.roc is None:
        return {}
    curves = {"": risk.roc}
    if result.rows.baseline is not None:
        (title, _), (baseline_title, baseline) = _risks(result).items()
        curves = {title: risk.roc, baseline_title: auroc_of_events(baseline).curve()}
    marks = {at_threshold.threshold: at_threshold.rates for at_threshold in risk.thresholds}
    precision_recall = partial(draw_precision_recall, models=curves, marks=marks)
    return {
        "roc": svg("ROC curve", partial(draw_roc, models=curves, marks=marks)),
        "precision_recall": svg("Precision-recall curve", precision_recall),
    }


def _top_label_figures(models: Mapping[str, TopLabels], bins: int) -> dict[str, Markup]:
    """Draw the reliability diagrams and the risk-coverage curve of the predicted class."""
    # With no class given, the event is that the predicted class is correct.
    events = {title: predictions.events() for title, predictions in models.items()}
    audited = {"": next(iter(events.values()))}  # without the model that it is compared with
    draw = partial(draw_reliability, bins=bins, top_label=True)
    return {
        "binned": svg("Reliability diagram", partial(draw, models=events, method="binned")),
        "isotonic": svg("Calibration curve", partial(draw, models=audited, method="isotonic")),
        "risk": svg("Risk-coverage curve", partial(draw_risk_coverage, models=audited)),
    }


def _calibration_curve(title: str, risks: Mapping[str, BinaryForecasts]) -> Markup:
    """Draw a smooth calibration curve, or a binned one on log axes if the event is rare."""
    if is_rare(next(iter(risks.values()))):
        return svg(title, partial(draw_binned, models=risks, log=True), left=0.2)
    return svg(title, partial(draw_smooth, models=risks))
