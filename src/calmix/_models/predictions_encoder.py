"""The first stage of a saved calibrator, which reads another model's predictions.

A user can calibrate a model that calmix did not train, and save the calibrator. To apply it later,
`Predictor` passes that model's new predictions to `PredictionsEncoder`. Its `read` opens a file, a
data frame or an array. Its `encode` then takes three steps:

1. Parse the predictions, and check that they are of the kind that the calibrator was fitted on,
   such as class probabilities, or a regression's means and standard deviations.
2. Read any features, such as age, by which multicalibration corrects them within subgroups.
3. Warn of drift: a clear change in the distribution of the scores since the fit.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from calmix._data.drift import Difference, Reference
from calmix._data.predictions import (
    FORMS,
    Answers,
    Gaussians,
    MultiLabel,
    Predictions,
    Probabilities,
    TopLabels,
)
from calmix._io.predictions.build import build_predictions
from calmix._io.predictions.columns import PredictionColumns, as_named_scores
from calmix._io.predictions.read import read_predictions
from calmix._io.predictions.resolve import find_named_truth
from calmix._io.predictions.roles import Expected, Request
from calmix._io.tables.memory import are_records
from calmix._io.tables.paths import is_npz
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._models.drift import warn_of_drift
from calmix._models.encoder import Encoder, Input
from calmix._models.options import PredictOptions
from calmix._models.subgroup_features import FeatureColumn, read_features
from calmix._models.tasks.base import Task
from calmix._utils.arrays import ArrayLike
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.notes import suppress_warnings
from calmix._utils.validation import check_choice, lookup
from calmix.metrics._drift import ScoreProfile


@dataclass(frozen=True, kw_only=True)
class PredictionsEncoder(Encoder):
    """The reader of new predictions, which must be like those that the calibrator was fitted on.

    Attributes:
        form: The subclass of `Predictions` that the calibrator was fitted on.
        score_kind: What a bare array of scores holds: "probs" or "logits".
        column_names: The columns' names in that fit, by what they held: {"label": "outcome"}, say.
        features: The columns that multicalibration needs, if any.
        profile: The distribution of the scores in that fit, against which drift is measured.
    """

    kind = "predictions"  # The name under which this class is saved.
    can_read_in_blocks = True  # A long input file can be read one block of rows at a time.

    form: type[Predictions]
    score_kind: str
    column_names: Mapping[str, str] = field(default_factory=dict)
    features: Sequence[FeatureColumn] = ()
    profile: ScoreProfile | None = None

    @property
    def _feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def read(self, data: Any, options: PredictOptions, task: Task) -> Input:
        """Read tabular data as a table. An array or an .npz file is left for `encode`."""
        is_tabular = (
            isinstance(data, str | os.PathLike | Mapping)
            or hasattr(data, "columns")
            or are_records(data)
        )
        if is_npz(data) or not is_tabular:
            return Input(data, options)
        table = read_table(data, options)
        names_by_role = {**self.column_names, **options.columns()}
        if self.form is Answers:  # Graded answers have the column "correct" in place of a label.
            correct_name = names_by_role.get("correct", "correct")
            label_column = table.find(correct_name) or table.find("correct")
        else:
            label_column = find_named_truth(table, names_by_role)
        return Input(data=table, options=options, table=table, label_column=label_column)

    def encode(self, new_rows: Input, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        """Return a list of one `Predictions` object, and an empty dict.

        Other encoders return the labels and drift in the dict. Here, the object holds them.
        """
        predictions = self._read_predictions(new_rows, task)
        features = None
        if self.features:
            features = read_features(self.features, new_rows, len(predictions))
        # Drift is checked only for a whole input, and not for one block of a long file.
        drift = self._find_drift(predictions) if new_rows.is_whole_input else None
        return [replace(predictions, features=features, drift=drift)], {}

    def drift(self, table: Table, options: PredictOptions, task: Task) -> list[Difference] | None:
        """Return how a table's scores differ from those that the calibrator was fitted on."""
        # Any warnings about reading these rows were already given when they were predicted.
        with suppress_warnings():
            predictions = self._read_predictions(
                Input(data=table, options=options, table=table, wants_labels=False), task
            )
        return self._find_drift(predictions)

    def _find_drift(self, predictions: Predictions) -> list[Difference] | None:
        """Return and warn about any drift. Return None if no `profile` was saved."""
        if self.profile is None:
            return None
        differences = self.profile.differences(predictions, Reference.CALIBRATION)
        warn_of_drift(differences, Reference.CALIBRATION)
        return differences

    def _read_predictions(self, new_rows: Input, task: Task) -> Predictions:
        """Return the new predictions, in the calibrator's form and order of classes."""
        expected = Expected(self.form, task.classes, self.column_names)
        if new_rows.has_named_columns:
            request = Request(
                columns=new_rows.options.columns(),
                expected=expected,
                reserved=self._feature_names,  # `read_features` reads these columns.
                reads_truth=new_rows.wants_labels,
            )
            predictions, _ = read_predictions(new_rows.data, request)
        else:
            predictions = build_predictions(self._columns_of_array(new_rows.data), expected)

        if self.form is TopLabels and isinstance(predictions, Probabilities):
            predictions = predictions.top_labels()
        if type(predictions) is not self.form:
            raise CalmixError(
                f"The run was fitted on {self.form.title}, and these rows have "
                f"{predictions.title}. Give predictions of the same kind."
            )
        return predictions.aligned(task.classes or [])

    def _columns_of_array(self, array: ArrayLike) -> PredictionColumns:
        """Interpret a bare array as confidences, logits or probabilities, as in the fit."""
        if self.form in (TopLabels, Gaussians):
            raise CalmixError(
                f"This run needs {self.form.title}. Pass them as a dict or a data frame."
            )
        if self.form is Answers:
            return PredictionColumns(confidence=array)
        multilabel = self.form is MultiLabel
        scores = as_named_scores(array, self.score_kind, multilabel=multilabel)
        if self.score_kind == "logits":
            return PredictionColumns(logits=scores, multilabel=multilabel)
        return PredictionColumns(probs=scores, multilabel=multilabel)

    def example_features(self) -> Any:
        """Return the features that go with `example`, all missing, or None if none are needed."""
        return {name: [None] for name in self._feature_names} or None

    def example(self, task: Task) -> Any:
        """Return one valid input row. Loading predicts it, to detect damaged files early."""
        if self.form in (Probabilities, MultiLabel):
            return np.full((1, task.n_outputs), 1 / task.n_outputs)
        if self.form is Gaussians:
            return {"mean": (1,), "std": (1,)}
        return {"prediction": (1,), "confidence": (1,)}

    def dump(self) -> tuple[Json, Tensors]:
        """Return the JSON and the arrays to save."""
        saved = {
            "form": self.form.form,  # The name of the class in `FORMS`.
            "inputs": self.score_kind,
            "columns": self.column_names,
            "features": self.features,
            "na": self.na,
        }
        return saved, add_prefix("profile", self.profile.tensors if self.profile else {})

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild the encoder from what `dump` returned."""
        check_choice("kind of inputs", saved["inputs"], ("probs", "logits"))
        profile_tensors = strip_prefix("profile", tensors)
        return cls(
            form=lookup("form of predictions", saved["form"], FORMS),
            score_kind=saved["inputs"],
            column_names=dict(saved["columns"]),
            features=[FeatureColumn(*feature) for feature in saved.get("features", ())],
            na=tuple(saved.get("na", ())),
            profile=ScoreProfile(profile_tensors) if profile_tensors else None,
        )
