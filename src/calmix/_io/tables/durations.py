"""Reading durations such as 1:30:00, 1:10.5 or "2 days, 0:05:00" as seconds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import matches
from calmix._io.tables.numbers import captured_numbers
from calmix._utils.arrays import Array

# The styles of a column of durations. Saved runs hold these texts.
_MINUTES_SECONDS = "m:s"
_HOURS_MINUTES = "h:m"
_HOURS_MINUTES_SECONDS = "h:m:s"
# A duration is an optional prefix, two or three parts with colons, and an optional fraction. The
# prefix is a minus sign or a count of days. For 26 hours, Python writes "1 day, 2:00:00", pandas
# writes "1 days 02:00:00", and a spreadsheet's clock format gives "1900-01-01 02:00:00".
_DURATION = (
    r"^(?:(?P<days>-?\d{1,9}) days?,? \+?|1900-01-(?P<day_of_1900>\d\d) |(?P<minus>-))?"
    r"(?P<first>\d{1,9}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d{1,9}))?$"
)
_SECONDS_PER_DAY = 86_400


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
            has_three_parts=_has_group(groups, "third"),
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
        starts_with_minutes = ~self.has_three_parts & (
            self.has_fraction | (style == _MINUTES_SECONDS)
        )
        first_two = 60 * captured_numbers(groups, "first") + captured_numbers(groups, "second")
        # `first_two` counts seconds if the cell starts with minutes, and otherwise counts minutes.
        seconds_per_unit = np.where(starts_with_minutes, 1, 60)
        seconds = seconds_per_unit * first_two + captured_numbers(groups, "third")
        seconds += captured_numbers(groups, "fraction", prefix="0.")
        seconds = np.where(_has_group(groups, "minus"), -seconds, seconds)
        days = captured_numbers(groups, "days") + captured_numbers(groups, "day_of_1900")

        two_parts_fit_style = np.where(
            self.has_fraction, style != _HOURS_MINUTES, style != _HOURS_MINUTES_SECONDS
        )
        is_duration = np.array(groups.is_valid()) & (self.has_three_parts | two_parts_fit_style)
        return np.where(is_duration, seconds + _SECONDS_PER_DAY * days, np.nan)


def _has_group(groups: pa.StructArray, name: str) -> Array:
    """Return whether each cell has any text in the named group of `_DURATION`."""
    return matches(pc.struct_field(groups, name), ".")
