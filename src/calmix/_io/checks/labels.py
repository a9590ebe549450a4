"""The checks of the labels themselves: markers of a missing value, and labels that are missing.

A marker is a number such as -999 that stands for a missing value. Among a regression's targets, one
ruins every result. calmix reads a marker in a feature as missing. To guess the same for a label
would drop rows, so the user must say what the value means.
"""

import re
from collections.abc import Sequence

import numpy as np

from calmix._io.checks.policy import CheckPolicy
from calmix._io.tables.suspects import describe_markers, find_markers
from calmix._utils.arrays import Array, is_missing_value
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural
from calmix._utils.notes import Doubt
from calmix._utils.text import to_text

_NUMERAL = re.compile(r"-?\d+(\.\d+)?")


def check_markers(
    name: str, values: Array, policy: CheckPolicy, *, usual_only: bool = False
) -> None:
    """Raise an error if a numeric target or a time has a value such as -999, far from the others.

    Args:
        name: The column's name.
        values: Its numbers, with NaN where they are missing.
        policy: The user's options, which can turn this check off.
        usual_only: Whether to look only for the usual markers, such as -999 or 9999, and not for
            other values that are far from the rest.
    """
    doubt = _find_doubt(name, values, policy, usual_only)
    if doubt:
        raise CalmixError(str(doubt))


def check_class_markers(name: str, y: Array, classes: Sequence[str], policy: CheckPolicy) -> None:
    """Check numbered classes for one such as -999. `y` holds positions in `classes`, or -1."""
    if not all(_NUMERAL.fullmatch(label) for label in classes):
        return
    # The NaN at the end is what y = -1, a missing label, selects.
    number_by_class = np.array([*map(float, classes), np.nan])
    doubt = _find_doubt(name, number_by_class[y], policy, usual_only=True)
    if doubt:
        policy.raise_or_warn(doubt)


def _find_doubt(name: str, values: Array, policy: CheckPolicy, usual_only: bool) -> Doubt | None:
    """Describe any markers among the values, with advice in the caller's terms."""
    if "" in policy.na:  # With --na "", the user says that such numbers are real values.
        return None
    markers = find_markers(values, usual_only=usual_only)
    if not markers:
        return None
    if not policy.is_estimator:
        flags = " and ".join(option("na", to_text(marker)) for marker in markers)
        advice = (
            f"If that means missing, pass {flags}; if it is real, pass {option('na', '')}, "
            "with which only empty cells and the markers that you give are missing."
        )
    elif usual_only:  # Among estimators, only classifiers set this. They have no `allow_markers`.
        advice = "If that means missing, and is not a class, leave those rows out."
    else:
        advice = "If that means missing, leave those rows out; if not, pass allow_markers=True."
    return Doubt(describe_markers(name, values, markers), advice)


def refuse_missing_labels(y: Array) -> None:
    """Raise an error if an estimator's label is None, NaN or blank.

    A file's unlabelled rows are left out. An estimator cannot do that, because a splitter or a fit
    parameter may refer to the rows by position.
    """
    is_missing = is_missing_value(y)
    if is_missing.any():
        raise CalmixError(
            f"y is missing (NaN, None or blank) in {plural(int(is_missing.sum()), 'row')}, first "
            f"at position {is_missing.argmax()}. Leave those rows out."
        )
