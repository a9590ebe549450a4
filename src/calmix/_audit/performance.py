"""How well a model predicts, apart from its calibration.

This module computes the confusion matrix, the precision and recall of each class, and the result
of the best constant prediction. With weights, every count but `ClassResult.rows` is weighted.

An audit's report shows these. `TopLabels` holds a classifier's labels `y` and its `prediction`s,
both as indices into `classes`, and `Gaussians` holds a regression's targets `y`. Their `weight` is
None if the rows are unweighted. `weigh` multiplies by it, and `average` is the weighted mean.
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
    # Number the matrix's cells row by row. Of 3 classes, label 1 and prediction 2 are cell 5.
    cell_of_row = rows.y.astype(np.int64) * n_classes + rows.prediction
    counts = np.bincount(cell_of_row, weights=rows.weight, minlength=n_classes**2)
    return counts.reshape(n_classes, n_classes)


def success_rate_by_class(rows: TopLabels, is_success: Array) -> Array:
    """Return, for each class, the fraction of the rows with that label that are a success.

    A class without rows gets infinity, so that it never ranks as the worst.
    """
    n_classes = len(rows.classes)
    totals = np.bincount(rows.y, weights=rows.weight, minlength=n_classes)
    successes = np.bincount(rows.y, weights=rows.weigh(is_success), minlength=n_classes)
    return np.divide(successes, totals, out=np.full(n_classes, np.inf), where=totals > 0)


def classes_by_recall(rows: TopLabels) -> list[int]:
    """Return the indices of the classes, by rising recall. Those without rows come last."""
    recall = success_rate_by_class(rows, rows.prediction == rows.y)
    return np.argsort(recall, kind="stable").tolist()


def measure_class(rows: TopLabels, index: int) -> ClassResult:
    """Compute the results of the class with this index, with 95% confidence intervals."""
    # In these forecasts, `probability` is the confidence, and `y` whether the prediction is right.
    forecasts = rows.events()
    with_label = forecasts[rows.y == index]
    predicted = forecasts[rows.prediction == index]
    has_labels = len(with_label) > 0 and with_label.total_weight > 0
    has_predictions = len(predicted) > 0 and predicted.total_weight > 0
    return ClassResult(
        name=rows.classes[index],
        rows=len(with_label),
        recall=_fraction_correct(with_label) if has_labels else None,
        precision=_fraction_correct(predicted) if has_predictions else None,
        confidence=predicted.average(predicted.probability) if has_predictions else None,
    )


def _fraction_correct(forecasts: BinaryForecasts) -> Interval:
    """Return the accuracy, with an interval that allows for the rows' weights and clusters."""
    is_correct = forecasts.y
    return Proportion(is_correct, forecasts).interval()


def majority_class_accuracy(rows: TopLabels) -> float:
    """Return the accuracy of always predicting the class that is most frequent in these rows."""
    counts = np.bincount(rows.y, rows.weight)
    return float(counts.max() / counts.sum())


def mean_prediction_rmse(rows: Gaussians) -> float:
    """Return the root mean squared error of always predicting the mean of these rows' targets."""
    errors = rows.y - rows.average(rows.y)
    return math.sqrt(rows.average(errors**2))
