"""Timing the epochs of `calmix train` on small images, against those of a bare PyTorch loop.

The bare loop has the same network, optimizer and batch size, but no augmentation, mixing,
validation or checkpoint. The two loops take turns, one epoch each, so that a change in the
machine's load affects both.
"""

import math
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional

from calmix._models.networks.devices import best_device
from calmix._runs.checkpoint import Checkpoint
from calmix._runs.plans import SavedPlan
from calmix._training.experiment import TrainingData
from calmix._training.inputs.request import TrainingRequest
from calmix._training.learners.base import Callback
from calmix._training.learners.history import History
from calmix._training.learners.pixels.learner import PixelLearner
from calmix._training.learners.pixels.processes import gains_from_bf16
from calmix._training.options import TrainOptions


class BareLoop:
    """A minimal training loop, on a new network like the one that calmix's `learner` trains."""

    def __init__(self, learner: PixelLearner) -> None:
        """Build the network, and put all of the training images on the device."""
        self.device = best_device()
        self.network = learner.recipe.network().to(self.device, memory_format=torch.channels_last)
        train = learner.data.train
        pixels = train.features.read()  # (images, height, width, channels)
        self.x = torch.from_numpy(pixels).to(self.device).float()
        self.y = torch.from_numpy(train.y.astype(int)).to(self.device)
        self.steps_per_epoch = math.ceil(len(train) / learner.batch_size)
        n_steps = learner.planned_epochs * self.steps_per_epoch
        self.optimizer = learner.recipe.optimizer(
            self.network, learner.task, learner.batch_size, n_steps
        )

    def train_epoch(self) -> None:
        """Train on every image once, and wait until the device has finished."""
        device_type = self.device.type
        order = torch.randperm(len(self.y), device=self.device)
        for batch in order.tensor_split(self.steps_per_epoch):
            with torch.autocast(device_type, torch.bfloat16, enabled=gains_from_bf16(device_type)):
                logits = self.network(self.x[batch].permute(0, 3, 1, 2))
                loss = functional.cross_entropy(logits, self.y[batch])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        loss.item()  # waits for the device


class EpochTimer(Callback):
    """A callback that times each of calmix's epochs, and then one epoch of the bare loop."""

    def __init__(self, bare_loop: BareLoop) -> None:
        """Start the clock for calmix's first epoch."""
        self.bare_loop = bare_loop
        self.calmix_seconds: list[float] = []
        self.bare_seconds: list[float] = []
        self.calmix_start = time.perf_counter()

    def epoch(self, history: History, planned: int) -> None:
        """Record the epoch that calmix has just finished, and give the bare loop its turn."""
        bare_start = time.perf_counter()
        self.bare_loop.train_epoch()
        self.bare_seconds.append(time.perf_counter() - bare_start)
        self.calmix_seconds.append(bare_start - self.calmix_start)
        self.calmix_start = time.perf_counter()


def time_epochs(images: Path, epochs: int) -> EpochTimer:
    """Train as `calmix train` does, in turns with the bare loop, and return the times of both."""
    options = TrainOptions(images, model="fastnet", epochs=epochs)
    training_data = TrainingData.read(TrainingRequest(options))
    experiment = training_data.prepare(training_data.split(seed=0), seed=0)
    timer = EpochTimer(BareLoop(experiment.prepared.learner))
    with tempfile.TemporaryDirectory() as out:
        checkpoint = Checkpoint(Path(out), SavedPlan({}), experiment.split, resume=False)
        experiment.fit(method=None, callback=timer, checkpoint=checkpoint)  # the default mixing
    return timer
