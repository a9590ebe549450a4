"""Setting rows aside."""

import numpy as np

from calmix._arrays import Array

HELD_OUT = 0.2


def split(rows: Array, classes: Array | None, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows to keep and the fifth to hold out, each in random order.

    Each class gives up its share of rows, to within one, but never its last row.
    """
    order = rng.permutation(len(rows))
    strata = np.zeros(len(rows), int) if classes is None else classes[order].astype(int)
    counts = np.bincount(strata)
    quota = np.minimum(np.diff(np.rint(np.cumsum(counts) * HELD_OUT), prepend=0), counts - 1)
    place = np.empty(len(rows), int)
    place[np.argsort(strata, kind="stable")] = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = place < quota[strata]
    return rows[order[~held]], rows[order[held]]
