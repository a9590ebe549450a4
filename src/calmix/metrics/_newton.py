"""Logistic regression with a few features, by Newton's method."""

from typing import NamedTuple

import numpy as np

from calmix._utils.arrays import Array, row_chunks

MAX_STEPS = 100


class _Loss(NamedTuple):
    """The weighted log loss at some coefficients, and its derivatives by them."""

    value: float
    gradient: Array
    hessian: Array


def loss_and_probability(logit: Array, target: Array) -> tuple[Array, Array]:
    """Return each row's log loss and probability, from one exponential that cannot overflow."""
    exp_minus_abs_logit = np.exp(-np.abs(logit))
    loss = np.log1p(exp_minus_abs_logit) + np.maximum(logit, 0) - target * logit
    # This is 1 where the logit is positive. `np.where` would take several times as long.
    numerator = np.maximum(exp_minus_abs_logit, logit > 0)
    return loss, numerator / (1 + exp_minus_abs_logit)


def fit_logistic(
    features: Array,
    target: Array,
    weight: Array,
    offset: Array | float = 0.0,
    start: Array | None = None,
) -> tuple[Array, bool]:
    """Fit an unpenalised logistic regression, halving any step that would raise the loss.

    Args:
        features: The design matrix, (n, d).
        target: The outcomes, from 0 to 1, (n,).
        weight: The rows' weights, which sum to 1, (n,).
        offset: A fixed term in each row's logit.
        start: The first coefficients, which are zeros by default.

    Returns:
        The coefficients (d,), and whether they converged.
    """
    n_rows, n_features = features.shape
    offsets = np.broadcast_to(offset, n_rows)

    def evaluate(coefficients: Array) -> _Loss:
        value = 0.0
        gradient = np.zeros(n_features)
        hessian = np.zeros((n_features, n_features))
        for chunk in row_chunks(features):
            block = features[chunk]
            logit = np.dot(block, coefficients) + offsets[chunk]  # `@` is slow for one feature
            row_loss, probability = loss_and_probability(logit, target[chunk])
            value += weight[chunk] @ row_loss
            gradient += block.T @ (weight[chunk] * (probability - target[chunk]))
            hessian += (block.T * (weight[chunk] * probability * (1 - probability))) @ block
        return _Loss(value, gradient, hessian)

    coefficients = np.zeros(n_features) if start is None else start
    loss = evaluate(coefficients)
    for _ in range(MAX_STEPS):
        # The Hessian is singular when the scores take few values, so `solve` would fail.
        step = np.linalg.lstsq(loss.hessian, loss.gradient, rcond=1e-13)[0]
        if loss.gradient @ step < 1e-12:
            return coefficients - step, True
        new_loss = evaluate(coefficients - step)
        while new_loss.value > loss.value:
            step /= 2
            new_loss = evaluate(coefficients - step)
        coefficients = coefficients - step
        loss = new_loss
    return coefficients, False
