"""Fitting a `PostProcessor` on a model's predictions for labelled rows that it did not learn from.

`fit_postprocessor` has a path for each kind of model:

- A model that calmix trained gets a calibrator and an out-of-distribution detector. A regression's
  std first becomes std**p, where a fitted p below 1 evens out stds that vary too much between rows.
- An external model gets a calibrator. If its predictions come with features such as age, it also
  gets multicalibration, which corrects the calibrated predictions within subgroups.

Both paths then record the statistics for abstention and conformal prediction. A calibrator looks
too good on the rows that it was fitted on, so these come from out-of-fold predictions, each by a
calibrator that never saw its row. `fit_calibrator_for_trained_model` describes two exceptions.

A calibrator is given as an object (`Saveable` is their base class) or by name. The name "auto"
chooses a method by cross-validation.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from calmix._data.predictions import Predictions
from calmix._data.splits import assign_folds
from calmix._models.calibrator_summary import calibrator_name
from calmix._models.multicalibration.multicalibrator import Multicalibrator
from calmix._models.outliers import OutlierDetector, TrainedModel
from calmix._models.postprocessor import PostProcessor
from calmix._models.tasks.base import Task
from calmix._models.tasks.regression import Regression
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix._utils.notes import suppress_warnings
from calmix._utils.validation import check_choice
from calmix.calibrators import Auto, Calibrator, Isotonic, PerLabel, VarianceScaling
from calmix.calibrators._auto import FOLDS, MIN_ROWS
from calmix.calibrators._base import Saveable, check_takes_weights, is_built_in
from calmix.calibrators._names import CALIBRATORS
from calmix.calibrators._thresholds import CalibrationStatistics

# With more than two classes and fewer rows than this, the smallest probabilities from isotonic
# regression depend on how many rows it was fitted on. Fits on the usual 80% of the rows would then
# differ from the final fit on all rows, which would bias the out-of-fold statistics.
_FEW_ISOTONIC_ROWS = 5000
# This many folds are then used, so that each fold's fit sees nearly all the rows.
_ISOTONIC_FOLDS = 40


def fit_postprocessor(
    task: Task,
    held_out: Predictions,
    calibrator: str | Saveable,
    trained_model: TrainedModel | None = None,
) -> tuple[PostProcessor, Predictions]:
    """Fit a post-processor on a model's predictions for labelled rows outside its training set.

    Args:
        task: The model's task.
        held_out: The model's uncalibrated predictions, with their labels.
        calibrator: A calibrator, of which a copy is fitted, or its name.
        trained_model: Its embeddings and number of training rows, or None for an external model.

    Returns:
        The post-processor, and the calibrated predictions from which its statistics were recorded.
    """
    if trained_model is None:
        # A regression saves its target's typical size, which only the ONNX export reads. The fits
        # in the folds are thrown away, and so do not need it.
        task_to_save = task.with_units_of(held_out)
        postprocessor = _fit_for_external_model(task_to_save, calibrator, held_out)
        calibrated = _cross_validate_external_fit(task, calibrator, held_out)
    else:
        task = task.fit_held_out(held_out)  # A regression fits the p of std**p.
        n_training_rows = _effective_training_rows(trained_model, held_out)
        # Training chose the epoch by its loss after temperature or variance scaling, and not by
        # the loss of its raw scores. So "auto" must not choose to leave the raw scores unchanged.
        postprocessor, calibrated = fit_calibrator_for_trained_model(
            task, held_out, calibrator, n_training_rows, allow_identity=False
        )
        postprocessor = replace(postprocessor, outlier_detector=OutlierDetector.fit(trained_model))
    statistics = task.fit_statistics(calibrated, is_trained_by_calmix=trained_model is not None)
    return replace(postprocessor, calibration_statistics=statistics), calibrated


def _effective_training_rows(trained_model: TrainedModel, held_out: Predictions) -> int:
    """Discount the training rows for unequal weights and clusters, such as one patient's visits."""
    effective_fraction = min(1, held_out.effective_rows() / len(held_out))
    return max(1, round(trained_model.n_rows * effective_fraction))


def fit_calibrator_for_trained_model(
    task: Task,
    held_out: Predictions,
    calibrator: str | Saveable,
    n_training_rows: int,
    allow_identity: bool = True,
) -> tuple[PostProcessor, Predictions]:
    """Fit the calibrator alone, for a model whose number of training rows is known.

    Args:
        task: The model's task.
        held_out: Its raw predictions for labelled rows that it did not learn from.
        calibrator: A calibrator, of which a copy is fitted, or its name.
        n_training_rows: The training set's size n. No n rows justify certainty, so each calibrated
            probability p of K classes becomes (n·p + 1/K) / (n + 1).
        allow_identity: Whether "auto" may choose to leave the scores unchanged.

    Returns:
        The post-processor, and the calibrated predictions for `held_out`. These are out-of-fold,
        with two exceptions. A regression fits only a power and a factor, which can hardly overfit.
        A classifier with fewer than `MIN_ROWS` rows, or only one cluster, cannot be split into
        folds, so any guarantee from its predictions is optimistic.
    """
    # `PostProcessor.calibrate` applies std**p by itself, but the fit needs it done beforehand.
    fitted = _fit_calibrator(task, calibrator, task.apply_std_power(held_out), allow_identity)
    postprocessor = PostProcessor(task, fitted, n_training_rows=n_training_rows)
    is_classifier = bool(task.classes)
    if is_classifier and len(held_out) >= MIN_ROWS:
        folds = _fold_masks(held_out, task, calibrator)
        if len(folds) > 1:
            refit = partial(_refit_and_predict, postprocessor, calibrator)
            return postprocessor, _predict_out_of_fold(held_out, folds, refit)
    return postprocessor, postprocessor.calibrate(held_out)


def check_calibrator(calibrator: Any, task: str | None = None, weighted: bool = False) -> None:
    """Raise an error unless the user's choice is a calibrator that suits the task and weights."""
    if not isinstance(calibrator, Calibrator | VarianceScaling):
        check_choice("calibrator", calibrator, [*CALIBRATORS, VarianceScaling.name])
    elif weighted:
        check_takes_weights(calibrator)
    if not task or calibrator == Auto.name:
        return
    scales_std = calibrator == VarianceScaling.name or isinstance(calibrator, VarianceScaling)
    is_regression = task == Regression.family
    if scales_std != is_regression:
        raise CalmixError(
            f"The calibrator {calibrator_name(calibrator)!r} does not apply to {task}. "
            f"Leave {option('calibrator')} out."
        )


def _fit_calibrator(
    task: Task, requested: str | Saveable, held_out: Predictions, allow_identity: bool = True
) -> Saveable:
    """Fit a new calibrator, through its public `fit` only, since it may be the user's own."""
    # The arguments of `fit` differ between calibrators, and `fit_arguments` gives the right ones.
    calibrator: Any = task.new_calibrator(requested, held_out.inputs, allow_identity)
    keywords = {}
    if held_out.weight is not None:
        keywords["sample_weight"] = held_out.weight
    takes_clusters = is_built_in(calibrator) and isinstance(calibrator, Auto | PerLabel)
    if held_out.cluster is not None and takes_clusters:
        keywords["clusters"] = held_out.cluster
    score_kind = getattr(calibrator, "inputs", "probs")  # "probs" or "logits"
    calibrator.fit(*held_out.fit_arguments(score_kind), **keywords)
    return calibrator


def _fit_for_external_model(
    task: Task, requested: str | Saveable, held_out: Predictions
) -> PostProcessor:
    """Fit a calibrator for a model that calmix did not train, and then any multicalibration."""
    postprocessor = PostProcessor(task, _fit_calibrator(task, requested, held_out))
    if held_out.features and held_out.features.columns:
        multicalibrator = Multicalibrator.fit(postprocessor.calibrate(held_out))
        return replace(postprocessor, multicalibrator=multicalibrator)
    return postprocessor


def _cross_validate_external_fit(
    task: Task, requested: str | Saveable, held_out: Predictions
) -> Predictions:
    """Return out-of-fold predictions, with conformal prediction intervals for a regression.

    Each fold repeats the whole fit, including the choice of a calibrator by "auto" and any
    multicalibration. The rows must form at least two clusters.
    """

    def fit_and_predict(train: Predictions, test: Predictions) -> Array:
        postprocessor = _fit_for_external_model(task, requested, train)
        values = test.apply(postprocessor.calibrator)
        multicalibrator = postprocessor.multicalibrator
        return multicalibrator.apply(test.with_calibrated(values)) if multicalibrator else values

    folds = _fold_masks(held_out, task, requested)
    calibrated = _predict_out_of_fold(held_out, folds, fit_and_predict)
    if task.classes:  # A classifier has no intervals.
        return calibrated
    with suppress_warnings():
        # Each fold's intervals are computed from the errors in the other folds.
        statistics_by_fold = [
            (in_fold, CalibrationStatistics.fit(calibrated[~in_fold])) for in_fold in folds
        ]
        return task.with_intervals(calibrated, statistics_by_fold)


def _refit_and_predict(
    postprocessor: PostProcessor, requested: str | Saveable, train: Predictions, test: Predictions
) -> Array:
    """Fit the calibrator again on `train`, and return the probabilities for `test`.

    For `Auto`, only the method that it has already chosen is refitted, because repeating its
    selection in each fold could take as long as training the model did.
    """
    task = postprocessor.task
    fitted = postprocessor.calibrator
    refitted: Saveable
    if is_built_in(fitted) and isinstance(fitted, Auto):
        chosen_method = type(fitted.calibrator_)(inputs="logits")
        auto = copy.copy(fitted)
        auto.calibrator_ = cast(Calibrator, _fit_calibrator(task, chosen_method, train))
        refitted = auto
    else:
        refitted = _fit_calibrator(task, requested, train)
    return replace(postprocessor, calibrator=refitted).calibrate(test).probabilities()


def _fold_masks(held_out: Predictions, task: Task, calibrator: str | Saveable) -> Array:
    """Return a mask of the rows in each fold, (folds, n). A cluster's rows share a fold."""
    n_folds = FOLDS
    is_isotonic = calibrator_name(calibrator) == Isotonic.name
    is_multiclass = task.n_outputs > 2
    if is_isotonic and is_multiclass and len(held_out) < _FEW_ISOTONIC_ROWS:
        n_folds = _ISOTONIC_FOLDS
    rng = np.random.default_rng(1)
    fold_of_row = assign_folds(len(held_out), n_folds, rng, cluster=held_out.cluster)
    return fold_of_row == np.unique(fold_of_row)[:, None]


def _predict_out_of_fold(
    held_out: Predictions,
    folds: Array,
    fit_and_predict: Callable[[Predictions, Predictions], Array],
) -> Predictions:
    """Calibrate each fold by `fit_and_predict(the other folds, that fold)`."""
    with suppress_warnings():
        in_fold_order = np.concatenate(
            [fit_and_predict(held_out[~in_fold], held_out[in_fold]) for in_fold in folds]
        )
    # Put the predictions back in the rows' order.
    _, row_indices = np.nonzero(folds)
    values = np.empty_like(in_fold_order)
    values[row_indices] = in_fold_order
    return held_out.with_calibrated(values)
