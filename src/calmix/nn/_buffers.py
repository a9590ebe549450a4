"""A base class for modules that hold fitted numbers, which must not be rounded with the model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.files import Tensors
from calmix._utils.messages import quote_all


class FittedBuffers(nn.Module):
    """A module whose buffers follow a model's device, but not its dtype.

    Attributes:
        precision: The buffers' dtype, except on MPS, which has only float32.
    """

    precision = torch.float64

    def store(self, arrays: Mapping[str, Any]) -> None:
        """Add each array or number as a buffer on the CPU."""
        for name, value in arrays.items():
            tensor = torch.from_numpy(np.array(value, float, order="C"))
            self.register_buffer(name, tensor.to(self.precision))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert the buffers for `to`, `cuda` or `half`, which call this, but keep the dtype."""

        def move(tensor: Tensor) -> Tensor:
            # MPS raises an error for float64, so an empty float32 tensor finds the device first.
            device = fn(tensor.new_zeros(0, dtype=torch.float32)).device
            if device.type == "mps":
                return tensor.float().to(device)
            converted = fn(tensor)
            if converted.dtype == self.precision:
                return converted
            return tensor.to(device).to(self.precision)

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
