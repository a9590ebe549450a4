"""Dates that are written as one number, such as 20250331, 31032025, 033125 or 03.2025.

Training and monitoring put rows in order by a time column, which may hold any numbers that increase
over time. But 31032025 is larger than 01042025, so dates must not be sorted as numbers.
`read_digit_dates` therefore tries each *layout* of digits, such as ddmmyyyy, on the column. The
dates that a layout makes of the numbers are a *reading*. The first case that applies decides:

    the readings                               example          result
    1. There is none.                          1, 2, 3          plain numbers
    2. The user's `date_order` selects one.    310325, "dmy"    dates
    3. They may fit by chance, and they leave  202503, 202504   plain numbers, unless the caller
       the rows in the same order.                              needs dates
    4. They agree, and have four-digit years.  31032025         dates
    5. Any others.                             310325, 010425   an error that asks for `date_order`

The layouts are tried on values, not on texts, because most file formats drop a leading zero. The
monitor imports this module, and pyarrow is slow to import, so this module must not use it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._data.log import format_time
from calmix._io.tables.digit_layouts import FIRST_YEAR, LAST_YEAR, LAYOUTS, Layout, has_other_layout
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote

# A layout fits if it reads more than this fraction of the rows. The others then cause an error.
_MIN_DATE_FRACTION = 0.9
# A layout is first tried on this many rows, and is ruled out unless it reads over half of them.
_SAMPLE_ROWS = 200
_SECONDS_PER_MONTH = 365.25 / 12 * SECONDS_PER_DAY


@dataclass(frozen=True)
class _Reading:
    """The dates that one layout makes of a column's numbers.

    Attributes:
        layout: The layout.
        numbers: The column's distinct numbers, in ascending order.
        seconds: Each of those as seconds since 1970, or NaN if it is not a date in this layout.
    """

    layout: Layout
    numbers: Array
    seconds: Array

    @property
    def dates(self) -> Array:
        """The seconds of the numbers that are dates."""
        return self.seconds[~np.isnan(self.seconds)]

    @property
    def reorders_rows(self) -> bool:
        """Whether the dates are in another order than the numbers."""
        return bool((np.diff(self.dates) < 0).any())


def _is_evidently_dates(reading: _Reading) -> bool:
    """Return whether a reading is strong evidence that the numbers are dates."""
    layout = reading.layout
    if not layout.has_full_year:
        return False
    if layout.pattern.startswith("yyyy"):
        return "dd" in layout.pattern  # Without a day, 202503 could be week or quarter 3.
    # The counter 10012001, 10012002, ... reads as the same month of different years.
    month_of_year = reading.dates.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12
    is_same_month = np.ptp(month_of_year) == 0
    spans_over_a_month = np.ptp(reading.dates) > _SECONDS_PER_MONTH
    may_be_counter = is_same_month and spans_over_a_month
    return not may_be_counter


def _is_coincidence(reading: _Reading) -> bool:
    """Return whether a layout with a two-digit year fits only by chance."""
    if reading.layout.has_full_year:
        return False
    if "dd" in reading.layout.pattern:
        return _is_misread_counter(reading)
    return _are_months_scattered(reading)


# Two-digit years run from 69 (1969) to 68 (2068), so a counter that is misread as dates spans up to
# a century. Few real logs span more than 60 years.
_MAX_PLAUSIBLE_SPAN_SECONDS = 60 * 365 * SECONDS_PER_DAY


def _is_misread_counter(reading: _Reading) -> bool:
    """Return whether the dates span too many years, while their first two digits never change.

    For example, ddmmyy reads the counter 100101 to 100199 as the 10th of January in 99 years.
    """
    n_later_digits = len(reading.layout.pattern) - 2
    first_two_digits = reading.numbers[~np.isnan(reading.seconds)] // 10**n_later_digits
    is_too_long = np.ptp(reading.dates) > _MAX_PLAUSIBLE_SPAN_SECONDS
    return bool(is_too_long and np.ptp(first_two_digits) == 0)


# Numbers in mmyy may skip some months, but must not span more than this many for each number.
_MAX_MONTHS_PER_NUMBER = 1.5
# The longest span, 20 years, that is accepted for mmyy. Days written as mmdd (0101 to 1231) also
# fit mmyy, but then span 31 years.
_MAX_SPAN_MONTHS = 240


def _are_months_scattered(reading: _Reading) -> bool:
    """Return whether the months of mmyy or mm.yy have too many gaps, or too long a span.

    Very many numbers fit these layouts, so only a nearly consecutive run of months is accepted.
    """
    span_months = np.ptp(reading.dates) / _SECONDS_PER_MONTH
    has_many_gaps = span_months > _MAX_MONTHS_PER_NUMBER * len(reading.dates)
    return bool(has_many_gaps or span_months > _MAX_SPAN_MONTHS)


def read_digit_dates(
    times: Array,
    order: str | None = None,
    place: Callable[[int], str] = lambda row: "one of the rows",
    *,
    needs_dates: bool = False,
) -> Array | None:
    """Return the seconds since 1970 if the times are dates, and None if they are plain numbers.

    Args:
        times: Every row's time, as a finite number.
        order: The user's option `date_order`, such as "dmy" for day, month, year.
        place: A function that says where a row is, for a message.
        needs_dates: Whether the user asked for something that only dates allow.
    """
    readings = _fitting_readings(times)
    if not readings:  # Case 1 of the module's docstring.
        _refuse_other_layouts(times)
        return None

    # An order excludes the other orders' layouts, except those that start with yyyy. If it excludes
    # every reading, go on with all of them, so that an error can list them.
    allowed = [reading for reading in readings if reading.layout.allows(order)]
    readings = _best_readings(allowed or readings)
    best = readings[0]
    if order in best.layout.orders:  # Case 2.
        return _seconds_of_rows(best, times, place)

    must_be_dates = needs_dates or any(
        _is_evidently_dates(reading) or reading.reorders_rows for reading in readings
    )
    if not must_be_dates:  # Case 3.
        return None
    if not allowed:  # The user's order contradicts the numbers.
        raise _unclear_layout_error(readings)
    if best.layout.has_full_year and _give_same_dates(readings):  # Case 4.
        return _seconds_of_rows(best, times, place)
    raise _unclear_layout_error(readings)  # Case 5.


def _give_same_dates(readings: list[_Reading]) -> bool:
    first = readings[0]
    return all(np.array_equal(other.seconds, first.seconds, equal_nan=True) for other in readings)


def _seconds_of_rows(reading: _Reading, times: Array, place: Callable[[int], str]) -> Array:
    """Return each row's seconds since 1970, or raise an error for a row that is not a date."""
    seconds = reading.seconds[np.searchsorted(reading.numbers, times)]
    if np.isnan(seconds).any():
        row = int(np.isnan(seconds).argmax())
        raise CalmixError(
            f"The times are dates written as {reading.layout.pattern}, but "
            f"{quote(f'{times[row]:.15g}')} in {place(row)} is not a date from {FIRST_YEAR} to "
            f"{LAST_YEAR}. Correct the cell, or remove the row."
        )
    return seconds


def _refuse_other_layouts(times: Array) -> None:
    """Raise an error for dates that no layout reads, such as the week 52.2024."""
    if has_other_layout(times):
        raise CalmixError(
            f"The times look like dates, such as {quote(f'{times.max():.15g}')}, in a form that "
            "cannot be put in order. Write them as in 2024-03-31, 2024-03 or 2024-W13. If they are "
            "not dates, number them from 1."
        )


def _fitting_readings(times: Array) -> list[_Reading]:
    """Return the reading of each layout that fits nearly all rows, and not by coincidence."""
    sample = times[:: max(1, len(times) // _SAMPLE_ROWS)]
    layouts = [layout for layout in LAYOUTS if np.isfinite(layout.read(sample)).mean() > 0.5]
    if not layouts:
        return []
    numbers, row_counts = np.unique(times, return_counts=True)
    readings = []
    for layout in layouts:
        reading = _Reading(layout, numbers, layout.read(numbers))
        date_fraction = np.average(np.isfinite(reading.seconds), weights=row_counts)
        if date_fraction > _MIN_DATE_FRACTION and not _is_coincidence(reading):
            readings.append(reading)
    return readings


def _best_readings(readings: list[_Reading]) -> list[_Reading]:
    """Keep the readings with the most dates, and of those, any with a four-digit year."""
    ranks = [(len(reading.dates), reading.layout.has_full_year) for reading in readings]
    return [reading for reading, rank in zip(readings, ranks, strict=True) if rank == max(ranks)]


def _unclear_layout_error(readings: list[_Reading]) -> CalmixError:
    """Return an error that gives the option for each reading, with the dates that it leads to."""
    offers = []
    for reading in readings:
        first = format_time(reading.dates.min(), is_dated=True)
        last = format_time(reading.dates.max(), is_dated=True)
        order = option("date_order", reading.layout.orders[0])
        offers.append(f"{order} for {reading.layout.pattern} ({first} to {last})")
    example = readings[0].numbers[-1]
    return CalmixError(
        f"The times look like dates without separators, such as {quote(f'{example:.15g}')}. "
        f"Pass {', or '.join(offers)}. If they are not dates, number them from 1."
    )
