"""Reading a table's column of dates, such as "31/03/2025 2:05 pm", as seconds since 1970.

`holds_dates` says whether a column has dates, and `Dates.read` converts it. A regular expression
splits each cell into its *day* ("31/03/2025") and its time ("2:05 pm"). Each distinct day is then
parsed in every *order* of day, month and year ("dmy", "mdy" and "ymd"), and the order that reads
the most of them wins. If two orders do equally well and disagree, the user must choose.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._io.options import DATE_ORDERS
from calmix._io.tables.cells import any_matches, is_numeric
from calmix._io.tables.days import parse_day
from calmix._io.tables.numbers import captured_numbers
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote

_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DAY = (
    r"\d{0,2}[a-z]{3,9}\d{2,4}"  # SAS's 31MAR2025
    r"|\d{4}[qmw]\d{1,3}"  # 2025Q1
    r"|\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d"  # pandas writes a week as its first and last day
    # Two parts or three. The third is lazy (??), so that the hour in "Mar 2025 14:05" is not one.
    r"|\w{1,9}[-/., ]+\w{1,9}(?:[-/., ]+\d{1,4})??"  # "2025-03-31", "March 31, 2025", "2025-W14"
)
# A whole cell: an optional weekday, the day, and optionally a time, am or pm, and a time zone.
_DATE_AND_TIME = (
    rf"(?i)^(?:{_WEEKDAY})?(?P<day>{_DAY})"
    r"(?:[T ,:_]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?P<am_pm>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
# Before a cell is split, 20250331T140500 becomes 2025-03-31T14:05:00, and the decimal comma in
# 14:05:00,123 becomes a point.
_REPLACEMENTS = {
    r"^(\d{4})(\d\d)(\d\d)[T _-](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3T\4:\5:\6",
    r"(:\d\d:\d\d),(\d)": r"\1.\2",
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?", re.ASCII)
# A spreadsheet's count of days since 1900.
_SERIAL_NUMBER = re.compile(r"\d{5}([.,]\d+)?")

# This many cells at the top of a column decide whether it holds dates.
_SAMPLE_ROWS = 100
# More than this fraction of those cells must be dates.
_MIN_DATE_FRACTION = 0.9


class UnclearDates(CalmixError):
    """An error for dates such as 01/02/2024, where nothing shows which part is the day."""


@dataclass(frozen=True)
class Dates:
    """A column that has been read as dates.

    Attributes:
        seconds: The seconds since 1970, or NaN for what is not a date. Zoned times are in UTC.
        is_invalid: Whether each row is neither a date nor missing.
        order: The order of day, month and year, such as "dmy". It is None if the cells do not show
            the order, or need none.
    """

    seconds: Array
    is_invalid: Array
    order: str | None

    @classmethod
    def read(cls, table: Table, name: str, trained_order: str | None = None) -> Self:
        """Read a column. `trained_order` is its order of day, month and year in training."""
        # A few rows in ISO 8601, such as one served record, do not need the general parser.
        iso_texts = table.short_column_texts(name, _ISO)  # None for a long column or other formats
        if iso_texts:
            with suppress(ValueError):  # For 2024-02-30, the general parser finds the row.
                seconds = _epoch_seconds(np.array(iso_texts, "datetime64[s]"))
                return cls(seconds, is_invalid=np.zeros(len(table), bool), order=None)

        cells = table.trimmed_text(name)
        split = _SplitDates.of(cells)
        # With no order, `parse_day` reads 2024-02-01 or 1 Feb 2024, but gives NaN for 01/02/2024.
        order_matters = any(np.isnan(parse_day(text, order=None)) for text in split.day_texts)
        named_order = table.options.date_order or trained_order
        orders = [named_order] if named_order else _infer_orders(table, name, split, order_matters)
        # If several orders remain, they agree on every cell that they both read.
        seconds = split.days(orders[0]) * SECONDS_PER_DAY + split.time_of_day()
        is_filled = np.array(cells.is_valid())  # Arrow's word for "not null"
        is_invalid = np.isnan(seconds) & is_filled
        # Days like 01/01/2024 fit several orders, so they show no order to keep for later files.
        is_order_known = order_matters and len(orders) == 1
        return cls(seconds, is_invalid, orders[0] if is_order_known else None)

    def checked(self, table: Table, name: str) -> Array:
        """Return the seconds, or raise an error that names the first cell that is not a date."""
        if not self.is_invalid.any():
            return self.seconds
        row = int(self.is_invalid.argmax())
        cell = table.cell(name, row)
        if _SERIAL_NUMBER.fullmatch(cell.strip()):
            remedy = (
                "That looks like a spreadsheet's serial number for a date. "
                "Format the column as dates."
            )
        else:
            remedy = (
                f"Correct the cell, pass {option('na', cell)} if it means missing, or name another "
                f"{option('date_order')}."
            )
        raise CalmixError(
            f"Column {quote(name)} holds dates, but has {quote(cell)} in {table.place(row)}. "
            f"{remedy}"
        )


def holds_dates(table: Table, name: str) -> bool:
    """Return whether the column starts with dates.

    A few other cells are tolerated. Reading the column then raises an error that names the first.
    """
    sample = table.trimmed_text(name).drop_null()[:_SAMPLE_ROWS].to_pylist()
    return sum(map(is_date_text, sample)) > _MIN_DATE_FRACTION * len(sample)


def is_date_text(text: str) -> bool:
    """Return whether a trimmed text is a date in any order of day, month and year."""
    for pattern, replacement in _REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    parts = re.match(_DATE_AND_TIME, text)
    if not parts:
        return False
    return any(np.isfinite(parse_day(parts["day"], order)) for order in DATE_ORDERS)


def iso_seconds(table: Table, name: str) -> Array | None:
    """Return the seconds since 1970, or None unless the column is stored as dates or ISO 8601.

    This is much faster than `Dates.read`, but may round a fraction of a second differently.
    It is for a log's times. Features must not be read this way, because a resumed run checks that
    its data are exactly the same.
    """
    if is_numeric(table.columns[name]):
        return None
    cells = table.typed_dates(name)
    if cells is None:
        cells = table.trimmed_text(name)
    if cells.null_count:
        return None
    # Arrow casts a text with an offset only to a zoned type, and one without only to a naive type.
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            cells[:_SAMPLE_ROWS].cast(timestamp_type, safe=False)  # Fail early, if at all.
            return _epoch_seconds(cells.cast(timestamp_type, safe=False).to_numpy())
    return None


@dataclass(frozen=True)
class _SplitDates:
    """A column's cells, split by `_DATE_AND_TIME`.

    Attributes:
        groups: Each cell's named groups, or null if it does not match.
        day_texts: The distinct texts of the group `day`.
        day_codes: Each cell's position in `day_texts`, or -1 if it does not match.
    """

    groups: pa.StructArray
    day_texts: list[str]
    day_codes: Array
    _days_by_order: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> Self:
        for pattern, replacement in _REPLACEMENTS.items():
            if any_matches(cells, pattern):
                cells = pc.replace_substring_regex(cells, pattern, replacement)
        groups = pc.extract_regex(cells.combine_chunks(), _DATE_AND_TIME)
        days = pc.dictionary_encode(pc.struct_field(groups, "day"))
        return cls(groups, days.dictionary.to_pylist(), days.indices.fill_null(-1).to_numpy())

    def days(self, order: str) -> Array:
        """Return each cell's days since 1970, or NaN."""
        # The code -1 selects the appended NaN.
        return np.append(self._distinct_days(order), np.nan)[self.day_codes]

    def count_readable(self) -> list[int]:
        """Count the distinct days that each of `DATE_ORDERS` can read."""
        return [int(np.isfinite(self._distinct_days(order)).sum()) for order in DATE_ORDERS]

    def _distinct_days(self, order: str) -> Array:
        """Parse each of `day_texts` in this order. The result is cached."""
        if order not in self._days_by_order:
            days = [parse_day(text, order) for text in self.day_texts]
            self._days_by_order[order] = np.array(days, float)
        return self._days_by_order[order]

    def time_of_day(self) -> Array:
        """Return the seconds since midnight in UTC, which are 0 for a cell without a time."""
        groups = self.groups
        hour = captured_numbers(groups, "hour")
        from_12_hour_clock = hour % 12 + np.where(self._group_is("am_pm", "pm"), 12, 0)
        is_24_hour_clock = self._group_is("am_pm", "")
        hour = np.where(is_24_hour_clock, hour, from_12_hour_clock)
        zone_hour = captured_numbers(groups, "zone_hour")
        zone_minute = captured_numbers(groups, "zone_minute")
        zone_sign = np.where(self._group_is("sign", "-"), -1, 1)
        minutes_ahead_of_utc = zone_sign * (60 * zone_hour + zone_minute)
        minutes = 60 * hour + captured_numbers(groups, "minute") - minutes_ahead_of_utc
        return 60 * minutes + captured_numbers(groups, "second")

    def _group_is(self, name: str, text: str) -> Array:
        """Return whether each cell's named group is this text, in any letter case."""
        group = pc.utf8_lower(pc.struct_field(self.groups, name))
        return np.array(pc.equal(group, text).fill_null(False))


def _infer_orders(table: Table, name: str, split: _SplitDates, order_matters: bool) -> list[str]:
    """Return the orders that read the most days, counted in the whole file if the table is a block.

    A block is one part of a long file. `order_matters` says whether any day needs an order. If
    several orders tie and give different dates, this raises `UnclearDates`.
    """
    # Only a block has a `file`. Its `total` reads the file again, and adds up its blocks' counts.
    if table.file and order_matters:
        counts = list(table.file.total(_count_readable_in_block, name))
    else:
        counts = split.count_readable()
    count_by_order = dict(zip(DATE_ORDERS, counts, strict=True))
    orders = [order for order in DATE_ORDERS if count_by_order[order] == max(counts)]
    for rival in orders[1:]:
        differs = np.abs(split.days(rival) - split.days(orders[0])) > 0  # NaN does not count.
        if differs.any():
            row = int(differs.argmax())
            offers = " or ".join(option("date_order", order) for order in orders)
            raise UnclearDates(
                f"Column {quote(name)} has {quote(table.cell(name, row))} in {table.place(row)}, "
                f"and no cell shows which part is the day. Pass {offers}, or write the dates as "
                "in 2024-03-31."
            )
    return orders


def _count_readable_in_block(block: Table, name: str) -> list[int]:
    return _SplitDates.of(block.trimmed_text(name)).count_readable()


def _epoch_seconds(dates: Array) -> Array:
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
