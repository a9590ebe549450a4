"""What an audit's hypothesis tests collect, and from which its verdict is drawn.

To call a model calibrated, it is not enough to find no significant error. The audit must also rule
out an error beyond the tolerance, which is the largest error that does not matter. It must do so in
all the rows, in each quintile of the predictions, and in each *group* that the user names, such as
a hospital. So beside the errors that were found, `Evidence` records those that the rows were too
few to rule out.
"""

from dataclasses import dataclass, field

from calmix._audit.findings.comparison import Comparison
from calmix._audit.findings.finding import Finding
from calmix._audit.findings.kinds import Quantity
from calmix._audit.findings.places import ALL_ROWS, Place
from calmix._utils.arrays import Array


@dataclass(frozen=True, kw_only=True)
class OpenQuestion:
    """An error beyond the tolerances that the rows do not rule out.

    Attributes:
        quantity: What could be miscalibrated.
        class_name: The class that `quantity` refers to, if any.
        place: The rows that could have the error.
        comparison: The predicted and the observed value, whose confidence interval is too wide.
        largest_error: The largest error that is still possible, as a multiple of the tolerance.
        group_rows: If the place is a group, its weighted number of rows.
        missing_fraction: If missing labels leave the question open, and not too few rows, the
            fraction of the place's rows that have no label.
    """

    quantity: Quantity
    class_name: str | None = None
    place: Place = ALL_ROWS
    comparison: Comparison
    largest_error: float
    group_rows: float = 0.0
    missing_fraction: float = 0.0


@dataclass(frozen=True)
class SegmentSensitivity:
    """The size of error that the search for miscalibrated segments could have missed.

    A segment is a subset of the rows that is defined by the features, such as "age is at least 70".

    Attributes:
        quantity: What could be miscalibrated.
        detectable_error: The smallest error that is detected with 90% power, in a segment of 10% of
            the rows. It is a difference of rates or, for a regression's mean error, a number of
            predicted standard deviations.
    """

    quantity: Quantity
    detectable_error: float


@dataclass
class Evidence:
    """The results of an audit's tests, which fill this in as they run.

    Attributes:
        findings: The errors that are statistically significant.
        open_questions: The errors that are not ruled out.
        tolerance_in_standard_errors: The precision of the tests, from which a sample size is
            recommended. Each step of the audit appends an array, with one number for each set of
            rows that it tested: the tolerance divided by the standard error there.
        tail_question: An error that is not ruled out in the lowest or highest decile of the
            probabilities. It is only reported, since a tenth of the rows could seldom settle it.
        segment_sensitivity: What the search for segments could have missed, if there was one.
    """

    findings: list[Finding] = field(default_factory=list)
    open_questions: list[OpenQuestion] = field(default_factory=list)
    tolerance_in_standard_errors: list[Array] = field(default_factory=list)
    tail_question: OpenQuestion | None = None
    segment_sensitivity: SegmentSensitivity | None = None
