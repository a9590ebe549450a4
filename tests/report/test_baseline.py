"""A model beside a baseline: finding the baseline, pairing the rows, the verdict and the gate."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from support import gaussians, refusal, run, run_json, simulated, softmax, write_csv

import calmix
from calmix import CalmixError, metrics

N_ROWS = 300
RNG = np.random.default_rng(0)
OLD = expit(RNG.normal(-1, 2, N_ROWS))
Y = (RNG.random(N_ROWS) < OLD).astype(int)
NEW = expit(logit(OLD) + RNG.normal(0, 2, N_ROWS))
IDS = np.arange(N_ROWS) + 1
SHUFFLE = RNG.permutation(N_ROWS)
WORDS = np.array(["paid", "default"])[Y]
DIFFERENCE = pytest.approx(metrics.nll(Y, NEW) - metrics.nll(Y, OLD))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(model, baseline, rows=SHUFFLE):
    """Write both files, with some rows of the baseline, and return the start of the command."""
    write_csv("new.csv", model)
    write_csv("old.csv", {name: np.asarray(values)[rows] for name, values in baseline.items()})
    return "audit", "new.csv", "--baseline", "old.csv"


def usual_files(rows=SHUFFLE):
    return files({"id": IDS, "label": Y, "p_1": NEW}, {"id": IDS, "label": Y, "p_1": OLD}, rows)


def nll_difference(*command):
    return run_json(*command)["baseline"]["difference"]["nll"]["value"]


def test_the_headline_says_that_a_calibrated_challenger_is_worse():
    rng = np.random.default_rng(0)
    weak, strong = rng.normal(size=(2, 20_000))
    y = rng.random(20_000) < 0.5
    # Each score is normal in both classes, so these are its true log-odds. AUROC: 0.60 and 0.86.
    challenger = expit(0.36 * (weak + 0.36 * (y - 0.5)))
    champion = expit(1.53 * (strong + 1.53 * (y - 0.5)))
    report = calmix.audit(y, challenger, baseline=champion)
    verdict = report.verdict
    assert (verdict["status"], verdict["baseline"]) == ("calibrated", "worse")
    assert "clearly worse than the baseline in NLL and AUROC" in verdict["headline"]
    assert verdict["advice"].startswith("Do not replace the baseline")

    # A worse ranking is in the headline even where the baseline's NLL is poor.
    verdict = calmix.audit(y, challenger, baseline=champion**8).verdict
    assert verdict["baseline"] == "better"
    assert "worse than the baseline in AUROC, though better in NLL" in verdict["headline"]


def test_the_gate_fails_only_a_clearly_worse_model():
    write_csv("both.csv", {"label": Y, "new": NEW, "old": OLD, "twin": expit(1.01 * logit(OLD))})

    def gate(model, baseline, status):
        columns = "--probs", model, "--baseline-probs", baseline
        return run("audit", "both.csv", *columns, "--fail-if-worse", "--json", status=status)

    failed = gate("new", "old", status=1)
    assert "Failed: the model is clearly worse" in failed.stderr
    assert json.loads(failed.stdout)["baseline"]["difference"]["nll"]["value"] == DIFFERENCE
    assert json.loads(gate("old", "new", status=0).stdout)["verdict"]["baseline"] == "better"
    unclear = json.loads(gate("twin", "old", status=0).stdout)["verdict"]
    assert unclear["baseline"] == "no clear difference"
    assert "do not show that the model is as good" in unclear["text"]


def test_options_that_need_a_baseline():
    *_, baseline = usual_files()
    assert "needs another model" in refusal("audit", "new.csv", "--fail-if-worse")
    assert "--baseline" in refusal("audit", "new.csv", "--id", "id")
    assert "'key'" in refusal("audit", "new.csv", "--baseline", baseline, "--id", "key")
    command = files({"label": Y, "p_1": NEW}, {"champion": OLD})
    assert refusal(*command).rstrip().endswith("name its probabilities with --baseline-probs.")
    command = files({"correct": Y, "confidence": NEW}, {"correct": Y, "confidence": OLD})
    assert "needs a score for every class" in refusal(*command, "--fail-if-worse")


def test_the_baseline_s_columns_are_not_taken_for_the_model_s():
    write_csv("both.csv", {"label": Y, "p_1": NEW, "p_old": OLD})
    command = "audit", "both.csv", "--baseline-probs", "p_old"
    assert nll_difference(*command) == DIFFERENCE
    assert "segments" not in run_json(*command, "--all-features")
    np.savez("both.npz", label=Y, probs=NEW, old=OLD)
    assert nll_difference("audit", "both.npz", "--baseline-probs", "old") == DIFFERENCE


def test_a_baseline_that_is_the_model_is_refused():
    write_csv("both.csv", {"label": Y, "new": NEW, "old": OLD, "p0": 1 - NEW, "p1": NEW})
    for baseline in (("--baseline", "both.csv"), ("--baseline-probs", "new")):
        assert "same predictions" in refusal("audit", "both.csv", "--probs", "new", *baseline)
    assert "same predictions" in refusal(
        "audit", "both.csv", "--probs", "new", "--baseline-probs", "p0,p1"
    )
    with pytest.raises(CalmixError, match="same predictions"):
        calmix.audit(Y, NEW, baseline=NEW.astype(np.float32))
    target, mean, std = gaussians(50)
    with pytest.raises(CalmixError, match="same predictions"):
        calmix.audit(target, mean=mean, std=std, baseline=(mean, std))


@pytest.mark.parametrize(
    ("name", "values", "remedy"),
    [
        ("id", IDS, "--id id"),
        ("patient_id", IDS // 3, "--id patient_id"),
        ("accession", [f"A{number}" for number in IDS], "--id accession"),
        ("age", IDS % 60, "--id COL"),
    ],
)
def test_rows_in_another_order_need_an_id(name, values, remedy):
    # Within each class, so that the labels cannot show it.
    by_class = np.argsort(Y, kind="stable")
    rows = np.empty(N_ROWS, int)
    rows[by_class] = SHUFFLE[np.argsort(Y[SHUFFLE], kind="stable")]
    model = {name: values, "label": Y, "p_1": NEW}
    assert remedy in refusal(*files(model, model | {"p_1": OLD}, rows))


def test_a_blank_does_not_hide_that_the_ids_differ():
    model = {"ticket_id": ["", *IDS[1:]], "p_1": NEW, "label": Y}
    baseline = {"ticket_id": IDS + N_ROWS, "p_1": OLD}
    assert "--id ticket_id" in refusal(*files(model, baseline, np.arange(N_ROWS)))


def test_columns_that_each_model_has_its_own_values_in_are_not_ids():
    def own_columns(model, risk):
        requests = [f"{model}{number}" for number in IDS]
        return {"model_id": [model] * N_ROWS, "request_id": requests, "rank": risk.argsort()}

    command = files(
        own_columns("a", NEW) | {"label": Y, "p_1": NEW, "id": IDS, "batch": IDS},
        own_columns("b", OLD) | {"p_1": OLD, "id": IDS / 1, "batch": SHUFFLE + 1},
        rows=slice(None),
    )
    summary = run_json(*command, "--drop", "batch")
    assert summary["description"]["Paired"] == "By position, checked against 'id'"


def test_the_verdict_says_when_nothing_confirms_the_order():
    # Both files number their own rows, which shows nothing.
    model = {"no": IDS, "label": Y, "p_1": NEW}
    summary = run_json(*files(model, {"no": IDS, "p_1": OLD}, rows=slice(None)))
    assert "neither ids nor labels confirm" in summary["verdict"]["text"]


@pytest.mark.parametrize(
    ("model_ids", "baseline_ids"),
    [
        (IDS, IDS / 1),
        ([f"{number:05}" for number in IDS], IDS),
        (IDS * 10**5, [f"{number}e+05" for number in IDS]),
        ([f"ab{number}" for number in IDS], [f" AB{number}" for number in IDS]),
        (IDS + 10**18, [f"{number}.0" for number in IDS + 10**18]),
        (["007", *map(str, IDS[1:])], ["007", *map(str, IDS[1:])]),  # 7 is another id here
    ],
)
def test_ids_match_in_any_spelling(model_ids, baseline_ids):
    command = files({"id": model_ids, "label": Y, "p_1": NEW}, {"id": baseline_ids, "p_1": OLD})
    assert nll_difference(*command, "--id", "id") == DIFFERENCE


def test_ids_in_other_formats():
    usual_files()
    np.savez("old.npz", id=IDS[SHUFFLE], probs=OLD[SHUFFLE])
    pd.DataFrame({"id": IDS / 1, "label": Y == 1, "p_True": OLD}).iloc[SHUFFLE].to_parquet("old.pq")
    for baseline in ("old.npz", "old.pq"):
        assert (
            nll_difference("audit", "new.csv", "--baseline", baseline, "--id", "id") == DIFFERENCE
        )
    assert "--id id" in refusal("audit", "new.csv", "--baseline", "old.npz")


def test_a_repeated_id_needs_a_second_column():
    ids = {"patient": IDS // 2, "visit": IDS % 2}
    command = *files(ids | {"label": Y, "p_1": NEW}, ids | {"p_1": OLD}), "--id", "patient"
    assert "'1' is repeated, in line 3 and line 4" in refusal(*command)
    summary = run_json(*command, "--id", "visit")
    paired = metrics.interval(metrics.nll, Y, NEW, baseline=OLD, clusters=IDS // 2)
    assert summary["baseline"]["difference"]["nll"]["low"] == pytest.approx(paired.low)


def test_every_labelled_row_needs_a_partner():
    assert "lacks the ids of 2 labelled rows" in refusal(*usual_files(SHUFFLE[2:]), "--id", "id")
    baseline = {"id": IDS, "label": Y, "p_1": OLD}
    command = *files({"id": IDS[1:], "label": Y[1:], "p_1": NEW[1:]}, baseline), "--id", "id"
    assert "'new.csv' lacks the ids of 1 labelled row, such as '1'" in refusal(*command)
    files({"id": ["", *IDS[1:]], "label": Y, "p_1": NEW}, baseline)
    assert "no id in 'id' in line 2" in refusal(*command)


def test_unlabelled_rows_need_no_partner():
    model = {"id": IDS, "label": ["", "", *Y[2:]], "p_1": NEW}
    baseline = {"id": [999, *IDS[1:]], "label": ["", *Y[1:-1], ""], "p_1": OLD}
    summary = run_json(*files(model, baseline), "--id", "id")
    expected = metrics.nll(Y[2:], NEW[2:]) - metrics.nll(Y[2:], OLD[2:])
    assert summary["baseline"]["difference"]["nll"]["value"] == pytest.approx(expected)
    assert sum(note.startswith("Left out") for note in summary["notes"]) == 2


def test_labels_that_disagree_are_refused():
    labels = np.where(IDS == 5, 1 - Y, Y)
    command = files({"id": IDS, "label": Y, "p_1": NEW}, {"id": IDS, "label": labels, "p_1": OLD})
    assert "differs from the model's in 1 row, first in line 6" in refusal(*command, "--id", "id")


@pytest.mark.parametrize(
    ("model", "baseline", "options"),
    [
        ({"p_default": NEW}, {"p_paid": 1 - OLD, "p_default": OLD}, []),
        ({"p_default": NEW}, {"label": WORDS, "old": OLD}, ["--baseline-probs", "old"]),
        ({"logit_default": logit(NEW)}, {"p_paid": 1 - OLD}, []),
        ({"p_default": NEW, "p_paid": 1 - NEW}, {"logit_default": logit(OLD)}, []),
        ({"p_default": NEW, "p_paid": 1 - NEW}, {"risk": OLD}, ["--positive", "default"]),
    ],
)
def test_the_baseline_s_scores_go_to_the_right_class(model, baseline, options):
    command = files({"id": IDS, "label": WORDS} | model, {"id": IDS} | baseline)
    assert nll_difference(*command, "--id", "id", *options) == DIFFERENCE


def test_a_baseline_for_the_other_class_is_refused():
    with pytest.raises(CalmixError, match="probably for the other class"):
        calmix.audit(Y, NEW, baseline=1 - OLD)


def test_weights_and_censoring_follow_the_model_s_rows():
    design = {"w": IDS % 3 + 1, "years": IDS % 10 + 1}
    command = files(
        {"id": IDS, "label": Y, "p_1": NEW} | design, {"id": IDS, "label": Y, "p_1": OLD}
    )
    options = "--id", "id", "--weight", "w", "--follow-up", "years", "--horizon", 7
    report = calmix.audit(
        Y, NEW, baseline=OLD, sample_weight=design["w"], follow_up=design["years"], horizon=7
    )
    expected = report.to_dict()["baseline"]["difference"]["nll"]
    assert run_json(*command, *options)["baseline"]["difference"]["nll"] == expected


def test_a_regression_is_gated_on_its_gaussian_nll():
    target, mean, std = gaussians(N_ROWS)
    baseline = {"id": IDS, "label": target, "mean": mean, "std": std}
    command = files(baseline | {"std": 3 * std}, baseline)
    assert "Gaussian NLL" in run(*command, "--id", "id", "--fail-if-worse", status=1).stderr
    assert "a score for every class" in refusal(*command, "--baseline-probs", "mean")
    shuffled = pd.Series(mean + 1).iloc[SHUFFLE]
    with pytest.raises(CalmixError, match="pandas index"):
        calmix.audit(target, mean=pd.Series(mean), std=std, baseline=(shuffled, std))


def test_several_labels_are_gated_on_one_nll():
    columns = {"label_a": Y, "label_b": 1 - Y, "p_a": NEW, "p_b": 1 - OLD}
    write_csv("both.csv", columns | {"old_b": 1 - OLD, "old_a": OLD})
    options = "--multilabel", "--baseline-probs", "old_b,old_a", "--fail-if-worse", "--json"
    summary = json.loads(run("audit", "both.csv", *options, status=1).stdout)
    assert summary["baseline"]["difference"]["nll"]["value"] == DIFFERENCE
    assert "clearly worse for 'a'." in summary["verdict"]["text"]
    command = files(columns, columns | {"p_a": OLD, "label_b": Y}, rows=slice(None))
    assert "label differs" in refusal(*command, "--multilabel")


def test_probabilities_beside_logits_in_python():
    y, logits = simulated(N_ROWS)
    report = calmix.audit(y, logits=4 * logits, baseline_probs=softmax(logits))
    assert report.verdict["baseline"] == "worse"
    with pytest.raises(CalmixError, match="only one"):
        calmix.audit(y, logits=logits, baseline=2 * logits, baseline_probs=softmax(3 * logits))
