"""The subsets of the rows in which an audit can locate a calibration error.

A model can be calibrated overall, and still be wrong in some of its rows. A `Place` describes such
rows, so that a report can name them. It is all the rows, a range within a group, or one of these:

- A range of the predictions: "where the predicted risk is 0.6 to 0.8".
- A group, which is one value of a column that the user names: "in hospital B".
- A segment, which the audit discovers among the features: "where age is at least 70".
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias


class Axis(Enum):
    """The predicted value by which rows are sorted into ranges."""

    PROBABILITY = auto()  # a classifier's probability
    MEAN = auto()  # a regression's predicted value
    STD = auto()  # a regression's predicted standard deviation


@dataclass(frozen=True, kw_only=True)
class PredictionRange:
    """The rows whose predicted value lies from `low` to `high`, inclusive.

    `fraction_below` and `fraction_above` are the fractions of the rows on either side of it.
    """

    axis: Axis
    low: float
    high: float
    fraction_below: float
    fraction_above: float

    @property
    def fraction(self) -> float:
        """The fraction of the rows that lie inside."""
        return 1 - self.fraction_below - self.fraction_above


class Group(NamedTuple):
    """The rows that share one value of a group column. An empty value is a missing one."""

    column: str
    value: str


@dataclass(frozen=True)
class LevelCondition:
    """The condition that a feature has one level (category). An empty level is a missing value."""

    column: str
    level: str


@dataclass(frozen=True)
class RangeCondition:
    """The condition that a feature lies from `low` to `high`, inclusive.

    None means no limit. A date's ends are in days since 1970.
    """

    column: str
    low: float | None
    high: float | None
    is_date: bool


Condition: TypeAlias = LevelCondition | RangeCondition


@dataclass(frozen=True, kw_only=True)
class Place:
    """A subset of the rows. The default is all of them.

    Attributes:
        range: A range of the predictions. With a group, it is a range within that group.
        group: One of the user's groups.
        segment: Conditions on the features, all of which the rows meet.
    """

    range: PredictionRange | None = None
    group: Group | None = None
    segment: tuple[Condition, ...] = ()


ALL_ROWS = Place()
