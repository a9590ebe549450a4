"""Check a single column of probabilities against the classes that the model predicted.

Such a column is either a *risk*, the probability of one fixed class, or a *confidence*, the
probability of whichever class was predicted. The two are easily confused, and an audit of either as
the other is meaningless. With two classes, the risks 0.1 and 0.8 have the confidences 0.9 and 0.8.
The same comparison can show which class a risk is for, so the check also returns that.

`resolve_roles` runs this check once it has chosen the columns. The model's *answers* are its
predicted classes, the *truth* is the column of observed classes, and a *grade* says whether an
answer was right.

`header.source` reads the file's columns, with `numbers` or with `text`. The latter returns a
`Categorical`: the distinct texts as `levels`, and each row's position among them as `codes`.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.predictions import Answers as GradedAnswers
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
class _ModelAnswers:
    """The model's answers.

    Attributes:
        by_row: The predicted class of each row.
        column: The column that they were found in, or worked out from.
        role: What that column holds: "prediction" for the answers, or "correct" for their grades.
    """

    by_row: Categorical
    column: str
    role: str = "prediction"


def check_and_find_risk_class(header: Header, chosen: Roles, truth: str | None) -> str | None:
    """Refuse a risk given as a confidence, or the reverse, and find which class a risk is for.

    Args:
        header: All the columns of the file.
        chosen: The names of the columns that were chosen, by role. For example, `probs` lists
            those of probabilities, and `correct` is that of the grades.
        truth: The column of observed labels, if there is one.

    Returns:
        The class that a single column of risks is for, if the answers show it, or else None.
    """
    if chosen.logprobs:
        _check_single_logprob(header, chosen, truth)
        return None
    columns = [chosen.confidence] if chosen.confidence else chosen.probs
    if len(columns) != 1:
        return None
    [column] = columns
    values = header.source.numbers(column)
    if values.ndim > 1:  # Each row holds a list, with a probability for every class.
        return None

    if chosen.correct:
        # A file with grades is audited without a truth, so none was chosen. Look for one anyway,
        # because it helps to work out what the answers were.
        truth = _truth_by_name(header)
    classes = _known_classes(header, truth)
    answers = _find_answers(header, chosen, truth, values)
    if chosen.confidence:
        if answers:
            _check_confidence(header, column, answers, classes)
        return None
    if answers and _any_is_a_class(answers, classes):
        return _check_risk(header, column, answers, classes)
    # There are no answers to compare the risk with, so only its name and range can tell.
    _check_name_is_not_confidence(column, values)
    return None


def _truth_by_name(header: Header) -> str | None:
    """Return the first column that has a usual name for the truth, such as y_true."""
    return next(iter(header.columns_for(role="label")), None)


def _check_confidence(
    header: Header, column: str, answers: _ModelAnswers, classes: list[str]
) -> None:
    """Raise an error if a column that was taken for a confidence is one class's risk."""
    if looks_like_risk(header.source.numbers(column), answers.by_row, classes):
        raise Ambiguous(
            f"{quote(column)} looks like the risk of one class, and not the confidence in the "
            f"predicted class: {quote(answers.column)} shows that one class is predicted "
            "wherever it is low.",
            offer_readings(header, [Roles(probs=[column])]),
        )


def _check_single_logprob(header: Header, chosen: Roles, truth: str | None) -> None:
    """Raise an error if a single log-probability is that of whichever answer the model gave."""
    if len(chosen.logprobs) != 1:
        return
    [column] = chosen.logprobs
    logprobs = header.source.numbers(column)
    if logprobs.ndim > 1:  # Each row holds a list, with a value for every class.
        return
    values = np.exp(np.minimum(logprobs, 0))  # The limit prevents an overflow.
    classes = _known_classes(header, truth)
    answers = _find_answers(header, chosen, truth, values)
    if answers is None or not _any_is_a_class(answers, classes):
        return
    if looks_like_confidence(values, answers.by_row, classes):
        raise CalmixError(
            f"{quote(column)} looks like the log-probability of the predicted class, and not of "
            f"one class: {quote(answers.column)} shows that it is high whichever class is "
            f"predicted. Give {option('logprobs')} a column for each class, or give this column's "
            f"exponential with {option('confidence')}."
        )


def _any_is_a_class(answers: _ModelAnswers, classes: list[str]) -> bool:
    """Return whether any answer is one of the classes, or True if no class is known."""
    return not classes or count_matches(answers.by_row.levels, classes) > 0


def _known_classes(header: Header, truth: str | None) -> list[str]:
    """Return the classes of the saved model or calibrator, if any, or else those of the truth."""
    saved = header.expected  # what a saved model or calibrator expects of the file
    # A calibrator of grades has the classes "wrong" and "right", which are not the model's.
    is_for_grades = saved.prediction_type is GradedAnswers
    if saved.classes and not is_for_grades:
        return saved.classes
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
    header: Header, column: str, answers: _ModelAnswers, classes: list[str]
) -> str | None:
    """Raise an error if a column that was taken for one class's risk is a confidence.

    Returns:
        The class that the risk is for, if the answers show it: the one that is predicted exactly
        where the column is above some threshold. Otherwise None.
    """
    values = header.source.numbers(column)
    predicted = answers.by_row
    # With more than two classes, a name like p_cat is trusted over the values.
    has_two_classes = len(predicted.levels) == 2
    judge_by_values = has_two_classes or not _names_a_class(column, classes or predicted.levels)
    if judge_by_values and looks_like_confidence(values, predicted, classes):
        as_confidence = Roles.of({answers.role: [answers.column], "confidence": [column]})
        raise Ambiguous(
            f"{quote(column)} looks like the confidence in the predicted class, and not the "
            f"probability of one class: {quote(answers.column)} shows that it is high whichever "
            "class is predicted.",
            offer_readings(header, [as_confidence]),
        )
    high_class = class_above_threshold(values, predicted)
    return None if high_class is None else predicted.levels[high_class]


def _names_a_class(column: str, classes: list[str]) -> bool:
    [stem] = classes_in([column], classes)  # "cat" for p_cat, but "score" for score
    return count_matches(classes, [stem]) > 0


def _find_answers(
    header: Header, chosen: Roles, truth: str | None, values: Array
) -> _ModelAnswers | None:
    """Return the model's answers from the first of these that the file has, or None.

    1. A column that is named as the predicted class.
    2. A column "label", as some tools call their answer, if it is not the truth and shares a class
       with it.
    3. With two classes, the grades.
    4. With two classes, a column of any name that behaves like the answers.

    `values` are the probabilities that are being checked.
    """
    source = header.source
    column = chosen.prediction or next(iter(header.predicted_class_columns), None)
    if column:
        return _ModelAnswers(source.text(column), column)
    if not truth:
        return None

    observed = source.text(truth)
    column = source.find("label")  # the column with this very name
    if column and column != truth and count_matches(source.text(column).levels, observed.levels):
        return _ModelAnswers(source.text(column), column)

    if len(observed.levels) != 2:
        return None
    from_grades = _answers_from_grades(header, observed)
    if from_grades:
        return from_grades
    could_be_confidence = values.min() >= 0.5  # The likelier of two classes has at least a half.
    if not could_be_confidence:
        return None
    candidates = header.other_columns(chosen, besides=[truth])
    return _unnamed_answers(header, candidates, observed, values)


def _answers_from_grades(header: Header, observed: Categorical) -> _ModelAnswers | None:
    """Work out the answers from `correct`: of two classes, a wrong answer is the other one."""
    for column in header.columns_for("correct"):
        # A grade is 0 for wrong, 1 for right, and -1 if the cell is empty or holds anything else.
        grades = header.source.text(column).among(["0", "1"])
        if grades.max() >= 0:
            other_class = 1 - observed.codes
            codes = np.where(grades == 1, observed.codes, other_class)
            codes[(grades < 0) | (observed.codes < 0)] = -1
            return _ModelAnswers(Categorical(codes, observed.levels), column, "correct")
    return None


def _unnamed_answers(
    header: Header, columns: list[str], observed: Categorical, values: Array
) -> _ModelAnswers | None:
    """Find the model's answers in a column whose name does not say so.

    An answer is more often right where the confidence is high. So a column of the two classes is
    taken for the answers if it matches the truth more where `values` is high. That must hold for
    both of its values separately, as it would not for a risk.
    """
    for column in columns:
        if len(header.source.sample.text(column).levels) != 2:
            continue
        codes = header.source.text(column).among(observed.levels)
        is_right = codes == observed.codes
        rows_by_class = [codes == 0, codes == 1]
        if all(are_higher_in(values[rows], is_chosen=is_right[rows]) for rows in rows_by_class):
            return _ModelAnswers(Categorical(codes, observed.levels), column)
    return None
