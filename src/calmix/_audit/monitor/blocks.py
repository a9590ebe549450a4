"""Dividing a log into blocks of consecutive rows, and sampling the rows of a block.

The checks behind the monitor's verdict compare blocks and not calendar periods, so that the user's
choice of a period cannot change the verdict. Rows with the same time have no order, so a block
never divides them.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from calmix._data.predictions import Predictions
from calmix._data.rows import kish_effective_size
from calmix._data.splits import dense_rank
from calmix._utils.arrays import Array
from calmix.metrics._drift import sample_indices


def time_blocks(times: Array, size: int) -> list[slice]:
    """Cut rows with ascending times into blocks of at least `size` rows, the earliest first.

    The blocks are counted off from the end, and any rows left over join the first block. With too
    few rows for one block, they all form one.
    """
    edges = [len(times)]
    while edges[-1] >= 2 * size:
        start = first_row_of_time(times, edges[-1] - size)
        if start < size:
            break
        edges.append(start)
    return [slice(start, stop) for start, stop in pairwise([0, *reversed(edges)])]


def first_row_of_time(times: Array, row: int) -> int:
    """Return the first of the rows that have the same time as this one."""
    return int(np.searchsorted(times, times[row]))


def earliest_rows(times: Array, n_rows: int) -> slice:
    """Return the first `n_rows` rows, and any others with the time of the last of them."""
    return slice(0, int(np.searchsorted(times, times[n_rows - 1], "right")))


def latest_rows(times: Array, n_rows: int) -> slice:
    """Return the last `n_rows` rows, and any others with the time of the first of them."""
    return slice(first_row_of_time(times, len(times) - n_rows), len(times))


def for_metrics(rows: Predictions, max_rows: int | None = None) -> Predictions:
    """Return some labelled rows of a log as an audit would hold them, or a random sample of them.

    A log's weights and clusters are scaled and numbered for all of its rows. Metrics need weights
    that average 1, and take time in proportion to the highest number of a cluster.
    """
    if max_rows is not None and len(rows) > max_rows:
        rows = rows[sample_indices(len(rows), max_rows)]
    if rows.weight is not None:
        weight = rows.weight.astype(float)
        rows = replace(rows, weight=weight / weight.mean())
    if rows.cluster is not None and rows.cluster.max() >= len(rows):
        rows = replace(rows, cluster=dense_rank(rows.cluster))
    return rows


def representative_rows(rows: Predictions, max_rows: int) -> Predictions:
    """Return unweighted rows with the distribution of the population behind these.

    With weights or with many clusters, they are only as many as the effective sample size, so that
    a test may take them for independent.
    """
    rows = replace(rows, group=None)
    if len(rows) > max_rows:
        rows = rows[sample_indices(len(rows), max_rows)]
    if rows.is_simple_sample:
        return rows
    weight = rows.weigh(np.ones(len(rows)))
    if not weight.any():
        return replace(rows[:0], weight=None, cluster=None)
    size = min(round(kish_effective_size(weight)), len(rows.one_row_per_person()))
    # Take rows at even steps of weight, in order of their score. Random draws would add noise.
    order = np.argsort(next(iter(rows.drift_scores().values())))
    cumulative_weight = np.cumsum(weight[order])
    steps = (np.arange(size) + 0.5) / size * cumulative_weight[-1]
    chosen = order[np.searchsorted(cumulative_weight, steps)]
    return replace(rows[chosen], weight=None, cluster=None)
