"""The p-value of a calibration error, for many subsets of rows at once.

`Stats` holds each subset's predicted and observed mean, and a test statistic z for their
difference. `SignificanceTest` turns z into a p-value. It allows for rows that come in clusters,
such as several visits by one patient.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from calmix._audit.search.stats import Stats
from calmix._data.rows import Rows, kish_effective_size
from calmix._utils.arrays import Array

# A classifier's `z` comes from an exact binomial tail, which is slow. So it is computed only for
# subsets whose observed mean is more than this many standard errors from the predicted one. The
# others get a p-value of 1, which cannot cause a false alarm.
_MIN_TESTED_Z = 1.5

# The 97.5% quantile of the normal distribution.
_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class SignificanceTest:
    """The two-sided test of each subset's observed mean against its predicted one.

    Without clusters, p = 2 Φ(−|z|). A few clusters estimate their own variance poorly, so with
    clusters the tail is that of Student's t, with one degree of freedom fewer than Kish's
    effective number of clusters.

    Attributes:
        degrees_of_freedom: Those of Student's t, or None if there are no clusters.
    """

    degrees_of_freedom: float | None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Choose the test that suits the clusters of these rows."""
        if rows.cluster is None:
            return cls(degrees_of_freedom=None)
        cluster_weights = np.bincount(rows.cluster, rows.weight)
        return cls(degrees_of_freedom=kish_effective_size(cluster_weights) - 1)

    def p_value(self, stats: Stats) -> Array:
        """Return each subset's p-value, or 1 where the difference is too small to test."""
        p_value = np.ones(stats.weighted_rows.shape)
        tested = np.abs(stats.observed - stats.predicted) > _MIN_TESTED_Z * stats.standard_error
        if tested.any():
            p_value[tested] = self.p_value_of_z(stats[tested].z)
        return p_value

    def p_value_of_z(self, z: Array) -> Array:
        """Return the two-sided p-value of a difference of z standard errors."""
        from scipy.special import ndtr, stdtr, stdtrit

        dof = self.degrees_of_freedom
        if dof is None:
            return 2 * ndtr(-np.abs(z))
        if dof < 1:  # Fewer than two clusters allow no test.
            return np.ones(z.shape)
        # With clusters, `Rows.variance_weights` has multiplied the standard error by
        # student_quantile / 1.96, so that confidence intervals are as wide as Student's. That made
        # z smaller by the same factor. Multiplying it back gives the plain t statistic.
        student_quantile = stdtrit(dof, 0.975)
        t = np.abs(z) * student_quantile / _NORMAL_QUANTILE
        return 2 * stdtr(dof, -t)


def critical_z(alpha: float) -> float:
    """Return the two-sided critical z, from the lower tail because 1 − α can round to 1."""
    return -NormalDist().inv_cdf(alpha / 2)
