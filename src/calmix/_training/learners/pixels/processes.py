"""Data-parallel training on images: the group of processes, one for each device.

Lightning Fabric starts and connects them. `Processes` wraps the few collective operations that the
training loop needs, and skips them for a single process, so the loop is the same in both cases. A
`ProcessLayout` says how many machines (`nodes`) and devices on each were asked for, and whether
torchrun has already `launched` the processes.
"""

import logging
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import distributed

from calmix._models.networks.devices import best_device, gains_from_bf16
from calmix._utils.devices import ProcessLayout
from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.messages import plural

with needs_extra(None, "Training on images"):
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment
    from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
    from lightning_fabric.strategies.ddp import DDPStrategy

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """This process's view of the group. Usually the group is this process alone."""

    fabric: Fabric
    n_on_this_machine: int

    @classmethod
    def start(cls, layout: ProcessLayout, has_unused_weights: bool = False) -> Self:
        """Start or join the group. For each further device, Fabric runs the whole command again.

        `has_unused_weights` says that some of the network's weights may get no gradient.
        """
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        device_type = best_device().type
        _check_devices(layout, device_type)

        is_distributed = layout.size > 1
        strategy: DDPStrategy | str = "auto"
        if is_distributed:
            # Fabric would choose NCCL for any CUDA device, but torch for Windows has only gloo.
            uses_nccl = device_type == "cuda" and distributed.is_nccl_available()
            strategy = DDPStrategy(
                process_group_backend="nccl" if uses_nccl else "gloo",
                find_unused_parameters=has_unused_weights,
            )
        # Naming the environment keeps Fabric from joining a SLURM or MPI job that this process
        # merely runs inside.
        under_torchrun = is_distributed and layout.launched
        environment = TorchElasticEnvironment() if under_torchrun else LightningEnvironment()
        fabric = Fabric(
            accelerator=device_type,
            devices=layout.devices,
            num_nodes=layout.nodes,
            strategy=strategy,
            precision="bf16-mixed" if gains_from_bf16(device_type) else "32-true",
            plugins=[environment],
        )
        if is_distributed:
            fabric.launch()
        return cls(fabric, n_on_this_machine=layout.devices)

    @property
    def rank(self) -> int:
        """This process's index in the group, from 0."""
        return self.fabric.global_rank

    @property
    def size(self) -> int:
        """The number of processes on all machines."""
        return self.fabric.world_size

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Return each process's value, by rank. Unlike in `all_gather`, their sizes may differ."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Return the first process's value."""
        return self.fabric.broadcast(value) if self.size > 1 else value

    def broadcast_buffers(self, network: torch.nn.Module) -> None:
        """Give every process the BatchNorm statistics of the main one, which saves the model."""
        if self.size > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, src=0)

    def stop(self) -> None:
        """Wait for all the processes, and leave the group."""
        if self.size > 1:
            self.fabric.barrier()
            distributed.destroy_process_group()


def _check_devices(layout: ProcessLayout, device_type: str) -> None:
    """Raise an error if the layout needs more GPUs than there are. Processes can share a CPU."""
    if device_type == "cpu":
        return
    present = torch.cuda.device_count() if device_type == "cuda" else 1
    if layout.devices > present:
        raise CalmixError(
            f"{layout.devices} devices were asked for, "
            f"but this machine has {plural(present, f'{device_type} device')}. Ask for fewer."
        )
    if device_type == "mps" and layout.size > 1:
        raise CalmixError("An mps device cannot train together with other nodes. Ask for one node.")
