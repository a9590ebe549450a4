"""The kinds of drift: ways in which a column of new rows can differ from that of earlier rows.

Each class is one finding. Its `kind` is its name in JSON, where a shift of numbers and a shift of
categories are both "shifted". Its `size` is the fraction of the rows affected, and ranks findings.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, TypeAlias


class Reference(Enum):
    """The earlier rows with which new rows are compared."""

    TRAINING = auto()  # The features that a model was trained on.
    CALIBRATION = auto()  # The scores that a calibrator was fitted on.
    CALIBRATION_FEATURES = auto()  # The features that its multicalibration was fitted on.
    EARLIEST = auto()  # The scores at the start of a monitored log.


@dataclass(frozen=True, kw_only=True)
class _AffectedRows:
    """A difference that `count` of `n_rows` new rows show."""

    column: str
    count: int
    n_rows: int

    @property
    def size(self) -> float:
        """The fraction of the rows that show the difference."""
        return self.count / self.n_rows


@dataclass(frozen=True, kw_only=True)
class OutOfRange(_AffectedRows):
    """Numbers outside the earlier range. Dates are seconds since 1970.

    Attributes:
        low: The smallest earlier value.
        high: The largest earlier value.
        farthest: The new value that lies farthest outside that range.
    """

    kind: ClassVar[str] = "out_of_range"
    low: float
    high: float
    farthest: float
    reference: Reference
    is_date: bool


@dataclass(frozen=True, kw_only=True)
class NewLevels(_AffectedRows):
    """Levels of a category that the model does not know.

    Attributes:
        expected_fraction: The fraction of rows that would have such a level without any drift. It
            is above 0 if some earlier levels were too rare to be saved.
    """

    kind: ClassVar[str] = "new_levels"
    expected_fraction: float
    reference: Reference


@dataclass(frozen=True, kw_only=True)
class NewlyMissing(_AffectedRows):
    """More missing values than before, when `earlier_fraction` of the rows were missing."""

    kind: ClassVar[str] = "newly_missing"
    earlier_fraction: float


@dataclass(frozen=True, kw_only=True)
class ShiftedNumbers:
    """A distribution of numbers that has moved, or changed its shape.

    Attributes:
        threshold: The value at which the two distribution functions differ most.
        fraction_above: The fraction of the new values that exceed `threshold`.
        earlier_fraction_above: The fraction of the earlier values that did.
        highest: The largest value, new or earlier.
        median: The median of the new values.
        earlier_median: The median of the earlier values.
        has_median_moved: Whether the two medians clearly differ.
        is_one_way: Whether all signs point the same way. They do not if, for example, the values
            have spread out, with more of them at both ends.
    """

    kind: ClassVar[str] = "shifted"
    column: str
    threshold: float
    fraction_above: float
    earlier_fraction_above: float
    highest: float
    median: float
    earlier_median: float
    has_median_moved: bool
    is_one_way: bool
    reference: Reference
    is_date: bool

    @property
    def size(self) -> float:
        """The fraction of the rows that have moved past `threshold`."""
        return abs(self.fraction_above - self.earlier_fraction_above)


@dataclass(frozen=True, kw_only=True)
class ShiftedLevel:
    """A category whose levels have other frequencies. `level` is the one that changed most."""

    kind: ClassVar[str] = "shifted"
    column: str
    level: str
    fraction: float
    earlier_fraction: float

    @property
    def size(self) -> float:
        """The fraction of the rows that the level has gained or lost."""
        return abs(self.fraction - self.earlier_fraction)


Difference: TypeAlias = OutOfRange | NewLevels | NewlyMissing | ShiftedNumbers | ShiftedLevel


def largest_first(differences: list[Difference]) -> list[Difference]:
    """Sort differences by the fraction of the rows that they affect."""
    return sorted(differences, key=lambda difference: -difference.size)
