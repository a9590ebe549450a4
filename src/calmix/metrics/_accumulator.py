"""Metrics over more rows than fit in memory."""

from typing import Self

import numpy as np

from calmix._data.dense import IGNORE_INDEX, NoLabels, flatten_positions
from calmix._data.predictions import Probabilities
from calmix._utils.arrays import ArrayLike, as_vector
from calmix._utils.errors import CalmixError
from calmix._utils.mistaken_logits import check_not_probabilities
from calmix._utils.scores import as_logits, as_scores, softmax
from calmix.metrics._binned import Bins, check_bins
from calmix.metrics._table import METRICS

_ROW_MEANS = "accuracy", "nll", "brier"  # the metrics that are a mean of one score per row


class Accumulator:
    """Accuracy, NLL, Brier score, ECE and MCE, accumulated over batches in constant memory.

    The results equal those of one call on all the rows. Accumulators can be pickled, so workers can
    each fill one and `merge` them.

    Args:
        bins: How many bins to use.
        positive: The index of a class, to measure its probability and not the top class's.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> Accumulator().update([1], [0.75]).update([0], [0.75]).compute()["ece"]
    0.25
    """

    def __init__(
        self,
        *,
        bins: int = 15,
        positive: int | None = None,
        ignore_index: int = IGNORE_INDEX,
        class_dim: int = 1,
    ) -> None:
        check_bins(bins)
        self.bins = bins
        self.positive = positive
        self.ignore_index = ignore_index
        self.class_dim = class_dim
        self.reset()

    def reset(self) -> Self:
        """Forget all rows, and keep the settings."""
        self._n_classes: int | None = None
        self._score_sums = np.zeros(len(_ROW_MEANS))
        self._bin_weights = np.zeros(self.bins)
        self._bin_residual_sums = np.zeros(self.bins)  # Σ weight · (outcome − confidence)
        return self

    def update(
        self,
        y: ArrayLike,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        ignore_index: int | None = None,
        class_dim: int | None = None,
    ) -> Self:
        """Add a batch. A batch that raises an error leaves the accumulator unchanged.

        Args:
            y: The class ids, (n,), or one for each pixel or token, (B, ...).
            probs: Probabilities (n, K), or (n,) for class 1. For pixels or tokens, (B, K, ...).
            logits: Logits of the same shape, in place of `probs`.
            sample_weight: Sampling weights, (n,), on one scale in all batches.
            ignore_index: Overrides the accumulator's `ignore_index` for this batch.
            class_dim: Overrides the accumulator's `class_dim` for this batch.
        """
        if (probs is None) == (logits is None):
            raise CalmixError("update takes either probs or logits=. Give one of them.")
        if ignore_index is None:
            ignore_index = self.ignore_index
        class_dim = class_dim or self.class_dim
        scores = logits if probs is None else probs
        try:
            flat = flatten_positions(
                y,
                scores,
                sample_weight,
                clusters=None,
                ignore_index=ignore_index,
                class_dim=class_dim,
            )
        except NoLabels:
            return self
        weight = None if flat.weight is None else as_vector(flat.weight, "sample_weight")
        if weight is not None and not weight.any():
            return self
        scores = flat.scores
        if probs is None:
            check_not_probabilities(as_scores(scores, "logits"), "Pass them as probs.")
            scores = softmax(as_logits(scores))
        rows = Probabilities.of(
            flat.y, scores, weight, ignore_index=ignore_index, class_dim=class_dim
        )
        bins = Bins.equal_width(rows.events(self.positive), self.bins)
        self._record_class_count(len(rows.classes))

        # `rows` scaled this batch's weights to a mean of 1, which must be undone.
        scale = 1.0 if weight is None else weight.mean()
        means = np.array([METRICS[name].estimator(rows).value for name in _ROW_MEANS])
        self._score_sums += means * len(rows) * scale
        self._bin_weights += bins.count * scale
        self._bin_residual_sums += bins.sum(bins.events.residual) * scale
        return self

    def merge(self, other: Self) -> Self:
        """Add the rows that `other` has seen.

        Args:
            other: An accumulator with the same settings.
        """
        if (other.bins, other.positive) != (self.bins, self.positive):
            raise CalmixError(
                f"Cannot merge bins={other.bins}, positive={other.positive} into "
                f"bins={self.bins}, positive={self.positive}. Build the accumulators with the same "
                "settings."
            )
        if other._n_classes is not None:
            self._record_class_count(other._n_classes)
        self._score_sums += other._score_sums
        self._bin_weights += other._bin_weights
        self._bin_residual_sums += other._bin_residual_sums
        return self

    def compute(self) -> dict[str, float]:
        """Return the metrics of all rows so far, by name."""
        total = self._bin_weights.sum()
        if not total:
            raise CalmixError("The accumulator has no rows. Call update(y, probs) first.")
        means = dict(zip(_ROW_MEANS, (self._score_sums / total).tolist(), strict=True))
        filled = self._bin_weights > 0
        gaps = np.abs(self._bin_residual_sums[filled])
        return means | {
            "ece": float(gaps.sum() / total),
            "mce": float((gaps / self._bin_weights[filled]).max()),
        }

    def _record_class_count(self, n_classes: int) -> None:
        """Remember the number of classes, and raise an error if earlier rows had another."""
        if self._n_classes not in (None, n_classes):
            raise CalmixError(
                f"These rows have {n_classes} classes, but earlier rows had {self._n_classes}. "
                "Use a separate accumulator for each model."
            )
        self._n_classes = n_classes
