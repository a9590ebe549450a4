import inspect
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    brier_score_loss,
    log_loss,
    mean_absolute_percentage_error,
    root_mean_squared_error,
)
from support import gaussians, simulated, softmax

from calmix import CalmixError, CalmixWarning, metrics
from calmix.calibrators import VarianceScaling

RISK_METRICS = {
    "auroc",
    "observed_expected",
    "calibration_intercept",
    "calibration_slope",
    "ici",
    "net_benefit",
}


def metrics_of(*arguments):
    """Return the public metrics that take these arrays, and are not about one class's risk."""
    found = []
    for name in metrics.__all__:
        if name.islower():
            signature = inspect.signature(getattr(metrics, name))
            takes_arrays = tuple(signature.parameters)[: len(arguments)] == arguments
            is_number = signature.return_annotation in (float, "float")
            if takes_arrays and is_number and name not in RISK_METRICS:
                found.append(getattr(metrics, name))
    assert found
    return found


CLASSIFICATION = metrics_of("y", "probs")
REGRESSION = metrics_of("y", "mean")


@pytest.mark.parametrize(
    ("probs", "expected"),
    [([0.34, 0.33, 0.33], 0.2178), ([0.5, 0.25, 0.25], 0.125), ([0.9, 0.07, 0.03], 0.0053)],
)
def test_normalised_brier(probs, expected):
    assert metrics.brier([0], [probs], normalize=True) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("logits", "expected"), [([1, 1, 1], 1.0986), ([1, 0.2, 0.1], 0.6184), ([10, 0.1, 0.1], 0.0001)]
)
def test_nll(logits, expected):
    assert metrics.nll([0], softmax(np.array([logits]))) == pytest.approx(expected, abs=5e-5)


def test_edges():
    assert metrics.ece([0, 1], [0, 1]) == 0
    assert metrics.ece([1, 0], [0.95, 1.0], bins=10) == pytest.approx(0.475)
    assert metrics.ece([1, 1], [0.25, 0.75], bins=10) == pytest.approx(0.25)
    assert metrics.ece([1, 1], [0.25, 0.75], bins=10, positive=1) == pytest.approx(0.5)
    assert metrics.brier([1, 1, 1], [1, 1, 1], normalize=True) == 0
    assert metrics.brier([1], [0.4], normalize=True) == pytest.approx(0.36)
    assert metrics.nll([0, 1], [0.5, 0.0]) == math.inf
    assert metrics.nll([1], [1e-300]) == pytest.approx(300 * math.log(10))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_on_an_edge_is_in_the_lower_bin(dtype):
    assert metrics.ece([1, 0], np.array([0.65, 0.7], dtype), bins=10) == pytest.approx(0.175)


@pytest.mark.parametrize("order", [np.arange(1000), np.random.default_rng(0).permutation(1000)])
def test_ties_share_an_adaptive_bin(order):
    assert metrics.adaptive_ece(order < 700, np.full(1000, 0.7)) == pytest.approx(0, abs=1e-12)


def test_twenty_million_float32_rows():
    rng = np.random.default_rng(0)
    confidence = 0.94 + 0.06 * rng.random(20_000_000, np.float32)
    y = rng.random(len(confidence), np.float32) < confidence - 0.1
    assert metrics.ece(y, confidence) == pytest.approx(0.1, abs=5e-4)


@pytest.mark.parametrize(
    "probs", [np.full((3, 3), 1 / 3, np.float16), [[0.50002, 0.25, 0.25]] * 3, [[1, -0.0, 0]] * 3]
)
def test_rounding_is_accepted(probs):
    assert metrics.accuracy([0, 0, 0], probs) == 1


@given(
    st.integers(2, 70),
    st.integers(0, 100),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from("CF"),
)
def test_ece_by_hand_with_ties_and_absent_classes(classes, seed, dtype, order):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 4, (50, classes)) * (rng.random((50, classes)) < 0.3)
    counts[:, -1] += 1
    probs = np.array(counts / counts.sum(axis=1, keepdims=True), dtype, order=order)
    y = rng.integers(2, size=50)
    confidence = probs.max(axis=1).astype(float)
    residual = (probs.argmax(axis=1) == y) - confidence
    bins = np.ceil(confidence.round(6) * 10 - 1e-9)
    expected = sum(abs(residual[bins == number].sum()) for number in set(bins)) / 50
    assert metrics.ece(y, probs, bins=10) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 40])
@pytest.mark.parametrize("metric", CLASSIFICATION)
@pytest.mark.parametrize(
    ("cell", "label", "message"),
    [
        (2.5, 0, "2.5 in row 1.*logits"),
        (-0.5, 0, "-0.5 in row 1.*logits"),
        (math.nan, 0, "NaN in row 1"),
        (0.9, 0, "sum of the probabilities .* row 1"),
        (None, 40, "label is 40 in row 1"),
        (None, -1, "label is -1 in row 1"),
        (None, 0.5, "label is 0.5 in row 1"),
        (None, "cat", "label is 'cat' in row 1"),
    ],
)
def test_the_first_bad_row_is_named(metric, classes, cell, label, message):
    probs = np.full((3, classes), 1 / classes)
    if cell is not None:
        probs[1:, 1] = cell
    with pytest.raises(CalmixError, match=message):
        metric([0, label, label], probs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.ece([], []), "no rows"),
        (lambda: metrics.ece([0, 1], [0.5] * 3), "lengths differ"),
        (lambda: metrics.ece([0], [0.5], bins=0), "bins"),
        (lambda: metrics.ece([0], [0.5], positive=2), "positive"),
        (lambda: metrics.ece([0, 1], [0.5, 0.5], sample_weight=[1, -1]), "row 1"),
        (lambda: metrics.uce([0, 1], [0, 1], [1, 0]), "std is 0 in row 1"),
        (lambda: metrics.crps([0, math.nan], [0, 1], [1, 1]), "y is NaN in row 1"),
        (lambda: metrics.mape([1, 0], [1, 1]), "undefined"),
        (lambda: metrics.coverage([0], [0], [1], level=90), "fraction"),
    ],
)
def test_other_bad_input(call, message):
    with pytest.raises(CalmixError, match=message):
        call()


def test_any_kind_of_array(device):
    y, logits = simulated(50)
    probs = softmax(logits)
    tensor = torch.tensor(probs, device=device, requires_grad=True)
    expected = metrics.brier(y, probs)
    for labels, scores in (
        (list(y), probs.tolist()),
        (pd.Series(y), pd.DataFrame(probs)),
        (torch.tensor(y), tensor),
    ):
        assert metrics.brier(labels, scores) == pytest.approx(expected)
    assert metrics.brier(y, tensor.bfloat16()) == pytest.approx(expected, abs=0.005)


def test_agrees_with_scikit_learn():
    y, logits = simulated(500, 4)
    probs, weight = softmax(logits), np.random.default_rng(0).random(500)
    assert metrics.nll(y, probs, sample_weight=weight) == pytest.approx(
        log_loss(y, probs, sample_weight=weight)
    )
    assert metrics.brier(y == 0, probs[:, 0], normalize=True) == pytest.approx(
        brier_score_loss(y == 0, probs[:, 0])
    )
    y, mean, _ = gaussians(500)
    assert metrics.rmse(y, mean) == pytest.approx(root_mean_squared_error(y, mean))
    assert metrics.mape(y, mean) == pytest.approx(mean_absolute_percentage_error(y, mean))


@pytest.mark.parametrize("metric", CLASSIFICATION + REGRESSION)
@given(seed=st.integers(0, 100))
def test_a_weight_is_a_repeat_and_order_is_nothing(metric, seed):
    y, logits = simulated(40, temperature=2, seed=seed)
    arrays = (y, softmax(logits)) if metric in CLASSIFICATION else gaussians(40, seed=seed)
    rng = np.random.default_rng(seed)
    repeats = rng.integers(0, 4, 40)
    rows = rng.permutation(np.repeat(np.arange(40), repeats))
    options = {"bins": 4} if metric is metrics.adaptive_ece else {}
    if options and repeats.sum() % 2 == 0:
        return  # A bin's edge would fall exactly between two rows, and rounding would place it.
    weighted = metric(*arrays, sample_weight=repeats * 1e-3, **options)
    assert weighted == pytest.approx(
        metric(*(array[rows] for array in arrays), **options), abs=1e-7
    )


def test_classwise_is_the_mean_over_classes():
    y, logits = simulated(300, 5, temperature=2)
    probs = softmax(logits)
    assert metrics.classwise_ece(y, probs) == pytest.approx(
        np.mean([metrics.ece(y, probs, positive=k) for k in range(5)])
    )


def test_smooth_ece_by_direct_integration():
    rng = np.random.default_rng(0)
    forecast = np.append(rng.random(300), np.ones(100))
    y = rng.random(400) < 0.2 + 0.5 * forecast
    value = metrics.smooth_ece(y, forecast, positive=1)
    grid = np.linspace(0, 1, 2001)
    reflections = (forecast, -forecast, 2 - forecast)
    kernel = sum(stats.norm.pdf(grid[:, None], centres, value) for centres in reflections)
    integral = np.trapezoid(np.abs(kernel @ (y - forecast)) / 400, grid)
    assert integral == pytest.approx(value, abs=2e-4)


@given(st.integers(2, 5), st.integers(0, 100))
def test_the_brier_decomposition_is_exact(classes, seed):
    y, logits = simulated(60, classes, temperature=3, seed=seed)
    uncertainty, resolution, reliability = metrics.brier_decomposition(y, softmax(logits))
    assert uncertainty == pytest.approx(1 - ((np.bincount(y) / 60) ** 2).sum())
    assert uncertainty - resolution + reliability == pytest.approx(
        metrics.brier(y, softmax(logits))
    )


def test_regression_by_hand():
    y, mean, std = [1, -1, 4, -4], [0] * 4, [1, 1, 2, 2]
    assert (metrics.uce(y, mean, std, bins=2), metrics.ence(y, mean, std, bins=2)) == (6, 0.5)
    assert VarianceScaling().fit(mean, std, y).scale_ == pytest.approx(1.5811, abs=5e-5)
    assert metrics.gaussian_nll(y, mean, std) == pytest.approx(
        -stats.norm.logpdf(y, mean, std).mean()
    )
    assert metrics.coverage(y, mean, std) == 0.5
    area, _ = integrate.quad(
        lambda t: (stats.norm.cdf(t, 0, 2) - (t >= 4)) ** 2, -30, 30, points=[4]
    )
    assert metrics.crps([4], [0], [2]) == pytest.approx(area)


@given(st.lists(st.integers(1, 199), max_size=5, unique=True), st.booleans())
def test_accumulators_equal_one_call(cuts, weighted):
    y, logits = simulated(200, temperature=2)
    probs = softmax(logits)
    weight = np.linspace(0.1, 5, 200) if weighted else None
    workers = [metrics.Accumulator(), metrics.Accumulator()]
    for number, rows in enumerate(np.split(np.arange(200), sorted(cuts))):
        workers[number % 2].update(
            y[rows], probs[rows], sample_weight=weight[rows] if weighted else None
        )
    result = workers[0].merge(workers[1]).compute()
    assert result == pytest.approx(
        {name: getattr(metrics, name)(y, probs, sample_weight=weight) for name in result}
    )


def test_accumulator_refusals():
    with pytest.raises(CalmixError, match="no rows"):
        metrics.Accumulator().compute()
    with pytest.raises(CalmixError, match="same settings"):
        metrics.Accumulator().merge(metrics.Accumulator(bins=10))
    with pytest.raises(CalmixError, match="3 classes"):
        metrics.Accumulator().update([0], [0.5]).update([0], [[1, 0, 0]])


def test_probabilities_that_may_be_cut_to_the_top_classes_give_a_warning():
    probs = np.zeros((2, 200))
    probs[:, 0] = 0.5
    with pytest.warns(CalmixWarning, match="every class"):
        assert metrics.ece([0, 1], probs) == 0


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_ece_of_many_rows_equals_its_definition(is_weighted):
    rng = np.random.default_rng(0)
    risk = np.sort(rng.random(150_000))  # so that each chunk of rows fills other bins
    y = rng.random(len(risk)) < risk + 0.1 * np.sin(20 * risk)
    weight = rng.random(len(risk)) if is_weighted else np.ones(len(risk))
    gaps, _ = np.histogram(risk, bins=15, range=(0, 1), weights=weight * (y - risk))
    measured = metrics.ece(y, risk, positive=1, sample_weight=weight)
    assert measured == pytest.approx(np.abs(gaps).sum() / weight.sum())


@pytest.mark.parametrize("row", [0, 70_000])
def test_a_wrong_sum_is_found_in_any_chunk_of_rows(row):
    probs = np.full((70_001, 2), 0.5)
    probs[row, 0] = 0.3
    with pytest.raises(CalmixError, match=f"is 0.8 in row {row}"):
        metrics.ece(np.zeros(len(probs), int), probs)


@pytest.mark.parametrize("seed", range(5))
def test_the_brier_decomposition_has_the_isotonic_fit_of_tied_and_weighted_rows(seed):
    rng = np.random.default_rng(seed)
    risk = rng.integers(0, 33, 80) / 32
    y = rng.random(80) < risk
    weight = rng.integers(0, 3, 80)
    fitted = IsotonicRegression().fit(risk, y, weight).predict(risk)
    is_used = weight > 0
    expected = np.average((y - fitted)[is_used] ** 2, weights=weight[is_used])
    parts = metrics.brier_decomposition(y, risk, normalize=True, sample_weight=weight)
    assert parts.uncertainty - parts.resolution == pytest.approx(expected)


def test_the_calibration_slope_of_many_rows_is_that_of_a_logistic_regression():
    rng = np.random.default_rng(0)
    log_odds = np.sort(rng.normal(size=70_000))
    y = rng.random(70_000) < 1 / (1 + np.exp(-log_odds / 2))
    regression = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds[:, None], y)
    slope = metrics.calibration_slope(y, 1 / (1 + np.exp(-log_odds)))
    assert slope == pytest.approx(regression.coef_.item(), rel=1e-5)
