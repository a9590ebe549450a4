"""A finding: a calibration error that an audit has shown to be statistically significant.

The audit's hypothesis tests create findings, the most severe decides the verdict, and the report
puts them into words. For example, "where age is at least 70, the predicted risk of 'stroke' is 30%,
but the observed rate is 42%" is recorded as:

    quantity      Quantity.CLASS_PROBABILITY
    class_name    "stroke"
    place         the rows in which age is at least 70
    comparison    predicted 0.30, observed 0.42 (confidence interval 0.37 to 0.47)

Significant need not mean important. So the size of the *gap*, the predicted minus the observed
rate, is compared with two limits. One is the *tolerance*, the largest error that the user accepts
(0.05 by default). The other is fixed at 0.02. They set the flags `material` and `slight`:

    gap's confidence interval    flag
    0.03 to 0.08                 material: it may exceed 0.05
    0.03 to 0.04                 neither
    0.005 to 0.015               slight: it is surely below 0.02
"""

from dataclasses import dataclass, replace

from calmix._audit.findings.comparison import Comparison, SubsetMeans
from calmix._audit.findings.kinds import Direction, Kind, Quantity, Status, status_of_overall_error
from calmix._audit.findings.places import ALL_ROWS, Place
from calmix.metrics._estimates import Interval


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A calibration error that is statistically significant.

    Attributes:
        quantity: What is miscalibrated.
        class_name: The class that `quantity` refers to, if any.
        place: The rows that have the error. It is all rows; a range of the predictions ("risk 0.6
            to 0.8"); a group that the user named ("hospital B"); or a segment that the audit
            discovered among the features ("age at least 70").
        comparison: The predicted and the observed value in those rows.
        material: Whether the error may exceed a tolerance.
        slight: Whether the error is shown to be very small.
        severity: The score by which findings are ranked. It is roughly the smallest error in the
            confidence interval, divided by its tolerance.
        correctable: Whether one calibrator for all rows could remove it.
        log_likelihood_ratio: For a classifier's range or slope, the strength of the evidence.
    """

    quantity: Quantity
    class_name: str | None = None
    place: Place = ALL_ROWS
    comparison: Comparison
    material: bool
    slight: bool = False
    severity: float
    correctable: bool = False
    log_likelihood_ratio: float = 0.0

    # The remaining fields are details that the report quotes. Each is None where it does not apply.

    # For a range or a segment: its number of rows, and their mean prediction and outcome.
    subset: SubsetMeans | None = None
    # For a class that occurs too often or too seldom: its observed over its expected count.
    observed_expected: Interval | None = None
    # For a wrong mean confidence: the expected calibration error (ECE), if it is significant too.
    ece: Interval | None = None
    # For a regression's bias in the target's units: the mean predicted standard deviation.
    predicted_std: float | None = None
    # For a wrong coverage in all rows: how many times larger the errors are than predicted.
    error_ratio: float | None = None

    @property
    def direction(self) -> Direction:
        """The way in which the predictions are wrong."""
        if self.quantity in (Quantity.ECE, Quantity.ENCE):  # These sum unsigned errors over bins.
            return Direction.MIXED
        predicted_exceeds_observed = self.comparison.gap.value > 0
        if self.quantity is Quantity.SLOPE:  # The predicted slope is 1.
            return Direction.TOO_EXTREME if predicted_exceeds_observed else Direction.TOO_MODERATE
        if self.quantity is Quantity.COVERAGE:  # For example, 90% intervals hold only 80%.
            return Direction.TOO_NARROW if predicted_exceeds_observed else Direction.TOO_WIDE
        return Direction.TOO_HIGH if predicted_exceeds_observed else Direction.TOO_LOW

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
            case Quantity.SLOPE:
                return Kind.SLOPE
            case Quantity.BIAS:
                return Kind.BIAS

    @property
    def status(self) -> Status:
        """The verdict on this finding alone: overconfident, underconfident or miscalibrated."""
        if self.place != ALL_ROWS:
            return Status.MISCALIBRATED
        return status_of_overall_error(self.kind, self.direction)


def severity_order(finding: Finding) -> tuple[bool, float]:
    """Return a sort key that is largest for the most severe finding. Material ones rank first."""
    return finding.material, finding.severity


def scale_severity(finding: Finding, row_fraction: float) -> Finding:
    """Lower the severity of an error that affects only a fraction of the rows.

    An error e in a fraction f of the rows has a root mean square of e √f over all the rows. So the
    factor √f makes it comparable with an error that affects them all.
    """
    return replace(finding, severity=finding.severity * float(row_fraction) ** 0.5)
