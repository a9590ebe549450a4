"""The spellings of a day, without its time. A week, month or quarter stands for its first day."""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

import numpy as np

# A text such as 1.2.10, which would otherwise pass for a date.
_VERSION_NUMBER = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")
# SAS writes 31MAR2025, 31MAR25 and MAR2025. MAR25 could be a day or a month, and is not read.
_WITHOUT_SEPARATORS = re.compile(r"(\d{0,2})([A-Za-z]+)((?:19|20)?\d\d)")

# In the short spellings below, only the year tells a date from a ratio such as 1/1000.
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        rf"{_YEAR}(?:[-/]|-?M)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_YEAR}[-/. ]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[-/. ]{_YEAR}",
        rf"{_YEAR}[-/ ]?W(?P<week>\d\d?)(?:-?(?P<weekday>[1-7]))?",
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
    """Return the days since 1970, or NaN. Without an order, only unambiguous formats are tried."""
    if _VERSION_NUMBER.fullmatch(text):
        return np.nan
    for pattern in _PERIODS:
        period = pattern.fullmatch(text)
        if period:
            with suppress(ValueError):
                return (_first_day(period) - _EPOCH).days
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
        return date(parts["year"], 3 * parts["quarter"] - 2, 1)
    return date(parts["year"], parts["month"], parts.get("day", 1))
