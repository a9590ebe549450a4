"""Finding near-duplicates: rows that lie far closer together than independent rows do.

Examples are rows that were repeated with a jitter, and an image beside its recompressed version. A
model that is tested on a near-duplicate of a training row looks better than it is, so the caller
keeps each group that `find_near_duplicates` returns on one side of every split. The caller gives
each row as a *point*: a short vector, which is close to another if the two rows are similar.

1. Estimate the radius within which rows are near-duplicates (`radius.py`). No fixed distance
   separates them from ordinary neighbours, and most data sets have no such radius at all.
2. Link the pairs of rows within that radius that agree on the target (`linking.py`). The connected
   components are the groups of near-duplicates.
3. Discard any group that is a large part of its class, because that is a natural cluster.

The method is a heuristic of calmix's own, and its constants are not derived from a model.
tests/training/test_honest_splits_internals.py checks that it finds jittered rows, and that it
seldom mistakes ordinary neighbours for them. Run those tests after changing any constant.
"""

import numpy as np

from calmix._io.checks.duplicates.near.boundary import MIN_CLOSE_ROWS
from calmix._io.checks.duplicates.near.linking import link_close_pairs
from calmix._io.checks.duplicates.near.neighbours import N_NEIGHBOURS
from calmix._io.checks.duplicates.near.points import Points, scale_targets
from calmix._io.checks.duplicates.near.radius import estimate_radius
from calmix._utils.arrays import Array

# Step 3. A group may hold at most this fraction of the rows that have its class.
_MAX_FRACTION_OF_CLASS = 0.25
# For that purpose, a numeric target counts as this many classes of equal size.
_NUMERIC_TARGET_CLASSES = 5


def find_near_duplicates(points: Points, y: Array) -> Array | None:
    """Return a group id for each row, which it shares with its near-duplicates.

    The result is None if no row has any. Exactly equal points count as one row, so they alone do
    not form a group.

    Args:
        points: The rows' coordinates. `points.values` is (rows, dimensions).
        y: Their targets: integer class ids, or floats in a regression.
    """
    first_rows, point_of_row = _distinct_points(points.values)
    if len(first_rows) < 2 * MIN_CLOSE_ROWS:  # too few to estimate a radius
        return None
    distinct = points._replace(values=points.values[first_rows])
    distinct_y = y[first_rows]
    targets = scale_targets(distinct_y)  # Classes and numbers can then be compared alike.
    radius = estimate_radius(distinct, targets)
    if radius == 0:
        return None
    groups = link_close_pairs(distinct.values, targets, radius)
    point_is_duplicate = _in_plausible_group(groups, distinct_y)

    # Go back from the distinct points to all the rows.
    is_duplicate = point_is_duplicate[point_of_row]
    if not is_duplicate.any():
        return None
    # Every other row gets an id of its own, above all the groups' ids.
    singleton_ids = len(first_rows) + np.arange(len(y))
    return np.where(is_duplicate, groups[point_of_row], singleton_ids)


def _distinct_points(values: Array) -> tuple[Array, Array]:
    """Return the first row with each distinct point, and the index of each row's point.

    For the points A, B, A, the result may be ([0, 1], [0, 1, 0]).

    Each row is reduced to one integer by a multiplicative hash of its coordinates' bits, because
    `np.unique(axis=0)` is much slower. The hash also sets the order of the points, and through it
    the sample and the ids of the groups, so another hash would change the splits.
    """
    rng = np.random.default_rng(0)
    odd_multipliers = 2 * rng.integers(2**62, size=values.shape[1], dtype=np.uint64) + 1
    hashes = values.view(np.uint32).astype(np.uint64) @ odd_multipliers
    _, first_rows, point_of_row = np.unique(hashes, return_index=True, return_inverse=True)
    return first_rows, point_of_row


def _in_plausible_group(groups: Array, y: Array) -> Array:
    """Return whether each point's group has other members, but is no natural cluster (step 3)."""
    group_sizes = np.bincount(groups)[groups]
    is_numeric = y.dtype.kind == "f"
    class_sizes = len(y) / _NUMERIC_TARGET_CLASSES if is_numeric else np.bincount(y)[y]
    # Step 1 saw only the `N_NEIGHBOURS` nearest neighbours of each row. Its radius is no evidence
    # for a group with more members than that.
    max_sizes = np.minimum(_MAX_FRACTION_OF_CLASS * class_sizes, N_NEIGHBOURS)
    return (group_sizes > 1) & (group_sizes <= max_sizes)
