"""How well a score tells out-of-distribution (OOD) examples from familiar ones.

A higher score means a less familiar example. The metrics are those of Hendrycks and Gimpel (2017)
and Liang et al. (2018), in whose terms a familiar example is a "positive":

- AUROC: the probability that an OOD example has a higher score than a familiar one.
- FPR at 95% TPR: the fraction of the OOD examples that pass as familiar (the false positive rate),
  at the threshold that lets 95% of the familiar ones pass (the true positive rate).
"""

import math
from dataclasses import dataclass

import numpy as np

from calmix._data.predictions import BinaryForecasts
from calmix._data.rows import Rows
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Interval, Proportion, wilson_interval
from calmix.metrics._risk import auroc_of_events

TRUE_POSITIVE_RATE = 0.95


@dataclass(frozen=True, kw_only=True)
class OodResult:
    """The results on one set of OOD examples.

    Attributes:
        rows: The number of its examples.
        auroc: The area under the ROC curve.
        false_positive_rate: The FPR at 95% TPR.
        flagged: The fraction that the model flags as OOD, or None if it has no threshold.
    """

    rows: int
    auroc: Interval
    false_positive_rate: Interval
    flagged: Interval | None


def measure_ood(familiar_scores: Array, ood_scores: Array, is_flagged: Array | None) -> OodResult:
    """Compare the scores of an OOD set with those of familiar examples."""
    scores = np.concatenate([familiar_scores, ood_scores])
    is_ood = np.arange(len(scores)) >= len(familiar_scores)
    return OodResult(
        rows=len(ood_scores),
        # The AUROC depends only on the ranks, so the scores need not be probabilities.
        auroc=auroc_of_events(BinaryForecasts(y=is_ood, probability=scores)).interval(),
        false_positive_rate=_false_positive_rate(familiar_scores, ood_scores),
        flagged=None if is_flagged is None else _fraction(is_flagged),
    )


def _false_positive_rate(familiar_scores: Array, ood_scores: Array) -> Interval:
    """Return the FPR at 95% TPR, with a confidence interval that allows for both samples.

    One error comes from sampling the OOD examples, and the other from estimating the threshold on
    the familiar ones. They are independent, so on each side their squares are added.
    """
    thresholds = np.sort(familiar_scores)
    n_familiar = len(thresholds)
    rank = math.ceil(round(TRUE_POSITIVE_RATE * n_familiar, 6))
    value, low, high = _fraction(ood_scores <= thresholds[rank - 1])

    # The true threshold lies between two order statistics. With few examples, the upper one may be
    # beyond the sample, and then every OOD example could pass.
    low_quantile, high_quantile = wilson_interval(TRUE_POSITIVE_RATE, n_familiar, 0.95)
    bounded = np.concatenate([[-np.inf], thresholds, [np.inf]])
    lowest_threshold = bounded[math.floor(low_quantile * n_familiar)]
    highest_threshold = bounded[math.ceil(high_quantile * n_familiar) + 1]
    below = math.hypot(value - low, value - np.mean(ood_scores <= lowest_threshold))
    above = math.hypot(high - value, np.mean(ood_scores <= highest_threshold) - value)
    return Interval(value, max(value - below, 0.0), min(value + above, 1.0))


def _fraction(mask: Array) -> Interval:
    return Proportion(mask, Rows(y=mask)).interval()
