import numpy as np
import pytest
from scipy.special import ndtr
from support import simulated, softmax

import calmix
from calmix import metrics


def test_it_is_the_mean_error_rate_of_the_most_confident_rows():
    y, logits = simulated(500, temperature=2)
    probs = softmax(logits)
    is_wrong = (probs.argmax(axis=1) != y)[np.argsort(-probs.max(axis=1))]
    expected = np.mean(np.cumsum(is_wrong) / np.arange(1, 501))
    assert metrics.aurc(y, probs) == pytest.approx(expected)
    assert calmix.audit(y, probs).metrics["aurc"]["value"] == pytest.approx(expected)


def test_rows_of_equal_confidence_are_answered_together():
    assert metrics.aurc([1, 1, 1, 0], [0.9] * 4) == pytest.approx(0.25)
    for y in ([1, 0, 1], [0, 1, 1]):
        assert metrics.aurc(y, [0.9, 0.9, 0.6]) == pytest.approx((1 / 2 + 1 / 2 + 1 / 3) / 3)


def test_a_sample_without_mistakes_does_not_rule_them_out():
    value, low, high = metrics.interval(metrics.aurc, [1] * 50, np.linspace(0.6, 0.9, 50))
    assert value == low == 0
    assert high > 0.05


@pytest.mark.parametrize("cluster_size", [1, 10])
def test_the_interval_holds_the_true_value(cluster_size):
    rng = np.random.default_rng(0)

    def draw(n_rows):
        confidence = 1 - 0.5 * rng.random(n_rows) ** 2
        luck = rng.normal(size=n_rows // cluster_size).repeat(cluster_size)
        return ndtr(luck) < confidence, confidence

    truth = metrics.aurc(*draw(200_000))
    clusters = np.arange(600) // cluster_size
    intervals = [metrics.interval(metrics.aurc, *draw(600), clusters=clusters) for _ in range(200)]
    assert np.mean([low <= truth <= high for _, low, high in intervals]) >= 0.91
    assert np.median([high - low for _, low, high in intervals]) < 2.5 * truth
