"""How precisely the rows estimate a calibration error, relative to its tolerance.

A tolerance is the largest error that does not matter, such as 5 percentage points. If the standard
error of an observed rate is 2 points, that tolerance is 2.5 standard errors wide. The smaller this
number is, the more rows an audit needs to rule out an error beyond the tolerance. sample_size.py
turns these numbers into the sample size that an inconclusive verdict recommends.
"""

import numpy as np

from calmix._audit.search.stats import Stats
from calmix._utils.arrays import Array

# A finite difference takes a step of one standard error divided by this.
_STEPS_PER_STANDARD_ERROR = 1000

# The smallest divisor. It keeps the quotient finite, and NumPy from warning of a division by 0.
_MIN_DIVISOR = 1e-100


def tolerance_in_standard_errors(stats: Stats) -> Array:
    """Return tolerance / standard error for each subset of rows that is not empty, as a flat array.

    Where that is undefined, the result is 0, and the verdict then names no sample size. This
    happens if the standard error is 0, as when every probability is 0 or 1, or if the tolerance is
    infinite.

    Args:
        stats: The statistics of several subsets, such as the quintiles of the predicted risk. Its
            attributes are arrays with an entry for each.
    """
    # A classifier has two tolerances: for the gap between the observed and the predicted rate, and
    # for their ratio. `error_in_tolerances(rate)` gives error / tolerance for the stricter one,
    # which is not linear in the rate. Its slope at the prediction is taken as 1 / tolerance, so
    # that the result grows with the square root of the number of rows, as sample_size.py assumes.
    step = (1 / _STEPS_PER_STANDARD_ERROR) * stats.standard_error
    rise_upward = stats.error_in_tolerances(stats.predicted + step)
    rise_downward = stats.error_in_tolerances(stats.predicted - step)
    # This is standard error / tolerance, in the direction in which less error is tolerated.
    inverse = _STEPS_PER_STANDARD_ERROR * np.maximum(rise_upward, rise_downward)

    ratios = np.where(inverse > 0, 1 / inverse.clip(min=_MIN_DIVISOR), 0)
    has_rows = stats.weighted_rows > 0
    return ratios[has_rows]
