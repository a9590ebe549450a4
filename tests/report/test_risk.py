"""The risk of one event: its metrics, its page, a baseline beside it, and its forms."""

import numpy as np
import pandas as pd
import pytest
from scenarios import risks, shifted
from sklearn.metrics import roc_auc_score
from support import gaussians, read_csv, refusal, run, run_json, simulated, softmax, write_csv

from calmix import CalmixError, audit, calibrate, metrics

ADNEX = "--label", "outcome", "--probs", "risk"


def cohort(rows=2000, rate=0.1, seed=0):
    rng = np.random.default_rng(seed)
    risk = risks(rng, rows, rate)
    return (rng.random(rows) < risk).astype(int), risk


def test_the_published_figures_of_a_cancer_model(data):
    """Van Calster et al. 2025."""
    result = run_json("audit", data / "predictions/adnex_ovarian.csv", *ADNEX, "--threshold", 0.1)
    published = {"auroc": 0.911385, "observed_expected": 1.228075, "brier": 0.132565}
    published |= {"calibration_intercept": 0.809578, "calibration_slope": 0.933824}
    assert {key: result["risk"][key]["value"] for key in published} == pytest.approx(
        published, abs=1e-6
    )
    assert result["risk"]["thresholds"][0]["net_benefit"]["value"] == pytest.approx(
        0.442704, abs=1e-6
    )
    assert result["risk"]["ici"]["value"] == pytest.approx(0.094, abs=1e-3)
    first = result["verdict"]["findings"][0]
    assert (first["kind"], first["direction"]) == ("class_rate", "too_low")


def test_counts_and_net_benefit_at_a_threshold():
    y = np.repeat([1, 0, 1, 0], [24, 91, 81, 554])
    risk = np.repeat([0.2, 0.05], [115, 635])
    low, high = audit(y, risk, thresholds=[0.1, 0.2]).to_dict()["risk"]["thresholds"]
    counts = [
        high[key]
        for key in ("true_positives", "false_positives", "false_negatives", "true_negatives")
    ]
    assert counts == [24, 91, 81, 554]
    figures = [
        low["net_benefit"]["value"],
        high["net_benefit"]["value"],
        low["treat_all"],
        high["treat_all"],
    ]
    assert figures == pytest.approx([0.0185185, 0.0016667, 0.0444444, -0.075], abs=1e-7)
    assert metrics.net_benefit(y, risk, threshold=0.1) == pytest.approx(0.0185185, abs=1e-7)


RISK = [
    metrics.auroc,
    metrics.observed_expected,
    metrics.calibration_intercept,
    metrics.calibration_slope,
]


@pytest.mark.parametrize("metric", RISK)
def test_a_whole_weight_is_as_many_copies(metric):
    y, risk = cohort(500)
    copies = np.arange(500) % 3 + 1
    assert metric(y, risk, sample_weight=copies) == pytest.approx(
        metric(y.repeat(copies), risk.repeat(copies))
    )


def test_auroc_with_ties():
    y, risk = cohort()
    assert metrics.auroc(y, risk.round(1)) == pytest.approx(roc_auc_score(y, risk.round(1)))


@pytest.mark.parametrize("metric", [*RISK, metrics.ici])
def test_intervals_cover(metric):
    y, risk = cohort(400_000, seed=1000)
    truth = metric(y, shifted(risk, 1.5))
    samples = (cohort(500, seed=seed) for seed in range(150))
    found = [metrics.interval(metric, y, shifted(risk, 1.5)) for y, risk in samples]
    assert np.mean([low <= truth <= high for _, low, high in found]) >= 0.9


def test_the_positive_class_is_the_named_one_or_a_lone_column_s_or_the_rarer():
    y, risk = cohort()
    names = np.array(["well", "ill"])
    both = np.column_stack([1 - risk, risk])

    def positive(*arguments, **options):
        return audit(*arguments, **options).to_dict()["risk"]["positive"]

    assert positive(names[y], both, classes=names, positive="well") == "well"
    assert positive(names[y], both, classes=names) == "ill"
    assert positive(1 - y, both[:, ::-1]) == "0"
    assert positive(1 - y, 1 - risk) == "1"
    with pytest.raises(CalmixError, match="sick"):
        positive(names[y], both, classes=names, positive="sick")


def test_labels_and_columns_as_people_have_them():
    y, risk = cohort()
    expected = audit(y, risk).metrics["nll"]
    words = np.array(["benign", "malignant"])[y]
    forms = [
        audit(2 * y - 1, risk),
        audit(words, np.column_stack([1 - risk, risk])),
        audit(words, risk, positive="malignant"),
        audit(words, 1 - risk, positive="benign"),
        audit(y, pd.DataFrame({"p_1": risk, "p_0": 1 - risk})),
        audit(
            np.array(["no", "yes"])[y],
            pd.DataFrame({"yes": risk, "no": 1 - risk}),
            classes=["no", "yes"],
        ),
    ]
    assert [form.metrics["nll"] for form in forms] == [pytest.approx(expected)] * len(forms)
    with pytest.raises(CalmixError, match="positive"):
        audit(words, risk)


@pytest.mark.parametrize(
    ("labels", "cause"), [(["ill", "well", "Total"], "3 labels"), (["", "", ""], "label")]
)
def test_labels_that_a_lone_column_cannot_score(labels, cause, tmp_path):
    file = write_csv(tmp_path / "p.csv", {"label": labels, "risk": [0.1, 0.2, 0.3]})
    assert cause in refusal("audit", file, "--probs", "risk", "--positive", "ill")


@pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
@pytest.mark.parametrize(
    ("y", "risk"),
    [
        ([1], [0.3]),
        ([0] * 50, np.linspace(0, 0.1, 50)),
        ([1] * 50, [1.0] * 50),
        ([0, 1] * 25, [0.0, 1.0] * 25),
        ([0, 1] * 25, [1.0, 0.0] * 25),
        ([0] * 49 + [1], [1e-300] * 49 + [1e-200]),
    ],
)
def test_extreme_risks_give_a_page(y, risk, tmp_path):
    file = write_csv(tmp_path / "p.csv", {"label": y, "p_1": risk, "g": np.arange(len(y)) % 2})
    baseline = write_csv(tmp_path / "old.csv", {"label": y, "p_1": [0.5, *risk[1:]]})
    options = "--group", "g", "--threshold", 0.5, "--baseline", baseline
    options += "--out", tmp_path / "audit"
    assert run_json("audit", file, *options)["verdict"]["status"] != "calibrated"
    assert "<svg" in (tmp_path / "audit/report.html").read_text(encoding="utf-8")


def test_the_risk_view_takes_the_place_of_the_top_label_s():
    y, risk = cohort()
    label, logits = simulated(300)
    binary = audit(y, risk)._repr_html_()
    many = audit(label, logits=logits)._repr_html_()
    assert [("Decision curve" in page, "Reliability" in page) for page in (binary, many)] == [
        (1, 0),
        (0, 1),
    ]


def test_a_baseline_is_compared_by_paired_differences(tmp_path):
    y, risk = cohort(5000)
    model, current = (
        write_csv(tmp_path / name, {"label": y, "p_1": p})
        for name, p in (("a.csv", risk), ("b.csv", shifted(risk, 2)))
    )
    baseline = run_json("audit", model, "--baseline", current, "--threshold", 0.1)["baseline"]
    nll = baseline["difference"]["nll"]
    paired = metrics.interval(metrics.nll, y, risk, baseline=shifted(risk, 2))
    assert (nll["value"], nll["low"], nll["high"]) == pytest.approx(paired)
    assert (baseline["name"], nll["verdict"], baseline["difference"]["auroc"]["value"]) == (
        "b.csv",
        "better",
        0,
    )
    assert (
        run_json("audit", current, "--baseline", model)["baseline"]["difference"]["nll"]["verdict"]
        == "worse"
    )
    assert "clearly better in" in run("audit", model, "--baseline", current).stdout
    for rows, words in ((slice(10), "has 10 rows"), (slice(None, None, -1), "label differs")):
        assert words in refusal(
            "audit", model, "--baseline", write_csv(current, {"label": y[rows], "p_1": risk[rows]})
        )


def test_a_baseline_in_every_form():
    y, logits = simulated(3000)
    amounts, mean, std = gaussians(3000)
    good = softmax(logits)
    bad = softmax(3 * logits)
    right = good.argmax(axis=1) == y
    sure = good.max(axis=1)
    too_sure = bad.max(axis=1)
    reports = [
        audit(y, good, baseline=bad),
        audit(y, logits=logits, baseline=3 * logits),
        audit(
            y,
            prediction=good.argmax(axis=1),
            confidence=sure,
            baseline=(good.argmax(axis=1), too_sure),
        ),
        audit(correct=right, confidence=sure, baseline=(right, too_sure)),
        audit(correct=right, confidence=sure, baseline=too_sure),
    ]
    assert [one.to_dict()["baseline"]["difference"]["ece"]["verdict"] for one in reports] == [
        "better"
    ] * 5
    regression = audit(amounts, mean=mean, std=std, baseline=(mean + 1, std)).to_dict()["baseline"]
    assert regression["difference"]["rmse"]["verdict"] == "better"


def test_a_language_model_s_stated_confidence(data):
    options = "--confidence", "stated_confidence", "--correct", "correct"
    result = run_json("audit", data / "predictions/llm_stated_confidence.csv", *options)
    values = [result["metrics"][key]["value"] for key in ("accuracy", "ece")]
    assert values == pytest.approx([0.748837, 0.143094], abs=1e-6)
    assert "88.4%" in result["verdict"]["text"]


def test_a_confidence_beside_right_or_wrong_is_audited_and_calibrated(tmp_path):
    rng = np.random.default_rng(0)
    stated = rng.choice([30, 70, 85, 100], 6000)
    right = rng.random(6000) < 0.007 * stated
    cells = {"sure": [f"{one}%" for one in stated], "ok": np.where(right, "TRUE", "FALSE")}
    file = write_csv(tmp_path / "p.csv", cells)
    options = ("--confidence", "sure", "--correct", "ok")
    result = run_json("audit", file, *options)
    assert result["metrics"] == audit(correct=right, confidence=stated / 100).metrics
    assert (result["metrics"]["accuracy"]["value"], result["verdict"]["status"]) == (
        right.mean(),
        "overconfident",
    )
    run("calibrate", file, *options, "--out", tmp_path / "run")
    run("predict", tmp_path / "run", file, "--out", tmp_path / "out.csv")
    corrected = np.array(read_csv(tmp_path / "out.csv")["confidence"], float)
    assert np.abs(corrected - 0.007 * stated).mean() < 0.03
    after = run_json("audit", tmp_path / "out.csv")
    direct = audit(correct=right, confidence=corrected)
    assert (after["verdict"]["status"], after["metrics"]) == ("calibrated", direct.metrics)
    frame = calibrate(correct=right, confidence=stated / 100).predictor.predict_frame(
        {"confidence": stated / 100}
    )
    assert frame["confidence"].to_numpy() == pytest.approx(corrected)
    assert "percentages" in refusal("audit", write_csv(file, cells | {"sure": stated}), *options)
