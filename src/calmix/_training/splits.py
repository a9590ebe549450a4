"""Setting rows aside."""

import numpy as np

from calmix._arrays import Array


def split(rows: int, classes: Array | None, share: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows to keep, and those to hold out. Each class gives up its share, to within one, but never its last row."""
    order = rng.permutation(rows)
    strata = np.zeros(rows, int) if classes is None else classes[order].astype(int)
    counts = np.bincount(strata)
    quota = np.minimum(np.diff(np.rint(np.cumsum(counts) * share), prepend=0), counts - 1)
    place = np.empty(rows, int)
    place[np.argsort(strata, kind="stable")] = np.arange(rows) - np.repeat(np.cumsum(counts) - counts, counts)
    held = place < quota[strata]
    return order[~held], order[held]
