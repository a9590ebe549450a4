"""The difference between two ways of training, when both the seed and the test rows were luck."""

import math

from calmix._arrays import Array
from calmix.metrics._estimates import Interval


def over_seeds_and_rows(differences: Array) -> Interval:
    """The mean over seeds, with a 95% interval.

    `differences` has a row for each seed: the difference on all its test rows, and then with each block of rows left
    out in turn. Seeds alone would flatter, since they share test rows; rows alone would miss the noise of training.
    So the seeds' variance is added to the blocks' jackknife variance, with Welch and Satterthwaite's degrees of
    freedom. What the two have in common counts twice, which errs toward "no clear difference".
    """
    from scipy.special import stdtrit

    values, left_out = differences[:, 0], differences[:, 1:].mean(axis=0)
    value, parts = float(values.mean()), []
    if len(left_out) > 1:
        parts.append((left_out.var() * (len(left_out) - 1), len(left_out) - 1))
    if len(values) > 1:
        parts.append((values.var(ddof=1) / len(values), len(values) - 1))
    variance = sum(part for part, _ in parts)
    if not parts or not math.isfinite(variance):
        return Interval(value, -math.inf, math.inf)
    if not variance:
        return Interval(value, value, value)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    half = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return Interval(value, value - half, value + half)
