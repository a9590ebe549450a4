"""Reading a table's column as numbers. `Table.numbers` and `Table.parse` call this module.

*Plain* numbers, such as -1234.5, are converted directly. Any other column goes through the slower
general parser, which reads numbers as people write them, such as "1.234,50 €", and durations.

A *non-numeric* cell, such as "n.d.", is neither a number nor missing. An *inequality* is a cell
such as <7.0, which a laboratory writes for a result below its limit of detection. A column's
*style* is a short text that records its decimal mark, such as ",", or the units of its durations,
such as "h:m". A model saves each column's style, so that new data are read as its training data
were (`Table.styles`).
"""

import re
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from calmix._io.tables.cells import any_contains, is_numeric, is_text
from calmix._io.tables.decimal_marks import choose_decimal_mark, decimal_mark_of_style, number_style
from calmix._io.tables.durations import Durations
from calmix._io.tables.memory import FEW_ROWS
from calmix._io.tables.numbers import WrittenNumbers, plain_numbers, strip_inequality_signs
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn
from calmix._utils.text import matching_key, parse_boolean

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# A number that needs no other cell to be understood. That excludes exactly three decimals, because
# the point in 1.234 could group thousands.
_UNAMBIGUOUS_NUMBER = re.compile(r"-?\d+(\.(\d\d?|\d{4,}))?", re.ASCII)


def checked_numbers(
    table: "Table", name: str, remedy: str, booleans: bool, inequalities: bool
) -> Array:
    """Return finite numbers, with NaN for missing ones, or raise an error that names a bad cell.

    Args:
        table: The table.
        name: The column's name.
        remedy: Further advice for the error.
        booleans: Whether a column of only true and false, or yes and no, is read as 1 and 0.
        inequalities: Whether <7.0 is read as 7.0, with a warning.
    """
    values, is_non_numeric = parse_numbers(table, name)
    if inequalities and is_non_numeric.any():
        values, is_non_numeric = _parse_with_inequalities(table, name, is_non_numeric)
    is_bad = is_non_numeric | np.isinf(values)
    row = int(is_bad.argmax())  # The first bad row, or 0 if there is none.
    if not is_bad[row]:
        return values
    zeros_and_ones = _read_booleans(table, name) if booleans else None
    if zeros_and_ones is not None:
        return zeros_and_ones
    cell = table.cell(name, row)
    raise CalmixError(
        f"Column {quote(name)} holds numbers, but has {quote(cell)} in {table.place(row)}. "
        f"Correct the cell, or pass {option('na', cell)} if it means missing.{remedy}"
    )


def _read_booleans(table: "Table", name: str) -> Array | None:
    """Read a column of words such as yes and no as 1 and 0. Return None for any other column."""
    if table.has_digits(name):
        return None
    codes, distinct_texts = table.text(name)
    values = [parse_boolean(text) for text in distinct_texts]
    if None in values:
        return None
    return np.array([*values, np.nan])[codes]  # A missing cell has the code -1.


def _parse_with_inequalities(
    table: "Table", name: str, was_non_numeric: Array
) -> tuple[Array, Array]:
    """Parse the column again with <7.0 as 7.0, and warn if that makes all its cells numeric."""
    values, is_non_numeric = parse_numbers(table, name, inequalities=True)
    if not is_non_numeric.any():
        row = int(was_non_numeric.argmax())
        warn(
            f"Column {quote(name)} has limits, such as {quote(table.cell(name, row))} in "
            f"{table.place(row)}. Each is read as the number at its limit.",
            "limits",
            name,
        )
    return values, is_non_numeric


def parse_numbers(table: "Table", name: str, inequalities: bool = False) -> tuple[Array, Array]:
    """Return the column as float64 with NaN for other cells, and which cells are non-numeric.

    The cells "5.1", "" and "n.d." give [5.1, NaN, NaN] and [False, False, True]. An inequality is
    non-numeric, unless `inequalities` is set.
    """
    values = _read_if_plain(table, name)
    is_inequality: Array | bool = False  # A single False stands for every cell.
    if values is None:
        cells = table.trimmed_text(name)
        if inequalities:
            cells, is_inequality = strip_inequality_signs(cells)
        values = _read_as_written(table, name, cells)
        is_non_numeric = np.isnan(values) & np.array(cells.is_valid())
    else:
        is_non_numeric = np.zeros(len(table), bool)
    # The user's option `na` may name a number that means missing, such as -999. Comparing values
    # also finds its other spellings, such as -999.0. The inequality <-999 is not missing.
    # `matching_key` turns a text into a float if it is a number.
    markers = [key for key in map(matching_key, table.options.na) if isinstance(key, float)]
    if markers:
        is_marker = np.isin(values, markers) & np.logical_not(is_inequality)
        values = np.where(is_marker, np.nan, values)
    return values, is_non_numeric


def _read_if_plain(table: "Table", name: str) -> Array | None:
    """Return the values if all are plain numbers, or None if the general parser is needed.

    The cheapest cases come first, because a server calls this for each column of each record: a
    column that is stored as numbers, an empty one, a short one, and lastly any other text.
    """
    stored = table.columns[name]
    if is_numeric(stored):
        # For a few cells, Python is faster than Arrow's conversion. None becomes NaN.
        is_short = len(stored) <= FEW_ROWS
        return np.array(stored.to_pylist() if is_short else stored.to_numpy(), float)

    raw_text = table.arrow(name)  # This turns other stored types, such as dates, into text.
    if raw_text.null_count == len(raw_text):
        return np.full(len(raw_text), np.nan)
    if not table.options.decimal:  # The user named no decimal mark.
        # This gives the cells' texts only if there are few, and all of them match the pattern.
        texts = table.short_column_texts(name, _UNAMBIGUOUS_NUMBER)
        if texts:
            return np.array(texts, float)
    if _may_have_decimal_commas(table, name) and any_contains(raw_text, "."):
        return None  # 1.234 looks plain, but may then mean 1234.

    if not table.options.na:  # The user named no text that means missing.
        values = plain_numbers(raw_text)
        if values is not None:
            return values
    # Trimming spaces and blanking cells such as NA is slow, so it comes last.
    return plain_numbers(table.trimmed_text(name))


def _may_have_decimal_commas(table: "Table", name: str) -> bool:
    """Return whether the column could have decimal commas, by the best evidence that there is."""
    trained_style = table.styles.get(name, "")
    had_commas_in_training = trained_style.startswith(",")
    # `has_decimal_commas` is true if the user says so, or if any column of the file shows them.
    # Semicolons between the cells are a weaker hint, as they are usual with decimal commas.
    has_any_hint = table.has_decimal_commas or table.semicolons or had_commas_in_training
    if not has_any_hint:
        return False
    # The hint can be wrong. First trust the marks that the user names or the file shows, which are
    # ".", "," or, if the file has both, ",.". Then trust the column's style in training.
    if table.decimal_marks:
        return table.decimal_marks.startswith(",")
    if trained_style:
        return had_commas_in_training
    return True


def _read_as_written(table: "Table", name: str, cells: pa.ChunkedArray) -> Array:
    """Read numbers as people write them, or as durations if at least half the cells are."""
    numbers = WrittenNumbers(cells)
    values = numbers.values(choose_decimal_mark(table, name, numbers))
    if not any_contains(cells, ":"):
        return values
    seconds = Durations.split(cells).seconds(table.styles.get(name, ""))
    seconds = np.where(values == 0, 0, seconds)  # A bare 0 is a duration in any unit.
    n_present = len(cells) - cells.null_count
    are_durations = np.isfinite(seconds).sum() >= n_present / 2
    return seconds if are_durations else values


def column_style(table: "Table", name: str) -> str:
    """Return how the column writes its numbers. The module `decimal_marks` lists the styles."""
    if is_numeric(table.columns[name]):
        return ""
    if any_contains(table.arrow(name), ":"):
        durations = Durations.split(table.trimmed_text(name))
        if np.isfinite(durations.seconds()).any():
            return durations.style()
    return number_style(table, name)


def column_decimal_mark(table: "Table", name: str) -> str:
    """Return the mark that the column is read with, or "" if it makes no difference."""
    style = column_style(table, name)
    if style:
        return decimal_mark_of_style(style)
    cells = table.arrow(name)  # Plain numbers need no style, even with a decimal point.
    return "." if is_text(cells) and any_contains(cells, ".") else ""
