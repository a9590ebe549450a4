"""Measuring what one training step costs, in forward passes and in memory.

`calmix compare` reports these costs for each mixing method, since some methods send a batch through
the network more than once. It passes a `CostMeter` to the training loop, which runs each step
inside `CostMeter.step`. The results go into the network's `History`, its record of training.
"""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import nn
from torch.autograd.profiler import profile

from calmix._training.learners.base import Callback
from calmix._training.learners.history import History


@dataclass
class Cost:
    """The cost of one step."""

    passes: float = 0.0  # forward passes: examples sent through the network / batch size
    peak_bytes: int = 0  # the weights, and the most that the step allocated at one time


@contextmanager
def allocations(device: torch.device) -> Iterator[list[int]]:
    """Yield a list that, once the block ends, holds the bytes of each allocation on the device.

    They are in order of time, and a release is negative.
    """
    # Otherwise the profiler announces each start and stop on stderr.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    byte_changes: list[int] = []
    with profile(profile_memory=True, use_kineto=True) as profiler:
        yield byte_changes
    for event in sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[memory]" and event.device_type().name.lower() == device.type:
            byte_changes.append(event.nbytes())


@contextmanager
def measure_step(network: nn.Module, batch_size: int) -> Iterator[Cost]:
    """Yield a `Cost` that, once the block ends, describes the training step inside it.

    Use it on the first step, which also allocates the gradients. Memory comes from the profiler,
    because the process's peak memory is mostly libraries, and never falls from one run to the next.
    """
    cost = Cost()
    forward_sizes: list[int] = []  # the number of examples in each forward pass
    weights = list(network.parameters())
    hook = network.register_forward_pre_hook(lambda _, inputs: forward_sizes.append(len(inputs[0])))
    with hook, allocations(weights[0].device) as byte_changes:
        yield cost
    cost.passes = sum(forward_sizes) / batch_size
    peak_allocated = max(accumulate(byte_changes, initial=0))
    cost.peak_bytes = sum(weight.nbytes for weight in weights) + peak_allocated


class CostMeter(Callback):
    """A callback that measures the first step of each network, and records it in its history."""

    def step(
        self, history: History, network: nn.Module, batch_size: int
    ) -> AbstractContextManager[None]:
        """Measure this step, unless one of this network's steps has been measured already."""
        if history.forward_passes > 0:
            return nullcontext()
        return self._measure(history, network, batch_size)

    @contextmanager
    def _measure(self, history: History, network: nn.Module, batch_size: int) -> Iterator[None]:
        start = time.perf_counter()
        with measure_step(network, batch_size) as cost:
            yield
        history.forward_passes = cost.passes
        history.peak_bytes = cost.peak_bytes
        # The first step is untypically slow, because of profiling and torch's one-time setup. The
        # loop will add the whole epoch's time to `seconds`, so subtract this step's time now.
        history.seconds -= time.perf_counter() - start
