"""The calibration intercept and slope: logistic regressions of the outcome on the log-odds.

A risk of exactly 0 or 1 has no log-odds. Any stand-in for it would decide the result by itself, so
such rows, which are called certain here, are left out.

A row's influence is its part in an estimate's error. The mean of the influences is 0, and their
spread gives the sandwich standard error, which allows for weights and clusters.

Under censoring, the slope is fitted with the censoring weights. The intercept is not: it uses the
same observed and expected risks as the ratio O:E, so that the two cannot disagree.
"""

import math
from dataclasses import dataclass

import numpy as np

from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.messages import plural
from calmix._utils.notes import warn
from calmix.metrics._counts import Counts
from calmix.metrics._estimates import Estimate, Interval, Mean, two_sided_z
from calmix.metrics._newton import fit_logistic
from calmix.metrics._risk import UndefinedMetric, events_with_both_outcomes

# On long inputs, a fit to a sample of about this many rows gives the start of the full fit.
_WARM_START_ROWS = 20_000
# That sample is used only if it has more than this many events.
_WARM_START_EVENTS = 20


@dataclass(frozen=True)
class Coefficient(Mean):
    """A regression coefficient. `scores` are its value plus each row's influence on it."""

    model_variance: float = 0.0

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """Return a Wald interval, from the larger of the sandwich and model-based variances."""
        value = self.value
        error = max(self.rows.standard_error(self.scores), math.sqrt(self.model_variance))
        half_width = two_sided_z(level) * error
        return Interval(value, value - half_width, value + half_width)


@dataclass(frozen=True)
class CensoredIntercept:
    """The shift of the log-odds that makes the mean risk of all rows equal the observed risk.

    Without censoring, that is the maximum-likelihood intercept. With it, the observed risk is the
    Kaplan-Meier or Aalen-Johansen estimate, and the mean also covers the censored rows.

    Attributes:
        counts: The observed and the expected events.
        log_odds: Each row's predicted log-odds.
        weight: Each row's weight before any adjustment for censoring.
    """

    counts: Counts
    log_odds: Array
    weight: Array | None

    @property
    def value(self) -> float:
        return self._shift_to(self.counts.rate)

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """Return the shifts that reach the ends of the observed risk's confidence interval."""
        low, high = self.counts.bounds(level)
        return Interval(self.value, self._shift_to(low), self._shift_to(high))

    def _shift_to(self, rate: Array) -> float:
        """Return the shift of the log-odds that makes the mean predicted risk equal `rate`."""
        from scipy.optimize import brentq
        from scipy.special import expit

        risk = np.clip(rate, 1e-12, 1 - 1e-12)  # No finite shift reaches 0 or 1.

        def excess_risk(shift: float) -> float:
            return np.average(expit(self.log_odds + shift), weights=self.weight) - risk

        # At these shifts, every row's risk is below the target, or every row's is above it.
        lowest = _log_odds(risk) - self.log_odds.max() - 1
        highest = _log_odds(risk) - self.log_odds.min() + 1
        return float(brentq(excess_risk, lowest, highest))


def calibration_intercept_estimate(rows: Probabilities, positive: int = 1) -> Estimate:
    """Fit an intercept, with the log-odds as an offset."""
    events, log_odds, weight = _regression_data(rows, positive, "The calibration intercept")
    if events.follow_up:
        return _censored_intercept(events)
    start = _log_odds(weight @ events.y) - _log_odds(weight @ events.probability)
    features = np.ones((len(log_odds), 1))
    return _fit_last_coefficient(events, weight, features, offset=log_odds, start=np.array([start]))


def _censored_intercept(events: BinaryForecasts) -> CensoredIntercept:
    is_used = _has_log_odds(events)
    if not is_used.all():
        events = events[is_used].reweight_for_censoring()
    if not events.total_weight:
        raise UndefinedMetric(
            "The calibration intercept needs rows that were followed to the horizon among those "
            "whose risk is not 0 or 1."
        )
    log_odds = _log_odds(events.probability)
    return CensoredIntercept(Counts.of(events)[0], log_odds, events.sampling_weight)


def calibration_slope_estimate(rows: Probabilities, positive: int = 1) -> Coefficient:
    """Fit an intercept and a slope on the log-odds, and return the slope."""
    events, log_odds, weight = _regression_data(rows, positive, "The calibration slope")
    cases = log_odds.compress(events.y & (weight > 0))
    controls = log_odds.compress(~events.y & (weight > 0))
    # If a threshold separates the outcomes, the maximum-likelihood slope is infinite.
    if cases.min() >= controls.max() or cases.max() <= controls.min():
        raise UndefinedMetric(
            "The calibration slope needs risks that vary, and that overlap between the two "
            "outcomes."
        )
    features = np.stack([np.ones(len(log_odds)), log_odds - weight @ log_odds]).T
    start = np.array([_log_odds(weight @ events.y), 0])
    stride = len(log_odds) // _WARM_START_ROWS
    if stride > 1 and np.count_nonzero((weight * events.y)[::stride]) > _WARM_START_EVENTS:
        sample_weight = weight[::stride] / weight[::stride].sum()
        start, _ = fit_logistic(features[::stride], events.y[::stride], sample_weight, start=start)
    return _fit_last_coefficient(events, weight, features, offset=0.0, start=start)


def _has_log_odds(events: BinaryForecasts) -> Array:
    return (events.probability > 0) & (events.probability < 1)


def _log_odds(probability: Array) -> Array:
    risk = probability.astype(np.float64, copy=False)
    return np.log(risk / np.maximum(1 - risk, 1e-16))


def _regression_data(
    rows: Probabilities, positive: int, metric_name: str
) -> tuple[BinaryForecasts, Array, Array]:
    """Return the events, their log-odds, and weights that sum to 1 and are 0 for certain rows."""
    events = events_with_both_outcomes(rows, positive, metric_name)
    is_used = _has_log_odds(events)
    weight = events.weigh(is_used).astype(np.float64)
    if not weight @ events.y or not weight @ ~events.y:
        raise UndefinedMetric(
            f"{metric_name} needs rows with the event and rows without it among those whose risk "
            "is not 0 or 1."
        )
    log_odds = _log_odds(np.where(is_used, events.probability, 0.5))
    return events, log_odds, weight / weight.sum()


def _fit_last_coefficient(
    events: BinaryForecasts, weight: Array, features: Array, offset: Array | float, start: Array
) -> Coefficient:
    """Fit a logistic regression, and return its last coefficient with each row's influence.

    A row's influence is the last entry of I⁻¹ x (y - p), where I is the Fisher information, x the
    row's features and p its fitted probability.
    """
    from scipy.special import expit

    coefficients, converged = fit_logistic(features, events.y, weight, offset, start)
    fitted = expit(np.dot(features, coefficients) + offset)
    row_variance = fitted * (1 - fitted)
    information = (features.T * (weight * row_variance)) @ features
    inverse_last_row = np.linalg.pinv(information)[-1]
    variance_from_one_row = inverse_last_row[-1]
    if not converged or not 0 < variance_from_one_row < 1e100:
        raise UndefinedMetric(
            "The logistic regression of the outcomes on these risks has no finite solution."
        )

    sensitivity = np.dot(features, inverse_last_row)
    is_used = weight > 0
    # `Mean` averages over all the rows, including those that were left out.
    used_fraction = events.average(is_used)
    influence = np.where(is_used, sensitivity * (events.y - fitted), 0) / used_fraction
    if events.weight is not None and not events.follow_up:
        # Sampling weights may depend on the outcome, so an unweighted sample's variance is used.
        model_variance = variance_from_one_row / (used_fraction * len(events))
    else:
        model_variance = np.square(weight * sensitivity) @ row_variance
    scores = coefficients[-1] + (influence - events.average(influence))
    return Coefficient(scores, events, model_variance=float(model_variance))


def certain_rows(events: BinaryForecasts) -> tuple[int, int]:
    """Return how many rows have a risk of exactly 0 or 1, and how many of those were wrong."""
    is_certain = ~_has_log_odds(events)
    is_wrong = events.y != (events.probability > 0)
    return int(is_certain.sum()), int((is_certain & is_wrong).sum())


def certain_rows_note(rows: int, wrong: int) -> str:
    """Return the warning that rows with a risk of exactly 0 or 1 were left out."""
    return (
        f"The calibration slope and intercept leave out {plural(rows, 'row')} with a risk of "
        f"exactly 0 or 1, which has no logit. In {wrong:,} of them, the outcome was the one that "
        "the model ruled out."
    )


def _warn_of_certain_rows(events: BinaryForecasts) -> None:
    rows, wrong = certain_rows(events)
    if rows:
        warn(certain_rows_note(rows, wrong))


def calibration_intercept(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the calibration intercept: the a in logit P(event) = a + logit p.

    It should be 0. Above 0, the risks are too low. A risk of exactly 0 or 1 has no logit, so its
    row is left out, with a warning.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        positive: The index of the class that is the event.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> round(calibration_intercept([0, 1, 1, 1], [0.5] * 4), 4)
    1.0986
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    estimate = calibration_intercept_estimate(rows, positive)
    _warn_of_certain_rows(rows.events(positive))
    return estimate.value


def calibration_slope(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the calibration slope: the b in logit P(event) = c + b · logit p.

    It should be 1. Below 1, the risks are too extreme. A risk of exactly 0 or 1 has no logit, so
    its row is left out, with a warning.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        positive: The index of the class that is the event.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> round(calibration_slope([0, 0, 0, 1, 0, 1, 1, 1], [0.1] * 4 + [0.9] * 4), 4)
    0.5
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    estimate = calibration_slope_estimate(rows, positive)
    _warn_of_certain_rows(rows.events(positive))
    return estimate.value
