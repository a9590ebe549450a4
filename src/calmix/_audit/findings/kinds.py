"""The enumerations that classify a calibration error, and the verdict on a model.

An audit compares a predicted `Quantity`, such as the confidence, with the outcomes. A significant
difference has a `Direction`, and is listed in the report under a `Kind`. All the differences
together give the model its `Status`.

A `Kind` depends on both the quantity and the rows. For example, an error in
`Quantity.CLASS_PROBABILITY` is a `Kind.CLASS_RATE` if it shows in all rows together, and a
`Kind.GROUP` if it shows in one hospital.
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
    """The kinds of finding, and of a monitor's alarm, that a report's JSON distinguishes."""

    CLASS_RATE = auto()  # a class occurs more or less often than predicted
    CLASS_CURVE = auto()  # a probability is wrong in part of its range
    SLOPE = auto()  # the calibration slope is not 1: probabilities are too extreme or too moderate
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
    SLOPE = auto()  # the calibration slope of one class's probability, or of the confidence
    ECE = auto()  # expected calibration error: the confidence, bin by bin
    COVERAGE = auto()  # the nominal coverage of a regression's intervals
    BIAS = auto()  # a regression's mean
    ENCE = auto()  # expected normalized calibration error: a regression's std, bin by bin


class Direction(Enum):
    """The way in which the predictions are wrong."""

    TOO_HIGH = auto()  # a probability or a regression's mean is above what is observed
    TOO_LOW = auto()  # it is below what is observed
    TOO_NARROW = auto()  # prediction intervals hold too few targets, such as 80% instead of 90%
    TOO_WIDE = auto()  # they hold too many
    TOO_EXTREME = auto()  # probabilities are too close to 0 and 1: the calibration slope is below 1
    TOO_MODERATE = auto()  # the calibration slope is above 1
    MIXED = auto()  # wrong one way in some rows, and the other way in others


def status_of_overall_error(kind: Kind, direction: Direction) -> Status:
    """Return the verdict on a model that has this error in its rows as a whole."""
    match kind, direction:
        case (Kind.CONFIDENCE, Direction.TOO_HIGH) | (Kind.COVERAGE, Direction.TOO_NARROW):
            return Status.OVERCONFIDENT
        case (Kind.CONFIDENCE, Direction.TOO_LOW) | (Kind.COVERAGE, Direction.TOO_WIDE):
            return Status.UNDERCONFIDENT
    return Status.MISCALIBRATED
