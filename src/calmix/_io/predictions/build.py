"""Check the values of each role, and build `Predictions` from them.

Every file, data frame and array of predictions passes through `build_predictions`. A *role* is what
a column holds, such as "label" or "probs". A *form* is a set of roles that make up predictions:

- "probs", "logits" or "logprobs": *scores* for each class. A *lone* column scores one of two.
- `TOP_LABELS`: the predicted class, and the confidence in it.
- `ANSWERS`: whether each answer was right (its *grade*), and the confidence in it.
- `GAUSSIANS`: a regression's mean and standard deviation.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from calmix._data.predictions import (
    Answers,
    Gaussians,
    Predictions,
    Probabilities,
    TopLabels,
    rarer_class,
)
from calmix._io.checks.counts import warn_if_weights_are_counts
from calmix._io.predictions.columns import PredictionColumns
from calmix._io.predictions.competing import set_competing_aside
from calmix._io.predictions.evidence import looks_like_risk
from calmix._io.predictions.follow_up import with_follow_up
from calmix._io.predictions.intervals import check_intervals, with_implied_normal, with_intervals
from calmix._io.predictions.labels import as_categorical, as_class_labels, as_grades, shared_classes
from calmix._io.predictions.multilabel import build_multilabel, check_multilabel_options
from calmix._io.predictions.probabilities import build_probabilities
from calmix._io.predictions.roles import ANSWERS, FORMS, GAUSSIANS, TOP_LABELS, Expected, Form
from calmix._io.predictions.subgroups import as_features, as_groups
from calmix._utils.arrays import (
    Array,
    ArrayLike,
    as_clusters,
    as_floats,
    as_std,
    as_vector,
    as_weights,
    check_rows,
)
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_all
from calmix._utils.scores import check_range
from calmix._utils.text import find_positive


def build_predictions(columns: PredictionColumns, expected: Expected) -> Predictions:
    """Return checked predictions, with their labels, weights, groups and features.

    Args:
        columns: The unchecked values, in a field for each role, and options such as `positive`.
        expected: The form and the classes, if a saved calibrator or earlier rows have fixed them.
    """
    columns = set_competing_aside(columns)
    predictions: Predictions
    if columns.multilabel:
        check_multilabel_options(vars(columns))
        form_of(vars(columns))  # This raises an error unless exactly one form was given.
        predictions = build_multilabel(columns, expected)
    else:
        predictions = _single_label(columns, expected)
    n_rows = len(predictions)
    predictions = replace(
        predictions,
        weight=as_weights(columns.weight, n_rows),
        cluster=as_clusters(columns.cluster, n_rows),
        group=as_groups(columns.groups, n_rows),
        features=as_features(columns.features, n_rows),
    )
    warn_if_weights_are_counts(predictions, columns.weight)
    predictions = _with_positive(predictions, columns.positive)
    # Survival data are relabelled by whether the event came by the `horizon`. Others are unchanged.
    return with_follow_up(predictions, columns)


def form_of(values: Mapping[str, object]) -> Form:
    """Return the form whose roles are those with a value, or raise an error if there is none.

    `values` maps every role to its values, or to None if it was not given.
    """
    present = {role for form in FORMS for role in form if values[role] is not None}
    # A `prediction` beside `correct` is allowed, and ignored.
    needed = present - {"prediction"} if "correct" in present else present
    for form in FORMS:
        if set(form) == needed:
            return form
    raise CalmixError(
        "Give probs, or logits, or logprobs, or prediction with confidence, or correct with "
        "confidence, or mean with std; "
        f"got {quote_all(sorted(present, reverse=True)) or 'none of them'}."
    )


def _single_label(columns: PredictionColumns, expected: Expected) -> Predictions:
    """Build the predictions of any task but a multi-label one."""
    columns = check_intervals(columns)
    # Intervals that come with no std imply one: that of a normal distribution of their width.
    std_is_implied = columns.low is not None and columns.std is None
    if std_is_implied:
        columns = with_implied_normal(columns)

    predictions: Predictions
    form = ANSWERS if expected.prediction_type is Answers else form_of(vars(columns))
    if form == ANSWERS:
        predictions = _answers(columns)
    elif form == TOP_LABELS:
        predictions = _top_labels(columns, expected)
    elif form == GAUSSIANS:
        predictions = _gaussians(columns)
    else:
        predictions = build_probabilities(columns, expected)
    return with_intervals(predictions, columns, std_is_implied)


def _top_labels(columns: PredictionColumns, expected: Expected) -> TopLabels:
    """Build the top labels. Raise an error if the confidence is really one class's probability."""
    confidence = _confidence(columns.confidence)
    predicted = as_class_labels(columns.prediction, "prediction", len(confidence))
    y = None
    classes = predicted.levels  # The distinct classes. `codes` has each row's position among them.
    if columns.label is not None:
        y, classes = shared_classes(as_class_labels(columns.label, "y", len(confidence)), predicted)
    if looks_like_risk(confidence, predicted, expected.classes or classes):
        raise CalmixError(
            "confidence looks like the risk of one class, and not the confidence in the predicted "
            "class: the rows that prediction gives to one class are those in which it is low. "
            "Pass it as probs, with no prediction."
        )
    return TopLabels(y=y, classes=classes, prediction=predicted.codes, confidence=confidence)


def _answers(columns: PredictionColumns) -> Answers:
    confidence = _confidence(columns.confidence)
    if columns.correct is None:
        return Answers.of(None, confidence)  # None of the answers is graded.
    grades = as_categorical(columns.correct, "correct", len(confidence))
    return Answers.of(as_grades(grades), confidence)


def _confidence(values: ArrayLike) -> Array:
    confidence = as_floats(values, "confidence")
    check_rows(confidence, "confidence")
    check_range(confidence, "The confidence")
    return np.minimum(confidence, 1)  # `check_range` allows for rounding just above 1.


def _gaussians(columns: PredictionColumns) -> Gaussians:
    mean = as_vector(columns.mean, "mean")
    y = columns.label
    if np.ma.isMaskedArray(y):  # A table's missing targets are masked, and are allowed.
        y = y.filled(np.nan)
    elif y is not None:
        y = as_vector(y, "y", len(mean))
    return Gaussians(y=y, mean=mean, std=as_std(columns.std, len(mean)))


def _with_positive(predictions: Predictions, positive: object) -> Predictions:
    """Set the class that counts as the event: the user's, a lone column's, or the rarer of two."""
    if not isinstance(predictions, Probabilities):
        if positive is not None:
            raise CalmixError(
                f"{option('positive')} needs a probability for each class, "
                "and these rows have none."
            )
        return predictions
    if positive is not None:
        return replace(predictions, positive=find_positive(positive, predictions.classes))
    if predictions.positive is None:  # `build_probabilities` sets it only for a lone column.
        return replace(predictions, positive=rarer_class(predictions, predictions.classes))
    return predictions
