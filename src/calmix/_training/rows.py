"""Dividing labelled rows into those to train on, to validate on and to test on. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_count, plural, quote, quote_all, warn
from calmix._tables.dates import Dates, holds_dates
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix._training.splits import Ties, blocks, split
from calmix.report._groups import check_groups

MIN_ROWS = 20
MAX_EPOCHS = 100_000


class Examples(NamedTuple):
    x: Any  # encoded rows, or `Images`
    y: Array


class Part(NamedTuple):
    table: Table
    rows: Array
    y: Array
    ties: Ties | None = None

    def taken(self, index: Array) -> "Part":
        return Part(self.table, self.rows[index], self.y[index], self.ties and self.ties.of(index))

    def blocks(self) -> Array:
        return blocks(self.rows, self.ties)


@dataclass(frozen=True)
class Columns:
    """What the user said about the columns."""

    target: str | None = None
    task: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None
    split_by: str | None = None
    time: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in (self.target, self.group, self.split_by, self.time, *self.drop) if name]

    def target_in(self, table: Table) -> str:
        if self.target is None:
            raise CalmixError(
                f"Name the column to predict with --target. {table.source} has {quote_all(table.columns, 30)}."
            )
        name = table.resolve(self.target, "target column")
        if name in [table.resolve(column) for column in self.drop]:
            raise CalmixError(f"{quote(name)} is the target, so it cannot be dropped. It is never an input.")
        return name

    def groups_in(self, test: Part) -> tuple[str | None, Array | None]:
        if self.group is None:
            return None, None
        column = test.table.resolve(self.group, "group column")
        groups = test.table.text(column, missing=[""]).strings()[test.rows]
        check_groups(groups)
        return column, groups

    def ties_in(self, table: Table, rows: Array) -> Ties | None:
        if self.split_by is not None and self.time is not None:
            raise CalmixError("--split-by and --time ask for different splits. Keep the one that matches later use.")
        flag, named = ("--split-by", self.split_by) if self.time is None else ("--time", self.time)
        if named is None:
            return None
        name = table.resolve(named, f"{flag} column")
        values = (_identities(table, name) if self.time is None else _times(table, name))[rows]
        if np.isnan(values).any():
            place = table.place(rows[np.isnan(values).argmax()])
            raise CalmixError(f"Column {quote(name)} is empty in {place}, and {flag} needs it. Fill it in.")
        ties = Ties(values, in_time=self.time is not None).of(np.arange(len(rows)))
        if ties.codes.max() < 2:
            raise CalmixError(
                f"{flag} needs at least three different values, to train, to validate and to test on, and "
                f"{quote(name)} has {ties.codes.max() + 1}. Name another column."
            )
        return ties

    def split_fact(self) -> dict[str, str]:
        if self.time is not None:
            return {"Split": f"in order of {quote(self.time)}, holding out the latest rows"}
        return {} if self.split_by is None else {"Split": f"rows with the same {quote(self.split_by)} stay together"}


def _identities(table: Table, name: str) -> Array:
    codes = table.text(name).codes
    return np.where(codes < 0, np.nan, codes)


def _times(table: Table, name: str) -> Array:
    if holds_dates(table, name):
        return Dates.read(table, name).checked(table, name)
    return table.numbers(name, " --time takes numbers, or dates such as 2024-03-31.")


@dataclass(frozen=True, kw_only=True)
class Rows:
    source: str
    na: tuple[str, ...]
    target: Target
    training: Examples  # in random order
    test: Examples | None  # an estimator leaves testing to its user
    test_places: dict[str, Any]  # the line, file or group of each test row
    test_blocks: Array  # by which a comparison measures the luck of the draw
    group_column: str | None
    facts: dict[str, str]  # what was understood, for the terminal and the report

    @property
    def outputs(self) -> int:
        return len(self.target.classes) if self.target.classes else 2

    def digests(self) -> tuple[str, str]:
        """Of all that is learned from, and of the test rows."""
        raise NotImplementedError


def divide(
    table: Table,
    target: Target,
    columns: Columns,
    rng: np.random.Generator,
    test: Table | None = None,
    validation: Table | None = None,
) -> tuple[Part, Part]:
    """The rows to learn from, and those to test on: a fifth of `table`, unless others are given."""
    rest = labelled(table, target, columns)
    tested = None if test is None else labelled(test, target)
    check_enough(len(rest.rows) + len(validation or ()), table)
    return set_aside(rest, 0.2, target, rng) if tested is None else (rest, tested)


def set_aside(part: Part, share: float, target: Target, rng: np.random.Generator) -> tuple[Part, Part]:
    kept, taken = split(len(part.rows), part.y if target.classes else None, share, rng, part.ties)
    if not len(taken):
        raise CalmixError(f"No class of {quote(target.name)} has rows to spare. Give several rows of each.")
    return part.taken(kept), part.taken(np.sort(taken))


def for_training(part: Part, target: Target, rng: np.random.Generator) -> Part:
    """Checked, and in random order."""
    if len(part.y) < 2 or np.ptp(part.y) == 0:
        raise CalmixError(f"The target {quote(target.name)} has one value in all the training rows. Give more rows.")
    if part.ties and target.classes and len(absent := np.setdiff1d(range(len(target.classes)), part.y)):
        warn(
            f"The split leaves no row of the class {quote_all(target.classes[number] for number in absent)} to train on."
        )
    return part.taken(rng.permutation(len(part.rows)))


def generator(seed: int) -> np.random.Generator:
    check_count("--seed", seed, 0, 2**32 - 1)
    return np.random.default_rng(seed)


def task_of(target: Target) -> str:
    task = f"{target.task} of {quote(target.name)}"
    return f"{task}, with {len(target.classes)} classes: {quote_all(target.classes, 10)}" if target.classes else task


def check_enough(rows: int, table: Table) -> None:
    if rows < MIN_ROWS:
        raise CalmixError(
            f"{table.source} has too few rows with a target: {rows}. Training, calibrating and testing take at "
            f"least {MIN_ROWS}, and a few hundred to be of use."
        )


def labelled(table: Table, target: Target, columns: Columns | None = None) -> Part:
    y = target.values(table)
    missing = np.isnan(y)
    if missing.all():
        raise CalmixError(f"The target {quote(target.name)} has no values in {table.source}. Fill it in.")
    if missing.any():
        warn(
            f"Left out {plural(int(missing.sum()), 'row')} with no value for {quote(target.name)}, "
            f"the first in {table.place(int(missing.argmax()))}."
        )
    rows = np.flatnonzero(~missing)
    return Part(table, rows, y[rows], columns.ties_in(table, rows) if columns else None)
