"""Fitting a `PostProcessor` on a model's predictions for labelled rows that it did not learn from.

`fit_postprocessor` has a path for each kind of model:

- A model that calmix trained gets a calibrator and an out-of-distribution detector. A regression's
  std first becomes std**p, where a fitted p below 1 evens out stds that vary too much between rows.
- An external model gets a calibrator. If its predictions come with features such as age, it also
  gets multicalibration, which corrects the calibrated predictions within subgroups.

Both paths then record the statistics for abstention and conformal prediction. A calibrator looks
too good on the rows that it was fitted on, so these come from out-of-fold predictions, each by a
calibrator that never saw its row. `calibrate_out_of_fold` describes two exceptions.
`rate_curve_fitting.py` adds the statistics for a minimum recall or precision.

A calibrator is given as an object (`BaseCalibrator` is their base class) or by name. The name
"auto" chooses a method by cross-validation. A `Task` holds what differs between classification and
regression. A *cluster* is a group of correlated rows, such as one patient's visits.
"""

from dataclasses import replace
from functools import partial
from typing import Any, cast

from calmix._data.predictions import Predictions
from calmix._models.calibrator_summary import calibrator_name
from calmix._models.multicalibration.multicalibrator import Multicalibrator
from calmix._models.outliers import TrainedModel, fit_detector
from calmix._models.postprocessor import PostProcessor
from calmix._models.rate_curve_fitting import with_rate_curves
from calmix._models.tasks.base import Task
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings
from calmix.calibrators import Auto, Calibrator, PerLabel
from calmix.calibrators._auto import MIN_ROWS
from calmix.calibrators._base import BaseCalibrator, is_built_in
from calmix.calibrators._out_of_fold import fold_masks, predict_out_of_fold, refit_choice
from calmix.calibrators._thresholds import CalibrationStatistics


def fit_postprocessor(
    task: Task,
    held_out: Predictions,
    calibrator: str | BaseCalibrator,
    trained_model: TrainedModel | None = None,
    in_sample: Predictions | None = None,
) -> tuple[PostProcessor, Predictions]:
    """Fit a post-processor on a model's predictions for labelled rows outside its training set.

    Args:
        task: The model's task.
        held_out: The model's uncalibrated predictions, with their labels.
        calibrator: A calibrator, of which a copy is fitted, or its name.
        trained_model: Its embeddings and number of training rows, or None for an external model.
        in_sample: If `held_out` comes from cross-validation, the whole ensemble's uncalibrated
            predictions for its training rows.

    Returns:
        The post-processor, and the calibrated predictions from which its statistics were recorded.
    """
    if trained_model is None:
        # For a regression, this records the target's typical size, which the ONNX export needs.
        task_to_save = task.with_units_of(held_out)
        postprocessor = _fit_for_external_model(task_to_save, calibrator, held_out)
        calibrated = _cross_validate_external_fit(task, calibrator, held_out)
    else:
        task = task.fit_held_out(held_out)  # A regression fits the p of std**p.
        n_training_rows = _effective_training_rows(trained_model, held_out)
        # Training chose the best epoch on the assumption that the scores would be rescaled. So
        # `allow_identity=False` keeps "auto" from choosing to leave them as they are.
        postprocessor = fit_calibrator_for_trained_model(
            task, held_out, calibrator, n_training_rows, allow_identity=False
        )
        calibrated = calibrate_out_of_fold(postprocessor, held_out, calibrator)
        postprocessor = replace(postprocessor, outlier_detector=fit_detector(trained_model))
    statistics = task.fit_statistics(calibrated, is_trained_by_calmix=trained_model is not None)
    postprocessor = replace(postprocessor, calibration_statistics=statistics)
    return with_rate_curves(postprocessor, held_out, calibrated, in_sample), calibrated


def _effective_training_rows(trained_model: TrainedModel, held_out: Predictions) -> int:
    """Return how many independent, unweighted rows the training set is worth.

    Unequal weights and clusters lower that number. Their effect is measured on the held-out rows.
    """
    effective_fraction = min(1, held_out.effective_rows() / len(held_out))
    return max(1, round(trained_model.n_rows * effective_fraction))


def fit_calibrator_for_trained_model(
    task: Task,
    held_out: Predictions,
    calibrator: str | BaseCalibrator,
    n_training_rows: int,
    allow_identity: bool = True,
) -> PostProcessor:
    """Fit the calibrator alone, for a model whose number of training rows is known.

    Args:
        task: The model's task.
        held_out: Its raw predictions for labelled rows that it did not learn from.
        calibrator: A calibrator, of which a copy is fitted, or its name.
        n_training_rows: The training set's size n. To keep it from 0 and 1, each calibrated
            probability p of K classes becomes (n·p + 1/K) / (n + 1).
        allow_identity: Whether "auto" may choose to leave the scores unchanged.
    """
    # `PostProcessor.calibrate` applies std**p by itself, but the fit needs it done beforehand.
    fitted = _fit_calibrator(task, calibrator, task.apply_std_power(held_out), allow_identity)
    return PostProcessor(task, fitted, n_training_rows=n_training_rows)


def calibrate_out_of_fold(
    postprocessor: PostProcessor, held_out: Predictions, calibrator: str | BaseCalibrator
) -> Predictions:
    """Return calibrated predictions for the rows that `fit_calibrator_for_trained_model` was given.

    These are out-of-fold, except in two cases, where the calibrator predicts the rows that it was
    fitted on:

    - A regression, which fits only a power and a factor, and so can hardly overfit.
    - A classifier with fewer than `MIN_ROWS` (10) rows or only one cluster, which cannot be split
      into folds. Any guarantee from its predictions is optimistic.
    """
    task = postprocessor.task
    is_classifier = bool(task.classes)
    if is_classifier and len(held_out) >= MIN_ROWS:
        folds = fold_masks(held_out, task.n_outputs, calibrator_name(calibrator))
        if len(folds) > 1:
            refit = partial(_refit_and_predict, postprocessor, calibrator)
            return predict_out_of_fold(held_out, folds, refit)
    return postprocessor.calibrate(held_out)


def _fit_calibrator(
    task: Task, requested: str | BaseCalibrator, held_out: Predictions, allow_identity: bool = True
) -> BaseCalibrator:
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
    task: Task, requested: str | BaseCalibrator, held_out: Predictions
) -> PostProcessor:
    """Fit a calibrator for a model that calmix did not train, and then any multicalibration."""
    postprocessor = PostProcessor(task, _fit_calibrator(task, requested, held_out))
    if held_out.features and held_out.features.columns:
        multicalibrator = Multicalibrator.fit(postprocessor.calibrate(held_out))
        return replace(postprocessor, multicalibrator=multicalibrator)
    return postprocessor


def _cross_validate_external_fit(
    task: Task, requested: str | BaseCalibrator, held_out: Predictions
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

    folds = fold_masks(held_out, task.n_outputs, calibrator_name(requested))
    calibrated = predict_out_of_fold(held_out, folds, fit_and_predict)
    if task.classes:  # A classifier has no intervals.
        return calibrated
    with suppress_warnings():
        # Each fold's intervals are computed from the errors in the other folds.
        statistics_by_fold = [
            (in_fold, CalibrationStatistics.fit(calibrated[~in_fold])) for in_fold in folds
        ]
        return task.with_intervals(calibrated, statistics_by_fold)


def _refit_and_predict(
    postprocessor: PostProcessor,
    requested: str | BaseCalibrator,
    train: Predictions,
    test: Predictions,
) -> Array:
    """Fit the calibrator again on `train`, and return the probabilities for `test`."""
    task = postprocessor.task
    fitted = postprocessor.calibrator
    refitted: BaseCalibrator
    if is_built_in(fitted) and isinstance(fitted, Auto):
        refitted = refit_choice(
            fitted, lambda chosen: cast(Calibrator, _fit_calibrator(task, chosen, train))
        )
    else:
        refitted = _fit_calibrator(task, requested, train)
    return replace(postprocessor, calibrator=refitted).calibrate(test).probabilities()
