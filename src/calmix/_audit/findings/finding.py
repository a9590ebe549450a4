"""A finding: a calibration error that an audit has shown to be statistically significant.

For example: "where age is at least 70, the predicted risk of class 1 is too low". The audit's
hypothesis tests create findings, the most severe decides the verdict, and the report words them.

Significant need not mean important. An error is compared with a *tolerance*, the largest error that
the user accepts. With the default tolerance of 0.05 for the gap between a predicted and an observed
rate, and the fixed `SLIGHT_GAP` of 0.02, there are three grades:

    gap's confidence interval    grade
    0.03 to 0.08                 material: it may exceed the tolerance
    0.03 to 0.04                 neither material nor slight
    0.005 to 0.015               slight: a report words it as "slightly" wrong
"""

from dataclasses import dataclass, replace

from calmix._audit.findings.comparison import Comparison, SubsetMeans
from calmix._audit.findings.kinds import Direction, Kind, Quantity, Status
from calmix._audit.findings.places import ALL_ROWS, Place
from calmix.metrics._estimates import Interval


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A calibration error that is statistically significant.

    The ECE is a classifier's expected calibration error. The ENCE, the expected normalised
    calibration error, is its analogue for a regression's predicted standard deviations.

    Attributes:
        quantity: What is miscalibrated.
        class_name: The class that `quantity` refers to, if any.
        direction: Whether the predictions are too high or too low.
        place: The rows that have the error. It is all rows; a range of the predictions ("risk 0.6
            to 0.8"); a group that the user named ("hospital B"); or a segment that the audit
            discovered among the features ("age at least 70").
        size: The error's size, with its confidence interval. It is usually the predicted minus the
            observed value. But it is observed ÷ expected for `Kind.CLASS_RATE`, the coverage for
            `Kind.COVERAGE`, and the ECE or ENCE for those two quantities.
        material: Whether the error may exceed a tolerance. It is False only if the rows show that
            the error is within the tolerances.
        severity: The score by which findings are ranked. It starts as a lower bound on the error,
            divided by its tolerance, and may then be adjusted, as by `scale_severity`.
        slight: Whether the error is shown to be very small: for a rate, within `SLIGHT_GAP`.
        correctable: Whether one calibrator for all rows could remove it.
        comparison: The predicted and the observed value in those rows.
        subset: The size and the means of the range or segment, if the place is one.
        observed_expected: In a finding about a class's count, the observed over the expected count.
        ece: In a finding about the mean confidence, the ECE, if that is significant too.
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
    """Lower the severity of an error that affects only a fraction of the rows.

    An error e in a fraction f of the rows has a root mean square of e √f over all the rows. So the
    factor √f makes it comparable with an error that affects them all.
    """
    return replace(finding, severity=finding.severity * float(row_fraction) ** 0.5)
