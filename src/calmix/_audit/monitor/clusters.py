"""Keeping the monitor's sequential test valid if the rows come in clusters.

The rows of a cluster, such as one customer's monthly scores, repeat some of their evidence. The
*design effect* (Kish 1965) is the factor by which that raises the variance of the summed errors.
Each row's log likelihood ratio is divided by it. This is exact for m copies of each row, whose
design effect is m, and is otherwise a normal approximation, checked in benchmarks/monitor.py.

The test sums the errors of every stretch of the log, short or long. A customer who returns each
month matters only in long stretches, and one who sends 500 requests in a day matters most in short
ones. So the log is cut into blocks at several scales, and each row gets the largest design effect
of the blocks that hold it. All rows of a block get the same one. To discount only the rows of large
clusters would bias the test where the size of a cluster depends on its outcome.
"""

from itertools import pairwise

import numpy as np

from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._data.rows import Rows
from calmix._utils.arrays import Array

# The number of rows in the smallest blocks, and the ratio between one scale and the next. Both are
# rules of thumb. Smaller values give noisier estimates, and more of them, which delays an alarm.
_SMALLEST_BLOCK_ROWS = 1000
_SCALE_RATIO = 8

# With a smaller effective number of clusters, a block's mean error cannot be told from their noise.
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
    totals = np.zeros(rows.cluster.max() + 1, np.float32)
    largest = np.ones(len(checkpoints), np.float32)
    block_rows = _SMALLEST_BLOCK_ROWS
    while True:
        block_of_checkpoint = checkpoints.first_new_rows // block_rows
        _, first_checkpoints = np.unique(block_of_checkpoint, return_index=True)
        edges = [*checkpoints.first_new_rows[first_checkpoints], checkpoints.total_rows]
        effects = [
            _design_effect(rows.cluster[start:stop], weight[start:stop], errors[start:stop], totals)
            for start, stop in pairwise(edges)
        ]
        n_checkpoints = np.diff(first_checkpoints, append=len(checkpoints))
        np.maximum(largest, np.repeat(effects, n_checkpoints), out=largest)
        if len(effects) == 1:
            return checkpoints.repeat_for_rows(largest)
        block_rows *= _SCALE_RATIO


def _design_effect(cluster: Array, weight: Array, errors: Array, totals: Array) -> float:
    """Estimate one block's design effect. `totals` is scratch space with a 0 for each cluster.

    The errors are centred, or else a real calibration error would pass for a correlation. With very
    few clusters they are not, which leaves each cluster the evidence of about one row.
    """
    from scipy.special import stdtrit

    total_weight = weight.sum(dtype=float)
    n_clusters = total_weight**2 / _sum_of_squared_totals(cluster, weight, totals)
    terms = (weight * errors).astype(np.float32, copy=False)
    correction = 1.0
    if n_clusters >= _MIN_CLUSTERS_TO_CENTRE:
        terms -= weight * np.float32(terms.sum(dtype=float) / total_weight)
        # As in an audit, the variance is raised until a normal 95% interval is as wide as Student's.
        widening = stdtrit(n_clusters - 1, 0.975) / 1.96
        correction = n_clusters / (n_clusters - 1) * widening**2
    variance_if_independent = np.square(terms).sum(dtype=float)
    if variance_if_independent == 0:  # All errors are equal, so the rows may be copies.
        return float(len(cluster) / n_clusters)
    variance = _sum_of_squared_totals(cluster, terms, totals)
    return float(correction * variance / variance_if_independent)


def _sum_of_squared_totals(cluster: Array, values: Array, totals: Array) -> float:
    """Sum the values by cluster, and return the sum of the squares. `totals` is left all 0.

    Unlike `np.bincount`, this takes no time for the clusters that are not in the block.
    """
    np.add.at(totals, cluster, values.astype(np.float32, copy=False))
    result = float((values * totals[cluster]).sum(dtype=float))
    totals[cluster] = 0
    return result
