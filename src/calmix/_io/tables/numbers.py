"""Numbers as people write them.

That covers decimal commas, grouped digits, currencies, per cent signs, accountants' negatives such
as (5) and 5-, and durations such as 1:30:00. `decimal_marks` decides which mark a column uses.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import matches
from calmix._utils.arrays import Array

# What may stand between groups of three digits, for each decimal mark.
_GROUP_SEPARATORS = {".": r"[, '’]", ",": r"[. '’]"}

_CURRENCY_CODES = (
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|BRL|CAD|AUD|NZD|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|UAH|TRY|"
    "ZAR|KRW|HKD|SGD|TWD|IDR|MYR|THB|VND|PHP|AED|SAR|ILS|EGP|NGN|KES|PKR|ARS|CLP|COP"
)
# A currency that is written with letters, such as R$, USD or kr. \p{Sc} is any currency symbol.
LETTERED_CURRENCY = (
    rf"[A-Z]{{1,3}}\p{{Sc}}|{_CURRENCY_CODES}|(?:[Kk]r|Rs|Rp|S?Fr)\.?|zł|Kč|Ft|lei|円|元"
)

# The styles of a column of durations. Saved runs hold these texts.
_MINUTES_SECONDS = "m:s"
_HOURS_MINUTES = "h:m"
_HOURS_MINUTES_SECONDS = "h:m:s"
# Python writes "1 day, 2:05:00", and pandas "1 days 02:05:00". A spreadsheet's clock format counts
# its days from 1900.
_DURATION = (
    r"^(?:(?P<days>-?\d{1,9}) days?,? \+?|1900-01-(?P<date>\d\d) |(?P<minus>-))?"
    r"(?P<first>\d{1,9}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d{1,9}))?$"
)
_SECONDS_PER_DAY = 86_400

# A laboratory reports a value beyond its range of measurement as a limit, such as <7.0 or ≥ 90.
LIMIT = r"^\s*(?:[<>]=?|[≤≥＜＞])\s*([-+−]?\p{Sc}?[.,]?\d)"  # noqa: RUF001


def split_limits(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, Array]:
    """Return the texts without the signs that make numbers limits, and which rows had one."""
    return pc.replace_substring_regex(cells, LIMIT, r"\1"), matches(cells, LIMIT)


def plain_numbers(cells: pa.ChunkedArray) -> Array | None:
    """Return the values, with NaN for null, if every cell is a number as a program writes it."""
    try:
        return cells.cast(pa.float64()).to_numpy().copy()
    except pa.ArrowInvalid:
        return None


def group_numbers(groups: pa.StructArray, name: str, prefix: str = "") -> Array:
    """Return a named group of `pc.extract_regex` as numbers, with 0 where the group is empty.

    `prefix` is put before the digits: "0." reads them as the decimals of a fraction.
    """
    digits = pc.struct_field(groups, name)
    prefixed = pc.utf8_replace_slice(digits, 0, 0, prefix)
    filled = pc.if_else(pc.equal(digits, ""), None, prefixed)
    return np.array(pc.cast(filled, pa.float64()).fill_null(0))


class MarkEvidence(NamedTuple):
    """The counts of cells that are numbers only with a decimal point, and only with a comma."""

    point: int
    comma: int


class WrittenNumbers:
    """A column of text, read as numbers with either decimal mark.

    Attributes:
        is_number: For "." and for ",", whether each cell is a number with that decimal mark.
    """

    def __init__(self, cells: pa.ChunkedArray) -> None:
        cells = pc.utf8_normalize(cells, "NFKC")
        cells = pc.replace_substring(cells, "−", "-")
        # Accountants write -5 as (5) or 5-.
        cells = pc.replace_substring_regex(cells, r"^\(([^()]+)\)$|^([^-]+)-$", r"-\1\2")
        self._is_percent = matches(cells, "%$")
        cells = _without_lettered_currency(cells)
        self._cells = pc.replace_substring_regex(cells, r" ?\p{Sc} ?| ?%$|\x00", "")
        self.is_number = {mark: matches(self._cells, _number_pattern(mark)) for mark in ".,"}

    def evidence(self) -> MarkEvidence:
        """Count the cells that are numbers with only one of the two decimal marks."""
        with_point = self.is_number["."]
        with_comma = self.is_number[","]
        return MarkEvidence(
            point=int((with_point & ~with_comma).sum()), comma=int((with_comma & ~with_point).sum())
        )

    def is_ambiguous(self, mark: str) -> Array:
        """Flag the cells such as 1,234, in which `mark` could be decimal or group thousands."""
        return self.is_number["."] & self.is_number[","] & matches(self._cells, f"[{mark}]")

    def values(self, decimal_mark: str) -> Array:
        """Return the numbers, with NaN for any other cell."""
        cells = pc.if_else(self.is_number[decimal_mark], self._cells, None)
        cells = pc.replace_substring_regex(cells, _GROUP_SEPARATORS[decimal_mark], "")
        cells = pc.replace_substring(cells, ",", ".")
        values = np.array(pc.cast(cells, pa.float64()))
        return np.where(self._is_percent, values / 100, values)


def _number_pattern(decimal_mark: str) -> str:
    mark = f"[{decimal_mark}]"
    whole_part = rf"(\d+|[1-9]\d{{0,2}}({_GROUP_SEPARATORS[decimal_mark]}\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole_part}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$"


def _without_lettered_currency(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove a currency such as USD, if it is the only one. Mixed currencies are not numbers."""
    pattern = rf"^[-+]?(?P<before>{LETTERED_CURRENCY}) ?-?\d|\d ?(?P<after>{LETTERED_CURRENCY})$"
    groups = pc.extract_regex(cells, pattern).drop_null()
    currencies = set()
    for side in ("before", "after"):
        currencies.update(pc.struct_field(groups, side).unique().to_pylist())
    if len(currencies - {""}) != 1:
        return cells
    return pc.replace_substring_regex(cells, f" ?(?:{LETTERED_CURRENCY}) ?", "")


@dataclass(frozen=True)
class Durations:
    """A column of text, read as durations.

    Three parts are hours, minutes and seconds. Two parts are read as a spreadsheet reads them:
    1:30.5 is in minutes, and 1:30 is in hours, unless it stands among cells like the former. Beside
    1:30:00, a cell such as 59:30 could be either, and is not read.

    Attributes:
        groups: Each cell's named groups of `_DURATION`, or null if it does not match.
        has_three_parts: Whether each cell is like 1:30:00.
        has_fraction: Whether each cell ends in a fraction of a second.
    """

    groups: pa.StructArray
    has_three_parts: Array
    has_fraction: Array

    @classmethod
    def split(cls, cells: pa.ChunkedArray) -> Self:
        """Split each text into its parts. The pattern "." matches any group that is not empty."""
        groups = pc.extract_regex(cells.combine_chunks(), _DURATION)
        return cls(
            groups,
            has_three_parts=matches(pc.struct_field(groups, "third"), "."),
            has_fraction=matches(pc.struct_field(groups, "fraction"), "."),
        )

    def style(self) -> str:
        """Return the units that the column's own cells suggest, such as "h:m"."""
        if self.has_three_parts.any():
            return _HOURS_MINUTES_SECONDS
        return _MINUTES_SECONDS if self.has_fraction.any() else _HOURS_MINUTES

    def seconds(self, trained_style: str = "") -> Array:
        """Return the seconds, with NaN for any other cell. A style from training takes priority."""
        style = trained_style if ":" in trained_style else self.style()
        groups = self.groups
        in_minutes = ~self.has_three_parts & (self.has_fraction | (style == _MINUTES_SECONDS))
        first_two = 60 * group_numbers(groups, "first") + group_numbers(groups, "second")
        seconds_per_unit = np.where(in_minutes, 1, 60)  # The unit is that of the second part.
        seconds = seconds_per_unit * first_two + group_numbers(groups, "third")
        seconds += group_numbers(groups, "fraction", prefix="0.")
        seconds = np.where(matches(pc.struct_field(groups, "minus"), "."), -seconds, seconds)
        days = group_numbers(groups, "days") + group_numbers(groups, "date")

        two_parts_fit_style = np.where(
            self.has_fraction, style != _HOURS_MINUTES, style != _HOURS_MINUTES_SECONDS
        )
        is_duration = np.array(groups.is_valid()) & (self.has_three_parts | two_parts_fit_style)
        return np.where(is_duration, seconds + _SECONDS_PER_DAY * days, np.nan)
