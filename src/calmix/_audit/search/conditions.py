"""The conditions on single features from which segments are made.

A segment is the rows that meet one or two conditions, such as "age ≥ 65" or "region = north".
`feature_conditions` takes the table of features and lists the conditions, which segments.py then
tests for calibration errors.

A feature is binned without looking at the labels, and each condition is a set of its bins: one
category of a categorical feature, or a range of consecutive bins of a numeric one.

A numeric feature's bins are described by `Cuts`, which holds its sorted values (`ordered`) and the
number of those that lie below each cut (`places`). After those *value bins* comes one more bin, for
the missing values.

Each condition has a Bonferroni weight, which sets its fraction of the significance level. Broad
conditions (one category, or a third of the rows) get most of the weight, so that testing the many
finer ranges too costs little statistical power.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calmix._audit.findings import Condition, LevelCondition, RangeCondition
from calmix._data.bands import Cuts
from calmix._data.covariates import (
    MIN_SEGMENT_ROWS,
    SECONDS_PER_DAY,
    ColumnKind,
    Covariate,
    Covariates,
)
from calmix._utils.arrays import Array

# The quantiles at which a numeric feature is cut.
_QUANTILES = (0.03, 0.1, 0.2, 1 / 3, 1 / 2, 2 / 3, 0.8, 0.9, 0.97)

# A numeric feature with at most this many distinct values gets a bin for each.
_MAX_SEPARATE_VALUES = 12

# A numeric feature with at most this many distinct values, such as a stage from 1 to 4, is like a
# categorical one. The condition that it equals one of them is therefore weighted as broad.
_MAX_CATEGORY_LIKE_VALUES = 5

# Only this many of a categorical feature's most frequent categories are searched. A row's bin is
# stored in one byte, so this must stay below 256.
_MAX_CATEGORIES = 200

# The relative Bonferroni weights of the kinds of condition. Any fixed weights keep the false-alarm
# rate. They decide only which segments the search is most sensitive to.
_BROAD_WEIGHT = 1.0  # a category, a third of the rows, or the missing values
_MEDIUM_WEIGHT = 0.06  # the lower or the upper half of the rows
_NARROW_WEIGHT = 0.004  # any other bin, or range of bins from one end


@dataclass(frozen=True, kw_only=True)
class FeatureConditions(ABC):
    """All the conditions on one feature.

    Attributes:
        column: The feature's name.
        bin_of_row: Each row's bin, (rows,).
        membership: 1 where a condition holds in a bin, (conditions, bins).
        weights: Each condition's Bonferroni weight, (conditions,).
    """

    column: str
    bin_of_row: Array
    membership: Array
    weights: Array

    @property
    def n_bins(self) -> int:
        return self.membership.shape[1]

    def holds(self, index: int, rows: slice) -> Array:
        """Return whether the condition with this index holds in each of these rows."""
        holds_in_bin = self.membership[index] > 0
        return holds_in_bin[self.bin_of_row[rows]]

    @abstractmethod
    def describe(self, index: int) -> Condition:
        """Return one condition in terms of the feature's values."""


@dataclass(frozen=True, kw_only=True)
class _CategoryConditions(FeatureConditions):
    """One condition, such as "region = north", for each of a feature's `categories`."""

    categories: Sequence[str]

    def describe(self, index: int) -> Condition:
        return LevelCondition(self.column, self.categories[index])


@dataclass(frozen=True, kw_only=True)
class _RangeConditions(FeatureConditions):
    """Ranges of a numeric feature's bins. The last bin holds the missing values.

    Attributes:
        cuts: The feature's sorted values, and where they are cut into bins.
        bin_ranges: The bins of each condition. For example, range(0, 3) is the lowest three.
        is_date: Whether the values are dates, in days.
    """

    cuts: Cuts
    bin_ranges: Sequence[range]
    is_date: bool

    def describe(self, index: int) -> Condition:
        """Describe one condition as "missing", as one value ("visits = 2"), or by its limits.

        A range that includes the lowest or the highest value bin has no limit on that side, as in
        "age ≥ 65". A range with neither limit means "not missing".
        """
        bin_range = self.bin_ranges[index]
        missing_bin = self.n_bins - 1
        if bin_range.start == missing_bin:
            return LevelCondition(self.column, "")  # the empty string stands for "missing"
        has_low_limit = bin_range.start > 0
        has_high_limit = bin_range.stop < missing_bin
        first_bin = bin_range[0]
        last_bin = bin_range[-1]

        extremes = self.cuts.ends()  # each bin's least and greatest value, (bins, 2)
        least, _ = extremes[first_bin]
        _, greatest = extremes[last_bin]
        if has_low_limit and has_high_limit and least == greatest:
            return RangeCondition(self.column, float(least), float(least), self.is_date)

        round_limits = self.cuts.round_ends()  # for each bin, two round numbers that enclose it
        low, _ = round_limits[first_bin]
        _, high = round_limits[last_bin]
        return RangeCondition(
            self.column,
            low if has_low_limit else None,
            high if has_high_limit else None,
            self.is_date,
        )


def feature_conditions(features: Covariates | None) -> list[FeatureConditions]:
    """Return the conditions on each feature that has any."""
    by_feature: list[FeatureConditions] = []
    columns = features.columns if features else {}
    for column, feature in columns.items():
        if feature.kind == ColumnKind.CATEGORY:
            by_feature.append(_category_conditions(column, feature))
        elif not np.isnan(feature.values).all():
            by_feature.append(_range_conditions(column, feature))
    return [conditions for conditions in by_feature if len(conditions.weights)]


def _category_conditions(column: str, feature: Covariate) -> _CategoryConditions:
    """Make a condition of each category that is frequent enough. The others share the last bin."""
    codes = feature.values  # each row's index into `feature.levels`, or -1
    counts = np.bincount(codes[codes >= 0], minlength=len(feature.levels))
    # Search the most frequent categories, except any that is too rare or that every row has.
    most_frequent = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
    is_searchable = (counts >= MIN_SEGMENT_ROWS) & (counts < len(codes))
    searched = [code for code in most_frequent if is_searchable[code]]  # in the order of their bins
    other_bin = len(searched)
    # The array has one extra entry at its end, so that the code -1 also maps to `other_bin`.
    bin_of_code = np.full(len(counts) + 1, other_bin, np.uint8)
    bin_of_code[searched] = np.arange(len(searched))
    return _CategoryConditions(
        column=column,
        bin_of_row=bin_of_code[codes],
        membership=np.eye(len(searched), len(searched) + 1),  # condition i holds in bin i alone
        weights=np.full(len(searched), _BROAD_WEIGHT),
        categories=[feature.levels[code] for code in searched],
    )


def _range_conditions(column: str, feature: Covariate) -> _RangeConditions:
    """Bin a numeric or date feature, and make a condition of each weighted range of bins."""
    is_date = feature.kind == ColumnKind.DATE
    # Dates are converted to days, so that a cut at a round number falls on a whole day.
    values = feature.values / SECONDS_PER_DAY if is_date else feature.values
    is_missing = np.isnan(values)
    cuts, n_distinct = _cut_values(values[~is_missing])
    n_value_bins = len(cuts.places) + 1
    missing_bin = n_value_bins
    all_bins = range(missing_bin + 1)
    weight_by_range = _range_weights(cuts, n_distinct)
    if is_missing.any():
        missing = range(missing_bin, missing_bin + 1)
        not_missing = range(n_value_bins)
        weight_by_range[missing] = _BROAD_WEIGHT
        weight_by_range[not_missing] = _NARROW_WEIGHT
    membership = [[index in bin_range for index in all_bins] for bin_range in weight_by_range]
    return _RangeConditions(
        column=column,
        bin_of_row=np.where(is_missing, missing_bin, cuts.index(values)).astype(np.uint8),
        membership=np.array(membership, float),
        weights=np.array(list(weight_by_range.values())),
        cuts=cuts,
        bin_ranges=list(weight_by_range),
        is_date=is_date,
    )


def _cut_values(values: Array) -> tuple[Cuts, int]:
    """Cut values into bins, and count the distinct ones. If those are few, each gets a bin."""
    uncut = Cuts.of(values)  # this only sorts them
    sorted_values = uncut.ordered
    new_value_positions = 1 + np.flatnonzero(sorted_values[1:] > sorted_values[:-1])
    n_distinct = len(new_value_positions) + 1
    if n_distinct <= _MAX_SEPARATE_VALUES:
        return uncut.at(new_value_positions), n_distinct
    return uncut.at_quantiles(_QUANTILES).rounded(), n_distinct


def _range_weights(cuts: Cuts, n_distinct: int) -> dict[range, float]:
    """Map each range of bins that is a condition to its Bonferroni weight.

    The conditions are single bins, ranges from either end, the halves and the thirds. A range that
    is of several kinds keeps the largest weight, which is assigned last.

    For example, with six bins of equal size, range(0, 2) is a third and so is broad, range(0, 3) is
    a half, and range(0, 5) is narrow. range(1, 4) is none of those kinds, and is left out.

    Args:
        cuts: The feature's value bins.
        n_distinct: The number of distinct values.
    """
    n_value_bins = len(cuts.places) + 1
    if n_value_bins == 1:
        return {}

    fraction_below_cut = cuts.places / len(cuts.ordered)

    def bins_below(quantile: float) -> int:
        """Count the bins below the cut that is nearest to this quantile."""
        nearest_cut = int(np.abs(fraction_below_cut - quantile).argmin())
        return nearest_cut + 1  # cut 0 has one bin below it

    weights = {}
    for index in range(1, n_value_bins):
        bins_before = range(index)
        bins_from_here = range(index, n_value_bins)
        this_bin = range(index, index + 1)
        for bin_range in (bins_before, bins_from_here, this_bin):
            weights[bin_range] = _NARROW_WEIGHT
    median = bins_below(1 / 2)
    for half in (range(median), range(median, n_value_bins)):
        weights[half] = _MEDIUM_WEIGHT
    lower = bins_below(1 / 3)
    upper = bins_below(2 / 3)
    for third in (range(lower), range(lower, upper), range(upper, n_value_bins)):
        if third:  # ties can leave the middle third with no bins
            weights[third] = _BROAD_WEIGHT
    if n_distinct <= _MAX_CATEGORY_LIKE_VALUES:
        for index in range(n_value_bins):
            weights[range(index, index + 1)] = _BROAD_WEIGHT
    return weights
