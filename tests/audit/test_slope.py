"""The test of the calibration slope."""

import numpy as np
import pytest
from scenarios import exact_events, judge, overfitted, overfitted_by_design
from scipy.special import expit, logit
from support import softmax

from calmix import audit

LOG_ODDS = np.linspace(-4, 1, 4000)


def slopes(verdict):
    return [finding for finding in verdict.findings if finding.kind == "slope"]


def test_an_overfitted_model_on_600_rows_is_found_three_times_in_four():
    rng = np.random.default_rng(0)
    found = [bool(slopes(judge(**overfitted(rng, 600, 1)))) for _ in range(100)]
    assert sum(found) >= 75


@pytest.mark.parametrize(("slope", "direction"), [(0.7, "too_extreme"), (1.4, "too_moderate")])
def test_the_finding_gives_the_printed_slope_and_its_direction(slope, direction):
    report = audit(exact_events(expit(slope * (LOG_ODDS + 1) - 1)), expit(LOG_ODDS))
    verdict = report.verdict
    [finding] = [finding for finding in verdict["findings"] if finding["kind"] == "slope"]
    printed = report.to_dict()["risk"]["calibration_slope"]
    assert {key: finding[key] for key in printed} == printed
    assert (finding["direction"], finding["material"]) == (direction, True)
    assert direction.replace("_", " ") in finding["text"]


def test_a_slope_that_makes_the_model_overconfident_has_that_status():
    log_odds = np.linspace(-3, 3, 1000)
    verdict = judge(exact_events(expit(0.8 * log_odds)), expit(log_odds))
    assert (verdict.findings[0].kind, verdict.status) == ("slope", "overconfident")


def test_a_wrong_base_rate_is_not_a_wrong_slope():
    verdict = judge(exact_events(expit(LOG_ODDS + 1.5)), expit(LOG_ODDS))
    assert verdict.findings
    assert not slopes(verdict)


def test_a_slope_close_to_one_is_within_the_tolerances_unless_they_are_strict():
    log_odds = np.linspace(-3, 1, 100_000)
    given = {"y": exact_events(expit(0.95 * (log_odds + 1) - 1)), "probs": expit(log_odds)}
    assert not slopes(judge(**given))[0].material
    assert slopes(judge(**given, tolerances={"gap": 0.005}))[0].material


def test_the_slope_allows_for_weights_clusters_and_censoring():
    assert slopes(judge(**overfitted_by_design(np.random.default_rng(0), 6000, 1)))
    risk = expit(LOG_ODDS[::40])
    y = exact_events(expit(0.8 * logit(risk)))
    copies = {"y": np.repeat(y, 40), "probs": np.repeat(risk, 40)}
    assert not slopes(judge(**copies, clusters=np.arange(4000) // 40))
    # Weighting each outcome by its predicted probability makes the model calibrated.
    y = np.arange(4000) % 2
    assert slopes(judge(y, expit(LOG_ODDS)))
    assert not slopes(judge(y, expit(LOG_ODDS), sample_weight=expit((2 * y - 1) * LOG_ODDS)))


def test_a_confidence_can_be_right_on_average_and_too_extreme():
    log_odds = np.linspace(-1.5, 1.5, 3000)
    correct = exact_events(expit(0.85 * log_odds))
    verdict = audit(correct=correct, confidence=expit(log_odds)).verdict
    assert verdict["headline"] == "The model's confidences are too extreme."


def test_each_label_and_a_positive_class_among_several_have_a_slope():
    risk = expit(LOG_ODDS)
    y = np.column_stack([exact_events(risk), exact_events(expit(0.7 * LOG_ODDS - 0.3))])
    findings = audit(y, np.column_stack([risk, risk]), multilabel=True).verdict["findings"]
    assert [finding["label"] for finding in findings if finding["kind"] == "slope"] == ["1"]

    probs = softmax(np.column_stack([LOG_ODDS + np.log(2), np.zeros((4000, 2))]))
    classes = np.where(y[:, 1], 0, 1 + np.arange(4000) % 2)
    assert slopes(judge(classes, probs, positive=0))[0].class_name == "0"
