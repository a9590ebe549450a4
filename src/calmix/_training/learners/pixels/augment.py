"""Data augmentation for training images: random shifts, mirroring and torchvision's policies.

`Augment.from_name` turns the user's option `augment` into those three choices. By default, images
are mirrored only if a check on the data (`mirroring.py`) finds that this keeps their class.

A policy is applied to one image at a time, while a batch is loaded. The training loop then shifts
and mirrors the whole batch at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from calmix._training.learners.pixels.mirroring import can_mirror
from calmix._utils.arrays import Array
from calmix._utils.errors import needs_extra
from calmix._utils.messages import option
from calmix._utils.validation import check_choice

NAMES = ("auto", "none", "crop", "crop-flip", "jitter", "autoaugment", "randaugment")
# These names say exactly whether to shift and mirror. With the others, that depends on the data.
_EXPLICIT_NAMES = ("none", "crop", "crop-flip")

# Up to this side, AutoAugment uses its CIFAR-10 policy, and above it the ImageNet one.
_MAX_CIFAR_POLICY_SIDE = 64


@dataclass(frozen=True)
class Augment:
    """The augmentations that a run uses."""

    crop: bool = False  # a random shift
    flip: bool = False  # left to right, and only together with `crop`
    policy: str | None = None  # a torchvision transform: "jitter", "autoaugment" or "randaugment"

    @classmethod
    def from_name(cls, name: str, pixels: Array, labels: Array | None) -> Self:
        """Resolve the option `augment`, given a sample of the training images and their classes.

        A regression has no class `labels`, and is shifted or mirrored only on request. Its target
        may be an angle, a position or a count, which mirroring or shifting would change.
        """
        check_choice("augmentation", name, NAMES)
        if name in _EXPLICIT_NAMES:
            return cls(crop=name != "none", flip=name == "crop-flip")

        policy = None if name == "auto" else name
        if labels is None:
            augment = cls(policy=policy)
        else:
            augment = cls(crop=True, flip=can_mirror(pixels, labels), policy=policy)
        # Build the transform once, so that a missing torchvision is reported before training.
        augment.per_image_transform(size=(32, 32))
        return augment

    def __str__(self) -> str:
        names = []
        if self.crop:
            names.append("crop")
        if self.flip:
            names.append("flip")
        if self.policy:
            names.append(self.policy)
        return ", ".join(names) or "none"

    def per_image_transform(self, size: tuple[int, int]) -> Callable[[Tensor], Tensor] | None:
        """Return the policy's transform, which loader workers apply to uint8 images (3, H, W)."""
        if self.policy is None:
            return None
        with needs_extra("vision", option("augment", self.policy)):
            from torchvision.transforms import v2

        if self.policy == "jitter":
            return v2.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.05)
        if self.policy == "randaugment":
            return v2.RandAugment()
        if max(size) <= _MAX_CIFAR_POLICY_SIDE:
            return v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10)
        return v2.AutoAugment(v2.AutoAugmentPolicy.IMAGENET)

    def shift_and_flip(
        self, pixels: Tensor, max_shift_fraction: float = 1 / 8, mirrored: Tensor | None = None
    ) -> Tensor:
        """Shift and mirror a batch, all in one gather on its device.

        torchvision's crop and flip take one image at a time, which on a CPU costs a good part of a
        small network's step.

        Args:
            pixels: The images, (B, H, W, 3).
            max_shift_fraction: The largest shift, as a fraction of the side. The edge is reflected.
            mirrored: Which images to mirror, (B,). By default they are drawn at random.
        """
        if not self.crop:
            return pixels
        n_images, height, width, _ = pixels.shape
        source_rows = _shifted_positions(n_images, height, max_shift_fraction, pixels.device)
        source_columns = _shifted_positions(n_images, width, max_shift_fraction, pixels.device)
        if self.flip:
            if mirrored is None:
                mirrored = torch.rand(n_images, device=pixels.device) >= 0.5
            source_columns = torch.where(mirrored[:, None], source_columns.flip(1), source_columns)

        # For each output pixel, find the index of its source among all B · H · W pixels.
        image_starts = torch.arange(n_images, device=pixels.device)[:, None] * height
        row_starts = (image_starts + source_rows) * width
        index = row_starts[:, :, None] + source_columns[:, None, :]
        return pixels.reshape(-1, 3).index_select(0, index.flatten()).view(pixels.shape)


def _shifted_positions(
    n_images: int, side: int, max_shift_fraction: float, device: torch.device
) -> Tensor:
    """Draw a shift for each image on one axis, and return the source positions (images, side)."""
    max_shift = max(1, int(side * max_shift_fraction))
    shifts = torch.randint(-max_shift, max_shift + 1, (n_images, 1), device=device)
    positions = (torch.arange(side, device=device) + shifts).abs()  # reflected at 0
    last = side - 1
    positions = last - (last - positions).abs()  # and at the far edge
    return positions.clamp(min=0)  # A side of one pixel has nothing to reflect.
