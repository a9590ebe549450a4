"""Parsing the day of a date, such as 31/03/2025 or 31MAR2025, without any time of day.

The module `dates` splits the time off each cell, and calls `parse_day` for what remains. A *period*
is a week, a month or a quarter, such as 2025-W14. It stands for its first day.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

import numpy as np

# A text such as 1.2.10, which would otherwise pass for a date.
_VERSION_NUMBER = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")
# SAS writes 31MAR2025, 31MAR25 and MAR2025. MAR25 could be a day or a month, and is not read.
_WITHOUT_SEPARATORS = re.compile(r"(\d{0,2})([A-Za-z]+)((?:19|20)?\d\d)")

# Years are limited to 19xx and 20xx, so that 1/2025 is a month but the ratio 1/1000 is not.
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})-(?P<month>\d\d)",  # 2025-03
        rf"{_YEAR}(?:[-/]|-?M)(?P<month>\d\d?)",  # 2025/3, 2025M03
        rf"(?P<month>\d\d?)[-/]{_YEAR}",  # 03/2025
        rf"{_YEAR}[-/. ]?Q(?P<quarter>[1-4])",  # 2025Q1
        rf"Q(?P<quarter>[1-4])[-/. ]{_YEAR}",  # Q1 2025
        rf"{_YEAR}[-/ ]?W(?P<week>\d\d?)(?:-?(?P<weekday>[1-7]))?",  # 2025-W14, 2025-W14-3
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)/\d{4}-\d\d-\d\d",  # a first and a last day
    )
]

# Formats for `strptime`, once every separator has been replaced by a space.
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
    "%b %Y",
    "%B %Y",
    "%Y %b %d",
)
_FORMATS_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_EPOCH = date(1970, 1, 1)


@lru_cache(4096)
def parse_day(text: str, order: str | None) -> float:
    """Return the days since 1970, or NaN if the text is not a day.

    `order` is "dmy", "mdy" or "ymd". If it is None, a text such as 01/02/2025 gives NaN.
    """
    if _VERSION_NUMBER.fullmatch(text):
        return np.nan
    for pattern in _PERIODS:
        period = pattern.fullmatch(text)
        if period:
            try:
                return (_first_day(period) - _EPOCH).days
            except ValueError:  # There is no such period, as with 2025-13.
                return np.nan

    parts = _WITHOUT_SEPARATORS.fullmatch(text)
    spaced = " ".join(parts.groups()).strip() if parts else re.sub(r"[-/., ]+", " ", text)
    ordered_formats = _FORMATS_BY_ORDER[order] if order else ()
    for date_format in (*ordered_formats, *_UNAMBIGUOUS_FORMATS):
        with suppress(ValueError):
            return (datetime.strptime(spaced, date_format).date() - _EPOCH).days
    return np.nan


def _first_day(period: re.Match[str]) -> date:
    """Return the first day of a match of `_PERIODS`. Weeks are numbered as in ISO 8601."""
    parts = {name: int(digits) for name, digits in period.groupdict().items() if digits}
    if "week" in parts:
        return date.fromisocalendar(parts["year"], parts["week"], parts.get("weekday", 1))
    if "quarter" in parts:
        first_month = 3 * (parts["quarter"] - 1) + 1
        return date(parts["year"], first_month, day=1)
    return date(parts["year"], parts["month"], parts.get("day", 1))
