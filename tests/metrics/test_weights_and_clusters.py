from functools import partial

import designs
import numpy as np
import pytest
from scenarios import judge
from support import gaussians, simulated, softmax

import calmix
from calmix import CalmixError, calibrators, metrics
from calmix.metrics import interval

TRIALS = 120
CALIBRATORS = [
    calibrators.Auto,
    calibrators.Temperature,
    calibrators.Capped,
    calibrators.Spline,
    calibrators.Platt,
    calibrators.Quadratic,
    calibrators.Isotonic,
    calibrators.StructuredVector,
    calibrators.StructuredMatrix,
]


@pytest.mark.parametrize(
    "design", ["log-normal weights", "60 rows, 30 copies of each", "weights and clusters"]
)
def test_intervals_cover_and_alarms_are_rare(design):
    """With so few trials, each rate has a standard error of about two percentage points.

    benchmarks/weights_and_clusters.py runs more trials, on more designs.
    """
    rates = designs.simulate(design, TRIALS)
    covered = [
        rates[name]
        for name in ("accuracy", "nll", "brier", "ece", "ece of 0.1", "rmse", "crps", "coverage")
    ]
    assert np.mean(covered) >= 0.93
    assert min(covered) >= 0.9
    for name in ("false alarm", "false alarm, regression", "abstention fails"):
        assert rates[name] <= 0.06
    assert rates["found"] > 0.15


def test_copies_without_their_clusters_raise_false_alarms_and_with_them_do_not():
    def alarm(seed, clusters):
        y, logits = (values.repeat(30, axis=0) for values in simulated(60, 2, seed=seed))
        logits[:, 0] += np.linspace(0, 1e-3, len(y))  # Exact copies would be found unasked.
        return judge(y, logits=logits, clusters=clusters).status.has_error

    assert all(alarm(seed, None) for seed in range(10))
    assert np.mean([alarm(seed, np.arange(60).repeat(30)) for seed in range(300)]) <= 0.05


@pytest.mark.parametrize(
    "metric",
    [metrics.accuracy, metrics.ece, metrics.mce, metrics.smooth_ece, metrics.classwise_ece],
)
def test_copies_tell_as_much_as_their_originals(metric):
    y, logits = simulated(200, temperature=3)
    copied = interval(
        metric, y.repeat(7), softmax(logits).repeat(7, axis=0), clusters=np.arange(200).repeat(7)
    )
    assert copied == pytest.approx(interval(metric, y, softmax(logits)), abs=0.003)


def test_clusters_that_share_nothing_cost_little():
    y, logits = simulated(4000)
    report = calmix.audit(y, logits=logits, clusters=np.arange(4000) % 400)
    assert report.to_dict()["effective_rows"] > 3000
    assert "400 clusters" in report.to_html()
    one_row_each = calmix.audit(y, logits=logits, clusters=np.arange(4000))
    assert one_row_each.to_dict() == calmix.audit(y, logits=logits).to_dict()


@pytest.mark.parametrize(
    "metric", [metrics.nll, metrics.ece, lambda y, probs: metrics.brier(y, probs)]
)
def test_a_paired_difference_resamples_whole_clusters(metric):
    y, logits = simulated(100)
    arrays = [y, softmax(logits), softmax(2 * logits)]
    y, good, bad = (values.repeat(9, axis=0) for values in arrays)
    _, low, high = interval(metric, y, good, baseline=bad, clusters=np.arange(100).repeat(9))
    _, least, most = interval(metric, *arrays[:2], baseline=arrays[2])
    assert high - low == pytest.approx(most - least, rel=0.25)


def test_one_cluster_shows_nothing():
    y, logits = simulated(300, temperature=3)
    assert calmix.audit(y, logits=logits, clusters=["a"] * 300).verdict["status"] == "inconclusive"
    y, mean, std = gaussians(300)
    report = calmix.audit(y, mean=mean, std=std, clusters=["a"] * 300)
    assert report.verdict["status"] == "inconclusive"


def test_a_light_majority_does_not_vouch_for_heavy_mistakes():
    """Mistakes are rare but have large weights, so the most confident rows often include none."""
    rng = np.random.default_rng(0)
    failures = []
    for _ in range(100):
        is_wrong = rng.random(1000) < 0.015
        confidence = rng.uniform(0.5, 1, 1000)
        design = {"sample_weight": np.where(is_wrong, 20, 1)}
        failures.append(designs.answered(~is_wrong, confidence, design) > 0)
    assert np.mean(failures) <= 0.05


@pytest.mark.parametrize("kind", CALIBRATORS)
def test_weights_undo_a_biased_sample(kind):
    y, logits = simulated(40_000, 2)
    is_correct = logits.argmax(axis=1) == y
    is_drawn = np.random.default_rng(1).random(len(y)) < np.where(is_correct, 0.1, 1)
    sample = np.flatnonzero(is_drawn[:20_000])

    def new_rows_nll(sample_weight):
        fitted = kind(inputs="logits").fit(logits[sample], y[sample], sample_weight=sample_weight)
        return metrics.nll(y[20_000:], fitted.predict_proba(logits[20_000:]))

    weighted = new_rows_nll(np.where(is_correct[sample], 10, 1))
    unweighted = new_rows_nll(None)
    assert weighted < 1.03 * metrics.nll(y[20_000:], softmax(logits[20_000:])) < unweighted


def test_weights_reach_variance_scaling_and_conformal_intervals():
    y, mean, std = gaussians(20_000)
    far = np.abs(y - mean) > std
    kept = far | (np.arange(20_000) % 5 == 0)
    arrays = (mean[kept], std[kept], y[kept])
    weight = np.where(far, 1, 5)[kept]
    scaling = calibrators.VarianceScaling().fit(*arrays, sample_weight=weight)
    assert scaling.scale_ == pytest.approx(1, abs=0.02)
    conformal = calibrators.Conformal(0.9).fit(*arrays, sample_weight=weight)
    low, high = conformal.predict_interval(mean, std).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.01)


def test_the_reliability_curve_is_what_ece_sums():
    y, logits = simulated(500, temperature=2)
    curve = metrics.reliability_curve(y, softmax(logits), bins=10)
    mean_gap = np.average(abs(curve.accuracy - curve.confidence), weights=curve.rows)
    assert mean_gap == pytest.approx(metrics.ece(y, softmax(logits), bins=10))
    assert (curve.low <= curve.accuracy).all()
    isotonic = metrics.reliability_curve(y, softmax(logits), method="isotonic")
    assert (np.diff(isotonic.accuracy) >= 0).all()


@pytest.mark.parametrize("call", [calmix.audit, calmix.calibrate, partial(interval, metrics.ece)])
@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"clusters": [1, 2]}, "lengths differ"),
        ({"clusters": ["a", None, "b"]}, "clusters is missing in row 1"),
        ({"clusters": [1, 1, np.nan]}, "clusters is missing in row 2"),
        ({"sample_weight": [1, -1, 1]}, "cannot be negative"),
    ],
)
def test_bad_weights_and_clusters(call, design, message):
    with pytest.raises(CalmixError, match=message):
        call([0, 1, 1], [0.2, 0.7, 0.9], **design)
