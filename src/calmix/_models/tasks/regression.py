"""The task of predicting a number, as the mean and standard deviation (std) of a Gaussian.

`Regression` implements the `Task` interface of `base.py`, so that training, calibration and
prediction can share their code with classification. Its steps are:

1. A network or boosted trees learn the standardised target, (y − centre) / scale. Models are
   compared by their Gaussian negative log-likelihood (NLL).
2. On held-out rows, the predicted std is corrected to factor × std**power. A power below 1 evens
   out stds that vary too much between rows. The task keeps the power, and a calibrator the factor.
3. Conformal prediction intervals are computed from the errors on those rows. The errors are saved
   in a `CalibrationStatistics`.

A user's own model, which calmix only calibrates, skips step 1 and the power.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from calmix._data.predictions import DEFAULT_INTERVAL_LEVEL, Gaussians, Predictions
from calmix._data.rows import Rows
from calmix._models.options import PredictOptions
from calmix._models.tasks.base import Task
from calmix._models.tasks.decisions import refuse_class_options, require_statistics
from calmix._models.tasks.objectives import Objective, regression_objectives
from calmix._models.tasks.rules import AppliedRules, Decisions, IntervalRule
from calmix._models.tasks.std_power import fit_std_power
from calmix._utils.arrays import Array, mean_and_std
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix.calibrators._base import BaseCalibrator
from calmix.calibrators._intervals import Bounds
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.calibrators._variance import VarianceScaling

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# A network's log std is clipped to plus or minus this, so that its exponential stays finite.
LOG_STD_BOUND = 12.0


@dataclass(frozen=True)
class Regression(Task):
    """Regression. A model's two outputs are the mean and the log std of the standardised target.

    Attributes:
        centre: A typical value of the target.
        scale: A typical deviation of the target. With `centre`, it defines the standardised units.
        std_power: The power to which the standardised std is raised.
        bounds: The range that the target cannot leave, such as 0 to ∞ for a price. `fit` finds
            it, and `fit_statistics` stores it in the `CalibrationStatistics`, which are saved.
            `repr=False` keeps it from being saved a second time with the task.
    """

    kind = "regression"  # The name under which this class is saved.
    family = "regression"  # A subclass has its own `kind`, but shares this family's metrics.
    scaling_name = "Variance"  # The report's name for the correction of the std that `losses` fits.
    # Permutation importance is measured by the continuous ranked probability score (CRPS).
    importance_metric = "crps"
    has_std = True  # The second output is a log std.

    centre: float = 0.0
    scale: float = 1.0
    std_power: float = 1.0
    bounds: Bounds = field(default=Bounds(), repr=False)

    # Before step 1: read and encode the target.

    def read(self, table: "Table", column: str) -> Array:
        """Read the target column as numbers, with NaN where a value is missing."""
        remedy = f" If the values are classes, pass {option('task', 'classification')}."
        return table.numbers(column, remedy)

    def fit(self, rows: Rows, positive: object = None) -> Self:
        """Return a copy that standardises by the targets' mean and std, and has their bounds."""
        if positive is not None:
            raise CalmixError(
                f"{option('positive')} names a class, and this is a regression. Leave it out."
            )
        centre, scale = mean_and_std(rows.y)
        return replace(self, centre=centre, scale=scale, bounds=Bounds.of(rows.y))

    def encode(self, y: Array) -> Array:
        """Return the standardised targets."""
        return ((y - self.centre) / self.scale).astype(np.float32)

    def target_matrix(self, y: Array) -> Array:
        """Return the targets as (rows, 1), scaled to avoid overflow.

        Target encoding represents each level of a categorical feature by its mean of these.
        """
        return y[:, None] / np.abs(y).max()

    # Step 1: train a model, and score its outputs.

    @property
    def n_outputs(self) -> int:
        return 2  # the mean and the log std

    def predictions(self, outputs: Array, **row_fields: Any) -> Gaussians:
        """Convert a model's outputs, (rows, 2), to Gaussians in the target's own units."""
        mean = self.centre + self.scale * outputs[:, 0]
        std = self.scale * np.exp(_log_std(outputs))
        return Gaussians(mean=mean, std=std, **row_fields)

    def objectives(self, rows: Rows) -> Iterator[Objective]:
        """Yield the losses that boosted trees may try, the squared error first."""
        return regression_objectives(rows, self.encode(rows.y), self.centre, self.scale)

    def losses(self, outputs: Array, y: Array, weight: Array | None) -> tuple[Array, Array]:
        """Return each row's NLL in standardised units, before and after correcting the std.

        The correction is that of step 2, so that models are compared as if calibrated.
        """
        error = self.encode(y) - outputs[:, 0]
        log_std = _log_std(outputs)
        raw_nll = log_std + (error**2 * np.exp(-2 * log_std) + math.log(2 * math.pi)) / 2
        _, scaled_nll = fit_std_power(error, log_std, weight)
        return raw_nll, scaled_nll

    @property
    def nll_offset(self) -> float:
        """The constant that turns `losses` into an NLL in the target's own units."""
        return math.log(self.scale)

    def relative_gain(self, before: float, after: float) -> float:
        """Return the relative improvement from one mean NLL to another.

        A Gaussian NLL can be negative, so a ratio of two means nothing. But exp(NLL) is
        proportional to the typical error, so the improvement is the fraction by which that fell.
        """
        return 1 - math.exp(min(after - before, 50))  # The limit prevents overflow.

    # Step 2: correct the std.

    def with_units_of(self, predictions: Predictions) -> Self:
        """Take the units from an external model's predictions, as its training rows are unknown.

        An ONNX export needs the units, to decide whether float32 is precise enough.
        """
        assert isinstance(predictions, Gaussians)
        return replace(
            self, centre=float(np.median(predictions.mean)), scale=float(np.median(predictions.std))
        )

    def fit_held_out(self, held_out: Predictions) -> Self:
        """Fit the power of the std. Drop a bound, such as 0, if a held-out target crosses it."""
        assert isinstance(held_out, Gaussians)
        error = held_out.error / self.scale
        log_std = np.log(held_out.std / self.scale)
        # The factor is not kept, because the calibrator fits it again.
        power, _ = fit_std_power(error, log_std, held_out.weight)
        return replace(self, std_power=power, bounds=self.bounds.widened(held_out.y))

    def apply_std_power(self, uncalibrated: Predictions) -> Gaussians:
        """Raise the standardised std to `std_power`."""
        assert isinstance(uncalibrated, Gaussians)
        if self.std_power == 1:
            return uncalibrated
        standardised_std = uncalibrated.std / self.scale
        return replace(uncalibrated, std=self.scale * standardised_std**self.std_power)

    def new_calibrator(
        self, requested: str | BaseCalibrator, score_kind: str, allow_identity: bool
    ) -> BaseCalibrator:
        """Return a copy of a custom calibrator, or else variance scaling, the only built-in one.

        `score_kind` and `allow_identity` matter only to classification.
        """
        return VarianceScaling() if isinstance(requested, str) else copy.deepcopy(requested)

    def calibrate(
        self,
        uncalibrated: Predictions,
        calibrator: BaseCalibrator,
        statistics: CalibrationStatistics | None,
        n_training_rows: int,
    ) -> Predictions:
        """Calibrate the std. If calmix trained the model, also clip the mean to the bounds."""
        adjusted = self.apply_std_power(uncalibrated)
        mean = adjusted.mean
        is_trained_by_calmix = n_training_rows > 0  # It is 0 for a user's own model.
        if statistics and is_trained_by_calmix:
            mean = mean.clip(*statistics.bounds)
        return replace(adjusted, mean=mean, std=adjusted.apply(calibrator))

    # Step 3: compute prediction intervals.

    def fit_statistics(
        self, calibrated: Predictions, is_trained_by_calmix: bool
    ) -> CalibrationStatistics:
        """Record the errors for conformal intervals, and the bounds if training found them."""
        return CalibrationStatistics.fit(
            calibrated, bounds=self.bounds if is_trained_by_calmix else None
        )

    def with_intervals(
        self, calibrated: Predictions, parts: Iterable[tuple[Array | slice, CalibrationStatistics]]
    ) -> Predictions:
        """Add conformal prediction intervals with the default coverage.

        `parts` pairs each selection of rows with the statistics to use for those rows. In
        cross-validation, each fold is paired with the other folds' errors.
        """
        assert isinstance(calibrated, Gaussians)
        low = np.empty(len(calibrated))
        high = np.empty(len(calibrated))
        for selection, statistics in parts:
            selected = calibrated[selection]
            low[selection], high[selection] = statistics.intervals(selected, DEFAULT_INTERVAL_LEVEL)
        return replace(calibrated, low=low, high=high)

    def decide(
        self,
        calibrated: Predictions,
        statistics: CalibrationStatistics | None,
        options: PredictOptions,
    ) -> Decisions:
        """Add the interval columns "low" and "high", if the options ask for a coverage."""
        assert isinstance(calibrated, Gaussians)
        refuse_class_options(options)
        if options.error_rate:
            raise CalmixError(
                f"{option('error_rate')} is for classification. For a regression, ask for "
                f"intervals with {option('level')}."
            )
        coverage = options.level  # Such as 0.9, for 90% intervals.
        if not coverage:
            return Decisions(calibrated, {})
        statistics = require_statistics(statistics, option_name="level")
        low, high = statistics.intervals(calibrated, coverage)
        rule = IntervalRule(coverage, mean_width=float(np.mean(high - low)))
        return Decisions(calibrated, {"low": low, "high": high}, AppliedRules(intervals=rule))


def _log_std(outputs: Array) -> Array:
    """Return a model's second output, clipped."""
    return outputs[:, 1].clip(-LOG_STD_BOUND, LOG_STD_BOUND)
