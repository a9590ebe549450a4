"""A base class for modules that hold fitted numbers, which must not be rounded with the model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.files import Tensors
from calmix._utils.messages import quote_all


class Float64Buffers(nn.Module):
    """A module whose buffers follow a model's device, but not its dtype.

    They are float64, except on MPS, which has only float32.
    """

    def store(self, arrays: Mapping[str, Any]) -> None:
        """Add each array or number as a buffer on the CPU."""
        for name, value in arrays.items():
            self.register_buffer(name, torch.from_numpy(np.array(value, float, order="C")))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert the buffers for `to`, `cuda` or `half`, which all call this, but keep float64."""

        def move(tensor: Tensor) -> Tensor:
            # MPS raises an error for float64, so an empty float32 tensor finds the device first.
            device = fn(tensor.new_zeros(0, dtype=torch.float32)).device
            if device.type == "mps":
                return tensor.float().to(device)
            converted = fn(tensor)
            return converted if converted.dtype == torch.float64 else tensor.to(device).double()

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]


def required_arrays(state: Mapping[str, Tensor], prefix: str, names: Sequence[str]) -> Tensors:
    """Return the named entries of a `state_dict` under a prefix, or raise an error if any lacks."""
    missing = [f"{prefix}.{name}" for name in names if f"{prefix}.{name}" not in state]
    if missing:
        raise CalmixError(
            f"The state_dict lacks {quote_all(missing)}. Load a complete state_dict, or fit again."
        )
    return as_arrays({name: state[f"{prefix}.{name}"] for name in names})


def as_arrays(tensors: Mapping[str, Tensor]) -> Tensors:
    """Return the tensors as float64 arrays."""
    return {name: tensor.detach().cpu().double().numpy() for name, tensor in tensors.items()}
