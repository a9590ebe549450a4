"""The part of `CalibratedClassifier` and `CalibratedRegressor` that does not depend on the task.

Both wrap a scikit-learn estimator. They fit a copy of it on each cross-validation fold, fit one
calibrator to all the out-of-fold predictions, and offer a report on the result. This base class
checks the input and follows scikit-learn's conventions. A subclass does the fitting, in `_fit`.
"""

from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from calmix._models.postprocessor import PostProcessor
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.notes import Note, collect_warnings
from calmix.estimators._calibrated.metadata import Metadata, route_metadata
from calmix.estimators._calibrated.report import Audit, LazyReport, PendingReport
from calmix.estimators._target import read_target
from calmix.report import Report
from calmix.report._calibrator import calibrator_json, describe_calibrator
from calmix.report._context import ReportContext


class CalibratedEstimator(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """The base class of a wrapper that calibrates an estimator by cross-validation."""

    # Like scikit-learn's group splitters, a wrapper requests routed groups by default.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    # Set by a subclass's constructor:
    estimator: BaseEstimator
    cv: Any  # a number of folds, a splitter or a list of splits

    # Set by a subclass's `_fit`:
    estimators_: list[BaseEstimator]  # one for each fold
    _postprocessor: PostProcessor  # holds the fitted calibrator

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit a copy of the estimator on each fold, calibrate out of fold, and return self.

        If scikit-learn's metadata routing is enabled, the estimator and the splitter get only the
        arguments that they have requested.

        Args:
            X: Whatever the estimator takes.
            y: The target, (n,).
            sample_weight: Sampling weights, (n,). They are also passed to the estimator or, in a
                pipeline, to each step whose `fit` accepts `sample_weight`.
            groups: Any labels, (n,). Rows that share one, such as a patient's, stay in one fold and
                are treated as correlated in confidence intervals. They are also passed to the
                splitter, and to an estimator that takes them, such as a search with `GroupKFold`.
            **fit_params: Further arguments of the estimator's `fit`. Of one that has a value for
                each row, a fold's model gets the values of its training rows.
        """
        self.__dict__.pop("_report", None)  # so that a fit that fails leaves it unfitted
        target_name, y = read_target(self, y)
        X, y = indexable(X, y)
        with collect_warnings() as notes:
            metadata = route_metadata(self, len(y), sample_weight, groups, fit_params)
            self._check_target(target_name, y)
            audit = self._fit(X, y, metadata)
        self._copy_feature_attributes(self.estimators_[0])
        self._report = LazyReport(PendingReport(audit, self._report_context(notes)))
        return self

    @property
    def report_(self) -> Report:
        """The audit of the out-of-fold predictions, which runs when it is first read or pickled."""
        check_is_fitted(self)
        return self._report.get()

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how scikit-learn routes the arguments of `fit` to the estimator and splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        fit_to_fit = MethodMapping().add(caller="fit", callee="fit")
        fit_to_split = MethodMapping().add(caller="fit", callee="split")
        router.add(estimator=self.estimator, method_mapping=fit_to_fit)
        router.add(splitter=self.cv, method_mapping=fit_to_split)
        return router

    def _check_target(self, name: str, y: Array) -> None:
        """Check the target for a marker of a missing value, such as -999."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Array, metadata: Metadata) -> Audit:
        """Fit the models and the calibrator, and return a function that audits them."""
        raise NotImplementedError

    def _caveat(self) -> str | None:
        """Say what was fitted or chosen on the report's rows, since that makes it optimistic."""
        raise NotImplementedError

    def _copy_feature_attributes(self, model: BaseEstimator) -> None:
        """Take the number and the names of the features from a fitted model, if it has them."""
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)  # An earlier fit may have set it.
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))

    def _report_context(self, notes: list[Note]) -> ReportContext:
        """Return the report's title, its description of the fit, and the warnings of `fit`."""
        caveat = self._caveat()
        calibrator = self._postprocessor.summarize()
        if isinstance(self.estimator, FrozenEstimator):
            checked_by = "The frozen model's predictions, assuming it did not train on these rows"
        else:
            checked_by = "Cross-validation, by one fold's model for each row"
        return ReportContext(
            title=f"Calibration of {type(unwrap_frozen(self.estimator)).__name__}",
            rows_label="rows, cross-validated",
            description={
                "Calibrator": describe_calibrator(calibrator),
                "Checked by": f"{checked_by}. {caveat}" if caveat else checked_by,
            },
            notes=notes,
            calibrator=calibrator_json(calibrator),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_report")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        if isinstance(self.estimator, FrozenEstimator):
            # A kernel's columns are then other rows than these, so they must not be split.
            tags.input_tags = replace(tags.input_tags, pairwise=False)
        return tags


def unwrap_frozen(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator inside a `FrozenEstimator`. Any other is returned as it is."""
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
