"""How large an error the search for miscalibrated segments (segments.py) could have missed.

A segment is the rows that meet a condition on one feature or two, such as "age ≥ 65 and region =
north". Finding none says little if the rows are few, so a report adds this power calculation.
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

# A real segment does not end exactly at the edges of the features' bins, so its error must be this
# many times larger to be found. The value comes from simulation.
_MISFIT_FACTOR = 1.3


def detectable_error(
    standard_error: float, features: Sequence[FeatureConditions], alpha: float
) -> float:
    """Return the error that a segment with a tenth of the rows needs, to be found 9 times in 10.

    Args:
        standard_error: The standard error in all rows. A tenth of them has √10 times as much.
        features: The conditions from which segments are made.
        alpha: The significance level that all segments share, by their Bonferroni weights.
    """
    segment_alpha = alpha * _typical_segment_weight(features)
    standard_errors_needed = critical_z(segment_alpha) + NormalDist().inv_cdf(_POWER)
    return float(standard_errors_needed * _MISFIT_FACTOR * 10**0.5 * standard_error)


def _typical_segment_weight(features: Sequence[FeatureConditions]) -> float:
    """Return the Bonferroni weight of a segment with a broad condition on each of two features."""
    # A feature's broad conditions, one category or a third of its values, have its largest weight.
    condition_weights = [feature.weights.max() / feature.weights.sum() for feature in features]
    weight_of_all_pairs = 1 - SINGLE_FEATURE_WEIGHT
    n_pairs = max(1, math.comb(len(features), 2))
    weight_within_pair = np.median(condition_weights) ** 2  # the product of two typical conditions
    return float(weight_within_pair * weight_of_all_pairs / n_pairs)
