"""Training on a table: search, blend, and calibrate on the predictions that were made out of fold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from calmix._errors import plural
from calmix._folders import Tensors, prefixed
from calmix._saved.outliers import REFERENCE_ROWS
from calmix._saved.predictor import Run
from calmix._saved.table_model import TableModel
from calmix._training.conclude import Fitted, Story, assembled, calibrate, for_network, reported, tested, units_of
from calmix._training.fit import Watch
from calmix._training.methods import title
from calmix._training.objectives import OBJECTIVES
from calmix._training.steps import Progress
from calmix._training.tables.folds import Folds, Trial
from calmix._training.tables.rows import TableRows
from calmix._training.tables.search import Blended, Search
from calmix._training.tables.shapes import shapes
from calmix.mixing import Method, NoMixup

_THRESHOLD_ROWS = 20_000
_OUT_OF_FOLD = (
    "There were no test rows. Each row was predicted by the members that did not train on it, but these rows also "
    "chose the epoch, the blend and the calibrator. Audit fresh rows for figures that owe nothing to those choices."
)


def fit(
    rows: TableRows,
    method: Method | None,
    *,
    epochs: int | None = None,
    seed: int = 0,
    calibrator: str = "auto",
    progress: Progress = lambda *_: None,
    watch: Watch | None = None,
) -> Fitted:
    """With no `method`, the mixing is chosen from the data."""
    x, y = for_network(rows.training, units_of(rows))
    folds = Folds(rows, y, OBJECTIVES[rows.target.task], watch or Watch())
    search = Search(folds, seed, progress, dropping=epochs is None)
    search.run(shapes(rows, epochs), method)
    blend = search.chosen()
    architecture = {"kind": "blend", "inputs": rows.schema.width, "outputs": rows.outputs, "shares": blend.shares}
    architecture["networks"] = [trial.shape.network for trial in blend.trials]
    weights: Tensors = {}
    for number, trial in enumerate(blend.trials):
        weights |= prefixed(f"networks.{number}", trial.weights)
    # Outliers are measured in the first member, to which the first fold's rows are new.
    known, new = x[np.flatnonzero(rows.folds)[:REFERENCE_ROWS]], x[np.flatnonzero(rows.folds == 0)[:_THRESHOLD_ROWS]]
    own = {"_rows": len(y), "_schema": rows.schema}
    model = assembled(TableModel, rows, architecture, weights, blend.trials[0].method, seed, known, **own)
    model._outliers.set_threshold(model._outputs(model._batches(new))[1])
    held_out = calibrate(model, blend.output, rows.training.y[rows.judged], calibrator)
    held_out, offset = replace(held_out, row=rows.places[rows.judged]), model._log_scale
    return Fitted(model, _story(search, blend, offset), held_out, blend.score + offset)


def train(rows: TableRows, method: Method | None, *, notes: Sequence[str] = (), **settings: Any) -> Run:
    fitted = fit(rows, method, **settings)
    return tested(fitted.model, rows, fitted.story, notes)


def untested(fitted: Fitted, notes: Sequence[str]) -> Run:
    """The run of an estimator, which sets no rows aside."""
    return reported(fitted.model, fitted.held_out, fitted.story, "out-of-fold rows", [*notes, _OUT_OF_FOLD])


def _story(search: Search, blend: Blended, offset: float) -> Story:
    rows, shares = search.folds.rows, dict(zip(map(id, blend.trials), blend.shares, strict=True))
    details = [
        {"network": trial.shape.name, "share": shares.get(id(trial), 0.0), "dropped": trial.dropped}
        for trial in search.trials
    ]
    facts = {
        "Model": " + ".join(f"{shares[id(trial)]:.0%} {_name(trial)}" for trial in blend.trials),
        "Tried": "; ".join(f"{_name(trial)} {_outcome(trial, offset)}" for trial in search.trials),
    }
    unmixed, scores = search.unmixed, {"blend": blend.score}
    if 0 < len(unmixed) < len(search.trials):
        without = search.blend(unmixed).score
        best = min(search.trials[len(unmixed) :], key=lambda trial: trial.score)
        curve = next(trial for trial in unmixed if trial.shape is best.shape).rescaled
        twin = min(curve[: len(best.rescaled)] if best.dropped else curve)
        scores |= {"blend_unmixed": without, "one_network": best.score, "one_network_unmixed": twin}
        used = f"{_change(without, blend.score, offset)} in the blend" if blend.score < without else "is left out"
        facts["Mixing"] = (
            f"{_change(twin, best.score, offset)} in one network{' when it was dropped' * best.dropped}, and {used}"
            + ", as it brings no clear gain" * (blend.score >= without)
        )
    extra = {"out_of_fold_nll": {key: score + offset for key, score in scores.items()}}
    return Story(rows.source, rows.facts | facts, blend.trials[0], search.trials, details, extra)


def _name(trial: Trial) -> str:
    return f"{trial.shape.name} network, {'unmixed' if isinstance(trial.method, NoMixup) else title(trial.method)}"


def _outcome(trial: Trial, offset: float) -> str:
    if trial.dropped:
        return f"(dropped after {plural(len(trial.raw), 'epoch')})"
    return f"(out-of-fold NLL {trial.score + offset:.3f} at epoch {trial.kept_epoch} of {len(trial.raw)})"


def _change(before: float, after: float, offset: float) -> str:
    if abs(after - before) < 5e-4:
        return "changed nothing"
    return f"{'gained' if after < before else 'lost'} {abs(after - before):.3f} of an NLL of {before + offset:.3f}"
