"""Warn when the rows to predict hold a kind of value that never occurred in training.

There are two kinds: a new *level* (one value of a categorical column), and a missing number in a
column that was always filled. The model still predicts such rows, but has learned nothing of them.

`Schema.read` runs both checks on every input, even a single record, so each returns early if there
is nothing to report. `Category` and `Number` are the fitted encodings of the two kinds of column.
"""

import numpy as np

from calmix._io.tables.table import Table
from calmix._models.tables.columns import Category, Number
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote, quote_some
from calmix._utils.notes import warn


class UnseenValueCheck:
    """The two checks, for the categorical and numeric columns of one model.

    Args:
        categories: The encodings of the categorical columns.
        numbers: The encodings of the numeric columns, including dates.
        min_missing_fraction: The fraction of the rows that must lack a number to cause a warning.
    """

    def __init__(
        self, categories: list[Category], numbers: list[Number], min_missing_fraction: float
    ) -> None:
        self._categories = categories
        self._numbers = numbers
        self._min_missing_fraction = min_missing_fraction
        codes = [_new_level_code(category) for category in categories]
        self._new_level_codes = np.array(codes, np.int16)[:, None]  # (categories, 1)
        # An encoding has a flag for missing values only if training saw some.
        self._was_never_missing = ~np.array([number.flag_missing for number in numbers], bool)

    def warn_of_new_levels(self, table: Table, codes: Array) -> None:
        """Warn of each column with new levels. `codes` are the cells' levels, (columns, rows)."""
        is_new = codes == self._new_level_codes
        if not is_new.any():
            return
        for category, is_new_in_row in zip(self._categories, is_new, strict=True):
            if not is_new_in_row.any():
                continue
            name = table.resolve(category.name)  # The name as this table spells it.
            new_cells = table.text(name).strings()[is_new_in_row]
            new_levels = list(dict.fromkeys(new_cells))
            first_place = table.place(int(is_new_in_row.argmax()))  # Such as "line 7 of 'new.csv'".
            warn(
                f"Column {quote(name)} has {quote_some(new_levels)}, not seen in training, first "
                f"in {first_place}. The model knows nothing about such levels.",
                kind="new_levels",
                column=name,
            )

    def warn_if_newly_missing(self, table: Table, is_missing: Array) -> None:
        """Warn of each column that lacks numbers only now. `is_missing` is (columns, rows)."""
        if not is_missing.any():
            return
        n_missing = is_missing.sum(axis=1)
        is_notable = n_missing >= self._min_missing_fraction * len(table)
        for index in np.flatnonzero(is_notable & self._was_never_missing).tolist():
            name = table.resolve(self._numbers[index].name)
            first_place = table.place(int(is_missing[index].argmax()))
            warn(
                f"Column {quote(name)} is missing in {plural(int(n_missing[index]), 'row')}, first "
                f"in {first_place}, but was never missing in training. Its mean is used instead.",
                kind="newly_missing",
                column=name,
            )


def _new_level_code(category: Category) -> int:
    """Return the code that reveals a new level in this column, or -1, which no cell has.

    With the levels ["red", "blue"], red has the code 0, blue has 1, and any other level has 2. If
    the list is not `complete`, rare training levels also have 2, so a new one cannot be recognised.
    """
    return len(category.levels) if category.complete else -1
