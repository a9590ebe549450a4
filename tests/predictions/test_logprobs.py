"""Log-probabilities are read as such everywhere, and no kind of scores passes for another."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import refusal, run, run_json, simulated, softmax, write_csv

import calmix
from calmix import CalmixError
from calmix.calibrators import PerLabel, Platt, Temperature
from calmix.metrics import Accumulator, ece
from calmix.nn import Calibrated

OPTIONS = list("ABCD")
Y, LOGITS = simulated(200, classes=4)
PROBS = softmax(LOGITS)
LOGPROBS = np.log(0.91 * PROBS)
TOP_THREE = np.where(np.eye(4, dtype=bool)[PROBS.argmin(axis=1)], np.nan, LOGPROBS)
LABELS = np.array(OPTIONS)[Y]
IS_A = (Y == 0).astype(int)
RISK = PROBS[:, 0]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def choices(values, prefix="logprob_"):
    return pd.DataFrame(values, columns=[prefix + name for name in OPTIONS]).assign(label=LABELS)


def saved(frame, name="rows.csv"):
    pd.DataFrame(frame).to_csv(name, index=False)
    return name


def nll(report):
    summary = report if isinstance(report, dict) else report.to_dict()
    return summary["metrics"]["nll"]["value"]


def unchanged(y, **scores):
    """Return a predictor that only reads its input."""
    return calmix.calibrate(y, **scores, calibrator="none").predictor


CLEAN = -np.log(PROBS[np.arange(len(Y)), Y]).mean()
CLEAN_BINARY = -np.log(np.where(IS_A, RISK, 1 - RISK)).mean()


def test_options_are_renormalised_in_every_format():
    np.savez("rows.npz", labels=Y, scores=LOGPROBS)
    np.savez("named.npz", labels=Y, logprobs=LOGPROBS)
    reports = [
        run_json("audit", saved(choices(LOGPROBS).iloc[:, ::-1].assign(logprob_sum=-3))),
        run_json("audit", saved(choices(LOGPROBS, "")), "--logprobs", "B,A,D,C"),
        run_json("audit", "rows.npz", "--logprobs", "scores"),
        run_json("audit", "named.npz"),
        calmix.audit(Y, logprobs=LOGPROBS - 900),
        calmix.audit(LABELS, logprobs=choices(LOGPROBS).iloc[:, 3::-1]),
    ]
    assert [nll(report) for report in reports] == pytest.approx([CLEAN] * len(reports))


def test_an_unlisted_option_gets_a_small_probability_from_its_own_row():
    predictor = unchanged(Y, logprobs=TOP_THREE)
    row = [np.log(0.7), np.log(0.2), np.nan, -9999]
    assert predictor.predict_proba([row])[0] == pytest.approx(np.array([28, 8, 1, 1]) / 38)
    sure = predictor.predict_proba([[0, -30, np.nan, -np.inf]])[0]
    assert sure[1] > sure[2] > sure[3] == 0
    probs = predictor.predict_proba(TOP_THREE)
    assert (probs.argmin(axis=1) == PROBS.argmin(axis=1)).all()
    assert probs.min() > 0


def test_a_file_may_have_an_empty_cell_in_every_row():
    from_arrays = nll(calmix.audit(Y, logprobs=TOP_THREE))
    assert nll(run_json("audit", saved(choices(TOP_THREE)))) == pytest.approx(from_arrays)


@pytest.mark.parametrize("prefix", ["logprob_", ""])
def test_a_saved_calibrator_reads_new_rows_as_it_read_the_first(prefix):
    frame = choices(TOP_THREE, prefix)
    named = [] if prefix else ["--logprobs", "A,B,C,D"]
    run("calibrate", saved(frame), *named, "--calibrator", "temperature", "--out", "run")
    run("predict", "run", saved(frame.iloc[:, ::-1], "new.csv"), "--out", "out.csv")
    expected = pd.read_csv("out.csv").filter(like="p_").to_numpy()

    fitted = calmix.calibrate(LABELS, logprobs=frame.iloc[:, :4], calibrator="temperature")
    record = frame.iloc[0, :4].replace({np.nan: None}).to_dict()
    for predictor in (calmix.load("run"), fitted.predictor):
        assert predictor.predict_proba(TOP_THREE) == pytest.approx(expected, abs=1e-5)
        assert predictor.predict_proba(frame) == pytest.approx(expected, abs=1e-5)
        assert predictor.predict_proba(record) == pytest.approx(expected[:1], abs=1e-5)
        with pytest.raises(CalmixError, match="at most 0"):
            predictor.predict_proba(PROBS)


def test_one_of_two_renormalised_columns_is_not_read_alone():
    frame = pd.DataFrame({"logprob_0": np.log(0.9 * (1 - RISK)), "logprob_1": np.log(0.9 * RISK)})
    with pytest.raises(CalmixError, match="fitted on 2 columns of log-probabilities"):
        unchanged(IS_A, logprobs=frame).predict_proba({"logprob_1": -0.2})


def test_one_column_is_the_log_probability_of_one_class():
    path = saved({"label": np.where(IS_A, "yes", "no"), "logprob_no": np.log1p(-RISK)})
    assert nll(run_json("audit", path)) == pytest.approx(CLEAN_BINARY)
    predictor = unchanged(IS_A, logprobs=np.log(RISK))
    assert predictor.predict_proba([-1e-20, np.log(0.3)])[:, 0] == pytest.approx(
        [1e-20, 0.7], rel=1e-9, abs=0
    )


def test_baselines_logs_and_several_labels():
    path = saved(choices(TOP_THREE, "").assign(day=range(200)))
    other = saved(choices(PROBS, "p_"), "other.csv")
    from_file = run_json("audit", path, "--logprobs", "A,B,C,D", "--baseline", other)
    from_arrays = calmix.audit(Y, logprobs=TOP_THREE, baseline=LOGPROBS).to_dict()
    assert from_file["baseline"]["metrics"]["nll"] == pytest.approx(
        from_arrays["baseline"]["metrics"]["nll"]
    )

    log = run_json("monitor", path, "--logprobs", "A,B,C,D", "--time", "day")
    assert log["alarm"] == calmix.monitor(Y, logprobs=TOP_THREE, time=range(200)).alarm

    labels = np.eye(4)[Y]
    predictor = unchanged(labels, logprobs=np.log(PROBS / 2), multilabel=True)
    assert predictor.predict_proba(np.log(PROBS / 2)) == pytest.approx(PROBS / 2)


def test_log_probabilities_given_as_probabilities_lead_to_the_right_option():
    path = saved({"label": IS_A, "lp": np.log(RISK)})
    assert "--logprobs lp" in run("audit", path, "--probs", "lp", status=2).stderr
    assert nll(run_json("audit", path, "--logprobs", "lp")) == pytest.approx(CLEAN_BINARY)
    path = saved(choices(TOP_THREE, ""))
    assert "--logprobs A,B,C,D" in run("audit", path, "--probs", "A,B,C,D", status=2).stderr
    with pytest.raises(CalmixError, match="logprobs="):
        calmix.audit(IS_A, np.log(RISK))
    with pytest.raises(CalmixError, match="take their exponential"):
        ece(IS_A, np.log(RISK))


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["", ""], "No class has"), (["high", -1], "must hold numbers"), ([0.4, -1], "at most 0")],
)
def test_a_bad_row_is_named(cells, message):
    first, second = ([-1, cell, -2] for cell in cells)
    write_csv("rows.csv", {"label": [0, 1, 1], "logprob_0": first, "logprob_1": second})
    error = refusal("audit", "rows.csv")
    assert message in error
    assert "line 3" in error


def test_the_log_probability_of_the_answer_is_not_that_of_a_class():
    confidence = np.maximum(RISK, 1 - RISK)
    path = saved({"label": IS_A, "prediction": (RISK > 0.5) * 1, "lp": np.log(confidence)})
    assert "--confidence" in refusal("audit", path, "--logprobs", "lp")


def test_other_predictions_still_come_first():
    frame = choices(PROBS, "p_").join(choices(TOP_THREE).iloc[:, :4])
    assert nll(run_json("audit", saved(frame))) == pytest.approx(CLEAN)
    answers = {"correct": IS_A, "confidence": RISK, "logprob_sum": -RISK, "logprob_mean": -RISK}
    assert "as the confidence" in run("audit", saved(answers)).stdout


@pytest.mark.parametrize(("y", "probs"), [(Y, PROBS.round(2)), (IS_A, RISK), (IS_A, RISK / 20)])
def test_probabilities_are_refused_as_logits(y, probs):
    logits = LOGITS if probs.ndim == 2 else LOGITS[:, 0]
    calibrator = Temperature("logits").fit(logits, y)
    predictor = unchanged(y, logits=logits)
    calls = [
        lambda: calmix.audit(y, logits=probs),
        lambda: calmix.audit(y, logits=logits, baseline=probs),
        lambda: calmix.calibrate(y, logits=probs),
        lambda: calmix.monitor(y, logits=probs, time=range(200)),
        lambda: Accumulator().update(y, logits=probs),
        lambda: Temperature("logits").fit(probs, y),
        lambda: calibrator.predict_proba(probs),
        lambda: predictor.predict_proba(probs),
        lambda: Calibrated(torch.nn.Identity()).fit([(torch.tensor(probs), y)], verbose=False),
    ]
    for call in calls:
        with pytest.raises(CalmixError, match="look like probabilities"):
            call()


def test_a_file_of_probabilities_is_not_silently_read_as_logits():
    path = saved(choices(PROBS, "logit_"))
    assert "sums to 1" in refusal("audit", path)
    with pytest.raises(CalmixError, match="look like probabilities"):
        unchanged(LABELS, logits=LOGITS).predict_proba(path)
    path = saved({"label": IS_A, "score": RISK})
    assert "look like probabilities" in refusal("audit", path, "--logits", "score")


def test_several_labels_probabilities_are_refused_as_logits():
    labels = np.eye(4)[Y]
    with pytest.raises(CalmixError, match="look like probabilities"):
        calmix.audit(labels, logits=PROBS / 2, multilabel=True)
    calibrator = PerLabel(Platt("logits")).fit(np.column_stack([RISK, LOGITS[:, 1:]]), labels)
    with pytest.raises(CalmixError, match="look like probabilities"):
        calibrator.predict_proba(PROBS / 2)


def test_one_column_of_log_probabilities_is_refused_as_logits():
    path = saved({"label": IS_A, "lp": np.log(RISK)})
    assert "pass --logprobs lp in place of --logits" in refusal("audit", path, "--logits", "lp")
    # This model is sure of every answer, and no better than chance.
    sure = -np.exp(np.random.default_rng(0).normal(-3, 4, len(Y)).clip(max=3))
    calls = [
        lambda: calmix.calibrate(IS_A, logits=np.log(RISK)),
        lambda: calmix.monitor(IS_A, logits=np.log(RISK), time=range(200)),
        lambda: calmix.audit(np.eye(4)[Y], logits=np.log(PROBS), multilabel=True),
        lambda: calmix.audit(IS_A, logits=sure),
    ]
    for call in calls:
        with pytest.raises(CalmixError, match="look like log-probabilities"):
            call()


def test_low_log_probabilities_given_as_logits_get_a_warning():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.5, 3000)
    with pytest.warns(calmix.CalmixWarning, match="look like log-probabilities"):
        calmix.audit(rng.random(3000) < risk, logits=np.log(risk))


@pytest.mark.filterwarnings("error::calmix.CalmixWarning")
@pytest.mark.parametrize(("largest", "error"), [(0.5, 1), (0.1, 3)])
def test_negative_log_odds_are_accepted(largest, error):
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.01, largest, 3000)
    y = rng.random(3000) < error * risk
    report = calmix.audit(y, logits=np.log(risk / (1 - risk)))
    assert nll(report) == pytest.approx(-np.log(np.where(y, risk, 1 - risk)).mean())


def test_real_logits_from_0_to_1_are_served():
    row = np.array([[0.1, 0.2, 0.3, 0.4]])
    assert unchanged(Y, logits=LOGITS).predict_proba(row) == pytest.approx(softmax(row))
    assert unchanged(IS_A, logits=LOGITS[:, 0]).predict_proba([0.1, 0.9, 0.5]).shape == (3, 2)
    untrained = np.linspace(0.08, 0.12, 200)
    assert Accumulator().update(IS_A, logits=untrained).compute()["nll"] > 0


@pytest.mark.parametrize("name", ["p_value", "P_Val", "p_adj", "p_shuffled"])
def test_a_p_value_is_not_taken_for_the_probability(name):
    path = saved({"label": IS_A, "score": RISK, name: PROBS[:, 1]})
    assert "--probs score" in run("audit", path, status=2).stderr


@pytest.mark.parametrize(
    "name", ["prob_without_relapse", "p_never_had_relapse", "p_avoids_relapse"]
)
def test_a_name_that_ends_in_the_other_class_does_not_invert_the_risk(name):
    labels = np.where(IS_A, "relapse", "well")
    with pytest.raises(CalmixError, match="p_<class>"):
        calmix.audit(labels, pd.Series(1 - RISK, name=name))


def test_a_p_value_beside_the_probabilities_is_ignored():
    path = saved(choices(PROBS, "p_").assign(p_value=RISK))
    assert nll(run_json("audit", path)) == pytest.approx(CLEAN)
    path = saved({"label": np.where(IS_A, "value", "growth"), "p_value": RISK})
    assert nll(run_json("audit", path)) == pytest.approx(CLEAN_BINARY)
