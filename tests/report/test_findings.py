"""The verdict on models whose faults are known. test_wording.py checks its sentences."""

import numpy as np
import pytest
from scenarios import SCENARIOS, exact_events, judge, risks, simulate
from support import run, run_json, write_csv

from calmix import audit
from calmix._audit.findings import ALL_ROWS, Axis, Direction, Group
from calmix._audit.losses import log_losses
from calmix._data.predictions import Probabilities
from calmix.report._verdict_json import reported_value


def events(count, rows):
    return np.arange(rows) < count


@pytest.mark.parametrize(("risk", "expected"), [(0.015, 300), (0.0, 0)])
def test_a_rare_event_s_count_is_judged_in_relative_terms(risk, expected):
    verdict = judge(events(100, 20_000), np.full(20_000, risk))
    first = verdict.findings[0]
    assert (verdict.status, first.kind, first.material) == ("miscalibrated", "class_rate", True)
    assert first.comparison.counts.expected == pytest.approx(expected)
    assert first.comparison.counts.observed == 100
    assert not verdict.is_negligible


def test_one_rare_class_among_many_is_named():
    scenario = SCENARIOS["20 classes; a rare one's odds 2.5 times too high"]
    given = scenario(np.random.default_rng(0), 20_000, 1)
    first = judge(**given, classes=["fraud", *(f"other {k}" for k in range(19))]).findings[0]
    assert (first.class_name, first.direction) == ("fraud", Direction.TOO_HIGH)
    assert first.observed_expected.low < 0.43 < first.observed_expected.high < 0.8


def test_a_model_with_a_constant_top_class_can_have_skill_in_the_others():
    rng = np.random.default_rng(0)
    probs = np.array([[0.5, 0.45, 0.05], [0.5, 0.05, 0.45]])[np.arange(3000) % 2]
    y = (rng.random((3000, 1)) > probs.cumsum(axis=1)).sum(axis=1)
    assert log_losses(Probabilities.from_scores(probs, "probs", y=y)).covariance.mean() > 0.05


def test_no_skill_changes_neither_the_status_nor_the_exit_code(tmp_path):
    columns = {"label": events(1500, 5000).astype(int), "p_1": [0.3] * 5000}
    file = write_csv(tmp_path / "p.csv", columns)
    verdict = run_json("audit", file, "--fail-if-miscalibrated")["verdict"]
    assert verdict["status"] == "calibrated"
    assert [finding["kind"] for finding in verdict["findings"]] == ["no_skill"]


def test_groups_that_are_off_in_opposite_directions_are_both_named():
    given = {
        "y": np.concatenate([events(1200, 2000), events(1600, 2000)]),
        "probs": np.full(4000, 0.7),
        "groups": {"site": np.repeat(["north", "south"], 2000), "shift": np.arange(4000) % 2},
    }
    verdict = judge(**given)
    assert verdict.status == "miscalibrated"
    by_group = {each.place.group: each for each in verdict.findings if each.kind == "group"}
    assert len(by_group) == 2
    north = by_group[Group("site", "north")]
    south = by_group[Group("site", "south")]
    assert (north.class_name, north.direction) == ("1", Direction.TOO_HIGH)
    assert south.direction is Direction.TOO_LOW
    assert (north.comparison.gap.value, south.comparison.gap.value) == pytest.approx((0.1, -0.1))
    groups = audit(**given).to_dict()["groups"]
    flags = [(group["column"], group["served_worse"]) for group in groups]
    assert flags == [("site", True), ("site", True), ("shift", False), ("shift", False)]


def test_a_group_that_shares_the_overall_fault_is_not_cleared():
    y = np.concatenate([events(1200, 2000), events(600, 2000)])
    verdict = judge(y, np.full(4000, 0.7), groups=np.repeat(["north", "south"], 2000))
    groups = [finding.place.group for finding in verdict.findings]
    assert groups[0].value == "south"
    assert not any(groups[1:])
    assert (verdict.status, verdict.deciding_finding.place) == ("overconfident", ALL_ROWS)


def test_beside_an_overall_fault_only_the_groups_that_are_further_off_are_named():
    y = np.concatenate([events(count, 2000) for count in (1200, 1200, 600, 620)])
    groups = np.repeat(["north", "west", "south", "east"], 2000)
    findings = judge(y, np.full(8000, 0.7), groups=groups).findings
    assert [each.place.group.value for each in findings if each.place.group] == ["south", "east"]
    assert "class_rate" in [finding.kind for finding in findings]


def test_a_regression_s_bias_is_not_hidden_by_its_coverage():
    y = np.random.default_rng(0).normal(0.8, 0.65, 2000)
    verdict = audit(y, mean=np.zeros(2000), std=np.ones(2000)).verdict
    first = verdict["findings"][0]
    assert (verdict["status"], first["kind"]) == ("miscalibrated", "bias")
    assert first["value"] == pytest.approx(-y.mean())
    assert first["low"] < -0.8 < first["high"]


def test_the_place_where_intervals_fail_is_named():
    mean = np.linspace(0, 50, 20_000)
    y = np.random.default_rng(0).normal(mean, np.where(mean > 40, 2.13, 0.676))
    verdict = judge(y, mean=mean, std=np.ones(20_000))
    first = verdict.findings[0]
    assert verdict.observed_rate.value == pytest.approx(0.9, abs=0.01)
    assert (verdict.status, first.kind) == ("miscalibrated", "coverage")
    assert (first.direction, first.place.range.axis) == (Direction.TOO_NARROW, Axis.MEAN)
    assert (first.place.range.low, first.place.range.high) == pytest.approx((40, 50), abs=0.01)


def test_a_good_model_on_few_rows_has_no_fault_found():
    risk = np.linspace(0.02, 0.98, 80)
    verdict = audit(exact_events(risk), risk).verdict
    assert (verdict["status"], verdict["findings"]) == ("inconclusive", [])
    assert verdict["rows_needed"] > 80


def test_a_small_gap_in_points_does_not_clear_a_rare_event():
    risk = risks(np.random.default_rng(0), 5000, 0.004)
    assert audit(exact_events(risk), risk).verdict["status"] == "inconclusive"


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_simulated_verdict_is_the_one_that_an_audit_reports(name):
    given = SCENARIOS[name](np.random.default_rng(0), 1000, 1)
    verdict = judge(**given)
    reported = audit(**given).verdict
    findings = [*verdict.findings, verdict.skill] if verdict.skill else verdict.findings
    assert reported["status"] == verdict.status
    assert [(finding["kind"], finding["value"]) for finding in reported["findings"]] == [
        (finding.kind, reported_value(finding).value) for finding in findings
    ]


def test_findings_honour_weights_and_clusters():
    y = events(500, 1000)
    risk = np.full(1000, 0.1)
    assert audit(y, risk).verdict["findings"][0]["material"]
    assert audit(y, risk, sample_weight=np.where(y, 1, 9)).verdict["status"] in (
        "calibrated",
        "inconclusive",
    )
    y = events(800, 2000)
    risk = np.full(2000, 0.3)
    assert audit(y, risk).verdict["findings"][0]["material"]
    assert audit(y, risk, clusters=np.arange(2000) // 100).verdict["status"] == "inconclusive"


def test_false_alarms_are_rare():
    """A scenario at the promised 5% passes 98 times in 100, and one at 15% fails 98 times."""
    rates = {name: simulate(name, 400, 0, 150)[0] for name in SCENARIOS}
    assert np.mean([*rates.values()]) <= 0.05
    assert {name: rate for name, rate in rates.items() if rate > 13 / 150} == {}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_material_fault_is_found_on_many_rows_and_never_cleared_on_few(name):
    assert simulate(name, 30_000, 1, 1) == (1, 0)
    assert simulate(name, 300, 1, 4)[1] == 0


def test_the_gates(tmp_path):
    file = write_csv(
        tmp_path / "p.csv", {"label": events(100, 20_000).astype(int), "p_1": [0.015] * 20_000}
    )
    assert "300 events" in run("audit", file, "--fail-if-miscalibrated", status=1).stderr
    assert "passes this model" in run("audit", file, "--max-ece", 0.02).stderr
    assert "passes" not in run("audit", file, "--max-ece", 0.001, status=1).stderr
    risk = np.linspace(0.02, 0.98, 60)
    file = write_csv(tmp_path / "few.csv", {"label": exact_events(risk), "p_1": risk})
    assert not run("audit", file, "--fail-if-miscalibrated", "--max-ece", 0.02).stderr
