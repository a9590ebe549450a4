"""Keeping the monitor's sequential test valid if the rows come in clusters.

The rows of a cluster, such as one customer's monthly scores, repeat some of their evidence. The
*design effect* (Kish 1965) is the factor by which that raises the variance of the summed errors.
Each row's log likelihood ratio is divided by it. This is exact for m copies of each row, whose
design effect is m, and is otherwise a normal approximation, checked in benchmarks/monitor.py.

The test sums the errors of every stretch of the log, short or long. A customer who returns each
month matters only in long stretches, and one who sends 500 requests in a day matters most in short
ones. So the design effect is estimated in *stretches* of several lengths, and the largest applies.

Within a stretch, each *block* of about 1,000 rows bears the excess variance in proportion to the
sizes of its rows' clusters. One busy customer then does not mute the rest of the log. All rows of
a block are discounted alike. To discount only the rows of large clusters would bias the test where
the size of a cluster depends on its outcome.
"""

from itertools import pairwise

import numpy as np

from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._data.rows import Rows
from calmix._utils.arrays import Array

# The number of rows in a block, and the ratio between one length of stretch and the next. Both are
# rules of thumb. Smaller values give noisier estimates, and more of them, which delays an alarm.
_BLOCK_ROWS = 1000
_LENGTH_RATIO = 8

# With a smaller effective number of clusters, the mean error cannot be told from their noise.
_MIN_CLUSTERS_TO_CENTRE = 5


def design_effects(rows: Rows, errors: Array, checkpoints: Checkpoints) -> Array:
    """Return the design effect, at least 1, for each row.

    Args:
        rows: The rows' clusters and any weights, in order of time.
        errors: Each row's outcome minus its prediction.
        checkpoints: The points at which a block may end.
    """
    assert rows.cluster is not None
    weight = np.ones(len(errors), np.float32) if rows.weight is None else rows.weight
    weight = weight.astype(np.float32, copy=False)
    totals = np.zeros(rows.cluster.max() + 1, np.float32)
    starts = checkpoints.first_new_rows
    starts = starts[_first_of_each(starts // _BLOCK_ROWS)]
    edges = np.append(starts, checkpoints.total_rows)  # those of the blocks
    largest = np.ones(len(starts), np.float32)
    length = _BLOCK_ROWS
    while True:
        first_blocks = _first_of_each(starts // length)
        for first, stop in pairwise([*first_blocks, len(starts)]):
            stretch = slice(edges[first], edges[stop])
            effects = _block_effects(
                rows.cluster[stretch],
                weight[stretch],
                errors[stretch],
                starts[first:stop] - starts[first],
                totals,
            )
            largest[first:stop] = np.maximum(largest[first:stop], effects)
        if len(first_blocks) == 1:
            return largest.repeat(np.diff(edges))
        length *= _LENGTH_RATIO


def _first_of_each(ascending: Array) -> Array:
    """Return the position at which each distinct value first occurs."""
    return np.flatnonzero(np.diff(ascending, prepend=-1))


def _block_effects(
    cluster: Array, weight: Array, errors: Array, starts: Array, totals: Array
) -> Array:
    """Estimate a stretch's design effect, and apportion it to the blocks that begin at `starts`."""
    squares = np.add.reduceat(np.square(weight), starts, dtype=float)
    pair_weights = weight * (_cluster_totals(cluster, weight, totals) - weight)
    pairs = np.add.reduceat(pair_weights, starts, dtype=float)
    del pair_weights  # It may be as long as the log.
    if pairs.sum() <= 0:  # No two rows share a cluster.
        return np.ones(len(starts))
    n_clusters = weight.sum(dtype=float) ** 2 / (squares.sum() + pairs.sum())  # Kish's formula
    excess = _design_effect(cluster, weight, errors, n_clusters, totals) - 1
    return np.asarray(1 + excess * (pairs / squares) / (pairs.sum() / squares.sum()))


def _design_effect(
    cluster: Array, weight: Array, errors: Array, n_clusters: float, totals: Array
) -> float:
    """Estimate the design effect of rows that have this effective number of clusters.

    The errors are centred, or else a real calibration error would pass for a correlation. With very
    few clusters they are not, which leaves each cluster the evidence of about one row.
    """
    from scipy.special import stdtrit

    terms = (weight * errors).astype(np.float32, copy=False)
    correction = 1.0
    if n_clusters >= _MIN_CLUSTERS_TO_CENTRE:
        terms -= weight * np.float32(terms.sum(dtype=float) / weight.sum(dtype=float))
        # As in an audit, the variance is raised until a normal 95% interval equals Student's.
        widening = stdtrit(n_clusters - 1, 0.975) / 1.96
        correction = n_clusters / (n_clusters - 1) * widening**2
    variance_if_independent = np.square(terms).sum(dtype=float)
    if variance_if_independent == 0:  # All errors are equal, so the rows may be copies.
        return len(cluster) / n_clusters
    variance = (terms * _cluster_totals(cluster, terms, totals)).sum(dtype=float)
    return float(correction * variance / variance_if_independent)


def _cluster_totals(cluster: Array, values: Array, totals: Array) -> Array:
    """Return, for each row, the sum of its cluster's values.

    `totals` is scratch space with a 0 for each cluster, and is left so. Unlike `np.bincount`, this
    takes no time for the clusters that these rows are not in.
    """
    np.add.at(totals, cluster, values)
    totals_by_row = totals[cluster]
    totals[cluster] = 0
    return totals_by_row
