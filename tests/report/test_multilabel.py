import numpy as np
import pandas as pd
import pytest
from scenarios import exact_events, read
from scipy.special import expit
from support import read_csv, refusal, run, run_json, write_csv

import calmix
from calmix import CalmixError, calibrators, metrics
from calmix._audit.multilabel import judge_labels
from calmix._audit.settings import AuditSettings

NAMES = ["calm", "<b>sad</b>", "loud"]


def labelled(rows, labels=3, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-0.5, 1.5, (rows, labels))
    return (rng.random(logits.shape) < expit(logits)).astype(int), logits


def write(path, y, probs):
    columns = {f"label_{name}": y[:, k] for k, name in enumerate(NAMES)}
    return write_csv(
        path, columns | {f"p_{name}": probs[:, k] for k, name in reversed([*enumerate(NAMES)])}
    )


def test_the_worst_label_comes_first():
    _, logits = labelled(20_000)
    y = np.column_stack([exact_events(risk) for risk in expit(logits).T])
    report = calmix.audit(y, logits=logits + np.array([0, 1, 0.3]), classes=NAMES, multilabel=True)
    labels = report.to_dict()["labels"]
    assert [one["label"] for one in labels] == [NAMES[1], NAMES[2], NAMES[0]]
    assert labels[2]["verdict"]["status"] == "calibrated"
    assert report.verdict["findings"][0]["label"] == NAMES[1]
    assert report.metrics["calm"]["nll"]["value"] == pytest.approx(
        metrics.nll(y[:, 0], expit(logits[:, 0]))
    )
    assert "<b>sad" not in report.to_html()
    assert calmix.audit(y, logits=logits, multilabel=True).verdict["status"] == "calibrated"
    few = np.column_stack([exact_events(risk) for risk in expit(logits[:80]).T])
    verdict = calmix.audit(few, logits=logits[:80], multilabel=True).verdict
    assert verdict["status"] == "inconclusive"


def test_many_labels_raise_no_more_false_alarms_than_one():
    """At the promised 5% this passes 97 times in 100. At 5% for each label it fails 99 times."""
    false_alarms = 0
    for seed in range(60):
        y, logits = labelled(300, 6, seed)
        verdicts = judge_labels(read(y, logits=logits, multilabel=True), AuditSettings())
        false_alarms += any(verdict.findings or verdict.skill for verdict in verdicts.values())
    assert false_alarms <= 6


def test_frames_are_matched_by_name_and_unknown_labels_are_left_out():
    y, logits = labelled(300)
    truth = pd.DataFrame(y, columns=NAMES).astype(float)
    truth.loc[:99, "calm"] = np.nan
    with pytest.warns(calmix.CalmixWarning, match="100 cells"):
        report = calmix.audit(
            truth[NAMES[::-1]], pd.DataFrame(expit(logits), columns=NAMES), multilabel=True
        )
    assert report.metrics["calm"]["nll"]["value"] == pytest.approx(
        metrics.nll(y[100:, 0], expit(logits[100:, 0]))
    )
    with pytest.raises(CalmixError, match="shape"):
        calmix.audit(y[:, 0], logits=logits, multilabel=True)


def test_a_label_without_scores_is_named(tmp_path):
    y, logits = labelled(50)
    file = write_csv(
        tmp_path / "a.csv", {"label_a": y[:, 0], "label_b": y[:, 1], "logit_a": logits[:, 0]}
    )
    assert "No column of scores goes with 'label_b'" in run("audit", file, "--multilabel").stderr


def test_audit_calibrate_predict(tmp_path):
    y, logits = labelled(1500)
    truth, new = labelled(3000, seed=1)
    known = write(tmp_path / "a.csv", y, expit(3 * logits))
    later = write(tmp_path / "b.csv", truth, expit(3 * new))
    assert "--multilabel" in refusal("audit", known)
    other = write(tmp_path / "c.csv", y, expit(logits))
    asked = "--multilabel", "--fail-if-miscalibrated", "--threshold", 0.2, "--baseline", other
    assert (
        "miscalibrated" in run("audit", known, *asked, "--out", tmp_path / "audit", status=1).stdout
    )
    run("calibrate", known, "--multilabel", "--calibrator", "platt", "--out", tmp_path / "run")
    run("predict", tmp_path / "run", later, "--threshold", 0.3, "--out", tmp_path / "out.csv")
    out = read_csv(tmp_path / "out.csv")
    assert np.array(out["p_loud"], float) == pytest.approx(expit(new[:, 2]), abs=0.08)
    assert "decision_calm" in out
    for file in ("out.csv", "run/predictions.csv"):
        assert (
            max(
                one["ece"]["value"]
                for one in run_json("audit", tmp_path / file, "--multilabel")["metrics"].values()
            )
            < 0.06
        )
    assert "several labels" in refusal(
        "predict", tmp_path / "run", later, "--level", 0.9, "--out", tmp_path / "o.csv"
    )


@pytest.mark.parametrize("kind", [calibrators.Auto, calibrators.Isotonic])
def test_per_label_is_each_label_alone_and_saves(kind, tmp_path):
    y, logits = labelled(400)
    fitted = calibrators.PerLabel(kind("logits")).fit(2 * logits, y)
    probs = fitted.predict_proba(logits)
    assert probs[:, 1] == pytest.approx(
        kind("logits").fit(2 * logits[:, 1], y[:, 1]).predict_proba(logits[:, 1])[:, 1]
    )
    fitted.save(tmp_path / "run", classes=NAMES)
    for loaded in (calibrators.load(tmp_path / "run"), calmix.load(tmp_path / "run")):
        assert np.array_equal(loaded.predict_proba(logits), probs)


def test_among_very_many_labels_only_the_worst_get_every_figure(monkeypatch):
    y, logits = labelled(600, 25)
    probs = expit(logits + (np.arange(25) == 7))
    whole = calmix.audit(y, probs, multilabel=True).to_dict()
    monkeypatch.setattr("calmix._audit.multilabel._MAX_FULLY_MEASURED_LABELS", 24)
    monkeypatch.setattr("calmix._audit.multilabel._WORST_LABELS", 2)
    report = calmix.audit(y, probs, multilabel=True)
    labels = report.to_dict()["labels"]
    assert (report.verdict, labels[0], labels[-1]["risk"]["ici"]) == (
        whole["verdict"],
        whole["labels"][0],
        None,
    )
    assert labels[-1].keys() == labels[0].keys()
    assert "Each label, worst first" in report.to_html()
