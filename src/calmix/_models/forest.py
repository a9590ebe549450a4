"""Gradient-boosted oblivious trees as plain arrays, so that predicting needs no boosting library.

In an oblivious tree (Prokhorenkova et al. 2018, CatBoost), all nodes on a level make the same
split, so the outcomes of its splits are the bits of a leaf's index:

    leaf = sum over levels d of 2**d · (x[feature of level d] > threshold of level d)

That index is held in one byte, so the depth must be at most 8. calmix trains depths of 3 and 6.

A block of rows is predicted in three steps:

1. `_split_outcomes` evaluates each distinct split once, because many trees share a split.
2. `_leaf_indices` combines those bits into the leaf that each row reaches in each tree.
3. `_sum_leaves`, or its sparse equivalent for several outputs, adds up those leaves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.files import Tensors

# Rows are predicted in blocks of at most this many.
_MAX_BLOCK_ROWS = 4096
# A block is shortened so that its split outcomes, one byte for each split and row, fit in 16 MiB.
_MAX_BLOCK_OUTCOMES = 2**24
# Trees are summed in groups of about this many leaves (trees × rows), to fit the processor's cache.
_CACHED_LEAVES = 2**16
# From this many rows on, comparing each feature with all its thresholds in one call is quicker than
# copying a feature's column for every split.
_MIN_ROWS_BY_FEATURE = 1024
# Up to this many rows SciPy is not used, since importing it takes longer than predicting them.
_MAX_ROWS_WITHOUT_SCIPY = 4


class _DistinctSplits(NamedTuple):
    """The distinct splits of a forest, sorted by feature."""

    features: Array
    thresholds: Array
    by_level: Array  # (depth, trees): which of these splits each level of each tree makes


@dataclass(frozen=True)
class Forest:
    """A sum of oblivious trees. The names of the fields are the names of tensors in saved runs."""

    features: Array  # the column that each split tests, int32 (trees, depth)
    borders: Array  # the split thresholds, float32 (trees, depth); infinity pads a shallow tree
    leaves: Array  # float32 (trees, 2 ** depth, outputs)
    bias: Array  # (outputs,)

    def __call__(self, x: Array) -> Array:
        """Return the bias plus the sum of the trees, float64 (rows, outputs)."""
        total = np.tile(self.bias.astype(float), (len(x), 1))
        tree_count = len(self.leaves)
        if not tree_count:
            return total
        split_count = max(1, len(self._distinct_splits.features))
        rows_that_fit = _MAX_BLOCK_OUTCOMES // split_count + 1
        block_rows = min(_MAX_BLOCK_ROWS, rows_that_fit)
        has_several_outputs = self.leaves.shape[2] > 1
        use_scipy = has_several_outputs and len(x) > _MAX_ROWS_WITHOUT_SCIPY
        sum_leaves = self._sum_leaves_sparsely if use_scipy else self._sum_leaves

        for start in range(0, len(x), block_rows):
            block = x[start : start + block_rows]
            outcomes = self._split_outcomes(block)
            trees_at_once = _CACHED_LEAVES // len(block)
            for first in range(0, tree_count, trees_at_once):
                trees = slice(first, first + trees_at_once)
                leaf_indices = self._leaf_indices(outcomes, trees)
                total[start : start + block_rows] += sum_leaves(leaf_indices, trees)
        return total

    def tensors(self) -> Tensors:
        """Return the arrays that a run saves."""
        return {
            "features": self.features,
            "borders": self.borders,
            "leaves": self.leaves,
            "bias": self.bias,
        }

    def select_trees(self, trees: slice, bias: Array | None = None) -> "Forest":
        """Return some of the trees, with the given bias or with none."""
        if bias is None:
            bias = np.zeros_like(self.bias)
        return Forest(self.features[trees], self.borders[trees], self.leaves[trees], bias)

    @classmethod
    def join(cls, forests: Sequence["Forest"], scale: float = 1.0) -> "Forest":
        """Return one forest that gives `scale` times the sum of several."""
        features = np.concatenate([forest.features for forest in forests])
        borders = np.concatenate([forest.borders for forest in forests])
        leaves = np.concatenate([forest.leaves for forest in forests])
        bias = np.sum([forest.bias for forest in forests], axis=0)
        return cls(features, borders, leaves * np.float32(scale), bias * scale)

    def _split_outcomes(self, x: Array) -> Array:
        """Return 1 where a row lies above a split's threshold, as uint8 (splits, rows).

        The booleans are viewed as bytes. Converting them instead made `predict_proba` 10% slower
        on a table of 54,000 rows.
        """
        features, thresholds, _ = self._distinct_splits
        columns = np.ascontiguousarray(x.T)
        if len(x) < _MIN_ROWS_BY_FEATURE:
            return (columns[features] > thresholds[:, None]).view(np.uint8)

        outcomes = np.empty((len(features), len(x)), bool)
        # The splits are sorted by feature, so each feature's splits are one slice. It ends where
        # the feature changes, and the appended -1 ends the last one.
        ends_of_features = np.flatnonzero(np.diff(features, append=-1)) + 1
        for start, stop in pairwise([0, *ends_of_features]):
            column = columns[features[start]]
            np.greater(column, thresholds[start:stop, None], out=outcomes[start:stop])
        return outcomes.view(np.uint8)

    def _leaf_indices(self, outcomes: Array, trees: slice) -> Array:
        """Return the leaf that each row reaches in each of some trees, as uint8 (trees, rows)."""
        # The deepest level gives the highest bit, so the index is built from that level upward.
        deepest, *shallower = self._distinct_splits.by_level[::-1, trees]
        leaf_indices = outcomes.take(deepest, axis=0)
        for splits in shallower:
            leaf_indices += leaf_indices  # Doubling shifts the bits left by one place.
            leaf_indices += outcomes.take(splits, axis=0)
        return leaf_indices

    def _sum_leaves(self, leaf_indices: Array, trees: slice) -> Array:
        """Return the sum over some trees of the leaves that the rows reach, (rows, outputs)."""
        n_outputs = self.leaves.shape[2]
        # With one output, a flat table is quicker to index.
        table = self._leaf_table.ravel() if n_outputs == 1 else self._leaf_table
        table_rows = leaf_indices + self._table_starts[trees, None]
        # No index is out of range, so "clip" changes nothing. It is only quicker than the default.
        values = table.take(table_rows, axis=0, mode="clip")
        by_tree = values.reshape(len(values), -1)  # (trees, rows × outputs)
        sum_over_trees = np.ones(len(by_tree)) @ by_tree  # `sum(axis=0)`, as a matrix product.
        return sum_over_trees.reshape(-1, n_outputs)

    def _sum_leaves_sparsely(self, leaf_indices: Array, trees: slice) -> Array:
        """Return what `_sum_leaves` does, as a sparse product that copies no leaves.

        The sparse matrix (rows, all leaves) has a 1 for each leaf that a row reaches.
        """
        from scipy.sparse import csr_array

        table_rows = np.add(leaf_indices.T, self._table_starts[trees].astype(np.int32), order="C")
        row_count, tree_count = table_rows.shape
        # Each row has one entry for each tree, so the rows start at multiples of `tree_count`.
        row_starts = np.arange(0, table_rows.size + 1, tree_count, dtype=np.int32)
        is_reached = csr_array(
            (np.ones(table_rows.size), table_rows.ravel(), row_starts),
            shape=(row_count, len(self._leaf_table)),
        )
        return is_reached @ self._leaf_table

    @cached_property
    def _distinct_splits(self) -> _DistinctSplits:
        """The distinct (feature, threshold) pairs, and which one each level of each tree uses."""
        features = self.features.ravel()
        thresholds = self.borders.ravel()
        distinct_thresholds, threshold_ids = np.unique(thresholds, return_inverse=True)
        # One integer identifies each pair of feature and threshold, and sorts by feature first.
        keys = features.astype(np.int64) * len(distinct_thresholds) + threshold_ids
        _, first_uses, split_ids = np.unique(keys, return_index=True, return_inverse=True)
        by_level = split_ids.reshape(self.features.shape).T.copy()
        return _DistinctSplits(features[first_uses], thresholds[first_uses], by_level)

    @cached_property
    def _leaf_table(self) -> Array:
        """The leaves of all trees in one float64 table, (trees × leaves, outputs)."""
        return self.leaves.reshape(-1, self.leaves.shape[2]).astype(float)

    @cached_property
    def _table_starts(self) -> Array:
        """The row of `_leaf_table` at which each tree starts."""
        return self.leaves.shape[1] * np.arange(len(self.leaves))
