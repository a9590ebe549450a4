"""Dividing labelled rows into those to train on, to validate on and to test on. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_count, counted, listed, shown, warn
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix._training.splits import split
from calmix.report._groups import check_groups

MIN_ROWS = 20
_ENOUGH_VALIDATION_ROWS = 2000  # chance in fewer moves a fitted confidence by a point or more


class Examples(NamedTuple):
    x: Any  # encoded rows, or `Pictures`
    y: Array


class Part(NamedTuple):
    table: Table
    rows: Array
    y: Array


@dataclass(frozen=True)
class Columns:
    """What the user said about the columns."""

    target: str | None
    task: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None

    def target_in(self, table: Table) -> str:
        if self.target is None:
            raise CalmixError(
                f"Name the column to predict with --target. {table.source} has {listed(table.columns, 30)}."
            )
        name = table.resolve(self.target, "target column")
        if name in [table.resolve(column) for column in self.drop]:
            raise CalmixError(f"{shown(name)} is the target, so it cannot be dropped. It is never an input.")
        return name

    def groups_in(self, test: Part) -> tuple[str | None, Array | None]:
        if self.group is None:
            return None, None
        column = test.table.resolve(self.group, "group column")
        groups = test.table.text(column, missing=[""]).strings()[test.rows]
        check_groups(groups)
        return column, groups


@dataclass(frozen=True, kw_only=True)
class Rows:
    source: str
    na: tuple[str, ...]
    target: Target
    training: Examples  # in random order
    validation: Examples
    test: Examples
    test_places: dict[str, Any]  # the line, file or group of each test row
    group_column: str | None
    facts: dict[str, str]  # what was understood, for the terminal and the report

    @property
    def outputs(self) -> int:
        return len(self.target.classes) if self.target.classes else 2


def divide(
    table: Table, target: Target, seed: int, test: Table | None = None, validation: Table | None = None
) -> tuple[Part, Part, Part]:
    """A part that is not given comes out of `table`: a fifth to test on, and a fifth to a tenth of the rest."""
    check_count("--seed", seed, 0, 2**32 - 1)
    rest, rng = _labelled(table, target), np.random.default_rng(seed)
    held = [None if given is None else _labelled(given, target) for given in (test, validation)]
    check_enough(len(rest.rows) + (len(held[1].rows) if held[1] else 0), table)
    for position, part in enumerate(held):
        if part is None:
            share = float(np.clip(_ENOUGH_VALIDATION_ROWS / len(rest.rows), 0.1, 0.2)) if position else 0.2
            kept, taken = split(len(rest.rows), rest.y if target.classes else None, share, rng)
            if not len(taken):
                raise CalmixError(f"No class of {shown(target.name)} has rows to spare. Give several rows of each.")
            held[position], rest = _taken(rest, np.sort(taken)), _taken(rest, kept)
    if np.ptp(rest.y) == 0:
        raise CalmixError(f"The target {shown(target.name)} has one value in all the training rows. Give more rows.")
    assert held[0]
    assert held[1]
    return _taken(rest, rng.permutation(len(rest.rows))), held[1], held[0]


def facts_of(target: Target, parts: Sequence[Part], unit: str = "Rows") -> dict[str, str]:
    task = f"{target.task} of {shown(target.name)}"
    return {
        "Task": f"{task}, with {len(target.classes)} classes: {listed(target.classes, 10)}" if target.classes else task,
        unit: "{:,} to train on, {:,} to stop and calibrate on, {:,} to test on".format(*(len(p.y) for p in parts)),
    }


def check_enough(rows: int, table: Table) -> None:
    if rows < MIN_ROWS:
        raise CalmixError(
            f"{table.source} has too few rows with a target: {rows}. Training, calibrating and testing take at "
            f"least {MIN_ROWS}, and a few hundred to be of use."
        )


def _taken(part: Part, index: Array) -> Part:
    return Part(part.table, part.rows[index], part.y[index])


def _labelled(table: Table, target: Target) -> Part:
    y = target.values(table)
    missing = np.isnan(y)
    if missing.all():
        raise CalmixError(f"The target {shown(target.name)} has no values in {table.source}. Fill it in.")
    if missing.any():
        warn(
            f"Left out {counted(int(missing.sum()), 'row')} with no value for {shown(target.name)}, "
            f"the first in {table.place(int(missing.argmax()))}."
        )
    return Part(table, np.flatnonzero(~missing), y[~missing])
