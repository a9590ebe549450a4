"""The scales on which the search for near-duplicates compares rows and their targets.

Tables and images each turn their rows into `Points`, so that one search serves both. Two rows are
near-duplicates only if their points are close and their targets agree. For classes, to agree is to
be equal. Numeric targets agree if they differ by a small fraction of their standard deviation.
"""

from typing import NamedTuple

import numpy as np

from calmix._utils.arrays import Array

# After `scale_targets`, two targets agree if they differ by at most this. Class ids are integers,
# so they agree only if they are equal.
TARGET_TOLERANCE = 0.5
# Numeric targets are scaled so that they agree within this many standard deviations.
_NUMERIC_TARGET_TOLERANCE = 0.35


class Points(NamedTuple):
    """Rows as vectors, which are close together if the rows are similar.

    Two rows of a table lie about 1 apart if they differ by a standard deviation in each numeric
    column.

    Attributes:
        values: The coordinates, float32 (rows, dimensions).
        hashed_dimensions: How many of the last dimensions hold a hash of the row's categories,
            which puts rows with different categories far apart.
        high_dimensional: Whether the rows vary in so many ways, as photos do, that even one very
            close pair is no accident.
    """

    values: Array
    hashed_dimensions: int = 0
    high_dimensional: bool = False


def scale_targets(y: Array) -> Array:
    """Return the targets on a scale on which those that agree lie within `TARGET_TOLERANCE`."""
    targets = y.astype(float)
    is_numeric = y.dtype.kind == "f"  # Classes are integers.
    if is_numeric:
        # Scaling to [-1, 1] first keeps the variance from overflowing. Each `or 1` avoids a
        # division by 0 when the target is constant.
        targets /= np.abs(targets).max() or 1
        # Dividing by this unit turns 0.35 standard deviations into `TARGET_TOLERANCE`.
        unit = _NUMERIC_TARGET_TOLERANCE / TARGET_TOLERANCE * targets.std()
        targets /= unit or 1
    return targets
