"""Measure a trained and calibrated model on rows that it did not learn from.

Normally those are the test rows, which `Experiment.evaluate` passes to `evaluate_predictions`. A
scikit-learn estimator sets no test rows aside, so `FittedModel.evaluate_held_out` uses the
validation or out-of-fold predictions instead. The calibrator was fitted on these, so that result is
somewhat optimistic.

Either way the predictions go through the same audit as in `calmix.audit`, which computes metrics
with confidence intervals and tests the calibration.
"""

from dataclasses import dataclass, replace

from calmix._audit.audit import audit_single_label
from calmix._audit.missing_labels import assumed_unlabelled_rows
from calmix._audit.results import AuditResult
from calmix._audit.settings import AuditSettings
from calmix._data.predictions import Predictions
from calmix._models.predictor import Predictor
from calmix._training.diagnostics import Diagnostics
from calmix._training.setup import TrainingSetup
from calmix._training.summary import TrainingSummary
from calmix._utils.options import KeyValueOptions


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """A calibrated model that has not seen a test row, and how it was made.

    Attributes:
        predictor: The whole pipeline from raw rows to predictions: preprocessing, the trained
            model, and the `postprocessor`, which calibrates the model's outputs.
        held_out: The validation or out-of-fold predictions, before calibration.
        setup: The sizes of the sets and calmix's choices, for the report.
        training: The learning curve, the mixing method and the cost of training.
        seed: The random seed of the training.
    """

    predictor: Predictor
    held_out: Predictions
    setup: TrainingSetup
    training: TrainingSummary
    seed: int

    def evaluate_held_out(self) -> "Evaluation":
        """Audit the held-out predictions, for a model that has no test rows."""
        calibrated = self.predictor.postprocessor.calibrate(self.held_out)
        return evaluate_predictions(self, calibrated, uncalibrated=self.held_out)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model's results on its test rows, or on its held-out rows if it has none.

    Attributes:
        model: The model that made the predictions.
        calibrated: The predictions that were audited. A regression's have prediction intervals.
        uncalibrated: The same rows before calibration.
        audit: The metrics, and the results of the tests of calibration.
        outlier_rate: The fraction of the test rows that were flagged as out of distribution.
        diagnostics: The importance of a table's columns, or an image model's robustness.
            This and `outlier_rate` are None if there are no test rows.
    """

    model: FittedModel
    calibrated: Predictions
    uncalibrated: Predictions
    audit: AuditResult
    outlier_rate: float | None = None
    diagnostics: Diagnostics | None = None


def evaluate_predictions(
    model: FittedModel,
    calibrated: Predictions,
    uncalibrated: Predictions,
    tolerances: KeyValueOptions = None,
    unlabelled_fraction: float = 0.0,
) -> Evaluation:
    """Audit a model's predictions for labelled rows.

    Args:
        model: The model that made the predictions.
        calibrated: The predictions after calibration. If they carry the rows' `features`, the audit
            also searches those for segments of the data that are miscalibrated.
        uncalibrated: The same rows before calibration, to show what calibration changed.
        tolerances: The user's limits on acceptable miscalibration, or None for the defaults.
        unlabelled_fraction: The fraction of the data that was left out for having no label.
    """
    postprocessor = model.predictor.postprocessor
    audited = postprocessor.with_intervals(calibrated)  # A regression gets prediction intervals.
    settings = AuditSettings(
        tolerances=tolerances,
        # These statistics give the thresholds for abstention and for prediction sets.
        decision_thresholds=postprocessor.calibration_statistics,
        unlabelled=assumed_unlabelled_rows(audited, unlabelled_fraction),
        may_be_training_rows=False,
    )
    return Evaluation(
        model=model,
        calibrated=replace(audited, features=None),  # Only the audit needs the features.
        uncalibrated=uncalibrated,
        audit=audit_single_label(audited, settings, uncalibrated=uncalibrated),
    )
