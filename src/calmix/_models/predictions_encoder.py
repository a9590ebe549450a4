"""The first stage of a saved calibrator, which reads another model's predictions.

A user can calibrate a model that calmix did not train, and save the calibrator. To apply it later,
`Predictor` passes that model's new predictions to `PredictionsEncoder`. Its `read` opens a file, a
data frame or an array. Its `encode` then takes three steps:

1. Parse the predictions, and check that they are of the kind that the calibrator was fitted on,
   such as class probabilities, or a regression's means and standard deviations.
2. Read any features, such as age, by which multicalibration corrects them within subgroups.
3. Warn of drift: a clear change in the distribution of the scores or the features since the fit.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from calmix._data.drift import Difference, Reference, largest_first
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
from calmix._io.predictions.reading import Reading
from calmix._io.predictions.resolve import find_named_truth
from calmix._io.predictions.roles import Expected, Request
from calmix._io.tables.memory import are_records
from calmix._io.tables.paths import is_npz
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._models.drift import warn_of_drift
from calmix._models.encoder import Encoder, Input
from calmix._models.multicalibration.feature_profile import FeatureProfile
from calmix._models.options import PredictOptions
from calmix._models.subgroup_features import FeatureColumn, read_features
from calmix._models.tasks.base import Task
from calmix._utils.arrays import ArrayLike
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.messages import plural
from calmix._utils.notes import suppress_warnings
from calmix._utils.validation import check_choice, lookup
from calmix.metrics._drift import ScoreProfile


@dataclass(frozen=True, kw_only=True)
class PredictionsEncoder(Encoder):
    """The reader of new predictions, which must be like those that the calibrator was fitted on.

    Attributes:
        form: The subclass of `Predictions` that the calibrator was fitted on:

            - `Probabilities`: a score for each class.
            - `MultiLabel`: a score for each of several yes-or-no labels.
            - `TopLabels`: only the predicted class and its confidence.
            - `Answers`: only a confidence, whose label is whether the answer was right.
            - `Gaussians`: a regression's mean and std.
        score_kind: What the calibrator takes, and so what a bare array holds: "probs" or "logits".
        n_logprob_columns: The number of columns in the fit, if they held log-probabilities such as
            a language model's, and otherwise 0. A bare array then holds log-probabilities too.
        column_names: The columns' names in the fit, by role (what they held), such as
            {"label": "outcome"}.
        features: The columns that multicalibration needs, if any.
        profile: The distribution of the scores in the fit, against which drift is measured.
        feature_profile: The same for `features`. Some older calibrators have none.
    """

    kind = "predictions"  # The name under which this class is saved.
    can_read_in_blocks = True  # A long input file can be read one block of rows at a time.

    form: type[Predictions]
    score_kind: str
    n_logprob_columns: int = 0
    column_names: Mapping[str, str] = field(default_factory=dict)
    features: Sequence[FeatureColumn] = ()
    profile: ScoreProfile | None = None
    feature_profile: FeatureProfile | None = None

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
            # The name that was saved at the fit may be absent from this table.
            label_column = table.find(correct_name) or table.find("correct")
        else:
            label_column = find_named_truth(table, names_by_role)
        return Input(data=table, options=options, table=table, label_column=label_column)

    def encode(self, new_rows: Input, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        """Return all predictions as one chunk. It holds any labels, so no other fields follow."""
        predictions = self._read_predictions(new_rows, task)
        # Drift is checked only for a whole input, and not for one block of a long file.
        drift = self._find_drift(predictions) if new_rows.is_whole_input else None
        return [replace(predictions, drift=drift)], {}

    def drift(self, table: Table, options: PredictOptions, task: Task) -> list[Difference] | None:
        """Return how a table's scores and features differ from those of the fit."""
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
        if self.feature_profile and predictions.features:
            differences += self.feature_profile.find_drift(predictions.features)
        return largest_first(differences)

    def _read_predictions(self, new_rows: Input, task: Task) -> Predictions:
        """Return the predictions, in the calibrator's form and order of classes, with features."""
        expected = Expected(self.form, task.classes, self.column_names)
        if new_rows.has_named_columns:
            # Columns that the user names now take precedence over those saved at the fit.
            request = Request(
                columns=new_rows.options.columns(),
                expected=expected,
                reserved=self._feature_names,  # `read_features` reads these columns.
                reads_truth=new_rows.wants_labels,
            )
            predictions, reading = read_predictions(new_rows.data, request)
        else:
            columns = self._columns_of_array(new_rows.data)
            predictions = build_predictions(columns, expected)
            reading = Reading.of(predictions, columns.names)
        self._check_logprob_columns(reading)

        # Full probabilities also suit a calibrator that was fitted on top labels only.
        if self.form is TopLabels and isinstance(predictions, Probabilities):
            predictions = predictions.top_labels()
        if type(predictions) is not self.form:
            raise CalmixError(
                f"The run was fitted on {self.form.title}, and these rows have "
                f"{predictions.title}. Give predictions of the same kind."
            )
        predictions = predictions.aligned(task.classes or [])
        if not self.features:
            return predictions
        features = read_features(self.features, new_rows, len(predictions))
        return replace(predictions, features=features)

    def _check_logprob_columns(self, reading: Reading) -> None:
        """Require as many log-probabilities as in the fit, since they are normalised together."""
        n_fitted = self.n_logprob_columns
        n_given = reading.n_logprob_columns
        if n_fitted and n_given and n_given != n_fitted:
            raise CalmixError(
                f"The calibrator was fitted on {plural(n_fitted, 'column')} of log-probabilities, "
                f"and these rows have {n_given}. Give the same columns, with an empty cell for an "
                "option that the model did not list."
            )

    def _columns_of_array(self, array: ArrayLike) -> PredictionColumns:
        """Interpret a bare array as confidences, or as the kind of scores that the fit had."""
        if self.form in (TopLabels, Gaussians):
            raise CalmixError(
                f"This run needs {self.form.title}. Pass them as a dict or a data frame."
            )
        if self.form is Answers:
            return PredictionColumns(confidence=array)
        multilabel = self.form is MultiLabel
        role = "logprobs" if self.n_logprob_columns else self.score_kind
        scores = as_named_scores(array, role, multilabel=multilabel)
        if role == "logprobs":
            return PredictionColumns(names={role: []}, logprobs=scores, multilabel=multilabel)
        if role == "logits":
            return PredictionColumns(logits=scores, multilabel=multilabel)
        return PredictionColumns(probs=scores, multilabel=multilabel)

    def example_features(self) -> Any:
        """Return the features that go with `example`, all missing, or None if none are needed."""
        return {name: [None] for name in self._feature_names} or None

    def example(self, task: Task) -> Any:
        """Return one valid input row. Loading predicts it, to detect damaged files early."""
        if self.n_logprob_columns:
            log_probability = -np.log(2 * task.n_outputs)  # Any small probability would do.
            return np.full((1, self.n_logprob_columns), log_probability)
        if self.form in (Probabilities, MultiLabel):
            return np.full((1, task.n_outputs), 1 / task.n_outputs)
        if self.form is Gaussians:
            return {"mean": (1,), "std": (1,)}
        return {"prediction": (1,), "confidence": (1,)}

    def dump(self) -> tuple[Json, Tensors]:
        """Return the JSON and the arrays to save."""
        saved: Json = {
            "form": self.form.form,  # Each subclass of `Predictions` has its saved name in `form`.
            "inputs": self.score_kind,
            "columns": self.column_names,
            "features": self.features,
            "na": self.na,
        }
        if self.n_logprob_columns:
            saved["logprob_columns"] = self.n_logprob_columns
        tensors = add_prefix("profile", self.profile.tensors if self.profile else {})
        if self.feature_profile:
            saved["feature_profile"], feature_tensors = self.feature_profile.dump()
            tensors |= add_prefix("feature_profile", feature_tensors)
        return saved, tensors

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild the encoder from what `dump` returned."""
        check_choice("kind of inputs", saved["inputs"], ("probs", "logits"))
        profile_tensors = strip_prefix("profile", tensors)
        feature_profile = None
        if "feature_profile" in saved:
            feature_tensors = strip_prefix("feature_profile", tensors)
            feature_profile = FeatureProfile.restore(saved["feature_profile"], feature_tensors)
        return cls(
            form=lookup("form of predictions", saved["form"], FORMS),
            score_kind=saved["inputs"],
            n_logprob_columns=int(saved.get("logprob_columns", 0)),
            column_names=dict(saved["columns"]),
            features=[FeatureColumn(*feature) for feature in saved.get("features", ())],
            na=tuple(saved.get("na", ())),
            profile=ScoreProfile(profile_tensors) if profile_tensors else None,
            feature_profile=feature_profile,
        )
