"""From a table to training, validation and test rows. Nothing here imports torch, so bad input is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_count, counted, listed, quietly, shown, warn
from calmix._tables.leaks import warn_of_leaks
from calmix._tables.schema import Schema
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix._training.splits import split
from calmix.report._groups import check_groups

MIN_ROWS = 20


class Examples(NamedTuple):
    x: Array
    y: Array


@dataclass(frozen=True)
class Columns:
    """What the user said about the columns."""

    target: str | None
    task: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None


@dataclass(frozen=True)
class Rows:
    source: str
    na: tuple[str, ...]
    target: Target
    schema: Schema
    training: Examples
    validation: Examples
    test: Examples
    test_lines: Array
    group_column: str | None
    test_groups: Array | None

    def facts(self) -> dict[str, str]:
        """What was understood, for the terminal and the report."""
        classes, columns = self.target.classes, self.schema.columns
        task = f"{self.target.task} of {shown(self.target.name)}"
        sizes = (len(part.y) for part in (self.training, self.validation, self.test))
        facts = {
            "Task": task if classes is None else f"{task}, with {len(classes)} classes: {listed(classes)}",
            "Rows": "{:,} to train on, {:,} to stop and calibrate on, {:,} to test on".format(*sizes),
        }
        for title, kind in (("Numbers", "number"), ("Categories", "category")):
            if names := [column.name for column in columns if column.kind == kind]:
                facts[title] = listed(names, 12)
        reasons: dict[str, list[str]] = {}
        for name, reason in self.schema.left_out.items():
            reasons.setdefault(reason, []).append(name)
        if reasons:
            facts["Left out"] = "; ".join(f"{listed(names)} ({reason})" for reason, names in reasons.items())
        return facts


def prepare(table: Table, columns: Columns, test: Table | None, seed: int) -> Rows:
    check_count("--seed", seed, 0, 2**32 - 1)
    if columns.target is None:
        raise CalmixError(f"Name the column to predict with --target. {table.source} has {listed(table.columns, 30)}.")
    name = table.resolve(columns.target, "target column")
    dropped = {table.resolve(column) for column in columns.drop}
    if name in dropped:
        raise CalmixError(f"{shown(name)} is the target, so it cannot be dropped. It is never an input.")
    categorical = {table.resolve(column) for column in columns.categorical}
    _check_enough(len(table), table)
    target = Target.fit(table, name, columns.task)
    y = target.values(table)
    rest = _labelled(table, y, name)
    _check_enough(len(rest), table)

    rng = np.random.default_rng(seed)
    if test is None:
        rest, tested = split(rest, y[rest] if target.classes else None, rng)
        test, test_y, tested = table, y, np.sort(tested)
    else:
        test_y = target.values(test)
        tested = _labelled(test, test_y, name)
    trained, validated = split(rest, y[rest] if target.classes else None, rng)
    if not len(validated) or not len(tested):
        raise CalmixError(f"No class of {shown(name)} has rows to spare for testing. Give several rows of each.")
    if np.ptp(y[trained]) == 0:
        raise CalmixError(f"The target {shown(name)} has one value in all the training rows. Give more varied rows.")

    group_column = columns.group and test.resolve(columns.group, "group column")
    groups = test.text(group_column, missing=[""]).strings()[tested] if group_column else None
    if groups is not None:
        check_groups(groups)
    inputs = [column for column in table.columns if column != name and column not in dropped]
    schema = Schema.fit(table, inputs, trained, categorical)
    with quietly():  # a held-out row that is unlike the training rows is no fault of the file
        x = schema.encode(table)
    training = Examples(x[trained], y[trained])
    warn_of_leaks(schema, *training, target.task)
    return Rows(
        table.source,
        table.options.na,
        target,
        schema,
        training,
        Examples(x[validated], y[validated]),
        Examples((x if test is table else schema.encode(test))[tested], test_y[tested]),
        test.positions[tested],
        group_column,
        groups,
    )


def _labelled(table: Table, y: Array, name: str) -> Array:
    missing = np.isnan(y)
    if missing.all():
        raise CalmixError(f"The target {shown(name)} has no values in {table.source}. Fill it in.")
    if missing.any():
        warn(
            f"Left out {counted(int(missing.sum()), 'row')} with no value for {shown(name)}, "
            f"the first in {table.place(int(missing.argmax()))}."
        )
    return np.flatnonzero(~missing)


def _check_enough(rows: int, table: Table) -> None:
    if rows < MIN_ROWS:
        raise CalmixError(
            f"{table.source} has too few rows with a target: {rows}. Training, calibrating and testing take at "
            f"least {MIN_ROWS}, and a few hundred to be of use."
        )
