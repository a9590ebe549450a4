"""Estimating the distance within which two rows are near-duplicates.

Near-duplicates, such as jittered rows or recompressed images, lie far closer together than
independent rows do. How close depends on the data, so this distance, the *radius*, is estimated:

1. Find the nearest neighbours of a sample of the rows.
2. Try a range of radii that are so small that two random rows seldom lie within them. Look for one
   within which many pairs of rows lie and share their target, while just beyond it the pairs are
   few or have unrelated targets (`boundary.py`). This works only if there are many near-duplicates.
3. In high-dimensional data, such as photos, even a single very close pair is no accident. So for
   those, the radius is at least a small fraction of the usual distance between neighbours.

Each row is given as a vector (`Points`). Rows of a table that differ by one standard deviation in
every numeric column lie about 1 apart. The constants are heuristic, and not derived from a model.
"""

import numpy as np

from calmix._io.checks.duplicates.near.boundary import boundary_radius
from calmix._io.checks.duplicates.near.linking import MAX_LINKS
from calmix._io.checks.duplicates.near.neighbours import Neighbours, sample_neighbours
from calmix._io.checks.duplicates.near.points import Points
from calmix._utils.arrays import Array

# Step 2.
# The largest radius that is tried.
_MAX_RADIUS = 0.4
# The 121 radii rise from about 2e-6 to `_MAX_RADIUS`. Each is about 11% larger than the last.
_RADII = _MAX_RADIUS * 1.5 ** (np.arange(-120, 1) / 4)
# A radius is tried only if two random rows lie within it with less than this probability.
_MAX_CHANCE_OF_CLOSE_PAIR = 0.05
# That probability is estimated from this many random pairs.
_N_RANDOM_PAIRS = 5000

# Step 3.
# Rows must be spread out for this step: the median distance to the nearest neighbour exceeds this.
_MIN_MEDIAN_NEIGHBOUR_DISTANCE = 0.2
# The radius is then at least that median distance, divided by this.
_MEDIAN_DIVISOR = 6
# The distance between ordinary neighbours, where rows are densest, is taken to be this quantile of
# the distances to a row's ninth-nearest neighbour. The nearest eight could be its near-duplicates.
_DENSE_QUANTILE = 0.01
# The radius is also at least that distance, divided by this.
_DENSE_DIVISOR = 3


def estimate_radius(points: Points, targets: Array) -> float:
    """Return the distance within which rows are near-duplicates, or 0 if there seem to be none.

    `targets` are the rows' targets, as `points.scale_targets` returns them.
    """
    rng = np.random.default_rng(0)
    max_radius = _chance_distance(points, rng)
    is_small_enough = max_radius > _RADII
    neighbours = sample_neighbours(points.values, targets, rng)
    radius = boundary_radius(neighbours, _RADII[is_small_enough])
    if points.high_dimensional:
        return max(radius, _min_radius_in_high_dimensions(neighbours))
    return radius


def _chance_distance(points: Points, rng: np.random.Generator) -> float:
    """Return a distance within which two random rows seldom lie, ignoring their categories."""
    n_rows, n_dimensions = points.values.shape
    # The last coordinates are a hash of the categories, which puts most random pairs far apart.
    numeric_coordinates = points.values[:, : n_dimensions - points.hashed_dimensions]
    first, second = rng.integers(n_rows, size=(2, _N_RANDOM_PAIRS))
    distances = np.linalg.norm(numeric_coordinates[first] - numeric_coordinates[second], axis=1)
    if not distances.any():
        return 0.0
    return float(np.quantile(distances[distances > 0], _MAX_CHANCE_OF_CLOSE_PAIR))


def _min_radius_in_high_dimensions(neighbours: Neighbours) -> float:
    """Return a radius so far below the usual distances that one pair within it suffices, or 0."""
    nearest = neighbours.distances[:, 0]  # Each sampled row's neighbours are sorted by distance.
    median_distance = float(np.median(nearest))
    if median_distance <= _MIN_MEDIAN_NEIGHBOUR_DISTANCE:
        return 0.0
    # A row is linked to at most `MAX_LINKS` (8) near-duplicates, so the next neighbour is ordinary.
    ninth_nearest = neighbours.distances[:, MAX_LINKS]
    dense_distance = float(np.quantile(ninth_nearest, _DENSE_QUANTILE))
    return max(median_distance / _MEDIAN_DIVISOR, dense_distance / _DENSE_DIVISOR)
