"""Another model's predictions, as the input of a saved calibrator. Nothing is trained on them, so it is not a kind."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calmix._errors import CalmixError, check_choice, quote_all
from calmix._folders import Json
from calmix._pipeline.encoder import Encoder, Input
from calmix._pipeline.task import Task
from calmix._predictions import Predictions, Probabilities, TopLabels
from calmix._tables.arrays import from_arrays
from calmix._tables.options import ReadOptions
from calmix._tables.paths import is_npz
from calmix._tables.predictions import PredictionColumns, from_npz, from_table
from calmix._tables.text import match

_FORMS = {
    "scores": "a score for every class",
    "top_labels": "a prediction and its confidence",
    "normals": "a mean and a std",
}


@dataclass(frozen=True, kw_only=True)
class PredictionsEncoder(Encoder):
    form: str
    inputs: str  # what a bare array holds
    columns: PredictionColumns = field(default_factory=PredictionColumns)  # as they were named when it was fitted

    def __post_init__(self) -> None:
        check_choice("form of predictions", self.form, _FORMS)

    def read(self, data: Any, options: ReadOptions, columns: PredictionColumns, task: Task) -> Input:
        if is_npz(data) or not (isinstance(data, str | os.PathLike | Mapping) or hasattr(data, "columns")):
            return Input(data, None, None)
        table = self._table(data, options)
        return Input(table, table, table.find(columns.label or self.columns.label or "label") or table.find("label"))

    def encode(self, given: Input, columns: PredictionColumns, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        rows = self._predictions(given, columns, task)
        if self.form == TopLabels.form and isinstance(rows, Probabilities):
            rows = rows.top_labels()
        if rows.form != self.form:
            raise CalmixError(
                f"The run was fitted on {_FORMS[self.form]}, and these rows have {_FORMS[rows.form]}. Give "
                "predictions of the same kind."
            )
        return [_align(rows, task.classes or []) if isinstance(rows, Probabilities) else rows], {}

    def example(self, task: Task) -> Any:
        if self.form == Probabilities.form:
            return np.full((1, task.outputs), 1 / task.outputs)
        return dict.fromkeys(("prediction", "confidence") if self.form == TopLabels.form else ("mean", "std"), (1,))

    def dump(self) -> Json:
        kept = vars(replace(self.columns, group=None, weight=None, cluster=None))
        return {"form": self.form, "columns": {role: column for role, column in kept.items() if column}}

    def _predictions(self, given: Input, columns: PredictionColumns, task: Task) -> Predictions:
        earlier = PredictionColumns(**self.dump()["columns"])
        if is_npz(given.data):
            return from_npz(given.data, columns, earlier)
        if (table := given.table) is None:
            if self.form != Probabilities.form:
                raise CalmixError(f"This run needs {_FORMS[self.form]}. Pass them as a dict or a data frame.")
            return from_arrays(None, **{self.inputs: given.data})
        columns = columns.or_else(earlier, lambda name: given.data.find(name) is not None)
        if not given.labelled:
            table = replace(
                table, columns={name: cells for name, cells in table.columns.items() if name != given.label}
            )
            columns = replace(columns, label=None)
        return from_table(table, columns, task.classes if self.form == Probabilities.form else None)


def _align(rows: Probabilities, classes: list[str]) -> Probabilities:
    """Put the columns in the fitted order: by name, or as they are if they are only numbered."""
    order, positions = match(classes, rows.classes), list(range(len(classes)))
    by_name = len(rows.classes) == len(classes) and sorted(order) == positions
    if by_name and order != positions:
        rest = rows.metadata() | {"y": None if rows.y is None else np.append(np.argsort(order), -1)[rows.y]}
        return Probabilities.from_scores(rows.scores(rows.inputs)[:, order], rows.inputs, classes, **rest)
    if by_name or rows.classes == list(map(str, positions)):
        return replace(rows, classes=classes)
    raise CalmixError(
        f"The run was fitted on the {len(classes)} classes {quote_all(classes)}, and these rows have the "
        f"{len(rows.classes)} classes {quote_all(rows.classes)}. Give scores from the same model, named alike."
    )
