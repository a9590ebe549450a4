"""The sentences that say what a calibrator changed, in the report of `calmix calibrate`.

The model is audited twice, before and after calibration. The report's verdict is about the
calibrated model, and this module adds the earlier result to it. For example:

    Before calibration: the model is overconfident, by 7.0 percentage points. After calibration:
    the model is well calibrated.
"""

from dataclasses import replace

from calmix._audit.findings import Status
from calmix._audit.metrics import Metrics
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix.metrics._table import METRICS
from calmix.report._format import format_number_or_infinity, join_sentences, lower_first
from calmix.report._worded_verdict import WordedVerdict

# The report compares before and after calibration on the first of these metrics that is available.
_BEFORE_AFTER_METRICS = ("nll", "gaussian_nll", "ece")


def add_calibration_effect(
    after: WordedVerdict, before: WordedVerdict, result: AuditResult | MultiLabelResult
) -> WordedVerdict:
    """Add the results before calibration to the verdict on the calibrated model.

    Without them, a reader could think that the verdict is about the original model.
    """
    headline = after.headline
    if before.status.has_error:
        original = f"Before calibration: {lower_first(before.headline)}"
        if after.status is Status.INCONCLUSIVE:
            headline = headline.replace("Inconclusive", "Inconclusive after calibration", 1)
            headline = f"{headline} {original}"
        else:
            headline = f"{original} After calibration: {lower_first(headline)}"
    metric_change = ""
    if isinstance(result, AuditResult) and result.uncalibrated_metrics:
        metric_change = _describe_metric_change(result.uncalibrated_metrics, result.metrics)
    found = join_sentences(f"After calibration: {lower_first(after.found)}", metric_change)
    return replace(after, headline=headline, found=found)


def _describe_metric_change(before: Metrics, after: Metrics) -> str:
    """Return a sentence that gives one metric before and after calibration."""
    name = next(name for name in _BEFORE_AFTER_METRICS if before.get(name))
    old = before[name]
    new = after[name]
    assert old is not None
    assert new is not None
    metric = lower_first(METRICS[name].full_title)
    old_value = format_number_or_infinity(old.value)
    new_value = format_number_or_infinity(new.value)
    return f"Calibration changed the {metric} from {old_value} to {new_value}; lower is better."
