"""Metrics for the predicted risk of one event.

Van Calster and colleagues recommend these for clinical prediction models. The calibration slope and
intercept are in `_recalibration`. A case is a row with the event, and a control is one without.

Each public metric has an `_estimate` function that takes checked predictions. It returns an object
with the metric's `value`, which can also compute a confidence `interval`.
"""

import math
from dataclasses import dataclass

import numpy as np

from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._data.rows import Rows
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_fraction
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import GapSum, Interval, Mean, wilson_interval
from calmix.metrics._loess import Loess
from calmix.metrics._roc import RocCurve

# A handful of events can all rank alike by luck, and show too little variance. So the AUROC's
# effective sample size is at most this multiple of the number of rows with the rarer outcome.
_MAX_SIZE_PER_RARE_OUTCOME = 3


class UndefinedMetric(CalmixError):
    """An error for rows that do not define a metric. A report shows a blank in its place."""


@dataclass(frozen=True, kw_only=True)
class Auroc(Mean):
    """The AUROC. `scores` are its value plus each row's influence on it (DeLong et al. 1988).

    Attributes:
        cases: The weight of the cases at each distinct risk, from the lowest.
        controls: That of the controls.
    """

    cases: Array
    controls: Array

    def curve(self) -> RocCurve:
        """Return the curve under which this is the area."""
        return RocCurve.of(self.cases, self.controls)

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """Return Wilson's interval for a proportion with DeLong's variance."""
        value = min(self.value, 1)
        weight = self.rows.weigh(np.ones(len(self.rows)))
        variance_weight = self.rows.variance_weights(self.scores)
        rarer_outcome_size = min(
            (weight @ outcome) ** 2 / (variance_weight @ outcome)
            for outcome in (self.rows.y, ~self.rows.y)
        )
        size = _MAX_SIZE_PER_RARE_OUTCOME * rarer_outcome_size
        variance = self.rows.standard_error(self.scores) ** 2
        if variance > 1e-20:
            size = min(size, value * (1 - value) / variance)
        low, high = wilson_interval(value, size, level)
        return Interval(value, float(low), float(high))


@dataclass(frozen=True)
class ObservedExpectedRatio:
    """The ratio of observed to expected events, which is infinite if none is expected."""

    counts: Counts

    @property
    def value(self) -> float:
        return self._over_expected(self.counts.rate)

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        low, high = self.counts.bounds(level)
        return Interval(self.value, self._over_expected(low), self._over_expected(high))

    def _over_expected(self, rate: Array) -> float:
        expected_rate = float(self.counts.forecast)
        return float(rate) / expected_rate if expected_rate else math.inf


@dataclass(frozen=True, kw_only=True)
class CensoredNetBenefit(Mean):
    """The net benefit under censoring. `scores` are its value plus each row's influence on it.

    Attributes:
        treated: The rows that are acted on, of which there is at least one.
        false_positive_cost: The harm of a false positive, in true positives.
    """

    treated: BinaryForecasts
    false_positive_cost: float

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """Return the interval from the influences, widened to cover that of the treated rows' risk.

        Among a few treated rows, one outcome may be absent by luck, and the influences then show
        too little variance. The risk's exact interval allows for that. It runs from 0 to 1 if too
        few of them were followed to the horizon.
        """
        value, low, high = super().interval(level, seed)
        counts = Counts.of(self.treated.reweight_for_censoring())[0]
        risk = np.array(counts.bounds(level))
        treated_fraction = counts.rows / self.rows.total_weight
        lowest, highest = treated_fraction * (risk - (1 - risk) * self.false_positive_cost)
        return Interval(value, min(low, float(lowest)), max(high, float(highest)))


def events_with_both_outcomes(
    rows: Probabilities, positive: int, metric_name: str
) -> BinaryForecasts:
    """Return the positive class's forecasts. Raise `UndefinedMetric` if only one outcome occurs."""
    events = rows.events(positive)
    if not events.weigh(events.y).any() or not events.weigh(~events.y).any():
        raise UndefinedMetric(
            f"{metric_name} needs rows with the event and rows without it, but every row here "
            "has the same outcome."
        )
    return events


def auroc_estimate(rows: Probabilities, positive: int = 1) -> Auroc:
    return auroc_of_events(events_with_both_outcomes(rows, positive, "AUROC"))


def auroc_of_events(events: BinaryForecasts) -> Auroc:
    """Compute the AUROC, and each row's influence on it. Both outcomes must occur.

    A case's placement value is the fraction of controls with a lower risk, and a control's is the
    fraction of cases with a higher risk. The AUROC is the mean placement value of either group.
    """
    _, rank = np.unique(events.probability, return_inverse=True)
    cases = np.bincount(rank, events.weigh(events.y))
    controls = np.bincount(rank, events.weigh(~events.y))
    # These are fractions at each distinct risk, where ties count as a half.
    controls_below = (np.cumsum(controls) - controls / 2) / controls.sum()
    cases_above = 1 - (np.cumsum(cases) - cases / 2) / cases.sum()
    value = controls_below @ cases / cases.sum()

    prevalence = events.average(events.y)
    case_influence = (controls_below - value) / prevalence
    control_influence = (cases_above - value) / (1 - prevalence)
    influence = np.where(events.y, case_influence[rank], control_influence[rank])
    return Auroc(value + influence, events, least=0, cases=cases, controls=controls)


def observed_expected_estimate(rows: Probabilities, positive: int = 1) -> ObservedExpectedRatio:
    counts = Counts.of(rows.events(positive))[0]
    if not counts.observed and not counts.expected:
        raise UndefinedMetric(
            "O:E needs an event that was either observed or expected, and these rows have none."
        )
    return ObservedExpectedRatio(counts)


def ici_estimate(rows: Probabilities, positive: int = 1) -> GapSum:
    return Loess.of(rows.events(positive)).estimate()


def binary_brier_estimate(rows: Probabilities, positive: int = 1) -> Mean:
    return Mean(rows.events(positive).residual ** 2, rows, least=0)


def lower_by_rounding_error(probability: Array, threshold: Array | float) -> Array:
    """Lower a threshold by one rounding error, so that a risk of 0.1 reaches 0.1 in any dtype."""
    epsilon = float(np.finfo(probability.dtype).eps)
    return np.asarray(threshold, np.float64) * (1 - epsilon) - 1e-16


def reaches_threshold(probability: Array, threshold: float) -> Array:
    """Return whether each risk is at least the threshold."""
    return probability >= lower_by_rounding_error(probability, threshold)


def net_benefit_of_acting(events: BinaryForecasts, acted: Array, threshold: float) -> Mean:
    """Return the net benefit of acting on the rows in the mask `acted`.

    Under censoring, their risk is the Kaplan-Meier or Aalen-Johansen estimate among those rows
    alone (Vickers et al. 2008).
    """
    false_positive_cost = threshold / (1 - threshold)
    follow_up = events.follow_up
    if follow_up is None:
        return Mean(np.where(events.y, 1, -false_positive_cost) * acted, events)

    # Every row gets a pseudo-outcome, so these weights make no allowance for censoring.
    weight = follow_up.sampling_weight
    rows = Rows(y=events.y, weight=weight if np.ptp(weight) else None, cluster=events.cluster)
    benefit = np.zeros(len(events))
    if not acted.any():
        return Mean(benefit, rows)
    outcome = follow_up[acted].pseudo_outcomes(events.y[acted])
    benefit[acted] = outcome - (1 - outcome) * false_positive_cost
    return CensoredNetBenefit(
        benefit, rows, treated=events[acted], false_positive_cost=false_positive_cost
    )


def net_benefit_estimate(rows: Probabilities, threshold: float, positive: int = 1) -> Mean:
    check_fraction("threshold", threshold)
    events = rows.events(positive)
    is_flagged = reaches_threshold(events.probability, threshold)
    return net_benefit_of_acting(events, is_flagged, threshold)


def auroc(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the area under the ROC curve.

    It is the probability that a row with the event has a higher risk than a row without it. A tie
    counts as a half.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        positive: The index of the class that is the event.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> auroc([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.9])
    0.75
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return auroc_estimate(rows, positive).value


def observed_expected(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute O:E, the ratio of observed to expected events. Above 1, the risks are too low.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        positive: The index of the class that is the event.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> observed_expected([0, 1, 1, 1], [0.5] * 4)
    1.5
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return observed_expected_estimate(rows, positive).value


def ici(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the integrated calibration index (Austin and Steyerberg 2019).

    It is the mean absolute distance between the predicted risk and the loess calibration curve.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        positive: The index of the class that is the event.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> round(ici([0, 1, 1, 1], [0.5] * 4), 4)
    0.25
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return ici_estimate(rows, positive).value


def net_benefit(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    threshold: float,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the net benefit of acting on risks of t or more (Vickers and Elkin 2006).

    It is TP / n − FP / n · t / (1 − t), for TP true positives and FP false positives.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        threshold: The risk t from which to act.
        positive: The index of the class that is the event.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> net_benefit([1, 0, 1, 0], [0.9, 0.4, 0.3, 0.1], threshold=0.2)
    0.4375
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return net_benefit_estimate(rows, threshold, positive).value
