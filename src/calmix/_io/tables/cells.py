"""How a `Table` stores a column, as an Arrow chunked array, and the basic operations on one.

`to_column` converts whatever the user passed. A column keeps the type that its source gave it if
that is a number, a date or a nested value. Any other column is text, of Arrow's type
`large_string`. Every column of a CSV file is text.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._utils.arrays import Array
from calmix._utils.text import to_text

TEXT = pa.large_string()

_STRING_TYPES = (pa.string(), TEXT, pa.string_view())
_FLOAT_TYPES = (pa.float64(), pa.float32())
# A character that occurs in a column at all usually does so in its first rows.
_FIRST_ROWS = 99

_PlainValue = str | int | float | None
# The number of one-cell columns that are cached, for a server that predicts one record at a time.
_CACHED_CELLS = 4096


def is_text(cells: pa.ChunkedArray) -> bool:
    """Return whether a column from `to_column` is text."""
    return bool(cells.type == TEXT)


def is_string_type(data_type: pa.DataType) -> bool:
    """Return whether this is any of Arrow's string types, which `to_column` makes `TEXT`."""
    return data_type in _STRING_TYPES


def is_numeric(cells: pa.ChunkedArray) -> bool:
    """Return whether a column is stored as integers or floats. Text such as "1.5" is not."""
    data_type = cells.type
    return data_type in _FLOAT_TYPES or pa.types.is_integer(data_type)


def is_date(cells: pa.ChunkedArray) -> bool:
    """Return whether a column is stored as dates, with or without a time of day."""
    return is_date_type(cells.type)


def is_date_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def to_column(values: Any) -> pa.ChunkedArray:
    """Convert a list, a NumPy array, a pandas array or an Arrow array to a column."""
    if isinstance(values, list) and len(values) == 1 and isinstance(values[0], _PlainValue):
        [value] = values
        is_nan = value != value  # NaN equals nothing, so it would never be found in the cache.
        return _single_cell_column(None if is_nan else value)
    return _convert(values)


@lru_cache(_CACHED_CELLS, typed=True)
def _single_cell_column(value: _PlainValue) -> pa.ChunkedArray:
    """Return a column of one cell. Columns are immutable, so records can share them.

    When records are predicted one at a time, most values have occurred before. Converting them
    again would take about as long as running the model.
    """
    return _convert([value])


def _convert(values: Any) -> pa.ChunkedArray:
    """Convert the values to Arrow, and then to text unless a column can keep their type."""
    cells = values if isinstance(values, pa.ChunkedArray) else _to_arrow(values)
    if is_text(cells) or is_numeric(cells) or is_date(cells) or pa.types.is_nested(cells.type):
        return cells
    return as_text(cells)


def _to_arrow(values: Any) -> pa.ChunkedArray:
    # Naming the type saves Arrow from inferring and casting it, which is slow for a single record.
    starts_with_text = isinstance(values, list) and values and isinstance(values[0], str)
    try:
        cells = pa.array(values, TEXT if starts_with_text else None, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # No one type holds all the values.
        cells = pa.array(map(to_text, values), TEXT)
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells as they would stand in a CSV file."""
    data_type = cells.type
    if pa.types.is_dictionary(data_type) and is_string_type(data_type.value_type):
        # Arrow cannot decode a dictionary of string views, which is what polars has.
        chunks = [chunk.dictionary.cast(TEXT).take(chunk.indices) for chunk in cells.chunks]
        return pa.chunked_array(chunks, TEXT)
    if is_string_type(data_type):
        return cells.cast(TEXT)
    try:
        return pa.chunked_array([pa.array(map(to_text, cells.to_pylist()), TEXT)])
    except OverflowError:  # Python's dates end with the year 9999, and Arrow's do not.
        return cells.cast(TEXT)


def without_missing(cells: pa.ChunkedArray, markers: Collection[str]) -> pa.ChunkedArray:
    """Return the trimmed texts, with null in place of each of the `markers`, such as "NA"."""
    trimmed = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(trimmed, pa.array(list(markers), trimmed.type))
    return pc.if_else(is_missing, None, trimmed)


def mean_length(cells: pa.ChunkedArray) -> float:
    """Return the mean number of characters in the texts that are not null."""
    return float(pc.mean(pc.utf8_length(cells)).as_py() or 0)


def matches(cells: pa.ChunkedArray, pattern: str) -> Array:
    """Return whether each text contains a match of the regular expression. A null does not."""
    return np.array(pc.match_substring_regex(cells, pattern).fill_null(False))


def any_matches(cells: pa.ChunkedArray, pattern: str) -> bool:
    """Return whether any text contains a match of the regular expression."""
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def any_contains(cells: pa.ChunkedArray, character: str) -> bool:
    """Return whether any text contains the character."""
    for chunk in cells.chunks:
        # Searching the buffer is many times faster than searching each cell. A hit there must be
        # confirmed, because the buffer may still hold the bytes of a cell that is now null.
        if character.encode() not in text_bytes(chunk):
            continue
        for part in (chunk[:_FIRST_ROWS], chunk):
            if pc.any(pc.match_substring(part, character)).as_py():
                return True
    return False


def text_bytes(chunk: pa.LargeStringArray) -> bytes:
    """Return the UTF-8 bytes of all the texts in a chunk, end to end."""
    if not len(chunk):
        return b""
    _, offset_buffer, data = chunk.buffers()
    # Text i lies between offsets i and i + 1. A sliced chunk shares the buffers of the whole array,
    # and `chunk.offset` is its first row there.
    offsets = np.frombuffer(offset_buffer, np.int64)
    start = offsets[chunk.offset]
    stop = offsets[chunk.offset + len(chunk)]
    return data[start:stop].to_pybytes() if stop > start else b""
