"""The part of a task's interface that calibrates predictions and makes decisions from them.

Classification and regression calibrate in different ways, and one piece of code fits and serves
both by calling these methods. Fitting calls them in this order:

1. `fit_held_out` for a model that calmix trained, or `with_units_of` for anyone else's.
2. `new_calibrator`. The caller fits it, to predictions that have passed `apply_std_power`.
3. `calibrate`, to get calibrated predictions for those rows.
4. `fit_statistics`, which summarises those predictions' errors for the decision rules.
5. `with_intervals`, for the report.

Predicting calls `apply_std_power`, `calibrate` and `decide`. A method that returns its input
unchanged matters only to a regression, which overrides it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Self

from calmix._data.predictions import Predictions
from calmix._models.options import PredictOptions
from calmix._models.tasks.rules import Decisions
from calmix._utils.arrays import Array
from calmix.calibrators._base import BaseCalibrator
from calmix.calibrators._thresholds import CalibrationStatistics


class CalibrationSteps(ABC):
    """The methods by which a `Task` calibrates. The module's docstring gives their order."""

    def with_units_of(self, predictions: Predictions) -> Self:
        """Return a copy that stores the target's centre and scale, estimated from `predictions`.

        A model that calmix trained has them already, from its training targets.
        """
        return self

    def fit_held_out(self, held_out: Predictions) -> Self:
        """Return a copy that is fitted to the held-out predictions of a model that calmix trained.

        A regression fits an exponent for its predicted std here, for `apply_std_power`.
        """
        return self

    def apply_std_power(self, uncalibrated: Predictions) -> Predictions:
        """Raise a regression's std to its fitted exponent, before the calibrator is applied.

        An exponent below 1 evens out stds that vary too much between rows.
        """
        return uncalibrated

    @abstractmethod
    def new_calibrator(
        self, requested: str | BaseCalibrator, score_kind: str, allow_identity: bool
    ) -> BaseCalibrator:
        """Return an unfitted calibrator, from its name or as a copy.

        Args:
            requested: The calibrator or its name.
            score_kind: Whether a named calibrator gets "probs" or "logits".
            allow_identity: Whether "auto" may leave the scores as they are.
        """

    @abstractmethod
    def calibrate(
        self,
        uncalibrated: Predictions,
        calibrator: BaseCalibrator,
        statistics: CalibrationStatistics | None,
        n_training_rows: int,
    ) -> Predictions:
        """Apply a fitted calibrator.

        Args:
            uncalibrated: The model's predictions.
            calibrator: The fitted calibrator.
            statistics: The result of step 4, or None before it. A regression's mean is clipped to
                the bounds of the target that they hold.
            n_training_rows: The effective size of the training set. The smaller it is, the further
                probabilities are kept from 0 and 1. For a model that calmix did not train it is 0,
                and they are not moved.
        """

    def fit_statistics(
        self, calibrated: Predictions, is_trained_by_calmix: bool
    ) -> CalibrationStatistics | None:
        """Summarise calibrated predictions, for later abstention and conformal prediction.

        A subclass may record more if `is_trained_by_calmix`, or return None if it needs none.
        """
        return CalibrationStatistics.fit(calibrated)

    def with_intervals(
        self, calibrated: Predictions, parts: Iterable[tuple[Array | slice, CalibrationStatistics]]
    ) -> Predictions:
        """Add prediction intervals for a report to evaluate. Only a regression has any.

        `parts` pairs each selection of rows, such as one fold's mask, with the statistics from
        which to compute the intervals of those rows.
        """
        return calibrated

    @abstractmethod
    def decide(
        self,
        calibrated: Predictions,
        statistics: CalibrationStatistics | None,
        options: PredictOptions,
    ) -> Decisions:
        """Apply the decision rules that the options ask for to calibrated predictions."""
