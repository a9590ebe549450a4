"""After training: calibrate and set thresholds on held-out rows, and only then look at the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from calmix._arrays import Array, mean_and_std
from calmix._folders import Tensors
from calmix._saved.network import NetworkModel, Units
from calmix._saved.outliers import Outliers
from calmix._saved.predictor import Run
from calmix._saved.repairing import described, fit_calibrator, summarised
from calmix._tables.forms import Normals, Scores
from calmix._training.fit import Fit
from calmix._training.methods import title
from calmix._training.objectives import spread_power
from calmix._training.rows import Examples, Rows
from calmix.calibrators._guards import Guards
from calmix.mixing import Method
from calmix.report._context import Context, History
from calmix.report._measures import Json
from calmix.report._report import Report

Model = TypeVar("Model", bound=NetworkModel)


@dataclass(frozen=True)
class Story:
    """What a report tells of training."""

    source: str
    facts: dict[str, str]
    best: Fit
    fits: Sequence[Fit]
    details: Sequence[Json]  # further keys for each fit's JSON
    extra: Json = field(default_factory=dict)


class Fitted(NamedTuple):
    """A calibrated model that has not seen a test row."""

    model: NetworkModel
    story: Story
    held_out: Scores | Normals  # of the validation or out-of-fold rows, before calibration
    score: float  # their NLL after rescaling


def units_of(rows: Rows) -> Units | None:
    return None if rows.target.classes else Units(*mean_and_std(rows.training.y))


def for_network(examples: Examples, units: Units | None) -> Examples:
    return Examples(examples.x, examples.y.astype(np.int64) if units is None else units.standardised(examples.y))


def assembled(
    kind: type[Model],
    rows: Rows,
    architecture: dict[str, Any],
    weights: Tensors,
    method: Method,
    seed: int,
    known: Any,
    **own: Any,
) -> Model:
    """The model, still without its calibrator and thresholds. Outliers will be measured from the `known` rows."""
    model = kind(
        classes=rows.target.classes,
        _calibrator=None,
        _na=rows.na,
        _target=rows.target.name,
        _architecture=architecture,
        _weights=weights,
        _units=units_of(rows),
        _made_with={"method": method.to_dict(), "seed": seed, "versions": {"torch": str(torch.__version__)}},
        _outliers=Outliers(np.empty(0), unit_length=architecture["kind"] != "blend"),
        **own,
    )
    model._outliers.reference = model._embeddings(model._batches(known))
    return model


def calibrate(model: NetworkModel, output: Array, y: Array, calibrator: str) -> Scores | Normals:
    """Fit the model's calibrator and guards to its outputs for held-out rows, and return those as predictions."""
    if model._units is not None:
        model._units = replace(model._units, spread_power=spread_power(output, model._units.standardised(y))[0])
    held_out = replace(model._uncalibrated(output), label=y)
    # The epoch was chosen on the promise of a rescaling, so leaving the network as it is is not among the choices.
    model._calibrator = fit_calibrator(calibrator, held_out, keep=False)
    model._guards = Guards.fit(model._calibrated(held_out).rows())
    return held_out


def tested(model: NetworkModel, rows: Rows, story: Story, notes: Sequence[str]) -> Run:
    assert rows.test is not None
    before = model._uncalibrated(*model._outputs(model._batches(rows.test.x)))
    run = reported(model, replace(before, label=rows.test.y, **rows.test_places), story, "test rows", notes)
    run.report._add({"outliers": float(np.mean(np.asarray(before.outlier)))})
    return replace(run, group_column=rows.group_column)


def reported(model: NetworkModel, before: Scores | Normals, story: Story, rows_are: str, notes: Sequence[str]) -> Run:
    after, best, offset = model._calibrated(before), story.best, model._log_scale
    extra = story.extra | {
        "method": best.method.to_dict(),
        "calibrator": summarised(model._calibrator),
        "epochs": {"run": len(best.raw), "kept": best.kept_epoch},
        "candidates": [
            {"method": fit.method.to_dict(), "validation_nll": fit.score + offset} | details
            for fit, details in zip(story.fits, story.details, strict=True)
        ],
    }
    facts = story.facts | {"Calibrator": described(model._calibrator)}
    context = Context(f"Trained on {story.source}", rows_are, facts, notes, extra, _history(best, story.fits, offset))
    return Run(model, Report(after, uncalibrated=before, guards=model._guards, context=context), after)


def _history(best: Fit, fits: Sequence[Fit], offset: float) -> History:
    """The curve is that of the network with the largest share, and the weights those of the best that mixed."""
    mixed = min((one for one in fits if one.sampled_pairs().size), key=lambda one: one.score, default=best)
    caption = (
        f"Pairs as {title(mixed.method)} drew them. A weight near ½ is a strong mix; one near 0 or 1 is hardly any."
    )
    curves = {"Validation": np.add(best.raw, offset).tolist(), "Rescaled": np.add(best.rescaled, offset).tolist()}
    distance, weight = mixed.sampled_pairs()
    return History(curves, best.kept_epoch, distance, weight, caption)
