"""Read the group columns of a log that comes in parts, and notice columns that could be groups.

A group may first appear in any part, so the groups are numbered only when all parts have been read.
As in an audit, rows with no value form the group "", and a column of many numbers is cut into
quintile *bands*.
"""

import numpy as np
import pyarrow.compute as pc

from calmix._data.rows import MAX_GROUPS
from calmix._io.predictions.conventions import is_prediction_column, recognise
from calmix._io.tables.cells import is_numeric, is_text
from calmix._io.tables.roles import band_group_column, read_group_numbers
from calmix._io.tables.table import Table
from calmix._utils.errors import CalmixError
from calmix._utils.growing_array import GrowingArray
from calmix._utils.messages import quote
from calmix._utils.text import Categorical, natural_sort_key

# An unused column is mentioned as a possible group if it has from 2 to this many values. With more,
# it is probably a quantity or an id. This is a rule of thumb.
_MAX_POSSIBLE_GROUP_VALUES = 50


class GroupReader:
    """One group column of the parts that have been read so far.

    Each part is kept both as texts and as numbers, for as long as either form remains possible.
    """

    def __init__(self, column: str, is_categorical: bool) -> None:
        self.column = column
        self._texts: list[Categorical] | None = []
        self._numbers = None if is_categorical else GrowingArray()

    def add(self, table: Table) -> None:
        """Read the next part."""
        levels: list[str] = []
        if table.codes(self.column).max() >= MAX_GROUPS:
            self._texts = None
        elif self._texts is not None:
            codes, levels = table.text(self.column, missing=[""])
            self._texts.append(Categorical(codes.astype(np.int16), levels))
        if self._numbers is not None:
            numbers = read_group_numbers(table, self.column, levels)
            if numbers is None:
                self._numbers = None
            else:
                self._numbers.append(numbers)
        if self._texts is None and self._numbers is None:
            raise self._too_many_groups()

    def finish(self) -> Categorical:
        """Return the group of every row."""
        if self._numbers is not None:
            bands = band_group_column(self.column, self._numbers.finish())
            if bands is not None:
                return bands
        if self._texts is None:
            raise self._too_many_groups()
        names = {level for part in self._texts for level in part.levels}
        if len(names) > MAX_GROUPS:
            raise self._too_many_groups()
        levels = [*sorted(names, key=natural_sort_key), ""]
        codes = []
        for part in self._texts:
            # An empty cell has the code -1, which selects the last entry.
            new_codes = np.array([levels.index(level) for level in (*part.levels, "")], np.uint8)
            codes.append(new_codes[part.codes])
        return Categorical(np.concatenate(codes), levels)

    def _too_many_groups(self) -> CalmixError:
        return CalmixError(
            f"The group column {quote(self.column)} has over {MAX_GROUPS} different values, which "
            "is the limit. Choose a column with fewer, or merge the rare ones."
        )


class PossibleGroups:
    """The unused columns that have few values in all the parts that have been read so far."""

    def __init__(self, table: Table, unused_columns: list[str]) -> None:
        self._values_by_column: dict[str, set[object]] = {}
        for name in unused_columns:
            cells = table.columns[name]
            is_output = is_prediction_column(name) or recognise(name) is not None
            if not is_output and name not in table.unread and (is_text(cells) or is_numeric(cells)):
                self._values_by_column[name] = set()

    def add(self, table: Table) -> None:
        """Count the next part's values, and forget the columns that now have too many."""
        for name, values in list(self._values_by_column.items()):
            distinct = pc.unique(table.arrow(name))
            values.update(distinct[: _MAX_POSSIBLE_GROUP_VALUES + 1].to_pylist())
            if len(values) > _MAX_POSSIBLE_GROUP_VALUES:
                del self._values_by_column[name]

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [name for name, values in self._values_by_column.items() if len(values) > 1]
