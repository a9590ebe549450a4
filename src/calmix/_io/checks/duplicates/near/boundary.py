"""Recognising the radius at which near-duplicates end and ordinary neighbours begin.

At each radius, the *close pairs* of rows, which lie within it, are compared with the pairs in a
*ring* just beyond it. Either of two signs marks the boundary:

- A plateau: the ring holds few pairs. Among independent rows, the number of pairs grows steadily
  with the distance. Near-duplicates add many pairs at a small distance, and then there is a gap.
- A drop in agreement: close pairs have the same target, and pairs in the ring have nearly unrelated
  ones. This finds near-duplicates when ordinary neighbours fill the gap.

The constants are rules of thumb, and are not derived from a model.
"""

import numpy as np

from calmix._io.checks.duplicates.near.neighbours import Neighbours
from calmix._utils.arrays import Array

# The ring usually ends at this multiple of the radius.
_RING_FACTOR = 1.5
# Close pairs may disagree on the target at most this often, relative to other pairs.
_MAX_RELATIVE_DISAGREEMENT = 0.2
# At least this many sampled rows must have a neighbour within a radius for it to be considered.
MIN_CLOSE_ROWS = 10

# A plateau.
# The ring may hold at most this many pairs for each close pair.
_MAX_PLATEAU_RING_RATIO = 0.15
# A plateau beyond a few close pairs could be chance, so it must be longer: with n close rows, the
# ring ends at no less than (1 + this / n) times the radius.
_RING_WIDENING_ROWS = 100
# The ring's factor for rows that lie on a grid. See `_lies_on_grid`.
_GRID_RING_FACTOR = 2.1
# At most this many rows may be crowded, for each row that has a close pair.
_MAX_CROWDED_FRACTION = 0.15

# A drop in agreement.
# This many sampled rows must have a close pair, and as many a different target in their ring.
_MIN_ROWS_FOR_DROP = 50
# In the ring, targets must differ at least this often, relative to random pairs.
_MIN_RING_DISAGREEMENT = 2 / 3
# A plateau's own pairs agree, and can fake a drop a little further out. So a drop must enclose over
# this many times the pairs of any plateau at a smaller radius.
_MIN_PAIR_GAIN_OVER_PLATEAU = 3


def boundary_radius(neighbours: Neighbours, radii: Array) -> float:
    """Return the radius of the outermost plateau or drop in agreement, or 0 if there is neither.

    Args:
        neighbours: The nearest neighbours of a sample of the rows.
        radii: The radii to try, in increasing order.
    """
    plateau_radius = 0.0
    drop_radius = 0.0
    # Several consecutive radii may lie on one plateau. That with the emptiest ring stands for it.
    emptiest_ring = np.inf
    for radius in radii:
        if not _has_enough_agreeing_pairs(neighbours, radius):
            continue
        close_distances = neighbours.distances[neighbours.distances <= radius]
        ring_ratio = _ring_pairs_per_close_pair(neighbours, radius, close_distances)
        is_plateau = ring_ratio <= _MAX_PLATEAU_RING_RATIO
        if is_plateau:
            if ring_ratio <= emptiest_ring:
                emptiest_ring = ring_ratio
                plateau_radius = _with_slack(radius, widest_pair=float(close_distances.max()))
            continue
        emptiest_ring = np.inf  # Near-duplicates of another kind may make a plateau further out.
        min_pairs = _MIN_PAIR_GAIN_OVER_PLATEAU * neighbours.count_pairs(plateau_radius)
        if len(close_distances) > min_pairs and _agreement_drops_at(neighbours, radius):
            drop_radius = radius
    return max(plateau_radius, drop_radius)


def _with_slack(radius: float, widest_pair: float) -> float:
    """Widen a plateau's radius a little, since rows outside the sample may have wider pairs."""
    return min(1.25 * radius, 1.5 * widest_pair)


def _lies_on_grid(close_distances: Array) -> bool:
    """Return whether over a quarter of the close pairs are about as far apart as the widest.

    That happens if the features are integers. The gap between the distances 1 and 2 would then
    look like a plateau, so the ring must reach beyond it.
    """
    return bool(np.mean(close_distances > 0.97 * float(close_distances.max())) > 0.25)


def _has_enough_agreeing_pairs(neighbours: Neighbours, radius: float) -> bool:
    """Return whether enough pairs lie within the radius, and they mostly agree on the target."""
    # A row is crowded if even its farthest stored neighbour is no farther than the ring's end. Its
    # pairs are then undercounted, which could look like a plateau. So crowded rows must be few,
    # relative to the rows that have a close pair.
    n_crowded = np.count_nonzero(neighbours.distances[:, -1] <= _RING_FACTOR * radius)
    min_close_rows = max(MIN_CLOSE_ROWS, n_crowded / _MAX_CROWDED_FRACTION)
    if neighbours.count_close_rows(radius) < min_close_rows:
        return False
    disagreement = neighbours.targets_far_apart[neighbours.distances <= radius].mean()
    return bool(disagreement <= _MAX_RELATIVE_DISAGREEMENT * neighbours.chance_disagreement)


def _ring_pairs_per_close_pair(
    neighbours: Neighbours, radius: float, close_distances: Array
) -> float:
    """Return the number of pairs in the ring, divided by the number within the radius."""
    ring_factor = max(
        _GRID_RING_FACTOR if _lies_on_grid(close_distances) else _RING_FACTOR,
        1 + _RING_WIDENING_ROWS / neighbours.count_close_rows(radius),
    )
    n_ring_pairs = neighbours.count_pairs(ring_factor * radius) - len(close_distances)
    return n_ring_pairs / len(close_distances)


def _agreement_drops_at(neighbours: Neighbours, radius: float) -> bool:
    """Return whether targets are equal within the radius, and nearly random just beyond it.

    Targets must be exactly equal here, and not merely near each other, because a smooth numeric
    target is nearer among closer rows even without duplicates.
    """
    is_close = neighbours.distances <= radius
    in_ring = ~is_close & (neighbours.distances <= _RING_FACTOR * radius)
    n_rows_differing_in_ring = (neighbours.targets_unequal & in_ring).any(axis=1).sum()
    n_rows = min(neighbours.count_close_rows(radius), n_rows_differing_in_ring)
    if n_rows < _MIN_ROWS_FOR_DROP:
        return False
    ring_disagreement = neighbours.targets_unequal[in_ring].mean()
    close_disagreement = neighbours.targets_unequal[is_close].mean()
    is_nearly_random = ring_disagreement > _MIN_RING_DISAGREEMENT * neighbours.chance_disagreement
    is_sharp_drop = close_disagreement < _MAX_RELATIVE_DISAGREEMENT * ring_disagreement
    return bool(is_nearly_random and is_sharp_drop)
