"""What every saved run can do."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, quote
from calmix._folders import METRICS, PREDICTIONS, REPORT, Tensors, prefixed, to_json, under, write_run
from calmix._tables.forms import Normals, Predictions, TopLabels
from calmix._tables.options import ReadOptions
from calmix._tables.paths import is_npz
from calmix._tables.predictions import PredictionColumns, is_prediction_column
from calmix._tables.read import read_table
from calmix._tables.table import Table
from calmix._tables.write import to_csv
from calmix.calibrators._guards import Guards
from calmix.calibrators._names import restore
from calmix.report import Report

_MAX_WRITTEN_CELLS = 20_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor(ABC):
    """A saved run, from `calmix.load`. `classes` names the columns of `predict_proba`, and is None for a regression.

    Its methods take a file name, a data frame or a dict of columns. A saved calibrator also takes an array of scores.
    A model of images also takes a folder, a list of files, or an array of pixels.
    """

    classes: list[str] | None
    _calibrator: Any
    _guards: Guards | None = None
    _na: tuple[str, ...] = ()  # the markers of a missing value that the run was told of

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    def predict(self, data: Any, *, return_std: bool = False) -> Any:
        """The most probable class of each row, or its mean; with `return_std`, a regression's `(mean, std)`.

        Classes come back as integers if all of them are written as integers, and otherwise as text.
        """
        predictions = self._predictions(data)
        if isinstance(predictions, Normals):
            return (predictions.mean, predictions.std) if return_std else predictions.mean
        if return_std:
            raise CalmixError("return_std is for a regression, and this run classifies. Call predict_proba.")
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name, re.ASCII) for name in predictions.classes)
        return np.array(predictions.classes, dtype=np.int64 if whole else object)[predictions.top()[0]]

    def predict_proba(self, data: Any) -> Array:
        """Calibrated probabilities (n, K), in the order of `classes`."""
        predictions = self._predictions(data)
        if isinstance(predictions, Normals):
            raise CalmixError("This run is a regression, so it has no classes. Call predict(data, return_std=True).")
        if isinstance(predictions, TopLabels):
            raise CalmixError("This run repairs the top label's confidence alone. Apply it with `calmix predict`.")
        return predictions.values_as("probs")

    def predict_outlier(self, data: Any) -> Array:
        """Whether each row is so unlike the training rows that its confidence means little. 1% of like rows are."""
        outlier = self._predictions(data).outlier
        if outlier is None:
            raise CalmixError(
                "This run is a calibrator, which knows nothing of the rows that its model was trained on."
            )
        return outlier

    def __repr__(self) -> str:
        return f"<calmix.Predictor for {self.task}>"

    def _predictions(self, data: Any) -> Predictions:
        return self._from_source(self._open(data, ReadOptions(na=self._na))[0], PredictionColumns(), labelled=False)

    def _open(self, data: Any, options: ReadOptions) -> tuple[Any, Table | None]:
        """What `_from_source` takes, and the table that has a row for each of its rows, if there is one."""
        if is_npz(data):
            raise CalmixError(f"{quote(data, 200)} holds arrays, and this run needs a table with named columns.")
        table = read_table(data, options)
        return table, table

    @abstractmethod
    def _from_source(self, source: Any, roles: PredictionColumns, labelled: bool) -> Predictions:
        """Calibrated predictions for every row, with the truth if it is wanted and the source has it."""

    @abstractmethod
    def _truth_column(self, table: Table, roles: PredictionColumns) -> str | None: ...

    @abstractmethod
    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        """What this kind of run adds to model.json and to the tensors."""

    @staticmethod
    def _shared(model: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
        classes, held_out = model["classes"], under("held_out", tensors)
        return {
            "classes": classes,
            "_calibrator": restore(model["calibrator"], under("calibrator", tensors)),
            "_guards": Guards(held_out, len(classes or ())) if held_out else None,
            "_na": tuple(model.get("na", ())),
        }


@dataclass(frozen=True)
class Run:
    """A predictor with the evidence for it, before it is saved."""

    predictor: Predictor
    report: Report
    predictions: Predictions  # the rows that the report scores
    group_column: str | None = None

    def save(self, folder: Path, overwrite: bool) -> None:
        predictor, predictions = self.predictor, self.predictions
        model, tensors = predictor._dump()
        calibrator, fitted = predictor._calibrator._dump()
        shared = {"task": predictor.task, "classes": predictor.classes, "na": predictor._na}
        tensors |= prefixed("calibrator", fitted)
        tensors |= prefixed("held_out", predictor._guards.tensors if predictor._guards else {})
        files = {METRICS: to_json(self.report.to_dict()).encode(), REPORT: self.report.to_html().encode()}
        if np.size(getattr(predictions, "values", 0)) <= _MAX_WRITTEN_CELLS:
            place = {"line": predictions.line} if predictions.line is not None else {"row": predictions.row}
            columns = {name: rows for name, rows in place.items() if rows is not None} | predictions.table()
            if self.group_column and predictions.group is not None:
                clashes = is_prediction_column(self.group_column) or self.group_column.lower() in columns
                columns["group" if clashes else self.group_column] = predictions.group
            files[PREDICTIONS] = to_csv(columns)
        write_run(folder, shared | model | {"calibrator": calibrator}, tensors, files, overwrite)
