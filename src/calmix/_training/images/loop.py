"""The training loop for images. It calls `method.step`, and never asks which method it has."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._folders import prefixed, under
from calmix._images.feed import ImageFeed, in_order
from calmix._models import weights_of
from calmix._training.fit import Fit, Watch
from calmix._training.images.checkpoint import Checkpoint
from calmix._training.images.cluster import Cluster
from calmix._training.objectives import Objective
from calmix._training.rows import Examples
from calmix._training.steps import check_finite, contained, reseed, schedule
from calmix.mixing import Method

_WARM_UP = 0.15


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], nn.Module]
    optimizer: Callable[[nn.Module], Optimizer]  # with each group's peak learning rate
    epochs: int
    batch_size: int  # over all processes


@dataclass(frozen=True)
class Job:
    cluster: Cluster
    feed: ImageFeed
    objective: Objective
    training: Examples
    validation: Examples
    recipe: Recipe
    seed: int
    watch: Watch


def fit(job: Job, method: Method, progress: Callable[[float, int], None], checkpoint: Checkpoint | None = None) -> Fit:
    cluster, recipe, fabric, result = job.cluster, job.recipe, job.cluster.fabric, Fit(method)
    with contained(fabric.device):
        reseed(fabric.device, job.seed)
        network = recipe.network().to(fabric.device)
        optimizer = recipe.optimizer(network)
        peaks = [group["lr"] for group in optimizer.param_groups]
        if state := cluster.from_first(checkpoint.read() if checkpoint and not cluster.rank else None):
            _load(state, network, optimizer, result)
        model, stepper = fabric.setup(network, optimizer)
        y, whole = torch.from_numpy(job.training.y).to(fabric.device), job.feed.whole(job.training.x, fabric.device)
        method = method if whole is None else method.with_dataset(whole, y)
        steps = math.ceil(len(y) / recipe.batch_size)
        start = time.perf_counter()
        for epoch in range(len(result.raw) + 1, recipe.epochs + 1):
            reseed(fabric.device, job.seed, epoch, cluster.rank)  # each rank mixes differently
            order = np.random.default_rng([job.seed, epoch]).permutation(len(y))
            batches = [batch[cluster.rank :: cluster.size].copy() for batch in np.array_split(order, steps)]
            total = torch.zeros((), device=fabric.device)
            model.train()
            for number, inputs in enumerate(job.feed.training(job.training.x, batches, fabric.device)):
                done, ids = epoch - 1 + (number + 0.5) / steps, torch.from_numpy(batches[number])
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * schedule(done / recipe.epochs, _WARM_UP)
                targets = y.index_select(0, ids.to(fabric.device, non_blocking=True))
                with job.watch.step(result, network, len(ids)):
                    step = method.step(model, inputs, targets, job.objective.criterion, ids=ids)
                    stepper.zero_grad()
                    fabric.backward(step.loss)
                    stepper.step()
                total += step.loss.detach()
                progress(done, recipe.epochs)
            if result.note_losses(*_validate(job, network, total.item(), epoch)):
                result.weights = weights_of(network)
            result.note_pairs(step.mix, inputs)
            result.seconds += time.perf_counter() - start
            start = time.perf_counter()
            if checkpoint and not cluster.rank:
                checkpoint.write(_state(network, optimizer, result))
            job.watch.epoch(result, recipe.epochs)
    return result


@torch.no_grad()
def _validate(job: Job, network: nn.Module, loss: float, epoch: int) -> tuple[float, float]:
    """Each rank scores its own rows, with none repeated to fill a batch, and all reach the same decision."""
    cluster = job.cluster
    cluster.share_buffers(network.eval())
    own = job.validation.x[np.array_split(np.arange(len(job.validation.y)), cluster.size)[cluster.rank]]
    with cluster.fabric.autocast():
        parts = [network(inputs).cpu().double().numpy() for inputs in in_order(own, cluster.fabric.device)]
    losses, outputs = zip(*cluster.from_all((loss, parts)), strict=True)
    output = np.concatenate([part for parts in outputs for part in parts])
    check_finite(epoch, *losses, output)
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
