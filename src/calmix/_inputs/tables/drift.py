"""How new rows differ from the training rows, column by column."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import quote, quote_all, warn
from calmix._folders import Json, Tensors
from calmix._tables.columns import Category, Date, Number, TargetEncoding, Text, undo_soft_clip
from calmix._tables.schema import Schema
from calmix._tables.table import Table

_QUANTILES = np.linspace(0, 1, 21)
_FALSE_ALARMS = 0.01  # of batches like the training rows, shared among the columns and the tests
_SHIFT, _RISE, _OUTSIDE = 0.1, 0.05, 0.01  # the least shares of the rows that are worth naming
_FLAGGED_ROWS = 0.003  # of rows like the training rows, for lying outside a range
_LEAST_MARGIN, _MOST_MARGIN = 0.1, 10.0  # in widths of a column's range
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
    `shares` of their features. Target encodings: the share of rows whose level was seen `once`.
    """

    schema: Schema
    tensors: Tensors

    @classmethod
    def fit(cls, schema: Schema, table: Table, rows: Array) -> Self:
        found: dict[str, list[Array | float]] = {key: [] for key in ("quantiles", "below", "missing", "shares", "once")}
        gaps = np.zeros(len(rows))
        for column in schema.columns:
            if isinstance(column, Text):
                continue
            if isinstance(column, TargetEncoding):
                counts = np.bincount(table.text(column.name).among(column.levels)[rows] + 1)
                found["once"].append(np.sum(counts[1:] == 1) / len(rows))
                continue
            values = column.read(table, column.name)[rows]
            if isinstance(column, Category):
                found["shares"].extend(_shares(values, column))
                continue
            known = np.sort(values[~np.isnan(values)])
            found["quantiles"].append(edges := known[np.rint(_QUANTILES * (len(known) - 1)).astype(int)])
            found["below"].append(np.searchsorted(known, edges, "right") / len(known))
            found["missing"].append(1 - len(known) / len(rows))
            if not isinstance(column, Date):  # how far its two extreme rows lie outside the range of the others
                for at, others in ((np.nanargmin(values), known[1:]), (np.nanargmax(values), known[:-1])):
                    gaps[at] = max(gaps[at], _excess(values[at], others[0], others[-1]))
        margin = np.clip(np.sort(gaps)[-max(1, int(_FLAGGED_ROWS * len(rows)))], _LEAST_MARGIN, _MOST_MARGIN)
        return cls(
            schema, {key: np.array(one, float) for key, one in (found | {"rows": len(rows), "margin": margin}).items()}
        )

    def extremeness(self, features: Array) -> Array:
        """How far each encoded row's numbers lie outside their training ranges. Above 1, it is an outlier.

        Dates do not count, since every new row is later than the training rows.
        """
        places, low, high = self._ranges
        return _excess(undo_soft_clip(features[:, places]), low, high).max(axis=1, initial=0) / self.tensors["margin"]

    @cached_property
    def _ranges(self) -> tuple[Array, Array, Array]:
        starts = np.cumsum([0, *(column.width for column in self.schema.columns)])
        numbers = [(at, one) for at, one in zip(starts, self.schema.columns, strict=False) if isinstance(one, Number)]
        places, ends = list[int](), np.empty((len(numbers), 2))
        for (at, column), quantiles in zip(numbers, self.tensors["quantiles"], strict=True):
            if not isinstance(column, Date):
                column.encode(quantiles[[0, -1]], encoded := np.zeros((2, column.width), np.float32))
                ends[len(places)] = undo_soft_clip(encoded[:, 0])
                places.append(at)
        return np.array(places, int), ends[: len(places), 0], ends[: len(places), 1]

    def plain_ranges(self) -> tuple[Array, Array]:
        """For each number and date, the ends between which a lone row is never called different."""
        low, high = self.tensors["quantiles"].reshape(-1, len(_QUANTILES)).T[[0, -1]]
        margin = 1.98 * _LEAST_MARGIN * (high / 2 - low / 2)
        return low - margin, high + margin

    def never_missing(self) -> set[str]:
        """Among the categories."""
        categories = [column for column in self.schema.columns if isinstance(column, Category)]
        ends = np.cumsum([column.width for column in categories], dtype=int)
        return {one.name for one, share in zip(categories, self.tensors["shares"][ends - 1], strict=True) if not share}

    def compare(self, columns: Sequence[Array]) -> list[Json]:
        """The clear differences, from each of the schema's columns as it was read. Each is also warned of."""
        found: list[Json] = [
            {"column": name, "kind": kind, "share": float(share), "text": f"{quote(name)} {text}"}
            for name, kind, share, text in self._differences(columns)
        ]
        found.sort(key=lambda one: -one["share"])
        if 0 < len(found) <= 8:
            warn(f"These rows differ from the training rows: {'; '.join(one['text'] for one in found)}. {_CAVEAT}")
        elif found:
            named = {kind: [one["column"] for one in found if one["kind"] == kind] for kind in _KINDS}
            kinds = "; ".join(f"{quote_all(names)} ({_KINDS[kind]})" for kind, names in named.items() if names)
            warn(f"These rows differ from the training rows in {kinds}. {_CAVEAT}")
        return found

    def _differences(self, columns: Sequence[Array]) -> Iterator[tuple[str, str, float, str]]:
        numbers = zip(*(self.tensors[key] for key in ("quantiles", "below", "missing")), strict=True)
        shares, once = self.tensors["shares"], iter(self.tensors["once"])
        pairs = list(zip(self.schema.columns, columns, strict=False))  # texts come last, and are not compared
        averaged = {column.name: values for column, values in pairs if isinstance(column, TargetEncoding)}
        for column, values in pairs:
            if isinstance(column, Number):
                quantiles, below, usual = next(numbers)
                missing = np.isnan(values)
                found = [*self._number(column, values[~missing], quantiles, below, usual)]
            elif isinstance(column, Category):
                own, shares = np.split(shares, [column.width])
                missing, usual, new = values < 0, own[-1], values == len(column.levels)
                if column.name in averaged:
                    new &= ~averaged[column.name].any(axis=1)
                expected = next(once) if column.name in averaged else own[-2]
                found = [*self._category(column, values, own, new, expected)]
            else:
                continue
            if self._rose(missing, usual):
                found.append(
                    ("newly_missing", missing.mean(), f"is missing in {_rows(missing)}, and was in {usual:.0%}")
                )
            yield from ((column.name, *one) for one in found)

    def _number(
        self, column: Number, values: Array, quantiles: Array, below: Array, missing: float
    ) -> Iterator[tuple[str, float, str]]:
        if not len(values):
            return
        excess, known = _excess(values, quantiles[0], quantiles[-1]), 1 - missing
        outside, trained = excess > _LEAST_MARGIN, known * self.tensors["rows"]
        # Of exchangeable rows, the k most extreme are all new ones with at most this chance, on either side.
        chance = 2 * (len(values) / (len(values) + trained)) ** np.sum(outside)
        far = excess.max() > 3 * max(float(self.tensors["margin"]), 0.5)
        if far or (chance < self._risk and outside.mean() >= _OUTSIDE):
            ends = " to ".join(_show(column, end) for end in quantiles[[0, -1]])
            example = _show(column, values[excess.argmax()])
            yield (
                "out_of_range",
                outside.mean(),
                f"is outside its range ({ends}) in {_rows(outside)}, as far as {example}",
            )
        elif (least := max(_SHIFT, self._noise(len(values), known))) < 1:
            moved = below - np.searchsorted(np.sort(values), quantiles, "right") / len(values)
            if abs(shift := moved[np.abs(moved).argmax()]) > least:
                medians = _show(column, np.median(values)), _show(column, quantiles[len(quantiles) // 2])
                text = "has shifted {} (median {}, and {} in training)".format("up" if shift > 0 else "down", *medians)
                yield "shifted", abs(shift), text

    def _category(
        self, column: Category, values: Array, shares: Array, new: Array, usual: float
    ) -> Iterator[tuple[str, float, str]]:
        if self._rose(new, usual, any_counts=column.complete):
            yield "new_levels", new.mean(), f"has levels that training lacked in {_rows(new)}"
            return
        known, trained = values[values >= 0], 1 - shares[-1]
        if len(known) and column.levels:
            now, before = _shares(known, column)[:-2], shares[:-2] / trained
            at = np.abs(now - before).argmax()
            if (shift := abs(now[at] - before[at])) > max(_SHIFT, self._noise(len(known), trained, len(now))):
                yield "shifted", shift, f"is {quote(column.levels[at])} in {now[at]:.0%}, and was in {before[at]:.0%}"

    def _rose(self, marked: Array, usual: float, any_counts: bool = True) -> bool:
        """Whether clearly more rows are marked than in training; or, if `any_counts`, any where none were."""
        if any_counts and not usual:
            return bool(marked.any())
        return bool(marked.mean() - usual > max(_RISE, self._noise(len(marked))))

    @property
    def _risk(self) -> float:
        return _FALSE_ALARMS / (3 * len(self.schema.columns))

    def _noise(self, rows: int, trained: float = 1.0, tests: int = 1) -> float:
        """How far chance could move a share, or a distribution function, between two samples (Hoeffding's bound)."""
        return math.sqrt(math.log(2 * tests / self._risk) / 2 * (1 / rows + 1 / (trained * self.tensors["rows"])))


def _shares(positions: Array, column: Category) -> Array:
    """Of its levels, of all other levels, and of missing values."""
    return np.bincount(positions % column.width, minlength=column.width) / len(positions)


def _excess(values: Array, low: Array, high: Array) -> Array:
    """The distance outside a range, in its widths."""
    with np.errstate(over="ignore"):
        return np.maximum(low / 2 - values / 2, values / 2 - high / 2) / np.maximum(high / 2 - low / 2, 1e-300)


def _rows(marked: Array) -> str:
    return f"{np.sum(marked):,} of {len(marked):,} rows" if len(marked) > 1 else "this row"


def _show(column: Number, value: float) -> str:
    return str(np.datetime64(int(value), "s"))[:10] if isinstance(column, Date) else f"{value:,.6g}"
