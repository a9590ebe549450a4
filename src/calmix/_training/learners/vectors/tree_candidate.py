"""The record of cross-validated boosted trees, as a candidate for the ensemble.

`trees.py` fills it in while boosting. It holds the held-out losses so far, and in the end the trees
of all the folds' models, joined into one `Forest` that predicts their mean.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from calmix._models.forest import Forest
from calmix._models.tasks.objectives import Link
from calmix._training.learners.vectors.boosting import (
    ROUNDS_PER_EVALUATION,
)
from calmix._training.learners.vectors.candidates import Candidate
from calmix._training.summary import LearningCurve
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors


@dataclass
class TreesCandidate(Candidate):
    """Boosted trees for one loss function.

    The base class records losses by epoch. For trees, an "epoch" is one evaluation on the held-out
    rows, made every `ROUNDS_PER_EVALUATION` boosting rounds.
    """

    kind = "trees"

    link: Link = field(kw_only=True)  # converts the sum of a row's leaves into the task's outputs
    max_rounds: int = field(kw_only=True)
    # `best_rounds` trees of the first fold's model, then as many of the second, and so on.
    forest: Forest = field(init=False)

    @property
    def variant(self) -> str:
        return "log-trees" if self.link.name == "log" else "trees"

    @property
    def rounds_done(self) -> int:
        return ROUNDS_PER_EVALUATION * self.epochs_done

    @property
    def best_rounds(self) -> int:
        """The number of boosting rounds at the best evaluation. Later trees are discarded."""
        return ROUNDS_PER_EVALUATION * self.best_epoch

    def curve(self, nll_offset: float) -> LearningCurve:
        return replace(super().curve(nll_offset), rounds_per_point=ROUNDS_PER_EVALUATION)

    def saved(self) -> tuple[Json, Tensors]:
        """Return the settings and the tensors from which a saved ensemble rebuilds the trees."""
        return {"link": self.link.name, "offset": self.link.offset}, self.forest.tensors()

    def outputs_by_fold(self, x: Array, fold_count: int) -> Array:
        """Return each fold model's outputs (folds, rows, outputs), by cutting the forest apart."""
        n_trees = len(self.forest.leaves)
        trees_per_model = self.best_rounds
        first_trees = np.arange(0, n_trees, trees_per_model)
        # On a large table only some folds have a model. They are repeated in place of the rest.
        first_trees = np.resize(first_trees, fold_count)
        outputs = []
        for first in first_trees:
            model = self.forest.select_trees(slice(first, first + trees_per_model))
            # The forest's leaves were divided by the number of models, which is undone here.
            leaf_sums = model(x) * n_trees / trees_per_model
            outputs.append(self.link(leaf_sums + self.forest.bias))
        return np.stack(outputs)

    def features_used(self) -> Array:
        """Return the index of the feature that each split of each tree tests."""
        # An infinite threshold (border) only pads a shallow tree, and is no real split.
        return self.forest.features[np.isfinite(self.forest.borders)]

    def extrapolated_nll(self) -> float:
        """Estimate the held-out loss at `max_rounds`, optimistically.

        Over the last third of the rounds so far, their number grew by a factor of 1.5. The estimate
        assumes that each further factor of 1.5 lowers the loss by as much as that one did.
        """
        nll_at_two_thirds = min(self.scaled_nlls[: self.epochs_done * 2 // 3])
        fall_per_factor = nll_at_two_thirds - self.best_nll
        factors_left = math.log(self.max_rounds / self.rounds_done, 1.5)
        return self.best_nll - fall_per_factor * factors_left
