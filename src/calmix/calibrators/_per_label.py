"""Calibrate multi-label scores, with one binary calibrator for each label."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calmix._data.predictions import MultiLabel, Predictions
from calmix._utils.arrays import (
    Array,
    ArrayLike,
    as_array,
    as_weights,
    check_rows,
    check_same_order,
)
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all
from calmix._utils.mistaken_logits import check_not_probabilities
from calmix._utils.notes import suppress_warnings, warn
from calmix._utils.scores import as_logits, as_multilabel_scores, as_multilabel_targets
from calmix.calibrators._auto import Auto
from calmix.calibrators._base import (
    PROBABILITIES_REMEDY,
    BaseCalibrator,
    Calibrator,
    sample_for_drift,
)


@dataclass(eq=False)
class PerLabel(BaseCalibrator):
    """A separate binary calibrator for each label of a multi-label task.

    After `fit`, `calibrators_` has a fitted copy of `calibrator` for each label.

    Args:
        calibrator: Any `Calibrator`. Its `inputs` say whether the scores are probabilities or
            logits.

    >>> from calmix.calibrators import Temperature
    >>> fitted = PerLabel(Temperature()).fit([[0.9, 0.4]] * 4, [[1, 0], [1, 0], [1, 1], [0, 0]])
    >>> fitted.predict_proba([[0.9, 0.4]]).round(2)
    array([[0.75, 0.25]])
    """

    name = "per-label"
    calibrator: Calibrator

    def __post_init__(self) -> None:
        if not isinstance(self.calibrator, Calibrator):
            raise CalmixError(
                f"PerLabel wraps a calibrator, such as Auto() or Platt(), not {self.calibrator!r}."
            )

    @property
    def inputs(self) -> str:
        """Whether the scores are "probs" or "logits"."""
        return self.calibrator.inputs

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike = None,
        clusters: ArrayLike = None,
    ) -> Self:
        """Fit on rows that the model did not train on, and return the calibrator.

        Args:
            scores: Each label's probability or logit, (n, L).
            y: 1 where a label applies and 0 where it does not, (n, L). NaN leaves a row out for
                that label.
            sample_weight: Sampling weights, (n,). Only their ratios matter.
            clusters: Cluster ids, (n,), for `Auto`. Rows that share an id are not independent.
        """
        from scipy.special import expit

        check_same_order(y=y, scores=scores, sample_weight=sample_weight, clusters=clusters)
        scores = self._checked(scores)
        outcomes = as_multilabel_targets(y, scores.shape)  # It has -1 where a label is unknown.
        weight = as_weights(sample_weight, len(scores))

        # Only what was given is passed on, since the user's own calibrator need not take it.
        row_arguments: dict[str, Any] = {}
        if weight is not None:
            row_arguments["sample_weight"] = weight
        if clusters is not None and isinstance(self.calibrator, Auto):
            row_arguments["clusters"] = as_array(clusters, "clusters")
            check_rows(row_arguments["clusters"], "clusters", len(scores))

        is_constant = _check_labels(outcomes)
        calibrators = []
        for k in range(scores.shape[1]):
            known = outcomes[:, k] >= 0
            arguments = {name: values[known] for name, values in row_arguments.items()}
            calibrator = copy.deepcopy(self.calibrator)
            # `_check_labels` has warned about a constant label, so its fit need not warn again.
            with suppress_warnings() if is_constant[k] else nullcontext():
                fitted = calibrator.fit(
                    self._of_label(scores[known, k]), outcomes[known, k], **arguments
                )
            calibrators.append(fitted)
        self.calibrators_ = tuple(calibrators)
        self.n_classes_ = scores.shape[1]

        sampled, sampled_weight = sample_for_drift(scores, weight)
        probs = sampled if self.inputs == "probs" else expit(sampled)
        self._drift_reference = MultiLabel(classes=[], probs=probs, weight=sampled_weight)
        return self

    def predict_proba(self, scores: ArrayLike) -> Array:
        """Return each label's calibrated risk, as float64 of shape (n, L).

        Args:
            scores: Each label's probability or logit, (n, L).
        """
        self._check_fitted()
        scores = self._checked(scores)
        if scores.shape[1] != self.n_classes_:
            raise CalmixError(
                f"The scores have {scores.shape[1]} labels, but the calibrator was fitted on "
                f"{self.n_classes_}. Pass scores from the same model."
            )
        risks = [
            calibrator.predict_proba(self._of_label(scores[:, k]))[:, 1]
            for k, calibrator in enumerate(self.calibrators_)
        ]
        return np.column_stack(risks)

    def _checked(self, scores: ArrayLike) -> Array:
        table = as_multilabel_scores(scores, self.inputs)
        if self.inputs == "logits":
            check_not_probabilities(table.reshape(-1), PROBABILITIES_REMEDY)
        return table

    def _of_label(self, column: Array) -> Array:
        """Return one label's scores for its calibrator.

        Logits become two columns, since one label's alone may look like probabilities by chance.
        """
        return as_logits(column) if self.inputs == "logits" else column

    def _prediction_form(self) -> type[Predictions]:
        return MultiLabel


def _check_labels(outcomes: Array) -> Array:
    """Return a mask of the labels that never vary, and warn about them.

    A label that is unknown in every row raises an error.
    """
    is_ever_known = (outcomes >= 0).any(axis=0)
    if not is_ever_known.all():
        raise CalmixError(
            f"No row says whether the label at position {is_ever_known.argmin()} applies. "
            "Give that label a 0 or 1 in some rows, or remove its column."
        )
    is_constant = ~((outcomes == 0).any(axis=0) & (outcomes == 1).any(axis=0))
    if is_constant.any():
        warn(
            f"The label at position {quote_all(np.flatnonzero(is_constant), limit=None)} is the "
            "same in every row of the calibration set, so its calibrated risk is unchecked. "
            "Fit on rows with and without it."
        )
    return is_constant
