"""Deciding whether a table's column holds numbers, dates, categories, free text or ids.

Training and audits call `classify_column` for each feature, and then decide what is of use to them.
The first of these cases that fits gives the answer:

    the cells are                  example               kind
    1. numbers, or nearly all      5.1, 6.3, n.d., 4.8   NUMBER; ID or ROW_NUMBER if none repeats
    2. dates                       2025-03-31            DATE
    3. anything else               red, green, red       CATEGORY; TEXT if none repeats

The exception is *codes*: cells that look like numbers or dates but name categories. They become a
CATEGORY, or an ID or TEXT if none repeats. There are two ways to recognise them:

- They are *declared*, whatever the cells are: by the user, or by a name such as zip_code.
- A name such as hospital or region stands above whole numbers. `are_codes` accepts these too.

A *non-numeric* cell is one that is neither a number nor missing, such as "n.d." above.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.covariates import ColumnKind
from calmix._io.columns.ids import are_codes, classify_numbers, name_suggests_code
from calmix._io.tables.cells import any_matches, without_missing
from calmix._io.tables.dates import holds_dates
from calmix._io.tables.numbers import INEQUALITY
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

# Up to 2 non-numeric cells for every 100 numbers are taken for typing mistakes.
_MAX_TYPOS_PER_NUMBER = 0.02
# A column with more non-numeric cells is still numeric only if it has this many distinct numbers.
_MIN_DISTINCT_NUMBERS = 21
# In such a column, up to this many distinct texts, such as "n.d.", probably mean "missing".
_MAX_DISTINCT_MISSING_TEXTS = 5
# An inequality such as <7.0 is read as a number only in a column with this many distinct cells.
_MIN_DISTINCT_CELLS_WITH_INEQUALITIES = 21
# A cell such as the diagnosis V45.81 shows that the numbers around it may be codes too.
_LETTERED_CODE = r"^\s*\pL+\d"


@dataclass(frozen=True)
class ColumnVerdict:
    """The classifier's verdict on one column.

    Attributes:
        kind: What the column holds.
        is_code: Whether the cells look like numbers or dates, and the column's name or the user
            says that they are codes.
        first_non_numeric_row: For a column that is mostly numbers, but is not read as numbers, the
            row of its first non-numeric cell. For any other column, None.
    """

    kind: ColumnKind
    is_code: bool = False
    first_non_numeric_row: int | None = None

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
    is_declared = categorical or name_suggests_code(name)
    try:
        values, is_non_numeric = table.parse(name)
    except CalmixError:  # The decimal mark is ambiguous, as in 1,234. For codes it does not matter.
        if not is_declared:
            raise
        return ColumnVerdict(_text_or_category(table, name), is_code=True)
    may_have_inequalities = is_non_numeric.any() and not is_declared
    if may_have_inequalities and _has_numeric_inequalities(table, name, values):
        values, is_non_numeric = table.parse(name, inequalities=True)  # <7.0 becomes 7.0.

    column = _ParsedColumn(table, name, values, is_non_numeric)
    if _holds_numbers(column):
        if is_declared or are_codes(name, values):
            return ColumnVerdict(_kind_of_codes(column), is_code=True)
        return ColumnVerdict(_kind_of_numbers(column))
    if holds_dates(table, name):
        if is_declared:
            return ColumnVerdict(ColumnKind.CATEGORY, is_code=True)
        return ColumnVerdict(ColumnKind.DATE)
    return _verdict_on_text(column, is_declared)


def warn_if_mostly_numbers(table: Table, name: str, verdict: ColumnVerdict) -> None:
    """Warn if a feature is categorical only because of non-numeric cells among its numbers."""
    row = verdict.first_non_numeric_row
    if row is not None:
        warn(
            f"Column {quote(name)} is mostly numbers, but is read as categories because of values "
            f"such as {quote(table.cell(name, row))} in {table.place(row)}. If those mean missing, "
            f"pass them to {option('na')}."
        )


@dataclass(frozen=True)
class _ParsedColumn:
    """A table's column, after an attempt to read each cell as a number.

    The cells "5.1", "" and "n.d." give `values` [5.1, NaN, NaN] and `is_non_numeric`
    [False, False, True].
    """

    table: Table
    name: str
    values: Array
    is_non_numeric: Array


def _has_numeric_inequalities(table: Table, name: str, values: Array) -> bool:
    """Return whether the column has cells such as <7.0 that stand for measurements.

    A laboratory writes <7.0 for a result below its limit of detection. But among few distinct
    cells, such as 0, 1, 2 and >2, an inequality is a category of its own.
    """
    if np.isnan(values).all() or not any_matches(table.arrow(name), INEQUALITY):
        return False
    distinct_cells = table.text(name).levels
    return len(distinct_cells) >= _MIN_DISTINCT_CELLS_WITH_INEQUALITIES


def _holds_numbers(column: _ParsedColumn) -> bool:
    """Return whether the column is meant to be numeric, even if some of its cells are not.

    Reading such a column later raises an error that names its first non-numeric cell. Otherwise one
    typing mistake would silently turn a quantity into categories.
    """
    numbers = column.values[~np.isnan(column.values)]
    n_non_numeric = int(column.is_non_numeric.sum())
    if len(numbers) == 0:
        return n_non_numeric == 0  # A column whose cells are all missing counts as numeric.
    max_typos = max(1, _MAX_TYPOS_PER_NUMBER * len(numbers))
    if n_non_numeric <= max_typos:
        return True
    if len(np.unique(numbers)) < _MIN_DISTINCT_NUMBERS:
        return False
    return _has_few_distinct_texts(column) or _holds_annotated_measurements(column, numbers)


def _has_few_distinct_texts(column: _ParsedColumn) -> bool:
    """Return whether the non-numeric cells are a few texts that repeat, such as "n.d."."""
    text_of_row = column.table.text(column.name).codes  # Equal cells get equal integers.
    return len(np.unique(text_of_row[column.is_non_numeric])) <= _MAX_DISTINCT_MISSING_TEXTS


def _holds_annotated_measurements(column: _ParsedColumn, numbers: Array) -> bool:
    """Return whether most rows have decimals, so that a cell such as "7.1*" is a measurement."""
    n_with_decimals = np.count_nonzero(numbers != np.floor(numbers))
    if n_with_decimals <= len(column.table) / 2:
        return False
    return not any_matches(column.table.arrow(column.name), _LETTERED_CODE)


def _kind_of_numbers(column: _ParsedColumn) -> ColumnKind:
    """Return NUMBER, ID or ROW_NUMBER for a numeric column that does not hold codes."""
    n_rows = len(column.values)
    if n_rows <= _MAX_ROWS_WITHOUT_IDS:
        return ColumnKind.NUMBER
    return classify_numbers(column.name, column.values, n_rows)


def _kind_of_codes(column: _ParsedColumn) -> ColumnKind:
    """Return ID or TEXT for numeric codes that identify their rows, and otherwise CATEGORY."""
    if column.is_non_numeric.any():  # Codes such as 250, 401 and V45 are all text.
        return _text_or_category(column.table, column.name)
    n_rows = len(column.values)
    if n_rows <= _MAX_ROWS_WITHOUT_IDS:
        return ColumnKind.CATEGORY
    is_filled = ~np.isnan(column.values)
    if is_filled.mean() < _MIN_FILLED_ID_FRACTION:
        return ColumnKind.CATEGORY
    kind = classify_numbers(column.name, column.values[is_filled], n_rows)
    identifies_rows = kind in (ColumnKind.ID, ColumnKind.ROW_NUMBER)
    return ColumnKind.ID if identifies_rows else ColumnKind.CATEGORY


def _verdict_on_text(column: _ParsedColumn, is_declared: bool) -> ColumnVerdict:
    """Classify a column of neither numbers nor dates, and note if numbers may have been meant."""
    kind = _text_or_category(column.table, column.name)
    is_mostly_numbers = np.count_nonzero(~np.isnan(column.values)) > column.is_non_numeric.sum()
    if not is_mostly_numbers:
        return ColumnVerdict(kind)
    if is_declared or are_codes(column.name, column.values):
        return ColumnVerdict(kind)
    return ColumnVerdict(kind, first_non_numeric_row=int(column.is_non_numeric.argmax()))


def _text_or_category(table: Table, name: str) -> ColumnKind:
    """Return TEXT if most cells are filled and no value repeats, and otherwise CATEGORY."""
    if len(table) <= _MAX_ROWS_WITHOUT_IDS:
        return ColumnKind.CATEGORY
    cells = table.arrow(name)  # a pyarrow array
    first_filled = without_missing(cells[:_ROWS_SEARCHED_FIRST], table.missing).drop_null()
    if len(first_filled.unique()) < len(first_filled):
        return ColumnKind.CATEGORY
    filled = without_missing(cells, table.missing).drop_null()
    if len(filled.unique()) < len(filled):
        return ColumnKind.CATEGORY
    is_mostly_filled = len(filled) >= _MIN_FILLED_ID_FRACTION * len(cells)
    return ColumnKind.TEXT if is_mostly_filled else ColumnKind.CATEGORY
