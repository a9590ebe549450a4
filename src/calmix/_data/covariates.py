"""The kinds of column, and the features of the rows that a model has scored.

A segment is a set of rows that conditions on these features define, such as "age over 60". An audit
searches for miscalibrated segments, and multicalibration corrects the predictions within them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from calmix._utils.arrays import Array

# The length of a day in seconds, which is the unit of dates.
SECONDS_PER_DAY = 86_400.0
# The fewest rows in a segment. Multicalibration also ignores any category level with fewer rows.
MIN_SEGMENT_ROWS = 25


class ColumnKind(StrEnum):
    """The kind of value that a column holds. Saved runs contain these values."""

    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    TEXT = "text"  # Words that differ in every row: free text, names or ids.
    ID = "id"  # Whole numbers that differ in every row, under a name such as customer_id.
    ROW_NUMBER = "row number"  # Consecutive whole numbers in any order, under any other name.


class Covariate(NamedTuple):
    """One feature's value in each row.

    Attributes:
        kind: NUMBER, DATE or CATEGORY.
        values: Numbers, or seconds since 1970, with NaN where they are missing. For a category,
            positions in `levels`, with -1 for a value that is not among them.
        levels: A category's levels, of which "" stands for a missing value.
        style: The format of the numbers or dates, if later files must be read in the same way.
    """

    kind: ColumnKind
    values: Array
    levels: Sequence[str] = ()
    style: str | None = None


@dataclass(frozen=True)
class Covariates:
    """The features of some rows. Indexing selects rows.

    Attributes:
        columns: The usable features, by name.
        passed_over: For each feature that cannot be used, the reason.
    """

    columns: Mapping[str, Covariate]
    passed_over: Mapping[str, str] = field(default_factory=dict)

    def without(self, names: Collection[str], reason: str) -> "Covariates":
        """Return these features with some passed over, for the reason given."""
        kept = {name: column for name, column in self.columns.items() if name not in names}
        return Covariates(kept, {**self.passed_over, **dict.fromkeys(names, reason)})

    def __getitem__(self, index: Array | slice) -> "Covariates":
        columns = {
            name: covariate._replace(values=covariate.values[index])
            for name, covariate in self.columns.items()
        }
        return replace(self, columns=columns)
