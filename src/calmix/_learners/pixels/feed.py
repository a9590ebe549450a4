"""Batches of images for a network: float32 (B, 3, H, W) from 0 to 255, channels last."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from calmix._arrays import Array, cores
from calmix._errors import CalmixError
from calmix._learners.pixels.augment import Augment

_BATCH_PIXELS, _WHOLE_BYTES = 1 << 17, 256 * 2**20
_MAX_WORKERS = 8


class Pixels(Protocol):
    """Images of one size, which may be decoded only when they are read."""

    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def in_memory(self) -> bool: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Array) -> Self: ...

    def read(self, threads: int = 1) -> Array: ...


def _as_input(pixels: Tensor) -> Tensor:
    return pixels.float().permute(0, 3, 1, 2)


def in_order(images: Pixels, device: torch.device) -> Iterator[Tensor]:
    """Unchanged images, in batches of equal size to within one."""
    rows = max(32, _BATCH_PIXELS // (images.size[0] * images.size[1]))
    for part in np.array_split(np.arange(len(images)), -(-len(images) // rows)) if len(images) else ():
        yield _as_input(torch.from_numpy(images[part].read(min(_MAX_WORKERS, cores()))).to(device))


def whole(images: Pixels, device: torch.device) -> Tensor | None:
    small = images.in_memory and 3 * len(images) * images.size[0] * images.size[1] <= _WHOLE_BYTES
    return torch.from_numpy(images.read()).permute(0, 3, 1, 2).to(device) if small else None


def in_training(
    images: Pixels, batches: Sequence[Array], augment: Augment, device: torch.device, processes: int
) -> Iterator[Tensor]:
    """Augmented batches. `processes` share this machine's cores."""
    transform = augment.each_image(images.size)
    seeds = torch.randint(2**62, (len(batches),)).tolist()  # so that the number of workers changes nothing
    workers = 0 if images.in_memory and not transform else min(_MAX_WORKERS, max(1, cores() // processes), len(batches))
    pinned, dataset = bool(workers) and device.type == "cuda", _Batches(images, batches, transform, seeds)
    for pixels in DataLoader(dataset, None, num_workers=workers, pin_memory=pinned, generator=torch.Generator()):
        if isinstance(pixels, CalmixError):
            raise pixels
        yield _as_input(augment.whole_batch(pixels.to(device, non_blocking=True)))


@dataclass(frozen=True)
class _Batches(Dataset[Tensor | CalmixError]):
    images: Pixels
    batches: Sequence[Array]
    transform: Callable[[Tensor], Tensor] | None
    seeds: list[int]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, number: int) -> Tensor | CalmixError:
        try:
            pixels = torch.from_numpy(self.images[self.batches[number]].read())
        except CalmixError as error:  # a file changed after the check; raised in a worker, it would bring a traceback
            return error
        if self.transform is None:
            return pixels
        torch.default_generator.manual_seed(self.seeds[number])  # a policy always runs in a worker
        return torch.stack([self.transform(image.permute(2, 0, 1)).permute(1, 2, 0) for image in pixels])
