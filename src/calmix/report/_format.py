"""Formatting of the numbers and the sentences in reports.

Every report formats its numbers here, so that the terminal and the HTML page show the same digits.
"""

import math
from collections.abc import Callable

import numpy as np

from calmix._utils.files import finite_or_none
from calmix.metrics._estimates import Interval

# The wording for a comparison that shows neither side to be better.
NO_CLEAR_DIFFERENCE = "no clear difference"

# Magnitudes outside these limits have too many zeros to read, and get scientific notation.
_SMALLEST_PLAIN = 1e-4
_LARGEST_PLAIN = 1e7

# No number is printed with more decimals than this.
_MAX_DECIMALS = 5


def format_number(value: float | None, decimals_of: float | None = None) -> str:
    """Format a number with three or four significant digits: 0.123, 1.234, 12.34 or 123.

    Args:
        value: A finite number, or None for infinity, as in the reports' JSON.
        decimals_of: Use as many decimals as this number would get, unless it is 0. This gives an
            estimate and the ends of its interval the same decimals, as in "12.34 (0.50 to 24.18)".
    """
    if value is None:
        return "∞"
    magnitude = abs(decimals_of) if decimals_of else abs(value)
    if magnitude == 0:
        return f"{value:.3f}"
    if not _SMALLEST_PLAIN <= magnitude < _LARGEST_PLAIN:
        return f"{value:.2e}"
    exponent = math.floor(math.log10(magnitude))  # -1 for 0.123, and 2 for 123
    decimals = int(np.clip(2 - exponent, 0, _MAX_DECIMALS))  # for three significant digits
    if 1 <= magnitude < 100:
        decimals += 1
    return f"{value:,.{decimals}f}"


def format_number_or_infinity(value: float | None, decimals_of: float | None = None) -> str:
    """Format a number as `format_number` does, but accept a float infinity as well as None."""
    if value is not None:
        value = finite_or_none(value)
    if decimals_of is not None:
        decimals_of = finite_or_none(decimals_of)
    return format_number(value, decimals_of)


def format_count(count: float) -> str:
    """Format an expected or weighted count, which need not be whole: "1,235", but "2.5"."""
    if count >= 10:
        return f"{count:,.0f}"
    return f"{max(count, 0):.2g}"


def format_percent(rate: float) -> str:
    """Format a rate as a percentage, with more decimals near 0 or 1: 12.3%, but 0.050%."""
    distance_to_0_or_1 = min(rate, 1 - rate)
    if 0 < distance_to_0_or_1 < 0.01:
        # Show two significant digits of the distance, so that 99.97% is not rounded to 100.0%.
        decimals = min(_MAX_DECIMALS, int(-np.log10(distance_to_0_or_1)))
    else:
        decimals = 1
    return f"{rate:.{decimals}%}"


def format_points(gap: float) -> str:
    """Format the absolute value of a gap in percentage points: -0.07 gives "7.0"."""
    return format_percent(abs(gap)).removesuffix("%")


def confidence_interval(
    interval: Interval, format_end: Callable[[float], str], *, is_widened: bool = False
) -> str:
    """Return a phrase such as "(95% CI 1.2 to 3.4)".

    Args:
        interval: An estimate, with the `low` and `high` ends of its 95% confidence interval (CI).
        format_end: The function that formats each end, such as `format_percent`.
        is_widened: Whether to say that the interval is corrected for multiple testing.
    """
    correction = ", widened because many subsets were tested" if is_widened else ""
    return f"(95% CI {format_end(interval.low)} to {format_end(interval.high)}{correction})"


def lower_first(text: str) -> str:
    """Make a sentence fit into another, by putting its first letter in lower case."""
    return text[:1].lower() + text[1:]


def upper_first(text: str) -> str:
    """Make a clause open a sentence, by putting its first letter in upper case."""
    return text[:1].upper() + text[1:]


def join_sentences(*sentences: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(sentence for sentence in sentences if sentence)
