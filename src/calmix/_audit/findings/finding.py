"""A finding: a calibration error that an audit has shown to be statistically significant.

For example: "where age is at least 70, the predicted risk of class 1 is too low". The audit's
hypothesis tests create findings, the most severe decides the verdict, and the report words them.

Significant need not mean important. A tolerance is the largest error that does not matter, such as
a gap of 0.05 between a predicted and an observed rate, and findings are ranked by how they compare.
"""

from dataclasses import dataclass, replace

from calmix._audit.findings.comparison import Comparison, SubsetMeans
from calmix._audit.findings.kinds import Direction, Kind, Quantity, Status
from calmix._audit.findings.places import ALL_ROWS, Place
from calmix.metrics._estimates import Interval


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A calibration error that is statistically significant.

    Attributes:
        quantity: What is miscalibrated.
        class_name: The class that `quantity` refers to, if any.
        direction: Whether the predictions are too high or too low.
        place: The rows that have the error.
        size: The error's size, with its confidence interval. The statistic depends on the `kind`,
            as docs/reports.md lists.
        material: Whether the error may exceed a tolerance. It is False only if the rows show that
            the error is within the tolerances.
        severity: A lower bound on the error, divided by its tolerance. Findings are sorted by it.
        slight: Whether the error is shown to be too small to matter to most uses.
        correctable: Whether one calibrator for all rows could remove it.
        comparison: The predicted and the observed value in those rows.
        subset: The size and the means of the range or segment, if the place is one.
        observed_expected: In a finding about a class's count, the observed over the expected count.
        ece: In a finding about the mean confidence, the expected calibration error (ECE), if that
            is significant too.
        predicted_std: In a finding about a bias in the target's units, the mean predicted std.
        error_ratio: In a finding about the coverage of all rows, the size of the observed errors
            over that of the predicted errors.
    """

    quantity: Quantity
    class_name: str | None = None
    direction: Direction
    place: Place = ALL_ROWS
    size: Interval
    material: bool
    severity: float
    slight: bool = False
    correctable: bool = False
    comparison: Comparison
    subset: SubsetMeans | None = None
    observed_expected: Interval | None = None
    ece: Interval | None = None
    predicted_std: float | None = None
    error_ratio: float | None = None

    @property
    def kind(self) -> Kind:
        """The category under which a report lists it. A segment or a group takes precedence."""
        if self.place.segment:
            return Kind.SEGMENT
        if self.place.group:
            return Kind.GROUP
        match self.quantity:
            case Quantity.CLASS_PROBABILITY | Quantity.CLASS_CONFIDENCE:
                return Kind.CLASS_CURVE if self.place.range else Kind.CLASS_RATE
            case Quantity.CONFIDENCE | Quantity.ECE:
                return Kind.CONFIDENCE
            case Quantity.COVERAGE | Quantity.ENCE:
                return Kind.COVERAGE
            case Quantity.BIAS:
                return Kind.BIAS

    @property
    def status(self) -> Status:
        """The verdict that this finding would give by itself."""
        is_about_confidence = self.quantity in (Quantity.CONFIDENCE, Quantity.COVERAGE)
        if not is_about_confidence or self.place != ALL_ROWS:
            return Status.MISCALIBRATED
        if self.direction is Direction.TOO_HIGH:
            return Status.OVERCONFIDENT
        return Status.UNDERCONFIDENT


def severity_order(finding: Finding) -> tuple[bool, float]:
    """Return a sort key that is largest for the most severe finding."""
    return finding.material, finding.severity


def scale_severity(finding: Finding, row_fraction: float) -> Finding:
    """Scale by √fraction the severity of an error that affects only that fraction of the rows."""
    return replace(finding, severity=finding.severity * float(row_fraction) ** 0.5)
