"""Dividing a log of predictions into periods, for the table in the monitor's report.

A log has a time for each row, in ascending order. In a dated log, the times are seconds since 1970,
and the periods are days, weeks, months, quarters or years. Otherwise the times are plain numbers,
such as batch numbers, and each distinct number is a period, unless there are too many.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._data.log import Log
from calmix._io.tables.digit_dates import read_digit_dates
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option

# More periods than this raise an error, since the report has a line for each.
MAX_PERIODS = 5000

# The period "auto" aims at no more periods than this. For a dated log, it chooses the shortest
# calendar period that does so.
_MAX_AUTO_PERIODS = 40

# Plain numbers with over `_MAX_AUTO_PERIODS` distinct values are cut into this many periods,
# of about equal numbers of rows.
_EQUAL_PERIODS = 20

# Numbers strictly between these are taken for Unix time in seconds: the years 1985 to 2128.
_MIN_UNIX_SECONDS = 5e8
_MAX_UNIX_SECONDS = 5e9

# Numbers in this range may be years.
_MIN_YEAR = 1000
_MAX_YEAR = 3000


class _CalendarPeriod(NamedTuple):
    """A kind of calendar period, in terms of NumPy's dates, which count from 1970-01-01.

    Attributes:
        unit: NumPy's type for days, months or years.
        length: The number of those units in a period.
        offset: How many units before 1970-01-01 a period started. Weeks start on a Monday.
    """

    unit: str
    length: int
    offset: int = 0


_CALENDAR = {
    "day": _CalendarPeriod("datetime64[D]", 1),
    "week": _CalendarPeriod("datetime64[D]", 7, offset=3),  # 1970-01-01 was a Thursday
    "month": _CalendarPeriod("datetime64[M]", 1),
    "quarter": _CalendarPeriod("datetime64[M]", 3),
    "year": _CalendarPeriod("datetime64[Y]", 1),
}


def with_calendar_times(log: Log, period: str) -> Log:
    """Return a log whose times can be divided into the calendar period that the user chose.

    A dated log suits any period, and any log suits "auto". Otherwise the times are plain numbers,
    which are tried in this order: as years (2024) if `period` is "year", as Unix time, and as dates
    in digits (202403). Years stay as they are, and the other two are converted to a dated log.
    """
    if log.is_dated or period == "auto":
        return log
    first = log.time[0]
    last = log.time[-1]
    if period == "year" and first >= _MIN_YEAR and last < _MAX_YEAR:
        return log
    seconds = read_unix_times(log.time)
    if seconds is None:
        # The rows need no new sort, because numbers that sort differently from their dates were
        # already converted when the log was read.
        seconds = read_digit_dates(log.time, needs_dates=True)
    if seconds is not None:
        due_until = seconds[log.n_due - 1] if log.n_due else -np.inf
        return replace(log, time=seconds, is_dated=True, due_until=due_until)
    raise CalmixError(
        f"{option('period', period)} needs dates, and the times are numbers, from {first:.15g} to "
        f"{last:.15g}. Leave it out, or write them as dates such as 2024-03-31."
    )


def read_unix_times(times: Array) -> Array | None:
    """Return ascending times in seconds if they look like Unix time in any unit, or else None."""
    for ticks_per_second in (1, 1e3, 1e6, 1e9):  # from seconds to nanoseconds
        first_second = times[0] / ticks_per_second
        last_second = times[-1] / ticks_per_second
        if first_second > _MIN_UNIX_SECONDS and last_second < _MAX_UNIX_SECONDS:
            return times / ticks_per_second
    return None


def find_period_starts(log: Log, period: str) -> tuple[str | None, Array]:
    """Divide a log into periods.

    Args:
        log: A log from `with_calendar_times`.
        period: The user's choice: "auto", "day", "week", "month", "quarter" or "year".

    Returns:
        The name of the calendar period that is used, or None, and the time at which each period
        starts. Periods without rows are left out.
    """
    if log.is_dated:
        return _calendar_starts(log.time, period)
    if period == "year":  # the times are themselves years, such as 2024
        return period, np.unique(np.floor(log.time))
    starts = np.unique(log.time)
    if len(starts) > _MAX_AUTO_PERIODS:
        first_rows = np.arange(_EQUAL_PERIODS) * len(log.time) // _EQUAL_PERIODS
        starts = np.unique(log.time[first_rows])
    return None, starts


def _calendar_starts(seconds: Array, period: str) -> tuple[str, Array]:
    """Return the period's name, with "auto" resolved, and each period's start in Unix seconds."""
    days = np.unique(seconds // SECONDS_PER_DAY).astype("datetime64[D]")
    candidates = list(_CALENDAR) if period == "auto" else [period]
    for name in candidates:
        starts = _first_dates(days, _CALENDAR[name])
        if len(starts) <= _MAX_AUTO_PERIODS:
            break  # Without a break, the last (longest) candidate is used.
    if len(starts) > MAX_PERIODS:
        raise CalmixError(
            f"The log has {len(starts):,} {name}s, and the limit is {MAX_PERIODS:,}. "
            f"Choose a longer {option('period')}."
        )
    return name, starts.astype("datetime64[s]").astype(float)


def _first_dates(days: Array, period: _CalendarPeriod) -> Array:
    """Return the first date of each period that contains any of these days.

    For example, 1970-01-07 is day 6. It is in week (6 + 3) // 7 = 1, which starts on day
    1 × 7 − 3 = 4: Monday 1970-01-05.
    """
    units_since_1970 = days.astype(period.unit).astype(int)
    periods_since_1970 = np.unique((units_since_1970 + period.offset) // period.length)
    return (periods_since_1970 * period.length - period.offset).astype(period.unit)
