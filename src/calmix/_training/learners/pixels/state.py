"""Everything that changes while a network trains on images, and its form in a checkpoint.

The training loop saves `TrainingState.state_dict()` after each epoch, and loads it to resume an
interrupted run. The prefixes of its keys are part of the file format, so they must not change:

- "network." and "optimizer." are as in torch.
- "method." is the state of mixup or its variant, such as remembered embeddings.
- "scheduler." is the state of the scheduler that adapts the mixing strength.
- "fit." is the `History`: the losses so far and the best weights.

No random state is saved, because every epoch is seeded afresh.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._training.learners.history import History
from calmix._utils.files import add_prefix, strip_prefix
from calmix.mixing import MixingScheduler


@dataclass(frozen=True)
class TrainingState:
    """The objects that a checkpoint saves and restores. The mixing method is in `history`."""

    network: nn.Module
    optimizer: Optimizer
    history: History
    scheduler: MixingScheduler | None

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state as named tensors."""
        tensors = add_prefix("network", self.network.state_dict())
        tensors |= add_prefix("method", self.history.method.state_dict())
        for name, parameter in self.network.named_parameters():
            tensors |= add_prefix(f"optimizer.{name}", self.optimizer.state.get(parameter, {}))
        if self.scheduler:
            for name, number in self.scheduler.state_dict().items():
                tensors[f"scheduler.{name}"] = torch.tensor(number, dtype=torch.float64)
        for name, array in self.history.state_dict().items():
            tensors[f"fit.{name}"] = torch.tensor(array)
        return tensors

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore what `state_dict` returned."""
        self.network.load_state_dict(strip_prefix("network", tensors))
        self.history.method.load_state_dict(strip_prefix("method", tensors))
        history = strip_prefix("fit", tensors)
        self.history.load_state_dict({name: value.numpy() for name, value in history.items()})
        if self.scheduler:
            scalars = strip_prefix("scheduler", tensors)
            self.scheduler.load_state_dict({name: value.item() for name, value in scalars.items()})
        self._load_optimizer(tensors)

    def _load_optimizer(self, tensors: dict[str, Tensor]) -> None:
        """Restore the optimizer. The checkpoint keys its state by name, but torch by index."""
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        groups = self.optimizer.param_groups
        parameters = [parameter for group in groups for parameter in group["params"]]
        state_dict = self.optimizer.state_dict()
        for index, parameter in enumerate(parameters):
            saved = strip_prefix(f"optimizer.{names[parameter]}", tensors)
            # A fused optimizer needs its state laid out in memory like the parameter, which may be
            # channels-last. A step count is a scalar, and stays as it is.
            state_dict["state"][index] = {
                key: torch.empty_like(parameter).copy_(value) if value.ndim else value
                for key, value in saved.items()
            }
        self.optimizer.load_state_dict(state_dict)
