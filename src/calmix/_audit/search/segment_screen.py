"""The fast first step of the search for miscalibrated segments, such as "age ≥ 65 and sex = male".

There are far too many segments to test each from its rows. But every condition on a feature is a
set of that feature's bins (conditions.py). So the rows are summed once by bin ("200 rows, 31.5
events expected, 44 observed"), or by pair of bins for two features, and a matrix product then gives
the sums of every segment. `SegmentScreen` tests those sums, and returns the most promising
segments as candidates. segments.py confirms or rejects them.

The segments share the significance level α by a weighted Bonferroni correction. Each has a weight
w, the weights add up to at most 1, and a segment is significant if its adjusted p-value, p / w, is
below α. Broad conditions ("age ≥ 50") get larger weights than narrow ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from calmix._audit.search.conditions import FeatureConditions
from calmix._audit.search.significance import SignificanceTest
from calmix._audit.search.stats import Stats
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

    smallest_adjusted_p_value: float
    candidates: list[Candidate]


class SegmentScreen:
    """The approximate test of every segment on one feature or on two.

    Args:
        rows: The labelled predictions.
        stats_template: Any `Stats` for these rows. It supplies the tolerances and the quantities to
            sum, such as the expected and the observed events. Its own sums are not used.
        test: The significance test that suits these rows.
        alpha: The significance level that all segments share.
        row_step: For speed, only one row in this many is read.
    """

    def __init__(
        self, rows: Rows, stats_template: Stats, test: SignificanceTest, alpha: float, row_step: int
    ) -> None:
        self._stats_template = stats_template
        self._test = test
        self._alpha = alpha
        self._screened_rows = slice(None, None, row_step)
        # What each row adds to each of the sums.
        self._row_contributions = stats_template.row_contributions(rows[self._screened_rows])

    def find_candidates(self, features: Sequence[FeatureConditions]) -> list[Candidate]:
        """Return the candidates of all features and pairs, with the strongest evidence first."""
        n_features = len(features)
        has_pairs = n_features > 1
        weight_of_all_singles = SINGLE_FEATURE_WEIGHT if has_pairs else 1
        single_weight = weight_of_all_singles / n_features
        screenings = [self._screen([feature], single_weight) for feature in features]

        ranking = np.argsort(
            [single.smallest_adjusted_p_value for single in screenings], kind="stable"
        )
        most_promising = np.sort(ranking[:_MAX_PAIRED_FEATURES])  # in the features' own order
        paired = [features[index] for index in most_promising]
        for pair in combinations(paired, 2):
            # The pairs' weight is divided among all n (n − 1) / 2 pairs, screened or not.
            pair_weight = (1 - SINGLE_FEATURE_WEIGHT) * 2 / n_features / (n_features - 1)
            screenings.append(self._screen(pair, pair_weight))

        candidates = [candidate for screening in screenings for candidate in screening.candidates]
        return sorted(candidates, key=lambda candidate: -candidate.log_evidence)

    def _screen(self, features: Sequence[FeatureConditions], total_weight: float) -> _Screening:
        """Test every segment of one feature, or of one pair, which share `total_weight` of α."""
        stats = self._sum_segments(features)
        is_tested = stats.weighted_rows >= MIN_SEGMENT_ROWS
        if not is_tested.any():
            return _Screening(np.inf, [])
        # Keep the segments with enough rows, as flat arrays, and divide the weight among them.
        relative_weights = np.where(is_tested, _relative_weights(features), 0)
        weights = total_weight * relative_weights[is_tested] / relative_weights.sum()
        stats = stats[is_tested]
        # For a pair, the entry [3, 0] is the first feature's condition 3 with the second's 0.
        condition_indices = np.argwhere(is_tested)  # (segments, features)

        adjusted_p_values = self._test.p_value(stats) / weights
        passed = np.flatnonzero(adjusted_p_values < _SCREEN_LENIENCY * self._alpha)
        log_evidence = stats[passed].log_likelihood_ratio + np.log(weights[passed])
        by_evidence = np.argsort(-log_evidence)  # positions in `passed`, the strongest first
        candidates = []
        for position in by_evidence[:_MAX_CANDIDATES_PER_FEATURE_SET]:
            segment_index = passed[position]
            indices = condition_indices[segment_index].tolist()
            candidate = Candidate(
                conditions=list(zip(features, indices, strict=True)),
                bonferroni_weight=weights[segment_index],
                log_evidence=log_evidence[position],
            )
            candidates.append(candidate)
        return _Screening(adjusted_p_values.min(), candidates)

    def _sum_segments(self, features: Sequence[FeatureConditions]) -> Stats:
        """Sum each segment, into `Stats` with one axis of conditions for each of the features."""
        # `membership` is (conditions, bins), and 1 where a condition holds in a bin.
        if len(features) == 1:
            [feature] = features
            bin_sums = self._sum_rows(self._bin_of_row(feature), feature.n_bins)
            sums = bin_sums @ feature.membership.T  # (n_sums, conditions)
        else:
            first, second = features
            # Number the pairs of bins row by row: with 10 bins in `second`, bins 2 and 3 give 23.
            bin_pair_of_row = self._bin_of_row(first) * second.n_bins + self._bin_of_row(second)
            bin_sums = self._sum_rows(bin_pair_of_row, first.n_bins * second.n_bins)
            bin_sums = bin_sums.reshape(-1, first.n_bins, second.n_bins)
            sums = first.membership @ (bin_sums @ second.membership.T)
        return replace(self._stats_template, sums=sums)

    def _bin_of_row(self, feature: FeatureConditions) -> Array:
        """Return each screened row's bin, in a type that is wide enough to number pairs of bins."""
        return feature.bin_of_row[self._screened_rows].astype(np.intp)

    def _sum_rows(self, bin_of_row: Array, n_bins: int) -> Array:
        """Sum the screened rows in each bin, (n_sums, bins)."""
        return sum_by_cell(self._row_contributions, len(bin_of_row), bin_of_row, n_bins)


def _relative_weights(features: Sequence[FeatureConditions]) -> Array:
    """Return each segment's Bonferroni weight up to a factor, from those of its conditions."""
    if len(features) == 2:
        return np.outer(features[0].weights, features[1].weights)
    # One feature has far fewer tests than a pair, so it can afford more equal weights. The square
    # root raises a narrow condition from 0.004 to 0.06 times the weight of a broad one.
    return features[0].weights ** 0.5
