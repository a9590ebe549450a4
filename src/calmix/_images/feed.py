"""Batches of images for a network: float32 (B, 3, H, W) from 0 to 255, channels last."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from calmix._arrays import Array
from calmix._images.augment import Augment
from calmix._images.decode import Unreadable
from calmix._images.images import IN_MEMORY_BYTES, Images, cores

_BATCH_PIXELS = 1 << 17
_MAX_WORKERS = 8


def as_input(pixels: Tensor) -> Tensor:
    return pixels.float().permute(0, 3, 1, 2)


def in_order(images: Images, device: torch.device) -> Iterator[Tensor]:
    """Unchanged images, in batches of equal size to within one."""
    rows = max(32, _BATCH_PIXELS // (images.size[0] * images.size[1]))
    for part in np.array_split(np.arange(len(images)), -(-len(images) // rows)) if len(images) else ():
        yield as_input(torch.from_numpy(images[part].read(min(_MAX_WORKERS, cores()))).to(device))


@dataclass(frozen=True)
class ImageFeed:
    augment: Augment
    processes: int = 1  # that share this machine's cores

    def whole(self, x: Images, device: torch.device) -> Tensor | None:
        small = x.ready and x.nbytes <= IN_MEMORY_BYTES
        return torch.from_numpy(x.read()).permute(0, 3, 1, 2).to(device) if small else None

    def training(self, x: Images, batches: Sequence[Array], device: torch.device) -> Iterator[Tensor]:
        change = self.augment.each_image(x.size)
        seeds = torch.randint(2**62, (len(batches),)).tolist()  # so that the number of workers changes nothing
        workers = (
            0 if x.ready and change is None else min(_MAX_WORKERS, max(1, cores() // self.processes), len(batches))
        )
        loader = DataLoader(
            _Batches(x, batches, change, seeds),
            batch_size=None,
            num_workers=workers,
            pin_memory=bool(workers) and device.type == "cuda",
            generator=torch.Generator(),
        )
        for pixels in loader:
            if isinstance(pixels, Unreadable):
                raise pixels
            yield as_input(self.augment.whole_batch(pixels.to(device, non_blocking=True)))


@dataclass(frozen=True)
class _Batches(Dataset[Tensor | Unreadable]):
    images: Images
    batches: Sequence[Array]
    change: Callable[[Tensor], Tensor] | None
    seeds: list[int]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, number: int) -> Tensor | Unreadable:
        try:
            pixels = torch.from_numpy(self.images[self.batches[number]].read())
        except Unreadable as error:  # it changed after the check; raised in a worker, it would come with a traceback
            return error
        if self.change is None:
            return pixels
        torch.default_generator.manual_seed(self.seeds[number])  # a policy always runs in a worker
        return torch.stack([self.change(image.permute(2, 0, 1)).permute(1, 2, 0) for image in pixels])
