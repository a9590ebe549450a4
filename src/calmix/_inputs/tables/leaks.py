"""Finding a column that gives the target away."""

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import option, quote, warn
from calmix._inputs.tables.columns import Category, Text
from calmix._inputs.tables.schema import Schema
from calmix._tasks.base import Task

_MAX_ROWS, _GROUPS = 5000, 50


def warn_of_leaks(schema: Schema, features: Array, y: Array, task: Task) -> None:
    """Warn of each column that alone predicts the target almost perfectly. The rows must be in random order."""
    features, y = features[:_MAX_ROWS], y[:_MAX_ROWS]
    for column, span in zip(schema.columns, schema.spans, strict=True):
        block = features[:, span]
        groups = block.argmax(axis=1) if isinstance(column, Category) else _quantile_groups(block[:, 0])
        if not isinstance(column, Text) and _explained(groups, y, task) >= task.leak_share:
            warn(
                f"Column {quote(column.name)} alone predicts the target almost perfectly. If it is not known at "
                f"the time of prediction, leave it out with {option('drop')}."
            )


def _quantile_groups(values: Array) -> Array:
    count = min(_GROUPS, max(2, len(values) // 8))
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count, method="inverted_cdf"), values)


def _explained(groups: Array, y: Array, task: Task) -> float:
    """R² of the groups' means, adjusted for their number."""
    distinct, groups = np.unique(groups, return_inverse=True)
    if not (total := task.scatter(y, np.zeros_like(groups))) or len(distinct) > len(y) / 2:
        return 0.0
    return 1 - task.scatter(y, groups) / (len(y) - len(distinct)) / (total / (len(y) - 1))
