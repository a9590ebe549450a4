"""The kinds of prediction task, and the choice of one for a table's target column.

A *task* holds all that differs between classification, regression and multi-label prediction: see
`base.py`. Training calls `choose_task` on the column to predict. Unless the user names a task, text
or a few distinct whole numbers mean classification, and other numbers mean regression. Many whole
numbers could be either class ids or quantities, so those may raise an error that asks which.

To add a task, write a module here, and list its class in `TASKS`.
"""

from typing import TYPE_CHECKING

import numpy as np

from calmix._models.tasks.base import Task
from calmix._models.tasks.classification import FEW_CLASSES, MAX_CLASSES, Classification
from calmix._models.tasks.multilabel import MultiLabelTask
from calmix._models.tasks.regression import Regression
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn
from calmix._utils.validation import lookup

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": MultiLabelTask,
}

# A target with the consecutive values 0, 1, 2, ... (or 1, 2, ...) could be class ids or a count.
# With up to this many distinct values, the user is asked which. The limit rises to `MAX_CLASSES`
# (1,000) if the values are also repeated and about equally frequent, as class ids would be.
_MAX_AMBIGUOUS_VALUES = 100
# Values are about equally frequent if the std of their counts is at most this fraction of the mean.
_MAX_COUNT_VARIATION = 0.5


def choose_task(table: "Table", column: str, asked: str | None) -> Task:
    """Return the task that the user asked for, or else the one that the target's values show."""
    distinct = table.text(column).levels  # The distinct values as text, without missing ones.
    if len(distinct) < 2:
        content = f"only one class, {quote(distinct[0])}" if distinct else "no values"
        raise CalmixError(
            f"The target {quote(column)} has {content}. There must be at least two to tell apart."
        )
    kind = _infer_kind(table, column) if asked is None else asked
    return lookup("task", kind, TASKS).from_column(table, column)


def _infer_kind(table: "Table", column: str) -> str:
    """Return "classification" for text, two values or a few whole numbers; else "regression"."""
    numbers, is_text = table.parse(column)  # `numbers` is NaN for text and for missing values.
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    is_mostly_text = is_text.sum() > len(table) / 2
    if len(distinct) <= 2 or is_mostly_text:
        return Classification.kind
    are_whole_numbers = (distinct == np.floor(distinct)).all()
    if are_whole_numbers:
        if len(distinct) <= FEW_CLASSES:  # 20
            return Classification.kind
        _check_not_class_ids(column, distinct, counts)
    return Regression.kind


def _check_not_class_ids(column: str, distinct: Array, counts: Array) -> None:
    """Raise an error on strong signs that whole numbers are class ids, and warn on weaker ones.

    The extreme values of a real quantity, such as age, are rare. Class ids tend to be about equally
    frequent, or to count up from 0 or 1 with no gap. `counts` has the number of rows with each of
    the sorted `distinct` values.
    """
    are_consecutive = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    are_repeated = counts.mean() >= 2
    are_balanced = counts.std() <= _MAX_COUNT_VARIATION * counts.mean()
    max_ambiguous = MAX_CLASSES if are_repeated and are_balanced else _MAX_AMBIGUOUS_VALUES
    if are_consecutive and len(distinct) <= max_ambiguous:
        raise CalmixError(
            f"The target {quote(column)} has every whole number from {distinct[0]:.0f} to "
            f"{distinct[-1]:.0f}, which could be class ids or quantities. "
            f"Pass {option('task', 'classification')} or {option('task', 'regression')}."
        )
    if are_repeated and (are_consecutive or are_balanced):
        warn(
            f"The target {quote(column)} is read as a quantity, though its {len(distinct):,} "
            "whole numbers look like class ids. "
            f"If they are, pass {option('task', 'classification')}."
        )
