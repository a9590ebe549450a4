"""Summarising the training rows, so that a saved model can detect distribution shift.

The `Profile` that `fit_profile` returns is saved with the model, and new rows are compared with it
at prediction. `summarize_rows` does most of the work. This module adds, for each column with very
many levels (distinct values), how often a new row's level should be unknown.
"""

import numpy as np

from calmix._data.rows import MIN_POOLED_ROWS
from calmix._io.tables.table import Table
from calmix._models.tables.columns import Category, TargetEncoding
from calmix._models.tables.drift import Profile
from calmix._models.tables.profile_fitting import summarize_rows
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array


def fit_profile(schema: Schema, table: Table, parsed: ColumnValues, rows: Array) -> Profile:
    """Summarise the training rows of a table.

    Args:
        schema: The fitted encoding of each column.
        table: The whole table.
        parsed: Its numbers and its categories' levels, as `schema` has read them.
        rows: The positions of the training rows in the table.
    """
    one_hot_by_name = {encoding.name: encoding for encoding in schema.of_kind(Category)}
    unknown_fractions = [
        _expected_unknown_fraction(table, rows, one_hot_by_name[encoding.name], encoding)
        for encoding in schema.of_kind(TargetEncoding)
    ]
    return summarize_rows(schema, parsed, rows, unknown_fractions)


def _expected_unknown_fraction(
    table: Table, rows: Array, one_hot: Category, target_encoding: TargetEncoding
) -> float:
    """Estimate, by leaving out each row in turn, how often a new row's level will be unknown.

    The column's commonest levels are saved in `one_hot`, and others in `target_encoding`. A level
    that fewer than `MIN_POOLED_ROWS` rows have is in neither, and so is unknown.
    """
    cells = table.text(target_encoding.name)
    codes = cells.codes[rows]  # each row's level as a number, or -1 for an empty cell
    # `among` gives each row's index in the list of saved levels, or -1 if it is not there.
    is_unknown = cells.among([*one_hot.levels, *target_encoding.levels])[rows] < 0
    # Count the rows that share each row's level. Adding 1 allows for the code -1.
    level_sizes = np.bincount(codes + 1)[codes + 1]
    # With one row fewer, a level of this size would be too rare to be saved.
    is_unknown_if_left_out = level_sizes == MIN_POOLED_ROWS
    return float(np.mean((codes >= 0) & (is_unknown | is_unknown_if_left_out)))
