"""When to stop training an MLP on vectors.

There are three reasons to stop before the planned number of epochs:

1. The held-out loss has not improved, by more than the recipe's `min_gain`, for its `patience`.
2. The table is noisy, and the loss has levelled off for a few epochs. On such a table a network
   soon learns all that it can. With less noise, it may improve again as the learning rate falls.
3. The network clearly trails others that were trained before it. It is then abandoned, and cannot
   join the ensemble.

Losses are negative log-likelihoods (NLL) on held-out rows, after temperature or variance scaling.
The limits below are rules of thumb that trade a little accuracy for time.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.dataset import Dataset
from calmix._training.learners.vectors.candidates import NetworkCandidate

if TYPE_CHECKING:
    from calmix._training.learners.vectors.learner import VectorLearner

# A table counts as noisy if a network improves on the loss of a constant prediction by less than
# the first of these fractions. Below the second, the network may have yet to find the pattern.
_NOISY_MAX_EXPLAINED = 0.5
_NOISY_MIN_EXPLAINED = 0.05
# On a noisy table, training stops once this many epochs have lowered the loss by less than this
# fraction.
_NOISY_PATIENCE = 3
_NOISY_MIN_GAIN = 0.002

# No network is abandoned before this fraction of its epochs, or this many if that is fewer.
_GRACE_PERIOD = 0.1
_MAX_GRACE_EPOCHS = 8


class EarlyStopping:
    """The stopping rules for the networks of one learner."""

    def __init__(self, learner: "VectorLearner", held_out_rows: Dataset) -> None:
        self._learner = learner
        self._task = learner.task
        self._held_out_rows = held_out_rows
        # Rules 2 and 3 do not apply if the user set the number of epochs. Nor do they on a
        # pretrained model's embeddings, where a network is cheap to train, and often gains from
        # mixup only in its later epochs.
        self._uses_only_patience = bool(learner.epochs or learner.backbone)

    def has_stalled(self, network: NetworkCandidate) -> bool:
        """Return whether the loss has stopped improving (rules 1 and 2)."""
        if self._recent_gain(network, network.recipe.patience) <= network.recipe.min_gain:
            return True
        if self._uses_only_patience:
            return False

        is_noisy = _NOISY_MIN_EXPLAINED < self.explained_fraction(network) < _NOISY_MAX_EXPLAINED
        return is_noisy and self._recent_gain(network, _NOISY_PATIENCE) < _NOISY_MIN_GAIN

    def _recent_gain(self, network: NetworkCandidate, epochs: int) -> float:
        """Return the fraction by which the last epochs lowered the loss, or ∞ if it is too soon."""
        if network.epochs_done <= epochs:
            return math.inf
        earlier_best_nll = min(network.scaled_nlls[:-epochs])
        return self._task.relative_gain(earlier_best_nll, network.best_nll)

    def trails(
        self,
        network: NetworkCandidate,
        rivals: Sequence[NetworkCandidate],
        min_lead: float,
        delay: int,
    ) -> bool:
        """Return whether the network should be abandoned (rule 3).

        Its lead is the fraction by which its loss is below the best that any rival had reached
        after as many epochs, less `delay`. A negative `min_lead` allows it to trail by that much.
        """
        epochs_done = network.epochs_done
        if not rivals or self._uses_only_patience:
            return False
        if epochs_done < min(_GRACE_PERIOD * network.recipe.epochs, _MAX_GRACE_EPOCHS):
            return False
        rival_epochs = max(1, epochs_done - delay)
        rival_nll = min(min(rival.scaled_nlls[:rival_epochs]) for rival in rivals)
        return self._task.relative_gain(rival_nll, network.best_nll) < min_lead

    def explained_fraction(self, network: NetworkCandidate) -> float:
        """Return the fraction of a constant prediction's loss that a network has removed."""
        return self._task.relative_gain(self.constant_nll, network.best_nll)

    @cached_property
    def constant_nll(self) -> float:
        """The loss of the best prediction that reads no feature."""
        rows = self._held_out_rows
        # Boosted trees start from the same constant, so it is taken from the task's objective for
        # them. `link` converts it to the task's outputs, such as logits.
        objective = next(self._task.objectives(rows))
        outputs = objective.link(np.tile(objective.bias, (len(rows), 1)))
        return self._learner.losses(outputs, rows).scaled
