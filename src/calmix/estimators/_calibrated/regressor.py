"""`CalibratedRegressor`: any scikit-learn regressor, with calibrated uncertainty.

`fit` trains a copy of the regressor on each fold. From the out-of-fold errors, it then learns:

1. A factor for the standard deviation (std) in each of several quantile bins of the predicted mean,
   since errors often grow with the prediction.
2. One further factor for all rows, and the widths of conformal prediction intervals. A
   `PostProcessor` holds both.

For new rows, the copies' means and stds are averaged, and then these corrections are applied.
"""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import check_is_fitted

from calmix._audit.audit import audit_predictions
from calmix._audit.settings import AuditSettings
from calmix._data.bands import Cuts
from calmix._data.predictions import (
    DEFAULT_INTERVAL_LEVEL,
    Gaussians,
)
from calmix._io.checks.labels import check_markers
from calmix._io.checks.policy import CheckPolicy
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.tasks.regression import Regression
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_fraction
from calmix.estimators._calibrated.base import CalibratedEstimator, unwrap_frozen
from calmix.estimators._calibrated.folds import Folds
from calmix.estimators._calibrated.metadata import Metadata
from calmix.estimators._calibrated.report import Audit

# Rules of thumb for the bins of the predicted mean. With 150 rows in a bin (or with weights, that
# effective sample size), its factor has a standard error of about 6% if errors are Gaussian.
_ROWS_PER_BIN = 150
_MAX_BINS = 10

# No bin's factor is below this fraction of the overall factor, even if the bin has no errors.
_MIN_RELATIVE_FACTOR = 1e-3

# The factor for a model that makes no errors at all, since a std must stay positive.
_MIN_STD = 1e-12


class CalibratedRegressor(RegressorMixin, CalibratedEstimator):  # type: ignore[misc]
    """Any regressor or pipeline, with a calibrated standard deviation and conformal intervals.

    The std is the estimator's own, if its `predict` (or that of a pipeline's last step) takes
    `return_std`, and otherwise a constant. It is then scaled to match the out-of-fold errors,
    separately in several ranges of the predicted value.

    After `fit`, `estimators_` has the folds' models, whose predictions are averaged; and `report_`
    audits the out-of-fold predictions, and searches X for miscalibrated subgroups.

    Args:
        estimator: Wrap one that is fitted already in `FrozenEstimator`, and give `fit` rows that it
            did not train on.
        cv: The number of folds, which are shuffled; or a splitter, or a list of splits.
        allow_markers: Whether to accept a target that looks like a missing-value code (-999).

    >>> from sklearn.linear_model import Ridge
    >>> x = np.random.default_rng(0).normal(size=(1000, 2))
    >>> model = CalibratedRegressor(Ridge()).fit(x[:, :1], x @ [3, 1])
    >>> model.predict_interval([[2]], level=0.68).round().tolist()
    [[5.0, 7.0]]
    """

    def __init__(self, estimator: Any, *, cv: Any = 5, allow_markers: bool = False) -> None:
        self.estimator = estimator
        self.cv = cv
        self.allow_markers = allow_markers

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean of each row.

        Args:
            X: Whatever the estimator takes.
            return_std: Whether to return `(mean, std)`.
        """
        predictions = self._predict(X)
        return (predictions.mean, predictions.std) if return_std else predictions.mean

    def predict_interval(self, X: Any, level: float = DEFAULT_INTERVAL_LEVEL) -> Array:
        """Return the low and the high end of each row's interval, (n, 2).

        They are infinite if `fit` had too few rows for this level. The coverage is approximate,
        since the widths come from the errors of single folds' models, and not of their average.

        Args:
            X: Whatever the estimator takes.
            level: The fraction of the targets that the intervals should cover.
        """
        predictions = self._predict(X)
        check_fraction("level", level)
        conformal_thresholds = self._postprocessor.calibration_statistics
        assert conformal_thresholds is not None
        intervals = conformal_thresholds.with_intervals(predictions, level)
        assert intervals.low is not None
        assert intervals.high is not None
        return np.column_stack([intervals.low, intervals.high])

    def _predict(self, X: Any) -> Any:
        """Average the predictions of the folds' models, and calibrate their stds."""
        check_is_fitted(self)
        by_model = [_means_and_stds(model, X) for model in self.estimators_]
        means, stds = np.stack(by_model, axis=1)  # each (models, n)
        mean = means.mean(axis=0)
        std = np.where(stds > 0, stds, self._usual_std).mean(axis=0)
        rescaled = self._rescale_by_bin(Gaussians(mean=mean, std=std))
        return self._postprocessor.calibrate(rescaled)

    def _rescale_by_bin(self, predictions: Gaussians) -> Gaussians:
        """Multiply each std by a factor that depends on the row's predicted mean.

        `fit` found one factor for each bin of predicted means. Between bins it is interpolated.
        """
        factor = np.interp(predictions.mean, self._bin_means, self._bin_factors)
        return replace(predictions, std=predictions.std * factor)

    def _check_target(self, name: str, y: Array) -> None:
        check_markers(name, y.astype(float), CheckPolicy.for_estimator(self.allow_markers))

    def _fit(self, X: Any, y: Array, metadata: Metadata) -> Audit:
        """Fit the folds' models, and then the std and the intervals to their out-of-fold errors."""
        y = check_array(y.astype(float), ensure_2d=False, input_name="y")
        folds = Folds.fit(self.estimator, self.cv, X, y, strata=None, metadata=metadata)
        self.estimators_ = folds.models

        mean, std = np.hstack(
            [
                _means_and_stds(model, _safe_indexing(X, split.held_out))
                for model, split in zip(folds.models, folds.splits, strict=True)
            ]
        )
        # A std of 0 is belied by any error, and no factor could correct it. It is replaced.
        self._usual_std = float(np.median(std[std > 0])) if (std > 0).any() else 1.0
        std = np.where(std > 0, std, self._usual_std)
        out_of_fold = folds.to_calibration_set(Gaussians(mean=mean, std=std), y)
        self._bin_means, self._bin_factors = _fit_std_factors(out_of_fold)
        rescaled = self._rescale_by_bin(out_of_fold)
        # This adds an overall factor for the std, and the thresholds of the conformal intervals.
        self._postprocessor, calibrated = fit_postprocessor(Regression("y"), rescaled, "auto")

        calibrated = folds.attach_features(calibrated)
        return partial(audit_predictions, calibrated, AuditSettings(), uncalibrated=rescaled)

    def _caveat(self) -> str:
        return (
            "These rows also set the scale of the std, in the results before calibration too, so "
            "the results are slightly optimistic"
        )


def _fit_std_factors(rows: Gaussians) -> tuple[Array, Array]:
    """Return each bin's mean prediction, and the factor by which its stds should be multiplied.

    The factor is the root mean square of the bin's z-scores, z = (y − mean) / std, which is 1 for
    calibrated stds. All averages use the sample weights.
    """
    n_bins = int(np.clip(rows.effective_rows() // _ROWS_PER_BIN, 1, _MAX_BINS))
    bin_edges = Cuts.of(rows.mean, rows.weight).at_quantiles(np.arange(1, n_bins) / n_bins)
    bin_of_row = bin_edges.index(rows.mean)

    overall_factor = np.sqrt(rows.average(rows.z**2))
    min_factor = _MIN_RELATIVE_FACTOR * overall_factor
    if min_factor == 0:  # Every error is 0, but a std must stay positive.
        min_factor = _MIN_STD

    mean_predictions = []
    factors = []
    for index in np.unique(bin_of_row):
        in_bin = rows[bin_of_row == index]
        mean_predictions.append(in_bin.average(in_bin.mean))
        factors.append(max(in_bin.average(in_bin.z**2) ** 0.5, min_factor))
    return np.array(mean_predictions), np.array(factors)


def _means_and_stds(model: BaseEstimator, X: Any) -> Array:
    """Return the predicted means, and the model's own stds or else 1, as an array (2, n)."""
    final_step = unwrap_frozen(model)
    while isinstance(final_step, Pipeline):
        _, final_step = final_step.steps[-1]
    if "return_std" in inspect.signature(final_step.predict).parameters:
        # With metadata routing, a pipeline would refuse `return_std` unless the user requested it.
        with config_context(enable_metadata_routing=False):
            mean, std = model.predict(X, return_std=True)
    else:
        mean = model.predict(X)
        std = 1.0
    if np.size(mean) != len(mean):
        raise CalmixError(
            f"{type(final_step).__name__} predicts {np.size(mean) // len(mean)} values for each "
            "row, but CalibratedRegressor needs one. Use a model of one target that predicts "
            "only its mean."
        )
    return np.array(np.broadcast_arrays(np.ravel(mean), np.ravel(std)), float)
