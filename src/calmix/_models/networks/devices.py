"""Choosing the device that a network runs on, and copying its weights off that device."""

from collections.abc import Callable

import torch
from torch import nn

from calmix._utils.devices import ACCELERATOR
from calmix._utils.errors import Unavailable
from calmix._utils.files import Tensors
from calmix._utils.messages import option


def best_device() -> torch.device:
    """Return the device that the user asked for, or else a GPU if there is one."""
    # The devices are in order of preference. "mps" is the GPU of Apple silicon.
    is_available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    requested = ACCELERATOR.get()  # The user's option `accelerator`, for the current call.
    if not requested:
        return torch.device(next(kind for kind in is_available if is_available[kind]()))
    if not is_available[requested]():
        raise Unavailable(
            f"{option('accelerator', requested)} was asked for, and torch {torch.__version__} "
            "finds no such device. Check its build and the driver, or pass "
            f"{option('accelerator', 'cpu')}."
        )
    return torch.device(requested)


def device_title(device: torch.device) -> str:
    """Return a device's type, with the product name of a CUDA device."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def image_layout(device: torch.device) -> torch.memory_format:
    """Return the memory layout for images and convolution weights.

    It is channels-last, except on Apple's MPS, where BatchNorm's backward pass has given wrong
    results with that layout.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def weights_of(network: nn.Module) -> Tensors:
    """Return a copy of a network's state dict as NumPy arrays."""
    return {
        name: tensor.detach().cpu().numpy().copy() for name, tensor in network.state_dict().items()
    }
