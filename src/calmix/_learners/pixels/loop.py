"""The training loop for pixels. It calls `method.step`, and never asks which method it has."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._errors import CalmixError
from calmix._folders import prefixed, under
from calmix._learners.base import Callback, History, Learner
from calmix._learners.checkpoint import Checkpoint
from calmix._learners.methods import method_title
from calmix._learners.pixels.feed import in_order, in_training, whole
from calmix._learners.pixels.processes import Processes
from calmix._learners.pixels.recipe import Recipe
from calmix._learners.steps import CRITERIA, check_finite, isolate, reseed, schedule, weights_of
from calmix._pipeline.dataset import Dataset
from calmix.mixing import Method

_WARM_UP = 0.15


@dataclass(frozen=True)
class Loop:
    learner: Learner
    recipe: Recipe
    batch_size: int
    stopping: Dataset  # the validation rows that are scored after each epoch
    processes: Processes
    seed: int

    def fit(self, method: Method, callback: Callback, checkpoint: Checkpoint | None) -> History:
        processes, fabric, device = self.processes, self.processes.fabric, self.processes.fabric.device
        train, task, epochs = self.learner.data.train, self.learner.task, self.learner.planned_epochs
        history, title, steps = History(method), method_title(method), math.ceil(len(train) / self.batch_size)
        if len(set(processes.from_all(train.position.tobytes()))) > 1:
            raise CalmixError("The machines split the images differently. Give each the same images and checkpoint.")
        with isolate(device):
            reseed(device, self.seed)
            network = self.recipe.network().to(device)
            optimizer = self.recipe.optimizer(network, task)
            peaks = [group["lr"] for group in optimizer.param_groups]
            if state := processes.from_first(checkpoint.read() if checkpoint and not processes.rank else None):
                _load(state, network, optimizer, history)
            model, stepper = fabric.setup(network, optimizer)
            y, x = torch.from_numpy(task.encode(train.y)).to(device), whole(train.features, device)
            weight = None if train.weight is None else torch.from_numpy(train.weight).to(device, torch.float32)
            method, start = method if x is None else method.with_dataset(x, y, weight), time.perf_counter()
            for epoch in range(len(history.raw) + 1, epochs + 1):
                reseed(device, self.seed, epoch, processes.rank)  # each rank mixes differently
                order = np.random.default_rng([self.seed, epoch]).permutation(len(y))
                batches = [batch[processes.rank :: processes.size].copy() for batch in np.array_split(order, steps)]
                total = torch.zeros((), device=device)
                model.train()
                for number, inputs in enumerate(
                    in_training(train.features, batches, self.recipe.augment, device, processes.local)
                ):
                    done, ids = epoch - 1 + (number + 0.5) / steps, torch.from_numpy(batches[number])
                    for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                        group["lr"] = peak * schedule(done / epochs, _WARM_UP)
                    index = ids.to(device, non_blocking=True)
                    own = None if weight is None else weight[index]
                    with callback.step(history, network, len(ids)):
                        step = method.step(model, inputs, y[index], CRITERIA[task.name], ids=ids, sample_weight=own)
                        stepper.zero_grad()
                        fabric.backward(step.loss)
                        stepper.step()
                    total += step.loss.detach()
                    callback.progress(title, done, epochs)
                if history.record_losses(*self._validate(network, total.item(), epoch)):
                    history.weights = weights_of(network)
                history.record_pairs(step.mix, inputs)
                history.seconds += time.perf_counter() - start
                start = time.perf_counter()
                if checkpoint and not processes.rank:
                    checkpoint.write(_state(network, optimizer, history))
                callback.epoch(history, epochs)
        return history

    @torch.no_grad()
    def _validate(self, network: nn.Module, loss: float, epoch: int) -> tuple[float, float]:
        """Each rank scores its own rows, with none repeated to fill a batch, and all reach the same decision."""
        processes = self.processes
        processes.share_buffers(network.eval())
        own = self.stopping.features[np.array_split(np.arange(len(self.stopping)), processes.size)[processes.rank]]
        with processes.fabric.autocast():
            parts = [network(inputs).cpu().double().numpy() for inputs in in_order(own, processes.fabric.device)]
        losses, everyone = zip(*processes.from_all((loss, parts)), strict=True)
        outputs = np.concatenate([part for parts in everyone for part in parts])
        check_finite(epoch, *losses, outputs)
        return self.learner.losses(outputs, self.stopping)


def _state(network: nn.Module, optimizer: Optimizer, history: History) -> dict[str, Tensor]:
    """The optimizer numbers the parameters in the network's order. In the file they go by name."""
    state = prefixed("network", network.state_dict()) | prefixed("method", history.method.state_dict())
    names = [name for name, _ in network.named_parameters()]
    for number, own in optimizer.state_dict()["state"].items():
        state |= prefixed(f"optimizer.{names[number]}", own)
    return state | prefixed("fit", {name: torch.tensor(array) for name, array in history.state().items()})


def _load(state: dict[str, Tensor], network: nn.Module, optimizer: Optimizer, history: History) -> None:
    network.load_state_dict(under("network", state))
    history.method.load_state_dict(under("method", state))
    history.load({name: tensor.numpy() for name, tensor in under("fit", state).items()})
    saved = optimizer.state_dict()
    for number, (name, parameter) in enumerate(network.named_parameters()):
        # A fused optimizer needs its state laid out in memory like the parameter, which may be channels-last.
        own = under(f"optimizer.{name}", state).items()
        saved["state"][number] = {key: torch.empty_like(parameter).copy_(one) if one.ndim else one for key, one in own}
    optimizer.load_state_dict(saved)
