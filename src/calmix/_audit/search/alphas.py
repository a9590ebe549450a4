"""How an audit divides its false-alarm rate among its significance tests.

An audit runs thousands of tests. If each had a significance level of 5%, a perfectly calibrated
model would nearly always fail some. So one rate α is divided among them by a weighted Bonferroni
correction: the levels add up to α, and the chance of any false alarm is then at most α.

search.py calls `Alphas.divide` for the first division, among the families of tests. Each family
divides its own level further. For example, with α = 0.05 and no groups or features, four families
have the weights 3 + 2 + 1 + 3 = 9, and the tests of ranges share 0.05 × 3 / 9.
"""

from dataclasses import dataclass
from typing import Self

# The chance that all tests together report an error in a calibrated model.
FALSE_ALARM_RATE = 0.05

# The fraction of that rate for segments (conditions on the features), which have the most tests.
_SEGMENT_FRACTION = 0.8

# The relative weights by which the other families divide the rest. Any fixed weights keep the
# false-alarm rate. A larger one makes its family more sensitive, at the cost of the others.
_CONFIDENCE_OR_COVERAGE_WEIGHT = 3
_COUNTS_OR_BIAS_WEIGHT = 2
_ECE_OR_ENCE_WEIGHT = 1
_RANGE_WEIGHT = 3
_GROUP_WEIGHT = 2


@dataclass(frozen=True, kw_only=True)
class Alphas:
    """The significance level of each family of tests.

    Attributes:
        confidence_or_coverage: For a classifier's mean confidence against its accuracy, or the
            coverage of a regression's intervals, in all rows.
        counts_or_bias: For how often each class occurs, or a regression's mean error, in all rows.
        ece_or_ence: For the expected calibration error (ECE), or its analogue in regression (ENCE).
        ranges: For ranges of the predictions, such as "risks above 0.8".
        groups: For the groups that the user names, such as each hospital.
        segments: For conditions on the features, such as "age ≥ 65 and region = north".
    """

    confidence_or_coverage: float
    counts_or_bias: float
    ece_or_ence: float
    ranges: float
    groups: float
    segments: float

    @classmethod
    def divide(cls, alpha: float, *, has_groups: bool, has_features: bool) -> Self:
        """Divide one significance level among the families that apply."""
        group_weight = _GROUP_WEIGHT if has_groups else 0
        total_weight = (
            _CONFIDENCE_OR_COVERAGE_WEIGHT
            + _COUNTS_OR_BIAS_WEIGHT
            + _ECE_OR_ENCE_WEIGHT
            + _RANGE_WEIGHT
            + group_weight
        )
        segment_fraction = _SEGMENT_FRACTION if has_features else 0
        alpha_per_weight = alpha * (1 - segment_fraction) / total_weight
        return cls(
            confidence_or_coverage=alpha_per_weight * _CONFIDENCE_OR_COVERAGE_WEIGHT,
            counts_or_bias=alpha_per_weight * _COUNTS_OR_BIAS_WEIGHT,
            ece_or_ence=alpha_per_weight * _ECE_OR_ENCE_WEIGHT,
            ranges=alpha_per_weight * _RANGE_WEIGHT,
            groups=alpha_per_weight * group_weight,
            segments=alpha * segment_fraction,
        )
