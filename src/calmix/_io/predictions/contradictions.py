"""Check a single column of probabilities against the classes that the model predicted.

Such a column is either a *risk*, the probability of one fixed class, or a *confidence*, the
probability of whichever class was predicted. The two are easily confused, and an audit of either as
the other is meaningless. With two classes, the risks 0.1 and 0.8 have the confidences 0.9 and 0.8.

`resolve_roles` runs this check once it has chosen the columns. The model's *answers* are its
predicted classes, and a *grade* says whether an answer was right. `labels` lists the classes.

`header.source` reads the file's columns, with `numbers` or with `text`. The latter returns a
`Categorical`: the distinct texts as `levels`, and each row's position among them as `codes`.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.predictions import Answers
from calmix._io.predictions.class_names import classes_in, count_matches
from calmix._io.predictions.conventions import recognise
from calmix._io.predictions.evidence import (
    are_higher_in,
    class_above_threshold,
    looks_like_confidence,
    looks_like_risk,
)
from calmix._io.predictions.header import Header
from calmix._io.predictions.offers import offer_readings
from calmix._io.predictions.roles import Roles
from calmix._utils.arrays import Array
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.text import Categorical


@dataclass(frozen=True)
class _PredictedClasses:
    """The model's answers.

    Attributes:
        classes: The predicted class of each row.
        column: The column that they were found in, or worked out from.
        role: What that column holds: "prediction" for the answers, or "correct" for their grades.
    """

    classes: Categorical
    column: str
    role: str = "prediction"


def check_against_predicted_classes(
    header: Header, predictions: Roles, truth: str | None
) -> str | None:
    """Raise an error if a risk was given as a confidence, or a confidence as a risk.

    Args:
        header: All the columns of the file.
        predictions: The names of the columns that were chosen, by role. For example, `probs` lists
            those of probabilities, and `correct` is that of the grades.
        truth: The column of observed labels, if there is one.

    Returns:
        The class that a single column of risks is for, if the answers show it, or else None.
    """
    if predictions.logprobs:
        _check_logprobs_are_for_classes(header, predictions, truth)
        return None
    columns = [predictions.confidence] if predictions.confidence else predictions.probs
    if len(columns) != 1:
        return None
    [column] = columns
    values = header.source.numbers(column)
    if values.ndim > 1:  # Each row holds a list, with a probability for every class.
        return None

    if predictions.correct:
        # Graded answers need no labels, so `truth` is None. If the file has labels anyway, they
        # help to work out what the answers were.
        truth = next(iter(header.columns_for("label")), None)
    labels = _class_labels(header, truth)
    predicted = _find_predicted_classes(header, predictions, truth, values)
    if predictions.confidence:
        if predicted:
            _check_confidence(header, column, predicted, labels)
        return None
    if predicted and _are_among_labels(predicted, labels):
        return _check_risk(header, column, predicted, labels)
    # There are no answers to compare the risk with, so only its name and range can tell.
    _check_name_is_not_confidence(column, values)
    return None


def _check_confidence(
    header: Header, column: str, predicted: _PredictedClasses, labels: list[str]
) -> None:
    """Raise an error if a column that was taken for a confidence is one class's risk."""
    if looks_like_risk(header.source.numbers(column), predicted.classes, labels):
        raise Ambiguous(
            f"{quote(column)} looks like the risk of one class, and not the confidence in the "
            f"predicted class: {quote(predicted.column)} shows that one class is predicted "
            "wherever it is low.",
            offer_readings(header, [Roles(probs=[column])]),
        )


def _check_logprobs_are_for_classes(header: Header, predictions: Roles, truth: str | None) -> None:
    """Raise an error if a single log-probability is that of whichever answer the model gave."""
    if len(predictions.logprobs) != 1:
        return
    [column] = predictions.logprobs
    logprobs = header.source.numbers(column)
    if logprobs.ndim > 1:  # Each row holds a list, with a value for every class.
        return
    values = np.exp(np.minimum(logprobs, 0))
    labels = _class_labels(header, truth)
    predicted = _find_predicted_classes(header, predictions, truth, values)
    if predicted is None or not _are_among_labels(predicted, labels):
        return
    if looks_like_confidence(values, predicted.classes, labels):
        raise CalmixError(
            f"{quote(column)} looks like the log-probability of the predicted class, and not of "
            f"one class: {quote(predicted.column)} shows that it is high whichever class is "
            f"predicted. Give {option('logprobs')} a column for each class, or give this column's "
            f"exponential with {option('confidence')}."
        )


def _are_among_labels(predicted: _PredictedClasses, labels: list[str]) -> bool:
    """Return whether any answer is one of the labels, or True if there are no labels to compare."""
    return not labels or count_matches(predicted.classes.levels, labels) > 0


def _class_labels(header: Header, truth: str | None) -> list[str]:
    """Return the classes that are known beforehand, or else the distinct observed labels."""
    # The classes of graded answers are "wrong" and "right", which say nothing about the model's.
    if header.expected.classes and header.expected.prediction_type is not Answers:
        return header.expected.classes
    return header.source.text(truth).levels if truth else []


def _check_name_is_not_confidence(column: str, values: Array) -> None:
    """Raise an error if a supposed risk is named like a confidence, and is never under 0.5."""
    name = recognise(column)
    if name and name.role == "confidence" and len(values) > 1 and values.min() >= 0.5:
        raise CalmixError(
            f"{quote(column)} is never under 0.5, so it looks like the confidence in the predicted "
            f"class. Give it with {option('confidence')}, and that class with "
            f"{option('prediction')}. If it is one class's probability, name it p_<class>."
        )


def _check_risk(
    header: Header, column: str, predicted: _PredictedClasses, labels: list[str]
) -> str | None:
    """Raise an error if a column that was taken for one class's risk is a confidence.

    Returns:
        The class that the risk is for, if the answers show it: the one that is predicted exactly
        where the column is above some threshold. Otherwise None.
    """
    values = header.source.numbers(column)
    answers = predicted.classes
    classes = labels or answers.levels
    classes_in_name = classes_in([column], classes)  # ["cat"] for the column p_cat
    names_a_class = count_matches(classes, classes_in_name) > 0
    # With many classes, `looks_like_confidence` is weak evidence, so a name like p_cat wins.
    can_be_confidence = len(answers.levels) == 2 or not names_a_class
    if can_be_confidence and looks_like_confidence(values, answers, labels):
        as_confidence = Roles.of({predicted.role: [predicted.column], "confidence": [column]})
        raise Ambiguous(
            f"{quote(column)} looks like the confidence in the predicted class, and not the "
            f"probability of one class: {quote(predicted.column)} shows that it is high whichever "
            "class is predicted.",
            offer_readings(header, [as_confidence]),
        )
    high_class = class_above_threshold(values, answers)
    return None if high_class is None else answers.levels[high_class]


def _find_predicted_classes(
    header: Header, predictions: Roles, truth: str | None, values: Array
) -> _PredictedClasses | None:
    """Return the model's answers from the first of these that the file has, or None.

    1. A column that is named as the predicted class.
    2. A column "label" that has the same classes as a truth of another name.
    3. With two classes, the grades.
    4. With two classes, a column of any name that behaves like the answers.

    `values` are the probabilities that are being checked.
    """
    source = header.source
    column = predictions.prediction or next(iter(header.predicted_class_columns), None)
    if column:
        return _PredictedClasses(source.text(column), column)
    if not truth:
        return None

    observed = source.text(truth)
    column = source.find("label")
    if column and column != truth and count_matches(source.text(column).levels, observed.levels):
        return _PredictedClasses(source.text(column), column)

    if len(observed.levels) != 2:
        return None
    from_grades = _answers_from_grades(header, observed)
    if from_grades:
        return from_grades
    could_be_confidence = values.min() >= 0.5  # The likelier of two classes has at least a half.
    if not could_be_confidence:
        return None
    candidates = header.other_columns(predictions, besides=[truth])
    return _unnamed_answers(header, candidates, observed, values)


def _answers_from_grades(header: Header, observed: Categorical) -> _PredictedClasses | None:
    """Work out the answers from `correct`: of two classes, a wrong answer is the other one."""
    for column in header.columns_for("correct"):
        # A grade is 0 for wrong, 1 for right, and -1 if the cell is empty or holds anything else.
        grades = header.source.text(column).among(["0", "1"])
        if grades.max() >= 0:
            other_class = 1 - observed.codes
            codes = np.where(grades == 1, observed.codes, other_class)
            codes[(grades < 0) | (observed.codes < 0)] = -1
            return _PredictedClasses(Categorical(codes, observed.levels), column, "correct")
    return None


def _unnamed_answers(
    header: Header, columns: list[str], observed: Categorical, values: Array
) -> _PredictedClasses | None:
    """Find the model's answers in a column whose name does not say so.

    An answer is more often right where the confidence is high. So a column of the two classes is
    taken for the answers if, within each class, it matches the truth more where `values` is high.
    """
    for column in columns:
        if len(header.source.sample.text(column).levels) != 2:
            continue
        codes = header.source.text(column).among(observed.levels)
        is_right = codes == observed.codes
        if all(are_higher_in(values[codes == code], is_right[codes == code]) for code in (0, 1)):
            return _PredictedClasses(Categorical(codes, observed.levels), column)
    return None
