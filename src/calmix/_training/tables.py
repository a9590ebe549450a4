"""Training on a table: fit each candidate, keep the best, calibrate it, and only then look at the test rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from calmix import _models
from calmix._errors import counted
from calmix._saved.predictor import Run
from calmix._saved.repairing import described, fit_calibrator, summarised
from calmix._saved.table_model import TableModel, Units, finished, outputs, uncalibrated
from calmix._training.loop import Fit, Recipe, fit
from calmix._training.methods import title
from calmix._training.objectives import OBJECTIVES, spread_power
from calmix._training.rows import Examples, Rows
from calmix.calibrators._guards import Guards
from calmix.mixing import Method
from calmix.report._report import Context, History, Report

Progress: TypeAlias = Callable[[str, int, int], None]  # what is being trained, the epochs done, and those planned

_WIDTH, _DEPTH = 128, 3


def train(
    rows: Rows,
    methods: Sequence[Method],
    *,
    epochs: int | None = None,
    seed: int = 0,
    calibrator_name: str = "auto",
    progress: Progress = lambda *_: None,
    notes: Sequence[str] = (),
) -> Run:
    classes = rows.target.classes
    units = None if classes else _units(rows.training)
    training, validation = (_for_network(part, units) for part in (rows.training, rows.validation))
    size = {"inputs": rows.schema.width, "outputs": len(classes) if classes else 2}
    architecture = {"kind": "mlp", **size, "width": _WIDTH, "depth": _DEPTH}
    objective, recipe = OBJECTIVES[rows.target.task], Recipe.for_rows(len(training.y), epochs)
    fits = [
        fit(architecture, method, objective, training, validation, recipe, seed, partial(progress, title(method)))
        for method in methods
    ]
    best = min(fits, key=lambda candidate: candidate.score)

    network = _models.restore(architecture, best.weights).double()
    output = outputs(network, validation.x)
    if units is not None:
        units = replace(units, spread_power=spread_power(output, validation.y)[0])
    held_out = replace(uncalibrated(output, classes, units), label=rows.validation.y)
    # The epoch was chosen on the promise of a rescaling, so leaving the network as it is is not among the choices.
    calibrator = fit_calibrator(calibrator_name, held_out, keep=False)
    seen = len(training.y) + len(validation.y)
    guards = Guards.fit(finished(held_out, calibrator, seen).rows())
    predictor = TableModel(
        classes=classes,
        _calibrator=calibrator,
        _guards=guards,
        _na=rows.na,
        _target=rows.target.name,
        _schema=rows.schema,
        _architecture=architecture,
        _weights=best.weights,
        _units=units,
        _rows=seen,
        _made_with={"method": best.method.to_dict(), "seed": seed, "versions": {"torch": str(torch.__version__)}},
    )

    before = uncalibrated(outputs(network, rows.test.x), classes, units)
    before = replace(before, label=rows.test.y, line=rows.test_lines, group=rows.test_groups)
    after = finished(before, calibrator, seen)
    offset = 0.0 if units is None else float(np.log(units.scale))  # from standardised units to the target's
    extra = {
        "method": best.method.to_dict(),
        "calibrator": summarised(calibrator),
        "epochs": {"run": len(best.raw), "kept": best.kept_epoch},
        "candidates": [{"method": one.method.to_dict(), "validation_nll": one.score + offset} for one in fits],
    }
    facts = rows.facts() | _facts(best, fits, offset) | {"Calibrator": described(calibrator)}
    history = _history(best, fits, offset)
    context = Context(f"Trained on {rows.source}", "test rows", facts, notes, extra, history)
    return Run(predictor, Report(after, uncalibrated=before, guards=guards, context=context), after, rows.group_column)


def _units(training: Examples) -> Units:
    size = float(np.abs(training.y).max())  # dividing by it first keeps the squares from overflowing
    return Units(float((training.y / size).mean() * size), float((training.y / size).std() * size))


def _for_network(examples: Examples, units: Units | None) -> Examples:
    if units is None:
        return Examples(examples.x, examples.y.astype(np.int64))
    return Examples(examples.x, (examples.y - units.centre) / units.scale)


def _facts(best: Fit, fits: Sequence[Fit], offset: float) -> dict[str, str]:
    facts = {"Method": title(best.method)}
    if len(fits) > 1:
        facts["Chosen by"] = "validation NLL: " + "; ".join(f"{title(f.method)} {f.score + offset:.3f}" for f in fits)
    return facts | {"Stopped": f"kept epoch {best.kept_epoch} after {counted(len(best.raw), 'epoch')}"}


def _history(best: Fit, fits: Sequence[Fit], offset: float) -> History:
    """If the winner mixed nothing, the weights shown are those of the best candidate that did."""
    mixed = min((one for one in fits if one.sampled_pairs().size), key=lambda one: one.score, default=best)
    caption = (
        f"Pairs as {title(mixed.method)} drew them. A weight near ½ is a strong mix; one near 0 or 1 is hardly any."
    )
    if mixed is not best:
        caption += " This candidate lost on the validation rows, so the saved model was trained without mixing."
    curves = {"Validation": np.add(best.raw, offset).tolist(), "Rescaled": np.add(best.rescaled, offset).tolist()}
    distance, weight = mixed.sampled_pairs()
    return History(curves, best.kept_epoch, distance, weight, caption)
