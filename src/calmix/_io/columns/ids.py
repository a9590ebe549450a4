"""The rules that tell ids and codes from quantities, when all of them are written as numbers.

A *code* is a number that serves as a category's name, such as a postcode. An *id* has a different
value in every row. The values alone cannot show that 90210 is a postcode, so the last word of the
column's name decides. These rules take plain arrays, so that callers need not import pyarrow.
"""

import re

import numpy as np

from calmix._data.covariates import ColumnKind
from calmix._utils.arrays import Array

# Last words that name a row's own id, if no value repeats. A price_index that repeats is a number.
_ROW_ID_WORDS = frozenset({"id", "idx", "index", "row"})
# Last words that name a code, whatever the values are: the diagnosis code 250.01 has a fraction.
_CODE_WORDS = frozenset({"id", "code", "postcode", "zip", "zipcode"})
# Last words that name a code if the values are whole numbers.
_PLACE_WORDS = frozenset({"branch", "center", "centre", "hospital", "region", "site", "store"})
# After a preposition, a place word does not name a code: time_in_hospital is a quantity.
_PREPOSITIONS = frozenset({"at", "by", "for", "from", "in", "per", "to"})

# Words end at punctuation, at spaces, and before the last two letters of a name like customerID.
_WORD_BREAK = re.compile(r"[\W_]|(?<=[a-z])(?=I[dD]$)")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD_BREAK.split(name.rstrip("_"))]


def _last_word(name: str) -> str:
    return _words(name)[-1]


def name_suggests_row_id(name: str) -> bool:
    """Return whether a column's name is one that people or pandas give to the rows' ids."""
    # pandas calls a saved index "Unnamed: 0" in CSV, and "__index_level_0__" in Parquet.
    is_saved_index = name.lower() == "unnamed: 0" or name.startswith("__index")
    return is_saved_index or _last_word(name) in _ROW_ID_WORDS


def name_suggests_code(name: str) -> bool:
    """Return whether a column's name alone says that it holds codes."""
    return _last_word(name) in _CODE_WORDS


def are_codes(name: str, values: Array) -> bool:
    """Return whether a column's numbers are codes. NaN stands for a missing value."""
    *earlier_words, last_word = _words(name)
    if last_word in _PLACE_WORDS and _PREPOSITIONS.isdisjoint(earlier_words):
        return _are_whole(values[~np.isnan(values)])
    return name_suggests_code(name)


def classify_numbers(name: str, values: Array, table_rows: int) -> ColumnKind:
    """Return whether a column's numbers are ids, row numbers or quantities.

    Distinct whole numbers are an ID if the name suggests one, and a ROW_NUMBER if they span less
    than the table's length. Anything else is a NUMBER.

    Args:
        name: The column's name.
        values: Its numbers in some or all of the rows. With a NaN among them, the result is NUMBER.
        table_rows: The length of the whole table. Row numbers span a smaller range than this.
    """
    if not _are_whole(values):
        return ColumnKind.NUMBER
    if name_suggests_row_id(name):
        kind = ColumnKind.ID
    elif np.ptp(values) < table_rows:
        kind = ColumnKind.ROW_NUMBER
    else:
        return ColumnKind.NUMBER
    return kind if len(np.unique(values)) == len(values) else ColumnKind.NUMBER


def _are_whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all())
