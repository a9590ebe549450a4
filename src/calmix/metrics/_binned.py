"""Calibration errors that compare confidence with accuracy in bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calmix._arrays import Array, ArrayLike, chunks
from calmix._errors import check_count
from calmix.metrics._estimates import GapSum, Interval, wilson
from calmix.metrics._interval import estimated_by
from calmix.metrics._rows import Classified, Events

MAX_BINS = 10_000


def check_bins(bins: int) -> None:
    check_count("bins", bins, 1, MAX_BINS)


def bin_index(probability: Array, bins: int) -> Array:
    """Which of the equal bins (low, high] each probability is in; 0 joins the first."""
    # Shrinking by one rounding error keeps 0.2 in the bin that ends at 0.2, however its float type rounded it.
    scale = bins * (1 - float(np.finfo(probability.dtype).eps))
    return np.multiply(probability, scale, dtype=np.float64).astype(np.intp)


@dataclass(frozen=True)
class Bins:
    """Forecasts sorted into bins. The sums have one entry for each bin, empty ones too."""

    events: Events
    index: Array
    size: int

    @classmethod
    def equal_width(cls, events: Events, bins: int) -> "Bins":
        check_bins(bins)
        return cls(events, bin_index(events.probability, bins), bins)

    @classmethod
    def equal_mass(cls, events: Events, bins: int) -> "Bins":
        """Edges are values that occur, so tied rows share a bin and the order of rows does not matter."""
        check_bins(bins)
        edges = np.quantile(events.probability, np.arange(1, bins) / bins, method="inverted_cdf", weights=events.weight)
        return cls(events, np.searchsorted(edges, events.probability), bins)

    def sum(self, values: Array) -> Array:
        return np.bincount(self.index, self.events.weigh(values), self.size)

    @cached_property
    def count(self) -> Array:
        return np.bincount(self.index, self.events.weight, self.size)

    @cached_property
    def effective_count(self) -> Array:
        """How many unweighted rows would pin a bin's accuracy down as well."""
        if self.events.weight is None:
            return self.count
        return _ratio(self.count**2, self.sum(self.events.weight))

    @cached_property
    def confidence(self) -> Array:
        return _ratio(self.sum(self.events.probability), self.count)

    @cached_property
    def accuracy(self) -> Array:
        return np.minimum(_ratio(self.sum(self.events.y), self.count), 1)


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, 1)


def residuals(events: Events) -> Array:
    return np.subtract(events.y, events.probability, dtype=np.float64)


def total_weight(events: Events) -> float:
    return len(events) if events.weight is None else float(events.weight.sum())


def gap_variance(bins: Bins) -> Array:
    """The variance of each bin's share of the gap: as observed, or as the forecasts claim if that is more."""
    events, total = bins.events, total_weight(bins.events)
    residual = residuals(events)
    observed = bins.sum(events.weigh(residual**2)) - bins.sum(residual) ** 2 / total
    claimed = bins.sum(events.weigh(events.probability * (1 - events.probability)))
    return np.maximum(observed, claimed) / total**2


def unseen_variance(events: Events) -> float:
    """Two surprises that a sample of this size could have missed, as in Agresti and Coull's interval."""
    return 2 * (1 if events.weight is None else float(np.mean(events.weight**2))) / total_weight(events) ** 2


def binned_estimate(bins: Bins) -> GapSum:
    gaps = bins.sum(residuals(bins.events)) / total_weight(bins.events)
    return GapSum(gaps, lambda: gap_variance(bins), unseen=unseen_variance(bins.events), most=1)


@dataclass(frozen=True)
class LargestGap:
    """The interval comes from bounds that hold for all bins at once."""

    bins: Bins

    @property
    def value(self) -> float:
        return float(np.abs(self.bins.accuracy - self.bins.confidence).max())

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        from scipy.special import betaincinv

        filled = self.bins.count > 0
        count, confidence = self.bins.effective_count[filled], self.bins.confidence[filled]
        hits, tail = self.bins.accuracy[filled] * count, (1 - level) / 2
        # Exact binomial bounds for the lower end, which one lucky small bin would otherwise lift off zero.
        least = np.nan_to_num(betaincinv(hits, count - hits + 1, tail / len(count)), nan=0)
        most = np.nan_to_num(betaincinv(hits + 1, count - hits, 1 - tail / len(count)), nan=1)
        low = max(np.maximum(least - confidence, confidence - most).max(), 0)
        least, most = wilson(self.bins.accuracy[filled], count, level)
        return Interval(self.value, float(low), float(np.maximum(confidence - least, most - confidence).max()))


def ece_estimate(rows: Classified, bins: int = 15, positive: int | None = None) -> GapSum:
    return binned_estimate(Bins.equal_width(rows.events(positive), bins))


def adaptive_ece_estimate(rows: Classified, bins: int = 15, positive: int | None = None) -> GapSum:
    return binned_estimate(Bins.equal_mass(rows.events(positive), bins))


def mce_estimate(rows: Classified, bins: int = 15, positive: int | None = None) -> LargestGap:
    return LargestGap(Bins.equal_width(rows.events(positive), bins))


def classwise_ece_estimate(rows: Classified, bins: int = 15) -> GapSum:
    """All classes in one pass over the rows: a pass for each class would read a wide table column by column."""
    check_bins(bins)
    size, offsets = rows.classes * bins, np.arange(rows.classes) * bins
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    gaps, observed, claimed = np.zeros((3, size))
    for part in chunks(rows.probs):
        block = np.minimum(rows.probs[part], 1)
        index = (bin_index(block, bins) + offsets).ravel()
        forecast = block * weight[part, None]
        residual = -forecast
        residual[np.arange(len(block)), rows.y[part]] += weight[part]
        gaps += np.bincount(index, residual.ravel(), size)
        observed += np.bincount(index, (residual**2).ravel(), size)
        claimed += np.bincount(index, (forecast * (weight[part, None] - forecast)).ravel(), size)
    total = weight.sum() * rows.classes
    # Each mistake moves two classes' gaps together, which at most doubles the variance of their sum.
    variance = 2 * np.maximum(observed, claimed) / total**2
    return GapSum(gaps / total, lambda: variance, unseen=8 * np.mean(weight**2) / total**2, most=1)


@estimated_by(Classified.of, ece_estimate)
def ece(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Expected calibration error (Guo et al. 2017): Σ over equal bins of share · |accuracy − mean confidence|.

    It judges the top label. `positive=k` judges class k's probability against how often class k occurs.

    >>> ece([1, 1], [0.25, 0.75]), ece([1, 1], [0.25, 0.75], positive=1)
    (0.25, 0.5)
    """
    return ece_estimate(Classified.of(y, probs, sample_weight), bins, positive).value


@estimated_by(Classified.of, adaptive_ece_estimate)
def adaptive_ece(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """`ece` with bins that hold equal shares of the rows. Rows of equal confidence stay in one bin.

    >>> adaptive_ece([1, 1, 1, 0], [0.75, 0.75, 0.75, 0.75])
    0.0
    """
    return adaptive_ece_estimate(Classified.of(y, probs, sample_weight), bins, positive).value


@estimated_by(Classified.of, mce_estimate)
def mce(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    bins: int = 15,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Maximum calibration error: the largest |accuracy − mean confidence| among the bins of `ece`.

    >>> mce([1, 0], [1.0, 0.75])
    0.75
    """
    return mce_estimate(Classified.of(y, probs, sample_weight), bins, positive).value


@estimated_by(Classified.of, classwise_ece_estimate)
def classwise_ece(y: ArrayLike, probs: ArrayLike, *, bins: int = 15, sample_weight: ArrayLike | None = None) -> float:
    """The mean over classes k of `ece(positive=k)`.

    >>> classwise_ece([1, 1], [0.25, 0.75])
    0.5
    """
    return classwise_ece_estimate(Classified.of(y, probs, sample_weight), bins).value
