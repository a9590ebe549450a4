"""Summarising the rows that a model was fitted on, so that it can detect distribution shift.

The `Profile` that `summarize_rows` returns is saved with the model, and new rows are compared with
it at prediction. It holds:

- the quantiles of each numeric or date column, and how often the column is missing;
- the frequency of each level (distinct value) of each categorical column;
- a margin by which a new row's numbers may exceed the earlier range before the row is flagged.
"""

from collections.abc import Sequence

import numpy as np

from calmix._data.rows import kish_effective_size
from calmix._models.tables.category_drift import LevelLayout
from calmix._models.tables.columns import Date, Number
from calmix._models.tables.drift import Profile
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array
from calmix.metrics._distributions import MIN_MARGIN, distance_outside_range, stored_quantiles

# The margin is set so that about this fraction of rows like the training rows lie beyond it.
_OUTLIER_FRACTION = 0.003
# The largest margin, in widths of a column's range.
_MAX_MARGIN = 10.0


def summarize_rows(
    schema: Schema,
    parsed: ColumnValues,
    rows: Array,
    unknown_fractions: Sequence[float] = (),
    weight: Array | None = None,
) -> Profile:
    """Summarise some rows of a table.

    Args:
        schema: The encoding of each column.
        parsed: The table's numbers and its categories' levels, as `schema` describes them.
        rows: The positions of the rows to summarise.
        unknown_fractions: For each column with too many levels for one-hot encoding, the fraction
            of new rows that are expected to have a level that the model does not know.
        weight: The sampling weight of each of `rows`, to summarise the population behind them.
    """
    quantiles = []
    fractions_below = []  # For each quantile, the fraction of the values at or below it.
    missing_fractions = []
    # How far each row lies outside the range of all other rows, in its most extreme column.
    overshoots = np.zeros(len(rows))
    # The encodings of the kind `Number` include those of dates.
    for encoding, whole_column in zip(schema.of_kind(Number), parsed.numbers, strict=True):
        values = whole_column[rows]
        is_missing = np.isnan(values)
        present = values[~is_missing]
        sorted_values = np.sort(present)
        sorted_weight = None if weight is None else weight[~is_missing][present.argsort()]
        column_quantiles, column_fractions = stored_quantiles(sorted_values, weight=sorted_weight)
        quantiles.append(column_quantiles)
        fractions_below.append(column_fractions)
        missing_fractions.append(np.average(is_missing, weights=weight))
        if not isinstance(encoding, Date):  # New dates are expected to lie beyond the range.
            for row, overshoot in _leave_one_out_overshoots(values, sorted_values):
                overshoots[row] = max(overshoots[row], overshoot)

    total_weight = len(rows) if weight is None else weight.sum()
    # Kish's effective size is the number of unweighted rows that would be as informative.
    effective_rows = float(len(rows)) if weight is None else kish_effective_size(weight)
    level_counts = LevelLayout.of(schema).count_rows(parsed.levels[:, rows], weight)
    return Profile(
        schema=schema,
        n_rows=effective_rows,
        quantiles=np.array(quantiles, float),
        fractions_below=np.array(fractions_below, float),
        missing_fractions=np.array(missing_fractions, float),
        level_fractions=level_counts / total_weight,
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
