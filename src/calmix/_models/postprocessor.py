"""The last stage of a predictor, which turns a model's raw predictions into calibrated ones.

`PostProcessor.calibrate` takes two steps:

1. A calibrator, such as temperature scaling, corrects the probabilities or a regression's std.
2. If the user gave features such as age, *multicalibration* follows: decision trees that correct
   the calibrated predictions within subgroups.

The class also holds what else was fitted on the calibration set: the statistics for abstention and
conformal prediction, and the out-of-distribution (OOD) detector. `postprocessor_fitting.py` fits
all of these, and this module applies, saves and restores them.
"""

from dataclasses import dataclass, replace
from typing import Self

from calmix._data.predictions import Predictions
from calmix._models.calibrator_summary import (
    CalibratorSummary,
    MulticalibrationSummary,
    summarize_calibrator,
)
from calmix._models.multicalibration.multicalibrator import Multicalibrator
from calmix._models.outliers import OutlierDetector, restore_detector
from calmix._models.tasks import TASKS
from calmix._models.tasks.base import Task
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.notes import suppress_warnings
from calmix._utils.validation import lookup
from calmix.calibrators import Conformal
from calmix.calibrators._base import BaseCalibrator, dump
from calmix.calibrators._names import restore
from calmix.calibrators._thresholds import CalibrationStatistics


@dataclass(frozen=True)
class PostProcessor:
    """The fitted steps from a model's raw predictions to its final ones.

    Attributes:
        task: What differs between classification and regression, such as how to calibrate.
        calibrator: The fitted calibrator. `BaseCalibrator` is the base class of all calibrators.
        calibration_statistics: What the decision rules, such as abstention, need, if it was fitted.
        outlier_detector: The OOD detector of a model that calmix trained.
        n_training_rows: The effective sample size on which calmix trained the model, such as
            5,000. The smaller it is, the further probabilities are kept from 0 and 1. The value 0
            stands for an external model, whose probabilities are not moved.
        multicalibrator: The multicalibration step, if one was fitted. It has no trees, and is
            skipped, if it brought no clear gain.
    """

    task: Task
    calibrator: BaseCalibrator
    calibration_statistics: CalibrationStatistics | None = None
    outlier_detector: OutlierDetector | None = None
    n_training_rows: int = 0
    multicalibrator: Multicalibrator | None = None

    @property
    def kind(self) -> str:
        """The task's key in `TASKS`, under which the post-processor is saved."""
        return self.task.kind

    def calibrate(self, uncalibrated: Predictions) -> Predictions:
        """Apply the calibrator, and then any multicalibration."""
        # A `Conformal` is saved in the same format as a calibrator, and so can be loaded as one.
        if isinstance(self.calibrator, Conformal):
            raise CalmixError(
                "This run holds a Conformal, which makes prediction sets or intervals but does "
                "not calibrate. Load it with calmix.calibrators.load."
            )
        calibrated = self.task.calibrate(
            uncalibrated, self.calibrator, self.calibration_statistics, self.n_training_rows
        )
        if self.multicalibrator and self.multicalibrator.n_trees:
            return calibrated.with_calibrated(self.multicalibrator.apply(calibrated))
        return calibrated

    def with_intervals(self, calibrated: Predictions) -> Predictions:
        """Add prediction intervals to a regression's predictions, for a report to evaluate."""
        if self.calibration_statistics is None:
            return calibrated
        with suppress_warnings():
            all_rows = slice(None)
            return self.task.with_intervals(calibrated, [(all_rows, self.calibration_statistics)])

    def summarize(self) -> CalibratorSummary:
        """Return the facts about the calibrator that a report states."""
        summary = summarize_calibrator(self.calibrator, self.task.classes or ())
        if self.multicalibrator is None:
            return summary
        features = [encoding.name for encoding in self.multicalibrator.feature_encodings]
        multicalibration = MulticalibrationSummary(self.multicalibrator.n_trees, features)
        return replace(summary, multicalibration=multicalibration)

    def dump(self) -> tuple[Json, Tensors]:
        """Return the JSON and the arrays to save.

        The saved format has its own names for some fields: "held_out" for `calibration_statistics`,
        "repair" for `multicalibrator`, and "rows" for `n_training_rows`.

        A multicalibrator without trees is not saved, so that the loaded model needs no features.
        """
        calibrator, calibrator_tensors = dump(self.calibrator)
        description: Json = {
            "task": self.task.dump(),
            "calibrator": calibrator,
            "outliers": None,
            "repair": None,
            "rows": self.n_training_rows,
        }
        tensors = add_prefix("calibrator", calibrator_tensors)
        if self.calibration_statistics:
            tensors |= add_prefix("held_out", self.calibration_statistics.tensors)
        if self.outlier_detector:
            description["outliers"], outlier_tensors = self.outlier_detector.dump()
            tensors |= add_prefix("outliers", outlier_tensors)
        if self.multicalibrator and self.multicalibrator.n_trees:
            description["repair"], tree_tensors = self.multicalibrator.dump()
            tensors |= add_prefix("repair", tree_tensors)
        return description, tensors

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild a post-processor from its `kind` and what `dump` returned."""
        task_class = lookup("task", saved["kind"], TASKS)
        task = task_class(**saved["task"])
        calibrator = restore(saved["calibrator"], strip_prefix("calibrator", tensors))
        statistics_tensors = strip_prefix("held_out", tensors)
        statistics = CalibrationStatistics(statistics_tensors) if statistics_tensors else None
        detector = None
        if saved["outliers"]:
            detector = restore_detector(saved["outliers"], strip_prefix("outliers", tensors))
        multicalibrator = None
        if saved.get("repair"):
            tree_tensors = strip_prefix("repair", tensors)
            multicalibrator = Multicalibrator.restore(saved["repair"], tree_tensors)
        n_training_rows = int(saved["rows"])
        return cls(task, calibrator, statistics, detector, n_training_rows, multicalibrator)
