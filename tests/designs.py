"""Samples with uneven weights and clusters, whose truth is known, for tests and a benchmark."""

import numpy as np
from scenarios import read
from scipy.special import ndtr

from calmix import metrics
from calmix._audit.audit import judge_predictions
from calmix._audit.decisions import measure_abstention
from calmix._audit.metrics import measure_metrics
from calmix._audit.settings import AuditSettings
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._thresholds import CalibrationStatistics
from calmix.metrics._table import METRICS

# The number of clusters, their sizes, the correlation within one (1 for copies), and the weights.
DESIGNS = {
    "log-normal weights": (1000, 1, 0, lambda rng, rows: rng.lognormal(0, 1.5, rows)),
    "one row in 20 weighs 50": (
        1000,
        1,
        0,
        lambda rng, rows: np.where(rng.random(rows) < 0.05, 50.0, 1.0),
    ),
    "rare outcomes oversampled": (1000, 1, 0, "by outcome"),
    "60 rows, 30 copies of each": (60, 30, 1, None),
    "300 rows, 1 to 40 copies": (300, (1, 41), 1, None),
    "200 clusters of 10": (200, 10, 0.5, None),
    "20 clusters of 100": (20, 100, 0.2, None),
    "weights and clusters": (200, (1, 21), 0.5, lambda rng, rows: rng.lognormal(0, 1, rows)),
}


def draw(design, rng):
    """Return uniform numbers for the forecasts, normal ones for the outcomes, and the design."""
    count, sizes, correlation, weights = DESIGNS[design]
    count *= 4 if weights == "by outcome" else 1
    cluster = np.arange(count).repeat(
        rng.integers(*sizes, count) if isinstance(sizes, tuple) else sizes
    )
    own = rng.normal(size=(2, len(cluster)))
    shared = rng.normal(size=(2, count))[:, cluster]
    level, noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    if weights == "by outcome":  # high outcomes are all kept, and a fifth of the others
        kept = (noise > 1.3) | (rng.random(count) < 0.2)
        return (
            ndtr(level[kept]),
            noise[kept],
            {"sample_weight": np.where(noise[kept] > 1.3, 1.0, 5.0)},
        )
    return (
        ndtr(level),
        noise,
        {"sample_weight": weights and weights(rng, len(cluster)), "clusters": cluster},
    )


def classified(level, noise, gap):
    """Return labels, and probabilities of class 1 that are too high by `gap`."""
    confidence = 0.6 + 0.4 * np.sqrt(level)
    return ndtr(noise) < confidence - gap, confidence


def regressed(level, noise):
    return noise * (0.5 + level), np.zeros(len(level)), 0.5 + level


def answered(right, confidence, design):
    """Return the fraction of the rows that an audit would answer at an error rate of 20%."""
    labels = np.ones(len(right), int)
    rows = read(labels, prediction=right.astype(int), confidence=confidence, **design).labelled()
    with suppress_warnings():
        rules = measure_abstention(rows, CalibrationStatistics.fit(rows, by_class=False))
    return next(rule.answered for rule in rules if rule.error_rate == 0.2)


def simulate(design, trials, seed=0):
    """Return how often each 95% interval holds the truth, and how often each failure occurs."""
    rng = np.random.default_rng(seed)
    results = []
    level = rng.random(2_000_000)
    noise = rng.normal(size=2_000_000)
    good = classified(level, noise, 0)
    amounts = regressed(level, noise)
    truths = {name: getattr(metrics, name)(*good) for name in ("accuracy", "nll", "brier")} | {
        "ece": 0
    }
    truths |= {name: getattr(metrics, name)(*amounts) for name in ("rmse", "crps", "coverage")}
    for _ in range(trials):
        level, noise, design_of = draw(design, rng)
        classes = read(*classified(level, noise, 0), **design_of).labelled()
        y, mean, std = regressed(level, noise)
        numbers = read(y, mean=mean, std=std, **design_of).labelled()
        skip = METRICS.keys() - truths.keys()
        measured = measure_metrics(classes, skip=skip) | measure_metrics(numbers, skip=skip)
        result = {
            name: measured[name].low <= truth <= measured[name].high
            for name, truth in truths.items()
        }
        _, low, high = metrics.interval(metrics.ece, *classified(level, noise, 0.1), **design_of)
        result["ece of 0.1"] = low <= 0.1 <= high
        result["found"] = low > 0
        for name, rows in (("false alarm", classes), ("false alarm, regression", numbers)):
            result[name] = judge_predictions(rows, AuditSettings()).status.has_error
        # It is wrong 21% of the time at any confidence, so any answer breaks a promise of 20%.
        result["abstention fails"] = answered(ndtr(noise) < 0.79, 0.5 + level / 2, design_of) > 0
        result["answered"] = answered(ndtr(noise) < 0.5 + level / 2, 0.5 + level / 2, design_of)
        results.append(result)
    return {name: float(np.mean([result[name] for result in results])) for name in results[0]}
