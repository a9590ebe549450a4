"""Tell whether a variant of Mixup needs an image's pixels, or can work on its embedding.

The fast way to train on images is to embed each one once with a frozen pretrained model, and fit a
small network to the embeddings. Plain Mixup can then average the embeddings. Three kinds of method
cannot work that way, and require the image network to be fine-tuned instead:

- CutMix, which pastes a patch of one image into another.
- A method with a setting that names a layer inside the image network.
- A method that the user wrote, since nothing is known of what it needs.

This is decided before the data are read, so it inspects the user's request and builds no method.
"""

import sys
from collections.abc import Iterable, Iterator

from calmix._training.settings import MethodSpec

# The settings `layers` and `head` can name layers of the network. These values name none inside the
# image network: they are empty, leave the choice to calmix, or name the final layer.
_LAYER_SETTINGS = ("layers", "head")
_NO_INNER_LAYER: tuple[object, ...] = (None, (), [], "", "auto", "head", ["head"], ("head",))


def find_pixel_method(specs: Iterable[MethodSpec]) -> str | None:
    """Name the first method or setting that needs pixels, or return None if there is none.

    The name is a phrase for a message, such as "CutMix" or "the setting layers".
    """
    reasons = (reason for spec in specs for reason in _reasons_in_spec(spec))
    return next(reasons, None)


def _reasons_in_spec(spec: MethodSpec) -> Iterator[str]:
    """Yield the reasons to need pixels in a method, and then in the user's settings for it."""
    yield from _reasons_in_method(spec.method)
    for key, value in spec.settings.items():
        setting_name = key.rpartition(".")[2]  # "mixer.layers" gives "layers".
        yield from _reasons_in_setting(setting_name, value)


def _reasons_in_method(method: object) -> Iterator[str]:
    """Yield the reasons to need pixels in a method, which is a name or an object."""
    name = getattr(method, "name", method)
    if str(name).strip() == "cutmix":
        yield "CutMix"
    else:
        yield from _reasons_in_object(method)


def _reasons_in_setting(name: str, value: object) -> Iterator[str]:
    """Yield the reasons to need pixels in one setting of a method."""
    if name == "mixer":  # Some methods wrap another, which this setting holds.
        yield from _reasons_in_method(value)
    elif name in _LAYER_SETTINGS and value not in _NO_INNER_LAYER:
        yield f"the setting {name}"
    else:
        yield from _reasons_in_object(value)


def _reasons_in_object(value: object) -> Iterator[str]:
    """If `value` is a `Method` object, yield the reasons in its class and in its attributes."""
    # Importing `calmix.mixing` would load torch, so it is only looked up. If it has not been
    # imported yet, `value` cannot be one of its `Method` objects.
    mixing = sys.modules.get("calmix.mixing")
    if mixing is None or not isinstance(value, mixing.Method):
        return
    is_built_in = type(value).__module__.startswith("calmix.")
    if not is_built_in:
        yield f"the method {type(value).__name__}"
    for name, attribute in vars(value).items():
        yield from _reasons_in_setting(name, attribute)
