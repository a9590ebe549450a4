"""The table of metrics that `interval`, the accumulator and the reports all read."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from calmix._data.predictions import Gaussians, Probabilities, TopLabels
from calmix.metrics import _binned as binned
from calmix.metrics import _recalibration as recalibration
from calmix.metrics import _regression as regression
from calmix.metrics import _risk as risk
from calmix.metrics import _scores as scores
from calmix.metrics._estimates import Estimate
from calmix.metrics._selective import aurc, aurc_estimate
from calmix.metrics._smooth import smooth_ece, smooth_ece_estimate


class Metric(NamedTuple):
    """One entry of the table.

    Attributes:
        function: The public function, which takes a user's arrays.
        estimator: The function that takes checked predictions and the same options.
        needs: The form of predictions that defines the metric.
        title: Its name in a report.
        meaning: Its explanation in a report.
        compared: Whether comparisons and tunings show it.
        ideal: The best value, or None if lower is better.
        spelled_out: The words that the title stands for, if it is an abbreviation.
    """

    function: Callable[..., float]
    estimator: Callable[..., Estimate]
    needs: type[Any]
    title: str
    meaning: str
    compared: bool = False
    ideal: float | None = None
    spelled_out: str = ""

    @property
    def full_title(self) -> str:
        """The title with any abbreviation spelled out, as in "Negative log-likelihood (NLL)"."""
        return f"{self.spelled_out} ({self.title})" if self.spelled_out else self.title

    def estimate(self, rows: Any, bins: int = 15, positive: int | None = None) -> Estimate | None:
        """Return the estimate that a report shows, or None if the rows do not define it."""
        if not isinstance(rows, self.needs):
            return None
        if self.function is regression.mape and not rows.y.all():
            return None
        offered = {"bins": bins, "zero": scores.ZERO_STAND_IN, "positive": positive}
        accepted = inspect.signature(self.estimator).parameters
        options = {name: value for name, value in offered.items() if name in accepted}
        try:
            return self.estimator(rows, **options)
        except risk.UndefinedMetric:
            return None


def _by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.function.__name__: metric for metric in metrics}


METRICS = _by_name(
    Metric(
        scores.accuracy,
        scores.accuracy_estimate,
        TopLabels,
        "Accuracy",
        "The fraction of predictions that are correct.",
        compared=True,
        ideal=1,
    ),
    Metric(
        scores.nll,
        scores.nll_estimate,
        Probabilities,
        "NLL",
        "Also called log loss. Confident mistakes cost the most.",
        spelled_out="Negative log-likelihood",
        compared=True,
    ),
    Metric(
        scores.brier,
        scores.brier_estimate,
        Probabilities,
        "Brier",
        "The squared error of the probabilities, summed over the classes.",
        compared=True,
    ),
    Metric(
        binned.ece,
        binned.ece_estimate,
        TopLabels,
        "ECE",
        "The mean gap between confidence and accuracy, in bins of equal width.",
        spelled_out="Expected calibration error",
        compared=True,
    ),
    Metric(
        binned.adaptive_ece,
        binned.adaptive_ece_estimate,
        TopLabels,
        "Adaptive ECE",
        "The ECE in bins with equal numbers of rows.",
        compared=True,
    ),
    Metric(
        smooth_ece,
        smooth_ece_estimate,
        TopLabels,
        "Smooth ECE",
        "The ECE with kernel smoothing in place of bins.",
    ),
    Metric(
        binned.classwise_ece,
        binned.classwise_ece_estimate,
        Probabilities,
        "Classwise ECE",
        "The ECE of each class's probability, and not only of the highest.",
    ),
    Metric(
        binned.mce,
        binned.mce_estimate,
        TopLabels,
        "MCE",
        "The gap between confidence and accuracy in the worst bin.",
        spelled_out="Maximum calibration error",
    ),
    Metric(
        aurc,
        aurc_estimate,
        TopLabels,
        "AURC",
        "The mean error rate as the model answers more and more rows, most confident first.",
        spelled_out="Area under the risk-coverage curve",
    ),
    Metric(
        regression.rmse,
        regression.rmse_estimate,
        Gaussians,
        "RMSE",
        "The typical error, in the target's units.",
        spelled_out="Root mean squared error",
        compared=True,
    ),
    Metric(
        regression.mape,
        regression.mape_estimate,
        Gaussians,
        "MAPE",
        "The mean error as a fraction of the true value.",
        spelled_out="Mean absolute percentage error",
        compared=True,
    ),
    Metric(
        regression.gaussian_nll,
        regression.gaussian_nll_estimate,
        Gaussians,
        "Gaussian NLL",
        "How unlikely the true values are under the predicted normal distributions.",
        spelled_out="Negative log-likelihood",
        compared=True,
    ),
    Metric(
        regression.crps,
        regression.crps_estimate,
        Gaussians,
        "CRPS",
        "The error of the whole predicted distribution, in the target's units.",
        spelled_out="Continuous ranked probability score",
        compared=True,
    ),
    Metric(
        regression.uce,
        regression.uce_estimate,
        Gaussians,
        "UCE",
        "The mean gap between the predicted variance and the observed squared error.",
        spelled_out="Uncertainty calibration error",
        compared=True,
    ),
    Metric(
        regression.ence,
        regression.ence_estimate,
        Gaussians,
        "ENCE",
        "The relative gap between the predicted standard deviation and the observed error.",
        spelled_out="Expected normalised calibration error",
        compared=True,
    ),
    Metric(
        regression.coverage,
        regression.coverage_estimate,
        Gaussians,
        "Coverage",
        "The fraction of true values inside a normal 90% interval. The ideal is 0.9.",
        compared=True,
        ideal=0.9,
    ),
)

# These judge the risk of the positive class. A report shows them separately.
RISK_METRICS = _by_name(
    Metric(
        risk.observed_expected,
        risk.observed_expected_estimate,
        Probabilities,
        "O:E",
        "The ideal is 1. Above 1, the predicted risks are too low; below 1, too high.",
        spelled_out="Observed-to-expected ratio",
        ideal=1,
    ),
    Metric(
        recalibration.calibration_intercept,
        recalibration.calibration_intercept_estimate,
        Probabilities,
        "Calibration intercept",
        "The ideal is 0. Above 0, the predicted risks are too low; below 0, too high.",
        ideal=0,
    ),
    Metric(
        recalibration.calibration_slope,
        recalibration.calibration_slope_estimate,
        Probabilities,
        "Calibration slope",
        "The ideal is 1. Below 1, high risks are too high and low risks too low.",
        ideal=1,
    ),
    Metric(
        risk.ici,
        risk.ici_estimate,
        Probabilities,
        "ICI",
        "The mean gap between the predicted risk and the calibration curve. The ideal is 0.",
        spelled_out="Integrated calibration index",
    ),
    Metric(
        risk.auroc,
        risk.auroc_estimate,
        Probabilities,
        "AUROC",
        "Discrimination: 0.5 is chance, and 1 is a perfect ranking.",
        spelled_out="Area under the ROC curve",
        ideal=1,
    ),
    Metric(
        scores.brier,
        risk.binary_brier_estimate,
        Probabilities,
        "Binary Brier score",
        "The mean of (risk − outcome)². Lower is better.",
    ),
)


# A report gives this one only at the user's thresholds, so it is in neither table.
_NET_BENEFIT = Metric(risk.net_benefit, risk.net_benefit_estimate, Probabilities, "Net benefit", "")


def find_metric(function: Callable[..., float]) -> Metric | None:
    """Return the entry for a public metric, or None for any other function."""
    for metric in (*METRICS.values(), *RISK_METRICS.values(), _NET_BENEFIT):
        if metric.function is function:
            return metric
    return None


def metrics_for(task: str, compared: bool = False) -> dict[str, Metric]:
    """Return a task's metrics, or with `compared` only those that a comparison shows."""
    return {
        name: metric
        for name, metric in METRICS.items()
        if metric.needs.task == task and (metric.compared or not compared)
    }
