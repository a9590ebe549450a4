"""Recognising the radius at which near-duplicates end and ordinary neighbours begin.

`boundary_radius` tries radii from small to large. At each, it compares the close pairs, which lie
within the radius, with the pairs in a ring just beyond it. Either of two signs marks the boundary:

- A plateau: the ring holds few pairs. Among independent rows, the number of pairs grows steadily
  with the distance. Near-duplicates add many pairs at a small distance, and then there is a gap.
- A drop in agreement: close pairs have the same target, and pairs in the ring have nearly unrelated
  ones. This finds near-duplicates when ordinary neighbours fill the gap.

The constants are heuristic, and are not derived from a model.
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
# On a grid of integers, the gap between the distances 1 and 2 looks like a plateau. There the ring
# ends at this multiple of the radius, beyond the gap.
_GRID_RING_FACTOR = 2.1
# The rows are taken to lie on a grid if over this fraction of the close pairs...
_MIN_GRID_FRACTION = 0.25
# ...have a distance above this fraction of the widest close pair's.
_GRID_TOLERANCE = 0.97
# Rows outside the sample may have wider pairs, so a plateau's radius is multiplied by this...
_RADIUS_SLACK = 1.25
# ...but stays within this multiple of the widest close pair's distance.
_WIDEST_PAIR_SLACK = 1.5

# A drop in agreement.
# This many sampled rows must have a close pair, and as many a different target in their ring.
_MIN_ROWS_FOR_DROP = 50
# In the ring, targets must differ at least this often, relative to random pairs.
_MIN_RING_DISAGREEMENT = 2 / 3
# The radius must enclose over this many times the pairs of any plateau at a smaller radius.
_MIN_PAIR_GAIN_OVER_PLATEAU = 3


def boundary_radius(neighbours: Neighbours, radii: Array) -> float:
    """Return the radius of the outermost plateau or drop in agreement, or 0 if there is neither.

    Several consecutive radii may lie on one plateau, and the one with the emptiest ring stands for
    it. A drop in agreement is looked for only off the plateaus.

    Args:
        neighbours: The nearest neighbours of a sample of the rows.
        radii: The radii to try, in increasing order.
    """
    plateau_radius = 0.0
    drop_radius = 0.0
    lowest_ring_ratio = _MAX_PLATEAU_RING_RATIO  # on the current plateau
    for radius in radii:
        if not _has_enough_agreeing_pairs(neighbours, radius):
            continue
        close_distances = neighbours.distances[neighbours.distances <= radius]
        ring_ratio = _ring_pairs_per_close_pair(neighbours, radius, close_distances)
        if ring_ratio > _MAX_PLATEAU_RING_RATIO:
            # Any plateau has ended. Near-duplicates of another kind may make one further out.
            lowest_ring_ratio = _MAX_PLATEAU_RING_RATIO
            min_pairs = _MIN_PAIR_GAIN_OVER_PLATEAU * neighbours.count_pairs(plateau_radius)
            if len(close_distances) > min_pairs and _agreement_drops_at(neighbours, radius):
                drop_radius = radius
        elif ring_ratio <= lowest_ring_ratio:
            lowest_ring_ratio = ring_ratio
            widest_pair = float(close_distances.max())
            plateau_radius = min(_RADIUS_SLACK * radius, _WIDEST_PAIR_SLACK * widest_pair)
    return max(plateau_radius, drop_radius)


def _has_enough_agreeing_pairs(neighbours: Neighbours, radius: float) -> bool:
    """Return whether enough pairs lie within the radius, and they mostly agree on the target."""
    # A row is crowded if even its farthest stored neighbour is no farther than the ring's end. Its
    # pairs are then undercounted, which could look like a plateau. So crowded rows must be few,
    # relative to the rows that have a close pair.
    n_crowded = np.count_nonzero(neighbours.distances[:, -1] <= _RING_FACTOR * radius)
    min_close_rows = max(MIN_CLOSE_ROWS, n_crowded / _MAX_PLATEAU_RING_RATIO)
    if neighbours.count_close_rows(radius) < min_close_rows:
        return False
    disagreement = neighbours.targets_disagree[neighbours.distances <= radius].mean()
    return bool(disagreement <= _MAX_RELATIVE_DISAGREEMENT * neighbours.chance_disagreement)


def _ring_pairs_per_close_pair(
    neighbours: Neighbours, radius: float, close_distances: Array
) -> float:
    """Return the number of pairs in the ring, divided by the number within the radius."""
    widest_pair = float(close_distances.max())
    fraction_at_widest = np.mean(close_distances > _GRID_TOLERANCE * widest_pair)
    is_grid = fraction_at_widest > _MIN_GRID_FRACTION
    ring_factor = max(
        _GRID_RING_FACTOR if is_grid else _RING_FACTOR,
        1 + _RING_WIDENING_ROWS / neighbours.count_close_rows(radius),
    )
    n_ring_pairs = neighbours.count_pairs(ring_factor * radius) - len(close_distances)
    return n_ring_pairs / len(close_distances)


def _agreement_drops_at(neighbours: Neighbours, radius: float) -> bool:
    """Return whether targets are equal within the radius, and nearly random just beyond it.

    This asks for exact equality, since a smooth numeric target also agrees more among closer rows.
    Unrelated numeric targets are hardly ever equal, so for them only `is_sharp_drop` matters:
    nearly all close pairs must have the very same target.
    """
    is_close = neighbours.distances <= radius
    in_ring = ~is_close & (neighbours.distances <= _RING_FACTOR * radius)
    n_rows_differing_in_ring = (neighbours.targets_differ & in_ring).any(axis=1).sum()
    n_rows = min(neighbours.count_close_rows(radius), n_rows_differing_in_ring)
    if n_rows < _MIN_ROWS_FOR_DROP:
        return False
    ring_disagreement = neighbours.targets_differ[in_ring].mean()
    close_disagreement = neighbours.targets_differ[is_close].mean()
    is_nearly_random = ring_disagreement > _MIN_RING_DISAGREEMENT * neighbours.chance_disagreement
    is_sharp_drop = ring_disagreement > close_disagreement / _MAX_RELATIVE_DISAGREEMENT
    return bool(is_nearly_random and is_sharp_drop)
