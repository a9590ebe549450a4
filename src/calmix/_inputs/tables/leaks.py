"""Finding a column that gives the target away."""

import numpy as np

from calmix._arrays import Array
from calmix._errors import option, quote, warn
from calmix._tables.columns import Category, Text
from calmix._tables.schema import Schema

_MAX_ROWS, _GROUPS = 5000, 50
_SUSPICIOUS = {"classification": 0.88, "regression": 0.98}  # the share of the target's variance explained


def warn_of_leaks(schema: Schema, features: Array, y: Array, task: str) -> None:
    """Warn of each column that alone predicts the target almost perfectly. The rows must be in random order."""
    features, y = features[:_MAX_ROWS], y[:_MAX_ROWS]
    for column, block in zip(schema.columns, schema.blocks(features), strict=True):
        groups = block.argmax(axis=1) if isinstance(column, Category) else _quantile_groups(block[:, 0])
        if not isinstance(column, Text) and _explained(groups, y, task) >= _SUSPICIOUS[task]:
            warn(
                f"Column {quote(column.name)} alone predicts the target almost perfectly. If it is not known at "
                f"the time of prediction, leave it out with {option('drop')}."
            )


def _quantile_groups(values: Array) -> Array:
    count = min(_GROUPS, max(2, len(values) // 8))
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count, method="inverted_cdf"), values)


def _explained(groups: Array, y: Array, task: str) -> float:
    """R² of the groups' means, adjusted for their number; for classes, of the one-hot target."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)

    def scatter(index: Array, size: Array) -> float:
        if task == "regression":
            return float(((y - (np.bincount(index, y) / size)[index]) ** 2).sum())
        table = np.zeros((len(size), int(y.max()) + 1))
        np.add.at(table, (index, y.astype(int)), 1)
        return float(len(y) - ((table**2).sum(axis=1) / size).sum())

    total = scatter(np.zeros_like(groups), np.array([len(y)]))
    if not total or len(sizes) > len(y) / 2:
        return 0.0
    return 1 - scatter(groups, sizes) / (len(y) - len(sizes)) / (total / (len(y) - 1))
