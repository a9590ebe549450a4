"""What `calmix predict` writes: a run's predictions for a file, with the decisions that follow from them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from calmix._arrays import Array
from calmix._errors import CalmixError, check_fraction, quote, warn
from calmix._saved.predictor import Predictor
from calmix._tables.forms import Normals, Predictions, Scores
from calmix._tables.options import ReadOptions
from calmix._tables.predictions import PredictionColumns, is_prediction_column
from calmix._tables.table import Table
from calmix._tables.target import UnknownLabel
from calmix.calibrators._guards import Guards
from calmix.report._decisions import review


@dataclass(frozen=True)
class Answers:
    columns: dict[str, Array]
    summary: dict[str, Any]


def answer(
    predictor: Predictor,
    path: Path,
    roles: PredictionColumns,
    options: ReadOptions,
    keep: Sequence[str],
    error_rate: float | None,
    level: float | None,
) -> Answers:
    for flag, fraction in (("--error-rate", error_rate), ("--level", level)):
        if fraction is not None:
            check_fraction(flag, fraction)
    source, table = predictor._open(path, replace(options, na=options.na + predictor._na))
    if keep and (table is None or table.unit == "image"):
        raise CalmixError(f"--keep copies a table's columns, and {quote(path, 200)} is not a table.")
    truth = None if table is None else predictor._truth_column(table, roles)
    try:
        predictions = predictor._from_source(source, roles, labelled=True)
        columns = predictions.table()
    except UnknownLabel as error:  # predicting needs no labels, so a strange one is only copied across
        assert table is not None
        assert truth is not None
        warn(f"{error.problem}. The labels were copied as they are.")
        predictions = predictor._from_source(source, roles, labelled=False)
        columns = {"label": _as_given(table, truth)} | predictions.table()
    summary = {"task": predictions.task, "rows": len(predictions), "review": review(predictions)}
    if predictions.outlier is not None:
        summary["outliers"] = float(predictions.outlier.mean())
    if error_rate is not None:
        columns["abstain"], summary["abstain"] = _abstain(_guards(predictor), predictions, error_rate)
    if level is not None:
        added, size = _conformal(_guards(predictor), predictions, level)
        columns |= added
        summary["conformal"] = {"level": level, "size": size if np.isfinite(size) else None}
    kept = {} if table is None else _kept(table, keep, columns, truth)
    return Answers(kept | columns, summary)


def _guards(predictor: Predictor) -> Guards:
    if predictor._guards is None:
        raise CalmixError("--error-rate and --level need held-out rows, which this run lacks. Use `calmix calibrate`.")
    return predictor._guards


def _abstain(guards: Guards, predictions: Predictions, rate: float) -> tuple[Array, dict[str, Any]]:
    threshold = guards.threshold(rate)
    assert not isinstance(predictions, Normals)
    if threshold is None:
        warn(
            f"No row can be answered at an error rate of {rate:g}: the run's held-out rows are too few, or too often "
            "wrong, to show that any confidence is that safe. Every row is marked to abstain."
        )
    abstain = predictions.top()[1] < (np.inf if threshold is None else threshold)
    return abstain, {"error_rate": rate, "threshold": threshold, "answered": float(1 - abstain.mean())}


def _conformal(guards: Guards, predictions: Predictions, level: float) -> tuple[dict[str, Array], float]:
    rule = guards.conformal(level)
    if isinstance(predictions, Normals):
        low, high = rule.predict_interval(predictions.mean, predictions.std).T
        return {"low": low, "high": high}, float((high - low).mean())
    assert isinstance(predictions, Scores)
    members = rule.predict_set(predictions.values)
    _, examples, which = np.unique(np.packbits(members, axis=1), axis=0, return_index=True, return_inverse=True)
    names = np.array(predictions.classes, dtype=object)
    sets = np.array([json.dumps(list(names[members[row]]), ensure_ascii=False) for row in examples], dtype=object)
    return {"set": sets[which.ravel()], "set_size": members.sum(axis=1)}, float(members.sum(axis=1).mean())


def _kept(table: Table, keep: Sequence[str], written: dict[str, Array], truth: str | None) -> dict[str, Array]:
    kept = {}
    for name in map(table.resolve, keep):
        cells = _as_given(table, name)
        if (name.lower() == "label" and name == truth) or np.array_equal(cells, written.get(name, ())):
            continue  # it is written anyway
        if is_prediction_column(name) or name.lower() in written:
            raise CalmixError(f"--keep {quote(name)} would be mistaken for part of the predictions. Rename the column.")
        kept[name] = cells
    return kept


def _as_given(table: Table, name: str) -> Array:
    cells = table.columns[name]
    if pa.types.is_large_string(cells.type) or (pa.types.is_integer(cells.type) and cells.null_count):
        return table.text(name, missing=[""]).strings()
    return cells.to_numpy()
