"""Recognising the radius at which near-duplicates end and ordinary neighbours begin.

Near-duplicates are rows, such as jittered repeats, that lie far closer together than independent
rows do. No fixed distance separates the two, so many radii are tried. At each, the *close pairs* of
rows, which lie within it, are compared with the pairs in a *ring* just beyond it. A *close row* has
at least one close pair. Only a radius whose close pairs mostly agree on the target is considered.
Either of two signs then marks the boundary:

- A *plateau*: the ring holds few pairs. Among independent rows, the number of pairs grows steadily
  with the distance. Near-duplicates add many pairs at a small distance, and then there is a gap:

      radius             0.01   0.02   0.04   0.08   0.16   0.32
      pairs within it      90    400    405    410    700   5000     a plateau from 0.02 to 0.08

- A *drop* in agreement: close pairs have the same target, and pairs in the ring have nearly
  unrelated ones. This finds near-duplicates when ordinary neighbours fill the gap.

The constants are rules of thumb, and are not derived from a model.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from calmix._io.checks.duplicates.near.neighbours import Neighbours
from calmix._utils.arrays import Array

# The ring usually ends at this multiple of the radius.
_RING_FACTOR = 1.5
# Close pairs may disagree on the target at most this many times as often as random pairs do. For a
# drop, the same limit applies against the pairs in the ring.
_MAX_RELATIVE_DISAGREEMENT = 0.2
# At least this many sampled rows must have a neighbour within a radius for it to be considered.
MIN_CLOSE_ROWS = 10
# Only each row's nearest neighbours are known. If even the farthest of them is inside the ring, the
# row is *crowded*: some of its pairs go uncounted, and the ring looks emptier than it is. A radius
# is considered only if the crowded rows are at most this fraction of the close rows.
_MAX_CROWDED_FRACTION = 0.15

# Constants for recognising a plateau.
# The ring may hold at most this many pairs for each close pair.
_MAX_PLATEAU_RING_RATIO = 0.15
# A plateau beyond a few close pairs could be chance, so it must be longer: with n close rows, the
# ring ends at no less than (1 + this / n) times the radius. For 20 close rows, that is 6 times.
_RING_WIDENING_ROWS = 100
# If the features are integers, rows lie on a grid, and the gap between the distances 1 and 2 would
# look like a plateau. The ring then ends at this multiple of the radius, beyond that gap.
_GRID_RING_FACTOR = 2.1
# A close pair is about as wide as the widest if it has over this fraction of that pair's distance.
_GRID_DISTANCE_FRACTION = 0.97
# A grid is assumed if over this fraction of the close pairs are about as wide as the widest.
_MIN_GRID_PAIR_FRACTION = 0.25

# Constants for the radius that is returned for a plateau.
# It is enlarged by this factor, because the rows outside the sample may have wider pairs.
_RADIUS_SLACK = 1.25
# It is at most this multiple of the widest close pair's distance.
_WIDEST_PAIR_SLACK = 1.5

# Constants for recognising a drop in agreement.
# This many sampled rows must have a close pair. The same number must have a neighbour in their ring
# whose target differs from their own.
_MIN_ROWS_FOR_DROP = 50
# In the ring, targets must differ at least this often, relative to random pairs.
_MIN_RING_DISAGREEMENT = 2 / 3
# A little beyond a plateau, its near-duplicates still make up most of the close pairs, which looks
# like a drop. So a drop must enclose over this many times the pairs of any plateau inside it.
_MIN_PAIR_GAIN_OVER_PLATEAU = 3


@dataclass(frozen=True)
class _Candidate:
    """A radius that may be the boundary, and the pairs of rows around it.

    Attributes:
        radius: The radius.
        n_close_pairs: The number of pairs within it.
        widest_distance: The distance of the widest of those pairs.
        ring_ratio: The number of pairs in the ring, divided by `n_close_pairs`.
    """

    radius: float
    n_close_pairs: int
    widest_distance: float
    ring_ratio: float

    def is_on_plateau(self) -> bool:
        return self.ring_ratio <= _MAX_PLATEAU_RING_RATIO


def boundary_radius(neighbours: Neighbours, radii: Array) -> float:
    """Return the radius of the outermost plateau or drop in agreement, or 0 if there is neither.

    Args:
        neighbours: The nearest neighbours of a sample of the rows. Its arrays are (sampled rows,
            neighbours), with the nearest neighbour first. They give each pair's `distances`, and
            whether its targets differ at all (`targets_unequal`) or clearly (`targets_far_apart`).
            For classes, those two are the same.
        radii: The radii to try, in increasing order.
    """
    candidates = [
        _measure(neighbours, radius)
        for radius in radii
        if _has_enough_known_pairs(neighbours, radius) and _close_pairs_agree(neighbours, radius)
    ]
    plateau_radius = 0.0
    drop_radius = 0.0
    # Going outward, the candidates alternate between plateaus and stretches that may hold a drop.
    # Noisier duplicates may make a second plateau, which then replaces the first.
    for is_plateau, consecutive in groupby(candidates, _Candidate.is_on_plateau):
        if is_plateau:
            plateau_radius = _radius_of_plateau(list(consecutive))
            continue
        min_pairs = _MIN_PAIR_GAIN_OVER_PLATEAU * neighbours.count_pairs(plateau_radius)
        for candidate in consecutive:
            is_beyond_plateau = candidate.n_close_pairs > min_pairs
            if is_beyond_plateau and _agreement_drops_at(neighbours, candidate.radius):
                drop_radius = candidate.radius
    return max(plateau_radius, drop_radius)


def _radius_of_plateau(plateau: list[_Candidate]) -> float:
    """Return the radius with the emptiest ring, enlarged a little. A tie goes to the largest."""
    best = min(reversed(plateau), key=lambda candidate: candidate.ring_ratio)
    return min(_RADIUS_SLACK * best.radius, _WIDEST_PAIR_SLACK * best.widest_distance)


def _measure(neighbours: Neighbours, radius: float) -> _Candidate:
    """Count the pairs within a radius and in its ring."""
    close_distances = neighbours.distances[neighbours.distances <= radius]
    n_close_pairs = len(close_distances)
    ring_factor = max(
        _GRID_RING_FACTOR if _lies_on_grid(close_distances) else _RING_FACTOR,
        1 + _RING_WIDENING_ROWS / neighbours.count_close_rows(radius),
    )
    n_ring_pairs = neighbours.count_pairs(ring_factor * radius) - n_close_pairs
    return _Candidate(
        radius,
        n_close_pairs,
        widest_distance=float(close_distances.max()),
        ring_ratio=n_ring_pairs / n_close_pairs,
    )


def _lies_on_grid(close_distances: Array) -> bool:
    """Return whether many close pairs are about as far apart as the widest, as on a grid."""
    is_about_widest = close_distances > _GRID_DISTANCE_FRACTION * float(close_distances.max())
    return bool(np.mean(is_about_widest) > _MIN_GRID_PAIR_FRACTION)


def _has_enough_known_pairs(neighbours: Neighbours, radius: float) -> bool:
    """Return whether enough rows are close, and few enough are crowded in the usual ring."""
    n_close = neighbours.count_close_rows(radius)
    farthest_known = neighbours.distances[:, -1]
    n_crowded = np.count_nonzero(farthest_known <= _RING_FACTOR * radius)
    return bool(n_close >= MIN_CLOSE_ROWS and n_crowded / _MAX_CROWDED_FRACTION <= n_close)


def _close_pairs_agree(neighbours: Neighbours, radius: float) -> bool:
    """Return whether close pairs disagree on the target far less often than random pairs do."""
    disagreement = neighbours.targets_far_apart[neighbours.distances <= radius].mean()
    return bool(disagreement <= _MAX_RELATIVE_DISAGREEMENT * neighbours.chance_disagreement)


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
