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

    The quotient has no finite value if the standard error is 0, as when every probability is 0 or
    1, or if the tolerance is infinite. It is then given as 0, for which `rows_needed` recommends no
    sample size.

    Args:
        stats: The predicted mean, the standard error and the tolerances of an array of subsets.
    """
    divisor = _standard_error_in_tolerances(stats)
    quotient = np.where(divisor > 0, 1 / divisor.clip(min=_MIN_DIVISOR), 0)
    has_rows = stats.weighted_rows > 0
    return quotient[has_rows]


def _standard_error_in_tolerances(stats: Stats) -> Array:
    """Return standard error / tolerance, for an error in the less tolerated direction.

    `error_in_tolerances(value)` is the error divided by the tolerance, if the true mean is `value`.
    It is not linear, because a classifier's tolerance also limits the log ratio of two rates. So it
    is evaluated a small step away from the prediction, and scaled up to a whole standard error.
    """
    step = (1 / _STEPS_PER_STANDARD_ERROR) * stats.standard_error
    error_of_step_up = stats.error_in_tolerances(stats.predicted + step)
    error_of_step_down = stats.error_in_tolerances(stats.predicted - step)
    return _STEPS_PER_STANDARD_ERROR * np.maximum(error_of_step_up, error_of_step_down)
