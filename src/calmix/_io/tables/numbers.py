"""Parsing a column of text that holds numbers as people write them, such as "1.234,50 €".

That covers decimal commas, grouped digits, currencies, per cent signs, and accountants' negatives
such as (5) and 5-. `WrittenNumbers` tries every cell with both decimal marks, the point and the
comma. The module `decimal_marks` then chooses one, and `column_numbers` asks for the values.
"""

from typing import NamedTuple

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

# A laboratory reports a value beyond its range of measurement as an inequality, such as <7.0 or
# ≥ 90. The pattern captures the start of the number.
INEQUALITY = r"^\s*(?:[<>]=?|[≤≥＜＞])\s*([-+−]?\p{Sc}?[.,]?\d)"  # noqa: RUF001


def strip_inequality_signs(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, Array]:
    """Return the texts with <7.0 rewritten as 7.0, and whether each row was rewritten."""
    return pc.replace_substring_regex(cells, INEQUALITY, r"\1"), matches(cells, INEQUALITY)


def plain_numbers(cells: pa.ChunkedArray) -> Array | None:
    """Return the values, with NaN for null, if every cell is a number as a program writes it."""
    try:
        return cells.cast(pa.float64()).to_numpy().copy()
    except pa.ArrowInvalid:
        return None


def captured_numbers(captures: pa.StructArray, name: str, prefix: str = "") -> Array:
    """Return the digits that a regular expression captured as `name`, or 0 where it captured none.

    `captures` comes from `pc.extract_regex`. `prefix` is put before the digits: "0." reads them as
    the decimals of a fraction.
    """
    digits = pc.struct_field(captures, name)
    prefixed = pc.utf8_replace_slice(digits, 0, 0, prefix)
    filled = pc.if_else(pc.equal(digits, ""), None, prefixed)
    return np.array(pc.cast(filled, pa.float64()).fill_null(0))


class MarkEvidence(NamedTuple):
    """The counts of cells that need a decimal point, as 1.5 does, or a comma, as 1,5 does."""

    point: int
    comma: int


class WrittenNumbers:
    """A column of text, read as numbers with either decimal mark.

    Attributes:
        is_number: For "." and for ",", whether each cell is a number with that decimal mark.
    """

    def __init__(self, cells: pa.ChunkedArray) -> None:
        cells = pc.utf8_normalize(cells, "NFKC")  # Wide digits and no-break spaces become ASCII.
        cells = pc.replace_substring(cells, "−", "-")
        # Accountants write -5 as (5) or 5-.
        cells = pc.replace_substring_regex(cells, r"^\(([^()]+)\)$|^([^-]+)-$", r"-\1\2")
        self._is_percent = matches(cells, "%$")
        cells = _without_lettered_currency(cells)
        # Remove currency symbols, a final per cent sign, and NUL characters.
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
    """Return a pattern for numbers such as -1,234.5, .5, 1e-3 and inf, with this decimal mark."""
    mark = f"[{decimal_mark}]"
    whole_part = rf"(\d+|[1-9]\d{{0,2}}({_GROUP_SEPARATORS[decimal_mark]}\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole_part}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$"


def _without_lettered_currency(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove a currency such as USD, if it is the only one. Mixed currencies are not numbers."""
    pattern = rf"^[-+]?(?P<before>{LETTERED_CURRENCY}) ?-?\d|\d ?(?P<after>{LETTERED_CURRENCY})$"
    captures = pc.extract_regex(cells, pattern).drop_null()
    currencies = set()
    for side in ("before", "after"):
        currencies.update(pc.struct_field(captures, side).unique().to_pylist())
    if len(currencies - {""}) != 1:
        return cells
    return pc.replace_substring_regex(cells, f" ?(?:{LETTERED_CURRENCY}) ?", "")
