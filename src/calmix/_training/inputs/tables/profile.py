"""Summarising the training rows, so that a saved model can detect distribution shift.

The `Profile` that `fit_profile` returns is saved with the model, and new rows are compared with it
at prediction. It holds:

- the quantiles of each numeric or date column, and how often the column is missing;
- the frequency of each level (distinct value) of each categorical column;
- for each column with very many levels, how often a new row's level should be unknown;
- a margin by which a new row's numbers may exceed the training range before the row is flagged.
"""

import numpy as np

from calmix._data.rows import MIN_POOLED_ROWS
from calmix._io.tables.table import Table
from calmix._models.tables.category_drift import LevelLayout
from calmix._models.tables.columns import Category, Date, Number, TargetEncoding
from calmix._models.tables.drift import Profile
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array
from calmix.metrics._drift import MIN_MARGIN, distance_outside_range, stored_quantiles

# The margin is set so that about this fraction of rows like the training rows lie beyond it.
_OUTLIER_FRACTION = 0.003
# The largest margin, in widths of a column's range.
_MAX_MARGIN = 10.0


def fit_profile(schema: Schema, table: Table, parsed: ColumnValues, rows: Array) -> Profile:
    """Summarise the training rows of a table.

    Args:
        schema: The fitted encoding of each column.
        table: The whole table.
        parsed: Its numbers and its categories' levels, as `schema` has read them.
        rows: The positions of the training rows in the table.
    """
    quantiles = []
    fractions_below = []  # For each quantile, the fraction of the values at or below it.
    missing_fractions = []
    overshoots = np.zeros(len(rows))  # Each row's largest, over the columns.
    # The encodings of the kind `Number` include those of dates.
    for encoding, whole_column in zip(schema.of_kind(Number), parsed.numbers, strict=True):
        values = whole_column[rows]
        sorted_values = np.sort(values[~np.isnan(values)])
        column_quantiles, column_fractions_below = stored_quantiles(sorted_values)
        quantiles.append(column_quantiles)
        fractions_below.append(column_fractions_below)
        missing_fractions.append(1 - len(sorted_values) / len(rows))
        if not isinstance(encoding, Date):
            for row, overshoot in _leave_one_out_overshoots(values, sorted_values):
                overshoots[row] = max(overshoots[row], overshoot)

    one_hot_by_name = {encoding.name: encoding for encoding in schema.of_kind(Category)}
    unknown_fractions = [
        _expected_unknown_fraction(table, rows, one_hot_by_name[encoding.name], encoding)
        for encoding in schema.of_kind(TargetEncoding)
    ]
    level_counts = LevelLayout.of(schema).count_rows(parsed.levels[:, rows])
    return Profile(
        schema=schema,
        n_rows=float(len(rows)),
        quantiles=np.array(quantiles, float),
        fractions_below=np.array(fractions_below, float),
        missing_fractions=np.array(missing_fractions, float),
        level_fractions=level_counts / len(rows),
        unknown_fractions=np.array(unknown_fractions, float),
        margin=_choose_margin(overshoots),
    )


def _leave_one_out_overshoots(values: Array, sorted_values: Array) -> list[tuple[int, float]]:
    """Return (row, overshoot) for the rows with a column's lowest and highest value.

    A row's overshoot is how far it lies outside the range of the other rows, in widths of that
    range. If the other ages run from 20 to 60, an age of 70 overshoots by 0.25. Only the two
    extreme rows can overshoot. `sorted_values` leaves out the missing values.
    """
    lowest, second_lowest = sorted_values[:2]
    second_highest, highest = sorted_values[-2:]
    below = distance_outside_range(lowest, second_lowest, highest)
    above = distance_outside_range(highest, lowest, second_highest)
    return [(int(np.nanargmin(values)), float(below)), (int(np.nanargmax(values)), float(above))]


def _choose_margin(overshoots: Array) -> float:
    """Return the overshoot that about `_OUTLIER_FRACTION` of the training rows reach."""
    n_outliers = max(1, int(_OUTLIER_FRACTION * len(overshoots)))
    margin = np.sort(overshoots)[-n_outliers]
    return float(np.clip(margin, MIN_MARGIN, _MAX_MARGIN))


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
