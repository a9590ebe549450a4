"""Choosing the network for a set of images, and whether it is trained or frozen.

By default, small images get a network that is trained from scratch. Larger ones are embedded once
by a frozen pretrained model, unless an option needs their pixels in training, as augmentation does.
A pretrained model is then fine-tuned instead.

A pretrained model is named "hf/NAME" if it is from Hugging Face, or "timm/NAME" if it is from the
library timm. A timm model is fine-tuned unless the user asks to freeze it.
"""

from calmix._models.images.decode import MAX_SIZE
from calmix._models.images.files import Size
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import MAX_SMALL_IMAGE_SIDE, MIN_IMAGE_SIDE
from calmix._training.setup import ModelChoice
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix._utils.validation import check_count

_DEFAULT_FROZEN_MODEL = "hf/facebook/dinov2-small"
_DEFAULT_FINE_TUNED_MODEL = "timm/resnet18.a1_in1k"
_PRETRAINED_PREFIXES = ("hf/", "timm/")


def choose_model(request: TrainingRequest, native_size: Size) -> ModelChoice:
    """Choose the network for images of this typical (height, width), given the user's options.

    A result whose `model` is None stands for the default network that is trained from scratch.
    """
    options = request.options
    model = options.model
    if options.size is not None:
        check_count(option("size"), options.size, MIN_IMAGE_SIDE, MAX_SIZE)
    # Up to `MAX_SMALL_IMAGE_SIDE` (64) pixels, a network that is trained from scratch does well.
    is_large = max(native_size) > MAX_SMALL_IMAGE_SIDE
    pixel_option = _what_needs_pixels(request)

    # `freeze` is True or False if the user chose, and None if the choice is made here.
    if options.freeze:
        _check_can_freeze(model, pixel_option)
        return ModelChoice(model or _DEFAULT_FROZEN_MODEL, frozen=True)

    uses_pretrained = model.startswith(_PRETRAINED_PREFIXES) if model else is_large
    if options.freeze is False or not uses_pretrained:
        default = _DEFAULT_FINE_TUNED_MODEL if is_large else None
        return ModelChoice(model or default, frozen=False)

    # A pretrained model is frozen unless there is a reason to fine-tune it, which is recorded for
    # the report. Any `augment` that was given is such a reason, even "none".
    if pixel_option or options.augment:
        reason = pixel_option or option("augment", options.augment)
        return ModelChoice(
            model or _DEFAULT_FINE_TUNED_MODEL, frozen=False, fine_tuning_forced_by=reason
        )
    if model and model.startswith("timm/"):
        return ModelChoice(model, frozen=False, fine_tuned_as_timm_default=True)
    return ModelChoice(model or _DEFAULT_FROZEN_MODEL, frozen=True)


def _what_needs_pixels(request: TrainingRequest) -> str | None:
    """Name the first option or method that cannot work on embeddings."""
    if request.options.augment not in (None, "none"):
        return option("augment", request.options.augment)
    if request.layout.size > 1:  # Several processes train together.
        return option("devices" if request.layout.devices > 1 else "nodes")
    return request.pixel_method  # a mixing method such as CutMix, or None


def _check_can_freeze(model: str | None, pixel_option: str | None) -> None:
    """Raise an error if the model is not pretrained, or if an option needs training on pixels."""
    if model and not model.startswith(_PRETRAINED_PREFIXES):
        raise CalmixError(
            f"{option('freeze', True)} needs a pretrained model, hf/NAME or timm/NAME, and not "
            f"{option('model', model)}. Leave one of them out."
        )
    if pixel_option:
        raise CalmixError(
            f"{pixel_option} needs the pixels in training, and {option('freeze', True)} embeds "
            "each image once. Leave one of them out."
        )
