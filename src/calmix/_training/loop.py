"""The training loop, for tables and pictures alike. It calls `method.step`, and never asks which method it has."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._arrays import Array
from calmix._errors import CalmixError
from calmix._folders import prefixed, under
from calmix._models import weights_of
from calmix._training.checkpoint import Checkpoint
from calmix._training.cluster import Cluster
from calmix._training.fit import Fit
from calmix._training.objectives import Objective
from calmix._training.rows import Examples
from calmix.mixing import Method

Progress: TypeAlias = Callable[[float, int], None]  # epochs done, and planned


class Feed(Protocol):
    """Turns `Examples.x` into a network's inputs."""

    def training(self, x: Any, batches: Sequence[Array], device: torch.device) -> Iterator[Tensor]: ...

    def clean(self, x: Any, device: torch.device) -> Iterator[Tensor]: ...

    def whole(self, x: Any, device: torch.device) -> Tensor | None:
        """All the rows, if they fit in memory."""


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], nn.Module]
    optimizer: Callable[[nn.Module], Optimizer]  # with each group's peak learning rate
    epochs: int
    batch_size: int  # over all processes
    patience: int  # epochs without a better validation loss before stopping
    warm_up: float  # the share of the steps over which the learning rate rises, before half a cosine
    threads: int | None = None


@dataclass(frozen=True)
class Job:
    cluster: Cluster
    feed: Feed
    objective: Objective
    training: Examples
    validation: Examples
    recipe: Recipe
    seed: int


def fit(job: Job, method: Method, progress: Progress, checkpoint: Checkpoint | None = None) -> Fit:
    cluster, recipe, fabric, result = job.cluster, job.recipe, job.cluster.fabric, Fit(method)
    with _contained(fabric.device, recipe.threads):
        _seed(fabric.device, job.seed)
        network = recipe.network().to(fabric.device)
        optimizer = recipe.optimizer(network)
        peaks = [group["lr"] for group in optimizer.param_groups]
        if state := cluster.from_first(checkpoint.read() if checkpoint and not cluster.rank else None):
            _load(state, network, optimizer, result)
        model, stepper = fabric.setup(network, optimizer)
        y, whole = torch.from_numpy(job.training.y).to(fabric.device), job.feed.whole(job.training.x, fabric.device)
        method = method if whole is None else method.with_dataset(whole, y)
        steps = math.ceil(len(y) / recipe.batch_size)
        for epoch in range(len(result.raw) + 1, recipe.epochs + 1):
            start = time.perf_counter()
            _seed(fabric.device, job.seed, epoch, cluster.rank)  # each rank mixes differently
            order = np.random.default_rng([job.seed, epoch]).permutation(len(y))
            batches = [batch[cluster.rank :: cluster.size].copy() for batch in np.array_split(order, steps)]
            total = torch.zeros((), device=fabric.device)
            model.train()
            for number, inputs in enumerate(job.feed.training(job.training.x, batches, fabric.device)):
                done, ids = epoch - 1 + (number + 0.5) / steps, torch.from_numpy(batches[number])
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * _schedule(done / recipe.epochs, recipe.warm_up)
                targets = y.index_select(0, ids.to(fabric.device, non_blocking=True))
                step = method.step(model, inputs, targets, job.objective.criterion, ids=ids)
                stepper.zero_grad()
                fabric.backward(step.loss)
                stepper.step()
                total += step.loss.detach()
                progress(done, recipe.epochs)
            raw, rescaled = _validate(job, network, total.item(), epoch)
            if rescaled < result.score:
                result.weights = weights_of(network)
            result.raw.append(raw)
            result.rescaled.append(rescaled)
            result.note_pairs(step.mix, inputs)
            if checkpoint and not cluster.rank:
                checkpoint.write(_state(network, optimizer, result))
            result.seconds += time.perf_counter() - start
            if epoch - result.kept_epoch >= recipe.patience:
                break
    return result


def _schedule(done: float, warm_up: float) -> float:
    return min(done / warm_up, 1) * (1 + math.cos(math.pi * done)) / 2


@torch.no_grad()
def _validate(job: Job, network: nn.Module, loss: float, epoch: int) -> tuple[float, float]:
    """Each rank scores its own rows, with none repeated to fill a batch, and all reach the same decision."""
    cluster = job.cluster
    cluster.share_buffers(network.eval())
    own = job.validation.x[np.array_split(np.arange(len(job.validation.y)), cluster.size)[cluster.rank]]
    with cluster.fabric.autocast():
        parts = [network(inputs).cpu().double().numpy() for inputs in job.feed.clean(own, cluster.fabric.device)]
    losses, outputs = zip(*cluster.from_all((loss, parts)), strict=True)
    output = np.concatenate([part for parts in outputs for part in parts])
    if not (np.isfinite(losses).all() and np.isfinite(output).all()):
        raise CalmixError(
            f"Training diverged in epoch {epoch}: the loss is no longer a finite number. Try milder settings with "
            "--set, another --method, or --method none to see whether mixing is the cause."
        )
    return job.objective.losses(output, job.validation.y)


def _state(network: nn.Module, optimizer: Optimizer, result: Fit) -> dict[str, Tensor]:
    state = prefixed("network", network.state_dict()) | prefixed("method", result.method.state_dict())
    for name, parameter in network.named_parameters():
        state |= prefixed(f"optimizer.{name}", optimizer.state[parameter])
    return state | prefixed("fit", {name: torch.tensor(array) for name, array in result.state().items()})


def _load(state: dict[str, Tensor], network: nn.Module, optimizer: Optimizer, result: Fit) -> None:
    network.load_state_dict(under("network", state))
    result.method.load_state_dict(under("method", state))
    result.load({name: tensor.numpy() for name, tensor in under("fit", state).items()})
    for name, parameter in network.named_parameters():
        for key, saved in under(f"optimizer.{name}", state).items():
            # A fused optimiser needs its state laid out in memory like the parameter, which may be channels-last.
            restored = torch.empty_like(parameter).copy_(saved) if saved.ndim else saved.to(parameter.device)
            optimizer.state[parameter][key] = restored


def _seed(device: torch.device, *parts: int) -> None:
    """Unlike `torch.manual_seed`, this leaves other GPUs' generators alone."""
    seed = int(np.random.SeedSequence([*parts, len(parts)]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def _contained(device: torch.device, threads: int | None) -> Iterator[None]:
    """Leave torch's random state and thread count as they were."""
    before = torch.get_num_threads()
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.set_num_threads(threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)
