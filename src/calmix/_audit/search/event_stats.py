"""A classifier's observed against expected events, in subsets of rows.

If a model gives 200 patients a mean risk of 15%, it expects 30 events. `EventStats` compares that
with the number observed, for an array of such subsets at once. The audit uses it to test whether a
subset is miscalibrated, and to judge whether the error is large enough to matter.

`Counts` does the statistics: the exact binomial test and the confidence interval, allowing for
sample weights and clustered rows. This module adapts it to `Stats`, the interface for classifiers
and regressions alike. A `Stats` stores `sums`, each subset's totals of the `row_contributions`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from calmix._audit.findings import Comparison, EventCounts
from calmix._audit.search.stats import TINY, CILevel, Stats
from calmix._data.predictions import BinaryForecasts
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts

# Tail probabilities underflow at a z of 37, so beyond this z, the log likelihood ratio is
# computed from the observed and predicted rates instead of from z.
_MAX_EXACT_Z = 30


@dataclass(frozen=True)
class EventStats(Stats):
    """Observed against expected events, by the exact binomial test of `Counts`.

    The inherited `tolerances` say how large an error may be. Their `gap` limits the difference of
    the true and the predicted rate, and `factor` limits their ratio, which matters for rare events.

    Attributes:
        limits_non_event_ratio: Whether `factor` also limits the ratio of the rates of non-events,
            so that 98% against 99% counts like 2% against 1%. It is False where the caller has
            already chosen the rarer outcome as the event.
    """

    is_classifier: ClassVar[bool] = True

    limits_non_event_ratio: bool = True

    @staticmethod
    def row_contributions(rows: BinaryForecasts) -> Sequence[Array | None]:
        """Return each row's weight, outcome, probability and variance terms. None stands for 1."""
        return Counts.terms(rows)

    @staticmethod
    def recalibrate(rows: BinaryForecasts, bin_of_row: Array) -> BinaryForecasts:
        """Scale each bin's probabilities toward 0 or toward 1, until they match its event rate.

        This removes the error that all rows share, so that the audit can test whether a subset has
        an error of its own. Half an event is added to each count, so that no rate is 0 or 1.

        For example, if a bin predicts 20% and 10% is observed, its probabilities are halved. If 60%
        is observed, those of the non-event are halved instead, so that none can exceed 1.
        """
        n_bins = bin_of_row.max() + 1
        counts = Counts.of(rows, bin_of_row, n_bins)
        # For each row, the observed and the predicted rate of its bin.
        observed = ((counts.observed + 0.5) / (counts.rows + 1))[bin_of_row]
        predicted = ((counts.expected + 0.5) / (counts.rows + 1))[bin_of_row]
        lowered = rows.probability * (observed / predicted)
        raised = 1 - (1 - rows.probability) * ((1 - observed) / (1 - predicted))
        return replace(rows, probability=np.where(observed < predicted, lowered, raised))

    @cached_property
    def counts(self) -> Counts:
        """The sums, interpreted as observed and expected events."""
        return Counts.from_sums(self.sums)

    def without(self, removed: Self) -> Self:
        """Return the sums of the rows that are left when `removed` is taken out."""
        return replace(self, sums=np.maximum(self.sums - removed.sums, 0))

    @property
    def predicted(self) -> Array:
        """The mean predicted probability."""
        return self.counts.forecast

    @property
    def observed(self) -> Array:
        """The fraction of the rows in which the event occurred."""
        return self.counts.rate

    @property
    def z(self) -> Array:
        """The exact binomial p-value as a normal deviate. It is positive for too many events."""
        return self.counts.z

    @property
    def log_likelihood_ratio(self) -> Array:
        """The evidence against the predictions, by which significant subsets are ranked.

        It is z² / 2. If z is too large to compute, it is the binomial n KL(observed ‖ predicted),
        where n is the effective sample size.
        """
        from scipy.special import rel_entr

        predicted = self.predicted.clip(TINY, 1 - 1e-16)  # the divergence is infinite at 0 and 1
        divergence = rel_entr(self.observed, predicted) + rel_entr(1 - self.observed, 1 - predicted)
        is_z_too_large = np.abs(self.z) > _MAX_EXACT_Z
        effective_size = self.counts.size
        return np.where(is_z_too_large, effective_size * divergence, self.z**2 / 2)

    @property
    def standard_error(self) -> Array:
        """The standard error of the event rate if the predicted probabilities are right."""
        return self.counts.claimed_error

    def bounds(self, ci_level: CILevel = 0.95) -> tuple[Array, Array]:
        """Return the confidence interval of the true event rate."""
        return self.counts.bounds(ci_level)

    def error_in_tolerances(self, true_mean: Array, rate_offset: Array | float = TINY) -> Array:
        """Return the error divided by the stricter tolerance, if the true rate were `true_mean`.

        For example, 2% against a predicted 1% is 0.2 times a `gap` of 0.05. But with a `factor` of
        1.25 it is log 2 / log 1.25 = 3.1 tolerances, which is returned. `rate_offset` is added to
        both rates in a ratio, to keep it finite.
        """

        def log_ratio(rate: Array, predicted: Array) -> Array:
            return np.abs(np.log(rate.clip(0) + rate_offset) - np.log(predicted + rate_offset))

        log_factor = log_ratio(true_mean, self.predicted)
        if self.limits_non_event_ratio:
            log_factor = np.maximum(log_factor, log_ratio(1 - true_mean, 1 - self.predicted))
        gap = np.abs(true_mean - self.predicted)
        return np.maximum(gap / self.tolerances.gap, log_factor / np.log(self.tolerances.factor))

    def compare(self, ci_level: float = 0.95) -> Comparison:
        """Describe one subset for a report: rates, counts, and if censoring left no outcome."""
        return replace(
            super().compare(ci_level),
            counts=event_counts(self.counts),
            lacks_outcomes=bool(self.counts.lacks_outcomes),
        )


def event_counts(counts: Counts) -> EventCounts:
    """Return the counts of a single subset as plain numbers."""
    return EventCounts(
        rows=float(counts.rows), expected=float(counts.expected), observed=float(counts.observed)
    )
