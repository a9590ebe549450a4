"""Telling duplicate rows from rows that are equal by chance.

Oversampling or a careless merge leaves duplicates, which make a model look better than it is. But
in a table of a few coarse columns, such as sex and region, independent rows are often equal too.
`find_duplicates` separates the two cases, with a heuristic of calmix's own:

1. Group the rows with equal features. Estimate each group's size by chance, if the columns were
   independent. Of 1,000 rows, half of them women and a tenth from Kent, 50 are women from Kent.
2. If every distinct row occurs a multiple of k times, the whole file was written out k times. Its
   repeats are duplicates, however coarse the columns are, and the counts are divided by k.
3. True duplicates share their target. If rows with equal features often do not, they are
   coincidences, and step 1 underestimated those because the columns are correlated. Each group's
   observed size then replaces its estimate.
4. Take the *rare* rows, which chance would hardly produce at all. If they repeat clearly more often
   than chance explains, by a Poisson test, their repeats are duplicates.

A *distinct row* is one combination of features and target. If a table has only a handful, it
would be left with too little data, so its repeats get a warning and count as independent rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calmix._data.clusters import ids_by_appearance, split_clusters
from calmix._data.splits import dense_rank
from calmix._utils.arrays import Array
from calmix._utils.notes import Doubt, warn_of_doubt

# Step 2 needs this many distinct rows. With fewer, their counts could share a factor by chance.
_MIN_ROWS_FOR_COMMON_FACTOR = 50
# Step 3. Rows with equal features are coincidences if their targets differ over this many times as
# often as two random rows' do. With two equally common classes, that is 0.2 × 50% of the pairs.
MAX_RELATIVE_DISAGREEMENT = 0.2
# Step 4. A row is rare if chance would produce fewer than this many rows like it.
_RARE_EXPECTED_COUNT = 0.05
# The null hypothesis allows this many times the repeats that chance is estimated to give.
_CHANCE_ALLOWANCE = 3
# The significance level of the test.
_SIGNIFICANCE = 0.01
# With fewer distinct rows than this, repeats are not treated as duplicates, and get a warning.
_MIN_DISTINCT_ROWS = 20


@dataclass(frozen=True)
class _FeatureGroups:
    """The rows, grouped by their features.

    Attributes:
        ids: An id for each row, which it shares with all rows that have equal features.
        probability: The probability of each row's features, if the columns were independent.
    """

    ids: Array
    probability: Array


@dataclass(frozen=True)
class _DistinctRows:
    """The distinct rows in one copy of the file. Each array has an entry for each of them.

    Attributes:
        counts: How many rows have each combination.
        feature_ids: An id for the combination's features alone.
        expected_feature_counts: How many rows would have those features by chance.
        target_ids: An id for the combination's target alone.
    """

    counts: Array
    feature_ids: Array
    expected_feature_counts: Array
    target_ids: Array


def find_duplicates(
    columns: Iterable[Array], y: Array, repeats_by_chance: bool = True
) -> Array | None:
    """Return a cluster id for each row, shared with its duplicates, or None if no row has any.

    The ids [0, 1, 0, 2] say that the third row duplicates the first.

    Args:
        columns: One array for each feature, with its values or their hashes. A generator is read
            only until all rows differ.
        y: The targets.
        repeats_by_chance: Whether independent rows can be equal. Photos, for example, cannot.
    """
    n_rows = len(y)
    groups = _group_by_features(columns, n_rows)
    if groups is None:
        return None
    target_ids = dense_rank(y)  # This numbers the distinct values 0, 1, 2, ...
    # Divide the groups by target, so that `row_ids` says which distinct row each row is.
    # `split_clusters(a, b)` gives two rows the same id if they are equal in both a and b.
    row_ids = ids_by_appearance(split_clusters(groups.ids, target_ids))
    counts = np.bincount(row_ids)  # the occurrences of each distinct row
    n_file_copies = count_file_copies(counts)

    if repeats_by_chance:
        _, first_rows = np.unique(row_ids, return_index=True)
        distinct = _DistinctRows(
            counts=counts / n_file_copies,
            feature_ids=groups.ids[first_rows],
            expected_feature_counts=groups.probability[first_rows] * n_rows / n_file_copies,
            target_ids=target_ids[first_rows],
        )
        expected_counts = _expected_counts(distinct, np.bincount(target_ids) / n_rows)
        is_duplicated = _repeats_beyond_chance(distinct.counts, expected_counts)
    else:
        is_duplicated = counts > 1

    if is_duplicated.any() and len(counts) < _MIN_DISTINCT_ROWS:
        _warn_of_few_distinct_rows(len(counts), n_rows)
        return None
    if n_file_copies == 1 and not is_duplicated.any():
        return None
    # Count the independent observations (originals) behind each distinct row. That is 1 if its
    # repeats are duplicates. If they are chance, it is the row's count in one copy of the file.
    n_originals = np.where(is_duplicated, 1, counts // n_file_copies)
    return _assign_to_originals(row_ids, counts, n_originals)


def _group_by_features(columns: Iterable[Array], n_rows: int) -> _FeatureGroups | None:
    """Group the rows with equal features, or return None if all rows differ (step 1)."""
    group_ids = np.zeros(n_rows, np.int64)
    probability = np.ones(n_rows)
    for column in columns:  # Each column divides the groups further.
        value_ids = dense_rank(column)
        group_ids = split_clusters(group_ids, value_ids)
        n_rows_with_same_value = np.bincount(value_ids)[value_ids]
        probability = probability * n_rows_with_same_value / n_rows
        n_groups = group_ids.max() + 1
        if n_groups == n_rows:
            return None
    return _FeatureGroups(group_ids, probability)


def count_file_copies(counts: Array) -> int:
    """Return how many times the whole file was written out, which is usually 1 (step 2).

    `counts` says how often each distinct row occurs. If all are 3, 6 or 9, the result is 3.
    """
    if len(counts) < _MIN_ROWS_FOR_COMMON_FACTOR:
        return 1
    return int(np.gcd.reduce(counts))


def _expected_counts(rows: _DistinctRows, target_frequencies: Array) -> Array:
    """Estimate how often chance alone would produce each distinct row (step 3)."""
    target_frequency = target_frequencies[rows.target_ids]
    expected_if_independent = rows.expected_feature_counts * target_frequency
    observed_feature_counts = np.bincount(rows.feature_ids, weights=rows.counts)[rows.feature_ids]
    # A row is suspect if it should be rare, and yet its features occur more than once.
    is_suspect = (expected_if_independent < _RARE_EXPECTED_COUNT) & (observed_feature_counts > 1)
    if not is_suspect.any():
        return expected_if_independent

    disagreement = _target_disagreement(rows, np.unique(rows.feature_ids[is_suspect]))
    # This is the probability that two random rows have different targets.
    chance_disagreement = 1 - target_frequencies @ target_frequencies
    # Duplicates would share their target. If these rows do not, their features repeat because the
    # columns depend on each other.
    are_coincidences = disagreement > MAX_RELATIVE_DISAGREEMENT * chance_disagreement
    if are_coincidences:
        return observed_feature_counts * target_frequency
    return expected_if_independent


def _target_disagreement(rows: _DistinctRows, feature_ids: Array) -> float:
    """Return how often two rows with equal features differ in target, averaged over these ids.

    Three rows with equal features and the targets A, A and B make 3 × 2 = 6 ordered pairs. Of
    those, 3² − (2² + 1²) = 4 differ in target, so the disagreement is 4/6.
    """
    group_sizes = np.bincount(rows.feature_ids, weights=rows.counts)[feature_ids]
    squared_counts = np.bincount(rows.feature_ids, weights=rows.counts**2)[feature_ids]
    n_pairs = group_sizes * (group_sizes - 1)
    n_differing_pairs = group_sizes**2 - squared_counts
    return float(np.mean(n_differing_pairs / n_pairs))


def _repeats_beyond_chance(counts: Array, expected_counts: Array) -> Array:
    """Return whether each distinct row's repeats are duplicates (step 4)."""
    is_rare = expected_counts < _RARE_EXPECTED_COUNT
    n_repeats = (counts[is_rare] - 1).sum()
    if n_repeats == 0:
        return np.zeros(len(counts), bool)
    from scipy.special import pdtrc  # slow to import

    # A rare row's expected count is also the chance that some other row equals it. The sum counts
    # each such pair from both of its rows, and a pair makes one repeat.
    expected_repeats = _CHANCE_ALLOWANCE * expected_counts[is_rare].sum() / 2
    # pdtrc(k, mean) is the chance that a Poisson count exceeds k.
    p_value = pdtrc(n_repeats - 1, expected_repeats)
    return is_rare & (counts > 1) & (p_value < _SIGNIFICANCE)


def _assign_to_originals(row_ids: Array, counts: Array, n_originals: Array) -> Array:
    """Return cluster ids that divide each distinct row's occurrences into `n_originals` clusters.

    For example, a row that occurs twice by chance, in a file that was written out three times, has
    six occurrences. They are dealt in turn to two originals, which makes two clusters of three.

    Args:
        row_ids: Which distinct row each row is.
        counts: How often each distinct row occurs.
        n_originals: How many independent observations each distinct row stands for.
    """
    n_rows = len(row_ids)
    # Number each distinct row's occurrences: `row_ids` [0, 1, 0, 0, 1] give [0, 0, 1, 2, 1].
    order = np.argsort(row_ids, kind="stable")
    starts_in_order = np.cumsum(counts) - counts
    occurrence = np.empty(n_rows, np.int64)
    occurrence[order] = np.arange(n_rows) - np.repeat(starts_in_order, counts)
    original = occurrence % n_originals[row_ids]
    return split_clusters(row_ids, original)


def _warn_of_few_distinct_rows(n_distinct: int, n_rows: int) -> None:
    """Warn that there are too few distinct rows for their repeats to be treated as duplicates."""
    observation = (
        f"Only {n_distinct} of the {n_rows:,} rows are distinct, and their repeats are "
        "treated as independent observations."
    )
    advice = "If they are duplicates, the results are too optimistic: give each row only once."
    warn_of_doubt(Doubt(observation, advice))
