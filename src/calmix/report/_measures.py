"""The table of metrics that reports and the command line show."""

import math
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calmix.metrics import _binned, _regression, _scores, _smooth
from calmix.metrics._binned import Bins
from calmix.metrics._estimates import Estimate, Interval, Mean, Share
from calmix.metrics._rows import Classified, Events, Gaussians

AnyRows: TypeAlias = Classified | Events | Gaussians
Json: TypeAlias = dict[str, Any]


class Measure(NamedTuple):
    title: str
    meaning: str
    estimate: Callable[[Any, int], Estimate | None]  # from the rows and the number of bins


def top_label(rows: Classified | Events) -> Events:
    return rows if isinstance(rows, Events) else rows.events()


def _of_all_classes(estimate: Callable[[Classified, int], Estimate]) -> Callable[[Any, int], Estimate | None]:
    return lambda rows, bins: estimate(rows, bins) if isinstance(rows, Classified) else None


CLASSIFICATION = {
    "accuracy": Measure(
        "Accuracy", "Share of rows predicted correctly.", lambda rows, _: Share(top_label(rows).y, None)
    ),
    "nll": Measure(
        "NLL",
        "Surprise at the true class; confident mistakes cost most.",
        _of_all_classes(lambda rows, _: _scores.nll_estimate(rows, _scores.ZERO_STAND_IN)),
    ),
    "brier": Measure(
        "Brier",
        "Squared error of the probabilities.",
        _of_all_classes(lambda rows, _: _scores.brier_estimate(rows)),
    ),
    "ece": Measure(
        "ECE",
        "Average gap between confidence and accuracy.",
        lambda rows, bins: _binned.binned_estimate(Bins.equal_width(top_label(rows), bins)),
    ),
    "adaptive_ece": Measure(
        "Adaptive ECE",
        "The same, in bins with equal numbers of rows.",
        lambda rows, bins: _binned.binned_estimate(Bins.equal_mass(top_label(rows), bins)),
    ),
    "smooth_ece": Measure(
        "Smooth ECE", "The same, without bins.", lambda rows, _: _smooth.smooth_estimate(top_label(rows))
    ),
    "classwise_ece": Measure(
        "Classwise ECE", "The same, over every class's probability.", _of_all_classes(_binned.classwise_ece_estimate)
    ),
    "mce": Measure(
        "MCE",
        "The gap in the worst bin.",
        lambda rows, bins: _binned.LargestGap(Bins.equal_width(top_label(rows), bins)),
    ),
}
REGRESSION = {
    "rmse": Measure("RMSE", "Typical error, in the target's units.", lambda rows, _: _regression.rmse_estimate(rows)),
    "mape": Measure(
        "MAPE",
        "Average error as a fraction of the target.",
        lambda rows, _: _regression.mape_estimate(rows) if rows.y.all() else None,
    ),
    "gaussian_nll": Measure(
        "Gaussian NLL", "Surprise at the true value.", lambda rows, _: _regression.gaussian_nll_estimate(rows)
    ),
    "crps": Measure(
        "CRPS",
        "Error of the whole distribution, in the target's units.",
        lambda rows, _: _regression.crps_estimate(rows),
    ),
    "uce": Measure("UCE", "Average gap between predicted and observed variance.", _regression.uce_estimate),
    "ence": Measure("ENCE", "Relative gap between predicted and observed error.", _regression.ence_estimate),
    "coverage": Measure(
        "Coverage",
        "Share of targets inside the 90% interval; aim at 0.9.",
        lambda rows, _: _regression.coverage_estimate(rows),
    ),
}
MEASURES = CLASSIFICATION | REGRESSION
HEADLINE = ("accuracy", "nll", "brier", "ece")  # enough to set several classifiers side by side


def finite(value: float) -> float | None:
    """Strict JSON has no infinity."""
    return float(value) if math.isfinite(value) else None


def as_json(interval: Interval) -> Json:
    return {key: finite(end) for key, end in interval._asdict().items()}


def measure(rows: AnyRows, bins: int) -> Json:
    """Every metric with its 95% interval, or None where the rows do not define it."""
    measured: Json = {}
    for key, entry in (REGRESSION if isinstance(rows, Gaussians) else CLASSIFICATION).items():
        estimate = entry.estimate(rows, bins)
        measured[key] = None if estimate is None else as_json(estimate.interval())
    return measured


def measure_briefly(rows: AnyRows, bins: int = 15) -> Json:
    """Enough to compare parts of the rows: how good the predictions are, and how good the model takes them to be."""
    keys = ("rmse", "coverage") if isinstance(rows, Gaussians) else ("accuracy", "ece")
    estimates = {key: MEASURES[key].estimate(rows, bins) for key in keys}
    if not isinstance(rows, Gaussians):
        estimates["confidence"] = Mean(top_label(rows).probability.astype(float), None, least=0)
    return {key: as_json(estimate.interval()) for key, estimate in estimates.items() if estimate}


def figure(value: float | None, like: float | None = None) -> str:
    """Three or four digits. `like` sets the decimals, so that an interval's ends line up with its value."""
    if value is None:
        return "∞"
    size = abs(like or value)
    if size >= 1e7 or 0 < size < 1e-4:
        return f"{value:.2e}"
    return f"{value:,.{int(np.clip(2 - math.floor(math.log10(size)), 0, 5)) + (1 <= size < 100) if size else 3}f}"


def cell(measured: Json | None) -> tuple[str, str]:
    """A value, and its interval."""
    if measured is None:
        return "n/a", ""
    value = measured["value"]
    return figure(value), f"{figure(measured['low'], value)} to {figure(measured['high'], value)}"


def metric_table(*columns: Json, only: Container[str] = MEASURES) -> Iterator[tuple[Measure, list[tuple[str, str]]]]:
    """One row for each metric that the first column defines."""
    for key, measured in columns[0].items():
        if measured is not None and key in only:
            yield MEASURES[key], [cell(column[key]) for column in columns]
