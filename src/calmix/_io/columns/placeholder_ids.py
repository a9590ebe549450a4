"""Finding the values that stand for "no id" in a column of ids, such as 0, -1 or "unknown".

The rows that have one belong to different people, so they must not form one cluster. But 0 can be a
real id, and a real customer can have very many rows. So a placeholder needs both signs: it is on a
fixed list, and it is far commoner than any real id.
"""

import re

import numpy as np

from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote, quote_all
from calmix._utils.notes import warn
from calmix._utils.text import to_text

# Whole cells, in any letter case. "[-0]+" covers 0, 000000, a dash and the nil UUID.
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
    is_common = counts >= _MIN_ROWS
    largest_real_count = counts[~is_common].max(initial=1)
    common_keys = distinct[is_common]
    common_counts = counts[is_common]

    count_by_key = {}
    for index in np.argsort(-common_counts):  # from the commonest, down to the first real id
        row = int(np.argmax(keys == common_keys[index]))
        if not _PLACEHOLDER.fullmatch(table.cell(name, row).strip()):
            largest_real_count = common_counts[index]
            break
        count_by_key[common_keys[index]] = common_counts[index]
    min_count = _MIN_RATIO_TO_REAL_ID * largest_real_count
    placeholders = [key for key, count in count_by_key.items() if count > min_count]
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
