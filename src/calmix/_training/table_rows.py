"""From a table to encoded rows. Nothing here imports torch, so bad input is refused at once."""

from dataclasses import dataclass

from calmix._errors import listed, quietly
from calmix._tables.leaks import warn_of_leaks
from calmix._tables.schema import Schema
from calmix._tables.table import Table
from calmix._tables.target import Target
from calmix._training.rows import Columns, Examples, Rows, check_enough, divide, facts_of


@dataclass(frozen=True, kw_only=True)
class TableRows(Rows):
    schema: Schema


def prepare(table: Table, columns: Columns, test: Table | None, seed: int) -> TableRows:
    name = columns.target_in(table)
    unused = {name, *map(table.resolve, columns.drop)}
    categorical = {table.resolve(column) for column in columns.categorical}
    check_enough(len(table), table)
    target = Target.fit(table, name, columns.task)
    training, validation, tested = parts = divide(table, target, seed, test)
    group_column, groups = columns.groups_in(tested)
    schema = Schema.fit(table, [column for column in table.columns if column not in unused], training.rows, categorical)
    with quietly():  # a held-out row that is unlike the training rows is no fault of the file
        x = schema.encode(table)
    examples = Examples(x[training.rows], training.y)
    warn_of_leaks(schema, *examples, target.task)
    return TableRows(
        source=table.source,
        na=table.options.na,
        target=target,
        schema=schema,
        training=examples,
        validation=Examples(x[validation.rows], validation.y),
        test=Examples((x if test is None else schema.encode(test))[tested.rows], tested.y),
        test_places={"line": tested.table.positions[tested.rows], "group": groups},
        group_column=group_column,
        facts=facts_of(target, parts) | _facts(schema),
    )


def _facts(schema: Schema) -> dict[str, str]:
    facts = {}
    for title, kind in (("Numbers", "number"), ("Categories", "category")):
        if names := [column.name for column in schema.columns if column.kind == kind]:
            facts[title] = listed(names, 12)
    reasons: dict[str, list[str]] = {}
    for name, reason in schema.left_out.items():
        reasons.setdefault(reason, []).append(name)
    if reasons:
        facts["Left out"] = "; ".join(f"{listed(names)} ({reason})" for reason, names in reasons.items())
    return facts
