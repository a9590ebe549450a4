"""Finding the values that stand for "no id" in a column of ids, such as 0, -1 or "unknown".

The rows that have one belong to different people, so they must not form one cluster. But 0 can be a
real id, and a real customer can have very many rows. So a placeholder must be both on a fixed
list, and far commoner than any real id.
"""

import re

import numpy as np

from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote, quote_all
from calmix._utils.notes import warn
from calmix._utils.text import to_text

# Whole cells, in any letter case. Zeros and dashes cover 0, 000000, "-" and the nil UUID.
# Nines cover the codes for "missing" in surveys, such as -9 and 999.
_PLACEHOLDER = re.compile(
    r"[-0]+|-1|-9+|9{3,}|0\.0|-1\.0|unknown|unk|none|missing|undefined|nil|anonymous|anon|guest",
    re.IGNORECASE,
)
# The constants are rules of thumb.
# A placeholder has at least this many rows...
_MIN_ROWS = 10
# ...and over this many times the rows of the commonest real id.
_MIN_RATIO_TO_REAL_ID = 2


def find_placeholder_rows(table: Table, name: str, keys: Array, is_filled: Array) -> Array:
    """Return whether each row's id is a placeholder.

    Args:
        table: The table.
        name: The column of ids.
        keys: An integer for each row, which is equal where the ids are equal.
        is_filled: Whether each row's cell has a value.
    """
    distinct, counts = np.unique(keys[is_filled], return_counts=True)
    if counts.max(initial=0) < _MIN_ROWS:  # This spares most columns the sorting.
        return np.zeros(len(keys), bool)

    # Go through the ids from the commonest, and collect the listed ones until a real id comes.
    candidates = {}  # the number of rows, by key
    rows_of_real_id = 1
    for index in np.argsort(-counts):
        first_row = int(np.argmax(keys == distinct[index]))
        is_listed = _PLACEHOLDER.fullmatch(table.cell(name, first_row).strip())
        if not is_listed or counts[index] < _MIN_ROWS:
            rows_of_real_id = counts[index]
            break
        candidates[distinct[index]] = counts[index]

    placeholders = [
        key
        for key, n_rows in candidates.items()
        if n_rows > _MIN_RATIO_TO_REAL_ID * rows_of_real_id
    ]
    return np.isin(keys, np.array(placeholders, keys.dtype))


def warn_of_placeholders(table: Table, name: str, is_placeholder: Array) -> None:
    """Say which values were taken for placeholders, if any were."""
    if not is_placeholder.any():
        return
    cells = table.filled(name, np.flatnonzero(is_placeholder)).unique().to_pylist()
    warn(
        f"Column {quote(name)} is {quote_all(sorted(map(to_text, cells)))} in "
        f"{plural(int(is_placeholder.sum()), 'row')}. That is taken to mean an unknown id, so "
        "those rows count as unrelated. If they are related, give them an ordinary id."
    )
