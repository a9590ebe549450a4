"""Sentences and tables on how well a model predicts (accuracy, RMSE, AUROC).

A model can be calibrated and still useless, so the report of a calibration audit also gives its
performance. The sentences go into the verdict, and the tables onto the page. The predictions are
`Gaussians` for a regression, and `TopLabels` for a classifier.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from calmix._audit.performance import (
    ClassResult,
    classes_by_recall,
    confusion_matrix,
    majority_class_accuracy,
    mean_prediction_rmse,
    measure_class,
)
from calmix._audit.results import AuditResult
from calmix._data.predictions import Answers, Gaussians, TopLabels
from calmix._utils.arrays import Array
from calmix.report._format import confidence_interval, format_number, format_percent, join_sentences

# A confusion matrix with more classes than this is not legible on a page.
_MAX_MATRIX_CLASSES = 12

# With more classes than this, the table of classes shows those with the lowest recall.
_MAX_LISTED_CLASSES = 20


@dataclass(frozen=True, kw_only=True)
class ClassTables:
    """The tables of a classifier's results by class.

    Attributes:
        classes: The names of all classes.
        results: The results of all classes in order, or of those with the lowest recall.
        confusion: The counts by label (axis 0) and predicted class (axis 1), if they fit a page.
    """

    classes: Sequence[str]
    results: Sequence[ClassResult]
    confusion: Array | None


def class_tables(result: AuditResult) -> ClassTables | None:
    """Return the tables by class, or None if the audit has no predicted classes to count."""
    predictions = result.rows.model
    if not isinstance(predictions, TopLabels):  # a regression
        return None
    if isinstance(predictions, Answers):  # The rows are only marked right or wrong.
        return None
    if predictions.follow_up:  # time-to-event outcomes, some of which are unknown
        return None
    n_classes = len(predictions.classes)
    shown: Sequence[int] = range(n_classes)
    if n_classes > _MAX_LISTED_CLASSES:
        shown = classes_by_recall(predictions)[:_MAX_LISTED_CLASSES]
    return ClassTables(
        classes=predictions.classes,
        results=[measure_class(predictions, index) for index in shown],
        confusion=confusion_matrix(predictions) if n_classes <= _MAX_MATRIX_CLASSES else None,
    )


def describe_performance(result: AuditResult, rows_label: str) -> str:
    """Say how well the model predicts, beside the best constant prediction."""
    predictions = result.rows.model
    if isinstance(predictions, Gaussians):
        rmse = result.metrics["rmse"]
        assert rmse is not None
        interval = confidence_interval(rmse, lambda end: format_number(end, decimals_of=rmse.value))
        return (
            f"On the {rows_label}, the root mean squared error (RMSE) is "
            f"{format_number(rmse.value)} {interval}, against "
            f"{format_number(mean_prediction_rmse(predictions))} for always predicting the mean."
        )

    assert isinstance(predictions, TopLabels)
    accuracy = result.metrics["accuracy"]
    assert accuracy is not None
    text = (
        f"On the {rows_label}, the model is correct {format_percent(accuracy.value)} of the time "
        f"{confidence_interval(accuracy, format_percent)}, against "
        f"{format_percent(majority_class_accuracy(predictions))} for always predicting the most "
        "frequent class."
    )
    return join_sentences(text, describe_auroc(result))


def describe_auroc(result: AuditResult) -> str:
    """Say how well the positive class's probability ranks the rows, if there is such a class."""
    auroc = result.risk.metrics["auroc"] if result.risk else None
    if auroc is None:
        return ""
    return (
        f"The area under the ROC curve (AUROC) is {auroc.value:.3f} "
        f"{confidence_interval(auroc, '{:.3f}'.format)}, where 0.5 is chance and 1 is perfect."
    )
