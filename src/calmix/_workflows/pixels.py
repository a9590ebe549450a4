"""Whether a call's methods need images' pixels, which decides how the data is read and split."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def pixel_method(methods: Iterable[tuple[Any, Any]]) -> str | None:
    """The first thing, among these methods with their settings, that was written for a network on pixels.

    It builds no method, since bad input should be refused before torch loads.
    """
    for method, settings in methods:
        texts = [settings] if isinstance(settings, str) else settings or ()
        pairs = settings.items() if isinstance(settings, Mapping) else (str(text).partition("=")[::2] for text in texts)
        for key, value in [("mixer", method), *pairs]:
            if found := next(_find(str(key).strip().rpartition(".")[2], value), None):
                return found
    return None


def _find(key: str, value: Any) -> Iterator[str]:
    if key == "mixer" and str(getattr(value, "name", value)).strip() == "cutmix":
        yield "CutMix"
    elif key in ("layers", "head") and value not in (None, "auto", "head", (), [], ""):
        yield f"the setting {key}"
    elif (mixing := sys.modules.get("calmix.mixing")) and isinstance(value, mixing.Method):
        if not type(value).__module__.startswith("calmix."):
            yield f"the method {type(value).__name__}"
        for name, setting in vars(value).items():
            yield from _find(name, setting)
