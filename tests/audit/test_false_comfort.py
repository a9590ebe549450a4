"""Data on which a plain test of calibration would reassure wrongly, or say too little."""

import numpy as np
import pandas as pd
import pytest
from scenarios import exact_events, hundred_classes, judge, overconfident, overfitted
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from support import run, run_json, write_csv

from calmix import audit, calibrate, monitor, train

RISK = np.linspace(0.1, 0.6, 12_000)
EVENTS = exact_events(RISK)


def training_rows(n_classes=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 8))
    logits = x @ rng.normal(0, 0.3, (8, n_classes))
    return x, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def fitted_probs(x, y, inverse_penalty):
    model = LogisticRegression(C=inverse_penalty, solver="newton-cg", tol=1e-8)
    return model.fit(x, y).predict_proba(x)


@pytest.mark.parametrize(
    ("n_classes", "inverse_penalty", "decimals"),
    [(2, 1e9, 15), (2, 1e9, 4), (2, 1, 15), (4, 1, 15)],
)
def test_a_logistic_model_s_own_training_rows_are_too_good(n_classes, inverse_penalty, decimals):
    x, y = training_rows(n_classes)
    assert judge(y, fitted_probs(x, y, inverse_penalty).round(decimals)).is_too_good


def test_training_rows_are_not_called_well_calibrated_before_or_after_calibration():
    x, y = training_rows()
    probs = fitted_probs(x, y, 1e9)
    for report in (audit(y, probs), calibrate(y, probs, calibrator="platt").report):
        verdict = report.verdict
        assert verdict["findings"][-1]["kind"] == "too_good"
        assert "trained on these rows" in verdict["headline"]
        assert "never trained on these rows" in verdict["advice"]


def test_cross_validated_and_new_predictions_are_not_too_good():
    x, y = training_rows()
    probs = cross_val_predict(LogisticRegression(), x, y, method="predict_proba")
    assert not judge(y, probs).is_too_good
    assert not judge(**overfitted(np.random.default_rng(0), 1500, 0)).is_too_good


def test_a_calibrator_s_cross_validated_file_is_not_checked_for_training_rows(
    tmp_path, monkeypatch
):
    calibrate(EVENTS[::20], RISK[::20], calibrator="platt", out=tmp_path / "run")
    monkeypatch.setattr("calmix._audit.skill.matches_like_training_rows", lambda *_: True)
    assert judge(EVENTS[::20], RISK[::20]).is_too_good
    findings = run_json("audit", tmp_path / "run/predictions.csv")["verdict"]["findings"]
    assert "too_good" not in [finding["kind"] for finding in findings]


def with_missing(y, fraction):
    """Add rows without a label, at evenly spread positions. Return the labels and the rows."""
    n_missing = round(len(y) * fraction / (1 - fraction))
    rows = np.r_[np.arange(len(y)), np.linspace(0, len(y) - 1, n_missing).astype(int)]
    return np.concatenate([y, np.full((n_missing, *y.shape[1:]), np.nan)]), rows


def test_missing_labels_that_could_hide_an_error_prevent_a_pass(tmp_path):
    y, rows = with_missing(EVENTS, 0.16)
    file = tmp_path / "p.csv"
    pd.DataFrame({"label": y, "p_1": RISK[rows]}).to_csv(file, index=False, float_format="%g")
    verdict = run_json("audit", file)["verdict"]
    assert (verdict["status"], verdict["rows_needed"]) == ("inconclusive", None)
    assert "labels are missing" in verdict["headline"]
    assert "16.0% of the rows have no label" in verdict["text"]
    assert "more data" not in verdict["advice"]
    calibrated = run_json("calibrate", file, "--calibrator", "platt", "--out", tmp_path / "out")
    assert calibrated["verdict"]["status"] == "inconclusive"
    assert calibrated["uncalibrated_verdict"]["status"] == "inconclusive"


@pytest.mark.parametrize(("fraction", "status"), [(0.005, "calibrated"), (0.16, "inconclusive")])
def test_missing_labels_count_in_every_task(tmp_path, fraction, status):
    y, rows = with_missing(EVENTS, fraction)
    assert judge(correct=y, confidence=RISK[rows]).status == status
    labels = np.column_stack([EVENTS[rows], y])
    verdict = audit(labels, np.column_stack([RISK[rows]] * 2), multilabel=True).verdict
    assert verdict["status"] == status

    rng = np.random.default_rng(0)
    y, rows = with_missing(RISK + rng.normal(size=len(RISK)), fraction)
    assert judge(np.ma.masked_invalid(y), mean=RISK[rows], std=np.ones(len(y))).status == status


def test_a_few_missing_labels_count_if_they_are_in_one_group_or_are_heavy(tmp_path):
    y, rows = with_missing(EVENTS, 0.02)
    assert judge(correct=y, confidence=RISK[rows]).status == "calibrated"
    site = np.where(np.isnan(y) | (rows < 2000), "b", "a")
    verdict = judge(correct=y, confidence=RISK[rows], groups=site)
    assert verdict.missing_label_question.place.group.value == "b"

    weight = np.where(np.isnan(y), 10, 1)
    file = tmp_path / "p.csv"
    table = pd.DataFrame({"label": y, "p_1": RISK[rows], "w": weight})
    table.to_csv(file, index=False, float_format="%g")
    assert run_json("audit", file, "--weight", "w")["verdict"]["status"] == "inconclusive"


def test_a_trained_model_s_verdict_allows_for_the_rows_without_a_target():
    x = np.random.default_rng(0).normal(size=(2, 200))
    target = np.where(np.arange(200) < 32, "", np.where(x[0] + x[1] > 0, "yes", "no"))
    report = train({"a": x[0], "y": target}, "y", model="mlp", method="none", epochs=1).report
    assert "16.0% of the rows have no label" in report.verdict["text"]


def test_a_log_passes_with_labels_missing_at_random_but_not_among_events():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.1, 0.5, 80_000)
    time = np.arange(len(risk))
    at_random = np.where(rng.random(len(risk)) < 0.16, np.nan, rng.random(len(risk)) < risk)
    assert monitor(at_random, risk, time=time).verdict["status"] == "calibrated"
    # The odds are twice as high as predicted, and half of the events lose their label.
    y = rng.random(len(risk)) < 2 * risk / (1 + risk)
    among_events = np.where(y & (rng.random(len(risk)) < 0.5), np.nan, y)
    verdict = monitor(among_events, risk, time=time).verdict
    assert verdict["status"] == "inconclusive"
    assert "missing labels could hide an error" in verdict["headline"]


def test_counts_given_as_weights_are_named_with_a_way_that_works(tmp_path):
    columns = {
        "label": [1, 0] * 4,
        "p_1": np.repeat([0.0002, 0.0005, 0.001, 0.002], 2),
        "n": [5, 14_995, 14, 14_986, 18, 9982, 40, 9960],
    }
    verdict = run_json("audit", write_csv(tmp_path / "n.csv", columns), "--weight", "n")["verdict"]
    assert "weights look like counts of 50,000 cases" in verdict["headline"]
    expression = verdict["advice"].split("`")[1]
    eval(expression, {"table": pd.DataFrame(columns)}).to_csv(tmp_path / "all.csv", index=False)
    failure = run("audit", tmp_path / "all.csv", "--fail-if-miscalibrated", status=1).stderr
    assert "and 77 observed" in " ".join(failure.split())


def test_sampling_weights_are_not_taken_for_counts():
    rng = np.random.default_rng(0)
    risk = np.repeat([0.1, 0.3, 0.5, 0.7], 100)
    balanced = np.arange(400) % 2
    for y, weight in (
        (rng.random(400) < risk, rng.integers(1, 500, 400)),  # a survey
        (balanced, np.where(balanced, 1, 9)),  # a matched case-control study
        (balanced, np.rint(10 * np.where(balanced, risk, 1 - risk))),  # sampled by both
    ):
        assert "like counts" not in audit(y, risk, sample_weight=weight).verdict["headline"]


def test_with_many_classes_the_top_label_gets_a_verdict_of_its_own():
    rng = np.random.default_rng(0)
    verdict = audit(**hundred_classes(rng, 10_000, 0)).verdict
    assert verdict["status"] == "inconclusive"
    assert verdict["headline"].endswith("The confidence in the top label is calibrated.")
    few = judge(**overconfident(rng, 500, 0))
    assert not few.top_label.is_calibrated
    assert 500 < few.top_label.rows_needed < few.rows_needed
    assert judge(**overconfident(rng, 3000, 2)).top_label is None
