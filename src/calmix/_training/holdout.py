"""Hold out a fraction of the rows, or divide them into cross-validation folds, without leakage.

These functions do the jobs of scikit-learn's `train_test_split` and `StratifiedGroupKFold`, and
choose the right behaviour from the data:

- Classes are stratified, so that each set has about the same class proportions.
- A cluster is a group of dependent rows, such as one patient's, or a row and its duplicates. It is
  never divided, or the model would be scored on rows much like those that it learned from.
- If the rows have times, the latest are held out, since the model will be used on later data.

If the data cannot be divided, the error tells the user what to change.
"""

import numpy as np

from calmix._data.dataset import Dataset
from calmix._data.splits import assign_folds, hold_out, time_folds
from calmix._models.tasks.base import Task
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote


def hold_out_rows(
    data: Dataset, rows: Array, fraction: float, task: Task, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Hold out about this fraction of some rows.

    Args:
        data: All the rows, with their targets and any clusters or times.
        rows: The indices in `data` of the rows to divide.
        fraction: The fraction of them to hold out, at most 0.5. A division by time rounds it to
            1/2, 1/3, 1/4 and so on.
        task: Classification, which is stratified by class, or regression, which is not.
        rng: The source of randomness. A division by time does not use it.

    Returns:
        The indices in `data` of the remaining rows, and of the held-out rows.
    """
    subset = data[rows]
    if subset.time is None:
        strata = task.strata(subset.y)
        remaining, held_out = hold_out(len(rows), strata, fraction, rng, subset.cluster)
    else:
        remaining, held_out = _hold_out_latest(subset.time, subset.cluster, fraction)
    if not len(held_out):
        raise CalmixError(
            f"No class of {quote(task.target)} has enough rows to hold some out. "
            "Give several rows of each."
        )
    if not len(remaining):
        raise CalmixError(
            "The rows all share a cluster or a time, so none can be held out. "
            "Give more clusters or times."
        )
    return rows[remaining], rows[held_out]


def _hold_out_latest(time: Array, cluster: Array | None, fraction: float) -> tuple[Array, Array]:
    """Return the positions of the earlier rows, and of about this fraction that are the latest."""
    n_periods = round(1 / fraction)  # such as 5 for a fraction of 0.2
    is_latest = time_folds(time, n_periods) == 0  # Periods are numbered back from the latest.
    if cluster is None:
        is_remaining = ~is_latest
    else:
        # An earlier row that shares a cluster with a held-out row is left out of both sets.
        is_remaining = ~np.isin(cluster, cluster[is_latest])
    return np.flatnonzero(is_remaining), np.flatnonzero(is_latest)


def draw_folds(data: Dataset, n_folds: int, task: Task, rng: np.random.Generator) -> Array:
    """Return each row's fold, from 0. With few rows or clusters, there are fewer than `n_folds`."""
    # Single rows can be stratified by a numeric target too, and whole clusters only by class.
    strata = data.y if data.cluster is None else task.strata(data.y)
    folds = assign_folds(len(data), n_folds, rng, strata, data.cluster)
    all_in_first_fold = not folds.any()
    if all_in_first_fold:
        raise CalmixError(
            "The training rows are all in one cluster, so none can be held out. Give more clusters."
        )
    return folds
