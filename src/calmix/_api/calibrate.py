"""`calmix.calibrate`, for arrays and for a file of predictions.

Both forms read labelled predictions, fit a calibrator, and return a `Run`. That holds a predictor
that calibrates new predictions, and a report that audits the calibrator by cross-validation.

The readers also return a `reading`, which records the columns that they used. Its `remembered`
names are saved with the run, and `unused_features` are columns that could have been searched for
miscalibrated subgroups, but were not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from calmix._api.misplaced_arguments import misplaced_arguments
from calmix._api.options import CalibrateFileOptions, CalibrateOptions, CalibratorOptions
from calmix._audit.audit import audit_calibration
from calmix._audit.groups import check_groups
from calmix._audit.missing_labels import unlabelled_rows
from calmix._audit.settings import AuditSettings
from calmix._audit.tolerances import parse_tolerances
from calmix._data.predictions import Predictions
from calmix._io.predictions.read import read_arrays, read_file
from calmix._io.predictions.reading import Reading
from calmix._models.calibrator_check import check_calibrator
from calmix._models.multicalibration.feature_profile import FeatureProfile
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.tasks import TASKS
from calmix._runs.run import Run, calibrating_predictor
from calmix._utils.arguments import expand_options
from calmix._utils.errors import CalmixError
from calmix._utils.files import file_digests
from calmix._utils.messages import plural, quote
from calmix._utils.notes import collect_warnings
from calmix._utils.run_folder import check_writable
from calmix.calibrators._auto import FOLDS, MIN_ROWS
from calmix.calibrators._base import check_saveable
from calmix.metrics._drift import ScoreProfile
from calmix.report import Report
from calmix.report._calibrator import calibrator_json, describe_calibrator
from calmix.report._context import ReportContext
from calmix.report._options import describe_options
from calmix.report._reading import describe_reading

_CHECKED_BY = f"{FOLDS}-fold cross-validation: each row was calibrated by a fit that did not see it"


# Callers pass the fields of CalibrateOptions as arguments.
@expand_options(CalibrateOptions, refused=misplaced_arguments("calibrate"))
def calibrate(options: CalibrateOptions) -> Run:
    """Fit a calibrator to a model's predictions for data that it was not trained on.

    The result's `predictor` calibrates new predictions, and its `report` is cross-validated.

    >>> run = calibrate([1, 1, 1, 0] * 10, [0.99] * 40, calibrator="temperature")
    >>> run.predictor.predict_proba([0.99]).round(2)
    array([[0.25, 0.75]])
    """
    return calibrate_arrays(options)


def calibrate_arrays(
    options: CalibrateOptions, *, title: str = "Calibration", is_dense: bool = False
) -> Run:
    """Do the work of `calibrate`. `is_dense` says that each row is a pixel or a token."""
    _check_options(options)
    with collect_warnings() as notes:
        predictions, reading = read_arrays(options, is_dense=is_dense)
        context = ReportContext(title=title, reading=describe_reading(reading), notes=notes)
        run = _fit(predictions, options, context, reading, reading.remembered)
    return _save_if_asked(run, options)


def calibrate_file(options: CalibrateFileOptions) -> Run:
    """Fit a calibrator to the predictions in a file, as the command `calibrate` does."""
    _check_options(options, options.predictions)
    with collect_warnings() as notes:
        predictions, reading = read_file(options)
        context = ReportContext(
            title=f"Calibration of {quote(options.predictions.name)}",
            reading=describe_reading(reading),
            notes=notes,
            unsearched=reading.unused_features,
            digests=file_digests(options.predictions),
        )
        # Both map a role, such as "label", to a column. The names that the user gave take priority.
        columns = reading.remembered | options.columns()
        run = _fit(predictions, options, context, reading, columns, missing_markers=options.na)
    return _save_if_asked(run, options)


def _check_options(options: CalibratorOptions, *input_paths: Path) -> None:
    """Raise the errors that need no data, before any is read."""
    check_calibrator(options.calibrator)
    if options.out is not None:
        check_saveable(options.calibrator)
        check_writable(Path(options.out), options.overwrite, input_paths)


def _fit(
    predictions: Predictions,
    options: CalibrateOptions | CalibrateFileOptions,
    context: ReportContext,
    reading: Reading,
    columns: Mapping[str, str],
    missing_markers: Sequence[str] = (),
) -> Run:
    """Fit the calibrator, and audit its cross-validated predictions.

    Args:
        predictions: The model's predictions. Rows without a label are left out.
        options: The caller's options.
        context: What the report says about where the predictions came from.
        reading: Which columns were read as what.
        columns: Maps each role, such as "probs", to the name of its column. The saved calibrator
            looks for new predictions under these names.
        missing_markers: The user's own markers of a missing value, which are saved too.
    """
    uncalibrated = predictions.labelled()
    _check_rows(uncalibrated)
    # A regression's predictions have neither classes nor a positive class.
    classes = getattr(uncalibrated, "classes", None)
    positive = getattr(uncalibrated, "positive", None)
    target_name = "label"  # Predictions do not name their target.
    task_class = TASKS[uncalibrated.task]
    task = task_class(target_name, classes, positive)
    check_calibrator(options.calibrator, task.family, weighted=uncalibrated.weight is not None)
    parse_tolerances(options.tolerances, uncalibrated.task)  # fail before a long fit

    # The postprocessor wraps the fitted calibrator. `out_of_fold` holds each row's prediction, as
    # calibrated by a cross-validation fit that did not see the row.
    postprocessor, out_of_fold = fit_postprocessor(task, uncalibrated, options.calibrator)
    summary = postprocessor.summarize()
    context = replace(
        context,
        rows_label="rows, cross-validated",
        description={"Calibrator": describe_calibrator(summary), "Checked by": _CHECKED_BY},
        options=describe_options(options),
        calibrator=calibrator_json(summary),
    )
    unlabelled = unlabelled_rows(predictions)  # The verdict says what error they could hide.
    settings = AuditSettings(tolerances=options.tolerances, unlabelled=unlabelled)
    calibrated_unlabelled = [postprocessor.calibrate(part) for part in unlabelled]
    result = audit_calibration(out_of_fold, uncalibrated, settings, calibrated_unlabelled)
    report = Report(result, context)

    # The run keeps a summary of these scores and features, to detect when later ones drift.
    drift_reference = ScoreProfile.fit(replace(uncalibrated, features=None))
    multicalibrator = postprocessor.multicalibrator
    feature_profile = None
    if multicalibrator and multicalibrator.feature_encodings:
        feature_profile = FeatureProfile.fit(multicalibrator.feature_encodings, uncalibrated)
    predictions_class = type(uncalibrated)
    predictor = calibrating_predictor(
        postprocessor,
        predictions_class,
        columns,
        missing_markers,
        drift_reference,
        feature_profile,
        reading.n_logprob_columns,
    )
    return Run(predictor, report, replace(out_of_fold, features=None))


def _check_rows(predictions: Predictions) -> None:
    """Check that the rows can be cross-validated."""
    if len(predictions) < MIN_ROWS:
        raise CalmixError(
            f"The predictions have {plural(len(predictions), 'labelled row')}, and checking a "
            f"calibrator takes at least {MIN_ROWS}. Give more rows, ideally a few hundred."
        )
    is_one_cluster = predictions.cluster is not None and np.ptp(predictions.cluster) == 0
    if is_one_cluster:
        raise CalmixError(
            "All rows are in one cluster, so none can be held out to check a calibrator. "
            "Give rows from several clusters."
        )
    if predictions.group:
        check_groups(predictions.group)


def _save_if_asked(run: Run, options: CalibratorOptions) -> Run:
    if options.out is not None:
        run.save(options.out, overwrite=options.overwrite)
    return run
