"""How an audit divides its false-alarm rate among its significance tests.

An audit runs thousands of tests. If each had a significance level of 5%, a perfectly calibrated
model would nearly always fail some. So one rate α is divided among them by a weighted Bonferroni
correction: the levels add up to α, and the chance of any false alarm is then at most α.

search.py calls `Alphas.divide` for the first division, among the families of tests. Each family
divides its own level further. For example, with α = 0.05 and no groups or features, a binary
classifier's weights add up to 9, and its tests of ranges share 0.05 × 3 / 9.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

# The chance that all tests together report an error in a calibrated model.
FALSE_ALARM_RATE = 0.05

# The fraction of that rate for segments (conditions on the features), which have the most tests.
_SEGMENT_FRACTION = 0.8

# The weight of the groups, beside the `FamilyWeights` of the tests in all rows.
_GROUP_WEIGHT = 2


class FamilyWeights(NamedTuple):
    """The relative weights by which the tests in all rows divide their significance level.

    Any fixed weights keep the false-alarm rate. A larger one makes its family more sensitive, at
    the cost of the others. `Alphas` describes the families.
    """

    confidence_or_coverage: float
    counts_or_bias: float
    ece_or_ence: float
    ranges: float
    slope: float


# With two classes, an error in the confidence is nearly always one in the count or in the slope, so
# the slope gets most of the weight of the confidence and the ECE.
BINARY_WEIGHTS = FamilyWeights(
    confidence_or_coverage=0.5, counts_or_bias=2, ece_or_ence=0.25, ranges=3, slope=3.25
)
# With more classes, the mean confidence is the most sensitive test of a wrong temperature.
MULTICLASS_WEIGHTS = FamilyWeights(
    confidence_or_coverage=3, counts_or_bias=2, ece_or_ence=0.5, ranges=2.5, slope=1
)
REGRESSION_WEIGHTS = FamilyWeights(
    confidence_or_coverage=3, counts_or_bias=2, ece_or_ence=1, ranges=3, slope=0
)


@dataclass(frozen=True, kw_only=True)
class Alphas:
    """The significance level of each family of tests.

    Attributes:
        confidence_or_coverage: For a classifier's mean confidence against its accuracy, or the
            coverage of a regression's intervals, in all rows.
        counts_or_bias: For how often each class occurs, or a regression's mean error, in all rows.
        ece_or_ence: For the expected calibration error (ECE), or its analogue in regression (ENCE).
        ranges: For ranges of the predictions, such as "risks above 0.8".
        slope: For a classifier's calibration slope.
        groups: For the groups that the user names, such as each hospital.
        segments: For conditions on the features, such as "age ≥ 65 and region = north".
    """

    confidence_or_coverage: float
    counts_or_bias: float
    ece_or_ence: float
    ranges: float
    slope: float
    groups: float
    segments: float

    @classmethod
    def divide(
        cls, alpha: float, weights: FamilyWeights, *, has_groups: bool, has_features: bool
    ) -> Self:
        """Divide one significance level among the families that apply."""
        group_weight = _GROUP_WEIGHT if has_groups else 0
        segment_fraction = _SEGMENT_FRACTION if has_features else 0
        alpha_per_weight = alpha * (1 - segment_fraction) / (sum(weights) + group_weight)
        return cls(
            confidence_or_coverage=alpha_per_weight * weights.confidence_or_coverage,
            counts_or_bias=alpha_per_weight * weights.counts_or_bias,
            ece_or_ence=alpha_per_weight * weights.ece_or_ence,
            ranges=alpha_per_weight * weights.ranges,
            slope=alpha_per_weight * weights.slope,
            groups=alpha_per_weight * group_weight,
            segments=alpha * segment_fraction,
        )
