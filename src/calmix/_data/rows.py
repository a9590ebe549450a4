"""Each row's label, weight, cluster and group, and standard errors that allow for them.

A cluster is a set of rows that are not independent, such as one patient's visits. A group is a set
of rows that a report measures separately, such as one region. In the variance formulas, a score is
any number that is computed for each row, such as its loss.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from calmix._data.follow_up import FollowUp
from calmix._utils.arrays import Array

# For privacy, a saved model keeps no name, average or embedding that comes from fewer rows.
MIN_POOLED_ROWS = 5

# With at least this many clusters, each is taken to be one person. A smaller number of clusters
# more likely stands for sites or shops.
MANY_CLUSTERS = 50

# The most groups in one column. Each is tested and gets a line in the report.
MAX_GROUPS = 100


@dataclass(frozen=True)
class Groups:
    """The columns by which a report breaks down its results.

    Attributes:
        columns: For each column's name, the rows' integer codes and the name of each code.
    """

    columns: Mapping[str, tuple[Array, list[str]]]

    def __getitem__(self, index: Array | slice) -> "Groups":
        return Groups(
            {name: (codes[index], levels) for name, (codes, levels) in self.columns.items()}
        )

    def texts(self) -> Iterator[tuple[str, Array]]:
        """Yield each column's name, with every row's group as text."""
        for name, (codes, levels) in self.columns.items():
            yield name, np.array(levels, dtype=object)[codes]


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Arrays that share their first axis, and are indexed together.

    Attributes:
        y: Class ids with -1 where unknown, or numeric targets with NaN where unknown.
        weight: Sampling weights. Only their ratios matter.
        cluster: Integer codes. Rows that share one are not independent.
        group: The groups that a report judges separately.
        follow_up: Censoring information. With it, `y` says whether the event occurred by the
            horizon, and `weight` is adjusted for censoring, so a censored row has a weight of 0.
        row: Each row's index before any rows were left out.
        line: Each row's line number in its file.
        file: Each image's path.
    """

    y: Any = None
    weight: Array | None = None
    cluster: Array | None = None
    group: Groups | None = None
    follow_up: FollowUp | None = None
    row: Array | None = None
    line: Array | None = None
    file: Array | None = None

    def __len__(self) -> int:
        """Return the number of rows, which is the length of any field that is an array."""
        return next(len(values) for values in vars(self).values() if isinstance(values, np.ndarray))

    def __getitem__(self, index: Array | slice) -> Self:
        selected = {}
        for field in fields(self):
            values = getattr(self, field.name)
            # Lists and numbers, such as the names of the classes, describe all the rows.
            if not isinstance(values, list | int | float | None):
                selected[field.name] = values[index]
        return replace(self, **selected)

    def select(self, index: Array) -> Self:
        """Return some of the rows, with `row` recording where each one came from."""
        original_index = np.arange(len(self)) if self.row is None else self.row
        return replace(self, row=original_index)[index]

    def metadata(self) -> dict[str, Any]:
        """Return the fields of this base class, to pass on to other data about the same rows."""
        return {field.name: getattr(self, field.name) for field in fields(Rows)}

    def is_labelled(self) -> Array:
        """Return whether each row's label is known."""
        if self.y is None:
            return np.zeros(len(self), bool)
        if self.y.dtype.kind == "f":
            return ~np.isnan(self.y)
        return self.y >= 0

    @property
    def is_simple_sample(self) -> bool:
        """Whether the rows are a simple random sample: independent, and of equal weight."""
        return self.weight is None and self.cluster is None

    @property
    def sampling_weight(self) -> Array | None:
        """The weights before any adjustment for censoring."""
        return self.follow_up.sampling_weight if self.follow_up else self.weight

    @property
    def total_weight(self) -> float:
        """The sum of the weights, or the number of rows if they are unweighted."""
        return len(self) if self.weight is None else float(self.weight.sum())

    def uncensored(self) -> Self:
        """Return the rows that are not censored, and whose outcome is therefore known."""
        if self.follow_up is None:
            return self
        return self.select(~self.follow_up.censored)

    def reweight_for_censoring(self, codes: Array | None = None) -> Self:
        """Estimate the censoring weights again, separately for each subset of these rows.

        Args:
            codes: Each row's subset, as an integer. By default all rows form one. The rows of a
                subset whose follow-up is too short all get a weight of 0.
        """
        if self.follow_up is None or self.weight is None:
            return self
        if codes is None:
            codes = np.zeros(len(self), int)
        weight = np.zeros(len(self))
        boundaries = np.cumsum(np.bincount(codes))[:-1]
        for members in np.split(np.argsort(codes, kind="stable"), boundaries):
            if len(members):
                weight[members] = self.follow_up[members].weights()
        return replace(self, weight=weight)

    def one_row_per_person(self) -> Array:
        """Return the index of one row per person: each cluster's first, if there are many."""
        if self.cluster is not None:
            _, first_rows = np.unique(self.cluster, return_index=True)
            if len(first_rows) >= MANY_CLUSTERS:
                return np.sort(first_rows)
        return np.arange(len(self))

    def weigh(self, values: Array) -> Array:
        """Multiply each row's value by its weight."""
        return values if self.weight is None else values * self.weight

    def average(self, values: Array) -> float:
        """Return the weighted mean."""
        return float(np.average(values.astype(float, copy=False), weights=self.weight))

    def variance_weights(self, scores: Array) -> Array:
        """Return the v for which Var(Σ weight · score) = Σ v · Var(score).

        For independent rows, v = weight². In a cluster, v = weight² + ρ · weight · (the total
        weight of the cluster's other rows). The correlation ρ within clusters is estimated from
        `scores`, of shape (n,) or (n, K).
        """
        weight = np.ones(len(self)) if self.weight is None else self.weight
        if self.cluster is None or not weight.any():
            return weight**2
        cluster_weight = np.bincount(self.cluster, weight)
        pair_weight = weight * np.maximum(cluster_weight[self.cluster] - weight, 0)
        correlation = _within_cluster_correlation(
            scores,
            weight,
            self.cluster,
            pair_weight,
            effective_clusters=kish_effective_size(cluster_weight),
        )
        return weight**2 + pair_weight * correlation

    def standard_error(self, scores: Array) -> float:
        """Return the standard error of `average(scores)`."""
        variance = self.variance_weights(scores) @ (scores - self.average(scores)) ** 2
        unbiased_variance = variance * len(self) / max(1, len(self) - 1)
        return float(np.sqrt(unbiased_variance) / self.total_weight)

    def effective_size(self, scores: Array) -> float:
        """Return how many independent, unweighted rows would fix the scores' mean as precisely."""
        if self.is_simple_sample:
            return len(self)
        return float(self.total_weight**2 / self.variance_weights(scores).sum())


def _within_cluster_correlation(
    scores: Array, weight: Array, cluster: Array, pair_weight: Array, effective_clusters: float
) -> float:
    """Estimate ρ by the method of moments: 1 for duplicates, and 0 for unrelated rows.

    The squared cluster totals have the expectation Σ (weight² + ρ · pair_weight) · Var(score),
    which is solved for ρ. If the data cannot show ρ, the cautious value 1 is returned.
    """
    from scipy.sparse import csr_array
    from scipy.special import stdtrit

    scores = scores.reshape(len(weight), -1).astype(float, copy=False)
    centred = scores - np.average(scores, axis=0, weights=weight)
    squares = np.square(centred).sum(axis=1)
    variance_if_independent = weight**2 @ squares
    excess_if_duplicates = pair_weight @ squares
    scores_vary = np.ptp(scores, axis=0).any()
    if effective_clusters < 2 or not 0 < excess_if_duplicates < np.inf or not scores_vary:
        return 1.0

    sum_by_cluster = csr_array((weight, (cluster, np.arange(len(weight)))))
    observed_variance = np.square(sum_by_cluster @ centred).sum()
    # Few clusters estimate the variance poorly, so it is raised until a normal 95% confidence
    # interval is as wide as Student's.
    degrees_of_freedom = effective_clusters - 1
    widening = stdtrit(degrees_of_freedom, 0.975) / 1.96
    observed_variance *= effective_clusters / degrees_of_freedom * widening**2
    excess = observed_variance - variance_if_independent
    return float(np.clip(excess / excess_if_duplicates, 0, 1))


def kish_effective_size(weight: Array) -> float:
    """Return the effective sample size of independent rows with these weights (Kish 1965)."""
    return float(weight.sum() ** 2 / np.square(weight).sum())
