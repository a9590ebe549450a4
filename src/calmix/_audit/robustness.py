"""A model's results on inputs that differ from its test set.

A *shift* changes the test inputs and keeps their labels. A *corruption* is a built-in shift for
images, noise or blur, which is applied at several levels. Out-of-distribution (OOD) sets have no
valid labels, and are measured in `ood.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._audit.audit import judge_predictions
from calmix._audit.metrics import Metrics, headline_metrics, interval_or_none
from calmix._audit.multilabel import audit_multilabel
from calmix._audit.ood import OodResult
from calmix._audit.results import MultiLabelVerdict
from calmix._audit.settings import AuditSettings
from calmix._audit.verdict import Verdict
from calmix._data.predictions import MultiLabel, Predictions, Probabilities
from calmix._utils.notes import suppress_warnings
from calmix.metrics._table import METRICS


@dataclass(frozen=True)
class CorruptionResult:
    """A model's results on test images at one level of noise or blur.

    Attributes:
        level: The strength of the corruption. It is 0 for the clean images.
        metrics: The main metrics after calibration, by name, with their confidence intervals.
        outlier_rate: The fraction of the images that were flagged as out of distribution, or None
            if the model flags none.
    """

    level: float
    metrics: Metrics
    outlier_rate: float | None

    @classmethod
    def of(cls, level: float, predictions: Predictions, outlier_rate: float | None) -> Self:
        """Measure the predictions at one level."""
        return cls(level, headline_metrics(_pool_labels(predictions)), outlier_rate)


@dataclass(frozen=True, kw_only=True)
class ShiftResult:
    """A classifier's results under one shift.

    Attributes:
        examples: The number of examples that were scored.
        metrics: The accuracy, the mean confidence, the ECE and the NLL. If the model has a
            calibrator, they are after calibration. It is not refitted for the shift.
        outlier_rate: The fraction flagged as OOD, or None if the model flags none.
        verdict: Whether the model is calibrated under the shift.
        levels: For a corruption, the results at each level, from 0. The other fields are then
            those of the highest level.
    """

    examples: int
    metrics: Metrics
    outlier_rate: float | None
    verdict: Verdict | MultiLabelVerdict
    levels: Sequence[CorruptionResult] = ()

    @property
    def has_material_error(self) -> bool:
        """Whether a calibration error was found that may exceed the tolerances."""
        if isinstance(self.verdict, MultiLabelVerdict):
            return any(verdict.material_findings for verdict in self.verdict.labels.values())
        return bool(self.verdict.material_findings)


@dataclass(frozen=True, kw_only=True)
class Robustness:
    """What `calmix.nn.evaluate` measures beyond the audit.

    Attributes:
        unshifted: The results on the test set as it is.
        shifts: The results under each shift, by name.
        ood: The results on each OOD set, by name.
    """

    unshifted: ShiftResult
    shifts: Mapping[str, ShiftResult]
    ood: Mapping[str, OodResult]

    @property
    def has_detector(self) -> bool:
        """Whether the model has an OOD score and a threshold of its own.

        Without them, an example's OOD score is one minus its highest probability.
        """
        return self.unshifted.outlier_rate is not None


def measure_shift(
    predictions: Predictions,
    examples: int,
    outlier_rate: float | None,
    verdict: Verdict | MultiLabelVerdict | None = None,
) -> ShiftResult:
    """Measure a classifier's predictions under a shift, and judge them unless given a `verdict`."""
    pooled = _pool_labels(predictions)
    nll = interval_or_none(METRICS["nll"].estimate(pooled))
    return ShiftResult(
        examples=examples,
        metrics={**headline_metrics(pooled), "nll": nll},
        outlier_rate=outlier_rate,
        verdict=verdict or _judge(predictions),
    )


def _judge(predictions: Predictions) -> Verdict | MultiLabelVerdict:
    """Test the calibration, with the default tolerances and bins: `evaluate` offers no others."""
    # A shift keeps the labels, so a warning about them would repeat one from the unshifted audit.
    with suppress_warnings():
        if isinstance(predictions, MultiLabel):
            return audit_multilabel(predictions, AuditSettings()).verdict
        return judge_predictions(predictions, AuditSettings())


def _pool_labels(predictions: Predictions) -> Predictions:
    """Turn multi-label predictions into one binary row for each known (example, label) pair.

    A shift's results are one line of a table, so they need one accuracy and one ECE for all labels.
    Predictions that are not multi-label are returned unchanged.
    """
    if not isinstance(predictions, MultiLabel):
        return predictions
    is_known = predictions.y >= 0
    example_of_pair = is_known.nonzero()[0]
    # The pairs of one example are not independent, so they share a cluster, which the confidence
    # intervals allow for. Examples that already share one, such as duplicates, stay together.
    cluster = example_of_pair
    if predictions.cluster is not None:
        cluster = predictions.cluster[example_of_pair]
    return Probabilities.from_scores(
        predictions.probs[is_known],
        "probs",
        y=predictions.y[is_known].astype(np.intp),
        cluster=cluster,
    )
