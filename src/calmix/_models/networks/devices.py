"""Choosing the device and the precision that a network runs in, and copying its weights back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from calmix._utils.devices import ACCELERATOR
from calmix._utils.errors import Unavailable
from calmix._utils.files import Tensors
from calmix._utils.messages import option

# The precision of convolutions is one setting for the whole process, so threads take turns.
_PRECISION_LOCK = threading.RLock()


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


def gains_from_bf16(device_type: str) -> bool:
    """Return whether the device computes in bfloat16 natively, rather than by emulation."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type != "cpu":
        return False
    # torch has no public way to ask a CPU.
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()  # noqa: SLF001


def image_layout(device: torch.device) -> torch.memory_format:
    """Return the memory layout for images and convolution weights.

    It is channels-last, except on Apple's MPS, where BatchNorm's backward pass has given wrong
    results with that layout.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Run CUDA convolutions in full float32 inside a `with` block.

    By default they use TensorFloat-32 (TF32), which keeps about three decimal digits, so a saved
    model would give other probabilities on a GPU than on a CPU.
    """
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn  # Its attributes depend on torch's version.
    # Each `on_exit.callback` restores the previous setting when the block ends.
    with _PRECISION_LOCK, ExitStack() as on_exit:
        # From torch 2.9 on, each operation has its own setting, and reading `allow_tf32` raises an
        # error if the program has used those settings.
        if hasattr(cudnn, "conv"):
            on_exit.callback(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision)
            cudnn.conv.fp32_precision = "ieee"  # Full float32.
        else:
            on_exit.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        yield


def weights_of(network: nn.Module) -> Tensors:
    """Return a copy of a network's state dict as NumPy arrays."""
    return {
        name: tensor.detach().cpu().numpy().copy() for name, tensor in network.state_dict().items()
    }
