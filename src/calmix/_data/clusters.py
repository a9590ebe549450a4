"""Operations on clusters: sets of rows that are not independent, such as one patient's visits.

Clusters are given as an array with an integer id for each row. The ids run from 0.
"""

import numpy as np

from calmix._data.splits import dense_rank
from calmix._utils.arrays import Array


def ids_by_appearance(values: Array) -> Array:
    """Number the distinct values from 0, in the order in which they first occur.

    Two arrays that divide the rows in the same way get the same result.
    """
    _, first_rows, ranks = np.unique(values, return_index=True, return_inverse=True)
    return dense_rank(first_rows)[ranks]


def with_own_clusters(codes: Array) -> Array:
    """Number the codes from 0 with no gaps, and give each row whose code is -1 its own number."""
    has_no_id = codes < 0
    if not has_no_id.any():
        return codes
    return dense_rank(np.where(has_no_id, codes.max() + np.cumsum(has_no_id), codes))


def split_clusters(first: Array, second: Array) -> Array:
    """Return clusters in which two rows stay together only if they do in both arguments."""
    return dense_rank(first.astype(np.int64) * (second.max() + 1) + second)


def merge_clusters(first: Array | None, second: Array | None) -> Array | None:
    """Return clusters that join any two rows that share a cluster in either argument."""
    if first is None or second is None:
        return second if first is None else first
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # In this graph the clusters are the nodes, and each row links its two clusters.
    n_first = first.max() + 1
    n_nodes = n_first + second.max() + 1
    graph = coo_array((np.ones(len(first)), (first, n_first + second)), shape=(n_nodes, n_nodes))
    _, components = connected_components(graph, directed=False)
    return components[first]


def count_disagreements(cluster: Array, values: Array) -> tuple[int, float]:
    """Measure whether the rows of a cluster tend to have the same value, such as the same label.

    Returns:
        The number of rows whose value differs from that of their cluster's first row, and the
        number that would be expected if the clusters had nothing to do with the values.
    """
    _, first_rows, cluster_index = np.unique(cluster, return_index=True, return_inverse=True)
    n_differing = int(np.count_nonzero(values != values[first_rows][cluster_index]))
    _, value_counts = np.unique(values, return_counts=True)
    frequencies = value_counts / len(values)
    chance_of_differing = 1 - float(frequencies @ frequencies)
    return n_differing, (len(values) - len(first_rows)) * chance_of_differing


def design_effect(cluster: Array, terms: Array) -> float:
    """Estimate the factor by which the clusters raise the variance of a sum of terms with mean 0.

    It is 1 for independent rows, and 3 if each row occurs three times (Kish 1965).
    """
    variance_if_independent = float(terms @ terms)
    if variance_if_independent == 0:
        return 1.0
    cluster_sums = np.bincount(cluster, terms)
    return float(cluster_sums @ cluster_sums) / variance_if_independent
