"""The adapter between scikit-learn's `fit(X, y)` and the training code behind `calmix.train`.

`MixupClassifier` and `MixupRegressor` derive from the class here, which holds no training code
itself. Its `fit` translates three things, and passes them to `calmix._training`:

- the estimator's parameters become `TrainOptions`;
- y becomes a `Task`, which describes the target and any classes;
- X, y, the weights and the groups become a `Dataset`.
"""

import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from calmix._data.dataset import Dataset
from calmix._io.checks.labels import check_class_markers, check_markers
from calmix._io.checks.policy import CheckPolicy
from calmix._io.tables.memory import frame_columns
from calmix._io.tables.read import read_table
from calmix._models.calibrator_check import check_calibrator
from calmix._models.ensemble import MEMBERS
from calmix._models.tables.encoder import number_columns
from calmix._models.tasks.base import Task
from calmix._runs.run import trained_run
from calmix._training.evaluation import FittedModel
from calmix._training.experiment import TrainingData
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables import Tables
from calmix._training.inputs.tables.read import as_loaded_data
from calmix._training.learners.base import Callback
from calmix._training.learners.steps import TRAINING_LOCK
from calmix._training.options import TrainOptions
from calmix._training.split import MAX_SEED
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.errors import CalmixError
from calmix._utils.messages import as_argument, spell_options
from calmix._utils.notes import collect_warnings
from calmix._utils.options import PathLike
from calmix._utils.run_folder import check_writable
from calmix._utils.validation import check_choice, check_count
from calmix.calibrators import Calibrator, VarianceScaling
from calmix.calibrators._base import is_built_in
from calmix.estimators._mixup_data import (
    build_dataset,
    check_enough_rows,
    describe_features,
    merge_duplicate_rows,
    read_groups,
    read_weights,
    use_repeated_ids,
)
from calmix.estimators._target import read_target
from calmix.mixing._method import Method
from calmix.report._run import report_on_run


class MixupEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of `MixupClassifier` and `MixupRegressor`, which document the parameters."""

    def __init__(
        self,
        method: str | Method = "auto",
        *,
        model: str = "auto",
        epochs: int | None = None,
        calibrator: str | Calibrator | VarianceScaling = "auto",
        categorical: Sequence[str | int] | None = None,
        text: str | int | Sequence[str | int] | None = None,
        text_model: PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        allow_markers: bool = False,
    ) -> None:
        self.method = method
        self.model = model
        self.epochs = epochs
        self.calibrator = calibrator
        self.categorical = categorical
        self.text = text
        self.text_model = text_model
        self.random_state = random_state
        self.allow_markers = allow_markers

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train and calibrate on all the rows, by cross-validation, and return the estimator.

        Args:
            X: The features: an array (n, d), or a pandas or polars frame.
            y: The target, (n,).
            sample_weight: Sampling weights, (n,). Only their relative sizes matter.
            groups: Any labels, (n,). Rows that share one, such as a patient's, stay in one fold
                and are treated as correlated in confidence intervals.
        """
        self.__dict__.pop("_fitted", None)  # A fit that fails must not leave the previous model.
        # The lock lets one thread train at a time. `spell_options` makes messages name options as
        # this estimator's arguments.
        with TRAINING_LOCK, spell_options(self._spell_option), collect_warnings() as notes:
            policy = CheckPolicy.for_estimator(self.allow_markers)
            request = TrainingRequest(self._training_options(), estimator_policy=policy)
            task, dataset = self._read_dataset(X, y, sample_weight, groups, request)
            self._fitted = self._train(task, dataset, request)
        self._fit_notes = notes  # `save` lists these warnings in the report.
        return self

    def _training_options(self) -> TrainOptions:
        """Check the parameters, and return them as the options of `calmix.train`."""
        check_choice("model", self.model, ["auto", *MEMBERS])
        check_calibrator(self.calibrator)
        return TrainOptions(
            data=None,  # `_read_dataset` reads the rows.
            model=self.model,
            epochs=self.epochs,
            calibrator=self.calibrator,
            text_model=self.text_model,
            freeze=True,  # An estimator is fitted many times in a search, which must stay quick.
        )

    def _train(self, task: Task, dataset: Dataset, request: TrainingRequest) -> FittedModel:
        """Assign the rows to folds, encode them, and train and calibrate a model."""
        source = as_loaded_data(request, task, given_sets={"train": dataset})
        seed = self._seed()

        # Near-duplicates, and any duplicates that were not merged, must share a fold.
        data = TrainingData.from_loaded(Tables(), source)
        folds = data.split(seed, with_test_set=False)  # No rows are set aside for testing.
        experiment = data.prepare(folds, seed)  # This encodes the features.

        mixing_method = experiment.build_method(self.method, settings={})  # This resolves a name.
        no_progress_display = Callback()
        return experiment.fit(mixing_method, no_progress_display)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a run for `calmix.load` and `calmix predict`.

        Its report is on the out-of-fold predictions.

        Args:
            path: The folder.
            overwrite: Whether to replace a run that is already there.
        """
        check_is_fitted(self)
        check_writable(Path(path), overwrite)
        evaluation = self._fitted.evaluate_held_out()
        report = report_on_run(evaluation, self._fit_notes)
        trained_run(evaluation, report).save(path, overwrite=overwrite)

    def _spell_option(self, name: str, value: object) -> str:
        """Write an option as an argument, for an error or a warning from the shared training code.

        Such a message may advise an option that only `calmix.train` has, and must then say so.
        """
        if name in self.get_params(deep=False):
            return as_argument(name, value)
        return f"{as_argument(name, value)} (an argument of calmix.train)"

    def _read_dataset(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        request: TrainingRequest,
    ) -> tuple[Task, Dataset]:
        """Check the arguments of `fit`, and turn them into a task and its rows."""
        target_name, y = read_target(self, y)
        table = read_table(self._read_columns(X, reset=True))
        check_consistent_length(table.positions, y, groups)
        task, y = self._encode_target(target_name, y)
        if task.classes:
            check_class_markers(target_name, y, task.classes, request.policy)
        else:
            check_markers(target_name, y, request.policy)
        weight = read_weights(sample_weight, len(y))

        features = describe_features(
            X,
            table,
            request.options,
            text=self.text,
            categorical=self.categorical,
            has_column_names=hasattr(self, "feature_names_in_"),
        )
        cluster = None if groups is None else read_groups(groups, len(y))
        if groups is None:
            features, cluster = use_repeated_ids(request, features, y)
        dataset = build_dataset(features, y, weight, cluster)
        if is_built_in(self.calibrator):  # A custom calibrator may not accept weights.
            dataset = merge_duplicate_rows(dataset, table)
        check_enough_rows(dataset, task)
        return task, dataset

    def _encode_target(self, name: str, y: Array) -> tuple[Task, Array]:
        """Return the task for a target with this name, and y as class ids or floats."""
        raise NotImplementedError

    def _read_columns(self, X: Any, reset: bool = False) -> dict[str, Any]:
        """Check X as scikit-learn does, and return its columns by name.

        With `reset`, as in `fit`, the columns' number and names are remembered. Without it, X must
        match them.
        """
        if not reset:
            check_is_fitted(self)
        is_frame = hasattr(X, "columns")
        if not is_frame:
            # From lists that mix numbers and text, NumPy would make strings of the numbers too.
            has_text = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
            dtype = object if has_text else None
            X = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        if is_frame:
            columns = [cells for _, cells in frame_columns(X)]
        else:
            columns = list(number_columns(X, self.n_features_in_).values())
        numbered_names = [f"x{number}" for number in range(self.n_features_in_)]
        names = getattr(self, "feature_names_in_", numbered_names)
        if len(set(names)) < len(names):
            raise CalmixError("X has more than one column of the same name. Rename them.")
        return dict(zip(names, columns, strict=True))

    def _seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise a seed that is drawn from it."""
        if isinstance(self.random_state, numbers.Integral):
            check_count("random_state", self.random_state, 0, MAX_SEED)
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags
