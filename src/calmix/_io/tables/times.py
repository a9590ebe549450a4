"""Parsing the time column, by which `calmix monitor` and `calmix train` put rows in order.

The column holds dates, or any numbers that increase over time. A date that only stands for an
unknown time, such as 9999-12-31, is called a *placeholder*, and raises an error.

A date without separators, such as 01022025, is returned as a plain number. Only the whole column
shows whether such numbers are dates, and the module `digit_dates` decides that later.
"""

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._io.tables.dates import Dates, holds_dates, is_date_text, iso_seconds
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote

# Databases write a date such as 0001-01-01, 2999-12-31 or 9999-12-31 where the real one is unknown.
# Any date outside this range is a placeholder. The range is wide, because anonymised records are
# often shifted by a century or two.
_EARLIEST = np.datetime64("1001-01-01", "s").astype(float)
_LATEST = np.datetime64("2500-01-01", "s").astype(float)
# The zeros and limits of SQL Server, Excel, SAS, Unix and pandas, and other common placeholders.
# Each could also be a real date, so it is refused only if it lies far from all the other times.
_PLACEHOLDER_DAYS = np.array(
    [
        *("1677-09-21", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01"),
        *("1960-01-01", "1969-12-31", "1970-01-01", "2099-01-01", "2099-12-31", "2262-04-11"),
    ],
    "datetime64[D]",
).astype(float)
_SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY
# Such a day is far from the other times if none is within this many seconds of it.
_MIN_PLACEHOLDER_GAP = 25 * _SECONDS_PER_YEAR


def parse_times(table: Table, column: str, needed: Array, fast: bool) -> tuple[Array, bool]:
    """Return the times, with NaN for an empty cell, and whether they are seconds since 1970.

    Args:
        table: The table.
        column: The column's name, as the table spells it.
        needed: Whether each row will be used. Only those rows are checked for placeholders.
        fast: Whether to try Arrow's parser of ISO 8601 first. It is much faster, but may round a
            fraction of a second differently, so training, which must be repeatable, avoids it.
    """
    seconds = iso_seconds(table, column) if fast else None
    if seconds is None:
        if not holds_dates(table, column):
            return _read_numbers(table, column), False
        seconds = Dates.read(table, column).checked(table, column)
    _refuse_placeholders(table, column, np.where(needed, seconds, np.nan))
    return seconds, True


def _read_numbers(table: Table, column: str) -> Array:
    """Return a column that is not dates as numbers, or raise an error that names a cell."""
    remedy = f"{option('time')} takes numbers, or dates such as 2024-03-31."
    values, is_text = table.parse(column)  # A missing cell is NaN, but does not count as text.
    is_number = np.isfinite(values)
    if is_text.sum() > is_number.sum():
        # The column is mostly text, and may be dates with too many bad cells to count as dates.
        # The error should name a bad cell, and not a valid date.
        rows = np.flatnonzero(is_text | is_number).tolist()
        not_dates = (row for row in rows if not is_date_text(table.cell(column, row).strip()))
        row = next(not_dates, rows[0])
        raise CalmixError(
            f"Column {quote(column)} has {quote(table.cell(column, row))} in {table.place(row)}, "
            f"which cannot be read as a time. {remedy}"
        )
    if is_text.any() or np.isinf(values).any():
        # The column is mostly numbers. `Table.numbers` raises the usual error for the bad cell.
        return table.numbers(column, remedy=f" {remedy}")
    return values


def _refuse_placeholders(table: Table, column: str, seconds: Array) -> None:
    """Raise an error if the earliest or the latest date only stands for an unknown one."""
    if np.isnan(seconds).all():
        return
    for row in (int(np.nanargmin(seconds)), int(np.nanargmax(seconds))):
        if _is_placeholder(seconds[row], seconds):
            day = np.datetime64(int(seconds[row] // SECONDS_PER_DAY), "D")
            raise CalmixError(
                f"Column {quote(column)} has the date {day} in {table.place(row)}, which looks "
                "like a placeholder for an unknown time. Correct the cell, or remove the row."
            )


def _is_placeholder(time: float, all_times: Array) -> bool:
    """Return whether a time is out of range, or is on a placeholder day far from other times."""
    if not _EARLIEST <= time < _LATEST:
        return True
    if time // SECONDS_PER_DAY not in _PLACEHOLDER_DAYS:
        return False
    distances = np.abs(all_times - time)
    # A column may mix placeholders such as 1899-12-30 and 1900-01-01. Neither is evidence that the
    # other is a real date.
    is_on_placeholder_day = np.isin(all_times // SECONDS_PER_DAY, _PLACEHOLDER_DAYS)
    is_nearby_placeholder = is_on_placeholder_day & (distances <= _SECONDS_PER_YEAR)
    to_other_days = distances[(distances >= SECONDS_PER_DAY) & ~is_nearby_placeholder]
    return bool(len(to_other_days) and to_other_days.min() > _MIN_PLACEHOLDER_GAP)
