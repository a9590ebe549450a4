"""Leaving out the rows that sum up other rows, as a spreadsheet has at its foot or after a group.

Training and audits would take such a row for one huge example, so they call `without_totals` on
the table that they have read. A row is a total in either of two cases:

- It is *titled*, with a cell such as "Total" or "Average", and its numbers bear that out. The title
  alone is not enough, since Total is also a firm and Average a rating.
- It is the first or the last row, and its *target*, the value to be predicted, is the sum of all
  other targets.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import is_numeric, is_text, matches
from calmix._io.tables.numbers import plain_numbers
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural
from calmix._utils.notes import warn_of_exclusion

_TOTAL_WORD = (
    r"(grand|sub|sous|zwischen)?[ -]?"
    r"(totals?|totale|totaal|sums?|summe|somme|suma|soma|gesamt\w*|average|avg|mean)"
)
# A title has such a word and a short text around it, as in "North total", or is the word for total
# in Chinese, Japanese or Russian.
_TITLE = rf"(?i)^\s*((.{{1,40}} )?{_TOTAL_WORD}\b.{{0,30}}|合计|总计|合計|итого|всего)\s*$"

# A shorter table is left as it is.
_MIN_ROWS = 10
# With fewer known targets, one could be the sum of the others by chance.
_MIN_KNOWN_TARGETS = 10
# The ends of a table are its first row, and this many last rows.
_FOOT_ROWS = 3
# The relative error that rounding may leave in a sum.
_SUM_TOLERANCE = 1e-3
# The relative error that rounding may leave in a mean.
_MEAN_TOLERANCE = 1e-2
# A titled row's number counts as a total if it exceeds this many times every other in its column.
_TITLED_SIZE_RATIO = 3
# An untitled row's target must be this many times any other, besides being their sum.
_UNTITLED_SIZE_RATIO = 1.5
# A column counts as complete if more than this fraction of its rows have a number.
_COMPLETE_FRACTION = 0.9


def without_totals(table: Table, target: str | None = None) -> Table:
    """Return the table without its rows of totals, and warn if it had any.

    `target` is the name of the column to be predicted, if there is one.
    """
    if len(table) < _MIN_ROWS:
        return table
    is_total = _is_titled_total(table)
    if target is not None:
        remaining_targets = np.where(is_total, np.nan, _numbers(table, target))
        is_total |= _is_untitled_total(remaining_targets)
    if not is_total.any():
        return table
    warn_of_exclusion(
        f"Left out {plural(int(is_total.sum()), 'row')} of totals, the first in "
        f"{table.place(int(is_total.argmax()))}."
    )
    return table[np.flatnonzero(~is_total)]


def _is_titled_total(table: Table) -> Array:
    """Flag the rows that some column calls a total, and whose numbers agree."""
    end_rows = np.array([0, *range(len(table) - _FOOT_ROWS, len(table))])
    titled_by_column = [
        _titled_rows(cells, end_rows, is_first_column=position == 0)
        for position, cells in enumerate(table.columns.values())
        if is_text(cells)
    ]
    is_total = np.zeros(len(table), bool)
    if any(map(len, titled_by_column)):
        values = np.column_stack([_numbers(table, name) for name in table.columns])
        with np.errstate(all="ignore"):
            for titled in filter(len, titled_by_column):
                is_at_end = np.isin(titled, end_rows)
                is_total[_confirmed_rows(values, titled, is_at_end)] = True
    return is_total


def _titled_rows(cells: pa.ChunkedArray, end_rows: Array, is_first_column: bool) -> Array:
    """Return the rows whose cell in this column is a title such as "Total"."""
    # The second cell shows whether the column holds numbers. The first could be a total's title.
    holds_numbers = plain_numbers(cells[1:2]) is not None
    if holds_numbers and not is_first_column:
        # Titles are rare in such a column, so to save time only the table's ends are searched.
        end_cells = pa.array([cells[int(row)].as_py() for row in end_rows], cells.type)
        return end_rows[matches(end_cells, _TITLE)]
    # A first column often holds whole numbers, which are far quicker to recognise than titles.
    may_be_title = pc.invert(pc.ascii_is_decimal(cells)).fill_null(False)
    rows = np.flatnonzero(may_be_title)[matches(cells.filter(may_be_title), _TITLE)]
    # A total sums at least two rows, so a title in over a third of the rows is an ordinary value.
    is_too_common = 3 * len(rows) > len(cells) + 1
    return rows[:0] if is_too_common else rows


def _numbers(table: Table, name: str) -> Array:
    """Return the column's numbers, with NaN for everything else."""
    cells = table.columns[name]
    if is_text(cells) or is_numeric(cells):
        with suppress(CalmixError):  # It is raised again if the column is used as numbers.
            values, _ = table.parse(name)
            return values
    return np.full(len(table), np.nan)


@dataclass(frozen=True)
class _Sums:
    """The sums of each column that a titled row may hold. No titled row counts towards them.

    Attributes:
        of_all_rows: The sums of the whole table, (columns,).
        above: For each titled row, the sums back to the titled row before it, (titled, columns).
        below: For each titled row, the sums on to the titled row after it, (titled, columns).
    """

    of_all_rows: Array
    above: Array
    below: Array

    @classmethod
    def around(cls, titled: Array, others: Array) -> Self:
        """Sum `others`, the table's numbers with NaN in the rows whose indices `titled` lists."""
        n_rows, n_columns = others.shape
        sums_before_row = np.vstack([np.zeros(n_columns), np.nancumsum(others, axis=0)])
        section_bounds = [0, *titled, n_rows]
        section_sums = np.diff(sums_before_row[section_bounds], axis=0)
        return cls(sums_before_row[n_rows], above=section_sums[:-1], below=section_sums[1:])


def _confirmed_rows(values: Array, titled: Array, is_at_end: Array) -> Array:
    """Return those of the titled rows whose numbers show that they are totals.

    Args:
        values: All the table's numbers, (rows, columns), with NaN for any other cell.
        titled: The rows that one column calls a total, in ascending order.
        is_at_end: Whether each of those is at an end of the table.
    """
    candidates = values[titled]
    others = values.copy()
    others[titled] = np.nan
    sums = _Sums.around(titled, others)

    def equals(expected: Array) -> Array:
        """Flag the titled rows in which at least half of the numbers equal these sums."""
        is_equal = np.isclose(candidates, expected, rtol=_SUM_TOLERANCE, atol=0)
        return _most_numbers_fit(is_equal, candidates)

    is_grand_total = equals(sums.of_all_rows)
    if is_at_end.all():  # Weaker signs than a sum count only if no title is inside the table.
        is_grand_total |= _is_other_summary(candidates, others, sums.of_all_rows)
    is_total = is_grand_total | equals(sums.above) | equals(sums.below)
    # If most titled rows are not totals, the few that fit may do so by chance. Then only a grand
    # total at an end of the table is believed.
    if is_total.mean() < 0.5:
        return titled[is_grand_total & is_at_end]
    return titled[is_total]


def _is_other_summary(candidates: Array, others: Array, column_sums: Array) -> Array:
    """Flag the titled rows that hold the columns' means, huge values, or mostly blanks.

    Huge values are left by a total that was computed before some rows were filtered out.

    Args:
        candidates: The numbers in the titled rows.
        others: All the table's numbers, with NaN in the titled rows.
        column_sums: The sum of each column of `others`.
    """
    n_known = np.isfinite(others).sum(axis=0)
    is_mean = np.isclose(candidates, column_sums / n_known, rtol=_MEAN_TOLERANCE, atol=0)
    holds_means = _most_numbers_fit(is_mean, candidates, min_count=2)

    largest_others = np.fmax.reduce(np.abs(others))  # Each column's maximum, ignoring NaN.
    is_huge = np.abs(candidates) > _TITLED_SIZE_RATIO * largest_others
    holds_huge_values = _most_numbers_fit(is_huge, candidates)

    # A row of totals often sums one or two columns, and is blank where ordinary rows have numbers.
    is_complete_column = n_known > _COMPLETE_FRACTION * len(others)
    n_blank = np.isnan(candidates[:, is_complete_column]).sum(axis=1)
    n_numbers = _is_informative(candidates).sum(axis=1)
    is_mostly_blank = (n_blank > 0) & (n_blank >= n_numbers)
    return holds_means | holds_huge_values | is_mostly_blank


def _most_numbers_fit(fits: Array, candidates: Array, min_count: int = 1) -> Array:
    """Flag the rows in which at least half of the nonzero numbers fit, and at least `min_count`."""
    is_informative = _is_informative(candidates)
    n_fitting = (fits & is_informative).sum(axis=1)
    return n_fitting >= np.maximum(is_informative.sum(axis=1) / 2, min_count)


def _is_informative(values: Array) -> Array:
    """Flag the numbers other than 0. In a column of zeros, every row would equal the sum."""
    return np.isfinite(values) & (values != 0)


def _is_untitled_total(targets: Array) -> Array:
    """Flag the first and the last known target, if it is the sum of all the others."""
    is_total = np.zeros(len(targets), bool)
    known_rows = np.flatnonzero(np.isfinite(targets))
    if len(known_rows) < _MIN_KNOWN_TARGETS:
        return is_total
    for row in known_rows[[0, -1]]:
        others = targets[known_rows[known_rows != row]]
        with np.errstate(all="ignore"):
            stands_out = abs(targets[row]) > _UNTITLED_SIZE_RATIO * np.abs(others).max()
            is_sum = np.isclose(targets[row], others.sum(), rtol=_SUM_TOLERANCE, atol=0)
        is_total[row] = stands_out and is_sum
    return is_total
