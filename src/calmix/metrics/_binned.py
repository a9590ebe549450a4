"""Calibration errors that compare confidence with accuracy in bins.

A bin's gap is its observed frequency (accuracy) minus its mean predicted probability (confidence).
The expected calibration error (ECE) averages the absolute gaps, and the maximum calibration error
(MCE) takes the largest.

Each public metric has an `_estimate` function that takes checked predictions. It returns an object
with the metric's `value`, which can also compute a confidence `interval`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import BinaryForecasts, Probabilities, TopLabels
from calmix._utils.arrays import Array, ArrayLike, row_chunks
from calmix._utils.validation import check_count
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import GapSum, Interval, wilson_interval

MAX_BINS = 10_000


def check_bins(bins: int) -> None:
    """Require a usable number of bins."""
    check_count("bins", bins, most=MAX_BINS)


def bin_index(probability: Array, bins: int) -> Array:
    """Return each probability's bin among equal-width bins (low, high]. The first includes 0."""
    # Shrinking by one rounding error keeps 0.2 in the bin that ends at 0.2, whichever way its
    # float type rounded it.
    scale = bins * (1 - float(np.finfo(probability.dtype).eps))
    index = np.empty(probability.shape, np.intp)
    # The cast rounds each product down as it is written, so no array of products is made.
    return np.multiply(probability, scale, out=index, dtype=np.float64, casting="unsafe")


@dataclass(frozen=True)
class Bins:
    """Forecasts sorted into bins. Each statistic has an entry for every bin, even an empty one.

    Attributes:
        events: The forecasts and their outcomes.
        index: Each row's bin.
        size: The number of bins.
    """

    events: BinaryForecasts
    index: Array
    size: int

    @classmethod
    def equal_width(cls, events: BinaryForecasts, bins: int) -> "Bins":
        """Divide the range from 0 to 1 into bins of equal width."""
        check_bins(bins)
        return cls(events, bin_index(events.probability, bins), bins)

    @classmethod
    def equal_mass(cls, events: BinaryForecasts, bins: int) -> "Bins":
        """Bin by quantile. Tied rows share a bin, so the order of the rows does not matter."""
        check_bins(bins)
        levels = np.arange(1, bins) / bins
        sorted_rows = events.sorted_rows
        weight = None if events.weight is None else sorted_rows.weight
        edges = np.quantile(sorted_rows.ordered, levels, method="inverted_cdf", weights=weight)
        return cls(events, np.searchsorted(edges, events.probability), bins)

    def sum(self, values: Array) -> Array:
        """Return the weighted sum of the values in each bin."""
        return np.bincount(self.index, self.events.weigh(values), self.size)

    def variance(self, row_variance: Array) -> Array:
        """Return the variance of each bin's `sum`, allowing for weights and clusters."""
        if self.events.variance_weight is not None:
            row_variance = row_variance * self.events.variance_weight
        return np.bincount(self.index, row_variance, self.size)

    @cached_property
    def count(self) -> Array:
        """The total weight in each bin."""
        return np.bincount(self.index, self.events.weight, self.size)

    @cached_property
    def effective_count(self) -> Array:
        """The number of independent, unweighted rows that would fix each bin's accuracy as well."""
        if self.events.is_simple_sample:
            return self.count
        if self.events.follow_up:  # Some outcomes are censored.
            size = Counts.of(self.events, self.index, self.size).size
        else:
            size = _divide_filled(self.count**2, self.variance(np.ones(len(self.index))))
        return size.clip(min=1e-9)

    @cached_property
    def confidence(self) -> Array:
        """The mean predicted probability in each bin."""
        return _divide_filled(self.sum(self.events.probability), self.count)

    @cached_property
    def accuracy(self) -> Array:
        """The observed frequency of the event in each bin."""
        return np.minimum(_divide_filled(self.sum(self.events.y), self.count), 1)


def _divide_filled(sums: Array, counts: Array) -> Array:
    """Divide bin by bin, leaving the 0 of an empty bin."""
    return sums / np.where(counts > 0, counts, 1)


def gap_variance(bins: Bins) -> Array:
    """Return the variance of each bin's term in the ECE.

    It is the larger of the observed variance and the one that the forecasts predict, because a bin
    with few rows can show too little by chance.
    """
    events = bins.events
    residual = events.residual
    observed = bins.variance(residual**2) - bins.sum(residual) ** 2 / events.total_weight
    predicted = bins.variance(events.probability * (1 - events.probability))
    return np.maximum(observed, predicted) / events.total_weight**2


def unseen_variance(events: BinaryForecasts) -> float:
    """Return a variance to add to the ECE's, for mistakes that are too rare to have occurred.

    As in the Agresti-Coull interval, two pseudo-rows with the unexpected outcome are imagined. Each
    would move the ECE by about 1 / n.
    """
    effective_size: float = len(events)
    if events.variance_weight is not None:
        effective_size = float(events.total_weight**2 / events.variance_weight.sum())
    return 2 / effective_size**2


def _gap_sum(events: BinaryForecasts, residuals: Array, make_bins: Callable[[], Bins]) -> GapSum:
    """Return the calibration error, given the weighted sum of the residuals in each bin."""
    return GapSum(
        gaps=residuals / events.total_weight,
        variance=lambda: gap_variance(make_bins()),
        unseen_variance=unseen_variance(events),
        upper_limit=1,
    )


@dataclass(frozen=True)
class LargestGap:
    """The largest absolute gap between accuracy and confidence in any bin."""

    bins: Bins

    @property
    def value(self) -> float:
        return float(np.abs(self.bins.accuracy - self.bins.confidence).max())

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """Return the largest gap that the bins' intervals prove, and the largest that they allow.

        The lower end uses Clopper-Pearson intervals with a Bonferroni correction, so that one
        unlucky small bin does not lift it above zero. The upper end uses Wilson intervals.
        """
        from scipy.special import betaincinv

        filled = self.bins.count > 0
        count = self.bins.effective_count[filled]
        confidence = self.bins.confidence[filled]
        accuracy = self.bins.accuracy[filled]

        hits = accuracy * count
        tail = (1 - level) / 2 / len(count)
        exact_low = np.nan_to_num(betaincinv(hits, count - hits + 1, tail), nan=0)
        exact_high = np.nan_to_num(betaincinv(hits + 1, count - hits, 1 - tail), nan=1)
        proven_gap = np.maximum(exact_low - confidence, confidence - exact_high).max()

        wilson_low, wilson_high = wilson_interval(accuracy, count, level)
        possible_gap = np.maximum(confidence - wilson_low, wilson_high - confidence).max()
        return Interval(self.value, float(max(proven_gap, 0)), float(possible_gap))


def ece_estimate(rows: TopLabels, bins: int = 15, positive: int | None = None) -> GapSum:
    return equal_width_estimate(rows.events(positive), bins)


def equal_width_estimate(events: BinaryForecasts, bins: int) -> GapSum:
    """Return the calibration error of these forecasts over bins of equal width."""
    check_bins(bins)
    residuals = np.zeros(bins)
    # On a million rows, allocating the temporary arrays whole would double the time of this loop.
    for chunk in row_chunks(events.probability[:, None]):
        part = events[chunk]
        residuals += Bins.equal_width(part, bins).sum(part.residual)
    return _gap_sum(events, residuals, lambda: Bins.equal_width(events, bins))


def adaptive_ece_estimate(rows: TopLabels, bins: int = 15, positive: int | None = None) -> GapSum:
    events = rows.events(positive)
    binned = Bins.equal_mass(events, bins)
    return _gap_sum(events, binned.sum(events.residual), lambda: binned)


def mce_estimate(rows: TopLabels, bins: int = 15, positive: int | None = None) -> LargestGap:
    return LargestGap(Bins.equal_width(rows.events(positive), bins))


def classwise_ece_estimate(rows: Probabilities, bins: int = 15) -> GapSum:
    """Return the mean of every class's ECE.

    All classes are binned in one pass, since reading a wide table column by column is slow. The
    bins of class k have the indices from k · bins up.
    """
    check_bins(bins)
    n_classes = len(rows.classes)
    weight = rows.weigh(np.ones(len(rows)))
    if rows.cluster is None:
        variance_weight = weight**2
    else:
        one_hot = rows.y[:, None] == np.arange(n_classes)
        variance_weight = rows.variance_weights(one_hot - rows.probs)

    size = n_classes * bins
    first_bin_of_class = np.arange(n_classes) * bins
    gaps = np.zeros(size)
    observed_variance = np.zeros(size)
    predicted_variance = np.zeros(size)
    for chunk in row_chunks(rows.probs):
        probs = np.minimum(rows.probs[chunk], 1)
        index = (bin_index(probs, bins) + first_bin_of_class).ravel()
        residual = np.negative(probs, dtype=np.float64)
        residual[np.arange(len(probs)), rows.y[chunk]] += 1  # This gives one_hot(y) − probs.
        row_factor = variance_weight[chunk, None]
        gaps += np.bincount(index, (residual * weight[chunk, None]).ravel(), size)
        observed_variance += np.bincount(index, (residual**2 * row_factor).ravel(), size)
        predicted_variance += np.bincount(index, (probs * (1 - probs) * row_factor).ravel(), size)

    total = weight.sum() * n_classes
    # Each mistake moves the gaps of two classes, which at most doubles the variance of their sum.
    variance = 2 * np.maximum(observed_variance, predicted_variance) / total**2
    # As in `unseen_variance`, two mistakes are imagined. Here each moves the gaps of two classes.
    effect_of_one_mistake = 2 * variance_weight.sum() / weight.sum() / total
    return GapSum(
        gaps=gaps / total,
        variance=lambda: variance,
        unseen_variance=2 * effect_of_one_mistake**2,
        upper_limit=1,
    )


def ece(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the expected calibration error (Guo et al. 2017).

    The rows are sorted by confidence into bins of equal width. The ECE is the sum over the bins of
    (fraction of rows) · |accuracy − mean confidence|.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        bins: How many bins to use.
        positive: The index of a class, to measure its probability and not the top class's.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> ece([1, 1], [0.25, 0.75]), ece([1, 1], [0.25, 0.75], positive=1)
    (0.25, 0.5)
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return ece_estimate(rows, bins, positive).value


def adaptive_ece(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute `ece` with bins that hold equal numbers of rows. Tied rows stay in one bin.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        bins: How many bins to use.
        positive: The index of a class, to measure its probability and not the top class's.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> adaptive_ece([1, 1, 1, 0], [0.75, 0.75, 0.75, 0.75])
    0.0
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return adaptive_ece_estimate(rows, bins, positive).value


def mce(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the maximum calibration error: the largest gap in any of the bins of `ece`.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        bins: How many bins to use.
        positive: The index of a class, to measure its probability and not the top class's.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> mce([1, 0], [1.0, 0.75])
    0.75
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return mce_estimate(rows, bins, positive).value


def classwise_ece(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the mean over the classes k of `ece(positive=k)`.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        bins: How many bins to use.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> classwise_ece([1, 1], [0.25, 0.75])
    0.5
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return classwise_ece_estimate(rows, bins).value
