"""After training: calibrate and set thresholds on the validation rows, and only then look at the test rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from calmix._errors import counted
from calmix._saved.network import NetworkModel, Units
from calmix._saved.outliers import REFERENCE_ROWS, Outliers
from calmix._saved.predictor import Run
from calmix._saved.repairing import described, fit_calibrator, summarised
from calmix._training.fit import Fit
from calmix._training.methods import title
from calmix._training.objectives import spread_power
from calmix._training.rows import Examples, Rows
from calmix.calibrators._guards import Guards
from calmix.report._context import Context, History
from calmix.report._report import Report

Model = TypeVar("Model", bound=NetworkModel)


def units_of(rows: Rows) -> Units | None:
    if rows.target.classes:
        return None
    y = rows.training.y
    size = float(np.abs(y).max())  # dividing by it first keeps the squares from overflowing
    return Units(float((y / size).mean() * size), float((y / size).std() * size))


def for_network(examples: Examples, units: Units | None) -> Examples:
    if units is None:
        return Examples(examples.x, examples.y.astype(np.int64))
    return Examples(examples.x, ((examples.y - units.centre) / units.scale).astype(np.float32))


def calibrated_model(
    kind: type[Model], rows: Rows, architecture: dict[str, Any], best: Fit, seed: int, calibrator: str, **own: Any
) -> Model:
    units = units_of(rows)
    model = kind(
        classes=rows.target.classes,
        _calibrator=None,
        _na=rows.na,
        _target=rows.target.name,
        _architecture=architecture,
        _weights=best.weights,
        _units=units,
        _rows=len(rows.training.y) + len(rows.validation.y),
        _made_with={"method": best.method.to_dict(), "seed": seed, "versions": {"torch": str(torch.__version__)}},
        _outliers=Outliers(np.empty(0), unit_length=architecture["kind"] != "mlp"),
        **own,
    )
    sample = model._batches(rows.training.x[:REFERENCE_ROWS])  # the rows are in random order
    model._outliers.reference = torch.cat(list(model._embeddings(sample))).float().cpu().numpy()
    output, scores = model._outputs(model._batches(rows.validation.x))
    model._outliers.set_threshold(scores)
    if units is not None:
        model._units = replace(units, spread_power=spread_power(output, for_network(rows.validation, units).y)[0])
    held_out = replace(model._uncalibrated(output, scores), label=rows.validation.y)
    # The epoch was chosen on the promise of a rescaling, so leaving the network as it is is not among the choices.
    model._calibrator = fit_calibrator(calibrator, held_out, keep=False)
    model._guards = Guards.fit(model._calibrated(held_out).rows())
    return model


def tested(model: NetworkModel, rows: Rows, best: Fit, fits: Sequence[Fit], notes: Sequence[str]) -> Run:
    before = model._uncalibrated(*model._outputs(model._batches(rows.test.x)))
    before = replace(before, label=rows.test.y, **rows.test_places)
    after = model._calibrated(before)
    offset = 0.0 if model._units is None else float(np.log(model._units.scale))  # an NLL in the target's own units
    extra = {
        "method": best.method.to_dict(),
        "calibrator": summarised(model._calibrator),
        "epochs": {"run": len(best.raw), "kept": best.kept_epoch},
        "candidates": [{"method": one.method.to_dict(), "validation_nll": one.score + offset} for one in fits],
        "outliers": float(np.mean(np.asarray(after.outlier))),
    }
    facts = rows.facts | {"Method": title(best.method)}
    if len(fits) > 1:
        facts["Chosen by"] = "validation NLL: " + "; ".join(f"{title(f.method)} {f.score + offset:.3f}" for f in fits)
    facts["Stopped"] = f"kept epoch {best.kept_epoch} after {counted(len(best.raw), 'epoch')}"
    facts["Calibrator"] = described(model._calibrator)
    context = Context(f"Trained on {rows.source}", "test rows", facts, notes, extra, _history(best, fits, offset))
    report = Report(after, uncalibrated=before, guards=model._guards, context=context)
    return Run(model, report, after, rows.group_column)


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
