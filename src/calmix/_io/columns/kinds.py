"""The column classifier: whether a column holds numbers, dates, categories, text or ids.

The classifier says only what a column is. Each caller decides what is of use to it: training keeps
a column that is mostly missing, for example, and an audit does not.

A *code* is a number that serves as a category's name, such as a postcode. A *word* is any cell that
is neither a number nor missing.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.covariates import ColumnKind
from calmix._io.columns.ids import are_codes, classify_numbers, name_suggests_code
from calmix._io.tables.cells import any_matches, without_missing
from calmix._io.tables.dates import holds_dates
from calmix._io.tables.numbers import LIMIT
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn

# In a table of up to this many rows, the values of any column may all differ by chance.
_MAX_ROWS_WITHOUT_IDS = 10
# The first rows are searched for a repeat before the whole column is. That settles most columns.
_ROWS_SEARCHED_FIRST = 1000
# A column of ids or texts may have blank cells, but must have a value in this fraction of the rows.
_MIN_FILLED_ID_FRACTION = 0.5

# Words count as typing mistakes in a numeric column if there are at most 2 for every 100 numbers.
_MAX_STRAY_WORD_FRACTION = 0.02
# Up to this many distinct words are taken for unknown markers of a missing value, such as "n.d.".
_MAX_DISTINCT_MARKERS = 5
# Words are taken for such markers only in a column with at least this many distinct numbers.
_MIN_DISTINCT_NUMBERS = 21
# A cell such as the diagnosis V45.81 shows that the numbers around it may be codes too.
_LETTERED_CODE = r"^\s*\pL+\d"


@dataclass(frozen=True)
class ColumnVerdict:
    """The classifier's verdict on one column.

    Attributes:
        kind: What the column holds.
        is_code: Whether the cells look like numbers or dates, and the column's name or the user
            says that they are codes.
        first_word_row: If most cells are numbers, and words make the column categorical, the row of
            the first word.
    """

    kind: ColumnKind
    is_code: bool = False
    first_word_row: int | None = None

    @property
    def identifies_rows(self) -> bool:
        """Whether no value repeats, so that even duplicate rows differ in this column."""
        return self.kind in (ColumnKind.ID, ColumnKind.ROW_NUMBER, ColumnKind.TEXT)


def classify_column(table: Table, name: str, *, categorical: bool = False) -> ColumnVerdict:
    """Decide what a column holds, from its name and all of its cells.

    Args:
        table: The table.
        name: The column's name, as the table spells it.
        categorical: Whether the user, or the type of a data frame's column, says that it holds
            categories.
    """
    is_declared_categorical = categorical or name_suggests_code(name)
    try:
        values, is_word = table.parse(name)
    except CalmixError:  # The decimal mark is ambiguous, as in 1,234. For codes it does not matter.
        if not is_declared_categorical:
            raise
        return ColumnVerdict(_text_or_category(table, name), is_code=True)

    if is_word.any() and not is_declared_categorical:
        values, is_word = _with_limits_as_numbers(table, name, values, is_word)
    if _holds_numbers(table, name, values, is_word):
        is_code = categorical or are_codes(name, values)
        if is_code and is_word.any():
            return ColumnVerdict(_text_or_category(table, name), is_code=True)
        return ColumnVerdict(_kind_of_numbers(name, values, is_code), is_code)

    if holds_dates(table, name):
        if is_declared_categorical:
            return ColumnVerdict(ColumnKind.CATEGORY, is_code=True)
        return ColumnVerdict(ColumnKind.DATE)

    kind = _text_or_category(table, name)
    is_mostly_numbers = np.count_nonzero(~np.isnan(values)) > is_word.sum()
    if is_mostly_numbers and not (categorical or are_codes(name, values)):
        return ColumnVerdict(kind, first_word_row=int(is_word.argmax()))
    return ColumnVerdict(kind)


def warn_if_mostly_numbers(table: Table, name: str, verdict: ColumnVerdict) -> None:
    """Warn if a feature is categorical only because of words among its numbers."""
    row = verdict.first_word_row
    if row is not None:
        warn(
            f"Column {quote(name)} is mostly numbers, but is read as categories because of values "
            f"such as {quote(table.cell(name, row))} in {table.place(row)}. If those mean missing, "
            f"pass them to {option('na')}."
        )


def _with_limits_as_numbers(
    table: Table, name: str, values: Array, is_word: Array
) -> tuple[Array, Array]:
    """Parse a column again with limits such as <7.0 as numbers, unless they are categories.

    Among few values, such as 0, 1, 2 and >2, a limit is a category of its own.
    """
    if np.isnan(values).all() or not any_matches(table.arrow(name), LIMIT):
        return values, is_word
    if len(table.text(name).levels) < _MIN_DISTINCT_NUMBERS:
        return values, is_word
    return table.parse(name, limits=True)


def _holds_numbers(table: Table, name: str, values: Array, is_word: Array) -> bool:
    """Return whether the cells are numbers, apart from typing mistakes and unknown markers.

    A column with such words counts as numeric so that reading it raises an error that names the
    first word. Otherwise one typing mistake would silently turn a quantity into categories.
    """
    numbers = values[~np.isnan(values)]
    n_words = int(is_word.sum())
    # One stray word is always allowed, unless it is the column's only value.
    if n_words <= max(1, _MAX_STRAY_WORD_FRACTION * len(numbers)):
        return len(numbers) >= n_words
    if len(np.unique(numbers)) < _MIN_DISTINCT_NUMBERS:
        return False
    distinct_words = np.unique(table.text(name).codes[is_word])
    if len(distinct_words) <= _MAX_DISTINCT_MARKERS:
        return True
    # Numbers with decimals are measurements, whatever notes such as "7.1*" stand among them.
    has_mostly_decimals = np.count_nonzero(numbers != np.floor(numbers)) > len(table) / 2
    return bool(has_mostly_decimals and not any_matches(table.arrow(name), _LETTERED_CODE))


def _kind_of_numbers(name: str, values: Array, is_code: bool) -> ColumnKind:
    """Return NUMBER, ID or ROW_NUMBER for quantities, and CATEGORY or ID for codes."""
    n_rows = len(values)
    is_known = ~np.isnan(values)
    # `classify_numbers` never calls a column with NaN an id, but an id may have some blank cells.
    if is_code and is_known.mean() >= _MIN_FILLED_ID_FRACTION:
        values = values[is_known]
    kind = ColumnKind.NUMBER
    if n_rows > _MAX_ROWS_WITHOUT_IDS:
        kind = classify_numbers(name, values, n_rows)
    if not is_code:
        return kind
    # Codes that identify their rows are ids. All other codes are categories.
    return ColumnKind.CATEGORY if kind == ColumnKind.NUMBER else ColumnKind.ID


def _text_or_category(table: Table, name: str) -> ColumnKind:
    """Return TEXT if most cells are filled and no value repeats, and otherwise CATEGORY."""
    if len(table) <= _MAX_ROWS_WITHOUT_IDS:
        return ColumnKind.CATEGORY
    cells = table.arrow(name)
    for searched in (cells[:_ROWS_SEARCHED_FIRST], cells):
        filled = without_missing(searched, table.missing).drop_null()
        if len(filled.unique()) < len(filled):
            return ColumnKind.CATEGORY
    # After the loop, `filled` holds the filled cells of the whole column.
    is_mostly_filled = len(filled) >= _MIN_FILLED_ID_FRACTION * len(cells)
    return ColumnKind.TEXT if is_mostly_filled else ColumnKind.CATEGORY
