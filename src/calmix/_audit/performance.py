"""How well a model predicts, apart from its calibration.

This module computes the confusion matrix, the precision and recall of each class, and the result
of the best constant prediction. With weights, every count but `ClassResult.rows` is weighted.

An audit's report shows these. `TopLabels` holds a classifier's labels `y` and its `prediction`s,
both as indices into `classes`, and `Gaussians` holds a regression's targets `y`.
"""

import math
from dataclasses import dataclass

import numpy as np

from calmix._data.predictions import BinaryForecasts, Gaussians, TopLabels
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval, Proportion


@dataclass(frozen=True, kw_only=True)
class ClassResult:
    """The results of one class, when the model predicts the class with the highest probability.

    Attributes:
        name: The name of the class.
        rows: The number of rows that have the class as their label.
        recall: The fraction of those rows that are predicted correctly, if there are any.
        precision: The fraction of the predictions of this class that are correct, if there are any.
        confidence: The mean confidence in those predictions. If the model is calibrated, it is
            close to the precision.
    """

    name: str
    rows: int
    recall: Interval | None
    precision: Interval | None
    confidence: float | None


def confusion_matrix(rows: TopLabels) -> Array:
    """Count the rows by label (axis 0) and by predicted class (axis 1)."""
    n_classes = len(rows.classes)
    pair_index = rows.y.astype(np.int64) * n_classes + rows.prediction
    return np.bincount(pair_index, rows.weight, n_classes**2).reshape(n_classes, n_classes)


def classes_by_recall(rows: TopLabels) -> list[int]:
    """Return the indices of the classes, by rising recall. Those without rows come last."""
    n_classes = len(rows.classes)
    totals = np.bincount(rows.y, weights=rows.weight, minlength=n_classes)
    is_correct = rows.prediction == rows.y
    correct = np.bincount(rows.y, weights=rows.weigh(is_correct), minlength=n_classes)
    recall = np.divide(correct, totals, out=np.full(n_classes, np.inf), where=totals > 0)
    return np.argsort(recall, kind="stable").tolist()


def measure_class(rows: TopLabels, index: int) -> ClassResult:
    """Compute the results of the class with this index, with 95% confidence intervals."""
    answers = rows.events()  # `probability` is the confidence, and `y` whether the row is correct.
    with_label = answers[rows.y == index]
    predicted = answers[rows.prediction == index]
    has_labels = len(with_label) > 0 and with_label.total_weight > 0
    has_predictions = len(predicted) > 0 and predicted.total_weight > 0
    return ClassResult(
        name=rows.classes[index],
        rows=len(with_label),
        recall=_fraction_correct(with_label) if has_labels else None,
        precision=_fraction_correct(predicted) if has_predictions else None,
        confidence=predicted.average(predicted.probability) if has_predictions else None,
    )


def _fraction_correct(answers: BinaryForecasts) -> Interval:
    """Return the accuracy, with an interval that allows for the rows' weights and clusters."""
    is_correct = answers.y
    return Proportion(is_correct, answers).interval()


def majority_class_accuracy(rows: TopLabels) -> float:
    """Return the accuracy of always predicting the class that is most frequent in these rows."""
    counts = np.bincount(rows.y, rows.weight)
    return float(counts.max() / counts.sum())


def mean_prediction_rmse(rows: Gaussians) -> float:
    """Return the root mean squared error of always predicting the mean of these rows' targets."""
    errors = rows.y - rows.average(rows.y)
    return math.sqrt(rows.average(errors**2))
