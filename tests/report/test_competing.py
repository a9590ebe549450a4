"""Competing events, and the censored net benefit, against a plain Aalen-Johansen computation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scenarios import competing, shifted
from scipy.special import expit, logit
from support import refusal, run, run_json, write_csv

import calmix
from calmix._data.follow_up import FollowUp
from calmix._data.predictions import BinaryForecasts
from calmix.plots._risk import draw_decisions

FLAGS = "--label", "status", "--probs", "risk", "--follow-up", "months", "--horizon", 12
MGUS_FLAGS = "--label", "status", "--follow-up", "months", "--horizon", 240, "--competing", 2


def aalen_johansen(time, status, horizon, weight=None):
    """Return the cumulative incidence of status 1, from the hazards. Status 0 is censored."""
    weight = np.ones(len(time)) if weight is None else weight
    incidence = 0.0
    event_free = 1.0
    for now in np.unique(time[time <= horizon]):
        at_risk = weight[time >= now].sum()
        incidence += event_free * weight[(time == now) & (status == 1)].sum() / at_risk
        event_free *= 1 - weight[(time == now) & (status > 0)].sum() / at_risk
    return incidence


def net_benefit(time, status, risk, horizon, threshold, weight=None):
    weight = np.ones(len(time)) if weight is None else weight
    treated = risk >= threshold
    incidence = aalen_johansen(time[treated], status[treated], horizon, weight[treated])
    benefit = incidence - (1 - incidence) * threshold / (1 - threshold)
    return np.average(treated, weights=weight) * benefit


def follow_up_of(time, status, horizon, weight=None):
    weight = np.ones(len(time)) if weight is None else weight
    bands = np.zeros((len(time), 1), int)
    return FollowUp(horizon, time, status == 1, weight, bands, competing=status == 2)


@pytest.fixture(scope="module")
def cohort():
    return competing(np.random.default_rng(0), 600, 0)


@pytest.fixture
def columns(cohort):
    return {"status": cohort["y"], "months": cohort["follow_up"], "risk": cohort["probs"]}


@pytest.fixture(scope="module")
def summary(cohort):
    return calmix.audit(**cohort).to_dict()


def test_the_values_of_r_for_mgus(data):
    path = data / "predictions/mgus_competing.csv"
    right = run_json("audit", path, *MGUS_FLAGS, "--probs", "risk", "--threshold", 0.1)
    wrong = run_json("audit", path, *MGUS_FLAGS, "--probs", "risk_ignoring_death")
    for found, ratio, auroc, brier in (
        (right, 1.024, 0.678, 0.0862),
        (wrong, 0.443, 0.608, 0.1135),
    ):
        assert found["risk"]["events"] / found["rows"] == pytest.approx(0.1003, abs=5e-5)
        assert found["risk"]["observed_expected"]["value"] == pytest.approx(ratio, abs=5e-4)
        assert found["risk"]["auroc"]["value"] == pytest.approx(auroc, abs=5e-4)
        assert found["risk"]["brier"]["value"] == pytest.approx(brier, abs=5e-5)
    benefit = right["risk"]["thresholds"][0]["net_benefit"]["value"]
    assert benefit == pytest.approx(0.0288, abs=5e-5)
    assert not right["verdict"]["status"].endswith(("miscalibrated", "confident"))
    assert wrong["verdict"]["status"] in ("miscalibrated", "underconfident")


def test_the_net_benefit_for_gbsg_is_that_of_kaplan_meier_among_the_treated(data):
    path = data / "predictions/gbsg_five_years.csv"
    flags = "--follow-up", "years", "--horizon", 4.99, "--threshold", 0.4, "--threshold", 0.6
    rows = pd.read_csv(path)[["years", "label", "p_1"]].to_numpy().T
    for result in run_json("audit", path, *flags)["risk"]["thresholds"]:
        wanted = net_benefit(*rows, 4.99, result["threshold"])
        assert result["net_benefit"]["value"] == pytest.approx(wanted)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2), st.integers(1, 3)), min_size=1))
def test_weights_and_pseudo_outcomes_give_the_cumulative_incidence_whatever_the_ties(rows):
    time, status, weight = np.array(rows, float).T
    follow_up = follow_up_of(time, status, 4, weight)
    wanted = aalen_johansen(time, status, 4, weight)
    pseudo_outcomes = follow_up.pseudo_outcomes(follow_up.outcome)
    assert np.average(pseudo_outcomes, weights=weight) == pytest.approx(wanted)
    if follow_up.is_long_enough():
        assert follow_up.weights() @ follow_up.outcome / weight.sum() == pytest.approx(wanted)
        assert follow_up.weights().sum() == pytest.approx(weight.sum())


def test_a_pseudo_outcome_is_the_risk_plus_the_rows_influence(cohort):
    time, status = cohort["follow_up"][:60], cohort["y"][:60]
    follow_up = follow_up_of(time, status, 12)
    risk = aalen_johansen(time, status, 12)
    step = 1e-6
    nudged = np.array([aalen_johansen(time, status, 12, 1 + step * row) for row in np.eye(60)])
    influence = 60 * (nudged - risk) / step
    assert follow_up.pseudo_outcomes(follow_up.outcome) == pytest.approx(risk + influence, abs=1e-4)


def test_every_result_uses_the_cumulative_incidence_with_weights_and_clusters():
    cohort = competing(np.random.default_rng(0), 1200, 0, cluster_size=4)
    time, status, risk, weight = (
        cohort[key] for key in ("follow_up", "y", "probs", "sample_weight")
    )
    site = np.arange(1200) % 2
    other = shifted(risk, 2)
    found = calmix.audit(**cohort, groups=site, thresholds=[0.1, 0.4], baseline=other).to_dict()

    def ratio(rows):
        observed = aalen_johansen(time[rows], status[rows], 12, weight[rows])
        return observed / np.average(risk[rows], weights=weight[rows])

    assert found["risk"]["observed_expected"]["value"] == pytest.approx(ratio(site >= 0))
    for group in found["groups"]:
        wanted = ratio(site == int(group["group"]))
        assert group["observed_expected"]["value"] == pytest.approx(wanted)
    for result, compared in zip(
        found["risk"]["thresholds"], found["baseline"]["thresholds"], strict=True
    ):
        threshold = result["threshold"]
        wanted = net_benefit(time, status, risk, 12, threshold, weight)
        wanted_of_other = net_benefit(time, status, other, 12, threshold, weight)
        assert result["net_benefit"]["value"] == pytest.approx(wanted)
        assert compared["net_benefit"]["value"] == pytest.approx(wanted_of_other)
        assert compared["difference"]["value"] == pytest.approx(wanted - wanted_of_other)


def test_the_decision_curve_estimates_the_risk_among_the_treated(cohort):
    time, status, risk = cohort["follow_up"], cohort["y"], cohort["probs"]
    follow_up = follow_up_of(time, status, 12)
    events = BinaryForecasts(
        y=follow_up.outcome, probability=risk, weight=follow_up.weights(), follow_up=follow_up
    )
    thresholds = np.array([0.1, 0.4, 0.6, 0.99])
    curve = draw_decisions(Figure().subplots(), {"": events}, thresholds).lines[0].get_ydata()
    assert curve == pytest.approx([net_benefit(time, status, risk, 12, t) for t in thresholds])


def test_treated_rows_that_were_all_lost_leave_the_net_benefit_open(cohort):
    is_lost = (cohort["y"] == 0) & (cohort["follow_up"] < 3)
    risk = np.where(is_lost, 0.99, cohort["probs"].clip(max=0.4))
    found = calmix.audit(**cohort | {"probs": risk}, thresholds=0.5).to_dict()
    benefit = found["risk"]["thresholds"][0]["net_benefit"]
    assert benefit["low"] <= -is_lost.mean()
    assert benefit["high"] == pytest.approx(is_lost.mean())


@pytest.mark.parametrize("factor", [0.5, 0.8, 1, 1.3, 2])
def test_the_intercept_agrees_with_the_ratio(cohort, factor):
    risk = shifted(cohort["probs"], factor)
    censored_by_death = {"y": cohort["y"] == 1, "probs": risk, "competing": None}
    found = calmix.audit(**cohort | censored_by_death).to_dict()["risk"]
    for end in ("value", "low", "high"):
        recalibrated = expit(logit(risk) + found["calibration_intercept"][end])
        assert recalibrated.sum() / risk.sum() == pytest.approx(found["observed_expected"][end])


def test_a_group_in_which_nearly_all_die_needs_no_survivor():
    time = np.r_[np.arange(200) % 10 + 1, 3, 5, 11]
    status = np.r_[1 + (np.arange(200) % 7 > 0), 0, 0, 0]
    assert follow_up_of(time, status, 12).is_long_enough()
    mostly_lost = np.where(np.arange(203) % 9 > 0, 0, status)
    assert not follow_up_of(time, mostly_lost, 12).is_long_enough()
    with pytest.raises(calmix.CalmixError, match="same unit"):
        calmix.audit(status, np.full(203, 0.15), follow_up=time, horizon=365, competing=2)


def test_the_report_counts_each_ending_and_states_its_assumption(cohort, summary):
    time, status = cohort["follow_up"], cohort["y"]
    deaths = ((status == 2) & (time <= 12)).sum()
    assert summary["follow_up"]["events"] == ((status == 1) & (time <= 12)).sum()
    assert summary["follow_up"]["competing"] == deaths
    assert summary["follow_up"]["censored"] == ((status == 0) & (time < 12)).sum()
    assert f"In {deaths} rows, a competing event" in summary["verdict"]["text"]
    two_labels = calmix.audit(**cohort | {"y": status == 1, "competing": None})
    assert "No competing event is assumed" in two_labels.verdict["text"]


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["censored", "relapse", "Death"], {"competing": "death", "positive": "relapse"}),
        ([0.0, 1.0, 2.0], {"competing": np.int64(2)}),
        (["0", "1", "2"], {"competing": {2.0}}),
        ([0, 2, 1], {"competing": [1], "positive": 2}),
    ],
)
def test_labels_may_be_written_in_any_way(cohort, summary, names, options):
    status = np.array(names)[cohort["y"]]
    found = calmix.audit(**cohort | {"y": status} | options).to_dict()["risk"]
    assert found | {"positive": "1"} == summary["risk"]


def test_a_file_may_have_several_competing_labels(columns, summary, tmp_path):
    status = np.array(["alive", "relapse", "death"], object)[columns["status"]]
    status[np.flatnonzero(status == "death")[::2]] = "transplant"
    columns |= {"status": status, "old": shifted(columns["risk"], 4)}
    path = write_csv(tmp_path / "a.csv", columns)
    flags = *FLAGS, "--positive", "relapse", "--competing", "death"
    assert "Besides the competing events" in refusal("audit", path, *flags)
    found = run_json("audit", path, *flags, "--competing", "Transplant", "--baseline-probs", "old")
    assert found["baseline"]["difference"]["nll"]["high"] < 0
    assert found["follow_up"] == summary["follow_up"]
    assert found["risk"]["auroc"] == pytest.approx(summary["risk"]["auroc"])


def test_without_censoring_a_competing_event_is_a_plain_non_event(cohort):
    status = np.where(cohort["y"] == 1, "default", "prepaid")
    options = {"positive": "default", "competing": "prepaid", "horizon": 12}
    found = calmix.audit(status, cohort["probs"], follow_up=cohort["follow_up"], **options)
    plain = calmix.audit((cohort["y"] == 1) & (cohort["follow_up"] <= 12), cohort["probs"])
    assert found.to_dict()["risk"]["auroc"] == plain.to_dict()["risk"]["auroc"]


def test_a_calibrator_learns_the_cumulative_incidence_and_its_run_keeps_the_labels(tmp_path):
    cohort = competing(np.random.default_rng(0), 3000, 1)
    columns = {"status": cohort["y"], "months": cohort["follow_up"], "risk": cohort["probs"]}
    path = write_csv(tmp_path / "a.csv", columns)
    flags = *FLAGS, "--competing", 2, "--calibrator", "platt", "--out", tmp_path / "run"
    fitted = run_json("calibrate", path, *flags)
    assert run("predict", tmp_path / "run", path, "--out", tmp_path / "b.csv").exit_code == 0
    predicted = pd.read_csv(tmp_path / "b.csv")
    assert np.abs(predicted["p_1"] - shifted(cohort["probs"], 0.5)).mean() < 0.02
    saved = tmp_path / "run/predictions.csv"
    assert pd.read_csv(saved)["label"].tolist() == predicted["label"].tolist() == list(cohort["y"])
    again = run_json("audit", saved)
    assert again["follow_up"] == fitted["follow_up"]
    assert again["risk"]["observed_expected"] == pytest.approx(fitted["risk"]["observed_expected"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (FLAGS, "--competing 2"),
        (FLAGS[:4], "--horizon and --competing"),
        ((*FLAGS[:4], "--competing", 2), "--competing needs --follow-up and --horizon"),
        ((*FLAGS, "--competing", 3), "--competing 3 is not one of the labels: '0', '1', '2'"),
        ((*FLAGS, "--competing", 2, "--positive", "2.0"), "name the same label"),
        ((*FLAGS, "--competing", 1, "--competing", 2), "leaves none for the event"),
        ((*FLAGS, "--competing", 1), "--positive 2"),
        ((*FLAGS, "--probs", "p_2", "--competing", 2), "'p_2' is named for '2'"),
    ],
)
def test_unclear_labels_are_refused(columns, tmp_path, flags, message):
    path = write_csv(tmp_path / "a.csv", columns | {"p_2": columns["risk"]})
    assert message in run("audit", path, *flags, status=2).stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"follow_up": None, "horizon": None}, "competing= needs follow_up="),
        ({"competing": np.arange(600) % 2}, "not a value for each row"),
        ({"probs": np.full((600, 3), 1 / 3)}, "one event's risk is judged at a time"),
        ({"y": ["censored", "dead", "ill"] * 200, "competing": "censored"}, "means no event"),
    ],
)
def test_misused_arguments_are_refused(cohort, changes, message):
    with pytest.raises(calmix.CalmixError, match=message):
        calmix.audit(**cohort | changes)
