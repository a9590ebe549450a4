"""Gradient boosting of oblivious trees, by Newton steps on histograms.

These are the trees of multicalibration, which correct calibrated predictions by their features.
A `Booster` grows them for one cross-validation fold, choosing among the splits of `splits.py`.

In an oblivious tree, all the nodes of a level use the same split. With G and H as a leaf's summed
gradients and Hessians, a level takes the split that maximises the sum of G² / (H + λ) over the
leaves, and a leaf's value is -G / (H + λ) (Chen and Guestrin 2016, equations 5 and 6).

The trees are grown here because the calmix-slim package does not install CatBoost, and
scikit-learn's trees would need a second format to save, predict and export.
"""

from typing import NamedTuple

import numpy as np

from calmix._data.predictions import Predictions
from calmix._models.forest import Forest
from calmix._models.multicalibration.corrections import correction_of
from calmix._models.multicalibration.splits import CandidateSplits
from calmix._utils.arrays import Array

# The depth of each tree. A leaf is then a subgroup that up to three conditions define.
_DEPTH = 3
# The factor on each Newton step, so that one tree corrects only part of an error.
_LEARNING_RATE = 0.25
# λ, the L2 penalty on the leaves' values. It shrinks those of leaves with few rows towards 0.
_L2_PENALTY = 10.0
# Newton steps are clipped to this size, before the learning rate applies. They can overshoot where
# the Hessian is small, as it is for probabilities near 0 or 1.
_MAX_STEP = 2.0


class _Tree(NamedTuple):
    """A tree whose splits are chosen, and whose leaves have no values yet.

    Attributes:
        input_indices: For each level, the column of the trees' input that it tests.
        thresholds: For each level, the value above which a row goes right.
        leaf_of_row: The leaf that each row reaches, whether it is a training row or held out.
        leaf_sums: Each leaf's sums of its training rows' derivatives, (leaves, 2 × outputs).
    """

    input_indices: Array
    thresholds: Array
    leaf_of_row: Array
    leaf_sums: Array


class Booster:
    """The trees of one cross-validation fold.

    The trees' summed outputs are *adjustments* to the predictions, (rows, outputs). A `Correction`
    gives the loss of the adjusted predictions, with its gradient and Hessian. To sum both in one
    pass, they are kept side by side as *derivatives*: the last axis holds a gradient for each
    output, and then a Hessian for each output.

    Args:
        splits: The splits to choose among, with each row's histogram bin in each column.
        calibrated: The predictions to correct, with their labels and weights.
        is_held_out: Whether each row is a validation row of this fold.

    Attributes:
        trees: The trees so far, each as a forest of its own.
        held_out_rows: The indices of this fold's validation rows, which the trees do not learn.
    """

    def __init__(
        self, splits: CandidateSplits, calibrated: Predictions, is_held_out: Array
    ) -> None:
        self.trees: list[Forest] = []
        self.held_out_rows = np.flatnonzero(is_held_out)
        self._training_rows = np.flatnonzero(~is_held_out)
        self._splits = splits
        self._training_bins = splits.bins[self._training_rows]
        self._ones = np.ones(self._training_bins.size)  # Allocated once, for `_histograms`.

        training = calibrated[self._training_rows]
        self._training_correction = correction_of(training)
        self._held_out_correction = correction_of(calibrated[self.held_out_rows])
        self._n_outputs = self._training_correction.n_outputs
        self._adjustments = np.zeros((len(calibrated), self._n_outputs))

        # Rows may have sample weights, or be correlated within clusters. The weights are scaled to
        # sum to the effective sample size: the number of independent, unweighted rows that would
        # be as informative. The penalty λ is then as strong as for such rows.
        gradient = self._training_correction.loss(self._adjustments[self._training_rows]).gradient
        factor = training.effective_size(gradient) / training.total_weight
        row_weights = training.weigh(np.full(len(training), factor))  # Each sample weight × factor.
        self._row_weights = row_weights[:, None]

    def held_out_nll(self) -> Array:
        """Return each held-out row's loss under the trees so far."""
        return self._held_out_correction.loss(self._adjustments[self.held_out_rows]).nll

    def add_tree(self) -> None:
        """Fit one more tree to the training rows, and add its output to every row's adjustments."""
        loss = self._training_correction.loss(self._adjustments[self._training_rows])
        derivatives = np.hstack([loss.gradient, loss.hessian]) * self._row_weights
        tree = self._grow_tree(derivatives)

        gradients, penalised_hessians = self._gradients_and_hessians(tree.leaf_sums)
        newton_steps = (-gradients / penalised_hessians).clip(-_MAX_STEP, _MAX_STEP)
        leaf_values = (_LEARNING_RATE * newton_steps).astype(np.float32)
        self._adjustments += leaf_values[tree.leaf_of_row]
        # `[None]` adds the first axis of a forest's arrays, which runs over its trees.
        forest = Forest(
            features=tree.input_indices[None],
            borders=tree.thresholds[None],
            leaves=leaf_values[None],
            bias=np.zeros(self._n_outputs),
        )
        self.trees.append(forest)

    def _grow_tree(self, derivatives: Array) -> _Tree:
        """Choose a tree's splits greedily, one level at a time. All rows start in leaf 0."""
        leaf_sums = np.zeros((2**_DEPTH, derivatives.shape[1]))
        leaf_sums[0] = derivatives.sum(axis=0)
        leaf_of_row = np.zeros(len(self._adjustments), np.int32)
        input_indices = np.zeros(_DEPTH, np.int32)
        thresholds = np.full(_DEPTH, np.inf, np.float32)

        # If every column is constant, there is no split, and the thresholds stay infinite.
        depth = _DEPTH if len(self._splits.thresholds) > 0 else 0
        for level in range(depth):
            n_leaves = 2**level
            split, child_sums = self._best_split(derivatives, leaf_of_row, leaf_sums[:n_leaves])
            input_indices[level] = self._splits.input_indices[split]
            thresholds[level] = self._splits.thresholds[split]
            leaf_sums[: 2 * n_leaves] = child_sums
            # Leaf i's left child keeps the number i, and its right child gets i + n_leaves.
            leaf_of_row += np.where(self._splits.rows_going_right(split), n_leaves, 0)
        return _Tree(input_indices, thresholds, leaf_of_row, leaf_sums)

    def _best_split(
        self, derivatives: Array, leaf_of_row: Array, leaf_sums: Array
    ) -> tuple[int, Array]:
        """Return the best split, and the sums in all its left and then all its right children."""
        n_leaves = len(leaf_sums)
        n_splits = len(self._splits.thresholds)
        histograms = self._histograms(derivatives, leaf_of_row, n_leaves)
        # `goes_right`, (splits, bins), has a 1 for each bin that a split sends to the right.
        right = (self._splits.goes_right @ histograms).reshape(n_splits, n_leaves, -1)
        left = leaf_sums - right
        children = np.concatenate([left, right], axis=1)  # (splits, 2 × leaves, 2 × outputs)
        gradients, penalised_hessians = self._gradients_and_hessians(children)
        gains = (gradients**2 / penalised_hessians).sum(axis=(1, 2))
        best = int(gains.argmax())
        return best, children[best]

    def _gradients_and_hessians(self, sums: Array) -> tuple[Array, Array]:
        """Return G and H + λ. Subtraction can leave H slightly negative, so it is clipped."""
        gradients = sums[..., : self._n_outputs]
        hessians = sums[..., self._n_outputs :].clip(min=0)
        return gradients, hessians + _L2_PENALTY

    def _histograms(self, derivatives: Array, leaf_of_row: Array, n_leaves: int) -> Array:
        """Sum the training rows' derivatives by bin and leaf, as (bins, leaves × 2 × outputs).

        Each pair of a bin and a leaf is one cell, with the number bin × leaves + leaf. Bins are
        numbered across columns, so a row falls into one cell for each column. For example, with 2
        leaves, a row in leaf 1 whose two columns have the bins 0 and 5 is in the cells 1 and 11.
        """
        from scipy.sparse import csc_array

        n_bins = self._splits.goes_right.shape[1]
        n_rows, n_columns = self._training_bins.shape
        cells_of_row = self._training_bins * n_leaves + leaf_of_row[self._training_rows, None]
        # The sparse matrix `membership`, (cells, rows), has a 1 where a row is in a cell, so one
        # product fills every cell. SciPy takes all rows' cells in one list, with each row's start.
        row_starts = np.arange(0, n_rows * n_columns + 1, n_columns, dtype=np.int32)
        membership = csc_array(
            (self._ones, cells_of_row.ravel(), row_starts), shape=(n_bins * n_leaves, n_rows)
        )
        return (membership @ derivatives).reshape(n_bins, -1)


def empty_forest(n_outputs: int) -> Forest:
    """Return a forest with no trees, which adjusts nothing."""
    return Forest(
        features=np.zeros((0, _DEPTH), np.int32),
        borders=np.zeros((0, _DEPTH), np.float32),
        leaves=np.zeros((0, 2**_DEPTH, n_outputs), np.float32),
        bias=np.zeros(n_outputs),
    )
