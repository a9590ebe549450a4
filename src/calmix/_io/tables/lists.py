"""Reading a column that has a list of numbers in each row, such as each class's probability.

`Table.lists` calls this module. The cells may be Arrow lists, as in Parquet, or Spark's dense
vectors, or either of those written out as text, such as "[0.2, 0.8]".
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.numbers import plain_numbers
from calmix._utils.arrays import Array, RowError
from calmix._utils.messages import quote

# [0.2, 0.8], [0.2 0.8], DenseVector([0.2, 0.8]) or {'type': 1, ..., 'values': [0.2, 0.8]}.
_LIST_AS_TEXT = (
    r"^\s*(?:\{'type': 1,.*'values': |DenseVector\()?\[(?P<numbers>[-+.,\d\seEinf]+)\][})]?\s*$"
)
# The field `type` of a Spark vector. A sparse vector has 0.
_SPARK_DENSE = 1


def as_matrix(cells: pa.ChunkedArray, name: str) -> Array | None:
    """Return the lists as a matrix of shape (n, K), or None if the first cell is not a list.

    There are n rows, each with K numbers. `name` is the column's name, for an error.
    """
    lists = _as_lists(cells)
    if lists is None:
        return None
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    has_other_length = lengths != lengths[0]
    values = plain_numbers(pc.list_flatten(lists))
    if has_other_length.any() or values is None:  # `values` is None if an item is not a number.
        row = int(has_other_length.argmax())  # This is 0 if all lengths agree.
        raise RowError(
            f"Column {quote(name)} has {quote(cells[row])}",
            row,
            "Give every row a list with a number for each class.",
        )
    return values.reshape(len(lengths), -1)


def _as_lists(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Convert the cells to Arrow lists, with null for any that is unlike the first."""
    first = cells[0].as_py()
    if isinstance(first, str) and re.match(_LIST_AS_TEXT, first):
        # The text "[0.2, 0.8]" becomes the list ["0.2", "0.8"].
        numbers = pc.struct_field(pc.extract_regex(cells, _LIST_AS_TEXT), "numbers")
        numbers = pc.utf8_trim_whitespace(pc.replace_substring(numbers, ",", " "))
        return pc.utf8_split_whitespace(numbers)
    if _is_dense_vector(first):
        is_dense = pc.equal(pc.struct_field(cells, "type"), _SPARK_DENSE)
        return pc.if_else(is_dense, pc.struct_field(cells, "values"), None)
    if isinstance(first, list) and first and isinstance(first[0], int | float):
        return cells
    return None


def _is_dense_vector(cell: object) -> bool:
    return (
        isinstance(cell, dict)
        and cell.get("type") == _SPARK_DENSE
        and isinstance(cell.get("values"), list)
    )
