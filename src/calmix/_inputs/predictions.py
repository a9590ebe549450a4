"""Another model's predictions, as the input of a saved calibrator. Nothing is trained on them, so it is not a kind."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calmix._errors import CalmixError, check_choice, quote_all
from calmix._folders import Json
from calmix._pipeline.encoder import Input, StreamingEncoder
from calmix._pipeline.task import Task
from calmix._predictions import FORM_TITLES, Answers, MultiLabel, Predictions, Probabilities, TopLabels
from calmix._tables.arrays import align, as_confidence, from_arrays
from calmix._tables.forms import PredictionColumns
from calmix._tables.labels import align_labels, labels_from_arrays, labels_from_table
from calmix._tables.npz import from_npz, npz_arguments
from calmix._tables.options import ReadOptions
from calmix._tables.paths import is_npz
from calmix._tables.predictions import from_table
from calmix._tables.read import are_records


@dataclass(frozen=True, kw_only=True)
class PredictionsEncoder(StreamingEncoder):
    form: str
    inputs: str  # what a bare array holds
    columns: PredictionColumns = field(default_factory=PredictionColumns)  # as they were named when it was fitted

    def __post_init__(self) -> None:
        check_choice("form of predictions", self.form, FORM_TITLES)

    def read(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Input:
        if is_npz(data) or not (
            isinstance(data, str | os.PathLike | Mapping) or hasattr(data, "columns") or are_records(data)
        ):
            return Input(data, None, None)
        table = self._table(data, options)
        role = "correct" if self.form == Answers.form else "label"
        named = getattr(columns, role) or getattr(self.columns, role) or role
        return Input(table, table, table.find(named) or table.find(role))

    def encode(self, given: Input, columns: PredictionColumns, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        if self.form == MultiLabel.form:
            return [align_labels(self._labels(given, columns), task.classes or [])], {}
        rows = self._predictions(given, columns, task)
        if self.form == TopLabels.form and isinstance(rows, Probabilities):
            rows = rows.top_labels()
        if rows.form != self.form:
            raise CalmixError(
                f"The run was fitted on {FORM_TITLES[self.form]}, and these rows have {FORM_TITLES[rows.form]}. Give "
                "predictions of the same kind."
            )
        if not isinstance(rows, Probabilities):
            return [rows], {}
        if (aligned := align(rows, classes := task.classes or [])) is None:
            raise CalmixError(
                f"The run was fitted on the {len(classes)} classes {quote_all(classes)}, and these rows have the "
                f"{len(rows.classes)} classes {quote_all(rows.classes)}. Give scores from the same model, named alike."
            )
        return [aligned], {}

    def example(self, task: Task) -> Any:
        if self.form in (Probabilities.form, MultiLabel.form):
            return np.full((1, task.outputs), 1 / task.outputs)
        return dict.fromkeys(("prediction", "confidence") if task.classes else ("mean", "std"), (1,))

    def dump(self) -> Json:
        return {"form": self.form, "columns": self.columns.of_predictions()}

    def _labels(self, given: Input, columns: PredictionColumns) -> MultiLabel:
        if is_npz(given.data):
            return labels_from_arrays(npz_arguments(given.data, columns, self.columns))
        if (table := given.table) is None:
            return labels_from_arrays({self.inputs: given.data})
        return labels_from_table(
            table, columns.or_else(self.columns, lambda name: bool(table.find(name))), given.labelled
        )

    def _predictions(self, given: Input, columns: PredictionColumns, task: Task) -> Predictions:
        columns, answers = replace(columns, positive=None), self.form == Answers.form
        classes = task.classes if self.form == Probabilities.form else None
        if is_npz(given.data):
            return from_npz(given.data, columns, self.columns, classes, answers)
        if (table := given.table) is None:
            if answers:
                return Answers.of(None, as_confidence(given.data))
            if self.form != Probabilities.form:
                raise CalmixError(f"This run needs {FORM_TITLES[self.form]}. Pass them as a dict or a data frame.")
            return from_arrays({self.inputs: given.data})
        columns = columns.or_else(self.columns, lambda name: given.data.find(name) is not None)
        if not given.labelled:
            table = replace(
                table, columns={name: cells for name, cells in table.columns.items() if name != given.label}
            )
            columns = replace(columns, label=None, correct=None)
        return from_table(table, columns, classes, answers)
