"""The thresholds at which boosted trees may split each feature. CatBoost calls them borders.

CatBoost is given these in place of its default borders. Most lie at a feature's quantiles. But if
the label follows a sharp rule, such as "age > 64.5", its boundary falls between two quantiles, and
the rows in between then make up most of the loss of a rare class. So the thresholds of one *exact*
tree are added: a scikit-learn decision tree, which considers a split between every two distinct
values.
"""

from collections.abc import Iterator

import numpy as np

from calmix._utils.arrays import Array

# A feature gets one quantile threshold for this many rows, within the two limits below.
_ROWS_PER_QUANTILE = 24
_MIN_QUANTILES = 32
# With the exact tree's 31 splits, this makes the 255 thresholds that CatBoost keeps in a byte.
_MAX_QUANTILES = 224

_EXACT_TREE_LEAVES = 32
_EXACT_TREE_MIN_LEAF_ROWS = 3
# The exact tree learns from about this many rows × features...
_EXACT_TREE_VALUES = 2_000_000
# ...but from no fewer rows than this.
_EXACT_TREE_MIN_ROWS = 1000


def quantile_count(n_rows: int) -> int:
    """Return the number of quantiles for each feature.

    A small table gets fewer. There, evaluating the possible splits takes most of the training
    time, and more thresholds do not improve the model.
    """
    return int(np.clip(n_rows / _ROWS_PER_QUANTILE, _MIN_QUANTILES, _MAX_QUANTILES))


def split_thresholds(x: Array, labels: Array, is_classification: bool) -> Iterator[Array]:
    """Yield the sorted thresholds of each feature.

    The rows must be in random order. Their labels are read, so in cross-validation they must
    exclude the held-out fold.
    """
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    if is_classification:
        model = DecisionTreeClassifier(criterion="entropy")
    else:
        model = DecisionTreeRegressor()
    model.set_params(
        max_leaf_nodes=_EXACT_TREE_LEAVES,
        min_samples_leaf=_EXACT_TREE_MIN_LEAF_ROWS,
        random_state=0,
    )
    sample_size = max(_EXACT_TREE_MIN_ROWS, _EXACT_TREE_VALUES // x.shape[1])
    tree = model.fit(x[:sample_size], labels[:sample_size]).tree_

    for feature, column in enumerate(x.T):
        tree_thresholds = tree.threshold[tree.feature == feature].astype(np.float32)
        yield np.union1d(_quantile_thresholds(column), tree_thresholds)


def _quantile_thresholds(column: Array) -> Array:
    """Return midpoints between a column's distinct values: all of them, or those at quantiles."""
    n_quantiles = quantile_count(len(column))
    values, frequencies = np.unique(column, return_counts=True)
    midpoints = (values[:-1] + values[1:]) / 2
    if len(midpoints) <= n_quantiles:
        return midpoints
    # Cap each value's frequency at one quantile's worth of rows. Otherwise, in a column that is 90%
    # zeros, 90% of the quantiles would fall on the same threshold.
    ranks = frequencies.clip(max=len(column) / n_quantiles).cumsum()
    wanted_ranks = np.linspace(0, ranks[-1], n_quantiles + 2)[1:-1]  # without the two ends
    return midpoints[np.searchsorted(ranks[:-2], wanted_ranks)]
