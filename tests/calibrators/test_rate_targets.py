"""Thresholds that reach a minimum recall or precision."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom
from support import ROOT, refusal, run, run_json, write_csv

import calmix
from calmix import CalmixError

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(-1.5, 2.5, rows))
    return (rng.random(rows) < risk).astype(int), risk


@pytest.fixture(scope="module")
def predictor():
    return calmix.calibrate(*sample(2000), calibrator="platt").predictor


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Return the arguments of a `calmix predict` command, whose last is the output file."""
    folder = tmp_path_factory.mktemp("targets")
    y, risk = sample(1000)
    columns = {"label": np.array(["paid", "default"])[y], "p_default": risk}
    data = write_csv(folder / "risks.csv", columns)
    run("calibrate", data, "--calibrator", "platt", "--out", folder / "run")
    return "predict", folder / "run", data, "--out", folder / "out.csv"


@pytest.mark.parametrize("positive", [0, 1])
def test_the_recall_threshold_is_the_exact_binomial_one(predictor, positive):
    y, risk = sample(2000)
    frame = predictor.predict_frame(risk, min_recall=0.9, positive=positive)
    n_events = np.count_nonzero(y == positive)
    n_needed = binom.ppf(0.95, n_events, 0.9) + 1
    n_found = np.count_nonzero((frame["decision"] == positive) & (y == positive))
    assert n_needed <= n_found <= n_needed + n_events / 500
    is_flagged = frame[f"p_{positive}"] >= frame.attrs["threshold"]
    assert (is_flagged == (frame["decision"] == positive)).all()


def test_precision_holds_at_a_new_prevalence_and_recall_needs_no_change(predictor):
    risk = sample(20_000, seed=1)[1]
    frame = predictor.predict_frame(risk, min_precision=0.5, prevalence=0.1)
    flagged = risk[frame["decision"] == 1]
    events = 0.1 * flagged.sum() / risk.sum()
    non_events = 0.9 * (1 - flagged).sum() / (1 - risk).sum()
    assert 0.5 < events / (events + non_events) < 0.7
    shifted = predictor.predict_frame(risk, min_recall=0.9, prevalence=0.1)
    assert shifted["decision"].equals(predictor.predict_frame(risk, min_recall=0.9)["decision"])


@pytest.mark.parametrize(
    "options",
    ["--min-recall 0.9", "--min-precision 0.7", "--min-precision 0.5 --prevalence 0.2"],
)
def test_the_printed_threshold_gives_the_same_decisions(command, options):
    flag, minimum, *others = options.split()
    printed = " ".join(run(*command, flag, minimum, *others).stdout.split())
    assert f"is at least {minimum} with 95% confidence" in printed
    chosen = pd.read_csv(command[-1])["decision"]
    assert set(chosen) == {"paid", "default"}
    [threshold] = re.findall(r"a risk of (\S+) or more", printed)
    run(*command, "--threshold", threshold, *others)
    assert pd.read_csv(command[-1])["decision"].equals(chosen)
    summary = run_json(*command, flag, minimum, *others)["decision"]
    assert summary["threshold"] == float(threshold)
    assert summary[flag[2:].replace("-", "_")] == float(minimum)


@pytest.mark.parametrize("flag", ["--min-recall", "--min-precision"])
def test_a_target_out_of_reach_names_one_within_reach(command, flag):
    message = refusal(*command, flag, 0.999)
    assert f"{flag} 0.999 is out of reach for 'default'" in message
    [reachable] = re.findall(r"The most that it shows is (\S+)\. ", message)
    assert run_json(*command, flag, reachable)["decision"]["acted"] > 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--min-recall 90", "--min-recall"),
        ("--min-precision 0", "--min-precision"),
        ("--min-recall 0.9 --min-precision 0.5", "Give one"),
        ("--min-recall 0.9 --costs 1:9", "Give one"),
    ],
)
def test_invalid_targets(command, options, words):
    assert words in refusal(*command, *options.split())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("2-risk", "Fit it again"),
        ("3-labels", "Fit it again"),
        ("3-auto", "needs two classes"),
        ("3-answers", "needs a probability for each class"),
        ("2-variance", "needs a probability for each class"),
    ],
)
def test_runs_that_cannot_give_a_guarantee(tmp_path, name, words):
    folder = ROOT / "tests/saved/runs" / name
    arguments = (folder, folder / "input.csv", "--out", tmp_path / "out.csv")
    assert words in refusal("predict", *arguments, "--min-recall", 0.9)


def test_a_tie_is_flagged_whole_even_after_rounding():
    y, risk = sample(1000)
    grades = np.array([0.05, 0.3, 0.8])[np.digitize(risk, [0.1, 0.5])]
    predictor = calmix.calibrate(y, grades, calibrator="none").predictor
    frame = predictor.predict_frame([0.05, 0.3 - 1e-6, 0.3, 0.8], min_recall=0.8)
    assert list(frame["decision"]) == [0, 1, 1, 1]
    everyone = predictor.predict_frame([0.0, 0.05], min_recall=0.985)
    assert everyone.attrs["threshold"] == 0
    assert list(everyone["decision"]) == [1, 1]


def test_each_label_gets_its_own_threshold():
    y, risk = (np.column_stack(pair) for pair in zip(sample(600), sample(600, 1), strict=True))
    y = y.astype(float)
    y[:50, 1] = np.nan
    predictor = calmix.calibrate(y, risk, multilabel=True, calibrator="platt").predictor
    frame = predictor.predict_frame(risk, min_recall=0.8)
    assert list(frame.attrs["threshold"]) == predictor.classes
    for index, label in enumerate(predictor.classes):
        assert 0.8 < frame[f"decision_{label}"][y[:, index] == 1].mean() < 0.88
    with pytest.raises(CalmixError, match=r"min_recall=0\.999 is out of reach for '0'"):
        predictor.predict_frame(risk, min_recall=0.999)


def test_a_trained_ensemble_keeps_its_recall_where_many_rows_are_alike():
    """The folds' models give each kind of row several scores, and the ensemble gives it one."""
    rng = np.random.default_rng(0)
    kinds = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    true_risk = np.array([0.08, 0.27, 0.5, 0.82])
    kind = rng.integers(4, size=1000)
    table = kinds.iloc[kind].assign(y=(rng.random(1000) < true_risk[kind]).astype(int))
    predictor = calmix.train(table, target="y", model="trees").predictor
    for target in (0.55, 0.82):
        is_flagged = predictor.predict_frame(kinds, min_recall=target)["decision"] == 1
        assert target <= true_risk[is_flagged].sum() / true_risk.sum() < 1
