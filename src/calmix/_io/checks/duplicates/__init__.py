"""Finding duplicate rows, such as oversampling or a careless merge of files leaves.

A model that is tested on a duplicate of a training row looks better than it is, and an audit that
counts each duplicate is too sure of itself. So a row and its duplicates are put in one *cluster*:
a set of rows that no split divides, and that confidence intervals do not treat as independent. The
cluster ids [0, 1, 0, 2] say that the third row duplicates the first. They play the part of `groups`
in scikit-learn's `GroupKFold`.

Three searches find three kinds:

- `exact`: rows that are equal in every column, more often than chance explains;
- `stacked`: rows that are equal apart from a column such as the source file or an export date;
- `near`: rows that differ by a little noise, or images that were resized or recompressed.
"""

from collections.abc import Iterable
from itertools import tee

import numpy as np

from calmix._data.clusters import merge_clusters
from calmix._data.splits import dense_rank
from calmix._io.checks.duplicates.exact import find_duplicates
from calmix._io.checks.duplicates.near import find_near_duplicates
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.checks.duplicates.stacked import find_stacked_duplicates
from calmix._utils.arrays import Array
from calmix._utils.messages import plural


def cluster_duplicates(
    columns: Iterable[Array], y: Array, points: Points | None, repeats_by_chance: bool = True
) -> Array | None:
    """Return a cluster id for each row, shared with its duplicates, or None if no row has any.

    Args:
        columns: One array for each feature, with its values or their hashes. This may be a
            generator, which the searches leave as soon as they know that all rows differ.
        y: The targets: integer class ids, or floats in a regression.
        points: The rows as vectors that are close for similar rows, or None to skip that search.
        repeats_by_chance: Whether independent rows can be equal. Photos, for example, cannot.
    """
    for_exact, for_stacked = tee(columns)  # Both searches read the columns, which may be lazy.
    exact = find_duplicates(for_exact, y, repeats_by_chance)
    stacked = find_stacked_duplicates(for_stacked, y)
    cluster = merge_clusters(exact, stacked)  # This joins rows that either search has joined.
    near = None if points is None else find_near_duplicates(points, y)
    if near is None:
        return cluster
    return merge_clusters(cluster, dense_rank(near))  # `dense_rank` renumbers the ids 0, 1, 2, ...


def describe_duplicates(cluster: Array, noun: str = "rows") -> str:
    """Return the sentence with which a warning about these clusters of duplicates opens."""
    n_duplicates = len(cluster) - len(np.unique(cluster))
    return f"Found {plural(n_duplicates, 'duplicate row')} among the {len(cluster):,} {noun}."
