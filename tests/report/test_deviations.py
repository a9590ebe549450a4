"""A verdict never contradicts a metric that is printed below it."""

import re

import numpy as np
import pytest
from scenarios import amounts, one_group, overconfident, overfitted

from calmix import audit
from calmix._audit import verdict as verdict_module
from calmix._audit.search.search import search
from calmix.metrics._estimates import Interval
from calmix.report._clauses import format_estimate

IDEALS = {
    "observed_expected": 1,
    "calibration_slope": 1,
    "calibration_intercept": 0,
    "coverage": 0.9,
} | dict.fromkeys(("gap", "bias", "ici", "ece", "mce", "uce", "ence"), 0)


def labels(rng, rows, fault):
    parts = [overfitted(rng, rows, fault) for _ in range(2)]
    stacked = {key: np.column_stack([part[key] for part in parts]) for key in ("y", "probs")}
    return stacked | {"multilabel": True}


def classes_in_groups(rng, rows, fault):
    return overconfident(rng, rows, fault) | {"groups": rng.integers(8, size=rows)}


def regression(rng, rows, fault):
    return amounts(rng, rows, fault, spread=0.4)


def excluding_their_ideal(summary):
    """Yield the intervals in a report's main tables that exclude their metric's ideal value."""
    if "labels" in summary:
        keys = ("observed_expected", "calibration_slope", "ici")
        lines = [{key: label["risk"][key] for key in keys} for label in summary["labels"]]
    elif "risk" in summary:
        lines = [summary["risk"], {"ece": summary["metrics"]["ece"]}]
        lines += [group | {"gap": None} for group in summary.get("groups", [])]
    else:
        lines = [summary["metrics"], *summary.get("groups", [])]
    for line in lines:
        for key, ideal in IDEALS.items():
            estimate = line.get(key)
            if estimate is None or None in estimate.values():  # undefined or unbounded
                continue
            if not estimate["low"] <= ideal <= estimate["high"]:
                yield Interval(**estimate)


@pytest.mark.parametrize("scenario", [overfitted, one_group, classes_in_groups, regression, labels])
def test_without_a_finding_the_verdict_names_every_interval_that_excludes_its_ideal(
    scenario, monkeypatch
):
    # Stricter tests leave more of the intervals without a finding, so that a few draws are enough.
    monkeypatch.setattr(
        verdict_module, "search", lambda checks, alpha: search(checks, alpha / 1000)
    )
    rng = np.random.default_rng(0)
    n_named = 0
    for _ in range(5):
        summary = audit(**scenario(rng, 300, 1)).to_dict()
        verdict = summary["verdict"]
        if verdict["findings"]:
            continue
        for interval in excluding_their_ideal(summary):
            assert format_estimate(interval) in verdict["text"]
            assert "not conclusive" in verdict["text"].lower()
            n_named += 1
    assert n_named


@pytest.mark.parametrize("fault", [0, 2])
def test_a_verdict_gives_the_accuracy_no_interval_but_the_table_s(fault):
    report = audit(**overconfident(np.random.default_rng(0), 1000, fault))
    accuracy = report.metrics["accuracy"]
    quoted = re.findall(r"and the accuracy is [\d.]+% \(95% CI ([^)]*)\)", report.verdict["text"])
    assert quoted == ([] if fault else [f"{accuracy['low']:.1%} to {accuracy['high']:.1%}"])
