"""Metrics over more rows than fit in memory."""

from typing import Self

import numpy as np

from calmix._arrays import ArrayLike, as_vector
from calmix._errors import CalmixError
from calmix._predictions import Probabilities
from calmix.metrics._binned import Bins, check_bins
from calmix.metrics._table import METRICS

_ROW_MEANS = "accuracy", "nll", "brier"


class Accumulator:
    """Accuracy, NLL, Brier, ECE and MCE, a batch at a time and in constant memory.

    The results equal those of one call on all the rows. Accumulators can be pickled, so workers can each fill one
    and `merge` them.

    Args:
        bins: How many bins to use.
        positive: A class's position, to judge its probability in place of the top label's.

    >>> Accumulator().update([1], [0.75]).update([0], [0.75]).compute()["ece"]
    0.25
    """

    def __init__(self, *, bins: int = 15, positive: int | None = None) -> None:
        check_bins(bins)
        self.bins, self.positive = bins, positive
        self._classes: int | None = None
        self._sums = np.zeros(len(_ROW_MEANS))
        self._count, self._gap = np.zeros(bins), np.zeros(bins)

    def update(self, y: ArrayLike, probs: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch. A batch that is refused changes nothing.

        Args:
            y: The class ids, (n,).
            probs: Probabilities (n, K), or (n,) for class 1.
            sample_weight: Sampling weights, (n,), on one scale in all batches.
        """
        weight = None if sample_weight is None else as_vector(sample_weight, "sample_weight")
        if weight is not None and not weight.any():
            return self
        rows = Probabilities.of(y, probs, weight)
        bins = Bins.equal_width(rows.events(self.positive), self.bins)
        self._expect(len(rows.classes))
        scale = 1.0 if weight is None else weight.mean()  # undoes the scaling of each batch's weights to a mean of 1
        self._sums += [METRICS[key].estimator(rows).value * len(rows) * scale for key in _ROW_MEANS]
        self._count += bins.count * scale
        self._gap += bins.sum(bins.events.residual) * scale
        return self

    def merge(self, other: Self) -> Self:
        """Add the rows that `other` has seen.

        Args:
            other: An accumulator with the same settings.
        """
        if (other.bins, other.positive) != (self.bins, self.positive):
            raise CalmixError(
                f"Cannot merge bins={other.bins}, positive={other.positive} into bins={self.bins}, "
                f"positive={self.positive}. Build the accumulators with the same settings."
            )
        if other._classes is not None:
            self._expect(other._classes)
        self._sums += other._sums
        self._count += other._count
        self._gap += other._gap
        return self

    def compute(self) -> dict[str, float]:
        """The metrics of all rows so far, by name."""
        total, filled = self._count.sum(), self._count > 0
        if not total:
            raise CalmixError("The accumulator has no rows. Call update(y, probs) first.")
        means = dict(zip(_ROW_MEANS, (self._sums / total).tolist(), strict=True))
        gaps = np.abs(self._gap[filled])
        return means | {"ece": float(gaps.sum() / total), "mce": float((gaps / self._count[filled]).max())}

    def _expect(self, classes: int) -> None:
        if self._classes not in (None, classes):
            raise CalmixError(
                f"These rows have {classes} classes and earlier ones had {self._classes}. Use one accumulator a model."
            )
        self._classes = classes
