"""Deciding what each column is. The decisions are made on training rows and saved with the run."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, lookup, option, quote, quote_all, warn
from calmix._tables.columns import KINDS, Category, Column, Date, Embed, Number, TargetEncoding, Text
from calmix._tables.dates import Dates, UnclearDates, holds_dates
from calmix._tables.read import INDEX_COLUMN
from calmix._tables.suspects import check_markers, check_serial_dates
from calmix._tables.table import Table
from calmix._tables.text import warn_of_lookalikes

MAX_FEATURES = 25_000
_MAX_LEVELS, _MAX_AVERAGED_LEVELS = 100, 100_000
_MIN_LEVEL_ROWS, _COMMON_LEVEL_ROWS = 3, 50
_FREE_TEXT, _SENTENCE_WORDS = "free text", 3
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx)_*$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    left_out: dict[str, str]  # the reason for each
    styles: dict[str, str]  # as `Table.style` gave them

    @classmethod
    def fit(
        cls,
        table: Table,
        names: Sequence[str],
        training: Array,
        targets: Array,
        categorical: Collection[str] = (),
        texts: Sequence[Text] = (),
    ) -> Self:
        """Learn from the `training` rows and their standardised `targets`. Other rows only show how to read cells.

        The columns of `texts` are fitted already, and come last.
        """
        columns: list[Column] = []
        left_out = {}
        for name in sorted(
            {*names} - {text.name for text in texts}, key=lambda name: (name.casefold(), name)
        ):  # the file's order changes nothing
            if isinstance(fitted := _fit_column(table, name, training, targets, name in categorical), str):
                left_out[name] = fitted
            else:
                columns += fitted
        columns += texts
        schema = cls(columns, left_out, {}).remember_styles(table, [c.name for c in columns if c.kind == Number.kind])
        if free := [name for name, reason in left_out.items() if reason == _FREE_TEXT]:
            remedy = f"To learn from it, pass {option('text', free[0])}."
            if not columns:
                raise CalmixError(
                    f"{table.source} has no column to learn from but the free text {quote_all(free)}. {remedy}"
                )
            warn(f"The free text in {quote_all(free)} is left out. {remedy}")
        if not columns:
            reasons = "".join(f" {quote(name)} is {reason}." for name, reason in list(left_out.items())[:5])
            raise CalmixError(
                f"{table.source} has no column to learn from.{reasons} Add one, or check {option('sep')}."
            )
        if schema.width > MAX_FEATURES:
            raise CalmixError(
                f"The columns make {schema.width:,} features, and the limit is {MAX_FEATURES:,}. "
                f"Remove some with {option('drop')}."
            )
        return schema

    def remember_styles(self, table: Table, names: Sequence[str]) -> Self:
        """Note how these columns write their numbers."""
        return replace(self, styles=self.styles | {name: style for name in names if (style := table.style(name))})

    def with_styles(self, table: Table) -> Table:
        """The table, reading a number such as 1,234 as training did where nothing else decides it."""
        return replace(table, styles={table.find(name) or name: style for name, style in self.styles.items()})

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def blocks(self, features: Array) -> list[Array]:
        """Views of `features`, one for each column."""
        return np.split(features, np.cumsum([column.width for column in self.columns[:-1]], dtype=int), axis=1)

    @property
    def numbers(self) -> list[int]:
        """The features that hold amounts, and not a flag or a category's level."""
        places = self.blocks(np.arange(self.width)[None])
        return [
            int(place)
            for column, [block] in zip(self.columns, places, strict=True)
            if isinstance(column, Number)
            for place in (block[0], *block[1 + column.flag_missing :])
        ]

    def encode(self, table: Table, rows: Array) -> Array:
        """float32 (rows, width). Columns are found by name, so their order and any extra ones do not matter."""
        return self._encoded((values[rows] for values in self.read(table)), len(rows))

    def in_chunks(self, columns: Sequence[Array], rows: int) -> Iterator[Array]:
        """All that `read` gave, encoded a few rows at a time."""
        count = len(columns[0])
        for start in range(0, count, rows):
            yield self._encoded((values[start : start + rows] for values in columns), min(rows, count - start))

    def read(self, table: Table) -> Iterator[Array]:
        """Each column's values. A column is read whole, so that all its cells are read one way."""
        names = [table.resolve(column.name) for column in self.columns]
        return (column.read(table, name) for column, name in zip(self.columns, names, strict=True))

    def _encoded(self, columns: Iterable[Array], rows: int) -> Array:
        features = np.zeros((rows, self.width), np.float32)
        for column, values, block in zip(self.columns, columns, self.blocks(features), strict=True):
            column.encode(values, block)
        return features

    def cross_fit(self, features: Array, table: Table, training: Array, targets: Array, folds: Array) -> None:
        """Redo the training rows' averages without their own fold, so that no row's features hold its own target."""
        for column, block in zip(self.columns, self.blocks(features), strict=True):
            if isinstance(column, TargetEncoding):
                codes = table.text(column.name).among(column.levels)[training]
                for own in folds == np.unique(folds)[:, None]:
                    block[own] = TargetEncoding.of(codes[~own], targets[~own], len(column.levels))[codes[own]]

    def to_json(self) -> dict[str, Any]:
        columns = [
            {"kind": column.kind}
            | {one.name: getattr(column, one.name) for one in fields(column) if one.name != "embed"}
            for column in self.columns
        ]
        return {"columns": columns, "left_out": self.left_out, "styles": self.styles}

    @classmethod
    def from_json(cls, saved: dict[str, Any], embed: Embed | None = None) -> Self:
        columns = [column | ({"embed": embed} if column["kind"] == Text.kind else {}) for column in saved["columns"]]
        fitted = [lookup("kind of column", column.pop("kind"), KINDS)(**column) for column in columns]
        return cls(fitted, saved["left_out"], saved["styles"])


def is_identifier(table: Table, name: str) -> bool:
    """Whether the column gives each row its own name or number, and so tells apart even a row and its copy."""
    if len(table.columns[name][:1000].unique()) < min(1000, len(table)) or len(table.columns[name].unique()) < len(
        table
    ):
        return False
    try:
        values, words = table.parse(name)
    except CalmixError:  # codes that only look like numbers
        return True
    if words.any():
        return not holds_dates(table, name)
    return bool(
        (values == np.floor(values)).all()
        and (_ID_NAME.search(name) or name == INDEX_COLUMN or np.ptp(values) < len(table))
    )


def _fit_column(table: Table, name: str, training: Array, targets: Array, categorical: bool) -> list[Column] | str:
    """The column's encodings, or the reason to leave it out."""
    fitted = None
    if not categorical and _holds_numbers(table, name):
        fitted = _fit_number(table, name, training)
    elif not categorical and holds_dates(table, name):
        fitted = _fit_date(table, name, training)
    return fitted or _fit_category(table, name, training, targets)  # being filled in or not may still mean something


def _fit_number(table: Table, name: str, training: Array) -> list[Column] | str | None:
    whole = table.numbers(name, f" If the values are codes, pass {option('categorical', name)}.")
    values = whole[training]
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 2:
        return None
    if len(distinct) == len(values) and (distinct == np.floor(distinct)).all():
        if name == INDEX_COLUMN or _ID_NAME.search(name):
            return "an id"
        if distinct[-1] - distinct[0] < len(table):
            warn(f"Column {quote(name)} looks like a row number. If it is one, leave it out with {option('drop')}.")
    check_markers(name, whole)
    check_serial_dates(name, values)
    return [Number.fit(name, values)]


def _fit_date(table: Table, name: str, training: Array) -> list[Column] | str | None:
    try:
        dates = Dates.read(table, name)
    except UnclearDates as error:
        warn(f"{error} Until then it is left out.")
        return "dates in an unclear order"
    seconds = dates.checked(table, name)[training]
    return [Date.fit_dates(name, seconds, dates.order)] if len(np.unique(seconds[~np.isnan(seconds)])) > 1 else None


def _holds_numbers(table: Table, name: str) -> bool:
    """True also when a few words are among the numbers, so that reading the column names the first of them."""
    values, words = table.parse(name)
    numbers = values[~np.isnan(values)]
    if words.sum() <= max(1, 0.02 * len(numbers)):
        return len(numbers) >= words.sum()
    kinds_of_word = len(np.unique(table.text(name).codes[words]))
    if kinds_of_word <= 5 and len(np.unique(numbers)) > 20:
        return True
    if len(numbers) > words.sum():
        row = int(words.argmax())
        warn(
            f"Column {quote(name)} is mostly numbers, but is read as categories because of values such as "
            f"{quote(table.cell(name, row))} in {table.place(row)}. If those mean missing, pass them to {option('na')}."
        )
    return False


def _fit_category(table: Table, name: str, training: Array, targets: Array) -> list[Column] | str:
    coded = table.text(name)
    codes, levels = coded.codes[training], coded.levels
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    if not counts.any():
        return "empty"
    if counts.max() == len(codes):
        return "the same in every row"
    seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    frequent = seen[counts[seen] >= _MIN_LEVEL_ROWS]
    sentences = (
        np.mean([len(levels[code].split()) >= _SENTENCE_WORDS or len(levels[code]) > 40 for code in seen[:1000]]) > 0.5
    )
    if len(seen) > 10 and counts[frequent].sum() < 0.1 * counts.sum():
        return _FREE_TEXT if sentences else "an id or free text: the values hardly repeat"
    if sentences and len(seen) > max(10, counts.sum() / 4):
        warn(
            f"Column {quote(name)} looks like free text, and is read as categories. To learn from its words, pass "
            f"{option('text', name)}."
        )
    if len(seen) <= _MAX_LEVELS:
        warn_of_lookalikes(f"Column {quote(name)}", levels)
    if len(frequent) <= _MAX_LEVELS:
        return [Category(name, [levels[code] for code in sorted(frequent)], len(frequent) == len(seen))]
    # No level has both. Knowing the level and the other folds' average, a member could work out the held-out fold's.
    common = min(_MAX_LEVELS, int((counts >= _COMMON_LEVEL_ROWS).sum()))
    own, averaged = (
        [levels[code] for code in sorted(part)] for part in (seen[:common], seen[common:_MAX_AVERAGED_LEVELS])
    )
    return [Category(name, own, False), TargetEncoding.fit(name, averaged, coded.among(averaged)[training], targets)]
