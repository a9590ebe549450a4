"""How to size and train "fastnet", the small convolutional network that images get by default.

The network and its training follow Jordan's airbench for CIFAR-10 (2024, arXiv 2404.00498), in its
later form with the Muon optimizer. Here the stride, the width, the batch size and the number of
epochs are adapted to the dataset, by rules of thumb.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._models.networks.batches import to_network_input
from calmix._models.networks.devices import best_device
from calmix._models.networks.images import build_network
from calmix._models.tasks.base import Task
from calmix._training.learners.pixels.augment import Augment
from calmix._training.learners.pixels.base_recipe import ImageRecipe, stem_stride
from calmix._training.learners.pixels.muon import Muon
from calmix._training.learners.task_settings import settings_for
from calmix._utils.arrays import Array
from calmix._utils.files import Json

# The channels of the network's three stages.
_WIDTHS = (32, 96, 128)
# On a GPU, a dataset with at least this many training images gets a wider network.
_MIN_IMAGES_FOR_WIDE_NETWORK = 20_000
_WIDE_WIDTHS = (64, 256, 256)

# By default, the network sees about this many images over all epochs. So training takes a similar
# time on most datasets: 5,000 images get 44 epochs, and 16,000 get 14.
_IMAGE_BUDGET = 224_000
_MIN_EPOCHS = 8
_MIN_EPOCHS_OF_WIDE_NETWORK = 20
_MAX_EPOCHS = 125

# Batches are small enough to give an epoch this many steps, within the two limits below.
_MIN_STEPS_PER_EPOCH = 6
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 256

# Muon's learning rate at `_MAX_BATCH_SIZE`. It scales with the square root of the batch size.
_FILTER_LEARNING_RATE = 0.12
_FILTER_MOMENTUM = 0.6
# The published settings of SGD, which are for a loss that is summed over the batch.
_BIAS_LEARNING_RATE = 0.053
_HEAD_LEARNING_RATE = 0.67
_SGD_MOMENTUM = 0.85
_SGD_WEIGHT_DECAY = 2e-6
# A squared error's gradient is larger than the cross-entropy's and has no bound, so in a regression
# SGD's learning rates are multiplied by this.
_REGRESSION_RATE_FACTOR = 0.1

# The largest random shift, as a fraction of the side: 2 pixels of a 28- or 32-pixel image.
_MAX_SHIFT_FRACTION = 1 / 14


@dataclass(frozen=True, kw_only=True)
class FastRecipe(ImageRecipe):
    """The recipe for fastnet. In its methods, `n_images` counts the training images."""

    n_monitored_images = 500
    # This is about twice the noise of the loss on 500 images. As the learning rate falls to 0, a
    # later epoch is nearly always better.
    nll_tolerance = 0.03

    # Training images, from which the first layer's filters are computed to decorrelate patches.
    whitening_images: Array = field(repr=False)

    def epochs(self, n_images: int) -> int:
        min_epochs = _MIN_EPOCHS_OF_WIDE_NETWORK if _suits_wide_network(n_images) else _MIN_EPOCHS
        return int(np.clip(_IMAGE_BUDGET // n_images, min_epochs, _MAX_EPOCHS))

    def batch_size(self, n_images: int) -> int:
        return int(np.clip(n_images // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))

    def network(self) -> nn.Module:
        sample = to_network_input(torch.from_numpy(self.whitening_images))
        return build_network(self.architecture, sample=sample)

    def optimizer(self, network: nn.Module, task: Task, batch_size: int, n_steps: int) -> Optimizer:
        """Return Muon for the filters, with plain SGD for the biases and the last layer (head).

        Muon is SGD with momentum that orthogonalises each update. The class `Muon` does that only
        for convolution filters, so one optimizer serves all three groups.
        """
        trainable = [weight for weight in network.parameters() if weight.requires_grad]
        filters = [weight for weight in trainable if weight.ndim == 4]
        biases = [weight for weight in trainable if weight.ndim == 1]
        head = [weight for weight in trainable if weight.ndim == 2]

        # Our loss is a mean over the batch, so the published rates are multiplied by its size.
        sgd_rate_factor: float = batch_size
        if not settings_for(task).bounded_gradient:
            sgd_rate_factor *= _REGRESSION_RATE_FACTOR

        def sgd_group(weights: list[nn.Parameter], learning_rate: float) -> Json:
            return {
                "params": weights,
                "lr": learning_rate * sgd_rate_factor,
                "momentum": _SGD_MOMENTUM,
                # Dividing by the rate makes the shrinkage per step the same in every group.
                "weight_decay": _SGD_WEIGHT_DECAY / learning_rate,
            }

        filter_rate = _FILTER_LEARNING_RATE * math.sqrt(batch_size / _MAX_BATCH_SIZE)
        filter_group = {"params": filters, "lr": filter_rate, "momentum": _FILTER_MOMENTUM}
        bias_group = sgd_group(biases, _BIAS_LEARNING_RATE)
        head_group = sgd_group(head, _HEAD_LEARNING_RATE)
        return Muon([filter_group, bias_group, head_group])

    def learning_rate_factor(self, progress: float) -> float:
        return 1 - progress

    def augmented(self, pixels: Tensor, indices: Tensor, epoch: int) -> Tensor:
        """Shift the images, and mirror each one in alternate epochs, if `augment` allows.

        Unlike random mirroring, this shows both versions of every image in any two epochs in a row.
        """
        mirrored = (indices + epoch) % 2 == 1
        return self.augment.shift_and_flip(pixels, _MAX_SHIFT_FRACTION, mirrored)


def fastnet_architecture(size: tuple[int, int], n_images: int, augment: Augment) -> Json:
    """Return the description of fastnet that `build_network` takes, fitted to the dataset."""
    stride = stem_stride(size, max_long_side=40, min_short_side=8)
    patch_side = max(2, stride)  # the kernel size of the first layer
    side_after_stem = (min(size) - patch_side) // stride + 1
    # Each pooling halves the side, and about 3 pixels should be left.
    halvings = int(math.log2(side_after_stem / 3))
    return {
        "kind": "fastnet",
        "stride": stride,
        "widths": _WIDE_WIDTHS if _suits_wide_network(n_images) else _WIDTHS,
        "pools": min(len(_WIDTHS), max(1, halvings)),  # at most one in each stage
        # Test-time augmentation: a prediction averages over mirrored and shifted views of the
        # image, if training used those.
        "views": {"mirror": augment.flip, "shift": stride if augment.crop else 0},
    }


def _suits_wide_network(n_images: int) -> bool:
    return n_images >= _MIN_IMAGES_FOR_WIDE_NETWORK and best_device().type == "cuda"
