"""Finding numbers that are not quantities: markers of a missing value, and spreadsheet dates.

The checks on features and labels use this to warn the user. In the ages 23, 31, 45, ..., 80, 999,
the 999 is a *marker*: it stands for "unknown", and would distort a model. A marker lies at one end
of a column and far from all its other values. A *usual* marker, such as -999 or a survey's 97, 98
and 99, needs less evidence than any other value. If the other values are the ages 20 to 80:

    value   is a marker
    999     even in one row: it is usual, and very far from the others
    -99     even in one row: it is usual, far, and below -9
    -9      in 3 rows or more: it is usual, and no other value is negative
    200     in 3 rows or more that are also 5% of the column: it is far, but not usual
    99      never: it is usual, but its gap of 19 is less than the others' range of 60
"""

import itertools
import re

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote
from calmix._utils.notes import warn
from calmix._utils.text import to_text

# Values such as -9, 999 and 999.9, a survey's 97, 98, 77 and 88, the -999.25 of oil well logs, and
# the limits of 16-bit integers.
_USUAL_MARKER = re.compile(r"-9|-?9+[6-9](\.(9+|25))?|-?(77+|88+)|-32768|32767|65535")
# The most markers that are looked for at each end of a column.
_MAX_MARKERS_PER_END = 3

_DATE_NAME = re.compile(r"(?i:date|datum|fecha|_at$|(^|[\W_])(dob|dt)$)")
# A spreadsheet counts days from 1900. This range holds its plausible dates.
_FIRST_SERIAL_DAY = 10_000  # In 1927.
_LAST_SERIAL_DAY = 75_000  # In 2105.


def find_markers(values: Array, usual_only: bool = False) -> list[float]:
    """Return the largest set of a column's extreme values that all look like markers.

    Args:
        values: The column's numbers.
        usual_only: Whether to accept only the usual markers, such as -999. Several markers in one
            column must always be usual ones.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    markers: list[float] = []
    # Try the n_low lowest and the n_high highest distinct values as the markers.
    for n_low, n_high in itertools.product(range(_MAX_MARKERS_PER_END + 1), repeat=2):
        n_candidates = n_low + n_high
        if n_candidates <= len(markers):  # A set this large has already been found.
            continue
        if len(distinct) - n_candidates < 2:  # It takes two other values to have a range.
            continue
        first_high = len(distinct) - n_high
        candidates = [*range(n_low), *range(first_high, len(distinct))]  # Indices into `distinct`.
        others = distinct[n_low:first_high]
        must_be_usual = usual_only or n_candidates > 1
        if all(
            _is_marker(distinct[index], counts[index], len(values), others, must_be_usual)
            for index in candidates
        ):
            markers = distinct[candidates].tolist()
    return markers


# With this many distinct values, a column's range is reliably estimated.
_MIN_VALUES_FOR_RANGE = 20
# A value is far if its gap to the other values exceeds their range, and very far if it exceeds this
# many times their range.
_VERY_FAR_RANGES = 10
# In a column with no other negative value, a value this low or lower counts as far from the rest.
_MAX_WRONG_SIGN_VALUE = -9
# A marker normally occurs in at least this many rows.
_MIN_MARKER_ROWS = 3
# A usual marker below this value, such as -99, is believed even if it occurs only once.
_NEEDS_NO_REPEATS_BELOW = -9
# A positive value that is not a usual marker must also fill this fraction of the rows.
_MIN_MARKER_FRACTION = 0.05


def _is_marker(value: float, count: int, n_rows: int, others: Array, must_be_usual: bool) -> bool:
    """Return whether an extreme value looks like a marker.

    Args:
        value: The value.
        count: The number of rows that have it.
        n_rows: The number of rows in the column.
        others: The column's other distinct values, sorted.
        must_be_usual: Whether to accept only a usual marker, such as -999.
    """
    # `gap` is the distance to the nearest other value, and `span` is the range of the other values.
    # Only their ratio matters, and both are halved so that huge floats cannot overflow.
    lowest = others[0]
    highest = others[-1]
    gap = max(lowest / 2 - value / 2, value / 2 - highest / 2)
    span = highest / 2 - lowest / 2
    is_far = gap > span
    is_very_far = gap / _VERY_FAR_RANGES > span
    range_is_known = len(others) >= _MIN_VALUES_FOR_RANGE
    has_wrong_sign = range_is_known and lowest >= 0 and value <= _MAX_WRONG_SIGN_VALUE
    repeats = count >= _MIN_MARKER_ROWS

    if _USUAL_MARKER.fullmatch(f"{value:.12g}"):
        if not is_far and not has_wrong_sign:
            return False
        needs_no_repeats = is_very_far or value < _NEEDS_NO_REPEATS_BELOW
        return bool(repeats or needs_no_repeats)
    if must_be_usual:
        return False

    # Any other marker must be a whole number other than 0, stand out more, and occur more often.
    if value == 0 or value != np.floor(value):
        return False
    stands_out = is_very_far or has_wrong_sign or (range_is_known and is_far)
    if not stands_out or not repeats:
        return False
    is_frequent = count >= _MIN_MARKER_FRACTION * n_rows
    return bool(value < 0 or is_frequent)


def describe_markers(name: str, values: Array, markers: list[float]) -> str:
    """Return the sentence with which a warning or an error about a column's markers opens."""
    is_marker = np.isin(values, markers)
    others = values[~is_marker]
    listed = " or ".join(map(to_text, markers))
    return (
        f"Column {quote(name)} is {listed} in {plural(int(is_marker.sum()), 'row')}, far from "
        f"its other values ({np.nanmin(others):g} to {np.nanmax(others):g})."
    )


def check_serial_dates(name: str, values: Array) -> None:
    """Warn if a numeric column is named like a date, and holds a spreadsheet's day numbers."""
    if not _DATE_NAME.search(name):
        return
    if np.nanmin(values) > _FIRST_SERIAL_DAY and np.nanmax(values) < _LAST_SERIAL_DAY:
        warn(
            f"Column {quote(name)} looks like a spreadsheet's serial numbers for dates, and is "
            "read as plain numbers. Format it as dates, so that the weekday and the season count "
            "too."
        )
