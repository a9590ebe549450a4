"""Sensitivity, specificity and the predictive values at a threshold, with confidence bounds.

Each rate is hits / (hits + misses), for two cells of the confusion matrix. For the sensitivity, the
hits are the true positives and the misses are the false negatives.

For independent rows of equal weight, the bounds are the exact ones of Clopper and Pearson. Their
lower bound is a quantile of H / (H + M), where H and M are gamma variables whose shapes are the
number of hits, and the number of misses plus one. With weights, H and M instead get the mean and
the variance of the two weighted totals. The extra miss, called the pseudo-row here, gets the weight
that one more miss would probably have had. Clusters multiply both variances by a design effect.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from calmix._data.predictions import BinaryForecasts
from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval

# The probability in each tail of a 95% confidence interval.
_TAIL = 0.025


class Cell(NamedTuple):
    """One cell of a confusion matrix, at one threshold or at each of several."""

    weight: Array  # The sum of its rows' weights.
    squares: Array  # The sum of their squared weights.
    pseudo_weight: Array  # The weight that one more row in the cell would probably have.


class Confusion(NamedTuple):
    """The four cells of a confusion matrix."""

    true_positives: Cell
    false_positives: Cell
    false_negatives: Cell
    true_negatives: Cell

    @classmethod
    def from_sums(cls, events: BinaryForecasts, weight: Array, squares: Array) -> Self:
        """Build from the sums of the weights of these rows, and of their squares.

        Both have the shape (2, 2, ...). Axis 0 says whether the rows are flagged, axis 1 whether
        they have the event, and any further axis is the threshold.
        """
        pseudo_weight = _pseudo_weights(weight, squares, _event_weight_ratio(events))

        def cell(flagged: int, event: int) -> Cell:
            index = (flagged, event)
            return Cell(weight[index], squares[index], pseudo_weight[index])

        return cls(
            true_positives=cell(flagged=1, event=1),
            false_positives=cell(flagged=1, event=0),
            false_negatives=cell(flagged=0, event=1),
            true_negatives=cell(flagged=0, event=0),
        )


def _pseudo_weights(weight: Array, squares: Array, event_weight_ratio: float) -> Array:
    """Return the weight that one more row would probably have in each cell.

    A cell's typical weight is Σ w² / Σ w. It may have few rows, so one row is added that is typical
    of its outcome. Yet a cell may be empty just because its rows are rarely sampled, as when only a
    few of the low risks are followed up. So the weight is also predicted from the rows with the
    same flag and the other outcome. The larger of the two is used.
    """
    overall = squares.sum(axis=(0, 1)) / weight.sum(axis=(0, 1))
    outcome_weight = weight.sum(axis=0)
    by_outcome = np.broadcast_to(overall, outcome_weight.shape).copy()
    np.divide(squares.sum(axis=0), outcome_weight, out=by_outcome, where=outcome_weight > 0)
    typical = (squares + by_outcome**2) / (weight + by_outcome)
    for_non_events = typical[:, 1] / event_weight_ratio
    for_events = typical[:, 0] * event_weight_ratio
    return np.maximum(typical, np.stack([for_non_events, for_events], axis=1))


def _event_weight_ratio(events: BinaryForecasts) -> float:
    """Return how many times as heavy an event is as a non-event of similar risk.

    It is 0.1 in a case-control sample with a tenth of the controls, and 1 if the weights depend
    only on the risk. The mean log weights are compared within bands of risk.
    """
    if events.weight is None:
        return 1.0
    is_counted = events.weight > 0
    risk = events.probability[is_counted]
    is_event = events.y[is_counted]
    if is_event.all() or not is_event.any():
        return 1.0
    deciles = np.arange(1, 10) / 10
    edges = np.union1d(np.quantile(risk[is_event], deciles), np.quantile(risk[~is_event], deciles))
    band = np.searchsorted(edges, risk)
    # This regresses the log weight on the outcome, with an intercept for each band.
    event_rate = np.bincount(band, is_event) / np.bincount(band).clip(min=1)
    residual = is_event - event_rate[band]
    if not residual.any():  # No band has both outcomes, so they are compared overall.
        residual = is_event - is_event.mean()
    return float(np.exp(residual @ np.log(events.weight[is_counted]) / (residual @ residual)))


class RateEvidence(NamedTuple):
    """The evidence for a lower bound on a rate, at one threshold or at each of several.

    Attributes:
        hits: The shape of the gamma variable H, which is the effective number of hits.
        misses: The shape of M, which is the effective number of misses, with the pseudo-row.
        miss_weight: The weight of an effective miss, relative to that of an effective hit.
    """

    hits: Array
    misses: Array
    miss_weight: Array

    @classmethod
    def of(cls, hits: Cell, misses: Cell, design_effect: Array | float = 1.0) -> Self:
        """Match the two gamma variables to the cells. `design_effect` is that of any clusters."""
        has_hits = hits.weight > 0
        hit_scale = np.where(has_hits, hits.squares, 1) / np.where(has_hits, hits.weight, 1)
        miss_total = misses.weight / design_effect + misses.pseudo_weight
        # Few misses may all be light by luck, which would understate their variance too.
        miss_squares = np.maximum(misses.squares, misses.weight * misses.pseudo_weight)
        miss_variance = miss_squares / design_effect + misses.pseudo_weight**2
        miss_scale = miss_variance / miss_total
        return cls(
            hits=hits.weight / design_effect / hit_scale,
            misses=miss_total / miss_scale,
            miss_weight=miss_scale / hit_scale,
        )

    def p_value(self, rate: float) -> Array:
        """Return the p-value of the hypothesis that the true rate is at most `rate`."""
        from scipy.special import betainc

        # This is the fraction of the effective rows that are hits, if their weighted one is `rate`.
        fraction = rate * self.miss_weight / (rate * self.miss_weight + 1 - rate)
        return np.where(self.hits > 0, betainc(self.hits, self.misses, fraction), 1.0)

    def lower_bound(self, tail: float) -> Array:
        """Return the rate whose `p_value` is `tail`, which is a lower confidence bound."""
        from scipy.special import betaincinv

        fraction = np.where(self.hits > 0, betaincinv(self.hits, self.misses, tail), 0.0)
        return fraction / (fraction + (1 - fraction) * self.miss_weight)


def cluster_effect(rows: Rows, scores: Array, selection: Array) -> float:
    """Return the factor by which clusters raise the variance of the selected scores' mean."""
    if rows.cluster is None:
        return 1.0
    weight = rows.weigh(np.ones(len(rows)))[selection]
    if not weight.any():
        return 1.0
    selected = Rows(weight=weight, cluster=rows.cluster[selection])
    return float(selected.variance_weights(scores[selection]).sum() / np.square(weight).sum())


@dataclass(frozen=True, kw_only=True)
class ThresholdRates:
    """The rates at a threshold, with 95% confidence intervals. Each is None if no row defines it.

    Attributes:
        sensitivity: The fraction of the events that are flagged, also called recall.
        specificity: The fraction of the non-events that are not flagged.
        ppv: The positive predictive value: the fraction of the flagged rows that are events.
        npv: The negative predictive value: the fraction of the other rows that are non-events.
    """

    sensitivity: Interval | None
    specificity: Interval | None
    ppv: Interval | None
    npv: Interval | None


def reweight_by_flag(events: BinaryForecasts, is_flagged: Array) -> BinaryForecasts:
    """Estimate any censoring weights again, within the flagged rows and within the others.

    Each side's event rate is then its own Kaplan-Meier or Aalen-Johansen risk, as in the net
    benefit. A side whose follow-up is too short for that keeps the weights that it has.
    """
    if events.follow_up is None or events.weight is None:
        return events
    side_of_row = is_flagged.astype(np.intp)
    weight = events.reweight_for_censoring(side_of_row).weight
    assert weight is not None
    is_estimated = np.bincount(side_of_row, weight) > 0
    return replace(events, weight=np.where(is_estimated[side_of_row], weight, events.weight))


def threshold_rates(events: BinaryForecasts, is_flagged: Array) -> ThresholdRates:
    """Compute the four rates of the rule that flags these rows."""
    cell_of_row = 2 * is_flagged + events.y
    weight = np.bincount(cell_of_row, events.weight, minlength=4).reshape(2, 2)
    squares = weight
    if events.weight is not None:
        squares = np.bincount(cell_of_row, events.weight**2, minlength=4).reshape(2, 2)
    cells = Confusion.from_sums(events, weight, squares)
    is_right = is_flagged == events.y

    def rate(hits: Cell, misses: Cell, among: Array) -> Interval | None:
        return _rate_interval(hits, misses, cluster_effect(events, is_right, among))

    return ThresholdRates(
        sensitivity=rate(cells.true_positives, cells.false_negatives, among=events.y),
        specificity=rate(cells.true_negatives, cells.false_positives, among=~events.y),
        ppv=rate(cells.true_positives, cells.false_positives, among=is_flagged),
        npv=rate(cells.true_negatives, cells.false_negatives, among=~is_flagged),
    )


def _rate_interval(hits: Cell, misses: Cell, design_effect: float) -> Interval | None:
    """Return hits / (hits + misses) with its 95% confidence interval, or None for 0 / 0."""
    total = hits.weight + misses.weight
    if not total:
        return None
    value = float(hits.weight / total)
    low = float(RateEvidence.of(hits, misses, design_effect).lower_bound(_TAIL))
    high = 1 - float(RateEvidence.of(misses, hits, design_effect).lower_bound(_TAIL))
    return Interval(value, min(low, value), max(high, value))
