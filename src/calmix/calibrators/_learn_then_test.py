"""Learn then Test (Angelopoulos et al. 2021, arXiv 2110.01052), for choosing a threshold.

The rows that reach a threshold should succeed at some target rate. Each candidate threshold gets a
test of that, from the highest threshold down. This is fixed-sequence testing with several starts,
which are chosen without the labels and divide the significance level equally. From a start, testing
moves on to lower thresholds until a test fails, and needs no further correction. If a sequence
reaches the next start, the two starts' significance levels add up.
"""

import math

import numpy as np

from calmix._utils.arrays import Array

# The chance that any threshold passes whose true rate of success is below the target.
SIGNIFICANCE_LEVEL = 0.05
# A sequence of tests begins at each of this many thresholds.
_N_STARTS = 10


def spaced_candidates(n_rows: Array, min_success_rate: float, steps_between_starts: int) -> Array:
    """Return the indices of thresholds whose numbers of rows are spaced geometrically.

    Args:
        n_rows: The number of rows that reach each threshold, which rises.
        min_success_rate: The target.
        steps_between_starts: With 1, the result is the starts. With k, every k-th index is one.
    """
    most_rows = n_rows[-1]
    # Fewer rows than this could not pass from a start, even if they all succeeded.
    rows_needed = math.log(SIGNIFICANCE_LEVEL / _N_STARTS) / math.log(min_success_rate)
    n_candidates = (_N_STARTS - 1) * steps_between_starts + 1
    row_counts = np.geomspace(min(rows_needed, most_rows), most_rows, n_candidates)
    return np.searchsorted(n_rows, row_counts.clip(max=most_rows))


def passed_tests(p_values: Array, is_start: Array) -> Array:
    """Return whether each test passes. They are ordered from the highest threshold down."""
    level_of_start = SIGNIFICANCE_LEVEL / np.count_nonzero(is_start)
    passed = np.zeros(len(p_values), bool)
    level = 0.0  # The part of the significance level that the next test may use.
    for index, p_value in enumerate(p_values.tolist()):
        if is_start[index]:
            level += level_of_start
        if level and p_value <= level:
            passed[index] = True
        else:
            level = 0.0
    return passed
