"""Reading the columns that are not features: the target, and the rows' weights, clusters, times and groups."""

from collections.abc import Sequence

import numpy as np

from calmix._arrays import Array, as_weights
from calmix._errors import CalmixError, check_choice, option, quote, quote_all, warn
from calmix._rows import Groups
from calmix._tables.dates import Dates, holds_dates
from calmix._tables.suspects import check_target
from calmix._tables.table import Table
from calmix._tables.text import warn_of_lookalikes

MAX_CLASSES = 1000
_PLAINLY_CLASSES, _PLAINLY_NUMBERS = 20, 100  # distinct whole numbers
_RARE_CLASS_ROWS = 5


class UnknownLabel(CalmixError):
    def __str__(self) -> str:
        return f"{self.args[0]}. Correct or remove the row."


def infer_classes(table: Table, name: str, task: str | None) -> list[str] | None:
    """The classes of a target column; None for a regression."""
    if task is not None:
        check_choice("task", task, ("classification", "regression"))
    codes, classes = table.text(name)
    if len(classes) < 2:
        found = f"only one class, {quote(classes[0])}" if classes else "no values"
        raise CalmixError(f"The target {quote(name)} has {found}. There must be at least two to tell apart.")
    check_target(table, name)
    if (task or _infer_task(table, name)) == "regression":
        return None
    if len(classes) > MAX_CLASSES or len(classes) > max(_PLAINLY_CLASSES, (codes >= 0).sum() / 2):
        raise CalmixError(
            f"The target {quote(name)} has {len(classes):,} classes in {len(table):,} rows. The limit is "
            f"{MAX_CLASSES:,}, with two rows a class on average. Check {option('target')}, or use "
            f"{option('task', 'regression')}."
        )
    counts = np.bincount(codes[codes >= 0])
    if rare := [label for label, count in zip(classes, counts, strict=True) if count < _RARE_CLASS_ROWS]:
        first = table.place(int((codes == classes.index(rare[0])).argmax()))
        named = quote_all(rare, None)
        warn(f"Too few rows (under {_RARE_CLASS_ROWS}) to learn the class {named}, first seen in {first}.")
    warn_of_lookalikes(f"Column {quote(name)}", classes)
    return classes


def _infer_task(table: Table, name: str) -> str:
    values, words = table.parse(name)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    whole = (distinct == np.floor(distinct)).all()
    if len(distinct) <= 2 or words.sum() > len(table) / 2 or (whole and len(distinct) <= _PLAINLY_CLASSES):
        return "classification"
    if whole and len(distinct) <= _PLAINLY_NUMBERS and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all():
        raise CalmixError(
            f"The target {quote(name)} has every whole number from {distinct[0]:.0f} to {distinct[-1]:.0f}, which "
            f"could be class ids or amounts. Pass {option('task', 'classification')} or {option('task', 'regression')}."
        )
    if whole and _look_like_ids(distinct, counts):
        warn(
            f"The target {quote(name)} is taken as an amount, though its {len(distinct):,} whole numbers look like "
            f"class ids. If they are, pass {option('task', 'classification')}."
        )
    return "regression"


def _look_like_ids(distinct: Array, counts: Array) -> bool:
    """Amounts thin out toward their ends. Ids are about equally frequent, or count up from 0 or 1 with no gap."""
    counted = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return bool(counts.mean() >= 2 and (counted or counts.std() <= 0.5 * counts.mean()))


def read_class_ids(table: Table, column: str, classes: list[str]) -> Array:
    """-1 where the cell is missing."""
    ids = table.text(column).among(classes, unknown=-2)
    if (ids == -2).any():
        row = int((ids == -2).argmax())
        raise UnknownLabel(
            f"The label {quote(table.cell(column, row))} in {table.place(row)} is not one of the classes: "
            f"{quote_all(classes)}"
        )
    return ids


def read_weights(table: Table, name: str, needed: Array) -> Array | None:
    """A weight for every row, which is 0 outside the `needed` ones."""
    column = table.resolve(name, "weight column")
    values = table.numbers(column)
    _require_filled(table, column, np.isnan(values) & needed, "weight")
    with table.locate_errors():
        return as_weights(np.where(needed, values, 0), len(table), f"The weight {quote(column)}")


def read_clusters(table: Table, name: str, needed: Array, role: str) -> Array:
    column = table.resolve(name, "cluster column")
    codes = table.text(column).codes
    _require_filled(table, column, (codes < 0) & needed, role)
    return codes.clip(0)


def read_times(table: Table, name: str, needed: Array) -> Array:
    column = table.resolve(name, "time column")
    if holds_dates(table, column):
        values = Dates.read(table, column).checked(table, column)
    else:
        values = table.numbers(column, f" {option('time')} takes numbers, or dates such as 2024-03-31.")
    _require_filled(table, column, np.isnan(values) & needed, "time")
    return values


def read_groups(table: Table, names: Sequence[str]) -> Groups | None:
    columns = {}
    for column in (table.resolve(name, "group column") for name in names):
        codes, levels = table.text(column, missing=[""])
        columns[column] = codes % (len(levels) + 1), [*levels, ""]  # rows with no value are a group too
    return Groups(columns) if columns else None


def _require_filled(table: Table, column: str, empty: Array, role: str) -> None:
    if empty.any():
        place = table.place(int(empty.argmax()))
        raise CalmixError(f"Column {quote(column)} is empty in {place}, and {option(role)} needs it. Fill it in.")
