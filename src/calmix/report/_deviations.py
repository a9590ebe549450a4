"""The sentences on printed metrics that look miscalibrated, although the audit found no error.

A report prints many 95% confidence intervals, and each is judged alone. The verdict's tests share
one false-alarm rate, and so need stronger evidence. An interval can therefore exclude its metric's
ideal value without a finding. That is called a *deviation* here. The verdict names each one, so
that it never seems to contradict the tables below it:

    The calibration slope is 0.780 (95% CI 0.601 to 0.959), against an ideal of 1. This may point
    to an error, but it is not conclusive: ...

The metrics are read from the same functions that fill the tables.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from calmix._audit.findings import Finding, Kind
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._utils.messages import plural, quote
from calmix.metrics._estimates import Interval
from calmix.metrics._table import METRICS
from calmix.report._clauses import format_estimate
from calmix.report._format import (
    confidence_interval,
    format_number,
    format_percent,
    join_sentences,
    upper_first,
)
from calmix.report._places import group_title
from calmix.report._tables import METRICS_BESIDE_RISK, group_titles, group_values
from calmix.report._worded_verdict import WordedVerdict

# The name and the ideal value of each metric of calibration, by its key in a table. The coverage is
# absent, because its ideal is the level of the prediction intervals.
_CALIBRATION_METRICS = {
    "calibration_slope": ("calibration slope", 1),
    "observed_expected": ("observed-to-expected ratio (O:E)", 1),
    "calibration_intercept": ("calibration intercept", 0),
    "gap": ("gap between confidence and accuracy", 0),
    "bias": ("bias", 0),
    "ici": ("integrated calibration index (ICI)", 0),
    "ece": ("expected calibration error (ECE)", 0),
    "adaptive_ece": ("adaptive ECE", 0),
    "smooth_ece": ("smooth ECE", 0),
    "classwise_ece": ("classwise ECE", 0),
    "mce": ("maximum calibration error (MCE)", 0),
    "uce": ("uncertainty calibration error (UCE)", 0),
    "ence": ("expected normalised calibration error (ENCE)", 0),
}

# These metrics each show one kind of error, so only a finding of that kind accounts for them. Any
# finding accounts for the others, which add up errors of every kind.
_KIND_BY_METRIC = {
    "calibration_slope": Kind.SLOPE,
    "observed_expected": Kind.CLASS_RATE,
    "calibration_intercept": Kind.CLASS_RATE,
}

# The columns of a multi-label report's table that measure calibration.
_LABEL_METRICS = ("calibration_slope", "observed_expected", "ici")

# This many deviations go into the paragraph "What is uncertain", and the rest into its footnote.
_MAX_IN_PARAGRAPH = 3
# Beyond this many in the footnote, they are only counted.
_MAX_IN_FOOTNOTE = 20

# The page says that the ECE is more than chance explains if its p-value is below this.
_NOISE_FLOOR_ALPHA = 0.05

# An interval that misses the ideal value by less than this has only a rounding error.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Deviation:
    """A clause on a metric whose confidence interval excludes its ideal value.

    `is_minor` marks a line of a table by range of the predictions, which only the footnote names.
    """

    clause: str
    is_minor: bool = False


def add_deviations(verdict: WordedVerdict, result: AuditResult | MultiLabelResult) -> WordedVerdict:
    """Name the printed metrics that exclude their ideal value, and that no finding accounts for."""
    if isinstance(result, MultiLabelResult):
        deviations = list(_label_deviations(result))
    else:
        deviations = [*_overall_deviations(result), *_group_deviations(result)]
        deviations += _range_deviations(result)
    major = [deviation for deviation in deviations if not deviation.is_minor]
    in_paragraph = major[:_MAX_IN_PARAGRAPH]
    in_footnote = [deviation for deviation in deviations if deviation not in in_paragraph]

    paragraph = ""
    if in_paragraph:
        paragraph = (
            f"{upper_first(_join(in_paragraph))}. This may point to an error, but it is not "
            "conclusive: some of a report's many confidence intervals miss by chance, and the "
            "audit's tests, which allow for that, do not confirm it. Check it again on new data."
        )
    footnote = ""
    if in_footnote:
        footnote = (
            "Possibly chance, and not conclusive among so many confidence intervals: "
            f"{_join(in_footnote)}."
        )
    return replace(
        verdict,
        uncertain=join_sentences(paragraph, verdict.uncertain, _describe_normal_coverage(result)),
        further_doubts=join_sentences(verdict.further_doubts, footnote),
    )


def _join(deviations: Sequence[_Deviation]) -> str:
    clauses = [deviation.clause for deviation in deviations[:_MAX_IN_FOOTNOTE]]
    if len(deviations) > _MAX_IN_FOOTNOTE:
        clauses.append(f"and {plural(len(deviations) - _MAX_IN_FOOTNOTE, 'other result')}")
    return "; ".join(clauses)


def _excludes(estimate: Interval, ideal: float) -> bool:
    return estimate.low > ideal + _ROUNDING or estimate.high < ideal - _ROUNDING


def _deviations(
    values: Mapping[str, object], where: str = "", level: float | None = None
) -> Iterator[tuple[str, _Deviation]]:
    """Yield the key and the deviation of each metric of calibration in one line of a table.

    Args:
        values: The line, by the metrics' keys.
        where: The words that open each clause, such as "in the group 'north', ".
        level: The ideal coverage, if the line has a coverage to judge.
    """
    metrics: dict[str, tuple[str, float]] = (
        {} if level is None else {"coverage": ("coverage", level)}
    )
    metrics |= _CALIBRATION_METRICS
    for key, (name, ideal) in metrics.items():
        estimate = values.get(key)
        if isinstance(estimate, Interval) and _excludes(estimate, ideal):
            clause = f"the {name} is {format_estimate(estimate)}, against an ideal of {ideal:g}"
            yield key, _Deviation(where + clause)


def _overall_findings(result: AuditResult) -> list[Finding]:
    """Return the findings that are not confined to a group or a segment."""
    return [
        finding
        for finding in result.verdict.findings
        if not finding.place.group and not finding.place.segment
    ]


def _is_accounted_for(key: str, result: AuditResult) -> bool:
    """Return whether a finding already reports the error that a metric of all rows shows."""
    findings = _overall_findings(result)
    if key == "coverage":
        return any(finding.kind is Kind.COVERAGE for finding in findings)
    if key not in _KIND_BY_METRIC:
        return bool(findings)
    assert result.risk is not None
    return any(
        finding.kind is _KIND_BY_METRIC[key] and finding.class_name == result.risk.counts.positive
        for finding in findings
    )


def _overall_deviations(result: AuditResult) -> Iterator[_Deviation]:
    """Yield the deviations among the metrics of all rows."""
    values = dict(result.metrics)
    if result.is_binary_risk:
        values = {key: values[key] for key in METRICS_BESIDE_RISK}
    if result.risk:
        values |= result.risk.metrics
    verdict = result.verdict
    if result.intervals:
        values["coverage"] = result.intervals.overall.coverage
    deviations = dict(_deviations(values, level=verdict.sample.interval_level))
    for key, deviation in deviations.items():
        if not _is_accounted_for(key, result):
            yield deviation
    if result.classifier is None or _overall_findings(result):
        return

    accuracy = result.metrics["accuracy"]
    if not result.is_binary_risk and accuracy and _excludes(accuracy, verdict.predicted_rate):
        yield _Deviation(
            "the accuracy's confidence interval excludes the mean confidence of "
            f"{format_percent(verdict.predicted_rate)}"
        )
    noise_floor = result.classifier.noise_floor
    if noise_floor and noise_floor.p_value < _NOISE_FLOOR_ALPHA and "ece" not in deviations:
        yield _Deviation(
            "the expected calibration error (ECE) is higher than chance usually gives "
            f"(p = {noise_floor.p_value:.2g})"
        )


def _group_deviations(result: AuditResult) -> Iterator[_Deviation]:
    """Yield the deviations in groups, unless a finding is about that group or all rows."""
    findings = _overall_findings(result)
    if not result.groups or any(finding.material for finding in findings):
        return
    groups_with_findings = {finding.place.group for finding in result.verdict.findings}
    printed_keys = group_titles(result.groups, is_censored=False)
    for group_result in result.groups:
        if group_result.group in groups_with_findings:
            continue
        values = group_values(group_result)
        printed = {key: values.get(key) for key in printed_keys}
        where = f"in the group {group_title(group_result.group)}, "
        for _, deviation in _deviations(printed, where, result.verdict.sample.interval_level):
            # Beside a small error in all rows, the groups mostly show that same error.
            yield replace(deviation, is_minor=bool(findings))


def _range_deviations(result: AuditResult) -> Iterator[_Deviation]:
    """Yield the deviations in the tables by range of the predictions."""
    if _overall_findings(result):
        return
    if result.classifier:
        name = "observed risk" if result.risk else "accuracy"
        for band in result.classifier.bands:
            observed = band.observed_rate
            if _excludes(observed, band.predicted_rate):
                interval = confidence_interval(observed, format_percent)
                clause = (
                    f"for predictions around {format_percent(band.predicted_rate)}, the {name} is "
                    f"{format_percent(observed.value)} {interval}"
                )
                yield _Deviation(clause, is_minor=True)
    if result.intervals:
        for part in result.intervals.quintiles:
            where = f"for predictions of {format_number(part.low)} to {format_number(part.high)}, "
            values = {"coverage": part.coverage}
            for _, deviation in _deviations(values, where, result.intervals.level):
                yield replace(deviation, is_minor=True)


def _label_deviations(result: MultiLabelResult) -> Iterator[_Deviation]:
    """Yield the deviations in the table of a multi-label audit."""
    for label, audit in result.labels.items():
        assert audit.risk is not None
        values = {key: audit.risk.metrics[key] for key in _LABEL_METRICS}
        for key, deviation in _deviations(values, where=f"for {quote(label)}, "):
            if not _is_accounted_for(key, audit):
                yield deviation


def _describe_normal_coverage(result: AuditResult | MultiLabelResult) -> str:
    """Explain a metric "coverage" that excludes its ideal, if other intervals were judged."""
    if isinstance(result, MultiLabelResult) or result.intervals is None:
        return ""
    coverage = result.metrics["coverage"]
    ideal = METRICS["coverage"].ideal
    assert ideal is not None
    if coverage is None or not _excludes(coverage, ideal):
        return ""
    return (
        f"The metrics give a coverage of {format_estimate(coverage)}, against an ideal of "
        f"{ideal:g}. That is not conclusive, because it assumes a normal distribution, and the "
        "verdict is about the prediction intervals themselves."
    )
