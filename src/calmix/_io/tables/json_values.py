"""Finding the values in the text of JSON records, and choosing an Arrow type that holds them.

The module `json_lines` uses this to tell Arrow's parser the type of each column. A *member* is a
key with its value, such as `"age": 42`. Values are classified by their spelling, without being
parsed, so that 1 and 1.0 stay distinct and a long integer is never rounded.
"""

import json
import re
from enum import Enum, auto
from functools import cache, lru_cache

import pyarrow as pa

from calmix._io.tables.cells import TEXT
from calmix._io.tables.formats import MAX_COLUMNS

# Above this value, a float cannot hold every integer.
MAX_EXACT_FLOAT = 2**53
_MAX_INT64 = 2**63 - 1
# Regular expressions cannot count brackets, so the depth of a nested value needs a bound.
_MAX_DEPTH = 40

_STRING = r'"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"'
_INTEGER = re.compile(r"-?\d{1,19}")
# An integer of up to 15 digits is exact as a float too.
_SHORT_INTEGER = r"-?\d{1,15}"
_FLOAT = re.compile(r"-?\d+(?:\.\d+(?:[eE][+-]?\d+)?|[eE][+-]?\d+)")
_INTEGER_LIST = re.compile(rf"\[\s*(?:{_SHORT_INTEGER}\s*(?:,\s*{_SHORT_INTEGER}\s*)*)?\]")
_NUMBER = rf"(?:{_FLOAT.pattern}|{_SHORT_INTEGER})"
_NUMBER_LIST = re.compile(rf"\[\s*{_NUMBER}\s*(?:,\s*{_NUMBER}\s*)*\]")


class Kind(Enum):
    """The kinds of value other than null. OTHER covers objects, mixed lists and the like."""

    STRING = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    LONG_INTEGER = auto()  # int64 holds it exactly, and a float does not.
    FLOAT = auto()
    NAN = auto()
    INTEGER_LIST = auto()
    NUMBER_LIST = auto()
    OTHER = auto()


# A column has the first of these types that holds all its kinds of value, and otherwise is text.
_TYPES: list[tuple[pa.DataType, set[Kind]]] = [
    (pa.null(), set()),
    (pa.bool_(), {Kind.BOOLEAN}),
    (pa.int64(), {Kind.INTEGER, Kind.LONG_INTEGER}),
    (pa.float64(), {Kind.INTEGER, Kind.FLOAT, Kind.NAN}),
    (pa.list_(pa.int64()), {Kind.INTEGER_LIST}),
    (pa.list_(pa.float64()), {Kind.INTEGER_LIST, Kind.NUMBER_LIST}),
]


@cache
def member_pattern() -> re.Pattern[str]:
    """Compile a pattern whose two groups are a member's quoted key and its value.

    A nested value is matched whole, so a search finds only the members of the records themselves.
    """
    # `other` matches what stands between strings and brackets. `nested` starts as a list or an
    # object with no inner brackets, and each turn of the loop allows one more level inside it.
    other = r'[^"\[\]{}\r\n]*'
    nested = rf"[\[{{]{other}(?:{_STRING}{other})*[\]}}]"
    for _ in range(_MAX_DEPTH - 1):
        nested = rf"[\[{{]{other}(?:(?:{_STRING}|{nested}){other})*[\]}}]"
    value = rf"[\w.+-]+|{_STRING}|{nested}"  # The first branch is for 42, true, null and the like.
    # A member follows the record's opening brace, or a comma.
    return re.compile(rf"[{{,][ \t]*({_STRING})[ \t]*:[ \t]*({value})")


@lru_cache(MAX_COLUMNS)
def decode_key(quoted: str) -> str:
    """Undo the escapes in a key. If they are invalid, Arrow will report the line."""
    try:
        return str(json.loads(quoted))
    except ValueError:
        return quoted


def kind_of(value: str) -> Kind:
    """Classify a value by its spelling."""
    if value[0] == '"':
        return Kind.STRING
    if _FLOAT.fullmatch(value):
        return Kind.FLOAT
    if _INTEGER.fullmatch(value) and abs(int(value)) <= _MAX_INT64:
        return Kind.INTEGER if abs(int(value)) <= MAX_EXACT_FLOAT else Kind.LONG_INTEGER
    if value == "NaN":
        return Kind.NAN
    if value in ("true", "false"):
        return Kind.BOOLEAN
    if _INTEGER_LIST.fullmatch(value):
        return Kind.INTEGER_LIST
    if _NUMBER_LIST.fullmatch(value):
        return Kind.NUMBER_LIST
    return Kind.OTHER


def type_that_holds(kinds: set[Kind]) -> pa.DataType:
    """Return the narrowest type for a column that has these kinds of value."""
    for data_type, held_kinds in _TYPES:
        if kinds <= held_kinds:
            return data_type
    return TEXT
