"""An interval for any metric, or for the difference between two models on the same rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from calmix._arrays import Array, ArrayLike, as_array
from calmix._errors import CalmixError, check_count, check_fraction
from calmix.metrics._estimates import Estimate, Interval, Mean, two_sided

Metric = Callable[..., float]
M = TypeVar("M", bound=Metric)

_RESAMPLES = 400
_ESTIMATORS: dict[Metric, tuple[Callable[..., Any], Callable[..., Estimate]]] = {}


def estimated_by(check: Callable[..., Any], estimate: Callable[..., Estimate]) -> Callable[[M], M]:
    """Tell `interval` that a metric is `estimate(check(y, *predictions), **options).value`."""

    def register(metric: M) -> M:
        _ESTIMATORS[metric] = check, estimate
        return metric

    return register


def interval(
    metric: Metric,
    y: ArrayLike,
    *predictions: ArrayLike,
    baseline: ArrayLike | None = None,
    level: float = 0.95,
    seed: int = 0,
    sample_weight: ArrayLike | None = None,
) -> Interval:
    """A metric's value with a confidence interval: `.value`, `.low` and `.high`.

    Set a metric's options with `functools.partial(ece, bins=10)`. A function of your own is bootstrapped.
    With `baseline`, another model's predictions for the same rows (`probs`, or a `(mean, std)` pair), the result is
    the paired difference: this model's metric less the baseline's.

    >>> from calmix.metrics import accuracy
    >>> [round(end, 2) for end in interval(accuracy, [1] * 90 + [0] * 10, [0.9] * 100)]
    [0.9, 0.83, 0.94]
    """
    check_fraction("level", level)
    check_count("seed", seed, 0, 2**63)
    if not callable(metric):
        raise CalmixError(f"metric must be a function such as calmix.metrics.ece, not {metric!r}.")
    options: dict[str, Any] = {}
    if isinstance(metric, partial) and not metric.args:
        options, metric = dict(metric.keywords), metric.func
    weight = options.pop("sample_weight", sample_weight)
    models = [predictions] if baseline is None else [predictions, _baseline(baseline, len(predictions))]
    if metric not in _ESTIMATORS:
        return _bootstrap_own(partial(metric, **options), y, models, weight, level, seed)

    check, estimator = _ESTIMATORS[metric]
    checked = [check(y, *model, sample_weight=weight) for model in models]
    estimates = [estimator(rows, **options) for rows in checked]
    if baseline is None:
        return estimates[0].interval(level, seed)
    own, other = estimates
    if isinstance(own, Mean) and isinstance(other, Mean) and not own.root:
        with np.errstate(invalid="ignore"):
            difference = np.subtract(own.scores, other.scores, dtype=np.float64)
        return Mean(difference, own.weight).interval(level)

    def resampled(index: Array) -> list[float]:
        if weight is None:
            return [estimator(rows.take(index), **options).value for rows in checked]
        counts = np.bincount(index, minlength=len(index))
        return [estimator(replace(rows, weight=rows.weight * counts), **options).value for rows in checked]

    return _bootstrap(resampled, len(checked[0]), level, seed)


def _baseline(baseline: ArrayLike, parts: int) -> Sequence[ArrayLike]:
    if parts == 1:
        wrapped = isinstance(baseline, tuple) and len(baseline) == 1
        return baseline if wrapped else [baseline]
    if not isinstance(baseline, tuple | list) or len(baseline) != parts:
        raise CalmixError(f"baseline must be a tuple of {parts} arrays, like the predictions: (mean, std).")
    return baseline


def _bootstrap_own(
    metric: Metric, y: ArrayLike, models: Sequence[Sequence[ArrayLike]], weight: ArrayLike, level: float, seed: int
) -> Interval:
    truth = as_array(y, "y")
    arrays = [[as_array(part, "predictions") for part in model] for model in models]
    weights = {} if weight is None else {"sample_weight": as_array(weight, "sample_weight")}
    lengths = {len(array) for array in (truth, *weights.values(), *(part for model in arrays for part in model))}
    if len(lengths) > 1:
        raise CalmixError(f"The lengths differ: the arrays have {sorted(lengths)} rows. Pass the same rows in each.")

    def resampled(index: Array) -> list[float]:
        chosen = {name: values[index] for name, values in weights.items()}
        values = [metric(truth[index], *(part[index] for part in model), **chosen) for model in arrays]
        if np.ndim(values[0]):
            raise CalmixError("interval needs a metric that returns one number. Wrap it in a function that picks one.")
        return values

    return _bootstrap(resampled, len(truth), level, seed)


def _bootstrap(resampled: Callable[[Array], list[float]], rows: int, level: float, seed: int) -> Interval:
    """The normal bootstrap interval, stretched to the side on which bias would leave the truth."""

    def statistic(index: Array) -> float:
        own, *baseline = resampled(index)
        return float(own - sum(baseline))

    rng = np.random.default_rng(seed)
    value = statistic(np.arange(rows))
    if not math.isfinite(value):
        return Interval(value, value, value)
    draws = np.array([statistic(rng.integers(rows, size=rows)) for _ in range(_RESAMPLES)])
    # Where a calibration error is pure noise, resampling multiplies it by √2: it shows only √2 − 1 of the bias.
    bias = (draws.mean() - value) / (math.sqrt(2) - 1)
    half = two_sided(level) * draws.std(ddof=1)
    return Interval(value, float(value - max(bias, 0) - half), float(value - min(bias, 0) + half))
