"""The types and flags from which each layer declares its options.

Options come in small groups, each a frozen dataclass. A command's options class lists the groups
that it offers as its bases, and has no other fields.
"""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from calmix._utils.arguments import Flag, declared_options

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]  # one name, or several
KeyValueOptions: TypeAlias = (
    Mapping[str, Any] | Sequence[str] | None
)  # a dict, or texts "KEY=VALUE"

COLUMN_FLAG = Flag(str, "COL")
COLUMNS_FLAG = Flag(list[str], "COL")
COMMA_LIST_FLAG = Flag(str, "A,B")
NAME_FLAG = Flag(str, "NAME")
COUNT_FLAG = Flag(int, "N")
FRACTION_FLAG = Flag(float, "P")
SWITCH_FLAG = Flag(bool)
KEY_VALUE_FLAG = Flag(list[str], "KEY=VALUE")
PATH_ARGUMENT = Flag(Path, required=True, positional=True)
FOLDER_FLAG = Flag(Path, "DIR", required=True)


def as_strings(value: Any) -> tuple[str, ...]:
    """Convert the value of a repeatable option to a tuple. It may be None or a single name."""
    if value is None:
        return ()
    if isinstance(value, str | int | float):
        return (str(value),)
    return tuple(map(str, value))


@functools.cache
def options_of_names(options_class: type) -> tuple[str, ...]:
    """List the options of a class that are declared with the type `Names`."""
    parameters = [option.parameter for option in declared_options(options_class)]
    return tuple(
        parameter.name for parameter in parameters if parameter.annotation in (Names, Names | None)
    )
