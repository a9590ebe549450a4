"""Detecting that a logistic model is being audited on the rows that it was fitted to.

Maximum likelihood makes a logistic or softmax regression match its training rows in two ways. With
pₖ the probability of class k, and y the label, these sums over the rows are 0:

    the count score of each class     Σ [y = k] − pₖ             so the O:E ratio is 1
    the slope score                   Σ log p_y − Σₖ pₖ log pₖ   so the calibration slope is 1

The model then passes an audit, however badly it is overfitted. On new rows, even a calibrated model
has scores that differ from 0 by chance: divided by its standard error, each is a standard normal z.
So scores that are much closer to 0 than that give the training rows away.

A penalty on the coefficients leaves the counts exact, and makes the slope score slightly positive.
Cross-validated predictions also have nearly exact counts, but their slope score is negative,
unless the model has so few coefficients that its folds hardly differ from one fit to all rows.
"""

import numpy as np

from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._utils.arrays import Array

# The limits on z allow for the stopping rule of scikit-learn's solver, and for probabilities that
# are rounded to three decimals. Both are from simulated fits of 300 to 20,000 rows.

# An unpenalised fit has every z within this radius of 0. New rows do so 2 times in 10,000.
_MAX_UNPENALISED_Z = 0.02
# Its slope score is above this. Cross-validation gives about −1 for each fitted coefficient,
# however many rows there are, so with very many rows its z alone would look like a fit's.
_MIN_UNPENALISED_SLOPE_SCORE = -0.5

# A lightly penalised fit has counts within the first z, and a slope's z from 0 to the second.
# New rows do so 6 times in 10,000.
_MAX_PENALISED_COUNT_Z = 0.005
_MAX_PENALISED_SLOPE_Z = 0.4

# A few round probabilities, such as 0.25 and 0.5, can match the counts exactly by coincidence.
_MIN_DISTINCT_PROBABILITIES = 8


def matches_like_training_rows(rows: Probabilities, checked_class: int) -> bool:
    """Return whether the counts and the slope are closer to ideal than chance would leave them.

    Args:
        rows: The labelled predictions.
        checked_class: A class with many rows. It is checked first, which settles most cases.
    """
    events = rows.events(checked_class)
    if _count_z(events) > _MAX_UNPENALISED_Z or not _has_sampling_noise(events):
        return False
    count_z = max(_count_z(rows.events(index)) for index in range(len(rows.classes)))
    slope_score, slope_z = _slope_score(rows)
    is_near_zero = np.hypot(count_z, slope_z) < _MAX_UNPENALISED_Z
    is_unpenalised = is_near_zero and slope_score > _MIN_UNPENALISED_SLOPE_SCORE
    is_penalised = count_z < _MAX_PENALISED_COUNT_Z and 0 < slope_z < _MAX_PENALISED_SLOPE_Z
    return bool(is_unpenalised or is_penalised)


def _count_z(events: BinaryForecasts) -> float:
    """Return the absolute z of a class's count score."""
    probability = events.probability.astype(float)
    return abs(_z(events, events.residual, variance=probability * (1 - probability)))


def _slope_score(rows: Probabilities) -> tuple[float, float]:
    """Return the slope score and its z. Both are negative if the probabilities are too extreme."""
    probs = rows.probs.astype(float)
    log_probs = np.log(probs, out=np.zeros_like(probs), where=probs > 0)
    # Each row's terms are those of the docstring's formula, for every label that it could have.
    terms = log_probs - (probs * log_probs).sum(axis=1, keepdims=True)
    if len(rows.classes) == 2:
        terms = _without_count_score(rows, terms, probs)
    scores = terms[np.arange(len(rows)), rows.y]
    variance = (probs * terms**2).sum(axis=1)
    return float(rows.weigh(scores).sum()), _z(rows, scores, variance)


def _without_count_score(rows: Probabilities, terms: Array, probs: Array) -> Array:
    """Regress a binary model's count score out of its slope score, so that they are independent.

    For a rare event the two are otherwise nearly the same, and would both be near 0 too often.
    """
    count_terms = np.array([0, 1]) - probs[:, 1:]
    covariance = rows.average((probs * terms * count_terms).sum(axis=1))
    variance = rows.average((probs * count_terms**2).sum(axis=1))
    return terms - covariance / variance * count_terms


def _z(rows: BinaryForecasts | Probabilities, scores: Array, variance: Array) -> float:
    """Divide the weighted sum of the scores by its standard error for independent rows.

    Clusters would make the true standard error larger, so they cannot cause a false alarm here.
    """
    total_variance = rows.weigh(rows.weigh(variance)).sum()
    if not total_variance > 0:
        return np.inf
    return float(rows.weigh(scores).sum() / np.sqrt(total_variance))


def _has_sampling_noise(events: BinaryForecasts) -> bool:
    """Return whether the probabilities vary, and miss the outcomes in some part of their range.

    A fit matches only the sums. Outcomes that match in every range, to within one event, are the
    rounded expected counts of a worked example, and say nothing about how a model was fitted.
    """
    _, rank = np.unique(events.probability, return_inverse=True)
    excess_events = np.bincount(rank, events.weigh(events.residual))
    if len(excess_events) < _MIN_DISTINCT_PROBABILITIES:
        return False
    return bool(np.abs(np.cumsum(excess_events)).max() > 1)
