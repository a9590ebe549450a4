"""A saved calibrator, applied to another model's predictions."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_choice, quote_all
from calmix._folders import Tensors
from calmix._saved.predictor import Predictor
from calmix._tables.arrays import from_arrays
from calmix._tables.forms import Normals, Predictions, Scores, TopLabels
from calmix._tables.options import ReadOptions
from calmix._tables.paths import is_npz
from calmix._tables.predictions import PredictionColumns, from_npz, from_table
from calmix._tables.table import Table
from calmix._tables.text import match
from calmix.calibrators import Conformal

FORMS = {Scores: "scores", TopLabels: "top_labels", Normals: "normals"}
_DESCRIBED = {
    "scores": "a score for every class",
    "top_labels": "a prediction and its confidence",
    "normals": "a mean and a std",
}


def calibrated(calibrator: Any, predictions: Predictions) -> Predictions:
    """With top labels alone, the calibrator has two classes: wrong, and right."""
    if isinstance(predictions, Normals):
        return replace(predictions, std=calibrator.predict_std(predictions.std))
    if isinstance(predictions, TopLabels):
        return replace(predictions, confidence=calibrator.predict_proba(predictions.confidence)[:, 1])
    probs = calibrator.predict_proba(predictions.values_as(calibrator.inputs))
    return replace(predictions, values=probs, inputs="probs")


@dataclass(eq=False, repr=False, kw_only=True)
class Repair(Predictor):
    _form: str
    _roles: PredictionColumns = field(
        default_factory=PredictionColumns
    )  # the columns that were named when it was fitted

    @classmethod
    def restore(cls, model: dict[str, Any], tensors: Tensors) -> Self:
        form = model.get("form", "normals" if model["classes"] is None else "scores")
        check_choice("form of predictions", form, _DESCRIBED)
        repair = cls(**cls._shared(model, tensors), _form=form, _roles=PredictionColumns(**model.get("columns", {})))
        if not isinstance(repair._calibrator, Conformal):  # a trial, so that missing state shows now as damage
            repair._calibrated(repair._example())
        return repair

    def _example(self) -> Predictions:
        one, classes = np.ones(1), self.classes or []
        if self._form == "scores":
            return Scores(classes=classes, values=np.full((1, len(classes)), 1 / len(classes)))
        return (
            Normals(mean=one, std=one)
            if self._form == "normals"
            else TopLabels(classes=[], prediction=one, confidence=one)
        )

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        named = {role: column for role, column in vars(self._roles).items() if column and role != "group"}
        return {"form": self._form, "columns": named}, {}

    def _open(self, data: Any, options: ReadOptions) -> tuple[Any, Table | None]:
        if is_npz(data) or not (isinstance(data, str | os.PathLike | Mapping) or hasattr(data, "columns")):
            return data, None
        return super()._open(data, options)

    def _from_source(self, source: Any, roles: PredictionColumns, labelled: bool) -> Predictions:
        self._check_applies()
        if is_npz(source):
            return self._calibrated(from_npz(source, roles, self._roles))
        if not isinstance(source, Table):
            if self._form != "scores":
                raise CalmixError(f"This run needs {_DESCRIBED[self._form]}. Pass them as a dict or a data frame.")
            return self._calibrated(from_arrays(None, **{self._calibrator.inputs: source}))
        truth = self._truth_column(source, roles)
        roles = roles.or_else(self._roles, lambda name: source.find(name) is not None)
        if not labelled:
            source = replace(source, columns={name: cells for name, cells in source.columns.items() if name != truth})
            roles = replace(roles, label=None)
        return self._calibrated(from_table(source, roles, self.classes if self._form == "scores" else None))

    def _truth_column(self, table: Table, roles: PredictionColumns) -> str | None:
        return table.find(roles.label or self._roles.label or "label") or table.find("label")

    def _check_applies(self) -> None:
        if isinstance(self._calibrator, Conformal):
            raise CalmixError(
                "This run holds a Conformal, which repairs nothing. Open it with calmix.calibrators.load."
            )

    def _calibrated(self, predictions: Predictions) -> Predictions:
        if self._form == "top_labels" and isinstance(predictions, Scores):
            top, confidence = predictions.top()
            known = {key: getattr(predictions, key) for key in ("label", "group", "line", "classes")}
            predictions = TopLabels(prediction=top, confidence=confidence, **known)
        if FORMS[type(predictions)] != self._form:
            raise CalmixError(
                f"The run was fitted on {_DESCRIBED[self._form]}, and these rows have "
                f"{_DESCRIBED[FORMS[type(predictions)]]}. Give predictions of the same kind."
            )
        return calibrated(
            self._calibrator, self._aligned(predictions) if isinstance(predictions, Scores) else predictions
        )

    def _aligned(self, scores: Scores) -> Scores:
        """Put the columns in the fitted order: by name, or as they are if they are only numbered."""
        classes = self.classes or []
        order, numbered = match(classes, scores.classes), [str(k) for k in range(len(classes))]
        if len(scores.classes) == len(classes) and sorted(order) == list(range(len(classes))):
            label: Array | None = scores.label
            if label is not None:
                label = np.append(np.argsort(order), np.nan)[np.nan_to_num(label, nan=-1).astype(int)]
            values = scores.values if order == sorted(order) else scores.values[:, order]
            return replace(scores, classes=classes, values=values, label=label)
        if scores.classes == numbered:
            return replace(scores, classes=classes)
        raise CalmixError(
            f"The run was fitted on the {len(classes)} classes {quote_all(classes)}, and these rows have the "
            f"{len(scores.classes)} classes {quote_all(scores.classes)}. Give scores from the same model, named alike."
        )
