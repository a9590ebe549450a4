"""Keeping the monitor's sequential test valid if the rows come in clusters.

The rows of a cluster, such as one customer's monthly scores, repeat some of their evidence. The
*design effect* (Kish 1965) is the factor by which that raises the variance of the summed errors.
Each row's log likelihood ratio is divided by it. This is exact for m copies of each row, whose
design effect is m, and is otherwise a normal approximation, checked in benchmarks/monitor.py.

The test sums the errors of every part of the log, short or long. A customer who returns each
month matters only in long parts, and one who sends 500 requests in a day matters most in short
ones. So the design effect is estimated in fixed windows of several lengths, and the largest
applies. The longest window is the whole log, so later rows can revise the estimate.

A window consists of *blocks* of about 1,000 rows. A block whose rows belong to larger clusters is
discounted more, so that one busy customer does not mute the rest of the log. All rows of a block
are discounted alike. To discount only the rows of large clusters would bias the test where the size
of a cluster depends on its outcome.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._data.rows import Rows
from calmix._data.splits import dense_rank
from calmix._utils.arrays import Array

# The number of rows in a block, and the ratio between one length of window and the next. Both are
# rules of thumb. Smaller values give noisier estimates, and more of them, which delays an alarm.
_BLOCK_ROWS = 1000
_LENGTH_RATIO = 8

# With a smaller effective number of clusters, the mean error cannot be told from their noise.
_MIN_CLUSTERS_TO_CENTRE = 5

# To look up one cluster's total costs about as much as to scan this many. Only speed depends on it.
_LOOKUP_COST = 10
# If at most this fraction of the rows share a cluster, it is quicker to list and sum only those.
_MAX_LISTED_FRACTION = 0.25


@dataclass(frozen=True, kw_only=True)
class _Window:
    """Consecutive blocks, in which some rows share a cluster.

    Attributes:
        rows: The positions of its rows.
        blocks: The positions of its blocks.
        n_clusters: Its effective number of clusters, by Kish's formula.
        excess_factors: Each block's excess variance, relative to that of the whole window.
        repeats: If few of its rows share a cluster, their positions within it.
        repeat_clusters: The clusters of those rows, numbered from 0.
    """

    rows: slice
    blocks: slice
    n_clusters: float
    excess_factors: Array
    repeats: Array | None = None
    repeat_clusters: Array | None = None


class Clustering:
    """How a log's clusters lie in time, from which the design effect of any errors follows.

    Args:
        rows: The rows' clusters and any weights, in order of time.
        checkpoints: The points at which a block may end.
    """

    def __init__(self, rows: Rows, checkpoints: Checkpoints) -> None:
        assert rows.cluster is not None
        self._cluster = rows.cluster
        weight = np.ones(len(rows), np.float32) if rows.weight is None else rows.weight
        self._weight = weight.astype(np.float32, copy=False)
        self._totals = np.zeros(rows.cluster.max() + 1, np.float32)  # scratch space, left all 0
        starts = checkpoints.first_new_rows
        starts = starts[_first_of_each(starts // _BLOCK_ROWS)]
        self._edges = np.append(starts, checkpoints.total_rows)  # those of the blocks

        self._windows: list[_Window] = []
        length = _BLOCK_ROWS
        while True:
            first_blocks = _first_of_each(starts // length)
            for first, stop in pairwise([*first_blocks, len(starts)]):
                self._add_window(slice(first, stop))
            if len(first_blocks) == 1:
                break
            length *= _LENGTH_RATIO

    def design_effects(self, errors: Array) -> Array:
        """Return each row's design effect, at least 1, given its outcome minus its prediction."""
        largest = np.ones(len(self._edges) - 1, np.float32)
        for window in self._windows:
            effects = 1 + (self._design_effect(window, errors) - 1) * window.excess_factors
            largest[window.blocks] = np.maximum(largest[window.blocks], effects)
        return largest.repeat(np.diff(self._edges))

    def _add_window(self, blocks: slice) -> None:
        """Add the window of these blocks, unless no two of its rows share a cluster."""
        rows = slice(self._edges[blocks.start], self._edges[blocks.stop])
        weight = self._weight[rows]
        # Each row's weight times that of the other rows in its cluster.
        pair_weights = weight * (self._cluster_totals(self._cluster[rows], weight) - weight)
        starts = self._edges[blocks] - rows.start
        pairs = np.add.reduceat(pair_weights, starts).astype(float)
        if pairs.sum() <= 0:
            return
        squares = np.add.reduceat(np.square(weight), starts).astype(float)
        # A block's part in the excess variance follows its ratio of paired to squared weights.
        window = _Window(
            rows=rows,
            blocks=blocks,
            n_clusters=float(weight.sum()) ** 2 / (squares.sum() + pairs.sum()),
            excess_factors=(pairs / squares) / (pairs.sum() / squares.sum()),
        )
        if np.count_nonzero(pair_weights) <= _MAX_LISTED_FRACTION * len(weight):
            repeats = np.flatnonzero(pair_weights).astype(np.int32)
            clusters = dense_rank(self._cluster[rows][repeats]).astype(np.int32)
            window = replace(window, repeats=repeats, repeat_clusters=clusters)
        self._windows.append(window)

    def _design_effect(self, window: _Window, errors: Array) -> float:
        """Estimate the design effect of a whole window.

        The errors are centred, or else a real calibration error would pass for a correlation. With
        very few clusters they are not, so that each cluster counts as about one row.
        """
        from scipy.special import stdtrit

        weight = self._weight[window.rows]
        terms = (weight * errors[window.rows]).astype(np.float32, copy=False)
        n_clusters = window.n_clusters
        correction = 1.0
        if n_clusters >= _MIN_CLUSTERS_TO_CENTRE:
            terms -= weight * (terms.sum() / weight.sum())
            # As in an audit, the variance is raised until a normal 95% interval equals Student's.
            widening = stdtrit(n_clusters - 1, 0.975) / 1.96
            correction = n_clusters / (n_clusters - 1) * widening**2
        variance_if_independent = np.square(terms).sum()
        if variance_if_independent == 0:  # All errors are equal, so the rows may be copies.
            return len(terms) / n_clusters
        if window.repeats is None or window.repeat_clusters is None:
            variance = self._sum_of_squared_totals(self._cluster[window.rows], terms)
        else:  # Only the rows that share a cluster add any covariance.
            repeated = terms[window.repeats]
            totals = np.bincount(window.repeat_clusters, repeated)
            variance = variance_if_independent + np.square(totals).sum() - np.square(repeated).sum()
        return float(correction * variance / variance_if_independent)

    def _sum_of_squared_totals(self, cluster: Array, values: Array) -> float:
        """Sum the values by cluster, and return the sum of the squares."""
        if len(cluster) * _LOOKUP_COST < len(self._totals):
            return float((values * self._cluster_totals(cluster, values)).sum())
        np.add.at(self._totals, cluster, values)
        result = float(np.square(self._totals).sum())
        self._totals.fill(0)
        return result

    def _cluster_totals(self, cluster: Array, values: Array) -> Array:
        """Return, for each row, the sum of its cluster's values.

        Unlike `np.bincount`, this takes no time for the clusters that these rows are not in.
        """
        np.add.at(self._totals, cluster, values)
        totals_by_row = self._totals[cluster]
        self._totals[cluster] = 0
        return totals_by_row


def _first_of_each(ascending: Array) -> Array:
    """Return the position at which each distinct value first occurs."""
    return np.flatnonzero(np.diff(ascending, prepend=-1))
