"""Keeping the monitor's sequential test valid if the rows have sampling weights.

The test multiplies its evidence by each row's *payoff*, which without weights is the row's
likelihood ratio. Weights may depend on the outcome, as when one non-event in five is kept. To raise
each ratio to the power of its weight would overstate the evidence. Instead, there are two steps.

1. Let W₁ and W₀ be the typical weights of events and of non-events. If every row had its outcome's
   typical weight, the log would be a case-control sample. The odds of an event in such a sample are
   those in the population times W₀ / W₁ (Prentice and Pyke 1979). The likelihood ratios are
   computed from those odds.
2. A row whose weight is f times the typical one has the payoff 1 + stake × f × (ratio − 1). This is
   linear in the weight, so by the argument of Horvitz and Thompson its mean is at most 1 under the
   null hypothesis. The stake is 1, or less if a payoff could otherwise come near 0.

Both steps are exact if W₁, W₀ and the largest f are fixed in advance. These describe the sampling
design, which is not known, so they are estimated from the rows so far and the next thousand. The
false-alarm rate is therefore approximate, and benchmarks/monitor.py checks it by simulation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._utils.arrays import Array

# The design is estimated from this many further rows. If one non-event in 100 is kept, dozens of
# events may come before the first non-event reveals its weight, and they must raise no alarm.
_LOOKAHEAD_ROWS = 1000

# The largest fraction of the evidence that one row may lose. Any value below 1 is valid.
_MAX_EVIDENCE_LOST = 0.9


@dataclass(frozen=True)
class RelativeWeights:
    """The rows' sampling weights, as multiples of the typical ones.

    Attributes:
        relative: Each row's weight over the typical weight of its outcome: f above.
        largest: For each row, the largest f that it could have had with either outcome.
        odds_factor: For each row, W₀ / W₁.
    """

    relative: Array
    largest: Array
    odds_factor: Array

    @classmethod
    def of(cls, weight: Array, is_event: Array, checkpoints: Checkpoints) -> Self:
        """Estimate the design from weights above 0. For a regression, `is_event` is all False."""
        # For each checkpoint, this is the later one up to which the weights are read.
        horizon = np.searchsorted(checkpoints.rows_seen, checkpoints.rows_seen + _LOOKAHEAD_ROWS)
        horizon = horizon.clip(max=len(checkpoints) - 1)
        event_typical, event_largest = _typical_and_largest(weight * is_event, checkpoints, horizon)
        other_typical, other_largest = _typical_and_largest(
            weight * ~is_event, checkpoints, horizon
        )
        # An outcome that has not occurred yet is taken to be sampled like the other.
        event_typical = np.where(np.isnan(event_typical), other_typical, event_typical)
        other_typical = np.where(np.isnan(other_typical), event_typical, other_typical)
        largest = np.maximum(event_largest / event_typical, other_largest / other_typical)

        def for_rows(values: Array) -> Array:
            return checkpoints.repeat_for_rows(values.astype(np.float32))

        typical = np.where(is_event, for_rows(event_typical), for_rows(other_typical))
        return cls(weight / typical, for_rows(largest), for_rows(other_typical / event_typical))

    def sampled_probability(self, probability: Array) -> Array:
        """Return the event's probability in the case-control sample of step 1."""
        scaled = probability * self.odds_factor
        return scaled / (scaled + (1 - probability))

    def log_payoffs(self, gains: Array, max_loss: Array | float) -> Array:
        """Return the logarithm of each row's payoff in step 2.

        Args:
            gains: Each row's likelihood ratio minus 1.
            max_loss: A bound on −`gains` that holds for either outcome.
        """
        worst_loss = self.largest * max_loss
        stakes: Array = _MAX_EVIDENCE_LOST / np.maximum(_MAX_EVIDENCE_LOST, worst_loss)
        stakes *= self.relative
        stakes *= gains  # In place, since a log can have ten million rows.
        return np.log1p(stakes, out=stakes)


def _typical_and_largest(
    weight: Array, checkpoints: Checkpoints, horizon: Array
) -> tuple[Array, Array]:
    """Return the typical and the largest weight up to each horizon. Weights of 0 do not count.

    The typical weight is Σw² / Σw, the divisor that makes weights sum to Kish's effective sample
    size. It is NaN if there has been no weight yet.
    """
    sums = checkpoints.cumulative_sums(weight)[horizon]
    sums_of_squares = checkpoints.cumulative_sums(np.square(weight, dtype=float))[horizon]
    largest = np.maximum.accumulate(np.maximum.reduceat(weight, checkpoints.first_new_rows))
    with np.errstate(invalid="ignore"):
        return sums_of_squares / sums, largest[horizon]
