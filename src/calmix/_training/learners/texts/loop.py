"""The training loop that fine-tunes a text encoder.

1. Each copy of the encoder gets the linear head, or probe, that was trained on the frozen
   embeddings of the same rows. A random head would distort the pretrained features (Kumar et al.
   2022, arXiv 2202.10054).
2. The copies are trained with their heads, one epoch at a time.
3. After each epoch, every copy predicts the rows that it left out. At the best epoch, the copies'
   weights are averaged into one encoder and one head. That works because they all start from the
   same pretrained weights (Wortsman et al. 2022, "Model soups", arXiv 2203.05482). If they have
   drifted too far apart for that, as with a high learning rate, the first copy is kept instead.
"""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from calmix._data.dataset import Dataset
from calmix._models.networks.devices import weights_of
from calmix._models.networks.pooling import PooledEncoder
from calmix._models.tables.columns import Text
from calmix._training.learners.base import Callback
from calmix._training.learners.steps import check_finite, cosine_schedule, isolate, reseed
from calmix._training.learners.task_settings import settings_for
from calmix._training.learners.texts.network import EncoderCopy
from calmix._training.learners.texts.tokens import drop_tokens
from calmix._training.learners.vectors.candidates import HeldOut, NetworkCandidate
from calmix._training.learners.vectors.loop import mean_loss_of_models
from calmix._training.learners.vectors.mlp import FoldMLP
from calmix._training.learners.vectors.recipes import Recipe
from calmix._utils.arrays import Array
from calmix.mixing import Method

if TYPE_CHECKING:
    from calmix._training.learners.texts.learner import FineTuningLearner

# The fraction of the run over which the learning rate rises. It is the customary value.
_WARM_UP = 0.1

# The averaged weights are checked on this many rows, which costs a few percent of the training.
_ROWS_TO_CHECK_AVERAGE = 256

# The head's parameters, by their names in a `FoldMLP`. Its other arrays encode its input.
HEAD_PARAMETERS = ("head.weight", "head.bias")


@dataclass
class FineTunedCandidate(NetworkCandidate):
    """A linear head on the embeddings of a fine-tuned encoder."""

    is_fine_tuned = True

    def outputs_by_fold(self, x: Array, fold_count: int) -> None:
        """Return None, since the copies are merged into a single model."""


class FineTuned(NamedTuple):
    """The result of fine-tuning."""

    candidate: FineTunedCandidate  # the head, with its learning curve and its held-out outputs
    network: PooledEncoder  # the encoder whose embeddings the head reads
    is_averaged: bool  # whether the weights are the mean of several copies


@dataclass(frozen=True)
class _FoldRun:
    """One copy of the encoder, with its own rows and its own state of the mixing method."""

    network: EncoderCopy
    method: Method
    train_indices: Array  # among the training rows
    scored_indices: Array  # among the held-out rows


class FineTuner:
    """The fine-tuning of one encoder.

    Args:
        learner: The data, the pretrained encoder and the plan.
        held_out: The rows to score. The plan must leave each of them out of one copy.
        callback: The receiver of the progress.
    """

    def __init__(self, learner: "FineTuningLearner", held_out: HeldOut, callback: Callback) -> None:
        assert learner.encoder.embedder is not None
        self._learner = learner
        self._embedder = learner.encoder.embedder
        self._plan = learner.plan
        self._tokens = learner.tokens
        self._train = learner.data.train
        self._held_out = held_out
        self._callback = callback
        self._criterion = partial(mean_loss_of_models, settings_for(learner.task).criterion)

    def fit(self, probe: NetworkCandidate, method: Method, seed: tuple[int, ...]) -> FineTuned:
        """Fine-tune. `probe` is the linear head to start from, in the folds of the plan."""
        candidate = FineTunedCandidate(method, recipe=self._recipe(probe), seed=seed)
        device = self._embedder.device
        with isolate(device):
            reseed(device, *seed)
            runs = [self._start_run(candidate, probe, fold) for fold in range(self._plan.n_copies)]
            weights_by_copy = self._train_copies(candidate, runs, np.random.default_rng(seed))
            network = runs[0].network  # From here on, it only holds the weights that are tried.
            is_averaged = len(runs) > 1 and self._can_average(network, weights_by_copy)
            network.set_weights(_average(weights_by_copy) if is_averaged else weights_by_copy[0])
        candidate.best_parameters = weights_of(network.head)
        return FineTuned(candidate, network.encoder, is_averaged)

    def _train_copies(
        self, candidate: FineTunedCandidate, runs: Sequence[_FoldRun], rng: np.random.Generator
    ) -> list[list[Tensor]]:
        """Train the copies, record their losses, and return their weights at the best epoch."""
        held_out_rows = self._held_out.rows
        best_weights = []
        for epoch in range(1, candidate.recipe.epochs + 1):
            start = time.perf_counter()
            outputs = np.empty((len(held_out_rows), self._learner.task.n_outputs))
            for index, run in enumerate(runs):
                self._train_epoch(candidate, run, index, rng)
                scored_rows = held_out_rows[run.scored_indices]
                outputs[run.scored_indices] = self._predict(run.network, scored_rows)
            check_finite(epoch, outputs)
            raw_nll, scaled_nll = self._learner.losses(outputs, held_out_rows)
            is_best_epoch = candidate.record_losses(raw_nll, scaled_nll)
            if is_best_epoch:
                candidate.outputs = outputs
                best_weights = [run.network.get_weights() for run in runs]
            candidate.seconds += time.perf_counter() - start
            self._callback.epoch(candidate, candidate.recipe.epochs)
        return best_weights

    def _can_average(self, network: EncoderCopy, weights_by_copy: list[list[Tensor]]) -> bool:
        """Return whether the mean weights fit some training rows as well as a typical copy does.

        No rows are held out from the mean weights, and the copies' held-out outputs speak for them
        only if the copies stayed close together. The mean of the copies' *outputs* would pass this
        check, since the loss is convex in them, and so do mean weights that behave like it.
        """
        rows = self._train[:_ROWS_TO_CHECK_AVERAGE]  # The rows are in random order.
        outputs = []
        for weights in [_average(weights_by_copy), *weights_by_copy]:
            network.set_weights(weights)
            outputs.append(self._predict(network, rows))
        # The models are scored together, so that they share one temperature or variance scaling.
        repeated = rows[np.tile(np.arange(len(rows)), len(outputs))]
        _, losses = self._learner.task.losses(np.concatenate(outputs), repeated.y, repeated.weight)
        averaged_nll, *copy_nlls = map(rows.average, np.split(losses, len(outputs)))
        return bool(averaged_nll <= np.mean(copy_nlls))

    def _recipe(self, probe: NetworkCandidate) -> Recipe:
        """Describe the head as a single linear model, and its training."""
        epochs = self._learner.planned_epochs
        return Recipe(
            name="fine-tuned",
            architecture=replace(
                probe.recipe.architecture, members=1, input_dropout=self._plan.regime.head_dropout
            ),
            epochs=epochs,
            patience=epochs,
            batch_size=self._plan.batch_size,
            learning_rate=self._plan.head_learning_rate,
            weight_decay=0.0,
        )

    def _start_run(
        self, candidate: FineTunedCandidate, probe: NetworkCandidate, fold: int
    ) -> _FoldRun:
        """Set up the copy that leaves out this fold, or that is scored on the validation set."""
        learner = self._learner
        state = {name: torch.tensor(array) for name, array in probe.best_parameters.items()}
        scale = self._plan.regime.probe_scale
        for name in HEAD_PARAMETERS:  # The folds' models are stacked along the first axis.
            state[name] = scale * state[name].chunk(probe.recipe.architecture.members)[fold]
        n_features = self._train.features.shape[1]
        head = FoldMLP(n_features, learner.task.n_outputs, candidate.recipe.architecture)
        head.load_state_dict(state)
        columns = learner.encoder.schema.of_kind(Text)
        network = EncoderCopy(self._embedder.network, head, columns, self._plan)

        if learner.data.validation is None:
            is_left_out = learner.data.folds % self._plan.n_folds == fold
            train_indices = np.flatnonzero(~is_left_out)
            scored_indices = np.flatnonzero(is_left_out[self._held_out.train_indices])
        else:
            train_indices = np.arange(len(self._train))
            scored_indices = np.arange(len(self._held_out.rows))
        # A method may remember embeddings, which must not carry over to another copy.
        return _FoldRun(network, copy.deepcopy(candidate.method), train_indices, scored_indices)

    def _train_epoch(
        self, candidate: FineTunedCandidate, run: _FoldRun, run_index: int, rng: np.random.Generator
    ) -> None:
        """Train one copy for one epoch."""
        epochs = candidate.recipe.epochs
        label = candidate.label
        positions = self._train.position[run.train_indices]
        batches = self._tokens.batches(positions, self._plan.batch_size, rng)
        run.network.head.train()
        for number, batch in enumerate(batches, start=1):
            parts = [run.train_indices[part] for part in self._tokens.parts(positions, batch)]
            epoch_fraction = (number - 0.5) / len(batches)
            run_fraction = (candidate.epochs_done + epoch_fraction) / epochs
            is_last_batch = number == len(batches)
            with self._callback.step(candidate, run.network.head, len(batch)):
                self._accumulate_gradient(run, parts, rng, candidate if is_last_batch else None)
                run.network.step(cosine_schedule(run_fraction, _WARM_UP))
            fraction_of_all_copies = (run_index + epoch_fraction) / self._plan.n_copies
            self._callback.progress(label, candidate.epochs_done + fraction_of_all_copies, epochs)

    def _accumulate_gradient(
        self,
        run: _FoldRun,
        parts: Sequence[Array],
        rng: np.random.Generator,
        record_in: FineTunedCandidate | None,
    ) -> None:
        """Compute the gradient of a batch's weighted mean loss, one part of the batch at a time.

        The pairs that the method mixes are recorded for the report, if `record_in` is given.
        """
        device = run.network.device
        batch_weight = self._total_weight(np.concatenate(parts))
        for indices in parts:
            part_weight = self._total_weight(indices)
            if part_weight == 0:
                continue
            rows = self._train[indices]
            token_ids = [
                drop_tokens(ids, self._plan.regime.token_dropout, rng)
                for ids in self._tokens.padded(rows.position)
            ]
            x = run.network.head_input(self._other_features(rows), token_ids)
            y = torch.from_numpy(self._learner.task.encode(rows.y)).to(device)
            sample_weight = None
            if rows.weight is not None:
                sample_weight = torch.from_numpy(rows.weight).to(device, torch.float32)
            step = run.method.step(
                run.network.head,
                x,
                y,
                self._criterion,
                ids=torch.from_numpy(indices),
                sample_weight=sample_weight,
            )
            (step.loss * part_weight / batch_weight).backward()
            if record_in is not None:
                record_in.record_pairs(step.mix, x.detach(), keep_examples=False)

    def _total_weight(self, indices: Array) -> float:
        """Return the sum of the sample weights of some training rows."""
        weight = self._train.weight
        return len(indices) if weight is None else float(weight[indices].sum())

    def _other_features(self, rows: Dataset) -> Array:
        """Return the features of the columns that are not texts."""
        return rows.features[:, : self._learner.frozen.first_embedded]

    @torch.no_grad()
    def _predict(self, network: EncoderCopy, rows: Dataset) -> Array:
        """Return one copy's outputs for these rows."""
        network.head.eval()
        other_features = self._other_features(rows)
        outputs = np.empty((len(rows), self._learner.task.n_outputs))
        for batch in self._tokens.batches(rows.position, self._plan.batch_size):
            for part in self._tokens.parts(rows.position, batch):
                token_ids = self._tokens.padded(rows.position[part])
                output_by_model: Tensor = network.head(
                    network.head_input(other_features[part], token_ids)
                )
                outputs[part] = output_by_model[:, 0].cpu().numpy()
        return outputs


def _average(weights_by_copy: list[list[Tensor]]) -> list[Tensor]:
    """Return the mean of each weight over the copies."""
    return [torch.stack(weights).mean(dim=0) for weights in zip(*weights_by_copy, strict=True)]
