"""The record of the options that a report was made with.

A report lists them so that its result can be reproduced. They are spelled as the user gave them:
`seed=1` from Python, and `--seed 1` from the command line.
"""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from calmix._utils.arguments import declared_options
from calmix._utils.messages import as_flag, option
from calmix._utils.text import to_text

# These options say where to write and what to print. They do not change a result.
_NOT_RECORDED = ("out", "overwrite", "storage", "verbose")

# In Python, an option without a command-line flag usually holds data. These hold settings.
_SETTINGS_WITHOUT_FLAG = ("classes", "competing", "thresholds")

# A longer list of values is data, such as each row's weight, and not a setting.
_MAX_LISTED_VALUES = 20

_SCALAR_TYPES = (str, int, float, os.PathLike, np.number, np.bool_)
_CONTAINER_TYPES = (list, tuple, Mapping)

# A pretrained model is given as one of these, followed by its public name or by a folder.
_MODEL_PREFIXES = ("hf/", "timm/")


def describe_options(options: Any) -> list[str]:
    """Spell each option that differs from its default, as the caller would write it.

    A report is passed on to other people, so a path is shortened to its file name, and an option
    that holds data or an object is only named.
    """
    spelled = []
    # `flag` describes the option on the command line, and is None if it exists only in Python.
    for parameter, _, flag in declared_options(type(options)):
        name = parameter.name
        # The positional arguments are the data, and not settings.
        is_input = parameter.kind is not parameter.KEYWORD_ONLY or (flag and flag.positional)
        value = getattr(options, name)
        if is_input or name in _NOT_RECORDED or _is_default(value, parameter.default):
            continue
        takes_path = flag is not None and flag.type is Path
        if takes_path and isinstance(value, str):
            value = PurePath(value)
        spelled += _spell(name, value, has_cli_flag=flag is not None)
    return spelled


def _is_default(value: object, default: object) -> bool:
    if value is default:
        return True
    if _is_empty(value):  # The options treat None and an empty list alike.
        return _is_empty(default)
    return isinstance(value, _SCALAR_TYPES) and bool(value == default)


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, _CONTAINER_TYPES) and not value)


def _called_from_command_line() -> bool:
    """Return whether the user ran the command line, as opposed to the Python API.

    `option` gives `--seed` during a command-line run, whereas `as_flag` always does.
    """
    return option("seed") == as_flag("seed", None)


def _spell(name: str, value: object, *, has_cli_flag: bool) -> list[str]:
    """Spell one option. On a command line, a list repeats the flag for each value."""
    if isinstance(value, _SCALAR_TYPES):
        return [option(name, _printable(value))]
    if _is_empty(value):
        # On a command line, these mean that the flag was left out.
        return [] if _called_from_command_line() else [f"{name}={value!r}"]

    holds_settings = has_cli_flag or name in _SETTINGS_WITHOUT_FLAG
    if holds_settings and isinstance(value, Mapping) and _are_few_scalars(list(value.values())):
        settings = {key: _printable(item) for key, item in value.items()}
        if _called_from_command_line():
            return [option(name, f"{key}={to_text(item)}") for key, item in settings.items()]
        return [f"{name}={settings!r}"]
    if holds_settings and isinstance(value, list | tuple) and _are_few_scalars(list(value)):
        items = [_printable(item) for item in value]
        if _called_from_command_line():
            return [option(name, item) for item in items]
        return [f"{name}={items!r}"]
    return [f"{option(name)}…"]  # The value is data or an object, so give only the name.


def _are_few_scalars(items: list[object]) -> bool:
    are_scalars = all(isinstance(item, _SCALAR_TYPES) for item in items)
    return are_scalars and len(items) <= _MAX_LISTED_VALUES


def _printable(value: object) -> object:
    """Convert a NumPy scalar to Python's type, and shorten a path to its file name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        return PurePath(value).name
    if isinstance(value, str):
        return without_folders(value)
    return value


def without_folders(text: str) -> str:
    """Shorten the path in a text of the form PATH, KEY=PATH, hf/PATH or timm/PATH."""
    for prefix in _MODEL_PREFIXES:
        if text.startswith(prefix) and _has_folders(text.removeprefix(prefix)):
            return prefix + PurePath(text).name
    key, equals, setting = text.partition("=")
    is_key_and_path = equals and PurePath(key).name == key and _has_folders(setting)
    if is_key_and_path:
        return f"{key}={PurePath(setting).name}"
    return PurePath(text).name if _has_folders(text) else text


def _has_folders(text: str) -> bool:
    """Say whether a text is a path with a folder in it.

    A slash is not enough: the class "N/A" and the public model "BAAI/bge-small-en" are not paths.
    So a relative path must start as only paths do, or in a folder that exists.
    """
    path = PurePath(text)
    if len(path.parts) < 2:
        return False
    return path.is_absolute() or text.startswith((".", "~")) or os.path.isdir(path.parts[0])
