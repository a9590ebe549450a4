"""The ways to write a date as one number, such as ddmmyyyy for 31032025.

A time column of such numbers would sort wrongly. The module `digit_dates` tries each of `LAYOUTS`
on it to find the dates. If none fits, `has_other_layout` says whether it still looks like dates.
"""

import re
from dataclasses import dataclass

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._utils.arrays import Array

FIRST_YEAR = 1900
LAST_YEAR = 2099
# As in `strptime`, two digits stand for one of the hundred years from this one.
_FIRST_SHORT_YEAR = 1969
# Stored as float32, the month 12.2025 times 10,000 differs from 122025 by up to 0.005.
_LAST_DIGIT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Layout:
    """A way to write a date as a number.

    Attributes:
        pattern: A letter for each digit, as in "ddmmyyyyHHMM", and any decimal point.
        orders: The values of the user's option `date_order`, such as "dmy", that select it. The
            first is offered in messages.
    """

    pattern: str
    orders: tuple[str, ...]

    @property
    def has_full_year(self) -> bool:
        return "yyyy" in self.pattern

    def allows(self, order: str | None) -> bool:
        """Return whether the user's order permits this layout.

        A layout that starts with yyyy is unambiguous, so every order permits it.
        """
        return order is None or order in self.orders or self.pattern.startswith("yyyy")

    def read(self, numbers: Array) -> Array:
        """Return the seconds since 1970, or NaN for a number that is not a date in this layout."""
        n_digits = len(self.pattern.replace(".", ""))
        n_decimals = len(self.pattern.partition(".")[2])
        # Make 12.2025 the integer 122025. Clipping keeps huge numbers from overflowing int64.
        scaled = numbers.clip(0, 10.0**n_digits) * 10**n_decimals
        is_valid = np.abs(scaled - scaled.round()) < _LAST_DIGIT_TOLERANCE
        digits = scaled.round().astype(np.int64)
        parts = {"dd": np.ones_like(digits)}  # A layout with no day means the first of the month.
        # Take the parts off the right end of the number, one at a time.
        for name in reversed(re.findall("yyyy|yy|mm|dd|HH|MM|SS", self.pattern)):
            digits, parts[name] = np.divmod(digits, 10 ** len(name))
        is_valid &= digits == 0  # No digits are left over.

        if self.has_full_year:
            year = parts["yyyy"]
        else:
            # Two digits stand for a year from 1969 (69) to 2068 (68).
            year = _FIRST_SHORT_YEAR + (parts["yy"] - _FIRST_SHORT_YEAR) % 100
        is_valid &= (year >= FIRST_YEAR) & (year <= LAST_YEAR)
        is_valid &= (parts["mm"] >= 1) & (parts["mm"] <= 12)
        month = np.datetime64("1970-01") + 12 * (year - 1970) + parts["mm"] - 1
        day = month.astype("datetime64[D]") + parts["dd"] - 1
        is_valid &= day.astype("datetime64[M]") == month  # 31 April would fall in May.

        seconds = day.astype(float) * SECONDS_PER_DAY
        for name, limit, seconds_per_unit in (("HH", 24, 3600), ("MM", 60, 60), ("SS", 60, 1)):
            if name in parts:
                is_valid &= parts[name] < limit
                seconds += seconds_per_unit * parts[name]
        return np.where(is_valid, seconds, np.nan)


_ORDER_BY_PATTERN = {
    "yyyymmdd": "ymd",
    "ddmmyyyy": "dmy",
    "mmddyyyy": "mdy",
    "ddmmyy": "dmy",
    "mmddyy": "mdy",
    "yymmdd": "ymd",
}
# Each of those patterns may be followed by a time of day.
_CLOCKS = ("", "HH", "HHMM", "HHMMSS")
LAYOUTS = (
    *(
        Layout(day + clock, (order,))
        for day, order in _ORDER_BY_PATTERN.items()
        for clock in _CLOCKS
    ),
    Layout("yyyymm", ("ymd",)),
    Layout("yyyy.mm", ("ymd",)),
    Layout("mmyyyy", ("dmy", "mdy")),
    Layout("mm.yyyy", ("dmy", "mdy")),
    Layout("mmyy", ("dmy", "mdy")),
    Layout("mm.yy", ("dmy", "mdy")),
)


def has_other_layout(numbers: Array) -> bool:
    """Return whether numbers that fit no layout still look like dates, and would sort wrongly.

    That is so for weeks such as 52.2024, and for parts without a leading zero: 1112025 could be the
    1st of November or the 11th of January, and 2025.1 could be January or October.
    """
    if ((numbers >= FIRST_YEAR) & (numbers < LAST_YEAR + 1)).all():
        return _are_years_with_unpadded_months(numbers)
    for year_of in (_year_in_decimals, _year_in_last_digits):
        if not _are_years(year_of(numbers[:1])):  # This spares most columns the sorting.
            continue
        years_in_numeric_order = year_of(np.sort(numbers))
        if _are_years(years_in_numeric_order):
            # For example, 1.2025 is the smaller number, although 52.2024 is the earlier week.
            return bool((np.diff(years_in_numeric_order) < 0).any())
    return False


def _are_years_with_unpadded_months(numbers: Array) -> bool:
    """Return whether the decimals are months without a leading zero, as in 2025.2 and 2025.11."""
    decimals = set(np.unique((numbers % 1).round(3)).tolist())
    unpadded_months = {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.11, 0.12}
    # Ordinary fractions of a year can look like some of these. The evidence asked for is February
    # with November, which would sort before it.
    has_february_and_november = decimals.issuperset({0.2, 0.11})
    return has_february_and_november and decimals.issubset(unpadded_months)


def _year_in_decimals(numbers: Array) -> Array:
    """Return the first four decimals of each number: 2024 for 52.2024."""
    return np.round(numbers % 1.0 * 10_000)


def _year_in_last_digits(numbers: Array) -> Array:
    """Return the last four whole digits of each number: 2024 for 522024."""
    return np.round(numbers % 10_000.0)


def _are_years(numbers: Array) -> bool:
    return bool(((numbers >= FIRST_YEAR) & (numbers <= LAST_YEAR)).all())
