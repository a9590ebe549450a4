"""Meaning comes from options and whole names. Where they leave it open, an error asks."""

import inspect
import shutil

import numpy as np
import pandas as pd
import pytest
from scenarios import followed, risks
from support import refusal, run, run_json, write_csv

import calmix

FLAGS = "--follow-up", "years", "--horizon", 1
RISK = risks(np.random.default_rng(0), 1200, 0.3)
COHORT = followed(np.random.default_rng(1), RISK, longest=1.7)
EVENT = COHORT["y"].astype(int)
YEARS = COHORT["follow_up"]


@pytest.fixture
def csv(tmp_path):
    return lambda name="a", **columns: write_csv(tmp_path / f"{name}.csv", columns)


@pytest.fixture(scope="module")
def clean():
    return pytest.approx(
        observed_expected(calmix.audit(EVENT, RISK, follow_up=YEARS, horizon=1).to_dict())
    )


def observed_expected(summary):
    return summary["risk"]["observed_expected"]["value"]


@pytest.mark.parametrize(
    "classes",
    [
        ("Remission", "Recurrent"),
        ("Kept", "Inactive"),
        ("Paid", "Unpaid"),
        ("Renewed", "Not renewed"),
    ],
)
def test_the_event_is_the_class_of_the_only_probability(classes, csv, clean):
    path = csv(label=np.array(classes)[EVENT], years=YEARS, **{f"p_{classes[1]}": RISK})
    assert observed_expected(run_json("audit", path, *FLAGS)) == clean


@pytest.mark.parametrize("no_event", ["Current", "Enrolled"])
def test_a_lone_chance_of_no_event_is_not_taken_for_the_risk(no_event, csv):
    labels = np.array([no_event, "Lapsed"])[EVENT]
    path = csv(label=labels, years=YEARS, **{f"p_{no_event}": 1 - RISK})
    assert "--positive Lapsed" in run("audit", path, *FLAGS, status=2).stderr


@pytest.mark.parametrize(
    "name", ["censored", "CNSR", "alive", "OS_CNSR", "pfs_censored", "DFSCENS", "event_free_5y"]
)
def test_a_label_that_flags_no_event_needs_positive(name, csv, clean):
    path = csv(risk=RISK, years=YEARS, **{name: 1 - EVENT})
    command = "audit", path, "--label", name, *FLAGS
    assert "--positive 0" in run(*command, status=2).stderr
    other = write_csv(path.with_name("other.csv"), {"risk": RISK / 2, name: 1 - EVENT})
    summary = run_json(*command, "--positive", 0, "--baseline", other)
    assert observed_expected(summary) == clean
    assert summary["baseline"]["difference"]["auroc"]["value"] == 0


def test_a_series_that_flags_censoring_needs_positive(clean, tmp_path):
    arguments = {"y": pd.Series(EVENT == 0, name="censored"), "follow_up": YEARS, "horizon": 1}
    with pytest.raises(calmix.CalmixError, match="positive='0'"):
        calmix.calibrate(probs=RISK, **arguments)
    report = calmix.audit(probs=RISK, baseline=RISK / 2, positive=0, **arguments)
    assert observed_expected(report.to_dict()) == clean
    with pytest.raises(calmix.CalmixError, match="p_0 if it is the risk of the event"):
        calmix.audit(probs=pd.Series(RISK, name="p_1"), positive=0, **arguments)

    weight = 1 + np.arange(len(RISK)) % 3
    fitted = calmix.calibrate(
        probs=RISK, positive=0, sample_weight=weight, calibrator="platt", out=tmp_path, **arguments
    )
    copy = shutil.copy(tmp_path / "predictions.csv", tmp_path / "copy.csv")
    assert observed_expected(run_json("audit", copy)) == pytest.approx(
        observed_expected(fitted.report.to_dict())
    )


@pytest.mark.parametrize("units_per_year", [12, 365])
def test_a_horizon_in_a_longer_unit_is_refused(units_per_year):
    times = YEARS * units_per_year
    with pytest.raises(calmix.CalmixError, match=f"runs from .* to {times.max():.4g}"):
        calmix.calibrate(EVENT, RISK, follow_up=times, horizon=1)


def test_a_parquet_duration_is_in_seconds(tmp_path, clean):
    frame = pd.DataFrame({"label": EVENT, "p_1": RISK, "years": pd.to_timedelta(365 * YEARS, "D")})
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert "seconds" in refusal("audit", path, *FLAGS)
    assert observed_expected(run_json("audit", path, *FLAGS[:3], 365 * 86_400)) == clean


def test_a_short_horizon_in_a_long_study_is_accepted():
    risk = risks(rng := np.random.default_rng(0), 3000, 0.02)
    summary = calmix.audit(probs=2 * risk.clip(max=0.5), **followed(rng, risk, 100)).to_dict()
    assert observed_expected(summary) == pytest.approx(0.5, abs=0.15)


def test_censored_rows_need_a_label(csv):
    is_blank = (EVENT == 0) & (YEARS < 1)
    path = csv(label=np.where(is_blank, "", EVENT.astype(str)), p_1=RISK, years=YEARS)
    assert f"missing in {is_blank.sum()} rows with a follow-up" in refusal("audit", path, *FLAGS)
    with pytest.raises(calmix.CalmixError, match="If such a row is censored"):
        calmix.calibrate(np.where(is_blank, np.nan, EVENT), RISK, follow_up=YEARS, horizon=1)


@pytest.mark.parametrize("name", ["years", "time", "Follow-up (days)", "os_months"])
def test_an_unnamed_follow_up_stops_calibrate_and_monitor(name, csv, tmp_path):
    path = csv(label=EVENT, p_1=RISK, batch=np.arange(len(RISK)), **{name: YEARS})
    for command in ("calibrate", "--out", tmp_path / "run"), ("monitor", "--time", "batch"):
        message = refusal(*command, path)
        assert "--follow-up" in message
        assert "--drop" in message


def test_cdiscs_time_is_a_follow_up_only_beside_its_flag(csv, tmp_path):
    calibrate = "calibrate", "--probs", "risk", "--calibrator", "platt", "--out", tmp_path / "run"
    path = csv(CNSR=1 - EVENT, risk=RISK, AVAL=YEARS)
    assert "--follow-up AVAL" in refusal(*calibrate, path, "--label", "CNSR")
    run(*calibrate, csv(label=EVENT, risk=RISK, AVAL=YEARS))


@pytest.mark.parametrize("name", ["duration", "session_time"])
def test_a_sessions_duration_does_not_stop_the_monitor(name, csv):
    rng = np.random.default_rng(0)
    has_left = rng.random(len(RISK)) < RISK
    seconds = rng.exponential(np.where(has_left, 50, 200))
    path = csv(label=has_left * 1, p_1=RISK, batch=np.arange(len(RISK)), **{name: seconds})
    assert run_json("monitor", path, "--time", "batch")["alarm"] is None


def test_another_duration_does_not_hide_an_alarm(csv):
    rng = np.random.default_rng(0)
    path = csv(
        label=(rng.random(len(RISK)) < RISK / 2).astype(int),
        p_1=RISK,
        batch=np.arange(len(RISK)),
        response_time=rng.exponential(size=len(RISK)),
        follow_up=rng.integers(2, size=len(RISK)),
    )
    assert run_json("monitor", path, "--time", "batch")["alarm"]


@pytest.mark.parametrize(
    "position", [{"line": np.arange(1200) % 4}, {"line": ["A", "B"] * 600}, {"row": range(1200)}]
)
def test_a_factorys_weight_is_no_sampling_weight(position, csv):
    columns = {"label": 500 + YEARS, "mean": 500 + RISK, "std": RISK, "weight": 20 + EVENT}
    summary = run_json("audit", csv(**position, **columns))
    assert not summary["weighted"]
    assert "--weight weight" in summary["notes"][0]


def test_intervals_need_no_other_column(csv):
    path = csv(label=YEARS, low=0 * YEARS, high=1 + RISK)
    coverage = run_json("audit", path, "--level", 0.9)["intervals"]["coverage"]
    assert coverage["value"] == pytest.approx(np.mean(YEARS <= 1 + RISK))


def test_a_column_whose_name_starts_a_class_is_not_the_label(csv):
    path = csv(label=EVENT, p_default=RISK, d=np.arange(len(RISK)) % 2)
    assert run_json("audit", path)["risk"]["events"] == EVENT.sum()


def test_another_functions_argument_gets_advice():
    functions = calmix.audit, calmix.calibrate, calmix.monitor
    known = {function: set(inspect.signature(function).parameters) for function in functions}
    for function in functions:
        for name in set.union(*known.values()) - known[function]:
            with pytest.raises(calmix.CalmixError, match=f"does not take {name}="):
                function(EVENT, RISK, **{name: 1})
    with pytest.raises(calmix.CalmixError, match="needs mean= and std="):
        calmix.calibrate(YEARS, low=RISK, high=RISK + 1)


def test_train_takes_the_name_of_a_model():
    import torch

    with pytest.raises(calmix.CalmixError, match=r"calmix\.nn\.Calibrated"):
        calmix.train({"x": RISK, "y": EVENT}, "y", model=torch.nn.Linear(1, 2))
