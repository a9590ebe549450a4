"""Counting the rows and the events at each distinct score."""

import numpy as np

from calmix._utils.arrays import Array


def count_by_score(
    scores: Array, outcomes: Array, weight: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the distinct scores in order, the total weight at each, and the events' weight."""
    if weight is None and outcomes.dtype == bool:
        # Counting needs only sorts, which are several times quicker than `return_inverse`.
        distinct, total = np.unique(scores, return_counts=True)
        event_index = np.searchsorted(distinct, np.sort(scores[outcomes]))
        return distinct.astype(np.float64), total, np.bincount(event_index, minlength=len(total))
    if weight is not None:
        is_counted = weight > 0
        scores = scores[is_counted]
        weight = weight[is_counted]
        outcomes = outcomes[is_counted] * weight
    distinct, index = np.unique(scores, return_inverse=True)
    return distinct, np.bincount(index, weight), np.bincount(index, outcomes)
