"""How to train every image network but the default "fastnet": SGD or AdamW on a cosine schedule.

These networks are the built-in "convnet" and ResNets, and models from timm or Hugging Face. Such a
model is usually pretrained. It serves as the backbone, and gets a new last layer (head).

The epochs, batch sizes and learning rates are rules of thumb, and are not tuned for each dataset.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from calmix._models.networks.backbones import Backbone
from calmix._models.networks.images import build_network, has_batch_norm, network_from_backbone
from calmix._models.networks.timm_registry import timm_config
from calmix._models.tasks.base import Task
from calmix._training.learners.pixels.augment import Augment
from calmix._training.learners.pixels.base_recipe import ImageRecipe, stem_stride
from calmix._training.learners.pixels.relative_rates import relative_rate_groups
from calmix._training.learners.steps import cosine_schedule
from calmix._training.learners.task_settings import settings_for
from calmix._training.options import MAX_SMALL_IMAGE_SIDE
from calmix._utils.arrays import Array
from calmix._utils.files import Json

# The number of residual blocks in each stage.
RESNET_BLOCKS = {"resnet18": [2, 2, 2, 2], "resnet34": [3, 4, 6, 3]}
# The channels of convnet's first layer.
_CONVNET_WIDTH = 32

# By default, a network sees about this many images over all epochs, which bounds the training time.
_FINE_TUNING_IMAGE_BUDGET = 20_000
_CONVNET_IMAGE_BUDGET = 270_000
# A network that is trained from scratch gets at most this many epochs by default.
_FROM_SCRATCH_EPOCHS = 60

# AdamW's peak learning rate for a backbone that is not pretrained, and for its head.
_FROM_SCRATCH_RATE = 1e-3
# The same for a pretrained backbone without BatchNorm, which is usually a transformer.
_TRANSFORMER_RATE = 3e-5
_TRANSFORMER_HEAD_RATE = 1e-3
# The head's rate on a pretrained backbone with BatchNorm. `relative_rates.py` has the backbone's.
_BATCH_NORM_HEAD_RATE = 4e-3

# The shift of the second view in test-time augmentation, as a fraction of the image's shorter side.
# It did better than half as much on the design sets of benchmarks/fine_tuning.py.
_VIEW_SHIFT_FRACTION = 1 / 16


@dataclass(frozen=True, kw_only=True)
class ClassicRecipe(ImageRecipe):
    """The recipe for these networks. In its methods, `n_images` counts the training images."""

    n_monitored_images = 1000

    # None for a built-in network or a name in timm's registry, which are built from `architecture`.
    loaded_backbone: Backbone | None = None

    def epochs(self, n_images: int) -> int:
        if self.pretrained:
            return int(np.clip(_FINE_TUNING_IMAGE_BUDGET // n_images, 3, 12))
        if self.model == "convnet":
            return int(np.clip(_CONVNET_IMAGE_BUDGET // n_images, 10, _FROM_SCRATCH_EPOCHS))
        return _FROM_SCRATCH_EPOCHS

    def batch_size(self, n_images: int) -> int:
        has_many_small_images = max(self.size) <= MAX_SMALL_IMAGE_SIDE and n_images >= 4000
        return 128 if has_many_small_images and not self.pretrained else 32

    def network(self) -> nn.Module:
        if self.loaded_backbone:
            return network_from_backbone(self.loaded_backbone, self.architecture["outputs"])
        if self.pretrained:
            return build_network(self.architecture, pretrained=True)
        return build_network(self.architecture)

    def optimizer(self, network: nn.Module, task: Task, batch_size: int, n_steps: int) -> Optimizer:
        """Return SGD for a built-in classifier, and AdamW for a regression or a backbone."""
        is_built_in = self.architecture["kind"] in ("convnet", "resnet")
        if not is_built_in:
            return self._backbone_optimizer(network, n_steps)
        weights = network.parameters()
        if not settings_for(task).bounded_gradient:  # SGD can diverge on a squared error.
            return torch.optim.AdamW(weights, lr=0.005, weight_decay=0.1, fused=True)
        return torch.optim.SGD(
            weights, lr=0.1, momentum=0.9, weight_decay=2e-3, nesterov=True, fused=True
        )

    def _backbone_optimizer(self, network: nn.Module, n_steps: int) -> Optimizer:
        """Return AdamW, with separate learning rates for the backbone and the new head."""
        backbone, head = network.children()
        groups: list[Json]
        if not self.pretrained:
            groups = [{"params": backbone.parameters(), "lr": _FROM_SCRATCH_RATE}]
            head_rate = _FROM_SCRATCH_RATE
        elif has_batch_norm(network):
            groups = relative_rate_groups(backbone, n_steps)
            head_rate = _BATCH_NORM_HEAD_RATE
        else:
            groups = [{"params": backbone.parameters(), "lr": _TRANSFORMER_RATE}]
            head_rate = _TRANSFORMER_HEAD_RATE
        groups.append({"params": head.parameters(), "lr": head_rate})
        return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)

    def learning_rate_factor(self, progress: float) -> float:
        return cosine_schedule(progress, warm_up=0.15)

    def augmented(self, pixels: Tensor, indices: Tensor, epoch: int) -> Tensor:
        return self.augment.shift_and_flip(pixels)


def classic_architecture(model: str, sample_images: Array) -> Json:
    """Return the description of a network that `build_network` takes.

    It includes the mean and standard deviation of each colour, by which the network standardises
    its input. They are measured on `sample_images`, (images, height, width, 3).
    """
    colours = sample_images.reshape(-1, 3)[::7]  # Every seventh pixel is a large enough sample.
    mean = colours.mean(axis=0).round(2).tolist()
    std = colours.std(axis=0).clip(min=1).round(2).tolist()
    if model == "convnet":
        stride = stem_stride(sample_images.shape[1:3], max_long_side=20, min_short_side=4)
        return {"kind": model, "stride": stride, "width": _CONVNET_WIDTH, "mean": mean, "std": std}
    if model in RESNET_BLOCKS:
        return {"kind": "resnet", "blocks": RESNET_BLOCKS[model], "mean": mean, "std": std}

    name = model.removeprefix("timm/")
    if has_pretrained_tag(name):
        # Pretrained weights need the scaling that they were trained with.
        config = timm_config(name)
        mean = [255.0 * value for value in config.mean]
        std = [255.0 * value for value in config.std]
    return {"kind": "timm", "name": name, "mean": mean, "std": std}


def fine_tuned_views(size: tuple[int, int], augment: Augment) -> Json:
    """Return a fine-tuned network's test-time augmentation, as arguments of `augmented_views`.

    A prediction averages the image and one other view, which is shifted and mirrored only if the
    training images were. Two views gain most of what four would, and a backbone is slow to run.
    """
    if not augment.crop:
        return {}
    shift = max(1, int(min(size) * _VIEW_SHIFT_FRACTION))
    return {"mirror": augment.flip, "shift": shift, "combined": True}


def has_pretrained_tag(model: str) -> bool:
    """Return whether a timm name has a tag for pretrained weights, as "resnet18.a1_in1k" does."""
    return "." in model
