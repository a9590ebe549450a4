"""Running a model to learn something about it, without changing the course of its training."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn


@contextmanager
def preserved_random_state(device: torch.device) -> Iterator[None]:
    """Put back the generators of Python, NumPy, torch's CPU and the `device` after the block."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    accelerators = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(accelerators, device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def dry_run(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Run the block without gradients, and put back the random state and the model's buffers.

    The model stays in its mode, because some layers and losses run in training only. Two dry runs
    in a row have the same dropout.
    """
    saved_buffers = [
        (buffer, buffer.clone()) for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)
    ]
    try:
        with torch.no_grad(), preserved_random_state(device):
            yield
    finally:
        for buffer, saved in saved_buffers:
            if not torch.equal(buffer, saved):
                # Through `data`, so that a graph which awaits its backward pass stays valid.
                buffer.data.copy_(saved)
        # Autocast keeps the weights that it cast. Without a graph they would pass no gradient back.
        torch.clear_autocast_cache()
