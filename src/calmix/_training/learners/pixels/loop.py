"""The training loop for images, on one device or several, with a checkpoint after each epoch.

`PixelLearner` builds a `PixelLoop` and calls `fit`, which returns a `History`: the validation
losses and the best epoch's weights. The recipe supplies the network, the optimizer and the
learning rates. A `Method` (mixup or a variant) blends pairs of images and computes each
step's loss, so the loop is the same for every method.

With several processes, each takes its part of every batch and of the validation images, and all
reach the same decisions. Lightning Fabric runs them, and averages their gradients.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._data.dataset import Dataset
from calmix._models.networks.batches import evaluation_batches, to_network_input
from calmix._models.networks.devices import image_layout, weights_of
from calmix._training.data_options import MIN_BATCH_SIZE
from calmix._training.learners.base import Callback, CheckpointStore, Learner
from calmix._training.learners.history import AdaptiveMixingEpoch, History, Losses
from calmix._training.learners.method_descriptions import summarise_method
from calmix._training.learners.pixels.base_recipe import ImageRecipe
from calmix._training.learners.pixels.feed import Loader, all_images_if_small
from calmix._training.learners.pixels.processes import Processes
from calmix._training.learners.pixels.state import TrainingState
from calmix._training.learners.steps import check_finite, isolate, reseed
from calmix._training.learners.task_settings import settings_for
from calmix._training.summary import ModelLabel
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix.mixing import Method, Mix, MixingScheduler
from calmix.mixing._tensors import to_device


@dataclass(frozen=True, kw_only=True)
class _PreparedRun:
    """The model and the data of a run, ready on their device."""

    model: nn.Module  # the network and its optimizer, as Fabric wraps them
    optimizer: Optimizer
    peak_rates: list[float]  # the highest learning rate of each parameter group
    method: Method
    label: ModelLabel  # for the progress display
    loader: Loader
    targets: Tensor
    sample_weight: Tensor | None


class _EpochResult(NamedTuple):
    """An epoch's training loss, and its last batch, from which the report shows mixed pairs."""

    loss: float  # the mean over this process's batches
    last_mix: Mix  # each image's partner and mixing weight in the last batch
    last_inputs: Tensor  # that batch before mixing


@dataclass(frozen=True)
class PixelLoop:
    """One run of training an image network, as one of the `processes` carries it out."""

    learner: Learner  # supplies the data, the task (classification or regression) and the epochs
    recipe: ImageRecipe
    batch_size: int
    learning_rate: float | None  # the user's peak rate, or None for the recipe's
    monitored_images: Dataset  # the validation images that are scored after each epoch
    processes: Processes
    seed: int
    callback: Callback  # hooks for showing progress and measuring a step's cost
    scheduler: MixingScheduler | None  # It adapts the mixing strength, `tau_max`, after each epoch.

    @property
    def _device(self) -> torch.device:
        return self.processes.fabric.device

    @property
    def _train_set(self) -> Dataset:
        return self.learner.data.train

    @property
    def _steps_per_epoch(self) -> int:
        n_images = len(self._train_set)
        # Batches are of nearly equal size. The limit leaves no process with a single image.
        most_steps = n_images // (MIN_BATCH_SIZE * self.processes.size)
        return min(math.ceil(n_images / self.batch_size), most_steps)

    def new_network(self) -> nn.Module:
        """Return the recipe's untrained network, on the device."""
        layout = image_layout(self._device)
        return self.recipe.network().to(self._device, memory_format=layout)  # type: ignore[call-overload]

    def fit(self, method: Method, checkpoint: CheckpointStore | None) -> History:
        """Train for the planned epochs, or for those that remain after a checkpoint."""
        self._check_same_split()
        epochs = self.learner.planned_epochs
        history = History(method, tolerance=self.recipe.nll_tolerance)
        if not self.processes.is_main_process:
            checkpoint = None  # Only the main process reads and writes it.

        with isolate(self._device):  # This restores the caller's random state afterwards.
            reseed(self._device, self.seed)
            network = self.new_network()
            n_steps = epochs * self._steps_per_epoch
            optimizer = self.recipe.optimizer(network, self.learner.task, self.batch_size, n_steps)
            state = TrainingState(network, optimizer, history, self.scheduler)
            saved_state = self.processes.broadcast(checkpoint.read() if checkpoint else None)
            if saved_state:
                state.load_state_dict(saved_state)  # This restores `history` too.
            run = self._prepare_run(state)

            start = time.perf_counter()
            for epoch in range(history.epochs_done + 1, epochs + 1):
                result = self._train_epoch(state, run, epoch)
                self._finish_epoch(state, result, epoch)
                history.seconds += time.perf_counter() - start
                start = time.perf_counter()  # the checkpoint counts toward the next epoch
                if checkpoint:
                    checkpoint.write(state.state_dict())
                self.callback.epoch(history, epochs)
        return history

    def _check_same_split(self) -> None:
        """Raise an error unless all processes have the same training images."""
        train_indices = self._train_set.position  # among the images before the split
        splits = self.processes.gather(train_indices.tobytes())
        if len(set(splits)) > 1:
            raise CalmixError(
                "The machines split the images differently. "
                "Give each the same images and checkpoint."
            )

    def _prepare_run(self, state: TrainingState) -> _PreparedRun:
        """Wrap the network with Fabric, move the targets to the device, and start the loader."""
        train = self._train_set
        device = self._device
        peak_rates = [group["lr"] for group in state.optimizer.param_groups]
        if self.learning_rate is not None:
            # The user's rate is that of the first group, and the others keep their ratio to it.
            main_rate = peak_rates[0]
            peak_rates = [self.learning_rate * (rate / main_rate) for rate in peak_rates]
        model, optimizer = self.processes.fabric.setup(state.network, state.optimizer)
        targets = torch.from_numpy(self.learner.task.encode(train.y)).to(device)
        sample_weight = None
        if train.weight is not None:
            sample_weight = torch.from_numpy(train.weight).to(device, torch.float32)

        method = state.history.method
        label = ModelLabel(
            kind="pixels",
            variant=self.recipe.model,
            method=summarise_method(method),
            adaptive=self.scheduler is not None,
        )
        images = all_images_if_small(train.features, device)
        if images is not None:  # Some methods take partners from the whole training set.
            method = method.with_dataset(images, targets, sample_weight)
        loader = Loader(
            train.features,
            self.recipe.augment,
            device,
            steps_per_epoch=self._steps_per_epoch,
            n_processes=self.processes.n_on_this_machine,
        )
        return _PreparedRun(
            model=model,
            optimizer=optimizer,
            peak_rates=peak_rates,
            method=method,
            label=label,
            loader=loader,
            targets=targets,
            sample_weight=sample_weight,
        )

    def _shuffled_batches(self, epoch: int) -> list[Array]:
        """Return this process's image indices for each batch. All processes shuffle alike."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self._train_set))
        batches = np.array_split(order, self._steps_per_epoch)
        return [batch[self.processes.rank :: self.processes.size].copy() for batch in batches]

    def _train_epoch(self, state: TrainingState, run: _PreparedRun, epoch: int) -> _EpochResult:
        """Take a step on each batch of an epoch, counted from 1."""
        # Each process augments and mixes differently.
        reseed(self._device, self.seed, epoch, self.processes.rank)
        epochs = self.learner.planned_epochs
        criterion = settings_for(self.learner.task).criterion
        batches = self._shuffled_batches(epoch)
        total_loss = torch.zeros((), device=self._device)
        run.model.train()

        for batch_index, pixels in enumerate(run.loader.epoch(batches)):
            epochs_done = epoch - 1 + (batch_index + 0.5) / len(batches)
            for group, peak in zip(state.optimizer.param_groups, run.peak_rates, strict=True):
                group["lr"] = peak * self.recipe.learning_rate_factor(epochs_done / epochs)

            # A method may remember each image's embedding, under the image's id.
            ids = torch.from_numpy(batches[batch_index])
            device_ids = to_device(ids, self._device)
            weight = None if run.sample_weight is None else run.sample_weight[device_ids]
            inputs = to_network_input(self.recipe.augmented(pixels, device_ids, epoch))
            with self.callback.step(state.history, state.network, len(ids)):
                targets = run.targets[device_ids]
                # The method mixes the batch, runs the forward pass, and computes the loss.
                step = run.method.step(
                    run.model, inputs, targets, criterion, ids=ids, sample_weight=weight
                )
                run.optimizer.zero_grad()
                self.processes.fabric.backward(step.loss)
                run.optimizer.step()
            total_loss += step.loss.detach()
            self.callback.progress(run.label, epochs_done, epochs)
        return _EpochResult(total_loss.item() / len(batches), step.mix, inputs)

    def _finish_epoch(self, state: TrainingState, result: _EpochResult, epoch: int) -> None:
        """Validate, record the epoch in the history, and let the scheduler adapt the mixing."""
        history = state.history
        training_loss, losses = self._validate(state.network, result.loss, epoch)
        is_best_epoch = history.record_losses(*losses)
        if is_best_epoch:
            history.best_parameters = weights_of(state.network)
        if self.scheduler is None:
            history.record_pairs(result.last_mix, result.last_inputs)
            return

        tau_max = self.scheduler.tau_max
        # The report shows blended images from the epoch with the strongest mixing.
        is_strongest = all(earlier.tau_max <= tau_max for earlier in history.schedule)
        history.record_pairs(result.last_mix, result.last_inputs, keep_examples=is_strongest)
        history.schedule.append(AdaptiveMixingEpoch(tau_max, training_loss))
        self.scheduler.step(losses.raw, training_loss=training_loss)

    @torch.no_grad()
    def _validate(
        self, network: nn.Module, training_loss: float, epoch: int
    ) -> tuple[float, Losses]:
        """Return the training loss over all processes, and the validation losses.

        Each process scores its part of the images, and none is repeated to fill a batch.
        """
        processes = self.processes
        network.eval()
        processes.broadcast_buffers(
            network
        )  # such as BatchNorm's statistics, so that all score alike
        indices_by_process = np.array_split(np.arange(len(self.monitored_images)), processes.size)
        own_images = self.monitored_images.features[indices_by_process[processes.rank]]
        with processes.fabric.autocast():
            batches = evaluation_batches(own_images, self._device)
            own_outputs = [network(inputs).cpu().double().numpy() for inputs in batches]

        training_losses = []
        batch_outputs = []
        for process_loss, process_outputs in processes.gather((training_loss, own_outputs)):
            training_losses.append(process_loss)
            batch_outputs += process_outputs
        outputs = np.concatenate(batch_outputs)
        check_finite(epoch, *training_losses, outputs)
        return float(np.mean(training_losses)), self.learner.losses(outputs, self.monitored_images)
