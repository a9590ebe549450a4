"""The training loop for an MLP on vectors, which trains all cross-validation folds at once.

`NetworkTrainer.fit` trains one candidate for the ensemble, and fills in its losses, its best
weights and its out-of-fold outputs. The candidate's `recipe` gives the architecture and
hyperparameters. Its `method` is mixup, a variant or none, and computes each step's loss.

The network is a `FoldMLP`: one independent MLP for each fold, which share no weights but run side
by side. Each batch comes from a single fold. That fold's own model is left out of the loss, so the
rows stay unseen by it, and all the other models learn from them. After each epoch, a moving average
of the weights is scored on the held-out rows.

A step has too little arithmetic to gain from bfloat16 or more processes, so neither is used.
"""

import copy
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from calmix._models.networks.devices import weights_of
from calmix._training.learners.base import Callback
from calmix._training.learners.steps import check_finite, cosine_schedule, isolate, reseed
from calmix._training.learners.task_settings import settings_for
from calmix._training.learners.vectors.candidates import HeldOut, NetworkCandidate
from calmix._training.learners.vectors.early_stopping import EarlyStopping
from calmix._training.learners.vectors.fold_data import Batch, FoldData
from calmix._training.learners.vectors.mlp import FoldMLP
from calmix._training.learners.vectors.optimizer import AveragingAdamW
from calmix._training.learners.vectors.recipes import Recipe
from calmix.mixing import Method

if TYPE_CHECKING:
    from calmix._training.learners.vectors.learner import VectorLearner

# The fraction of the run over which the learning rate rises.
_WARM_UP = 0.05
# The weights are averaged over about this many epochs.
_AVERAGED_EPOCHS = 3

# The network's first layer cuts numeric features into bins, at the quantiles of this many rows.
_QUANTILE_ROWS = 20_000
# With fewer multiplications in a step, a second thread costs more than it saves.
_MIN_MULTITHREADED_WORK = 2**24


class NetworkTrainer:
    """A trainer for any number of networks on the same data."""

    def __init__(self, learner: "VectorLearner", held_out: HeldOut, callback: Callback) -> None:
        self._learner = learner
        self._held_out = held_out
        self._callback = callback
        self._device = learner.device
        self._criterion = partial(mean_loss_of_models, settings_for(learner.task).criterion)
        self._data = FoldData(learner.data, learner.task, learner.n_folds, self._device)
        self._n_features = self._data.x.shape[1]
        self._n_outputs = learner.task.n_outputs
        self.early_stopping = EarlyStopping(learner, held_out.rows)

    def fit(
        self,
        candidate: NetworkCandidate,
        rivals: Sequence[NetworkCandidate] = (),
        min_lead: float = 0.0,
        delay: int = 0,
    ) -> None:
        """Train a candidate in place.

        Args:
            candidate: The network to train.
            rivals: Trained networks with which it is compared after each epoch.
            min_lead: The candidate is abandoned unless its loss is lower, by this fraction, than
                the best that any rival had after as many epochs. With -0.2, it may be 20% higher.
            delay: In that comparison, the rivals have this many epochs fewer.
        """
        recipe = candidate.recipe
        with isolate(self._device, self._thread_count(recipe)):
            reseed(self._device, *candidate.seed)
            network = self._new_network(recipe)
            steps_per_epoch = sum(self._data.batches_per_fold(recipe.batch_size))
            averaged_steps = _AVERAGED_EPOCHS * steps_per_epoch
            optimizer = AveragingAdamW(network, recipe.weight_decay, averaged_steps)
            methods = self._methods_by_fold(candidate.method)
            rng = np.random.default_rng(candidate.seed)

            for epoch in range(1, recipe.epochs + 1):
                start = time.perf_counter()
                batches = self._data.shuffled_batches(recipe.batch_size, rng)
                last_loss = self._train_epoch(candidate, network, optimizer, methods, batches)

                outputs = self._data.held_out_outputs(optimizer.averaged_network, self._held_out)
                check_finite(epoch, last_loss, outputs)
                raw_nll, scaled_nll = self._learner.losses(outputs, self._held_out.rows)
                is_best_epoch = candidate.record_losses(raw_nll, scaled_nll)
                if is_best_epoch:
                    candidate.best_parameters = weights_of(optimizer.averaged_network)
                    candidate.outputs = outputs
                candidate.seconds += time.perf_counter() - start
                self._callback.epoch(candidate, recipe.epochs)

                if epoch < recipe.epochs:
                    candidate.abandoned = self.early_stopping.trails(
                        candidate, rivals, min_lead, delay
                    )
                if candidate.abandoned or self.early_stopping.has_stalled(candidate):
                    break

    def _thread_count(self, recipe: Recipe) -> int | None:
        """Return 1 for a small network, and otherwise None to keep torch's setting."""
        n_weights = recipe.architecture.weight_count(self._n_features, self._n_outputs)
        return 1 if recipe.batch_size * n_weights < _MIN_MULTITHREADED_WORK else None

    def _new_network(self, recipe: Recipe) -> FoldMLP:
        """Build an untrained network, with quantile bins fitted to its numeric features."""
        network = FoldMLP(self._n_features, self._n_outputs, recipe.architecture)
        network.scale_hidden_weights(recipe.initial_gains)
        # A recipe bins either all the numeric columns or none. `numbers` is how many it bins.
        has_bins = recipe.architecture.numbers > 0
        binned_columns = self._learner.numeric_columns if has_bins else np.empty(0, np.int64)
        # The rows are in random order, so the first ones are a fair sample.
        network.encoding.fit(self._data.x[:_QUANTILE_ROWS].cpu(), torch.from_numpy(binned_columns))
        return network.to(self._device)

    def _methods_by_fold(self, method: Method) -> list[Method]:
        """Return the mixing method to use on each fold's batches.

        C-Mixup draws partners from beyond the batch, and they must come from the batch's own fold.
        Its `with_dataset` returns a new method that holds that fold's rows alone. Any other method
        ignores the rows, and returns itself.
        """
        # SK Mixup can measure the similarity of two rows between their embeddings (hidden
        # activations), which it remembers. Those must not carry over to the next candidate.
        method = copy.deepcopy(method)
        methods = []
        for indices in self._data.indices_by_fold:
            x, y, sample_weight = self._data.take(torch.from_numpy(indices))
            methods.append(method.with_dataset(x, y, sample_weight))
        return methods

    def _train_epoch(
        self,
        candidate: NetworkCandidate,
        network: FoldMLP,
        optimizer: AveragingAdamW,
        methods: list[Method],
        batches: list[Batch],
    ) -> float:
        """Take a step on each batch, and return the last batch's loss."""
        recipe = candidate.recipe
        label = candidate.label
        for batch in batches:
            epochs_done = (optimizer.steps + 0.5) / len(batches)
            rate = recipe.learning_rate * cosine_schedule(epochs_done / recipe.epochs, _WARM_UP)
            network.head.active_models = self._data.models_that_learn_from[batch.fold]
            # The ids are the keys under which SK Mixup remembers each row's embedding.
            ids = torch.from_numpy(batch.indices)
            x, y, sample_weight = self._data.take(ids)
            with self._callback.step(candidate, network, len(ids)):
                # The method mixes the batch, runs the forward pass, and computes the loss.
                step = methods[batch.fold].step(
                    network, x, y, self._criterion, ids=ids, sample_weight=sample_weight
                )
                step.loss.backward()
                optimizer.step(rate)
            self._callback.progress(label, epochs_done, recipe.epochs)
        # The report plots how the last batch's rows were paired and mixed, but shows no mixed row.
        candidate.record_pairs(step.mix, x, keep_examples=False)
        return step.loss.item()


def mean_loss_of_models(
    criterion: Callable[[Tensor, Tensor], Tensor], output: tuple[Tensor, Tensor], targets: Tensor
) -> Tensor:
    """Return each row's loss, averaged over the models of a `FoldMLP` that learn from it."""
    # The first item is the models' mean output, for methods that read the prediction.
    _, output_by_model = output  # (rows, active models, outputs)
    return criterion(output_by_model, targets[:, None]).mean(dim=1)
