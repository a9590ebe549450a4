"""Grouping the points that lie within a given radius of each other and agree on the target.

Each point stands for a row of a table or an image, and such groups are the near-duplicates.
Comparing all pairs of points would be too slow, so this module finds candidate pairs with a k-d
tree on a random projection of the points. It then checks each candidate's true distance, so it may
miss a close pair, but never links a distant one.
"""

import numpy as np

from calmix._data.projection import random_projection
from calmix._io.checks.duplicates.near.points import TARGET_TOLERANCE
from calmix._utils.arrays import Array

# Each point is linked to at most this many of its neighbours. Chains of links form larger groups.
MAX_LINKS = 8
# Projection can lengthen a distance, so candidates are sought within this multiple of the radius.
_PROJECTION_SLACK = 1.2
# From this many rows on, the search for candidates is approximate, which saves much time.
_MIN_ROWS_FOR_APPROXIMATE_SEARCH = 50_000
# The number of dimensions that the points are projected to, for the exact and approximate search.
_EXACT_DIMENSIONS = 16
_APPROXIMATE_DIMENSIONS = 8
# In the approximate search, a candidate may be 1 + this many times as far as the true neighbour.
_APPROXIMATE_EPS = 2


def link_close_pairs(values: Array, targets: Array, radius: float) -> Array:
    """Return each point's connected component, when close pairs that agree are linked.

    Args:
        values: The points' coordinates, (points, dimensions).
        targets: Their targets, scaled so that two agree if they are within `TARGET_TOLERANCE`.
        radius: The largest distance at which two points are linked.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n_points = len(values)
    rows, candidates = _candidate_links(values, radius)
    linked_first = []
    linked_second = []
    # Check every point's nearest candidate, then its second, and so on. That bounds the memory.
    for candidate in candidates.T:
        exists = candidate < n_points
        first = rows[exists]
        second = candidate[exists]
        is_close = np.linalg.norm(values[first] - values[second], axis=1) <= radius
        agrees = np.abs(targets[first] - targets[second]) <= TARGET_TOLERANCE
        linked_first.append(first[is_close & agrees])
        linked_second.append(second[is_close & agrees])
    first = np.concatenate(linked_first)
    second = np.concatenate(linked_second)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(n_points, n_points))
    _, components = connected_components(graph, directed=False)
    return components


def _candidate_links(values: Array, radius: float) -> tuple[Array, Array]:
    """Find each point's likely neighbours with a k-d tree, which is quick in few dimensions only.

    Returns:
        The points' indices in some order, (n,), and each point's candidates, itself included,
        (n, `MAX_LINKS` + 1). The index n means that there is no further candidate.
    """
    from scipy.spatial import KDTree

    is_exact = len(values) < _MIN_ROWS_FOR_APPROXIMATE_SEARCH
    # A random projection to few dimensions roughly preserves distances.
    n_dimensions = _EXACT_DIMENSIONS if is_exact else _APPROXIMATE_DIMENSIONS
    projected = values @ random_projection(values.shape[1], width=n_dimensions)
    tree = KDTree(projected)
    rows = tree.indices  # In the tree's own order, queries make good use of the processor's cache.
    _, candidates = tree.query(
        projected[rows],
        k=MAX_LINKS + 1,
        eps=0 if is_exact else _APPROXIMATE_EPS,
        distance_upper_bound=_PROJECTION_SLACK * radius,
        workers=-1,
    )
    return rows, candidates
