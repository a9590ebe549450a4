"""`CalibratedClassifier`: any scikit-learn classifier, calibrated by cross-validation.

`fit` trains a copy of the classifier on each fold, and fits one calibrator to the out-of-fold
scores (log-probabilities) of all the folds. For new rows, each copy's scores are calibrated, and
the resulting log-probabilities are averaged. The base class has the public `fit`, which checks the
input and calls `_fit`.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from calmix._audit.audit import audit_calibration
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._audit.settings import AuditSettings
from calmix._data.predictions import (
    Predictions,
    Probabilities,
    rarer_class,
)
from calmix._io.checks.labels import check_class_markers
from calmix._io.checks.policy import CheckPolicy
from calmix._models.calibrator_check import check_calibrator
from calmix._models.postprocessor import PostProcessor
from calmix._models.postprocessor_fitting import (
    calibrate_out_of_fold,
    fit_calibrator_for_trained_model,
)
from calmix._models.tasks.classification import Classification
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix._utils.scores import log_probabilities, softmax
from calmix._utils.text import to_text
from calmix.calibrators import Calibrator
from calmix.calibrators._auto import MIN_ROWS
from calmix.estimators._calibrated.base import CalibratedEstimator
from calmix.estimators._calibrated.folds import Folds
from calmix.estimators._calibrated.metadata import Metadata
from calmix.estimators._calibrated.report import Audit
from calmix.estimators._calibrated.scores import (
    ScoreFloor,
    estimate_fold_shifts,
    predict_scores,
    score_folds,
)

# Calibrated probabilities are raised to this before their logarithm is taken, to avoid log(0).
_MIN_PROBABILITY = 1e-300


class CalibratedClassifier(ClassifierMixin, CalibratedEstimator):  # type: ignore[misc]
    """Any classifier or pipeline, with calibrated probabilities.

    After `fit`, `estimators_` has the folds' models, whose calibrated log-probabilities are
    averaged; `calibrator_` is the one calibrator that they share; and `report_` audits the
    out-of-fold predictions, and searches X for miscalibrated subgroups.

    Args:
        estimator: It needs `predict_proba` or `decision_function`. Wrap one that is fitted already
            in `FrozenEstimator`, and give `fit` rows that it did not train on.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a
            copy is fitted.
        cv: The number of folds, which are shuffled and stratified; or a splitter, or a list of
            splits.

    >>> from sklearn.naive_bayes import GaussianNB
    >>> x = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = CalibratedClassifier(GaussianNB()).fit(x[:, :1], x.sum(axis=1) > 0)
    >>> model.predict([[2]]).tolist()
    [True]
    """

    def __init__(
        self, estimator: Any, *, calibrator: str | Calibrator = "auto", cv: Any = 5
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.cv = cv

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities (n, K), in the order of `classes_`.

        Args:
            X: Whatever the estimator takes.
        """
        check_is_fitted(self)
        log_probs = []
        for model, shift in zip(self.estimators_, self._shifts, strict=True):
            scores = self._floor.apply(predict_scores(model, X, self.classes_)) - shift
            log_probs.append(self._calibrated_log_probabilities(scores))
        return softmax(np.mean(log_probs, axis=0))

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Args:
            X: Whatever the estimator takes.
        """
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def _check_target(self, name: str, y: Array) -> None:
        check_classification_targets(y)
        classes, class_ids = np.unique(y, return_inverse=True)
        class_names = [to_text(label) for label in classes.tolist()]
        check_class_markers(name, class_ids, class_names, CheckPolicy.for_estimator())

    def _fit(self, X: Any, y: Array, metadata: Metadata) -> Audit:
        """Fit a model on each fold, and calibrate the out-of-fold scores."""
        is_weighted = metadata.weight is not None
        check_calibrator(self.calibrator, Classification.family, weighted=is_weighted)
        self.classes_ = self._find_classes(y)
        class_ids = np.searchsorted(self.classes_, y)
        folds = Folds.fit(self.estimator, self.cv, X, y, strata=class_ids, metadata=metadata)
        self.estimators_ = folds.models
        scores = self._fit_score_corrections(folds)

        class_names = [to_text(label) for label in self.classes_.tolist()]
        predicted = Probabilities.from_scores(scores, "logits", class_names)
        uncalibrated = folds.to_calibration_set(predicted, class_ids)
        # With two classes, the report treats the rarer one as the positive class.
        positive = rarer_class(uncalibrated, class_names)
        uncalibrated = replace(uncalibrated, positive=positive)

        self._postprocessor = fit_calibrator_for_trained_model(
            Classification("y", class_names, positive),
            uncalibrated,
            self.calibrator,
            n_training_rows=len(uncalibrated),  # By default, each training row is held out once.
        )
        self.calibrator_ = self._postprocessor.calibrator

        # The caller may change or refit either calibrator before the audit runs.
        postprocessor, calibrator = copy.deepcopy((self._postprocessor, self.calibrator))
        return partial(_audit, postprocessor, calibrator, folds.attach_features(uncalibrated))

    def _caveat(self) -> str | None:
        # With so few rows, the calibrator is not cross-fitted.
        if self._postprocessor.n_training_rows < MIN_ROWS:
            return "These rows also fitted the calibrator, so the results are optimistic"
        if self._postprocessor.summarize().cross_validated:
            return "These rows also chose the kind of calibrator"
        return None

    def _fit_score_corrections(self, folds: Folds) -> Array:
        """Fit two corrections of the scores, and return the corrected out-of-fold scores (n, K).

        `_floor` replaces log(0) by a finite value. `_shifts` (folds, K) is subtracted from each
        model's scores, so that they mean the same in every fold and can share one calibrator.
        """
        scores = score_folds(folds, self.classes_)
        self._floor = ScoreFloor.fit(scores.out_of_fold[folds.has_positive_weight])
        self._shifts = estimate_fold_shifts(folds, self.classes_, self._floor.apply(scores.shared))
        fold_sizes = [len(split.held_out) for split in folds.splits]
        shift_of_row = self._shifts.repeat(fold_sizes, axis=0)
        return self._floor.apply(scores.out_of_fold) - shift_of_row

    def _calibrated_log_probabilities(self, scores: Array) -> Array:
        """Apply the calibrator to one model's corrected scores (n, K)."""
        postprocessor = self._postprocessor
        uncalibrated = postprocessor.task.predictions(scores)
        probs = postprocessor.calibrate(uncalibrated).probabilities()
        return log_probabilities(probs.clip(min=_MIN_PROBABILITY))

    def _find_classes(self, y: Array) -> Array:
        """Return the classes of a frozen estimator, or else those of `y`."""
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        classes = np.unique(self.estimator.classes_ if is_frozen else y)
        unknown = y[~np.isin(y, classes)]
        if len(unknown):
            raise CalmixError(
                f"y has the class {quote(unknown[0])}, which the frozen estimator does not know."
            )
        if len(classes) < 2:
            raise CalmixError(
                f"Calibration needs at least two classes, but y has one class: {quote(y[0])}."
            )
        return classes


def _audit(
    postprocessor: PostProcessor, calibrator: str | Calibrator, rows: Predictions
) -> AuditResult | MultiLabelResult:
    """Audit the out-of-fold scores, before and after calibration.

    The calibrator was fitted on all of these rows. It is cross-fitted here, so that the report does
    not score it on its own training rows.
    """
    uncalibrated = replace(rows, features=None)
    calibrated = calibrate_out_of_fold(postprocessor, uncalibrated, calibrator)
    calibrated = replace(calibrated, features=rows.features)
    return audit_calibration(calibrated, uncalibrated, AuditSettings())
