"""The training loop. It calls `method.step`, and never asks which method it has."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from torch import Tensor, nn

from calmix._arrays import Array
from calmix._errors import CalmixError
from calmix._folders import Tensors
from calmix._models import build, weights_of
from calmix._training.objectives import Objective
from calmix._training.rows import Examples
from calmix.mixing import Method, Mix
from calmix.mixing._distance import pair_distances, relative

Progress: TypeAlias = Callable[[int, int], None]  # epochs done, and planned

_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 3000, 20, 300
_SAMPLED_PAIRS = 2000
_VALIDATION_ROWS = 8192  # at a time


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    patience: int  # epochs without a better validation loss before stopping
    learning_rate: float = 0.01
    weight_decay: float = 0.02

    @classmethod
    def for_rows(cls, rows: int, epochs: int | None) -> Self:
        """About the same number of steps whatever the table's size. Epochs that are asked for are all run."""
        batch_size = int(np.clip(2 ** round(math.log2(rows / 16)), 32, 512))
        planned = int(np.clip(_STEPS * batch_size // rows, _LEAST_EPOCHS, _MOST_EPOCHS))
        return cls(epochs or planned, batch_size, epochs or planned // 3)


@dataclass
class Fit:
    """One trained network, as it was after the epoch with the lowest rescaled validation loss."""

    method: Method
    weights: Tensors = field(default_factory=dict)
    kept_epoch: int = 0
    raw: list[float] = field(default_factory=list)  # validation NLL after each epoch
    rescaled: list[float] = field(default_factory=list)
    pairs: list[Array] = field(default_factory=list)  # the distance and weight (2, B) of each epoch's last batch

    @property
    def score(self) -> float:
        return self.rescaled[self.kept_epoch - 1] if self.kept_epoch else math.inf

    def sampled_pairs(self) -> Array:
        pairs = np.hstack(self.pairs)
        pairs = pairs[:, np.isfinite(pairs[0])] if (pairs[1] < 1).any() else pairs[:, :0]
        return pairs[:, :: max(1, pairs.shape[1] // _SAMPLED_PAIRS)]


def fit(
    architecture: dict[str, Any],
    method: Method,
    objective: Objective,
    training: Examples,
    validation: Examples,
    recipe: Recipe,
    seed: int,
    progress: Progress,
) -> Fit:
    # Naming the environment keeps Fabric from joining a SLURM or MPI job that this process merely runs inside.
    accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    fabric = Fabric(accelerator=accelerator, devices=1, plugins=[LightningEnvironment()])
    result = Fit(method)
    with _contained(seed, fabric.device, training.x.shape[1] * recipe.batch_size):
        network = fabric.to_device(build(architecture))
        optimizer = torch.optim.AdamW(
            network.parameters(), recipe.learning_rate, (0.9, 0.95), weight_decay=recipe.weight_decay, fused=True
        )
        model, stepper = fabric.setup(network, optimizer)
        x, y, held_out = fabric.to_device([torch.from_numpy(array) for array in (*training, validation.x)])
        method = method.with_dataset(x, y)
        batches = math.ceil(len(x) / recipe.batch_size)
        rates = iter(_learning_rates(recipe.learning_rate, recipe.epochs * batches))
        for epoch in range(1, recipe.epochs + 1):
            model.train()
            total = torch.zeros((), device=fabric.device)
            for ids in torch.randperm(len(x)).tensor_split(batches):
                index = ids.to(fabric.device, non_blocking=True)
                inputs = x.index_select(0, index)
                step = method.step(model, inputs, y.index_select(0, index), objective.criterion, ids=ids)
                stepper.param_groups[0]["lr"] = next(rates)
                stepper.zero_grad()
                fabric.backward(step.loss)
                stepper.step()
                total += step.loss.detach()
            output = _outputs(network, held_out)
            if not (math.isfinite(total.item()) and np.isfinite(output).all()):
                raise CalmixError(
                    f"Training diverged in epoch {epoch}: the loss is no longer a finite number. Try milder settings "
                    "with --set, another --method, or --method none to see whether mixing is the cause."
                )
            raw, rescaled = objective.losses(output, validation.y)
            if rescaled < result.score:
                result.weights, result.kept_epoch = weights_of(network), epoch
            result.raw.append(raw)
            result.rescaled.append(rescaled)
            result.pairs.append(_pairs(step.mix, inputs))
            progress(epoch, recipe.epochs)
            if epoch - result.kept_epoch >= recipe.patience:
                break
    return result


def _learning_rates(peak: float, steps: int) -> list[float]:
    """A short rise, then half a cosine."""
    done = (np.arange(steps) + 0.5) / steps
    return (peak * np.minimum(done / 0.03, 1) * (1 + np.cos(np.pi * done)) / 2).tolist()


@torch.no_grad()
def _outputs(network: nn.Module, x: Tensor) -> Array:
    network.eval()
    return torch.cat([network(part) for part in x.split(_VALIDATION_ROWS)]).cpu().double().numpy()


def _pairs(mix: Mix, inputs: Tensor) -> Array:
    """A method that measures no distance is shown against the distance between the inputs."""
    distance = relative(pair_distances(inputs, mix.partner)) if mix.distance is None else mix.distance
    return torch.stack([distance, mix.weight]).cpu().numpy()


@contextmanager
def _contained(seed: int, device: torch.device, batch_cells: int) -> Iterator[None]:
    """Seed torch, and leave its random state and thread count as they were. Small batches run best on one thread."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        torch.set_num_threads(1 if batch_cells < 20_000 else threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
