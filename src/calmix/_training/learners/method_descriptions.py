"""Describing mixup or one of its variants (a `Method`) for saved files and reports.

For `SKMixup(tau_max=0.1)`:

- `describe_method` returns a config for saved files: {"name": "sk", "tau_max": 0.1, ...}.
- `method_title` returns "sk (tau_max=0.1)", which leaves out the default settings.
- `summarise_method` returns both, for the report.

A wrapper such as RegMixup holds another method in its setting `mixer`, whose config is nested.
"""

import numpy as np

from calmix._training.summary import MethodSummary
from calmix._utils.files import Json
from calmix.mixing import Method, NoMixup
from calmix.mixing._names import METHODS


def summarise_method(method: Method) -> MethodSummary:
    """Return a method's title and settings, and whether it mixes at all, for the report."""
    settings = describe_method(method)
    return MethodSummary(method_title(settings), settings, mixes=type(method) is not NoMixup)


def describe_method(method: Method) -> Json:
    """Return `method.to_dict()` as strict JSON.

    A user's own class also gets its name under "class", and its public attributes.
    """
    config = method.to_dict()
    if not is_built_in(method):
        public = {key: value for key, value in vars(method).items() if not key.startswith("_")}
        config = public | config | {"class": type(method).__qualname__}
    if "mixer" in config:
        config["mixer"] = getattr(method, "mixer", config["mixer"])
    return {key: _as_json(value) for key, value in config.items()}


def _as_json(value: object) -> object:
    """Convert a setting for JSON. What JSON cannot hold is replaced by the name of its type."""
    if isinstance(value, Method):
        return describe_method(value)
    if isinstance(value, np.generic):
        return _as_json(value.item())
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    return f"<{type(value).__name__}>"


def method_title(method: Method | Json) -> str:
    """Return a method's name and the settings that are not defaults: "sk (tau_max=0.1)"."""
    config = describe_method(method) if isinstance(method, Method) else method
    changed = _changed_settings(config)
    if not changed:
        return _name_of(config)
    return f"{_name_of(config)} ({', '.join(changed)})"


def _name_of(config: Json) -> str:
    return str(config.get("class", config["name"]))


def _changed_settings(config: Json, prefix: str = "") -> list[str]:
    """List the settings that differ from their defaults, each as KEY=VALUE."""
    # Only a user's own method has "class". Its defaults are unknown, so every setting is listed.
    defaults = {} if "class" in config else METHODS[config["name"]]().to_dict()
    changed = []
    for key, value in config.items():
        if key in ("name", "class") or (key in defaults and value == defaults[key]):
            continue
        if isinstance(value, dict):  # a wrapper's mixer
            changed.append(f"{prefix}{key}={_name_of(value)}")
            changed += _changed_settings(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            changed.append(f"{prefix}{key}={','.join(map(str, value))}")
        else:
            changed.append(f"{prefix}{key}={value}")
    return changed


def is_built_in(method: Method) -> bool:
    """Return whether the method is one of calmix's own, and not a user's class."""
    return type(method) in METHODS.values()
