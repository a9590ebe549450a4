"""One draw of partners and weights, which can be applied to any tensor of the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from calmix.mixing._tensors import Inputs, as_targets, by_row, check_floats, check_rows, each, plain


@dataclass(frozen=True, eq=False)
class Mix:
    """Row i becomes weight[i] · row i + (1 − weight[i]) · row partner[i].

    `distance` is each pair's squared distance over the batch's mean of them, for mixers that measure one.

    >>> Mix(torch.tensor([1, 0]), torch.tensor([0.25, 0.25]))(torch.tensor([1.0, 3.0]))
    tensor([2.5000, 1.5000])
    """

    partner: Tensor
    weight: Tensor
    distance: Tensor | None = None

    def __call__(self, tensor: Inputs) -> Inputs:
        """Mix an input or a mask, or each tensor in a tuple or dict. The argument is left as it was."""
        return each(self._input, plain(tensor))

    def targets(self, y: Tensor, num_classes: int | None = None) -> Tensor:
        """Class ids (B,) become soft targets (B, num_classes). Float targets keep their shape."""
        return self._blend(as_targets(y, num_classes))

    def _input(self, tensor: Tensor) -> Tensor:
        return self._blend(tensor.float() if tensor.dtype == torch.bool else tensor)

    def _sample_weight(self, sample_weight: Tensor) -> Tensor:
        return self._blend(sample_weight)

    def _blend(self, own: Tensor, partners: Tensor | None = None) -> Tensor:
        """The gathered copy is blended in place, so it is the only allocation."""
        check_rows("A tensor to mix", own, len(self.partner))
        check_floats(own)
        partners = gathered(own, self.partner) if partners is None else partners
        return partners.lerp_(own, by_row(self.weight, own))


class Unmixed(Mix):
    """Leaves every row as it is, at no cost."""

    def _input(self, tensor: Tensor) -> Tensor:
        return tensor

    def _blend(self, own: Tensor, partners: Tensor | None = None) -> Tensor:
        return own


def unmixed(rows: int, device: torch.device) -> Mix:
    return Unmixed(torch.arange(rows, device=device), torch.ones(rows, dtype=torch.float32, device=device))


def gathered(tensor: Tensor, index: Tensor) -> Tensor:
    """A copy of the rows in a new order. `index_select` is the quickest gather, but it forgets channels-last."""
    if tensor.ndim > 3 and tensor.stride(1) == 1 and not tensor.is_contiguous():
        return tensor.movedim(1, -1).index_select(0, index).movedim(-1, 1)
    return tensor.index_select(0, index)
