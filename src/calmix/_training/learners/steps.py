"""Helpers that the training loops for vectors, for images and for the demo share.

They are the learning rate schedule, a check for divergence, and two functions that make training
reproducible without disturbing the caller's program. A loop runs inside `isolate`, which restores
torch's global random state and thread count afterwards, and seeds itself there with `reseed`.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option

# torch's random state belongs to the whole process, so threads train one at a time.
TRAINING_LOCK = threading.RLock()


def cosine_schedule(progress: float, warm_up: float) -> float:
    """Return the fraction of the peak learning rate, for a `progress` from 0 to 1.

    It is a linear rise over the first `warm_up` of the run, times a cosine decay to 0.
    """
    rise = min(progress / warm_up, 1)
    return rise * (1 + math.cos(math.pi * progress)) / 2


def check_finite(epoch: int, *values: Array | float) -> None:
    """Raise an error if any of an epoch's losses or outputs is infinite or NaN."""
    if not all(np.isfinite(value).all() for value in values):
        raise CalmixError(
            f"Training diverged in epoch {epoch}: the loss is no longer a finite number. "
            f"Try milder settings, another method, or {option('method', 'none')} to see whether "
            f"mixing is the cause. If you set {option('learning_rate')}, lower it."
        )


def reseed(device: torch.device, *entropy: int) -> None:
    """Seed the CPU and one device from several integers, such as a seed and an epoch.

    Unlike `torch.manual_seed`, this leaves other GPUs' generators alone.
    """
    # Without their count at the end, (1, 0) and (1,) would give the same seed.
    seed = int(np.random.SeedSequence([*entropy, len(entropy)]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def isolate(device: torch.device, threads: int | None = None) -> Iterator[None]:
    """Enable gradients for a block, and then restore torch's random state and thread count.

    The block runs under `TRAINING_LOCK`, on `threads` threads if that is given.
    """
    if device.type == "cpu":
        forked_rng = torch.random.fork_rng(devices=[])
    else:
        forked_rng = torch.random.fork_rng([device], device_type=device.type)
    with TRAINING_LOCK, forked_rng, torch.enable_grad():
        threads_before = torch.get_num_threads()
        torch.set_num_threads(threads or threads_before)
        try:
            yield
        finally:
            torch.set_num_threads(threads_before)
