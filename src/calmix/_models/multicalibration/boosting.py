"""Gradient boosting of oblivious trees, by Newton steps on histograms.

These are the trees of multicalibration, which correct calibrated predictions by their features.
A `Booster` grows them for one cross-validation fold, choosing among the splits of `splits.py`.

In an oblivious tree, all the nodes of a level use the same split. With G and H as a leaf's summed
gradients and Hessians, a level takes the split that maximises the sum of G² / (H + λ) over the
leaves, and a leaf's value is -G / (H + λ) (Chen and Guestrin 2016, equations 5 and 6).

The trees are grown here because the calmix-slim package does not install CatBoost, and
scikit-learn's trees would need a second format to save, predict and export.
"""

import numpy as np

from calmix._data.predictions import Predictions
from calmix._models.forest import Forest
from calmix._models.multicalibration.corrections import correction_of
from calmix._models.multicalibration.splits import CandidateSplits
from calmix._utils.arrays import Array

# The depth of each tree.
_DEPTH = 3
# The factor on each Newton step.
_LEARNING_RATE = 0.25
# λ, the L2 penalty on the leaves' values.
_L2_PENALTY = 10.0
# Newton steps are clipped to this size, before the learning rate applies.
_MAX_STEP = 2.0


class Booster:
    """The trees of one cross-validation fold.

    The trees' summed outputs are *adjustments* to the predictions, (rows, outputs). A `Correction`
    gives the loss of the adjusted predictions, with its gradient and Hessian.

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
        self._ones = np.ones(self._training_bins.size)  # The entries of a sparse 0/1 matrix.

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
        """Grow one more tree, a level at a time."""
        loss = self._training_correction.loss(self._adjustments[self._training_rows])
        # Each row holds its gradients and then its Hessians, (rows, 2 × outputs). Sums over rows,
        # such as `leaf_sums`, keep that layout in their last axis.
        derivatives = np.hstack([loss.gradient, loss.hessian]) * self._row_weights
        leaf_sums = np.zeros((2**_DEPTH, derivatives.shape[1]))
        leaf_sums[0] = derivatives.sum(axis=0)
        leaf_of_row = np.zeros(len(self._adjustments), np.int32)
        features = np.zeros(_DEPTH, np.int32)
        thresholds = np.full(_DEPTH, np.inf, np.float32)

        # If every column is constant, there is no split, and all rows stay in leaf 0.
        depth = _DEPTH if len(self._splits.thresholds) > 0 else 0
        for level in range(depth):
            n_leaves = 2**level
            split, child_sums = self._best_split(derivatives, leaf_of_row, leaf_sums[:n_leaves])
            features[level] = self._splits.input_indices[split]
            thresholds[level] = self._splits.thresholds[split]
            leaf_sums[: 2 * n_leaves] = child_sums
            # Leaf i's left child keeps the number i, and its right child gets i + n_leaves.
            leaf_of_row += np.where(self._splits.rows_going_right(split), n_leaves, 0)

        gradients, penalised_hessians = self._gradients_and_hessians(leaf_sums)
        steps = (-gradients / penalised_hessians).clip(-_MAX_STEP, _MAX_STEP)
        leaves = (_LEARNING_RATE * steps).astype(np.float32)
        bias = np.zeros(self._n_outputs)
        # `[None]` adds the first axis of a forest's arrays, which runs over its trees.
        self.trees.append(Forest(features[None], thresholds[None], leaves[None], bias))
        self._adjustments += leaves[leaf_of_row]

    def _best_split(
        self, derivatives: Array, leaf_of_row: Array, leaf_sums: Array
    ) -> tuple[int, Array]:
        """Return the best split, and the sums in all its left and then all its right children."""
        right = self._sums_going_right(derivatives, leaf_of_row, len(leaf_sums))
        children = np.concatenate([leaf_sums - right, right], axis=1)
        gradients, penalised_hessians = self._gradients_and_hessians(children)
        gains = (gradients**2 / penalised_hessians).sum(axis=(1, 2))
        best = int(gains.argmax())
        return best, children[best]

    def _gradients_and_hessians(self, sums: Array) -> tuple[Array, Array]:
        """Return G and H + λ. Subtraction can leave H slightly negative, so it is clipped."""
        return sums[..., : self._n_outputs], sums[..., self._n_outputs :].clip(0) + _L2_PENALTY

    def _sums_going_right(self, derivatives: Array, leaf_of_row: Array, n_leaves: int) -> Array:
        """Sum the derivatives that each split sends right in each leaf.

        The result is (splits, leaves, 2 × outputs).
        """
        from scipy.sparse import csc_array

        n_splits, n_bins = self._splits.goes_right.shape
        n_rows, n_columns = self._training_bins.shape
        # A histogram has one cell for each pair of a bin and a leaf. A training row falls into one
        # cell for each of its columns, and `membership`, (cells, rows), marks those with a 1. Its
        # product with the derivatives therefore sums them in every cell at once.
        cells_of_row = self._training_bins * n_leaves + leaf_of_row[self._training_rows, None]
        row_starts = np.arange(0, n_rows * n_columns + 1, n_columns, dtype=np.int32)
        membership = csc_array(
            (self._ones, cells_of_row.ravel(), row_starts), shape=(n_bins * n_leaves, n_rows)
        )
        histograms = (membership @ derivatives).reshape(n_bins, -1)
        return (self._splits.goes_right @ histograms).reshape(n_splits, n_leaves, -1)


def empty_forest(n_outputs: int) -> Forest:
    """Return a forest with no trees, which adjusts nothing."""
    return Forest(
        features=np.zeros((0, _DEPTH), np.int32),
        borders=np.zeros((0, _DEPTH), np.float32),
        leaves=np.zeros((0, 2**_DEPTH, n_outputs), np.float32),
        bias=np.zeros(n_outputs),
    )
