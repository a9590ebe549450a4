"""The fast first step of the search for miscalibrated segments, such as "age ≥ 65 and sex = male".

There are far too many segments to test each from its rows. But every condition on a feature is a
set of that feature's bins (conditions.py). So the rows are summed once by bin ("200 rows, 31.5
events expected, 44 observed"), or by pair of bins for two features, and a matrix product then gives
the sums of every segment. `SegmentScreen` tests those sums, and returns the most promising
segments as candidates. segments.py confirms or rejects them.

The segments share the significance level α by a weighted Bonferroni correction. Each has a weight
w, the weights add up to at most 1, and a segment is significant if p / w < α.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from calmix._audit.search.conditions import FeatureConditions
from calmix._audit.search.stats import SignificanceTest, Stats
from calmix._data.covariates import MIN_SEGMENT_ROWS
from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix.metrics._counts import sum_by_cell

# The fraction of the significance level that goes to single features. Pairs have the rest.
SINGLE_FEATURE_WEIGHT = 0.08

# Only this many features are paired: those with the smallest p-values alone. The Bonferroni
# correction still counts all pairs.
_MAX_PAIRED_FEATURES = 40

# The screen passes p-values up to this many times the significance level, because the test from
# sums is more conservative than the one from rows that confirms a segment.
_SCREEN_LENIENCY = 50

# The most candidates that are passed for one feature, or for one pair. This saves time.
_MAX_CANDIDATES_PER_FEATURE_SET = 4


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A segment that has passed the screen.

    Attributes:
        conditions: One or two features, each with the index of its condition.
        bonferroni_weight: The segment's fraction of the significance level.
        log_evidence: Its log likelihood ratio against calibration, plus the log of that weight.
    """

    conditions: Sequence[tuple[FeatureConditions, int]]
    bonferroni_weight: float
    log_evidence: float

    def holds(self, rows: slice = slice(None)) -> Array:
        """Return a mask of the rows that meet all the conditions."""
        masks = [feature.holds(index, rows) for feature, index in self.conditions]
        return np.logical_and.reduce(masks)


@dataclass(frozen=True)
class _Screening:
    """The result of screening one feature, or one pair."""

    smallest_p_value: float
    candidates: list[Candidate]


class SegmentScreen:
    """The approximate test of every segment on one feature or on two.

    Args:
        rows: The labelled predictions.
        all_rows_stats: The sums over all rows. The segments get the same class and tolerances.
        test: The significance test that suits these rows.
        alpha: The significance level that all segments share.
        row_step: For speed, only one row in this many is read.
    """

    def __init__(
        self, rows: Rows, all_rows_stats: Stats, test: SignificanceTest, alpha: float, row_step: int
    ) -> None:
        self._all_rows_stats = all_rows_stats
        self._test = test
        self._alpha = alpha
        self._screened_rows = slice(None, None, row_step)
        self._row_contributions = all_rows_stats.row_contributions(rows[self._screened_rows])

    def find_candidates(self, features: Sequence[FeatureConditions]) -> list[Candidate]:
        """Return the candidates of all features and pairs, with the strongest evidence first."""
        n_features = len(features)
        single_weight = (SINGLE_FEATURE_WEIGHT if n_features > 1 else 1) / n_features
        screenings = [self._screen([feature], single_weight) for feature in features]

        ranking = np.argsort([single.smallest_p_value for single in screenings], kind="stable")
        paired = [features[index] for index in np.sort(ranking[:_MAX_PAIRED_FEATURES])]
        for pair in combinations(paired, 2):
            # The pairs' weight is divided among all n (n − 1) / 2 pairs, screened or not.
            pair_weight = (1 - SINGLE_FEATURE_WEIGHT) * 2 / n_features / (n_features - 1)
            screenings.append(self._screen(pair, pair_weight))

        candidates = [candidate for screening in screenings for candidate in screening.candidates]
        return sorted(candidates, key=lambda candidate: -candidate.log_evidence)

    def _screen(self, features: Sequence[FeatureConditions], total_weight: float) -> _Screening:
        """Test every segment of one feature, or of one pair, which share `total_weight` of α."""
        stats = self._sum_segments(features)
        if len(features) == 1:
            # One feature has far fewer tests than a pair, so it can afford more equal weights. The
            # square root turns a broad and a narrow condition's 1 : 0.004 into 1 : 0.06.
            weights = features[0].weights ** 0.5
        else:
            weights = np.outer(features[0].weights, features[1].weights)
        is_tested = stats.weighted_rows >= MIN_SEGMENT_ROWS
        if not is_tested.any():
            return _Screening(np.inf, [])
        # Keep the segments with enough rows, as flat arrays, and divide the weight among them.
        weights = total_weight * weights[is_tested] / np.where(is_tested, weights, 0).sum()
        stats = stats[is_tested]
        condition_indices = np.argwhere(is_tested)  # (segments, features)

        adjusted_p_values = self._test.p_value(stats) / weights
        passed = np.flatnonzero(adjusted_p_values < _SCREEN_LENIENCY * self._alpha)
        log_evidence = stats[passed].log_likelihood_ratio + np.log(weights[passed])
        candidates = []
        for position in np.argsort(-log_evidence)[:_MAX_CANDIDATES_PER_FEATURE_SET]:
            segment = passed[position]
            indices = condition_indices[segment].tolist()
            candidate = Candidate(
                conditions=list(zip(features, indices, strict=True)),
                bonferroni_weight=weights[segment],
                log_evidence=log_evidence[position],
            )
            candidates.append(candidate)
        return _Screening(adjusted_p_values.min(), candidates)

    def _sum_segments(self, features: Sequence[FeatureConditions]) -> Stats:
        """Return each segment's sums: (conditions,), or (conditions, conditions) for a pair."""
        # Sum the rows by bin. For two features, each pair of bins counts as one bin.
        shape = [feature.n_bins for feature in features]
        bin_of_row = features[0].bin_of_row[self._screened_rows].astype(np.intp)
        if len(features) == 2:
            bin_of_row = (
                bin_of_row * features[1].n_bins + features[1].bin_of_row[self._screened_rows]
            )
        n_rows = len(bin_of_row)
        bin_sums = sum_by_cell(self._row_contributions, n_rows, bin_of_row, math.prod(shape))
        # Add up each condition's bins, which `membership` (conditions, bins) marks with 1.
        sums = bin_sums.reshape(-1, *shape) @ features[-1].membership.T
        if len(features) == 2:
            sums = features[0].membership @ sums
        return replace(self._all_rows_stats, sums=sums)
