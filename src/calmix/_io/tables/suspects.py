"""Cells that can be read, but are probably not data: markers of a missing value, totals, and dates as numbers."""

import re

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import CalmixError, option, plural, quote, warn
from calmix._core.text import to_text
from calmix._io.tables.table import Table

_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|average|mean)\b.{0,20}")
_DATE_NAME = re.compile(r"(?i:date|datum|fecha|_at$|(^|[\W_])(dob|dt)$)")
_SERIAL_DAYS = 10_000, 75_000  # from 1927 to 2105
_LAST_ROWS = 3


def _numbers(table: Table, name: str) -> Array:
    """NaN for what is not a number."""
    try:
        return table.parse(name)[0]
    except CalmixError:  # whoever uses the column as numbers says so
        return np.full(len(table), np.nan)


def check_target(table: Table, name: str) -> None:
    values = _numbers(table, name)
    check_markers(name, values)
    _check_totals(table, name, values)


def check_markers(name: str, values: Array) -> None:
    """Warn of a whole number at one end of a column that repeats, and stands far apart from all its other values."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > 2 else ():
        value, text = float(distinct[end]), to_text(float(distinct[end]))
        if not value or not value.is_integer() or counts[end] < 3:
            continue
        gap, span = abs(rest[end] / 2 - value / 2), rest[-1] / 2 - rest[0] / 2
        nines, lone_negative = re.fullmatch(r"-9+|9{2,}", text), value <= -9 and rest[0] >= 0
        far = gap > (1 if nines or len(rest) >= 20 else 10) * span or (len(rest) >= 20 and lone_negative)
        if far and (nines or value < 0 or counts[end] >= 0.05 * counts.sum()):
            rows = plural(int(np.sum(values == value)), "row")
            warn(
                f"Column {quote(name)} is {text} in {rows}, far from its other values ({rest[0]:g} to {rest[-1]:g}). "
                f"If that means missing, pass {option('na', text)}."
            )


def check_serial_dates(name: str, values: Array) -> None:
    if _DATE_NAME.search(name) and _SERIAL_DAYS[0] < np.nanmin(values) <= np.nanmax(values) < _SERIAL_DAYS[1]:
        warn(
            f"Column {quote(name)} looks like a spreadsheet's serial numbers for dates, and is read as plain numbers. "
            "Format it as dates, so that the weekday and the season count too."
        )


def _check_totals(table: Table, target: str, values: Array) -> None:
    """Warn of one of the last rows if a cell calls it a total, or its target is the sum of those above it."""
    for row in range(len(table) - 1, max(0, len(table) - _LAST_ROWS - 1), -1):
        if not table.cell(target, row).strip():
            continue  # it is left out anyway
        words = [name for name in table.columns if _TOTAL.fullmatch(table.cell(name, row).strip())]
        named = any(np.sum((codes := table.text(name).codes) == codes[row]) == 1 for name in words)
        with np.errstate(over="ignore"):
            above = values[:row][np.isfinite(values[:row])]
            summed = len(above) and values[row] > above.max() and np.isclose(values[row], above.sum(), rtol=1e-3)
        if named or summed:
            warn(f"The values in {table.place(row)} look like totals, and not like data. If so, remove that row.")
