"""How new rows differ from the training rows, column by column."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from calmix._core.arrays import Array, chunks
from calmix._core.errors import quote, quote_all, warn
from calmix._core.files import Json, Tensors
from calmix._core.rows import FEWEST_POOLED
from calmix._inputs.tables.columns import Category, Date, Number, TargetEncoding, undo_soft_clip
from calmix._inputs.tables.schema import NOTABLE, Schema, Values
from calmix._io.tables.table import Table

_QUANTILES = np.linspace(0, 1, 21)
_FALSE_ALARMS = 0.01  # of batches like the training rows, shared among the columns and the tests
_SHIFT, _RISE, _OUTSIDE = 0.1, 0.05, 0.01  # the least shares of the rows that are worth naming
_FLAGGED_ROWS = 0.003  # of rows like the training rows, for lying outside a range
_LEAST_MARGIN, _MOST_MARGIN = 0.1, 10.0  # in widths of a column's range
_Difference: TypeAlias = tuple[str, str, float, str]  # the column, the kind, the share of the rows, and the words
_CAVEAT = "Calibration may not hold for them."
_KINDS = {
    "out_of_range": "outside the training range",
    "shifted": "shifted",
    "new_levels": "new levels",
    "newly_missing": "missing more often",
}


@dataclass(frozen=True)
class Profile:
    """What the training rows were like. `tensors` has `rows` and `margin`, and these for each column of a kind.

    Numbers and dates: `quantiles`, the shares `below` or at each, and the share `missing`. Categories, end to end: the
    `shares` of their features. Target encodings: the share of like rows that will have a level without an average
    or a feature, as `once`.
    """

    schema: Schema
    tensors: Tensors

    @classmethod
    def fit(cls, schema: Schema, table: Table, values: Values, rows: Array) -> Self:
        found: dict[str, Any] = {key: [] for key in ("quantiles", "below", "missing", "once")}
        gaps = np.zeros(len(rows))
        for (column, _), own in zip(schema.of_kind(Number), (one[rows] for one in values.numbers), strict=True):
            known = np.sort(own[~np.isnan(own)])
            found["quantiles"].append(edges := known[np.rint(_QUANTILES * (len(known) - 1)).astype(int)])
            found["below"].append(np.searchsorted(known, edges, "right") / len(known))
            found["missing"].append(1 - len(known) / len(rows))
            if not isinstance(column, Date):  # how far its two extreme rows lie outside the range of the others
                for at, others in ((np.nanargmin(own), known[1:]), (np.nanargmax(own), known[:-1])):
                    gaps[at] = max(gaps[at], _excess(own[at], others[0], others[-1]))
        for encoding, _ in schema.of_kind(TargetEncoding):  # a row is unknown if its level needed it to be kept
            cells = table.text(encoding.name)
            codes, category = (
                cells.codes[rows],
                next(one for one, _ in schema.of_kind(Category) if one.name == encoding.name),
            )
            lost = cells.among([*category.levels, *encoding.levels])[rows] < 0
            found["once"].append(np.mean((codes >= 0) & (lost | (np.bincount(codes + 1)[codes + 1] == FEWEST_POOLED))))
        found["shares"] = _Levels.of(schema).tally(values.levels[:, rows]) / len(rows)
        found["margin"] = np.clip(np.sort(gaps)[-max(1, int(_FLAGGED_ROWS * len(rows)))], _LEAST_MARGIN, _MOST_MARGIN)
        return cls(schema, {key: np.array(one, float) for key, one in (found | {"rows": len(rows)}).items()})

    def extremeness(self, features: Array) -> Array:
        """How far each encoded row's numbers lie outside their training ranges. Above 1, it is an outlier.

        Dates do not count, since every new row is later than the training rows.
        """
        places, low, high = self._ranges
        return _excess(undo_soft_clip(features[:, places]), low, high).max(axis=1, initial=0) / self.tensors["margin"]

    @cached_property
    def _ranges(self) -> tuple[Array, Array, Array]:
        """The numbers' features, and their ends as float32 leaves them."""
        ends = undo_soft_clip(self.schema.scaled(self._quantiles[:, [0, -1]]).astype(np.float32))
        kept = np.array([not isinstance(column, Date) for column, _ in self._numbers], bool)
        return np.array([span.start for _, span in self._numbers], int)[kept], ends[kept, 0], ends[kept, 1]

    @cached_property
    def _numbers(self) -> list[tuple[Number, slice]]:
        return self.schema.of_kind(Number)

    @cached_property
    def _quantiles(self) -> Array:
        return self.tensors["quantiles"].reshape(-1, len(_QUANTILES))

    @cached_property
    def _levels(self) -> "_Levels":
        return _Levels.of(self.schema)

    def compare(self, values: Values) -> list[Json]:
        """The clear differences. Each is also warned of."""
        differences = [
            *(self._of_numbers(values.numbers) if self._numbers else ()),
            *(self._of_categories(values) if self._levels.columns else ()),
        ]
        found: list[Json] = [
            {"column": name, "kind": kind, "share": float(share), "text": f"{quote(name)} {text}"}
            for name, kind, share, text in differences
        ]
        found.sort(key=lambda one: -one["share"])
        if 0 < len(found) <= 8:
            warn(f"These rows differ from the training rows: {'; '.join(one['text'] for one in found)}. {_CAVEAT}")
        elif found:
            named = {kind: [one["column"] for one in found if one["kind"] == kind] for kind in _KINDS}
            kinds = "; ".join(f"{quote_all(names)} ({_KINDS[kind]})" for kind, names in named.items() if names)
            warn(f"These rows differ from the training rows in {kinds}. {_CAVEAT}")
        return found

    def _of_numbers(self, values: Array) -> Iterator[_Difference]:
        """All columns are screened at once, so that a few rows take a few operations."""
        quantiles, usual, rows = self._quantiles, self.tensors["missing"], values.shape[1]
        known, trained = rows - np.isnan(values).sum(axis=1), (1 - usual) * self._rows
        suspect = ((values < quantiles[:, :1]) | (values > quantiles[:, -1:])).any(axis=1)
        moved = np.zeros((len(known), 1))
        if self._noise(rows, self._rows) < 1:
            below = sum((values[:, None, part] <= quantiles[..., None]).sum(axis=2) for part in chunks(values.T))
            moved = self.tensors["below"] - below / (count := np.maximum(known, 1))[:, None]
            moved *= np.abs(moved) > np.maximum(_SHIFT, self._noise(count, trained))[:, None]
        for at in (suspect | moved.any(axis=1) & (known > 0)).nonzero()[0]:
            column, own, (low, high) = self._numbers[at][0], values[at][~np.isnan(values[at])], quantiles[at, [0, -1]]
            outside = int(((excess := _excess(own, low, high)) > _LEAST_MARGIN).sum())
            # Of exchangeable rows, the k most extreme are all new ones with at most this chance, on either side.
            chance = 2 * (len(own) / (len(own) + trained[at])) ** outside
            far = excess.max() > 3 * max(float(self.tensors["margin"]), 0.5)
            if far or (chance < self._risk and outside >= _OUTSIDE * len(own)):
                ends, example = f"{_show(column, low)} to {_show(column, high)}", _show(column, own[excess.argmax()])
                text = f"is outside its range ({ends}) in {_rows(outside, len(own))}"
                yield column.name, "out_of_range", outside / len(own), f"{text}, as far as {example}"
            elif shift := max(moved[at], key=abs):
                medians = _show(column, np.median(own)), _show(column, quantiles[at, len(_QUANTILES) // 2])
                text = "has shifted {} (median {}, and {} in training)".format("up" if shift > 0 else "down", *medians)
                yield column.name, "shifted", abs(shift), text
        for at in self._rose(rows - known, rows, usual).nonzero()[0]:
            yield _missing(self._numbers[at][0].name, rows - known[at], rows, usual[at])

    def _of_categories(self, values: Values) -> Iterator[_Difference]:
        own, shares, rows = self._levels, self.tensors["shares"], values.levels.shape[1]
        counts = own.tally(values.levels)
        missing, new, expected = counts[own.last], counts[own.last - 1], shares[own.last - 1]
        # A level with an average is known.
        for (at, block), once in zip(own.averaged, self.tensors["once"], strict=True):
            unknown = (values.levels[at] == len(own.columns[at].levels)) & ~values.blocks[block].any(axis=1)
            new[at], expected[at] = unknown.sum(), once
        novel = differs = self._rose(new, rows, expected, own.complete)
        if self._noise(rows, self._rows) < 1:
            known, trained = np.maximum(rows - missing, 1), 1 - shares[own.last]
            now, before = counts / known[own.column], shares / trained[own.column]
            shifts = np.abs(now - before) * own.is_level
            least = np.maximum(_SHIFT, self._noise(known, trained * self._rows, own.tests))
            differs = novel | (np.maximum.reduceat(shifts, own.first) > least)
        for at in differs.nonzero()[0].tolist():
            column = own.columns[at]
            if novel[at]:
                text = f"has levels that training lacked in {_rows(new[at], rows)}"
                yield column.name, "new_levels", new[at] / rows, text
            else:
                most = int(np.where(own.column == at, shifts, -1).argmax())
                level = quote(column.levels[most - own.first[at]])
                text = f"is {level} in {now[most]:.0%}, and was in {before[most]:.0%}"
                yield column.name, "shifted", shifts[most], text
        for at in self._rose(missing, rows, shares[own.last]).nonzero()[0].tolist():
            yield _missing(own.columns[at].name, missing[at], rows, shares[own.last[at]])

    def _rose(self, marked: Array, rows: int, usual: Array, any_counts: Array | bool = True) -> Array:
        """Whether clearly more rows are marked than in training; or, if `any_counts`, a few where none were."""
        least = max(_RISE, self._noise(rows, self._rows))
        if not marked.any():
            return marked
        return np.where(any_counts & (usual == 0), marked >= NOTABLE * rows, marked > rows * (usual + least))

    def _noise(self, rows: Any, trained: Any, tests: Any = 1) -> Any:
        """How far chance could move a share, or a distribution function, between two samples (Hoeffding's bound)."""
        return (np.log(2 * tests / self._risk) / 2 * (1 / rows + 1 / trained)) ** 0.5

    @cached_property
    def _rows(self) -> float:
        return float(self.tensors["rows"])

    @cached_property
    def _risk(self) -> float:
        return _FALSE_ALARMS / (3 * len(self.schema.columns))


class _Levels(NamedTuple):
    """The categories' features, end to end. Each column has its levels, then all other levels, then missing."""

    columns: list[Category]
    first: Array  # for each column
    last: Array
    tests: Array
    complete: Array
    column: Array  # for each feature
    is_level: Array
    averaged: list[tuple[int, int]]  # a column, and its target encoding's position in the schema

    @classmethod
    def of(cls, schema: Schema) -> Self:
        columns = [column for column, _ in schema.of_kind(Category)]
        widths, names = np.array([one.width for one in columns], int), [one.name for one in columns]
        last, column = np.cumsum(widths) - 1, np.arange(len(columns)).repeat(widths)
        averaged = [
            (names.index(one.name), at) for at, one in enumerate(schema.columns) if isinstance(one, TargetEncoding)
        ]
        complete = np.array([one.complete for one in columns], bool)
        is_level = np.arange(len(column)) < last[column] - 1
        return cls(columns, last + 1 - widths, last, np.maximum(widths - 2, 1), complete, column, is_level, averaged)

    def tally(self, levels: Array) -> Array:
        return np.bincount((levels + self.first[:, None]).ravel(), minlength=len(self.column))


def _missing(name: str, count: int, rows: int, usual: float) -> _Difference:
    return name, "newly_missing", count / rows, f"is missing in {_rows(count, rows)}, and was in {usual:.0%}"


def _excess(values: Array, low: Array, high: Array) -> Array:
    """The distance outside a range, in its widths."""
    with np.errstate(over="ignore"):
        return np.maximum(low / 2 - values / 2, values / 2 - high / 2) / np.maximum(high / 2 - low / 2, 1e-300)


def _rows(count: int, rows: int) -> str:
    return f"{count:,} of {rows:,} rows" if rows > 1 else "this row"


def _show(column: Number, value: float) -> str:
    return str(np.datetime64(int(value), "s"))[:10] if isinstance(column, Date) else f"{value:,.6g}"
