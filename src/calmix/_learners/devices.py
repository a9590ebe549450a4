"""The device that a network runs on."""

from collections.abc import Callable

import torch

from calmix._core.devices import ACCELERATOR
from calmix._core.errors import Unavailable, option


def best_device() -> torch.device:
    """The one that was asked for, or else a GPU if there is one."""
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if (asked := ACCELERATOR.get()) and not present[asked]():
        raise Unavailable(
            f"{option('accelerator', asked)} was asked for, and torch {torch.__version__} finds no such device. Check "
            f"its build and the driver, or pass {option('accelerator', 'cpu')}."
        )
    return torch.device(asked or next(kind for kind in present if present[kind]()))


def device_title(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def image_layout(device: torch.device) -> torch.memory_format:
    """On MPS, BatchNorm's backward pass has been wrong for channels-last tensors."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last
