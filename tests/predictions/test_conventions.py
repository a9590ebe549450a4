"""Other tools' files give the results of a clean one, or an error with a command that does."""

import shlex

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from predictions.tool_files import ANSWER, LOGITS, RISK, SURE, TOOLS, Y, written_by
from support import (
    flowers,
    gaussians,
    read_csv,
    refusal,
    run,
    run_json,
    simulated,
    softmax,
    write_csv,
)

import calmix
from calmix import CalmixError, CalmixWarning, metrics

# Every second row in order of risk, so that it cannot depend on the risk by chance.
UNRELATED = RISK.argsort().argsort() % 2


def headline_metrics(report):
    return [
        report["rows"],
        *(report["metrics"][key]["value"] for key in ("accuracy", "nll", "brier", "ece")),
    ]


def clean(y, probs):
    """Return what `headline_metrics` should be for an audit of these arrays."""
    functions = metrics.accuracy, metrics.nll, metrics.brier, metrics.ece
    return pytest.approx([len(y), *(function(y, probs) for function in functions)])


def commands(*arguments):
    """Return the arguments of each command that an error offers."""
    lines = run(*arguments, status=2).stderr.splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("  calmix ")]


@pytest.fixture
def csv(tmp_path):
    return lambda columns, name="in.csv": write_csv(tmp_path / name, columns)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("classes", ["1 0", "wheat barley oats", "4 2 3 1"])
def test_frames_go_by_their_names_too(tool, classes):
    classes = classes.split()
    y, logits = simulated(200, len(classes))
    y, probs = y[y != 2], softmax(logits)[y != 2]
    frame = pd.DataFrame(written_by(tool, classes, y, probs))
    report = calmix.audit(frame.iloc[:, 0], frame.iloc[:, -len(classes) :]).to_dict()
    assert headline_metrics(report) == clean(y, probs)
    assert all(
        repr(name) in report["description"]["Read"] for name in frame.columns[-len(classes) :]
    )


@pytest.mark.parametrize("tool", TOOLS)
def test_a_saved_calibrator_reads_any_tool(tool, csv, tmp_path):
    y, logits = simulated(200, 3, 2)
    classes = ["wheat", "barley", "oats"]
    probs = softmax(logits)
    columns = written_by(tool, classes, y, probs)
    from_sas = csv(written_by("SAS", classes, y, probs))
    run("calibrate", from_sas, "--calibrator", "temperature", "--out", tmp_path / "run")
    predictor = calmix.load(tmp_path / "run")
    expected = predictor.predict_proba(probs[:, [1, 2, 0]])
    assert predictor.predict_proba(csv(columns)) == pytest.approx(expected)
    actual = predictor.predict_proba(pd.DataFrame(columns).iloc[:1, -3:])
    assert actual == pytest.approx(expected[:1])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (
            {"Late": Y, "P_Late0": 1 - RISK},
            ["--label", "Late", "--probs", "P_Late0", "--positive", 0],
        ),
        ({"Late": Y, "P_Late0": 1 - RISK}, []),
        (
            {
                "Late": Y,
                "F_Late": Y,
                "I_Late": ANSWER,
                "P_Late1": RISK,
                "P_Late0": 1 - RISK,
                "flag": ANSWER,
            },
            [],
        ),
        ({"label": Y, "prob_no": 1 - RISK}, []),
        ({"label": Y, "model0": 1 - RISK}, ["--probs", "model0", "--positive", 0]),
        ({"label": Y, "model0": RISK}, ["--probs", "model0", "--positive", 1]),
        ({"label": Y, "score": RISK}, ["--probs", "score", "--positive", 0]),
        (
            {"label": np.where(Y, "bad", "good"), "RiskOfBad": RISK},
            ["--probs", "RiskOfBad", "--positive", "good"],
        ),
        ({"y_true": Y, "y_pred": ANSWER, "y_prob": RISK}, []),
        ({"y_true": Y, "y_pred": (RISK > 0.2).astype(int), "y_prob": 1 - RISK}, []),
        (
            {
                "y_true": np.where(Y, "cat", "dog"),
                "y_pred": np.where(ANSWER, "cat", "dog"),
                "y_prob": RISK,
            },
            [],
        ),
        ({"y_true": Y, "y_pred": RISK}, []),
        ({"y_true": Y, "rf_1": RISK, "rf_0": 1 - RISK, "age_1": SURE, "sex_0": ANSWER}, []),
        ({"y_true": Y, "prob_class_0": 1 - RISK}, []),
        ({"target": Y, "prediction_0_for_no_1_for_yes": RISK}, []),
        ({"id": range(400), "Late": Y, "predict": ANSWER, "p0": 1 - RISK, "p1": RISK}, []),
        (
            {
                "label": Y,
                "p_1": RISK,
                "y": LOGITS[:, 0],
                "prob_rain": SURE,
                "p1": LOGITS[:, 0],
                "risk": SURE,
            },
            [],
        ),
        ({"y_true": Y, "prob_0": 1 - RISK, "prob_1": RISK, "p_value": SURE}, []),
        ({"label": Y, "V2": RISK, "V1": 1 - RISK}, ["--probs", "V2,V1"]),
        (
            {"label": np.where(Y, "very good", "so-so"), "x_very.good": RISK, "x_so.so": 1 - RISK},
            ["--probs", "x_very.good,x_so.so"],
        ),
    ],
    ids=lambda value: ",".join(map(str, value)),
)
def test_two_classes(columns, options, csv):
    assert headline_metrics(run_json("audit", csv(columns), *options)) == clean(Y, RISK)


@pytest.mark.parametrize(
    "columns",
    [
        {"Late": Y, "prediction_label": ANSWER, "prediction_score": SURE},
        {"y_true": Y, "y_pred": ANSWER, "y_prob": SURE},
        {"true_label": Y, "pred_label": ANSWER, "confidence": SURE},
    ],
    ids=",".join,
)
def test_the_top_label(columns, csv):
    report = run_json("audit", csv(columns))
    assert report["metrics"]["ece"]["value"] == pytest.approx(metrics.ece(Y, RISK))
    assert report["description"]["Read"].endswith("as the confidence")


@pytest.mark.parametrize(
    ("columns", "options", "count"),
    [
        ({"groundtruth": Y, "label": ANSWER, "p_1": RISK}, [], 2),
        ({"Late": Y, "label": ANSWER, "p_1": RISK}, [], 2),
        ({"y": ANSWER, "Late": Y, "probability(0)": 1 - RISK, "probability(1)": RISK}, [], 2),
        ({"Late": Y, "smokes": Y[::-1], "predict": ANSWER, "p0": 1 - RISK, "p1": RISK}, [], 2),
        ({"age": range(400), "Late": Y, "p_1": RISK}, [], 1),
        ({"Late": Y, "prediction_0": 1 - RISK, "prediction_1": RISK, "label": ANSWER}, [], 2),
        ({"label": Y, "prob_old": SURE, "prob_new": RISK}, [], 2),
        ({"label": Y, "score": RISK}, [], 1),
        ({"it's late": Y, "my $score": RISK}, [], 1),
        ({"Late": Y, "Label": ANSWER, "Score": SURE}, [], 1),
        ({"label": np.where(Y, "cat", "dog"), "y_prob": RISK}, [], 2),
        ({"label": Y, "model0": RISK}, ["--probs", "model0"], 2),
        ({"target": Y, "prediction_cat": 1 - RISK, "prediction_dog": RISK}, [], 1),
        ({"label": Y, "prediction": ANSWER, "sure": SURE}, ["--probs", "sure"], 1),
        ({"label": Y, "prediction": ANSWER, "r": RISK}, ["--confidence", "r"], 1),
        ({"label": Y, "prediction": ANSWER, "confidence": RISK}, [], 1),
        ({"label": Y, "correct": Y == ANSWER, "sure": SURE}, ["--probs", "sure"], 1),
        ({"label": Y, "it_says": ANSWER, "sure": SURE}, ["--probs", "sure"], 1),
        ({"label": Y, "correct": Y == ANSWER, "r": RISK}, ["--confidence", "r"], 1),
        ({"label": np.where(Y, "EU", "NA"), "p_EU": RISK}, [], 2),
        ({"label": Y, "p1": 1 - RISK, "p2": RISK}, [], 1),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_where_there_are_two_readings_each_has_its_whole_command(columns, options, count, csv):
    offered = commands("audit", csv(columns, "my file.csv"), *options, "--bins", 10)
    assert len(offered) == count
    eces = [run_json(*words)["metrics"]["ece"]["value"] for words in offered]
    assert pytest.approx(metrics.ece(Y, RISK, bins=10)) in eces


def test_a_feature_is_not_taken_for_a_truth_that_is_absent(csv):
    assert "--label" in refusal(
        "audit", csv({"sex": UNRELATED, "predict": ANSWER, "p0": 1 - RISK, "p1": RISK})
    )
    message = refusal("audit", csv({"decision": (RISK > 0.2) * 1, "p_0": 1 - RISK, "p_1": RISK}))
    assert "--label" in message


def test_what_is_refused_in_python_too():
    with pytest.raises(CalmixError, match="risk of one class"):
        calmix.audit(Y, prediction=ANSWER, confidence=RISK)
    with pytest.raises(CalmixError, match="higher in the rows of '0'"):
        calmix.audit(Y, 1 - RISK, positive=0)
    with pytest.raises(CalmixError, match="If it is for 'cat', pass positive='cat'"):
        calmix.audit(np.where(Y, "cat", "dog"), RISK)
    with pytest.raises(CalmixError, match="Cannot pair"):
        calmix.audit(
            np.where(Y, "positive", "negative"), pd.DataFrame({"pos": RISK, "neg": 1 - RISK})
        )
    with pytest.raises(CalmixError, match="Name them alike"):
        calmix.audit(Y, pd.DataFrame({"p_b": RISK, "other": 1 - RISK}), classes=["a", "b"])


def test_a_series_is_read_by_its_name_and_a_calibrator_remembers_it():
    frame = pd.DataFrame({"Late": Y, "P_Late0": 1 - RISK, "p_a": 1 - RISK})
    actual = headline_metrics(calmix.audit(frame["Late"], frame["P_Late0"]).to_dict())
    assert actual == clean(Y, RISK)
    actual = headline_metrics(calmix.audit(Y, frame["p_a"], classes=["a", "b"]).to_dict())
    assert actual == clean(Y, RISK)
    predictor = calmix.calibrate(frame["Late"], frame["P_Late0"], calibrator="none").predictor
    for new in (
        frame[["P_Late0"]],
        1 - RISK,
        {"P_Late1": RISK},
        {"probability(1)": RISK, "probability(0)": 1 - RISK},
    ):
        assert predictor.predict_proba(new)[:, predictor.classes.index("1")] == pytest.approx(RISK)


def test_metrics_read_class_ids_in_a_frames_names():
    frame = pd.DataFrame({"probability(1)": RISK, "probability(0)": 1 - RISK})
    assert metrics.nll(Y, frame) == pytest.approx(metrics.nll(Y, RISK))


def test_a_tie_does_not_go_to_the_first_column():
    frame = pd.DataFrame({"b": [0.5] * 30, "a": [0.5] * 30})
    y = ["a"] * 20 + ["b"] * 10
    actual = headline_metrics(calmix.audit(y, frame).to_dict())
    assert actual == headline_metrics(calmix.audit(y, frame[["a", "b"]]).to_dict())


def test_ids_stored_as_text_leave_the_order_open(tmp_path):
    y, logits = simulated(300, 12)
    order = sorted(map(str, range(12)))
    probs = softmax(logits)[:, list(map(int, order))]
    for scores in (probs, pd.DataFrame(probs)):
        with pytest.raises(CalmixError, match="classes="):
            calmix.audit(y.astype(str), scores)
    for report in (
        calmix.audit(y.astype(str), probs, classes=order),
        calmix.audit(y.astype(str), pd.DataFrame(probs, columns=order)),
    ):
        assert headline_metrics(report.to_dict()) == clean(y, softmax(logits))
    pd.DataFrame({"label": y.astype(str), "probs": list(probs)}).to_parquet(tmp_path / "in.parquet")
    assert "stored as text" in refusal("audit", tmp_path / "in.parquet")


def test_indexes_in_different_orders_are_not_paired_by_position():
    y = pd.Series(Y)
    risk = pd.Series(RISK).sample(frac=1, random_state=0)
    calls = (
        calmix.audit,
        calmix.calibrate,
        metrics.ece,
        lambda y, p: calmix.calibrators.Platt().fit(p, y),
    )
    for call in (
        *calls,
        lambda y, p: metrics.crps(y, p, RISK),
        lambda y, p: calmix.audit(y, RISK, groups={"g": p > 0.5}),
    ):
        with pytest.raises(CalmixError, match="pandas index"):
            call(y, risk)
    shuffled = np.random.default_rng(0).permutation(1000)[:400]  # as train_test_split leaves it
    held_out = pd.Series(Y, index=shuffled)
    assert metrics.ece(held_out, pd.Series(RISK)) == metrics.ece(Y, RISK)


@pytest.mark.parametrize("how", [{}, {"delimiter": ",", "comments": ""}])
def test_numpy_savetxt(how, tmp_path):
    file = tmp_path / "in.csv"
    gap = how.get("delimiter", " ")
    np.savetxt(
        file, np.column_stack([Y, 1 - RISK, RISK]), header=gap.join(["label", "p_0", "p_1"]), **how
    )
    assert headline_metrics(run_json("audit", file)) == clean(Y, RISK)
    np.savetxt(file, np.column_stack([Y, RISK]), header=gap.join(["y_true", "y_prob"]), **how)
    assert run_json("audit", file)["classes"] == ["0", "1"]


@pytest.mark.parametrize(("sep", "quoting"), [(" ", 2), (",", 2), (",", 0), ("\t", 0), (";", 2)])
def test_r_write_table(sep, quoting, tmp_path):
    frame = pd.DataFrame(
        {"obs": np.where(Y, "Yes", "No"), "No": 1 - RISK, "Yes": RISK},
        list(map(str, range(1, 401))),
    )
    frame.to_csv(tmp_path / "in.txt", sep=sep, quoting=quoting, index_label=False)
    assert headline_metrics(run_json("audit", tmp_path / "in.txt")) == clean(Y, RISK)


@pytest.mark.parametrize(
    "text",
    ["id,p_1\n1,0,25\n2,0,75\n", "id,p_1\n1,1,234.5\n2,2,000.5\n", "id,p_1\na, b,0.5\nc, d,0.5\n"],
)
def test_a_comma_in_every_row_is_not_taken_for_row_names(text, tmp_path):
    (tmp_path / "in.csv").write_text(text)
    assert "unnamed in the header" in refusal("audit", tmp_path / "in.csv")


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "spark"])
def test_a_list_in_each_row(kind, tmp_path):
    y, logits = simulated(200)
    probs = softmax(logits)
    file = tmp_path / f"in.{kind.replace('spark', 'parquet')}"
    cells = [
        {"type": 1, "size": None, "indices": None, "values": row} if kind == "spark" else row
        for row in probs.tolist()
    ]
    frame = pd.DataFrame(
        {
            "label": y * 1.0,
            "rawPrediction": list(logits),
            "probability": cells,
            "prediction": probs.argmax(axis=1) * 1.0,
        }
    )
    if kind == "jsonl":
        frame.to_json(file, orient="records", lines=True, double_precision=15)
    else:
        getattr(frame, f"to_{file.suffix[1:]}")(file, index=False)
    assert headline_metrics(run_json("audit", file)) == clean(y, probs)
    assert headline_metrics(run_json("audit", file, "--logits", "rawPrediction")) == clean(y, probs)
    actual = headline_metrics(calmix.audit(frame["label"], logits=frame["rawPrediction"]).to_dict())
    assert actual == clean(y, probs)


def test_lists_of_different_lengths(csv):
    assert "line 3" in refusal("audit", csv({"label": [0, 1], "probs": ["[0.5, 0.5]", "[1]"]}))


def test_sums_may_be_as_far_off_as_rounding_explains():
    y, logits = simulated(20_000, 10)
    rounded = softmax(logits).round(2)
    assert np.abs(rounded.sum(axis=1) - 1).max() > 0.025
    for probs in (rounded, rounded.astype(np.float32)):
        assert metrics.ece(y, probs) == pytest.approx(metrics.ece(y, softmax(logits)), abs=0.005)
    for row in ([0.5, 0.44] + [0] * 8, [0.52, 0.5] + [0] * 8, [0.48123, 0.5] + [0] * 8):
        with pytest.raises(CalmixError, match="must sum to 1"):
            metrics.ece([0], [row])


def test_a_crossed_interval_is_a_miss():
    y, mean, std = gaussians(500)
    low = np.minimum(mean - 2 * std, y)
    high = np.maximum(mean + 2 * std, y)
    low[7] = y[7] + 0.01
    high[7] = y[7] - 0.01
    with pytest.warns(CalmixWarning, match="above high in 1 row"):
        report = calmix.audit(y, mean=mean, std=std, low=low, high=high, level=0.9).to_dict()
    assert report["intervals"]["coverage"]["value"] == pytest.approx(499 / 500)
    with pytest.raises(CalmixError, match="swapped"):
        calmix.audit(y, mean=mean, std=std, low=high, high=low, level=0.9)


def test_intervals_in_a_file_need_no_mean_or_std(csv):
    y, mean, std = gaussians(200)
    low = mean - std
    high = mean + std
    report = run_json("audit", csv({"label": y, "low": low, "high": high}), "--level", 0.9)
    covered = (low <= y) & (y <= high)
    assert report["intervals"]["coverage"]["value"] == pytest.approx(covered.mean())


def test_an_npz_file_may_have_an_array_of_bools_beside_bare_class_names(tmp_path):
    arrays = {"obs": Y, "0": 1 - RISK, "1": RISK, "smokes": UNRELATED == 1}
    np.savez(tmp_path / "in.npz", **arrays)
    assert headline_metrics(run_json("audit", tmp_path / "in.npz")) == clean(Y, RISK)


def test_a_log_reads_a_series_by_its_name_while_labels_are_missing():
    late = pd.Series(np.where(np.arange(400) < 300, Y, np.nan), name="Late")
    log = calmix.monitor(late, pd.Series(1 - RISK, name="P_Late0"), time=np.arange(400))
    assert log.to_dict()["positive"] == "0"


def test_risks_rounded_to_zero_leave_the_slope_alone():
    rng = np.random.default_rng(0)
    risk = rng.beta(0.6, 6, 100_000)  # the slope's standard error is then about 0.015
    y = rng.random(len(risk)) < risk
    kept = risk >= 0.02
    rounded = np.where(kept, risk, 0)
    report = calmix.audit(y, rounded).to_dict()
    for key, ideal in (("calibration_slope", 1), ("calibration_intercept", 0)):
        assert report["risk"][key]["value"] == pytest.approx(ideal, abs=0.06)
        alone = metrics.interval(getattr(metrics, key), y[kept], risk[kept])
        assert list(report["risk"][key].values()) == pytest.approx(alone, abs=1e-4)
    assert f"leave out {(~kept).sum():,} rows" in report["notes"][-1]
    assert f"In {y[~kept].sum()} of them" in report["notes"][-1]
    with pytest.warns(CalmixWarning, match="no logit"):
        metrics.calibration_slope(y, rounded)


@pytest.mark.parametrize(("rows", "prevalence"), [(1000, 0.5), (4000, 0.01)])
def test_reversed_scores_are_called_so(rows, prevalence):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < prevalence
    report = calmix.audit(y, 1 / (1 + np.exp(rng.normal(8 * y - 4, 2))))
    assert "no_skill" in [finding["kind"] for finding in report.verdict["findings"]]
    assert "reversed" in report.verdict["headline"]  # no field tells this from other lack of skill
    assert "does not tell one row" not in repr(report)
    assert "calmix calibrate" not in repr(report)


def test_useless_scores_are_not_called_reversed():
    rng = np.random.default_rng(0)
    assert not any(
        "reversed" in repr(calmix.audit(rng.random(300) < 0.3, rng.random(300))) for _ in range(60)
    )


@pytest.mark.parametrize("target", ["kind", "price"])
def test_a_runs_own_predictions_give_its_figures(target, csv, tmp_path):
    rng = np.random.default_rng(0)
    table = flowers(300) | {
        "w": rng.uniform(1, 9, 300),
        "farm": rng.integers(80, size=300),
        "level": rng.integers(2, size=300),
    }
    table["outcome"] = table["level"]
    options = ["--weight", "w", "--split-by", "farm", "--group", "level", "--group", "outcome"]
    options += ["--method", "none", "--epochs", 3]
    trained = run_json("train", csv(table), "--target", target, *options, "--out", tmp_path / "run")
    audited = run_json("audit", tmp_path / "run/predictions.csv")
    assert not audited["notes"]
    assert audited["clusters"] == trained["clusters"]
    for key, figure in trained["metrics"].items():
        assert audited["metrics"][key] == pytest.approx(figure, rel=1e-9)
    actual = audited.get("intervals", {}).get("coverage")
    assert actual == pytest.approx(trained.get("intervals", {}).get("coverage"))


def test_another_files_weight_is_not_assumed_to_be_a_sampling_weight(csv):
    report = run_json(
        "audit", csv({"label": Y, "p_1": RISK, "weight": 50 + 40 * SURE, "cluster": Y})
    )
    assert not report["weighted"]
    assert "--weight weight" in report["notes"][0]
    assert "--cluster cluster" in report["notes"][1]


def test_the_terminal_and_the_page_say_what_was_read(csv, tmp_path):
    said = run("audit", csv({"<b>": Y, "P_<b>0": 1 - RISK}), "--out", tmp_path / "out").stdout
    line = "'<b>' as the label; 'P_<b>0' as the probability of '0'"
    assert line in said
    assert escape(line) in (tmp_path / "out/report.html").read_text()


def test_the_baseline_is_read_by_its_own_names(csv):
    model = csv({"Late": Y, "P_Late1": RISK, "P_Late0": 1 - RISK})
    baseline = csv({"p1": RISK / 2, "p0": 1 - RISK / 2}, "old.csv")
    report = run_json("audit", model, "--baseline", baseline)
    assert report["baseline"]["difference"]["auroc"]["value"] == pytest.approx(0)
    assert report["description"]["Baseline"] == "'p0', 'p1' as the probabilities of '0', '1'"


def test_predict_never_copies_the_models_answer_as_the_truth(csv, tmp_path):
    folder = tmp_path / "run"
    run("calibrate", csv({"label": Y, "p_1": RISK}), "--calibrator", "platt", "--out", folder)
    out = ["--out", tmp_path / "out.csv"]
    from_mljar = csv({"prediction_0": 1 - RISK, "prediction_1": RISK, "label": ANSWER})
    run("predict", folder, from_mljar, *out)
    assert "label" not in read_csv(tmp_path / "out.csv")
    offered = commands("predict", folder, csv({"truth": Y, "label": ANSWER, "p_1": RISK}), *out)
    run(*offered[1])
    assert read_csv(tmp_path / "out.csv")["label"] == Y.astype(str).tolist()


def test_features_in_new_rows_are_not_taken_for_the_truth():
    run = calmix.calibrate(Y, prediction=ANSWER, confidence=SURE, calibrator="platt")
    features = {"y": RISK, "outcome": np.where(Y, "paid", "open"), "f_1": Y}
    assert "label" not in run.predictor.predict_frame(
        {"prediction": ANSWER, "confidence": SURE} | features
    )
    pets = np.where(Y, "cat", "dog")
    run = calmix.calibrate(pets, RISK, positive="cat", calibrator="platt")
    assert (
        run.predictor.predict_frame({"y_true": pets, "y_prob": RISK} | features)["label"].tolist()
        == pets.tolist()
    )
