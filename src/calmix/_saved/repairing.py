"""Fitting a repair to a file of predictions, and judging it on rows that each trial fit did not see."""

from dataclasses import replace
from typing import Any

import numpy as np

from calmix._errors import CalmixError, lookup, plural, suppress_warnings
from calmix._saved.predictor import Run
from calmix._saved.repair import FORMS, Repair, calibrated
from calmix._tables.forms import Normals, Predictions, Scores, TopLabels
from calmix._tables.predictions import PredictionColumns
from calmix.calibrators import Auto, Temperature, VarianceScaling
from calmix.calibrators._auto import FOLDS, MIN_ROWS, folds
from calmix.calibrators._guards import Guards
from calmix.calibrators._names import CALIBRATORS
from calmix.report._context import Context
from calmix.report._report import Report

_REPAIRED = {Scores: "values", TopLabels: "confidence", Normals: "std"}


def check_calibrator(name: str, task: str | None = None) -> None:
    lookup("calibrator", name, {**CALIBRATORS, VarianceScaling.name: VarianceScaling})
    if task and name != Auto.name and (name == VarianceScaling.name) != (task == "regression"):
        raise CalmixError(f"The calibrator {name!r} does not apply to {task}. Leave --calibrator out.")


def fit_calibrator(name: str, predictions: Predictions, keep: bool = True) -> Any:
    if isinstance(predictions, Normals):
        return VarianceScaling().fit(predictions.mean, predictions.std, predictions.label)
    if isinstance(predictions, TopLabels):
        inputs, scores, y = "probs", predictions.confidence, predictions.label == predictions.prediction
    else:
        inputs, scores, y = predictions.inputs, predictions.values, predictions.label
    return (Auto(inputs=inputs, keep=keep) if name == Auto.name else CALIBRATORS[name](inputs=inputs)).fit(scores, y)


def described(calibrator: Any) -> str:
    if isinstance(calibrator, Auto):
        return f"{described(calibrator.calibrator_)}, chosen by cross-validation"
    if isinstance(calibrator, VarianceScaling):
        return f"variance scaling (std × {calibrator.scale_:.3g})"
    return f"temperature {calibrator.temperature_:.3g}" if isinstance(calibrator, Temperature) else calibrator.name


def summarised(calibrator: Any) -> dict[str, Any]:
    """For JSON: which calibrator it is, and its one number if it has one."""
    chosen = calibrator.calibrator_ if isinstance(calibrator, Auto) else calibrator
    numbers = {key: getattr(chosen, f"{key}_") for key in ("temperature", "scale") if hasattr(chosen, f"{key}_")}
    return {"name": chosen.name} | numbers


def calibrate(given: Predictions, name: str, roles: PredictionColumns, source: str, notes: list[str]) -> Run:
    check_calibrator(name, given.task)
    before = given.labelled()
    if len(before) < MIN_ROWS:
        raise CalmixError(
            f"There are {plural(len(before), 'labelled row')}, and checking a repair takes at least {MIN_ROWS}. "
            "Give more rows; a few hundred make a repair worth having."
        )
    calibrator, after = fit_calibrator(name, before), _out_of_fold(name, before)
    facts = {
        "Calibrator": described(calibrator),
        "Checked by": f"{FOLDS}-fold cross-validation: each row was repaired by a calibrator fitted without it",
    }
    context = Context(
        f"Calibration of {source}", "rows, cross-validated", facts, notes, {"calibrator": summarised(calibrator)}
    )
    guards = Guards.fit(after.rows())
    repair = Repair(
        classes=getattr(before, "classes", None),
        _calibrator=calibrator,
        _guards=guards,
        _form=FORMS[type(before)],
        _roles=roles,
    )
    return Run(repair, Report(after, uncalibrated=before, context=context), after, roles.group)


def _out_of_fold(name: str, before: Predictions) -> Predictions:
    """Each fold repeats the whole fit, the choice of calibrator included."""
    key = _REPAIRED[type(before)]
    values = np.empty(getattr(before, key).shape)
    with suppress_warnings():
        for fitted, scored in folds(len(before), seed=1):
            values[scored] = getattr(calibrated(fit_calibrator(name, before.take(fitted)), before.take(scored)), key)
    changes: dict[str, Any] = {key: values} | ({"inputs": "probs"} if isinstance(before, Scores) else {})
    return replace(before, **changes)
