"""Risk thresholds that reach a minimum recall or precision, with 95% confidence.

A saved model keeps a `RateCurve` for each of the two rates: a few hundred candidate thresholds, and
the calibration set's counts at each. The threshold for any target is chosen from these later.

- Recall rises as the threshold falls, so the result is the highest threshold whose lower confidence
  bound reaches the target. For unweighted, independent rows, that is an exact binomial bound.
- Precision can rise and fall, so the result is the lowest threshold that passes Learn then Test.

The calibrator was fitted on the same rows. That does no harm if it keeps the order of the model's
scores, because a threshold on its risks is then a threshold on those scores, which never saw the
labels. But a calibrator can tie rows, and isotonic regression ends its ties where the labels look
best. So the precision is also tested within each tie, in the order of the model's scores.

A threshold lies about halfway between two neighbouring risks. Rounding errors therefore cannot move
a tie across it, and it is no row's own risk.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from calmix._data.predictions import BinaryForecasts
from calmix._utils.arrays import Array
from calmix._utils.files import Tensors
from calmix.calibrators._learn_then_test import (
    SIGNIFICANCE_LEVEL,
    passed_tests,
    spaced_candidates,
)
from calmix.metrics._rates import Confusion, RateEvidence, cluster_effect

# A curve has about this many thresholds at most. Neighbours then differ by up to 0.3 points of
# recall, or by 2% in the number of flagged rows if there are 10,000 rows.
_MAX_THRESHOLDS = 500

# Risks that differ by no more than this count as tied, since rounding alone can part them.
_TIE_TOLERANCE = 1e-12

# The clusters' effect on the precision is estimated at this many thresholds, since each takes a
# pass over the rows.
_CLUSTER_EFFECT_THRESHOLDS = 12


class RateCurve(NamedTuple):
    """The evidence on one rate at each candidate threshold, from the highest threshold down.

    Attributes:
        thresholds: The thresholds. One is NaN if it lies within a tie, and so cannot be applied.
        n_flagged: The number of calibration rows that reach each.
        evidence: What those rows show of the rate.
    """

    thresholds: Array
    n_flagged: Array
    evidence: RateEvidence

    def dump(self) -> Tensors:
        """Return the arrays to save."""
        counts = np.array([self.n_flagged, *self.evidence], np.float32)
        return {"thresholds": self.thresholds, "counts": counts}

    @classmethod
    def restore(cls, tensors: Tensors) -> Self:
        """Rebuild a curve from `dump`."""
        n_flagged, *evidence = tensors["counts"].astype(np.float64)
        return cls(tensors["thresholds"], n_flagged, RateEvidence(*evidence))


def recall_threshold(curve: RateCurve, target: float) -> float | None:
    """Return the highest threshold whose recall is shown to reach the target, if there is one."""
    passing = curve.thresholds[curve.evidence.p_value(target) <= SIGNIFICANCE_LEVEL]
    return float(passing[0]) if len(passing) else None


def precision_threshold(curve: RateCurve, target: float) -> float | None:
    """Return the lowest threshold whose precision is shown to reach the target, if there is one."""
    is_start = np.zeros(len(curve.thresholds), bool)
    is_start[spaced_candidates(curve.n_flagged, target, steps_between_starts=1)] = True
    passed = passed_tests(curve.evidence.p_value(target), is_start)
    passing = curve.thresholds[passed & ~np.isnan(curve.thresholds)]
    return float(passing[-1]) if len(passing) else None


def events_needed(recall: float) -> int:
    """Return the fewest independent events that can show a recall: with none of them missed."""
    return math.ceil(math.log(SIGNIFICANCE_LEVEL) / math.log(recall))


@dataclass(frozen=True)
class RankedRows:
    """Labelled rows from the highest score down. A *cut* k flags the first k of them.

    Attributes:
        events: The rows' calibrated risks and outcomes. All have a weight above 0.
        scores: The scores by which they are ranked.
    """

    events: BinaryForecasts
    scores: Array

    @classmethod
    def of(cls, events: BinaryForecasts, scores: Array | None = None) -> Self:
        """Rank the rows by a model's `scores`, or else by their risks."""
        if scores is None:
            scores = events.probability
        counted = np.flatnonzero(events.weigh(np.ones(len(events))))
        order = counted[np.argsort(-scores[counted])]
        return cls(events[order], scores[order])

    def has_risks_in_order(self) -> bool:
        """Return whether the risk is a non-decreasing function of the score."""
        risk_changes = np.diff(self.events.probability)
        is_tied = self.scores[1:] == self.scores[:-1]
        rises = risk_changes > _TIE_TOLERANCE
        parts_a_tie = is_tied & (risk_changes < -_TIE_TOLERANCE)
        return not (rises | parts_a_tie).any()

    def recall_curve(self) -> RateCurve:
        """Return the recall at the first cut after each event, or after some if they are many."""
        is_event = self.events.y
        after_events = np.flatnonzero(is_event) + 1
        if len(after_events) > _MAX_THRESHOLDS:
            # This spacing is finest near 0 and 1, where the recall's standard error is smallest.
            recalls = np.sin(np.linspace(0, np.pi / 2, _MAX_THRESHOLDS)) ** 2
            after_events = after_events[(recalls * (len(after_events) - 1)).round().astype(int)]
        cuts = _next_cuts(self._cuts_between_risks(), after_events)
        cells = self._confusion(cuts)
        # At a high recall, too few events are missed to show whether misses occur in clusters. The
        # events' ranks show that for all thresholds at once.
        effect = cluster_effect(self.events, self._ranks_among_events(), is_event)
        evidence = RateEvidence.of(cells.true_positives, cells.false_negatives, effect)
        return RateCurve(self._thresholds(cuts), cuts, evidence)

    def precision_curve(self) -> RateCurve:
        """Return the precision at geometrically spaced cuts, and at the ends of their ties."""
        n_rows = len(self.events)
        between_scores = np.append(np.flatnonzero(self.scores[1:] != self.scores[:-1]) + 1, n_rows)
        spaced = _next_cuts(between_scores, np.geomspace(1, n_rows, _MAX_THRESHOLDS).round())
        cuts = np.union1d(spaced, _next_cuts(self._cuts_between_risks(), spaced))
        cells = self._confusion(cuts)
        effects = self._cluster_effects_on_precision(cuts)
        evidence = RateEvidence.of(cells.true_positives, cells.false_positives, effects)
        return RateCurve(self._thresholds(cuts), cuts, evidence)

    def _cuts_between_risks(self) -> Array:
        """Return the cuts that a threshold on the risk can make, with the one after all rows."""
        risk_falls = np.diff(self.events.probability) < -_TIE_TOLERANCE
        return np.append(np.flatnonzero(risk_falls) + 1, len(self.events))

    def _thresholds(self, cuts: Array) -> Array:
        """Return a short decimal near the middle of each cut's gap, or NaN if it has no gap."""
        risks = self.events.probability.astype(np.float64, copy=False)
        above = risks[cuts - 1]
        below = risks[cuts.clip(max=len(risks) - 1)]
        gap = np.where(above - below > _TIE_TOLERANCE, above - below, np.nan)
        # Rounding to this many decimals moves the midpoint by at most a quarter of the gap.
        scale = 10.0 ** np.ceil(-np.log10(gap / 2))
        thresholds = np.round((below + gap / 2) * scale) / scale
        return np.where(cuts == len(risks), 0.0, thresholds)

    def _confusion(self, cuts: Array) -> Confusion:
        """Return the confusion matrix at each cut."""
        weight = self.events.weigh(np.ones(len(self.events)))
        by_outcome = np.array([~self.events.y, self.events.y])

        def sums(values: Array) -> Array:
            running_totals = np.cumsum(by_outcome * values, axis=1)
            flagged = running_totals[:, cuts - 1]
            return np.array([running_totals[:, -1:] - flagged, flagged])

        return Confusion.from_sums(self.events, sums(weight), sums(weight**2))

    def _ranks_among_events(self) -> Array:
        """Return for each row how many events have a higher score. Tied rows get one number."""
        return np.searchsorted(-self.scores[self.events.y], -self.scores)

    def _cluster_effects_on_precision(self, cuts: Array) -> Array | float:
        """Return the design effect at each cut, interpolated between a few of them."""
        if self.events.cluster is None:
            return 1.0
        sizes = np.unique(np.geomspace(1, len(self.events), _CLUSTER_EFFECT_THRESHOLDS).round())
        effects = [
            cluster_effect(self.events, self.events.y, np.arange(int(size))) for size in sizes
        ]
        return np.interp(cuts, sizes, effects)


def _next_cuts(allowed: Array, wanted: Array) -> Array:
    """Return the first allowed cut at or after each wanted one, without repeats."""
    return np.unique(allowed[np.searchsorted(allowed, wanted)])
