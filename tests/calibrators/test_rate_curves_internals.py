"""The promise of a minimum recall or precision holds in 95% of simulated calibration sets."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from calmix._data.predictions import BinaryForecasts, Probabilities
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.tasks.classification import Classification
from calmix.calibrators import Isotonic, Quadratic
from calmix.calibrators._rate_curves import RankedRows, precision_threshold, recall_threshold

TRIALS = 150
MAX_BROKEN = binom.ppf(0.99, TRIALS, 0.05)


def draw(rng, design, rows=600):
    """Draw uniform, calibrated risks. At t, the recall is 1 - t² and the precision (1 + t) / 2."""
    risk = rng.random(rows)
    events = BinaryForecasts(y=rng.random(rows) < risk, probability=risk)
    if design == "weights":
        chance = np.where(risk > 0.5, 1, 0.2)
        return replace(events, weight=1 / chance)[rng.random(rows) < chance]
    if design == "clusters":
        return replace(events, cluster=np.arange(rows))[np.arange(rows).repeat(4)]
    return events


@pytest.mark.parametrize("design", ["independent", "weights", "clusters"])
def test_the_promise_holds_and_is_not_much_too_cautious(design):
    rng = np.random.default_rng(0)
    recalls = []
    precisions = []
    for _ in range(TRIALS):
        ranked = RankedRows.of(draw(rng, design))
        recalls.append(1 - recall_threshold(ranked.recall_curve(), 0.8) ** 2)
        threshold = precision_threshold(ranked.precision_curve(), 0.7)
        precisions.append(1 if threshold is None else (1 + threshold) / 2)
    for rates, target in ((recalls, 0.8), (precisions, 0.7)):
        assert np.count_nonzero(np.array(rates) < target) <= MAX_BROKEN
        assert np.mean(rates) < target + 0.1


def test_isotonic_regression_finds_no_precision_in_noise():
    rng = np.random.default_rng(0)
    n_broken = 0
    for _ in range(TRIALS):
        scores = rng.random(300)
        y = rng.random(300) < 0.499
        risk = Isotonic().fit(scores, y).predict_proba(scores)[:, 1]
        ranked = RankedRows.of(BinaryForecasts(y=y, probability=risk), scores)
        assert ranked.has_risks_in_order()
        n_broken += precision_threshold(ranked.precision_curve(), 0.5) is not None
    assert n_broken <= MAX_BROKEN


def test_a_calibrator_that_reorders_the_rows_is_also_checked_out_of_fold():
    class Folded(Quadratic):
        def _predict(self, logits):
            risk = np.abs(super()._predict(logits) @ [1, -1])
            return np.column_stack([1 - risk, risk])

    events = draw(np.random.default_rng(0), "independent", rows=3000)
    rows = Probabilities.of(events.y, events.probability)
    task = Classification("label", rows.classes, positive=1)
    for calibrator, n_curves in (("platt", 1), (Folded(), 2)):
        postprocessor, _ = fit_postprocessor(task, rows, calibrator)
        curves = postprocessor.calibration_statistics.rate_curves("recall", 1)
        assert len(curves) == n_curves
        assert len(curves[0].thresholds) <= 500
