"""Hashing the cells of a table, so that equal rows can be found.

Duplicate rows must stay on one side of a split, or the test results are too optimistic. The search
for them works on any kind of input, and so takes each column as an array of 64-bit hashes.

A number hashes alike however it is written, so "1.0" equals "1". Columns that give each row a value
of its own, such as ids, are ignored, because a duplicate often gets a new id.

A resumed run also uses these hashes to check that its data are unchanged, so they must stay the
same from one release to the next.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calmix._data.dataset import RowSelection
from calmix._io.tables.table import Table
from calmix._training.inputs.tables.features import FeatureColumns, feature_columns_of
from calmix._utils.arrays import Array


@dataclass(frozen=True)
class RowHasher:
    """A hasher of rows that treats each column alike in the training table and any test table.

    Attributes:
        columns: The training table's feature columns, whose types decide how they are hashed.
        shared_names: The feature columns that all the tables have, in sorted order.
    """

    columns: FeatureColumns
    shared_names: list[str]

    @cached_property
    def is_text_by_column(self) -> dict[str, bool]:
        """Map each compared column to True if it is compared as text, or False if by value."""
        columns = self.columns
        # `code_columns` hold numbers that are used as labels, such as postcodes.
        always_text = {*columns.text_names, *columns.categorical, *columns.code_columns}
        is_text = {}
        for name in self.shared_names:
            is_id = name not in columns.text_names and columns.column_types[name].identifies_rows
            if not is_id:
                is_text[name] = name in always_text or not columns.table.has_digits(name)
        return is_text

    def hash_columns(self, selection: RowSelection, loose_text: bool = False) -> Iterator[Array]:
        """Yield the hashes of the rows' cells, one column at a time.

        Args:
            selection: Some rows of one table.
            loose_text: Whether to ignore case, spaces and punctuation in the free-text columns.
        """
        for name in self.is_text_by_column:
            yield self.hash_column(selection, name, loose_text)

    def hash_column(self, selection: RowSelection, name: str, loose_text: bool) -> Array:
        """Return a 64-bit hash of each of these rows' cells in one column."""
        table = feature_columns_of(selection).table
        column = table.resolve(name)  # the name as this table spells it
        if self.is_text_by_column[name]:
            is_free_text = name in self.columns.text_names
            hashes = _hash_texts(table, column, loosely=loose_text and is_free_text)
        else:
            hashes = _hash_numbers_and_text(table, column)
        return hashes[selection.indices]


def _hash_texts(table: Table, column: str, loosely: bool = False) -> Array:
    """Hash each cell as it is written or, `loosely`, without case, spaces and punctuation."""
    from pandas.util import hash_array  # pandas is slow to import.

    text_of_row, distinct_texts = table.text(column)
    if loosely:
        distinct_texts = [re.sub(r"[\W_]+", "", text.casefold()) or text for text in distinct_texts]
    # A missing cell has the index -1, which selects the empty text at the end.
    return hash_array(np.array([*distinct_texts, ""], dtype=object))[text_of_row]


def _hash_numbers_and_text(table: Table, column: str) -> Array:
    """Hash each number by its value, and any other cell as it is written."""
    from pandas.util import hash_array

    values, is_text_cell = table.parse(column)
    # The hash depends on the bits. NaN has many bit patterns, so it is replaced by infinity. Zero
    # has two, and adding 0.0 turns -0.0 into 0.0.
    hashes = hash_array(np.where(np.isnan(values), np.inf, values + 0.0))
    if is_text_cell.any():
        hashes[is_text_cell] = _hash_texts(table, column)[is_text_cell]
    return hashes
