"""Comparisons of two calibration errors of a classifier, to tell whether one explains the other.

An audit reports each significant error as a `Finding`, and one cause can give several. If a binary
classifier overestimates the risk, its confidence is wrong too, and so is the risk in each hospital.
The rules in classes.py and class_curves.py use these functions to report such an error only once.

A gap is a mean predicted rate minus the observed rate. The gap of the confidence, the probability
of the predicted class, is its mean minus the accuracy.
"""

import numpy as np

from calmix._audit.findings import Finding, Quantity
from calmix._utils.arrays import Array
from calmix.metrics._counts import Counts

# With two classes, the positive class's gap explains the confidence's gap if it is at least this
# fraction as large.
_EXPLAINED_FRACTION = 0.8


def absolute_mean_gap(finding: Finding) -> float:
    """Return |gap|, or 0 for an expected calibration error (ECE), which has no single gap."""
    return 0.0 if finding.quantity is Quantity.ECE else abs(finding.comparison.gap.value)


def explains_confidence(positive_class: Finding, confidence: Finding) -> bool:
    """Say whether the error in the positive class's rate accounts for that in the confidence."""
    return absolute_mean_gap(positive_class) >= _EXPLAINED_FRACTION * absolute_mean_gap(confidence)


def excess_log_odds_z(subset: Counts, others: Counts) -> Array:
    """Return a z statistic that is positive if `subset` is more miscalibrated than `others`.

    This is a Wald test of two log odds ratios, d = logit(observed) − logit(predicted), with half
    an event added to each count: z = sign(d₁) (d₁ − d₂) / √(Var d₁ + Var d₂).
    In `Counts`, `rate` is observed, `forecast` is predicted, and `size` is the effective rows.
    """

    def log_odds_error(counts: Counts) -> tuple[Array, Array]:
        """Return d and its variance."""
        observed = (counts.rate * counts.size + 0.5) / (counts.size + 1)
        predicted = (counts.forecast * counts.size + 0.5) / (counts.size + 1)
        error = np.log(observed / (1 - observed) * (1 - predicted) / predicted)
        variance = 1 / ((counts.size + 1) * observed * (1 - observed))
        return error, variance

    error, variance = log_odds_error(subset)
    other_error, other_variance = log_odds_error(others)
    return np.sign(error) * (error - other_error) / np.sqrt(variance + other_variance)
