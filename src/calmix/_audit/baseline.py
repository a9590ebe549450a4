"""The comparison of a model with a baseline model, by paired differences on the same rows.

An audit may be given a second model's predictions, such as those of the model now in use. Each
metric is then reported for both, with the 95% confidence interval of their difference. Pairing
cancels the noise that both models share, so that interval is narrower than those of the metrics.

One metric, fixed beforehand, decides which model is better: the negative log-likelihood (NLL). It
is a proper scoring rule, so it rewards both calibration and discrimination.

The metrics are looked up by name in `calmix.metrics`. Each gives an `Estimate`, which has a `value`
and can compute its confidence `interval()`. A risk is the probability of the positive class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from calmix._audit.risk import positive_class
from calmix._data.predictions import MultiLabel, Predictions, Probabilities, TopLabels
from calmix.metrics._estimates import Interval, Mean
from calmix.metrics._interval import paired_calibration_error, paired_difference
from calmix.metrics._risk import net_benefit_estimate
from calmix.metrics._scores import ZERO_STAND_IN
from calmix.metrics._table import METRICS, RISK_METRICS, Metric

# The metrics that are compared, wherever both models define them.
_CLASS_METRICS = ("accuracy", "nll", "brier", "ece", "auroc", "ici")
_REGRESSION_METRICS = ("rmse", "gaussian_nll", "crps", "coverage")

# Each form of predictions has at most one of these.
_NLL_METRICS = ("nll", "gaussian_nll")
# The first of these that a model has says how well it predicts, whatever its calibration.
_PERFORMANCE_METRICS = ("auroc", "accuracy", "rmse")

# The expected calibration error (ECE) and the integrated calibration index (ICI). The ECE compares
# predictions with outcomes in bins, and the ICI along a smoothed curve.
_CALIBRATION_ERRORS = ("ece", "ici")


@dataclass(frozen=True, kw_only=True)
class PairedMetric:
    """One metric of both models.

    Attributes:
        model: The model's value. Its confidence interval is among the audit's own metrics.
        baseline: The baseline's value, with its confidence interval.
        difference: The model's value minus the baseline's.
        is_better: Whether the model's value is the better one, significantly or not.
    """

    model: float
    baseline: Interval
    difference: Interval
    is_better: bool

    @property
    def is_clear(self) -> bool:
        """Whether the difference's confidence interval excludes 0."""
        return self.difference.low > 0 or self.difference.high < 0

    @property
    def is_clearly_worse(self) -> bool:
        """Whether the model is significantly worse than the baseline."""
        return self.is_clear and not self.is_better


@dataclass(frozen=True, kw_only=True)
class BaselineResult:
    """A model beside its baseline.

    Attributes:
        metrics: The comparison of each metric, by name.
        binary_brier: With two classes, the comparison of the positive class's Brier score.
        net_benefits: Each risk threshold, with the comparison of the net benefits there. The net
            benefit of acting at a threshold is the true positives minus the weighted false
            positives, per row (decision curve analysis).
    """

    metrics: Mapping[str, PairedMetric]
    binary_brier: PairedMetric | None
    net_benefits: Sequence[tuple[float, PairedMetric]]

    @property
    def verdict_metrics(self) -> list[str]:
        """The metrics that a verdict names: the NLL, and one of performance. The first decides."""
        losses = [name for name in _NLL_METRICS if name in self.metrics]
        performances = [name for name in _PERFORMANCE_METRICS if name in self.metrics]
        return losses + performances[:1]

    @property
    def deciding(self) -> PairedMetric:
        """The comparison of the NLL, or of the accuracy if the models gave only top labels."""
        return self.metrics[self.verdict_metrics[0]]


def compare_with_baseline(
    model: Predictions, baseline: Predictions, bins: int, risk_thresholds: Sequence[float]
) -> BaselineResult:
    """Compare two models' labelled predictions for the same rows.

    Args:
        model: The audited model's predictions.
        baseline: The baseline's, of the same form and with the same labels (see pairing.py).
        bins: The number of bins of the ECE.
        risk_thresholds: The risks at which a user would act, for the net benefit.
    """
    metrics = {}
    for name in _CLASS_METRICS + _REGRESSION_METRICS:
        paired = _compare_metric(name, model, baseline, bins)
        if paired:
            metrics[name] = paired
    is_binary = isinstance(model, Probabilities) and len(model.classes) == 2
    return BaselineResult(
        metrics=metrics,
        binary_brier=_halved(metrics["brier"]) if is_binary else None,
        net_benefits=[
            (threshold, _compare_net_benefit(model, baseline, threshold))
            for threshold in risk_thresholds
        ],
    )


def compare_all_labels(model: MultiLabel, baseline: MultiLabel) -> BaselineResult:
    """Compare two multi-label models by one NLL, so that many labels add no false alarms.

    A row's loss is summed over its known labels. The arguments are labelled, and for the same rows.
    """
    model_nll = _summed_nll(model)
    baseline_nll = _summed_nll(baseline)
    difference = Mean(model_nll.scores - baseline_nll.scores, model).interval()
    nll = PairedMetric(
        model=model_nll.value,
        baseline=baseline_nll.interval(),
        difference=difference,
        is_better=difference.value < 0,
    )
    return BaselineResult(metrics={"nll": nll}, binary_brier=None, net_benefits=[])


def _summed_nll(rows: MultiLabel) -> Mean:
    probability = np.where(rows.y == 1, rows.probs, 1 - rows.probs).astype(float)
    probability[probability == 0] = ZERO_STAND_IN
    losses = -np.log(probability).sum(axis=1, where=rows.y >= 0)
    return Mean(losses, rows, least=0)


def _compare_metric(
    name: str, model: Predictions, baseline: Predictions, bins: int
) -> PairedMetric | None:
    """Compare one metric, or return None if either model's form of predictions lacks it."""
    if name in METRICS:
        metric = METRICS[name]
        positive = None  # the index of the positive class, which these metrics do not need
    else:  # a metric of the positive class's probability
        metric = RISK_METRICS[name]
        positive = positive_class(model)
        if positive is None:
            return None
    estimate = partial(metric.estimate, bins=bins, positive=positive)
    model_estimate = estimate(model)
    baseline_estimate = estimate(baseline)
    if model_estimate is None or baseline_estimate is None:
        return None
    model_value = model_estimate.value
    baseline_value = baseline_estimate.value

    if name in _CALIBRATION_ERRORS:
        paired = _calibration_error_difference(name, model, baseline, bins)
    else:
        paired = paired_difference(estimate, [model, baseline])
    # For the ICI, the paired method's own estimate can differ slightly from the difference of the
    # two reported values. So its interval is moved onto that. For other metrics the shift is 0.
    difference = model_value - baseline_value
    shift = difference - paired.value
    return PairedMetric(
        model=model_value,
        baseline=baseline_estimate.interval(),
        difference=Interval(difference, paired.low + shift, paired.high + shift),
        is_better=_is_better(metric, model_value, baseline_value),
    )


def _calibration_error_difference(
    name: str, model: Predictions, baseline: Predictions, bins: int
) -> Interval:
    """Compare the ECEs or the ICIs. They are not means over rows, so need a method of their own."""
    # `TopLabels` is the base class of every classifier's predictions. Its method `events` gives
    # each row's probability of an event, and whether that event occurred.
    assert isinstance(model, TopLabels)
    assert isinstance(baseline, TopLabels)
    if name == "ece":  # The event is that the predicted class is right.
        return paired_calibration_error([model.events(None), baseline.events(None)], bins)
    # The ICI's event is the positive class, and it has no bins.
    positive = positive_class(model)
    return paired_calibration_error([model.events(positive), baseline.events(positive)], None)


def _is_better(metric: Metric, model_value: float, baseline_value: float) -> bool:
    """Return whether the model's value is closer to the ideal, such as to an accuracy of 1."""
    if metric.ideal is None:  # a loss, for which lower is better
        return model_value < baseline_value
    return abs(model_value - metric.ideal) < abs(baseline_value - metric.ideal)


def _compare_net_benefit(
    model: Predictions, baseline: Predictions, threshold: float
) -> PairedMetric:
    """Compare the net benefits of acting on every row whose risk reaches a threshold."""
    assert isinstance(model, Probabilities)
    assert isinstance(baseline, Probabilities)
    assert model.positive is not None  # Thresholds are refused without a positive class.
    estimate = partial(net_benefit_estimate, threshold=threshold, positive=model.positive)
    model_estimate = estimate(model)
    baseline_estimate = estimate(baseline)
    difference = paired_difference(estimate, [model, baseline])
    return PairedMetric(
        model=model_estimate.value,
        baseline=baseline_estimate.interval(),
        difference=difference,
        is_better=difference.value > 0,
    )


def _halved(brier: PairedMetric) -> PairedMetric:
    """Convert the Brier score of two classes, which counts each error twice, to that of one."""
    return replace(
        brier,
        model=brier.model / 2,
        baseline=Interval(*(value / 2 for value in brier.baseline)),
        difference=Interval(*(value / 2 for value in brier.difference)),
    )
