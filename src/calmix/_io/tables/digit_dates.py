"""Dates that are written as one number, such as 20250331, 31032025, 033125 or 03.2025.

Training and monitoring put rows in order by a time column, which may hold any numbers that increase
over time. But 31032025 is larger than 01042025, so dates must not be sorted as numbers.
`read_digit_dates` therefore tries each *layout* of digits, such as ddmmyyyy, on the column:

- If no layout fits, the times are plain numbers.
- If one with a four-digit year fits, they are dates. The user must choose between two that fit.
- Shorter layouts, such as ddmmyy, may fit a batch number by chance. The times stay numbers if that
  leaves the rows in the same order. Otherwise the user must name the order of day, month and year.

The layouts are tried on values, not on texts, because most formats drop a leading zero. The monitor
imports this module, and pyarrow is slow to import, so this module must not use it.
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
# A counter that is misread as dates has "years" from 69 (1969) to 68 (2068), and so spans up to a
# century. Few real logs span more than 60 years.
_MAX_SHORT_YEAR_SPAN = 60 * 365 * SECONDS_PER_DAY
# The longest span, 20 years, that is accepted for mmyy. Days written as mmdd (0101 to 1231) also
# fit mmyy, but then span 31 years.
_MAX_SHORT_MONTHS = 240
# Numbers in mmyy may skip some months, but must not span more than this many for each number.
_MAX_MONTHS_PER_NUMBER = 1.5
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

    @property
    def is_evident(self) -> bool:
        """Whether the fit is strong evidence that the numbers are dates."""
        if self.layout.pattern.startswith("yyyy"):
            return "dd" in self.layout.pattern  # Without a day, 202503 could be week or quarter 3.
        # The counter 10012001, 10012002, ... differs only in what would be the year.
        months = self.dates.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12
        is_yearly = np.ptp(months) == 0 and np.ptp(self.dates) > _SECONDS_PER_MONTH
        return self.layout.has_full_year and not is_yearly

    @property
    def is_coincidence(self) -> bool:
        """Whether a layout with a two-digit year fits by chance, as it may fit a counter."""
        if self.layout.has_full_year:
            return False
        span = np.ptp(self.dates)
        if "dd" not in self.layout.pattern:
            # Very many numbers fit four digits, so they must be nearly consecutive as months.
            n_months = span / _SECONDS_PER_MONTH
            max_months = min(_MAX_MONTHS_PER_NUMBER * len(self.dates), _MAX_SHORT_MONTHS)
            return bool(n_months > max_months)
        # A counter such as 100101 to 100199 keeps its first two digits, while its "year" varies.
        n_later_digits = len(self.layout.pattern) - 2
        leading_digits = self.numbers[~np.isnan(self.seconds)] // 10**n_later_digits
        return bool(span > _MAX_SHORT_YEAR_SPAN and np.ptp(leading_digits) == 0)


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
        order: The order of day, month and year that the user named.
        place: A function that says where a row is, for a message.
        needs_dates: Whether the user asked for something that only dates allow.
    """
    readings = _fitting_readings(times)
    if not readings:
        _refuse_other_layouts(times)
        return None

    allowed = [reading for reading in readings if reading.layout.allows(order)]
    # If the user's order fits no reading, go on with all of them, so that an error can list them.
    readings = _best_readings(allowed or readings)
    best = readings[0]
    user_named_layout = order in best.layout.orders
    if not user_named_layout:
        must_be_dates = needs_dates or any(
            reading.is_evident or reading.reorders_rows for reading in readings
        )
        if not must_be_dates:
            return None
        is_clear = allowed and best.layout.has_full_year and _give_same_dates(readings)
        if not is_clear:
            raise _unclear_layout_error(readings)
    return _seconds_of_rows(best, times, place)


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
        if date_fraction > _MIN_DATE_FRACTION and not reading.is_coincidence:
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
