"""How many rows an inconclusive audit would need, to confirm that a model is calibrated.

To confirm a model, each of the audit's 95% confidence intervals must lie within its tolerance, the
largest error that does not matter. Suppose that a tolerance is k standard errors wide now, and that
the model is calibrated. With m times the rows, the interval lies within it with the probability

    2 Φ(k √m − 1.96) − 1,

where Φ is the standard normal distribution function. The product of these probabilities is a lower
bound on the power: the chance that all the intervals do so at once (Šidák 1967).
"""

import math

from calmix._utils.arrays import Array
from calmix.metrics._estimates import two_sided_z

# The power of the recommended sample size: the chance that a calibrated model is judged calibrated.
# It lies between the conventional choices of 80% and 90%.
_TARGET_POWER = 0.85

# The smallest sample size that is recommended, as a multiple of the present one.
_MIN_GROWTH = 1.5

# Each sample size that is tried is this many times the one before.
_GROWTH_STEP = 1.1

# Beyond this many rows, no sample size is recommended.
_MAX_ROWS_NEEDED = 1e12


def rows_needed(tolerance_in_standard_errors: Array, n_rows: int) -> int | None:
    """Return the sample size with enough power, rounded up to two digits, or None if none has it.

    Args:
        tolerance_in_standard_errors: The k above for each confidence interval, or 0 if undefined.
        n_rows: The present number of rows.
    """
    if not tolerance_in_standard_errors.all():
        return None  # With k = 0, the power is 0 for any number of rows.
    needed = _MIN_GROWTH * n_rows
    while _power(tolerance_in_standard_errors, growth=needed / n_rows) < _TARGET_POWER:
        needed *= _GROWTH_STEP
        if needed > _MAX_ROWS_NEEDED:
            return None
    second_digit_place = 10 ** max(0, int(math.log10(needed)) - 1)  # 100 for 1,234
    return math.ceil(needed / second_digit_place) * second_digit_place


def _power(tolerance_in_standard_errors: Array, growth: float) -> float:
    """Return the lower bound on the power, with `growth` times the present number of rows."""
    from scipy.special import ndtr

    margins = tolerance_in_standard_errors * math.sqrt(growth) - two_sided_z(0.95)
    chance_within_tolerance = (2 * ndtr(margins) - 1).clip(0)
    return float(chance_within_tolerance.prod())
