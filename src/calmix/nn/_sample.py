"""A uniform random sample of a stream of rows, in bounded memory."""

from typing import Generic, TypeVar

import torch

from calmix.mixing._tensors import map_tensors, tensors_in

# A tensor, or a named tuple or list of tensors. All are on the CPU and share their first axis.
Batch = TypeVar("Batch")


class BoundedSample(Generic[Batch]):
    """All the rows that were added, or a uniform sample of them if they are too many.

    The sample is halved whenever it outgrows the limit, and later rows are thinned to match, so
    every row has the same chance to stay.

    Args:
        max_values: The most values to keep, counted in each batch's first tensor.
    """

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self._generator = torch.Generator().manual_seed(0)
        self._keep_rate = 1.0
        self._n_values = 0
        self.batches: list[Batch] = []

    def add(self, batch: Batch) -> None:
        """Add a batch of rows."""
        if self._keep_rate < 1:
            batch = self._thin(batch, self._keep_rate)
        self.batches.append(batch)
        self._n_values += _count_values(batch)
        while self._n_values > self._max_values:
            thinned = [self._thin(earlier, 0.5) for earlier in self.batches]
            self.batches = [batch for batch in thinned if _count_values(batch)]
            self._keep_rate /= 2
            self._n_values = sum(map(_count_values, self.batches))

    def _thin(self, batch: Batch, keep_rate: float) -> Batch:
        """Keep each row with the probability `keep_rate`."""
        n_rows = len(tensors_in(batch)[0])
        is_kept = torch.rand(n_rows, generator=self._generator, device="cpu") < keep_rate
        return map_tensors(lambda column: column[is_kept], batch)


def _count_values(batch: object) -> int:
    return tensors_in(batch)[0].numel()
