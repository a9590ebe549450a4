"""The column to predict: which task it sets, and its values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_choice, quote, quote_all, warn
from calmix._tables.table import Table
from calmix._tables.text import warn_of_lookalikes

TASKS = ("classification", "regression")
MAX_CLASSES = 1000
_PLAINLY_CLASSES, _PLAINLY_NUMBERS = 20, 100  # distinct whole numbers
_RARE_CLASS_ROWS = 5


class UnknownLabel(CalmixError):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem}. Correct or remove the row."


@dataclass(frozen=True)
class Target:
    name: str
    classes: list[str] | None  # None for regression

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    @classmethod
    def fit(cls, table: Table, name: str, task: str | None) -> Self:
        if task is not None:
            check_choice("task", task, TASKS)
        codes, classes = table.text(name)
        if len(classes) < 2:
            found = f"only one class, {quote(classes[0])}" if classes else "no values"
            raise CalmixError(f"The target {quote(name)} has {found}. There must be at least two to tell apart.")
        if (task or _infer_task(table, name)) == "regression":
            return cls(name, None)
        if len(classes) > MAX_CLASSES or len(classes) > max(_PLAINLY_CLASSES, (codes >= 0).sum() / 2):
            raise CalmixError(
                f"The target {quote(name)} has {len(classes):,} classes in {len(table):,} rows. The limit is "
                f"{MAX_CLASSES:,}, with two rows a class on average. Check --target, or use --task regression."
            )
        counts = np.bincount(codes[codes >= 0])
        if rare := [label for label, count in zip(classes, counts, strict=True) if count < _RARE_CLASS_ROWS]:
            first = int((codes == classes.index(rare[0])).argmax())
            warn(
                f"Too few rows (under {_RARE_CLASS_ROWS}) to learn the class {quote_all(rare)}, "
                f"first seen in {table.place(first)}."
            )
        warn_of_lookalikes(f"Column {quote(name)}", classes)
        return cls(name, classes)

    def values(self, table: Table) -> Array:
        """float64: the number, or the class's position; NaN where the cell is missing."""
        column = table.resolve(self.name, "target column")
        if self.classes is None:
            return table.numbers(column, " If the values are classes, pass --task classification.")
        ids = table.text(column).among(self.classes, unknown=-2)
        if (ids == -2).any():
            row = int((ids == -2).argmax())
            raise UnknownLabel(
                f"The label {table.cell(column, row)} in {table.place(row)} is not one of the classes: "
                f"{quote_all(self.classes)}"
            )
        return np.where(ids < 0, np.nan, ids)


def _infer_task(table: Table, name: str) -> str:
    values, words = table.parse(name)
    distinct = np.unique(values[~np.isnan(values)])
    whole = (distinct == np.floor(distinct)).all()
    if len(distinct) <= 2 or words.sum() > len(table) / 2 or (whole and len(distinct) <= _PLAINLY_CLASSES):
        return "classification"
    if whole and len(distinct) <= _PLAINLY_NUMBERS and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all():
        raise CalmixError(
            f"The target {quote(name)} has every whole number from {distinct[0]:.0f} to {distinct[-1]:.0f}, which "
            "could be class ids or amounts. Pass --task classification or --task regression."
        )
    return "regression"
