"""What the loop for tables and the loop for images share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import torch

from calmix._arrays import Array
from calmix._errors import CalmixError

Progress: TypeAlias = Callable[[str, float, int], None]  # what is being trained, the epochs done, and those planned


def schedule(done: float, warm_up: float) -> float:
    """The share of the peak learning rate: a rise over the first `warm_up` of the run, times half a cosine."""
    return min(done / warm_up, 1) * (1 + math.cos(math.pi * done)) / 2


def check_finite(epoch: int, *values: Array | float) -> None:
    if not all(np.isfinite(value).all() for value in values):
        raise CalmixError(
            f"Training diverged in epoch {epoch}: the loss is no longer a finite number. Try milder settings with "
            "--set, another --method, or --method none to see whether mixing is the cause."
        )


def reseed(device: torch.device, *parts: int) -> None:
    """Unlike `torch.manual_seed`, this leaves other GPUs' generators alone."""
    seed = int(np.random.SeedSequence([*parts, len(parts)]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def contained(device: torch.device, threads: int | None = None) -> Iterator[None]:
    """Leave torch's random state and thread count as they were."""
    before = torch.get_num_threads()
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.set_num_threads(threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)
