"""Simulations of drift and abstention, for which hundreds of whole runs would take too long."""

from itertools import product

import numpy as np
from scenarios import risks
from scipy.special import bdtr

from calmix._data.drift import Reference
from calmix._data.predictions import Answers, Probabilities
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.metrics._drift import ScoreProfile


def test_like_scores_are_seldom_drift():
    rng = np.random.default_rng(0)

    def draw(rows):
        return Probabilities.from_scores(risks(rng, rows, 0.02), "probs")

    alarms = []
    for n_fitted, n_new, _ in product((50, 2000), (1, 30, 3000), range(100)):
        profile = ScoreProfile.fit(draw(n_fitted))
        alarms.append(bool(profile.differences(draw(n_new), Reference.CALIBRATION)))
    assert np.mean(alarms) <= 0.01


def fit_thresholds(is_right, confidence):
    return CalibrationStatistics.fit(Answers.of(is_right.astype(int), confidence))


def test_the_abstention_threshold_keeps_its_promise():
    """Confidence is calibrated and uniform on 0.5 to 1, so above t, (1 − t) / 2 are wrong."""
    rng = np.random.default_rng(0)
    thresholds = []
    for _ in range(300):
        confidence = rng.uniform(0.5, 1, 3000)
        is_right = rng.random(3000) < confidence
        thresholds.append(fit_thresholds(is_right, confidence).abstention(0.1))
    error_rates = (1 - np.array(thresholds)) / 2
    assert np.mean(error_rates > 0.1) <= 0.05
    assert np.median(thresholds) < 0.88
    assert fit_thresholds(np.ones(20, bool), np.ones(20)).abstention(0.05) is None


def test_abstention_keeps_its_guarantee_and_answers_more_than_evenly_spaced_tests():
    """The chance of a mistake is u² / 2, for a uniform u."""
    rng = np.random.default_rng(0)
    own_thresholds = []
    rival_thresholds = []
    for _ in range(300):
        confidence = 1 - 0.5 * rng.random(900) ** 2
        fitted = fit_thresholds(rng.random(900) < confidence, confidence)
        own_thresholds.append(fitted.abstention(0.05) or 1)

        # The rival tests 20 evenly spaced thresholds, with Bonferroni's correction.
        curve = fitted.tensors
        tested = np.searchsorted(curve["answered"], np.linspace(117, 900, 20))
        p_values = bdtr(curve["mistakes"][tested], curve["answered"][tested], 0.05)
        rival_thresholds.append(min(curve["confidence"][tested[p_values <= 0.05 / 20]], default=1))

    def mean_answered(thresholds):
        return np.mean(np.sqrt(2 * (1 - np.array(thresholds))))

    # The mean of a squared uniform is a third of its largest value.
    error_rates = (1 - np.array(own_thresholds)) / 3
    assert np.mean(error_rates > 0.05) <= 0.05
    assert mean_answered(own_thresholds) > mean_answered(rival_thresholds)
