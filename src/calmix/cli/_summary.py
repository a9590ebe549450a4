"""An audit or a monitored log in the terminal: the verdict first, and then the tables."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from calmix._audit.bands import IntervalResult
from calmix._audit.baseline import BaselineResult
from calmix._audit.groups import GroupResult
from calmix._audit.metrics import Metrics
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._audit.risk import RiskResult, ThresholdResult
from calmix._audit.sample import Sample
from calmix._data.log import format_time
from calmix._utils.messages import plural, quote
from calmix.cli._terminal import (
    say,
    say_metrics,
    say_table,
    say_verdict,
    say_wrapped,
    with_interval,
)
from calmix.metrics._table import RISK_METRICS
from calmix.report import Monitoring, Report
from calmix.report._alarm import time_in_words
from calmix.report._audit import audit_document
from calmix.report._baseline import baseline_rows, better_or_worse
from calmix.report._cells import format_cell
from calmix.report._clauses import has_censoring
from calmix.report._document import AuditDocument
from calmix.report._format import format_number_or_infinity
from calmix.report._labels import label_outcome
from calmix.report._monitor import monitor_document
from calmix.report._places import class_title
from calmix.report._sample_notes import describe_events, describe_sample, statistical_notes
from calmix.report._tables import (
    METRICS_BESIDE_RISK,
    RATE_TITLES,
    TableRow,
    group_titles,
    group_values,
    period_titles,
    period_values,
    risk_values,
    threshold_cells,
)
from calmix.report._worded_verdict import WordedFinding

_MAX_FURTHER_FINDINGS = 10

# To fit a terminal, the table of periods omits these columns, which the HTML report shows.
_PAGE_ONLY_COLUMNS = ("confidence", "ece", "calibration_slope", "auroc")

_LABEL_TITLES = {
    "events": "Events",
    "expected": "Expected",
    "observed_expected": "O:E",
    "calibration_slope": "Slope",
    "auroc": "AUROC",
}
_THRESHOLD_TITLES = {
    "true_positives": "True pos.",
    "false_positives": "False pos.",
    "false_negatives": "False neg.",
    "true_negatives": "True neg.",
    "net_benefit": "Net benefit",
    "treat_all": "Treat all",
}


def say_audit(report: Report) -> None:
    """Print a report's verdict, its further findings and its main tables."""
    document = audit_document(report)
    say_verdict(document.verdict)
    _say_findings(document.verdict.further_findings)
    if isinstance(document.result, MultiLabelResult):
        _say_labels(document.result, document)
    else:
        _say_statistics(document.result, document)


def say_monitoring(monitoring: Monitoring) -> None:
    """Print a monitored log's verdict, its table of periods and any groups."""
    document = monitor_document(monitoring)
    result = document.result
    say_verdict(document.verdict)
    all_titles = period_titles(result.periods)
    titles = {key: title for key, title in all_titles.items() if key not in _PAGE_ONLY_COLUMNS}
    lines = [
        [
            str(format_time(period.start, result.is_dated)),
            f"{period.rows:,}",
            f"{period.labelled:,}",
            *_cells(period_values(period), titles),
            "distribution shift" if period.has_drifted else "",
        ]
        for period in result.periods
    ]
    say_table(["From", "Rows", "Labelled", *titles.values(), ""], lines)
    if result.groups_start is not None:
        say("", f"The labelled rows from {time_in_words(result.groups_start, result)} on:")
        _say_groups(result.groups, is_censored=False)


def _cells(values: TableRow, keys: Iterable[str]) -> list[str]:
    return [with_interval(format_cell(values.get(key))) for key in keys]


def _say_findings(findings: Sequence[WordedFinding]) -> None:
    if len(findings) > _MAX_FURTHER_FINDINGS:
        say("", f"The most serious of {plural(len(findings), 'further finding')}:")
    elif findings:
        say("", "Also found:")
    for finding in findings[:_MAX_FURTHER_FINDINGS]:
        remark = " Within the tolerances." if finding.is_within_tolerances else ""
        say_wrapped(finding.text + remark, bullet="- ")


def _say_statistics(result: AuditResult, document: AuditDocument) -> None:
    """Print the tables and the notes of an audit with one label a row."""
    classifier = result.classifier
    sample = result.verdict.sample
    if classifier and classifier.risk:
        _say_risk(classifier.risk, classifier.uncalibrated_risk, sample)
    say_metrics(
        f"{sample.rows:,} {'test rows' if document.context.training_section else 'rows'}",
        _columns(result.uncalibrated_metrics, result.metrics),
        only=METRICS_BESIDE_RISK if result.is_binary_risk else None,
    )
    if result.intervals:
        _say_intervals(result.intervals)
    sample_note = describe_sample(sample)
    if sample_note:
        say_wrapped(sample_note)
    if classifier and classifier.noise_floor:
        say(
            "By chance alone, a perfectly calibrated model would show an ECE of about "
            f"{classifier.noise_floor.value:.2g} on these rows."
        )
    if result.groups:
        _say_groups(result.groups, is_censored=has_censoring(sample))
    if result.baseline:
        _say_baseline(result.baseline)
        say_wrapped(document.describe_baseline(result))
    for note in statistical_notes(result):
        say_wrapped(note)


def _columns(before: Metrics | None, after: Metrics) -> dict[str, Metrics]:
    if before is None:
        return {"Value (95% CI)": after}
    return {"Before calibration (95% CI)": before, "After (95% CI)": after}


def _say_risk(risk: RiskResult, uncalibrated: RiskResult | None, sample: Sample) -> None:
    say("", f"Events: {describe_events(risk.counts, sample)}.")
    say_metrics(
        f"Risk of {class_title(risk.counts.positive)}",
        _columns(uncalibrated.metrics if uncalibrated else None, risk.metrics),
        metrics=RISK_METRICS,
    )
    _say_thresholds(risk.thresholds)


def _say_thresholds(results: Sequence[ThresholdResult]) -> None:
    """Print the rates at each threshold, and then its counts and its net benefit."""
    if not results:
        return
    for titles in (RATE_TITLES, _THRESHOLD_TITLES):
        lines = []
        for result in results:
            cells = threshold_cells(result)
            lines.append([f"{result.threshold:g}", *(with_interval(cells[key]) for key in titles)])
        say_table(["Threshold", *titles.values()], lines)


def _say_intervals(intervals: IntervalResult) -> None:
    """Print the coverage and width of the prediction intervals, overall and by quintile."""
    bands = [("All rows", intervals.overall)]
    for band in intervals.quintiles:
        low = format_number_or_infinity(band.low)
        high = format_number_or_infinity(band.high)
        bands.append((f"{low} to {high}", band))
    lines = [
        [
            title,
            f"{band.rows:,}",
            with_interval(format_cell(band.coverage)),
            format_number_or_infinity(band.mean_width),
        ]
        for title, band in bands
    ]
    coverage_title = f"Inside the {100 * intervals.level:g}% interval"
    say_table(["Predictions", "Rows", coverage_title, "Width"], lines)


def _say_groups(groups: Sequence[GroupResult], is_censored: bool) -> None:
    """Print a table for each group column."""
    titles = group_titles(groups, is_censored)
    titles.pop("confidence", None)  # the accuracy and the gap imply it
    if groups[0].risk_metrics:
        del titles["ece"]  # to fit a terminal
    for column, results in groupby(groups, lambda result: result.group.column):
        lines = [
            [
                result.group.value or "(missing)",
                f"{result.rows:,}",
                *_cells(group_values(result), titles),
                "miscalibrated" if result.is_miscalibrated else "",
            ]
            for result in results
        ]
        say_table([column, "Rows", *titles.values(), ""], lines)


def _say_baseline(baseline: BaselineResult) -> None:
    lines = [
        [
            title,
            format_number_or_infinity(paired.baseline.value),
            format_number_or_infinity(paired.model, decimals_of=paired.baseline.value),
            with_interval(format_cell(paired.difference)),
            better_or_worse(paired),
        ]
        for title, paired in baseline_rows(baseline)
    ]
    say_table(["", "Baseline", "Model", "Difference (95% CI)", ""], lines)


def _say_labels(result: MultiLabelResult, document: AuditDocument) -> None:
    """Print the table of a multi-label audit, and each label's baseline and thresholds."""
    risks = {}
    for label, audit in result.labels.items():
        assert audit.risk is not None  # Each label is audited as a binary risk.
        risks[label] = audit.risk
    lines = [
        [label, *_cells(risk_values(risks[label]), _LABEL_TITLES), label_outcome(audit.verdict)]
        for label, audit in result.labels.items()
    ]
    say_table(["Label, worst first", *_LABEL_TITLES.values(), ""], lines)
    for label, audit in result.labels.items():
        if risks[label].thresholds or audit.baseline:
            say("", f"{quote(label)}: {document.describe_baseline(audit)}".rstrip())
            _say_thresholds(risks[label].thresholds)
