"""The sentences of a verdict. The other tests check the findings behind them, by their fields."""

import re

import numpy as np
import pytest
from scenarios import exact_events, followed
from scipy.special import ndtri
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from support import run, run_json, simulated, write_csv

from calmix import audit, calibrate, train

COMFORTS = ("to ignore", "well calibrated", "face value", "is within the tolerances")
RISK = np.linspace(0.02, 0.6, 20_000)
MEAN = np.linspace(0, 50, 5000)

# Standard normal errors that are spread evenly over every run of rows (a golden-ratio sequence).
NOISE = ndtri((0.5 + np.arange(5000) * (5**0.5 - 1) / 2) % 1)


def events(*counts, rows):
    return np.concatenate([np.arange(rows) < count for count in counts])


def in_groups(**counts):
    return {
        "y": events(*counts.values(), rows=2000),
        "probs": np.full(2000 * len(counts), 0.7),
        "groups": np.repeat(list(counts), 2000),
    }


def regression(errors):
    return {"y": MEAN + errors, "mean": MEAN, "std": np.ones(5000)}


HEADLINES = {
    "The model overestimates the risk of outcome 1.": {
        "y": events(100, rows=20_000),
        "probs": np.full(20_000, 0.015),
    },
    "The model underestimates the risk of outcome 1.": {
        "y": events(100, rows=20_000),
        "probs": np.zeros(20_000),
    },
    "The model's lowest predicted risks of outcome 1 are too low": {
        "y": exact_events(RISK),
        "probs": np.where(np.arange(20_000) < 2000, RISK / 3, RISK),
    },
    "In the group 'south', the model overestimates": in_groups(north=1200, south=600),
    "The model's predictions are too low.": regression(0.8 + 0.65 * NOISE),
    "The model's prediction intervals are too narrow in the top quintile": regression(
        NOISE * np.where(MEAN > 40, 2.13, 0.676)
    ),
}


@pytest.mark.parametrize("headline", HEADLINES)
def test_a_material_error_opens_the_report_and_nothing_reassures(headline):
    report = audit(**HEADLINES[headline])
    assert report.verdict["headline"].startswith(headline)
    assert repr(report).startswith(headline)
    assert not any(comfort in repr(report) for comfort in COMFORTS)
    assert "95% CI" in report.verdict["text"]
    assert "Do not rely on" in report.verdict["advice"]


def test_overestimating_a_rare_event_is_not_also_headlined_as_underconfidence():
    risk = np.linspace(0.02, 0.3, 20_000)
    verdict = audit(exact_events(risk / 2), risk).verdict
    assert verdict["status"] == "underconfident"
    assert verdict["headline"] == "The model overestimates the risk of outcome 1."


def test_a_trained_model_s_verdict_says_how_good_it_is():
    x = np.random.default_rng(0).normal(size=(2, 150))
    table = {"a": x[0], "target": np.where(x[0] + x[1] > 0, "yes", "no")}
    report = train(table, "target", model="mlp", method="none", epochs=1).report
    assert f"correct {report.metrics['accuracy']['value']:.1%} of" in report.verdict["text"]
    assert "most frequent class" in report.verdict["text"]


def test_a_clean_verdict_says_what_it_does_not_show():
    verdict = audit(exact_events(RISK), RISK).verdict
    assert verdict["status"] == "calibrated"
    for caveat in ("No subgroups were checked", "not used to build the model", "AUROC"):
        assert caveat in verdict["text"]
    assert "does not show that using the model helps" in verdict["advice"]
    in_halves = audit(exact_events(RISK), RISK, groups=np.arange(20_000) < 10_000)
    assert "No subgroups" not in in_halves.verdict["text"]


def test_an_error_names_the_tolerance_that_it_exceeds_and_the_worst_range():
    text = audit(exact_events(RISK + 0.1), RISK).verdict["text"]
    assert "gap of 10.0 percentage points exceeds the tolerance of 5" in text
    assert "The gap is largest where" in text
    text = audit(exact_events(RISK / 10), RISK / 5).verdict["text"]
    assert "more than the tolerated factor of 1.25" in text


@pytest.mark.parametrize(("threshold", "words"), [(0.02, "every row is"), (0.7, "no row is")])
def test_a_threshold_that_decides_nothing_is_in_the_verdict(threshold, words):
    verdict = audit(exact_events(RISK), RISK, thresholds=[threshold, 0.3]).verdict
    assert f"{words} flagged" in verdict["text"]
    assert verdict["text"].count("flagged") == 1
    assert verdict["advice"].startswith("Do not use the model at that threshold")


def test_a_count_is_given_with_its_size():
    report = audit(events(100, rows=20_000), np.full(20_000, 0.015))
    assert "300 events were expected and 100 observed" in report.verdict["text"]
    assert "(O:E) of 0.333 (95% CI" in report.verdict["text"]


def test_a_verdict_is_a_headline_and_three_points_without_commands():
    report = audit(exact_events(RISK), RISK / 2)
    points = [line for line in repr(report).splitlines() if line.startswith("- ")]
    titles = [point.partition(":")[0] for point in points]
    assert titles == ["- What was found", "- What is uncertain", "- What to do"]
    assert not any("calmix" in point for point in points)
    assert "calmix calibrate" in repr(report)


def test_no_skill_is_said_without_comfort():
    report = audit(events(1500, rows=5000), np.full(5000, 0.3))
    assert "no better than always predicting the base rate" in report.verdict["headline"]
    assert "face value" not in repr(report)


def test_each_group_s_finding_names_it_and_its_direction():
    findings = audit(**in_groups(north=1200, south=1600)).verdict["findings"]
    assert {each["text"].partition(".")[0] for each in findings if each["kind"] == "group"} == {
        "In the group 'north', the model overestimates the risk of outcome 1",
        "In the group 'south', the model underestimates the risk of outcome 1",
    }


def test_groups_are_told_apart_from_an_overall_error():
    verdict = audit(**in_groups(north=1200, south=600)).verdict
    assert "Overall it is overconfident" in verdict["headline"]
    assert "north" not in verdict["text"]
    verdict = audit(**in_groups(north=1200, west=1200, south=600, east=620)).verdict
    assert "larger in 2 groups: 'south', 'east'." in verdict["text"]


def test_an_inconclusive_verdict_says_what_could_hide():
    risk = np.linspace(0.02, 0.98, 80)
    verdict = audit(exact_events(risk), risk).verdict
    assert verdict["headline"].startswith("Inconclusive: 80 rows")
    assert "is not ruled out" in verdict["text"]
    assert "is within the tolerances" not in verdict["text"]
    assert "cannot show whether" in verdict["text"]
    assert verdict["advice"].startswith("Do not treat calibration as confirmed")


def test_an_inconclusive_calibration_says_so_first_and_names_the_original_error():
    risk = np.linspace(0.02, 0.5, 400)
    headline = calibrate(exact_events(risk), 1.9 * risk, calibrator="platt").report.verdict[
        "headline"
    ]
    assert headline.startswith("Inconclusive after calibration")
    assert "Before calibration: the model overestimates" in headline


def test_a_warning_about_the_data_keeps_a_clean_verdict_from_looking_clean(tmp_path):
    columns = {"label": exact_events(RISK) * 1, "p_1": RISK, "cluster": np.arange(20_000) // 2}
    file = write_csv(tmp_path / "p.csv", columns)
    assert "verdict calibrated" in audit(columns["label"], RISK).to_html()
    verdict = run_json("audit", file, "--out", tmp_path / "out")["verdict"]
    assert verdict["status"] == "calibrated"
    assert "Warning:" in verdict["headline"]
    assert verdict["advice"].startswith("First resolve the warning")
    assert "verdict calibrated" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_censored_risk_gives_both_counts_and_nothing_that_needs_a_predicted_class():
    risk = np.linspace(0.1, 0.6, 600)
    report = audit(**followed(np.random.default_rng(0), risk), probs=risk)
    summary = report.to_dict()
    page = report.to_html()
    observed = summary["follow_up"]["events"]
    assert f"{observed} observed; {summary['risk']['events']:.0f} estimated" in page
    for section in ("abstain", "prediction sets", "Rows to review", "Confusion matrix"):
        assert section not in page


def test_the_page_records_the_excluded_rows_and_the_options_but_no_folder(tmp_path):
    labels = ["", *(exact_events(RISK[::100]) * 1)]
    columns = {"label": labels, "p_1": [0.5, *RISK[::100]]}
    file = write_csv(tmp_path / "p.csv", columns)
    baseline = write_csv(tmp_path / "old.csv", columns | {"p_1": [0.5, *RISK[::100] / 2]})
    options = ["--threshold", "0.1", "--threshold", "0.2", "--baseline", baseline]
    run("audit", file, *options, "--out", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert re.search("Excluded rows</dt><dd>[^<]*1 row", page)
    assert re.findall("<code>(--[^<]*)", page) == [
        "--threshold 0.1",
        "--threshold 0.2",
        "--baseline old.csv",
    ]
    assert tmp_path.name not in page


def test_the_results_by_class_agree_with_scikit_learn():
    y, logits = simulated(600)
    page = audit(y, logits=logits).to_html()
    predicted = logits.argmax(axis=1)
    by_class, matrix = page.split("Results by class")[1].split("Confusion matrix")
    counts = re.findall(r'<td class="n[^>]*>(\d+)<', matrix.split("</table>")[0])
    assert list(map(int, counts)) == confusion_matrix(y, predicted).ravel().tolist()
    precision, recall, _, _ = precision_recall_fscore_support(y, predicted)
    expected = [f"{rate:.1%}" for pair in zip(recall, precision, strict=True) for rate in pair]
    assert re.findall(r">([\d.]+%)<small>", by_class) == expected


def test_only_a_slight_error_is_called_small_enough_to_ignore():
    risk = np.tile([0.3, 0.5], 100_000)
    for gap, is_slight in ((0.01, True), (0.03, False)):
        verdict = audit(exact_events(risk + gap), risk).verdict
        assert verdict["headline"].startswith("A small calibration error was found")
        assert "underestimates the risk" in verdict["text"]
        assert ("small enough to ignore" in verdict["advice"]) == is_slight


def test_probabilities_of_zero_get_a_note():
    assert "exactly 0 in 1 row" in audit([1, 1, 1], [0, 1e-30, 1]).to_dict()["notes"][0]
