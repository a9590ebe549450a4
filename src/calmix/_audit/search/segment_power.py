"""How large an error the search for miscalibrated segments (segments.py) could have missed.

A segment is the rows that meet a condition on one feature or two, such as "age ≥ 65 and region =
north". Finding none says little if the rows are few, so search.py adds this power calculation.

The segments share one significance level. A segment's Bonferroni weight is its fraction of that
level, and is larger for broad conditions, such as one category or a third of a feature's values.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from calmix._audit.search.conditions import FeatureConditions
from calmix._audit.search.segment_screen import SINGLE_FEATURE_WEIGHT
from calmix._audit.search.significance import critical_z

# The chance that the search finds an error of the reported size.
_POWER = 0.9

# The reported size is for a segment with this fraction of the rows.
_SEGMENT_FRACTION = 0.1

# A real segment does not end exactly at the edges of the features' bins, so its error must be this
# many times larger to be found. The value comes from simulation.
_MISFIT_FACTOR = 1.3


def detectable_error(
    standard_error: float, features: Sequence[FeatureConditions], alpha: float
) -> float:
    """Return the error that a segment with a tenth of the rows needs, to be found 9 times in 10.

    Args:
        standard_error: The standard error of the observed rate, or of the mean error, in all rows.
        features: The conditions from which segments are made.
        alpha: The significance level that all segments share, by their Bonferroni weights.
    """
    segment_alpha = alpha * _typical_segment_weight(features)
    standard_errors_needed = critical_z(segment_alpha) + NormalDist().inv_cdf(_POWER)
    segment_noise_ratio = (1 / _SEGMENT_FRACTION) ** 0.5  # its standard error over all rows'
    return float(standard_errors_needed * _MISFIT_FACTOR * segment_noise_ratio * standard_error)


def _typical_segment_weight(features: Sequence[FeatureConditions]) -> float:
    """Return the Bonferroni weight of a segment with a broad condition on each of two features."""
    # The fraction of each feature's weight that goes to one of its broad conditions.
    condition_weights = [feature.weights.max() / feature.weights.sum() for feature in features]
    weight_of_all_pairs = 1 - SINGLE_FEATURE_WEIGHT  # segments on one feature have the rest
    n_pairs = max(1, math.comb(len(features), 2))
    weight_within_pair = np.median(condition_weights) ** 2  # the product of two typical conditions
    return float(weight_within_pair * weight_of_all_pairs / n_pairs)
