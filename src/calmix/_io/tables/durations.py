"""Reading durations such as 1:30:00, 1:10.5 or "2 days, 0:05:00" as seconds.

When a column is read as numbers, `column_numbers` tries this parser if any cell has a colon.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._data.covariates import SECONDS_PER_DAY
from calmix._io.tables.cells import matches
from calmix._io.tables.numbers import captured_numbers
from calmix._utils.arrays import Array

# The styles of a column of durations. Saved models hold these texts.
_MINUTES_SECONDS = "m:s"
_HOURS_MINUTES = "h:m"
_HOURS_MINUTES_SECONDS = "h:m:s"
# A duration is an optional prefix, two or three parts with colons, and an optional fraction. The
# prefix is a minus sign or a count of days. For 26 hours, Python writes "1 day, 2:00:00", pandas
# writes "1 days 02:00:00", and a spreadsheet's clock format gives "1900-01-01 02:00:00".
_DURATION = (
    r"^(?:(?P<days>-?\d{1,9}) days?,? \+?|1900-01-(?P<day_of_1900>\d\d) |(?P<minus>-))?"
    r"(?P<part1>\d{1,9}):(?P<part2>[0-5]\d)(?::(?P<part3>[0-5]\d))?(?:[.,](?P<fraction>\d{1,9}))?$"
)


@dataclass(frozen=True)
class Durations:
    """A column of text, read as durations.

    Three parts, as in 1:30:00, are hours, minutes and seconds. The units of two parts depend on the
    column's *style*:

        style     chosen if the column has    1:30 means     1:30.5 means
        "h:m:s"   a cell like 1:30:00         (not read)     90.5 seconds
        "m:s"     else a cell like 1:30.5     90 seconds     90.5 seconds
        "h:m"     neither                     90 minutes     (not read)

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
        """Split each text into its parts."""
        groups = pc.extract_regex(cells.combine_chunks(), _DURATION)
        return cls(
            groups,
            has_three_parts=_has_group(groups, "part3"),
            has_fraction=_has_group(groups, "fraction"),
        )

    def style(self) -> str:
        """Return the units that the column's own cells suggest, such as "h:m"."""
        if self.has_three_parts.any():
            return _HOURS_MINUTES_SECONDS
        return _MINUTES_SECONDS if self.has_fraction.any() else _HOURS_MINUTES

    def seconds(self, trained_style: str = "") -> Array:
        """Return the seconds, with NaN for any other cell.

        `trained_style` is the column's style in training. If it is a duration's style, it is used
        in place of the style that these cells suggest.
        """
        style = trained_style if ":" in trained_style else self.style()
        groups = self.groups
        part1 = captured_numbers(groups, "part1")
        part2 = captured_numbers(groups, "part2")
        part3 = captured_numbers(groups, "part3")
        starts_with_minutes = ~self.has_three_parts & (
            self.has_fraction | (style == _MINUTES_SECONDS)
        )
        seconds = np.where(
            starts_with_minutes, 60 * part1 + part2, 3600 * part1 + 60 * part2 + part3
        )
        seconds += captured_numbers(groups, "fraction", prefix="0.")
        seconds = np.where(_has_group(groups, "minus"), -seconds, seconds)
        days = captured_numbers(groups, "days") + captured_numbers(groups, "day_of_1900")

        # These are the two cases that the table in the class's docstring marks as not read.
        two_parts_are_not_read = np.where(
            self.has_fraction, style == _HOURS_MINUTES, style == _HOURS_MINUTES_SECONDS
        )
        is_duration = np.array(groups.is_valid()) & (self.has_three_parts | ~two_parts_are_not_read)
        return np.where(is_duration, seconds + SECONDS_PER_DAY * days, np.nan)


def _has_group(groups: pa.StructArray, name: str) -> Array:
    """Return whether each cell has any text in the named group of `_DURATION`."""
    return matches(pc.struct_field(groups, name), ".")
