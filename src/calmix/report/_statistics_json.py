"""The descriptive statistics in the JSON of an audit, with one function for each kind of result.

`audit_json` assembles these parts. Users' programs rely on the keys, which docs/reports.md
describes, so some differ from the names in the code. Every estimate becomes {"value", "low",
"high"}, with the ends of its 95% confidence interval.
"""

from dataclasses import asdict

from calmix._audit.bands import Band, CoverageBand, IntervalResult
from calmix._audit.decisions import ConformalResult
from calmix._audit.groups import GroupResult
from calmix._audit.results import ClassifierResult
from calmix._audit.risk import RiskResult
from calmix._audit.sample import Sample
from calmix._utils.files import Json, finite_or_none
from calmix.report._json import estimate_json, metrics_json
from calmix.report._tables import group_values, threshold_values


def sample_json(sample: Sample) -> Json:
    """Describe the audited rows: their task, their number, and any weights or clusters."""
    content: Json = {
        "task": sample.task,
        "rows": sample.rows,
        "effective_rows": sample.effective_rows,
        "weighted": sample.is_weighted,
    }
    if sample.follow_up:
        counts = asdict(sample.follow_up)
        content["follow_up"] = {name: value for name, value in counts.items() if value is not None}
    content["clusters"] = sample.clusters
    return content


def classifier_json(result: ClassifierResult) -> Json:
    """Return the keys that only a classifier's audit has."""
    content: Json = {
        "classes": list(result.classes),
        "bins": result.bins,
        "noise_floor": result.noise_floor._asdict() if result.noise_floor else None,
        "bands": [_band_json(band) for band in result.bands],
    }
    if result.zero_probability_rows is not None:  # there is a probability for every class
        decomposition = result.brier_decomposition
        content["zero_probability_rows"] = result.zero_probability_rows
        content["brier_decomposition"] = decomposition._asdict() if decomposition else None
    if result.risk:  # There is a positive class.
        content["risk"] = _risk_json(result.risk)
    if result.uncalibrated_risk:
        content["uncalibrated_risk"] = _risk_json(result.uncalibrated_risk)
    return content


def _band_json(band: Band) -> Json:
    """Convert one bin of predicted probabilities, with its counts of events and their rates."""
    return {
        "from": band.low,
        "to": band.high,
        "rows": band.rows,
        "expected": band.expected_events,
        "seen": band.observed_events,
        "predicted": band.predicted_rate,
        "observed": estimate_json(band.observed_rate),
    }


def _risk_json(risk: RiskResult) -> Json:
    """Convert the results for the positive class, whose predicted probability is its risk."""
    thresholds = [
        {
            "threshold": result.threshold,
            **metrics_json(threshold_values(result)),
            "treat_all": result.treat_all,
        }
        for result in risk.thresholds
    ]
    return {
        "positive": risk.counts.positive,
        "events": risk.counts.observed,
        "expected": risk.counts.expected,
        "certain_rows": risk.certain_rows,
        "certain_and_wrong": risk.certain_and_wrong,
        **metrics_json(risk.metrics),
        "thresholds": thresholds,
    }


def intervals_json(intervals: IntervalResult) -> Json:
    """Convert the coverage of a regression's prediction intervals, overall and by quintile."""
    return {
        "level": intervals.level,
        **_coverage_json(intervals.overall),
        "fifths": [_coverage_json(quintile) for quintile in intervals.quintiles],
    }


def _coverage_json(band: CoverageBand) -> Json:
    """Convert the coverage and the mean width of the intervals in one range of predictions."""
    return {
        "rows": band.rows,
        "from": band.low,
        "to": band.high,
        "coverage": estimate_json(band.coverage),
        "width": finite_or_none(band.mean_width),
    }


def group_json(result: GroupResult) -> Json:
    """Convert the metrics of the rows that have one value in a column that the user named."""
    return {
        "column": result.group.column,
        "group": result.group.value,
        "rows": result.rows,
        "served_worse": result.is_miscalibrated,
        **metrics_json(group_values(result)),
    }


def conformal_json(result: ConformalResult) -> Json:
    """Convert the coverage and the size of conformal predictions at one nominal level."""
    content: Json = {
        "level": result.level,
        "covered": result.coverage,
        "size": finite_or_none(result.size),
    }
    if result.worst_class:
        worst = result.worst_class
        content["worst_class"] = {"class": worst.class_name, "covered": worst.coverage}
    return content
