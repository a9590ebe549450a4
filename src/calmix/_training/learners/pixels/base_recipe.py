"""The interface of an image recipe: a network with its optimizer, schedule and augmentation.

The training loop (`loop.py`) is the same for every network, and asks the recipe for whatever
differs. `FastRecipe` and `ClassicRecipe` implement it, and `recipe.py` chooses between them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._models.tasks.base import Task
from calmix._training.learners.pixels.augment import Augment
from calmix._utils.files import Json


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(ABC):
    """A network, and how to train it. In its methods, `n_images` counts the training images."""

    # This many validation images are scored after each epoch, to choose the best epoch.
    # Calibration later uses the whole validation set.
    n_monitored_images: ClassVar[int]
    # An earlier epoch is preferred to a later one only if its validation loss is this much lower.
    nll_tolerance: ClassVar[float] = 0.0

    model: str  # the network's name, such as "fastnet" or "timm/resnet18.a1_in1k"
    size: tuple[int, int]  # the height and width to train at
    architecture: Json  # the dict from which `build_network` builds it: its "kind", widths, etc.
    augment: Augment  # whether images may be shifted and mirrored
    pretrained: bool = False

    @abstractmethod
    def epochs(self, n_images: int) -> int:
        """Return the default number of epochs."""

    @abstractmethod
    def batch_size(self, n_images: int) -> int:
        """Return the number of images in a step, over all processes."""

    @abstractmethod
    def network(self) -> nn.Module:
        """Return the network with its initial weights."""

    @abstractmethod
    def optimizer(self, network: nn.Module, task: Task, batch_size: int, n_steps: int) -> Optimizer:
        """Return an optimizer whose parameter groups have their peak learning rates.

        `n_steps` is the length of the whole run. The first group holds the main weights, whose
        rate the option `learning_rate` sets.
        """

    @abstractmethod
    def learning_rate_factor(self, progress: float) -> float:
        """Return the fraction of the peak learning rate, for a `progress` from 0 to 1."""

    @abstractmethod
    def augmented(self, pixels: Tensor, indices: Tensor, epoch: int) -> Tensor:
        """Shift and mirror a batch (B, H, W, 3), whose images have these `indices` in the data."""


def stem_stride(size: tuple[int, int], max_long_side: int, min_short_side: int) -> int:
    """Return the stride of a network's first layer (its stem) for images of this size.

    The stride shrinks the longer side to at most `max_long_side`, unless that would take the
    shorter side below `min_short_side`.
    """
    wanted = math.ceil(max(size) / max_long_side)
    largest_allowed = min(size) // min_short_side
    return max(1, min(wanted, largest_allowed))
