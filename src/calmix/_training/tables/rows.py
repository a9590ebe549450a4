"""From a table to encoded rows in folds. Nothing here imports torch, so bad input is refused at once."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, quote_all, suppress_warnings
from calmix._tables.columns import Category, Date, Number
from calmix._tables.leaks import warn_of_leaks
from calmix._tables.schema import Schema
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix._training.rows import Columns, Examples, Part, Rows, check_enough, divide, for_training, generator, task_of
from calmix._training.splits import folds

_FOLDS, _FEWER_FOLDS, _MANY_ROWS = 10, 5, 10_000  # each member learns from more of a small table, at little cost
_JUDGED_ROWS, _JUDGED_CELLS = 100_000, 5_000_000
_AVERAGED_CLASSES = 8
_SAMPLE_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class TableRows(Rows):
    schema: Schema
    numbers: Array  # the inputs that hold a number with more than two values
    folds: Array  # of each training row
    weights: Array | None
    places: Array  # each training row's position in the table
    judged: Array  # the training rows by which stopping, blending and calibration go, drawn by their weights

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def digests(self) -> tuple[str, str]:
        return _digest(*self.training, self.folds), _digest(*self.test or ())


def _digest(*arrays: Array) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def prepare(table: Table, columns: Columns, test: Table | None, seed: int) -> TableRows:
    name, rng = columns.target_in(table), generator(seed)
    unused = {name, *map(table.resolve, columns.drop)}
    categorical = {table.resolve(column) for column in columns.categorical}
    check_enough(len(table), table)
    target = Target.fit(table, name, columns.task)
    if test is not None and not target.classes:
        test = replace(test, styles={test.find(name) or name: table.style(name)})
    training, tested = divide(table, target, columns, rng, test)
    group_column, groups = columns.groups_in(tested)
    # The held-out rows all have values of this column that training lacks, so there is nothing to learn from it.
    tied = {table.resolve(columns.split_by): "it divides the rows"} if columns.split_by else {}
    names = [column for column in table.columns if column not in unused and column not in tied]
    rows = to_learn_from(training, names, target, categorical, rng)
    schema = replace(rows.schema, left_out=rows.schema.left_out | tied).remembering(
        table, [name] * (not target.classes)
    )
    with (
        suppress_warnings() if test is None else nullcontext()
    ):  # a held-out row unlike the others is no fault of the file
        x = schema.encode(table if test is None else schema.styled(test), tested.rows)
    sizes = f"{len(training.y):,} to train and calibrate on, in {rows.fold_count} folds; {len(tested.y):,} to test on"
    return replace(
        rows,
        schema=schema,
        test=Examples(x, tested.y),
        test_places={"line": tested.table.positions[tested.rows], "group": groups},
        test_blocks=tested.blocks(),
        group_column=group_column,
        facts={"Task": task_of(target), "Rows": sizes} | columns.split_fact() | _facts(schema),
    )


def to_learn_from(
    part: Part,
    names: Sequence[str],
    target: Target,
    categorical: Collection[str],
    rng: np.random.Generator,
    weights: Array | None = None,
) -> TableRows:
    """`weights` has one for each row of the table."""
    table, rows, y, ties = part = for_training(part, target, rng)
    fold = folds(y, bool(target.classes), _FOLDS if len(y) <= _MANY_ROWS else _FEWER_FOLDS, rng, ties)
    targets = _standardised(y, target)
    if not fold.any():
        raise CalmixError("The training rows all belong together, so none can be held out. Give more groups or times.")
    schema = Schema.fit(table, names, rows, targets, categorical)
    with suppress_warnings():
        x = schema.encode(table, rows)
    schema.cross_fit(x, table, rows, targets, fold)
    warn_of_leaks(schema, x, y, target.task)
    weights = None if weights is None or np.ptp(weights[rows]) == 0 else weights[rows] / weights[rows].max()
    count = min(len(y), _JUDGED_ROWS, _JUDGED_CELLS // len(target.classes or "."))
    return TableRows(
        source=table.source,
        na=table.options.na,
        target=target,
        training=Examples(x, y),
        test=None,
        test_places={},
        test_blocks=np.empty(0, int),
        group_column=None,
        facts={"Task": task_of(target), "Rows": f"{len(y):,}, in {fold.max() + 1} folds"} | _facts(schema),
        schema=schema,
        numbers=np.array([i for i in schema.numbers if len(np.unique(x[:_SAMPLE_ROWS, i])) > 2], np.int64),
        folds=fold,
        weights=weights,
        places=rows,
        judged=np.arange(count) if weights is None else _drawn(weights, count),
    )


def _standardised(y: Array, target: Target) -> Array:
    """What a category's levels are averaged over: the amount, or whether a row is in each of the commonest classes."""
    if target.classes:
        count = 1 if len(target.classes) == 2 else _AVERAGED_CLASSES
        common = np.argsort(-np.bincount(y.astype(int)), kind="stable")[:count]
        columns = (y[:, None] == common).astype(float)
    else:
        columns = y[:, None] / np.abs(y).max()
    return (columns - columns.mean(axis=0)) / columns.std(axis=0).clip(1e-12)


def _drawn(weights: Array, count: int) -> Array:
    """A systematic sample: each row is drawn as often as its weight asks, to within one."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) * weights.sum() / count)


def _facts(schema: Schema) -> dict[str, str]:
    facts = {}
    for title, kind in (("Numbers", Number), ("Dates", Date), ("Categories", Category)):
        if names := [column.name for column in schema.columns if type(column) is kind]:
            facts[title] = quote_all(names, 12)
    reasons: dict[str, list[str]] = {}
    for name, reason in schema.left_out.items():
        reasons.setdefault(reason, []).append(name)
    if reasons:
        facts["Left out"] = "; ".join(f"{quote_all(names)} ({reason})" for reason, names in reasons.items())
    return facts
