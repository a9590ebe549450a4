"""Finding label leakage: columns that are the target in another form, or predict it too well.

A model that learns from such a column looks perfect in testing, and fails if the column is not
known at the time of prediction. `check_leaks` therefore runs before training on a table. It makes
three tests on a sample of the training rows. The first two raise errors, and the third warns.

1. Relabelling: a column names the class in other words, as "refunded" might (`relabelling.py`).
2. Rescaling: a numeric column is a monotonic function of a numeric target.
3. Strength: a column alone explains nearly all of the target's variance, by adjusted R².

Each finding is reported as a `Doubt`: an observation with advice, which the report repeats.
"""

from collections.abc import Iterator

import numpy as np

from calmix._data.dataset import Dataset
from calmix._data.splits import dense_rank
from calmix._io.tables.table import Table
from calmix._models.tables.columns import Category, Number, Text
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._models.tasks.base import Task
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables.relabelling import find_relabellings
from calmix._utils.arrays import Array
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.notes import Doubt, warn_of_doubt

# The tests use at most this many rows.
_MAX_ROWS = 5000

# Rescaling is tested only on at least this many rows.
_MIN_RESCALED_ROWS = 10
# Rounding may cost a rescaled target this fraction of its variance.
_MAX_ROUNDING_LOSS = 5e-5
# The squared rank correlation with the target must also exceed this, because a single extreme row
# can give any two columns a linear correlation near 1.
_MIN_RANK_R2 = 0.99

# For the test of strength, a numeric column is cut into up to this many bins...
_MAX_BINS = 50
# ...of at least this many rows each.
_MIN_ROWS_PER_BIN = 8


def check_leaks(
    schema: Schema,
    table: Table,
    parsed: ColumnValues,
    train: Dataset,
    task: Task,
    request: TrainingRequest,
) -> None:
    """Refuse a disguised target unless the user allows it, and warn of very strong columns.

    Args:
        schema: The fitted encoding of each column.
        table: The training table.
        parsed: That table's cells, as the schema has parsed them.
        train: The encoded training rows, in random order.
        task: Classification or regression.
        request: The options, which name the columns that are allowed to leak.
    """
    sample = train[:_MAX_ROWS]
    allowed = {table.resolve(name) for name in request.options.allow_leak}
    leaks = _find_disguised_targets(schema, table, parsed, sample, task)
    refused = [name for name in leaks if name not in allowed]
    if refused:
        request.raise_or_warn(_leak_doubt(refused))
    # A leak that the user allowed still gets the warning. The dict drops repeats, and keeps order.
    suspects = dict.fromkeys([*leaks, *_find_strong_columns(schema, sample, task)])
    strong = [name for name in suspects if name not in refused]
    if strong:
        warn_of_doubt(_strong_column_doubt(strong))


def _find_disguised_targets(
    schema: Schema, table: Table, parsed: ColumnValues, sample: Dataset, task: Task
) -> list[str]:
    """Return the columns that are the target relabelled or rescaled (tests 1 and 2)."""
    # `sample.position` holds the index of each sampled row in the table.
    numeric_columns = {
        column.name: column_values[sample.position]
        for column, column_values in zip(schema.of_kind(Number), parsed.numbers, strict=True)
    }
    category_ids = {
        column.name: table.text(column.name).codes[sample.position]
        for column in schema.columns
        if isinstance(column, Category | Text)
    }
    labels = dense_rank(sample.y)  # the distinct targets, numbered from 0
    leaks = find_relabellings(numeric_columns | category_ids, labels)
    is_regression = not task.classes
    if is_regression:
        for name, column_values in numeric_columns.items():
            if name not in leaks and _is_rescaled_target(column_values, sample.y):
                leaks.append(name)
    return leaks


def _is_rescaled_target(values: Array, targets: Array) -> bool:
    """Return whether a column is the target in other units, or on a scale such as its logarithm."""
    is_known = ~np.isnan(values)
    if is_known.sum() < max(_MIN_RESCALED_ROWS, len(targets) / 2):
        return False
    x = values[is_known]
    y = targets[is_known]
    if len(np.unique(y)) < 3 or x.min() == x.max():
        return False
    rank_r2 = np.corrcoef(_ranks(x), _ranks(y))[0, 1] ** 2
    # Dividing by the largest value keeps the squares from overflowing.
    linear_r2 = np.corrcoef(x / np.abs(x).max(), y / np.abs(y).max())[0, 1] ** 2
    return bool(rank_r2 > _MIN_RANK_R2 and max(rank_r2, linear_r2) > 1 - _MAX_ROUNDING_LOSS)


def _ranks(values: Array) -> Array:
    """Return twice each value's mid-rank, so that ties share one."""
    ordered = np.sort(values)
    return np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")


def _find_strong_columns(schema: Schema, sample: Dataset, task: Task) -> Iterator[str]:
    """Yield the columns that alone explain nearly all of the target's variance (test 3)."""
    for column, feature_slice in zip(schema.columns, schema.spans, strict=True):
        if isinstance(column, Text):
            continue
        features = sample.features[:, feature_slice]
        if isinstance(column, Category):
            bins = features.argmax(axis=1)  # The features are one-hot, so each level is a bin.
        else:
            bins = _quantile_bins(features[:, 0])  # Later features, such as flags, are ignored.
        if _adjusted_r2(bins, sample.y, task) >= task.min_leak_r2:
            yield column.name


def _quantile_bins(values: Array) -> Array:
    """Return each value's bin number, for bins that hold about equally many rows."""
    n_bins = min(_MAX_BINS, max(2, len(values) // _MIN_ROWS_PER_BIN))
    edges = np.quantile(values, np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.searchsorted(edges, values)


def _adjusted_r2(bins: Array, targets: Array, task: Task) -> float:
    """Return the fraction of variance that the bins' means explain, adjusted for their number."""
    bins = dense_rank(bins)  # Renumber them, to leave out any empty bins.
    n_bins = int(bins.max()) + 1
    n_rows = len(targets)
    # With all rows in one bin, the within-group sum of squares is the total sum of squares.
    total_sum_of_squares = task.within_group_sum_of_squares(targets, np.zeros_like(bins))
    if total_sum_of_squares == 0 or n_bins > n_rows / 2:
        return 0.0
    variance_within = task.within_group_sum_of_squares(targets, bins) / (n_rows - n_bins)
    return 1 - variance_within / (total_sum_of_squares / (n_rows - 1))


def _leak_doubt(names: list[str]) -> Doubt:
    """Write the message about columns that are the target relabelled or rescaled."""
    advice = (
        "If it is not known at the time of prediction, leave it out with "
        f"{option('drop', names[0])}; if it is, pass {option('allow_leak', names[0])}."
    )
    if len(names) == 1:
        subject = f"Column {quote(names[0])} is"
    else:
        subject = f"The columns {quote_all(names)} are"
        advice += " Do likewise for the others."
    return Doubt(f"{subject} the target in another form, so a model would look perfect.", advice)


def _strong_column_doubt(names: list[str]) -> Doubt:
    """Write the warning about columns that each predict the target almost perfectly."""
    if len(names) == 1:
        subject = f"Column {quote(names[0])}"
    else:
        subject = f"Each of the columns {quote_all(names)}"
    advice = (
        "If such a column is not known at the time of prediction, the results are too optimistic: "
        f"leave it out with {option('drop')}."
    )
    return Doubt(f"{subject} alone predicts the target almost perfectly.", advice)
