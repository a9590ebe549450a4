"""Choosing the image size and the training recipe for the model that the user named.

A recipe is a network with its optimizer, learning rate schedule, epochs and batch size. The caller
first gets the size from `image_size`, unless the model prescribes its own, as Hugging Face's do. It
reads a sample of the images at that size, and passes the sample to `choose_recipe`. That returns
one of two kinds:

- `FastRecipe` for "fastnet", the default: a small convolutional network that trains quickly.
- `ClassicRecipe` for "convnet", the ResNets, and models from timm or Hugging Face.
"""

import math

from calmix._models.networks.backbones import Backbone
from calmix._models.networks.timm_registry import timm_config
from calmix._models.tasks.base import Task
from calmix._training.learners.pixels.augment import Augment
from calmix._training.learners.pixels.base_recipe import ImageRecipe
from calmix._training.learners.pixels.classic_recipe import (
    RESNET_BLOCKS,
    ClassicRecipe,
    classic_architecture,
    fine_tuned_views,
    has_pretrained_tag,
)
from calmix._training.learners.pixels.fast_recipe import FastRecipe, fastnet_architecture
from calmix._training.options import MAX_SMALL_IMAGE_SIDE, MIN_IMAGE_SIDE
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, suggestion

_BUILT_IN_MODELS = ["fastnet", "convnet", *RESNET_BLOCKS]


def choose_recipe(
    model: str,
    task: Task,
    n_images: int,
    sample_images: Array,
    augment: Augment,
    loaded_backbone: Backbone | None,
) -> ImageRecipe:
    """Return the recipe for a model.

    Args:
        model: The network's name, such as "fastnet" or "timm/resnet18.a1_in1k".
        task: The classification or regression task, which sets the number of outputs.
        n_images: The number of training images.
        sample_images: Some of them, (images, height, width, 3).
        augment: The data augmentation to train with.
        loaded_backbone: The pretrained model to fine-tune, if it has been loaded already.
    """
    size = sample_images.shape[1:3]
    if model == "fastnet":
        architecture = fastnet_architecture(size, n_images, augment)
        return FastRecipe(
            model=model,
            size=size,
            architecture=architecture | {"outputs": task.n_outputs},
            augment=augment,
            whitening_images=sample_images,
        )

    if loaded_backbone:
        architecture = loaded_backbone.architecture
    else:
        architecture = classic_architecture(model, sample_images)
    pretrained = loaded_backbone is not None or has_pretrained_tag(model)
    if pretrained:
        architecture = architecture | {"views": fine_tuned_views(size, augment)}
    return ClassicRecipe(
        model=model,
        size=size,
        architecture=architecture | {"outputs": task.n_outputs},
        augment=augment,
        pretrained=pretrained,
        loaded_backbone=loaded_backbone,
    )


def image_size(
    model: str, original_size: tuple[int, int], requested_side: int | None
) -> tuple[int, int]:
    """Return the height and width to train at.

    The images keep their aspect ratio, except for a timm model, which takes squares. The longer
    side is `requested_side` if that is given. Otherwise a built-in network shrinks it to at most
    `MAX_SMALL_IMAGE_SIDE` pixels.
    """
    if model.startswith("timm/"):
        return _timm_image_size(model, original_size, requested_side)
    if model not in _BUILT_IN_MODELS:
        raise CalmixError(
            f"Unknown model {quote(model)}. {suggestion(model, _BUILT_IN_MODELS)} "
            "A pretrained one, or its folder, is hf/NAME or timm/NAME."
        )
    longer_side = requested_side or min(MAX_SMALL_IMAGE_SIDE, max(original_size))
    scale = longer_side / max(original_size)
    height, width = original_size
    return max(MIN_IMAGE_SIDE, round(height * scale)), max(MIN_IMAGE_SIDE, round(width * scale))


def _timm_image_size(
    model: str, original_size: tuple[int, int], requested_side: int | None
) -> tuple[int, int]:
    """Return a square that the model takes, by default no larger than the images need."""
    config = timm_config(model.removeprefix("timm/"))
    _, height, width = config.input_size
    if config.fixed_input_size:
        if requested_side not in (None, height):
            raise CalmixError(
                f"{model} takes images of {width}×{height} pixels only. Leave {option('size')} out."
            )
        return height, width
    min_side = max(MAX_SMALL_IMAGE_SIDE, *(config.min_input_size or (0,)))
    rounded_side = math.ceil(max(original_size) / 32) * 32  # rounded up to a multiple of 32
    # By default, use the images' own size, kept between the model's smallest and its usual size.
    side = requested_side or min(height, max(min_side, rounded_side))
    return side, side
