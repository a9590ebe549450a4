"""Which network a set of images gets, and whether it is trained or frozen."""

import os
from typing import NamedTuple

from calmix._errors import CalmixError, check_count, option
from calmix._inputs.images.decode import Size
from calmix._pipeline.options import LEAST_SIDE, SMALL_SIDE, TrainOptions

MAX_SIZE = 1024
_FROZEN, _FINE_TUNED = "hf/facebook/dinov2-small", "timm/resnet18.a1_in1k"


class Choice(NamedTuple):
    model: str | None  # None for a network that is trained from scratch, and that was not named
    frozen: bool
    reason: str = ""  # for fine-tuning, where that was not asked for

    @property
    def is_backbone(self) -> bool:
        """Whether it comes with its own preprocessing. A name in timm's registry is fine-tuned at the images' size."""
        library, _, name = (self.model or "").partition("/")
        return (
            self.frozen
            or library == "hf"
            or (library == "timm" and os.path.isfile(os.path.expanduser(f"{name}/config.json")))
        )


def choose_model(options: TrainOptions, native: Size) -> Choice:
    model, large = options.model, max(native) > SMALL_SIDE
    if options.size is not None:
        check_count(option("size"), options.size, LEAST_SIDE, MAX_SIZE)
    from_scratch = not model.startswith(("hf/", "timm/")) if model else not large
    needs = _needs_pixels(options)
    if options.freeze:
        if model and from_scratch:
            raise CalmixError(
                f"{option('freeze', True)} needs a pretrained model, hf/NAME or timm/NAME, and not "
                f"{option('model', model)}. Leave one of them out."
            )
        if needs:
            raise CalmixError(
                f"{needs} needs the pixels in training, and {option('freeze', True)} embeds each image once. "
                "Leave one of them out."
            )
        return Choice(model or _FROZEN, True)
    if from_scratch or options.freeze is False:
        return Choice(model or (_FINE_TUNED if large else None), False)
    if needs or options.augment:
        return Choice(model or _FINE_TUNED, False, f"because of {needs or option('augment', options.augment)}")
    if model and model.startswith("timm/"):
        return Choice(model, False, f"as timm's models are without {option('freeze', True)}")
    return Choice(model or _FROZEN, True)


def _needs_pixels(options: TrainOptions) -> str | None:
    asked = {
        option("augment", options.augment): options.augment not in (None, "none"),
        option("devices" if options.layout.devices > 1 else "nodes"): options.layout.size > 1,
        str(options.pixel_method): options.pixel_method is not None,
        "the work that was begun in format 1": options.format1,
    }
    return next((name for name in asked if asked[name]), None)
