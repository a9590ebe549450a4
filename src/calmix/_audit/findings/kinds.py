"""The enumerations that classify a calibration error, and the verdict on a model.

An audit compares a predicted `Quantity`, such as the confidence, with the outcomes. A significant
difference has a `Direction`, and is listed in the report under a `Kind`. All the differences
together give the model its `Status`.
"""

from enum import Enum, StrEnum, auto


class Status(StrEnum):
    """The verdict in one word."""

    CALIBRATED = auto()  # errors large enough to matter are ruled out
    INCONCLUSIVE = auto()  # no error was found, but there are too few rows to rule one out
    MISCALIBRATED = auto()
    OVERCONFIDENT = auto()  # miscalibrated: the confidence is too high, or intervals too narrow
    UNDERCONFIDENT = auto()  # miscalibrated the other way

    @property
    def has_error(self) -> bool:
        """Whether a calibration error was found."""
        return self not in (Status.CALIBRATED, Status.INCONCLUSIVE)


class Kind(StrEnum):
    """The kinds of finding that a report's JSON distinguishes."""

    CLASS_RATE = auto()  # a class occurs more or less often than predicted
    CLASS_CURVE = auto()  # a class's probability is wrong in part of its range
    CONFIDENCE = auto()  # the probability of the predicted class differs from the accuracy
    BIAS = auto()  # a regression's predictions are too high or too low
    COVERAGE = auto()  # a regression's intervals hold too many or too few of the targets
    GROUP = auto()  # any error within a group that the user named, such as a hospital
    SEGMENT = auto()  # any error within a subset that the audit found by searching the features
    NO_SKILL = auto()  # hardly better than a constant prediction
    TOO_GOOD = auto()  # so nearly perfect that the labels have probably leaked


class Quantity(Enum):
    """The predicted quantity that is compared with the outcomes."""

    CLASS_PROBABILITY = auto()  # one class's probability, in every row
    CLASS_CONFIDENCE = auto()  # the confidence, in the rows in which one class is predicted
    CONFIDENCE = auto()  # the probability of the predicted class
    ECE = auto()  # expected calibration error: the confidence, bin by bin
    COVERAGE = auto()  # the nominal coverage of a regression's intervals
    BIAS = auto()  # a regression's mean
    ENCE = auto()  # expected normalized calibration error: a regression's std, bin by bin


class Direction(Enum):
    """Whether the predicted value is above or below the observed one."""

    TOO_HIGH = auto()
    TOO_LOW = auto()
    MIXED = auto()  # too high in some rows, and too low in others
