"""Convert columns of labels, and of right-or-wrong grades, to integer codes.

A `Categorical` has the distinct texts as `levels`, and each row's position among them as `codes`.
For example, the labels dog, cat, dog have the levels ["cat", "dog"] and the codes [1, 0, 1]. In
the functions here, `name` is what an error calls the column, such as "y".
"""

import re

import numpy as np

from calmix._utils.arrays import Array, ArrayLike, RowError, as_array, check_rows
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.text import SCIENTIFIC, Categorical, is_null, match_texts, matching_key, to_text

# The spellings of a grade, as `matching_key` normalises them: in lower case, or as a number.
_WRONG = (0.0, "false", "no", "wrong", "incorrect")
_RIGHT = (1.0, "true", "yes", "right", "correct")
# The codes for an empty cell, and for a text that is no spelling of a grade.
_MISSING = -1
_INVALID = -2


def as_categorical(values: ArrayLike, name: str, n_rows: int) -> Categorical:
    """Convert an array to codes of its values' texts. Its missing values get the level ""."""
    if isinstance(values, Categorical):
        return values
    array = as_array(values, name)
    check_rows(array, name, n_rows)
    if array.dtype.kind in "OS":  # objects or bytes
        array = np.array([_text_of(value) for value in array.tolist()])
    distinct, codes = np.unique(array, return_inverse=True)
    texts = map(to_text, distinct.tolist())
    return Categorical(codes, ["" if is_null(text) else text for text in texts])


def _text_of(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else to_text(value)


def as_class_labels(values: ArrayLike, name: str, n_rows: int) -> Categorical:
    """Convert true or predicted classes to codes. An array must have no missing value."""
    labels = as_categorical(values, name, n_rows)
    if "" in labels.levels:
        is_missing = labels.codes == labels.levels.index("")
        noun = "label" if name == "y" else name
        raise RowError(f"The {noun} is missing", int(is_missing.argmax()), "Drop the row.")
    # numpy.savetxt writes the class 1 as 1.000000000000000000e+00.
    plain_levels = [
        to_text(float(level)) if re.fullmatch(SCIENTIFIC, level) else level
        for level in labels.levels
    ]
    if len(set(plain_levels)) < len(plain_levels):  # Respelling would merge two classes.
        return labels
    return Categorical(labels.codes, plain_levels)


def as_grades(grades: Categorical, name: str = "correct") -> Array:
    """Return 1 where an answer is right, 0 where it is wrong, and -1 where it was not graded."""
    # The code of a missing value, -1, selects the last entry.
    value_by_code = np.array([*map(_grade_value, grades.levels), _MISSING])
    values = value_by_code[grades.codes]
    row = int(values.argmin())  # `_INVALID` is the lowest code, so this finds the first such row.
    if values[row] == _INVALID:
        raise RowError(
            f"{name} is {quote(grades.levels[grades.codes[row]])}",
            row,
            "Write true or false, 1 or 0, yes or no, or right or wrong.",
        )
    return values


def _grade_value(text: str) -> int:
    if not text:
        return _MISSING
    if matching_key(text) in _RIGHT:
        return 1
    return 0 if matching_key(text) in _WRONG else _INVALID


def shared_classes(truth: Categorical, predicted: Categorical) -> tuple[Array, list[str]]:
    """Put true and predicted classes on one list, which starts with the predicted ones.

    If cat and dog are predicted and the labels are bird and Cat, the list is cat, dog, bird.

    Returns:
        Each true label's position in that list, or -1 where it is missing; and the list.
    """
    classes = list(predicted.levels)
    positions = match_texts(truth.levels, predicted.levels)
    if positions and max(positions) < 0:  # A label with no match has the position -1.
        raise CalmixError(
            f"No label ({quote_all(truth.levels, 3)}) is ever predicted ({quote_all(classes, 3)}). "
            "Name the classes alike in both."
        )
    true_levels = set(truth.levels)
    for index, level in enumerate(truth.levels):
        nearest = classes[positions[index]] if positions[index] >= 0 else None
        # Matching ignores case. If 'hid' and 'hId' are both labels and only 'hid' is predicted,
        # 'hId' must still become a class of its own.
        belongs_to_another = nearest != level and nearest in true_levels
        if nearest is None or belongs_to_another:
            positions[index] = len(classes)
            classes.append(level)
    position_by_code = np.array([*positions, _MISSING])  # The code -1 selects the last entry.
    return position_by_code[truth.codes], classes
