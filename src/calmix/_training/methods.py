"""From `--method` and `--set` to a method, and back."""

from collections.abc import Sequence
from typing import Any

from calmix._errors import CalmixError, check_choice, quote
from calmix.mixing import Method, from_dict
from calmix.mixing._names import METHODS
from calmix.mixing._spaces import DistanceMixer

AUTO = "auto"


def named(name: str, settings: Sequence[str], task: str) -> Method | None:
    """None for "auto"."""
    check_choice("method", name, [AUTO, *METHODS])
    if name != AUTO:
        return _chosen(name, settings, task)
    if settings:
        raise CalmixError(f"--method auto chooses its own settings. To use --set {quote(settings[0])}, name a method.")
    return None


def _chosen(name: str, settings: Sequence[str], task: str) -> Method:
    """`mixer=sk` names a wrapper's mixer, and `mixer.tau_max=2` is one of that mixer's settings."""
    own: dict[str, Any] = {"name": name}
    inner: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        key = key.replace("-", "_")
        if not equals or key == "name":
            raise CalmixError(f"--set takes KEY=VALUE, as in --set tau_max=0.5, not {quote(setting)}.")
        if key == "mixer" or key.startswith("mixer."):
            inner[key.partition(".")[2] or "name"] = _value(key, text)
        else:
            own[key] = _value(key, text)
    if inner:
        default = METHODS[name]().to_dict().get("mixer", {})
        own["mixer"] = inner if "name" in inner else default | inner
    for described in (own, own.get("mixer", {})):
        measures = issubclass(METHODS.get(str(described.get("name")), Method), DistanceMixer)
        if measures and task == "regression" and "head" not in described:
            described.setdefault("space", "label")
    return from_dict(own)


def _value(key: str, text: str) -> Any:
    if key == "layers" and text != "auto":
        return [name.strip() for name in text.split(",") if name.strip()]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def title(method: Method) -> str:
    """The method as its command-line options would give it, without the settings that are at their defaults."""

    def changed(settings: dict[str, Any], default: dict[str, Any], prefix: str) -> list[str]:
        words = []
        for key, value in settings.items():
            if isinstance(value, dict) and value != default[key]:
                words += [f"{key}={value['name']}", *changed(value, METHODS[value["name"]]().to_dict(), f"{key}.")]
            elif value != default[key]:
                words.append(f"{prefix}{key}={','.join(value) if isinstance(value, list) else value}")
        return words

    words = changed(method.to_dict(), type(method)().to_dict(), "")
    return method.name + (f" ({', '.join(words)})" if words else "")
