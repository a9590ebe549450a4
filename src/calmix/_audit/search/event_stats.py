"""A classifier's observed against expected events, in subsets of rows.

If a model gives 200 patients a mean risk of 15%, it expects 30 events. `EventStats` compares that
with the number observed, for an array of such subsets at once. The audit uses it to test whether a
subset is miscalibrated, and to judge whether the error is large enough to matter.

`Counts` does the statistics: the exact binomial test and the confidence interval, allowing for
sample weights and clustered rows. This module adapts it to `Stats`, the interface that the search
for calibration errors uses for classifiers and regressions alike.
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

    With a predicted rate p and a true rate r, the error over its tolerance is the largest of
    |r − p| / gap, |log(r / p)| / log(factor) and |log((1 − r) / (1 − p))| / log(factor). Here gap
    and factor are the tolerances for a difference of rates and for their ratio.

    Attributes:
        limits_non_event_ratio: Whether the third of these applies.
    """

    is_classifier: ClassVar[bool] = True

    limits_non_event_ratio: bool = True

    @staticmethod
    def row_contributions(rows: BinaryForecasts) -> Sequence[Array | None]:
        return Counts.terms(rows)

    @staticmethod
    def recalibrate(rows: BinaryForecasts, bin_of_row: Array) -> BinaryForecasts:
        """Scale each bin's probabilities toward 0 or toward 1, until they match its event rate.

        Half an event is added to each count, so that no rate is exactly 0 or 1.
        """
        counts = Counts.of(rows, bin_of_row, bin_of_row.max() + 1)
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
        return self.counts.z

    @property
    def log_likelihood_ratio(self) -> Array:
        """The evidence against the predictions: z² / 2, or n KL(observed ‖ predicted) at huge z."""
        from scipy.special import rel_entr

        predicted = self.predicted.clip(TINY, 1 - 1e-16)
        divergence = rel_entr(self.observed, predicted) + rel_entr(1 - self.observed, 1 - predicted)
        is_z_too_large = np.abs(self.z) > _MAX_EXACT_Z
        return np.where(is_z_too_large, self.counts.size * divergence, self.z**2 / 2)

    @property
    def standard_error(self) -> Array:
        """The standard error of the event rate if the predicted probabilities are right."""
        return self.counts.claimed_error

    def bounds(self, ci_level: CILevel = 0.95) -> tuple[Array, Array]:
        return self.counts.bounds(ci_level)

    def error_over_tolerance(self, value: Array, smoothing: Array | float = TINY) -> Array:
        def log_ratio(rate: Array, predicted: Array) -> Array:
            return np.abs(np.log(rate.clip(0) + smoothing) - np.log(predicted + smoothing))

        relative = log_ratio(value, self.predicted)
        if self.limits_non_event_ratio:
            relative = np.maximum(relative, log_ratio(1 - value, 1 - self.predicted))
        absolute = np.abs(value - self.predicted)
        return np.maximum(absolute / self.tolerances.gap, relative / np.log(self.tolerances.factor))

    def compare(self, ci_level: float = 0.95) -> Comparison:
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
