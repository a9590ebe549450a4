"""A uniform random sample of a stream of rows, in bounded memory."""

from collections.abc import Sequence

import torch
from torch import Tensor


class BoundedSample:
    """All the rows that were added, or a uniform sample of them if they are too many.

    The sample is halved whenever it outgrows the limit, and later rows are thinned to match, so
    every row has the same chance to stay.

    Args:
        max_values: The most values that the first column may hold.
    """

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self._generator = torch.Generator().manual_seed(0)
        self._keep_rate = 1.0
        self._n_values = 0
        self.batches: list[Sequence[Tensor]] = []

    def add(self, *columns: Tensor) -> None:
        """Add a batch of rows, as tensors on the CPU that share their first axis."""
        batch = columns if self._keep_rate == 1 else self._thin(columns, self._keep_rate)
        self.batches.append(batch)
        self._n_values += batch[0].numel()
        while self._n_values > self._max_values:
            thinned = [self._thin(earlier, 0.5) for earlier in self.batches]
            self.batches = [batch for batch in thinned if len(batch[0])]
            self._keep_rate /= 2
            self._n_values = sum(batch[0].numel() for batch in self.batches)

    def _thin(self, columns: Sequence[Tensor], keep_rate: float) -> list[Tensor]:
        is_kept = torch.rand(len(columns[0]), generator=self._generator, device="cpu") < keep_rate
        return [column[is_kept] for column in columns]
