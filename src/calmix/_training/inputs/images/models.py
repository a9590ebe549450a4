"""Choosing the network for a set of images, and whether it is trained or frozen.

A frozen model embeds each image once, which is fast. A network that is trained sees the pixels in
every epoch. Unless the user sets `freeze`, the choice is:

    Small images, no model named      a built-in network, trained from scratch
    Large images, no model named      a frozen pretrained model
    "hf/NAME" (from Hugging Face)     frozen
    "timm/NAME" (the library timm)    trained, since a timm name need not have pretrained weights
    A built-in network's name         trained from scratch

An option that needs the pixels in training, such as augmentation, turns "frozen" into fine-tuned.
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

    # `freeze` is True or False if the user chose, and None if the choice is made here.
    if options.freeze:
        _check_can_freeze(model, _what_needs_pixels(request))
        return ModelChoice(model or _DEFAULT_FROZEN_MODEL, frozen=True)
    if model and not model.startswith(_PRETRAINED_PREFIXES):  # a built-in network
        return ModelChoice(model, frozen=False)
    if not model and not is_large:
        return ModelChoice(None, frozen=False)
    if options.freeze is False:
        return ModelChoice(model or _DEFAULT_FINE_TUNED_MODEL, frozen=False)
    return _freeze_or_fine_tune(request)


def _freeze_or_fine_tune(request: TrainingRequest) -> ModelChoice:
    """Decide how to use a pretrained model, and record any reason to fine-tune for the report."""
    options = request.options
    model = options.model
    reason = _what_needs_pixels(request)
    if not reason and options.augment:
        # This is augment="none". It needs no pixels, but a frozen model has no augmentation to turn
        # off, so the option shows that the user expects fine-tuning.
        reason = option("augment", options.augment)
    if reason:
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
    if request.optimizer_options:  # The heads on a frozen model each choose their own.
        return request.optimizer_options[0]
    # Only the training loop for pixels can run in several processes.
    if request.layout.size > 1:
        return option("devices" if request.layout.devices > 1 else "nodes")
    return request.pixel_method  # a mixing method such as CutMix, or None


def _check_can_freeze(model: str | None, needs_pixels: str | None) -> None:
    """Raise an error if the model is not pretrained, or if an option needs training on pixels."""
    if model and not model.startswith(_PRETRAINED_PREFIXES):
        raise CalmixError(
            f"{option('freeze', True)} needs a pretrained model, hf/NAME or timm/NAME, and not "
            f"{option('model', model)}. Leave one of them out."
        )
    if needs_pixels:
        raise CalmixError(
            f"{needs_pixels} needs the pixels in training, and {option('freeze', True)} embeds "
            "each image once. Leave one of them out."
        )
