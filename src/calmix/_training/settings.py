"""Parse the user's hyperparameters ("settings") for a variant of Mixup.

Python callers may pass a dict. The command line passes texts, which are parsed like this:

    ["alpha=0.4", "layers=layer1,layer2"]  ->  {"alpha": 0.4, "layers": ["layer1", "layer2"]}

The method itself is built later, from a `MethodSpec`. Building it loads torch, which is slow, and
malformed input should be refused before that.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from calmix._utils.errors import CalmixError
from calmix._utils.files import Json
from calmix._utils.messages import option, quote
from calmix._utils.options import KeyValueOptions

if TYPE_CHECKING:
    from calmix.mixing._method import Method


class MethodSpec(NamedTuple):
    """A mixing method as the user asked for it.

    Attributes:
        method: Its name, such as "mixup", or a `Method` object.
        settings: The hyperparameters to change, by name.
    """

    method: "str | Method"
    settings: Json


def parse_settings(settings: KeyValueOptions) -> Json:
    """Return the settings as a dict, from a dict or from texts of the form KEY=VALUE."""
    if isinstance(settings, Mapping):
        return {str(key): value for key, value in settings.items()}
    if isinstance(settings, str):
        settings = [settings]
    parsed = {}
    for setting in settings or ():
        key, equals, text = (part.strip() for part in str(setting).partition("="))
        if not equals:
            raise CalmixError(
                f"{option('settings')} takes KEY=VALUE, as in tau_max=0.5, not {quote(setting)}."
            )
        parsed[key] = _parse_value(key, text)
    return parsed


def _parse_value(key: str, text: str) -> int | float | str | list[str]:
    """Parse a list of layer names or a number, and leave any other text as it is."""
    names_layers = key.endswith("layers")  # "layers", or "mixer.layers" for a wrapped method
    if names_layers and text != "auto":
        return [name.strip() for name in text.split(",") if name.strip()]
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text
