"""Words and JSON for a task, a fitted calibrator, and the decision rules that `predict` applied.

The `describe_` functions return the "Task" and "Calibrator" lines of a report, and the others
return parts of its JSON. A `CalibratorSummary` has a field for every kind of calibrator's
parameters, which is None where it does not apply. Multicalibration is an optional last step, in
which small trees correct the probabilities within subgroups. Its key in the JSON is "repair".
"""

from dataclasses import asdict

from calmix._models.calibrator_summary import CalibratorSummary, MulticalibrationSummary
from calmix._models.tasks.base import Task
from calmix._models.tasks.rules import AppliedRules, DecisionRule, IntervalRule, SetRule
from calmix._utils.files import Json, finite_or_none
from calmix._utils.messages import plural, quote, quote_all
from calmix.calibrators import Temperature


def describe_task(task: Task) -> str:
    """Return a phrase such as "classification of 'kind', with 2 classes: 'a', 'b'"."""
    text = f"{task.kind} of {quote(task.target)}"
    if task.classes:
        text += f", with {len(task.classes)} classes: {quote_all(task.classes, None)}"
    return text


def describe_calibrator(summary: CalibratorSummary) -> str:
    """Return a phrase such as "temperature 1.8, chosen by cross-validation"."""
    # A multi-label model has a calibrator for each label.
    if summary.by_label:
        clauses = [
            f"{quote(label)}: {_describe_steps(calibrator)}"
            for label, calibrator in summary.by_label.items()
        ]
    else:
        clauses = [_describe_steps(summary)]
    if summary.multicalibration:
        clauses.append(_describe_multicalibration(summary.multicalibration))
    return "; ".join(clauses)


def _describe_steps(summary: CalibratorSummary) -> str:
    """Describe one calibrator, and any corrections that the automatic choice added after it."""
    # Only the calibrator `Capped` has `noise`, its fitted rate of label noise. Only
    # `VarianceScaling` has `scale`, its factor on a regression's standard deviations.
    if summary.noise is not None:
        text = (
            f"temperature {summary.temperature:.3g}, "
            f"capped for {summary.noise:.1%} of random labels"
        )
    elif summary.scale is not None:
        text = f"variance scaling (std × {summary.scale:.3g})"
    elif summary.name == Temperature.name and summary.temperature is not None:
        text = f"temperature {summary.temperature:.3g}"
    else:
        text = summary.name
    if summary.cross_validated:
        text += ", chosen by cross-validation"
    if summary.final_temperature != 1:
        text += f", then temperature {summary.final_temperature:.3g}"
    if summary.n_offsets:
        text += f", and {plural(summary.n_offsets, 'offset')} to correct a class's mean probability"
    return text


def _describe_multicalibration(summary: MulticalibrationSummary) -> str:
    if not summary.n_trees:
        return "no multicalibration, since it gave no gain in validation"
    return f"then multicalibration by {quote_all(summary.features, None) or 'the scores alone'}"


def calibrator_json(summary: CalibratorSummary) -> Json:
    """Return the value of a report's key "calibrator"."""
    parameters = {
        "temperature": summary.temperature,
        "noise": summary.noise,
        "scale": summary.scale,
    }
    content: Json = {"name": summary.name}
    content |= {key: value for key, value in parameters.items() if value is not None}
    if summary.by_label:
        content["labels"] = {
            label: calibrator_json(calibrator) for label, calibrator in summary.by_label.items()
        }
    if summary.multicalibration:
        content["repair"] = {
            "trees": summary.multicalibration.n_trees,
            "features": summary.multicalibration.features,
        }
    return content


def rules_json(rules: AppliedRules) -> Json:
    """Return the keys that the applied rules add to the JSON of `calmix predict`.

    Each rule is an optional step after calibration, and is None unless the user asked for it:
    adjusting to another class prevalence, making a decision, abstaining on uncertain rows, and
    conformal prediction sets (classification) or intervals (regression).
    """
    content: Json = {}
    if rules.prevalence:
        content["prevalence"] = asdict(rules.prevalence)
    if rules.decision:
        content["decision"] = _decision_json(rules.decision)
    if rules.label_decisions:
        content["decisions"] = [_decision_json(rule) for rule in rules.label_decisions]
    if rules.abstention:
        content["abstain"] = asdict(rules.abstention)
    if rules.sets:
        content["conformal"] = _sets_json(rules.sets)
    if rules.intervals:
        content["conformal"] = _intervals_json(rules.intervals)
    return content


def _decision_json(rule: DecisionRule) -> Json:
    """Convert a decision at a threshold, with any recall or precision that it was chosen for."""
    content: Json = {"positive": rule.positive, "threshold": rule.threshold, "acted": rule.acted}
    if rule.target:
        content[rule.target.option_name] = rule.target.minimum
    return content


def _sets_json(rule: SetRule) -> Json:
    """Convert conformal prediction sets: their nominal coverage, mean size and worst class."""
    worst_class = None
    if rule.worst_class:
        worst_class = {"class": rule.worst_class.name, "covered": rule.worst_class.coverage}
    return {
        "level": rule.coverage,
        "size": finite_or_none(rule.mean_size),
        "per_class": rule.per_class,
        "worst_class": worst_class,
    }


def _intervals_json(rule: IntervalRule) -> Json:
    """Convert conformal prediction intervals: their nominal coverage and mean width."""
    return {"level": rule.coverage, "size": finite_or_none(rule.mean_width)}
