"""The monitor on late or stale labels, stuck or shifted scores, and lost discrimination."""

import re

import numpy as np
import pandas as pd
import pytest
from scenarios import exact_events, shifted
from scipy.special import expit
from support import refusal, run

import calmix

ROWS = 36_500
DAY = np.arange(ROWS) // 100
DATES = np.datetime64("2025-01-01") + DAY
NOISE = np.random.default_rng(0).normal(size=ROWS)
UNIFORM = np.random.default_rng(1).random(ROWS)
RISK = expit(1.3 * NOISE - 1.2)
SECOND_HALF = DAY >= 181  # from 1 July


def outcomes(risk):
    return (np.random.default_rng(2).random(ROWS) < risk).astype(float)


def exact_outcomes(risk):
    """Return outcomes with a slight error and no noise, so that an audit of them must pass."""
    parts = np.split(shifted(risk, 1.03), 10)
    return np.concatenate([exact_events(part) for part in parts]).astype(float)


def where_known(is_known, y):
    return np.where(is_known, y, np.nan)


def problems(y, risk, **options):
    summary = calmix.monitor(y, risk, **{"time": DATES} | options).to_dict()
    return {problem["kind"]: problem for problem in summary["problems"]}, summary["verdict"]


@pytest.fixture
def saved(tmp_path):
    def save(y, risk):
        table = pd.DataFrame({"day": DATES, "label": pd.array(y, "Int8"), "p_1": risk})
        table.to_parquet(tmp_path / "log.parquet")
        return "monitor", tmp_path / "log.parquet", "--time", "day", "--period", "year"

    return save


def test_one_late_label_and_the_period_leave_labels_stale():
    y = where_known(DAY < 151, exact_outcomes(RISK))
    y[-1] = 0
    found, verdict = problems(y, RISK)
    assert found["stale_labels"]["since"] == "2025-05-31"
    assert verdict["status"] == "inconclusive"
    assert "stale: the last useful ones are from 2025-05-31" in verdict["headline"]
    assert problems(y, RISK, period="year") == (found, verdict)


def test_labels_within_their_delay_are_not_stale():
    y = where_known(DAY < 250, exact_outcomes(RISK))
    assert problems(y, RISK, label_delay=115, period="year")[1]["status"] == "calibrated"
    assert "stale_labels" in problems(y, RISK, label_delay=10, period="year")[0]


def healthy_logs():
    seasonal = expit(1.3 * NOISE - 1.2 + 0.6 * np.sin(2 * np.pi * DAY / 365))
    grades = np.where(UNIFORM < 0.93, 0.25, 0.6)
    yield where_known(DAY < 335, exact_outcomes(RISK)), RISK
    yield where_known(DAY < 335, exact_outcomes(seasonal)), seasonal
    yield exact_outcomes(np.round(RISK * 0.8, 1) + 0.05), np.round(RISK * 0.8, 1) + 0.05
    yield exact_outcomes(grades), grades


def test_healthy_logs_have_no_problem(saved):
    for y, risk in healthy_logs():
        assert problems(y, risk, period="year")[0] == {}
    run(*saved(*next(healthy_logs())), "--fail-unless-calibrated")


def failing_logs():
    stuck = np.where(SECOND_HALF, 0.29, RISK)
    yield exact_outcomes(stuck), stuck, "stuck at a constant score of 0.29 since 2025-07-01"
    fallen = np.where(DAY >= 335, RISK / 10, RISK)
    yield where_known(DAY < 335, exact_outcomes(RISK)), fallen, "newest rows have shifted"
    blunt = expit(np.where(SECOND_HALF, 0.4, 2.2) * NOISE - 1.2)
    yield exact_outcomes(blunt), blunt, "AUROC has fallen from 0.8"


@pytest.mark.parametrize(("y", "risk", "words"), list(failing_logs()))
def test_a_problem_leads_the_verdict_and_fails_the_gate(y, risk, words, saved):
    flags = ("--fail-if-miscalibrated", "--fail-unless-calibrated")
    result = run(*saved(y, risk), *flags, status=1)
    assert "not shown to be calibrated. Inconclusive" in result.stderr
    assert words in result.stderr
    assert "labels arrive" not in result.stdout


def test_a_stuck_scorer_is_to_be_repaired_and_not_recalibrated():
    is_stuck = (DAY >= 90) & (DAY < 181)
    _, verdict = problems(outcomes(RISK), np.where(is_stuck, 0.5, RISK), period="year")
    assert verdict["headline"].startswith("Alarm")
    assert "from 2025-04-01 to 2025-06-30" in verdict["headline"]
    assert "calibrate" not in verdict["advice"]


def test_scores_are_watched_without_any_labels():
    found, _ = problems(None, np.where(SECOND_HALF, RISK / 10, RISK))
    assert "shifted down" in found["shifted_scores"]["text"]
    assert "stuck_scores" in problems(None, np.full(ROWS, 0.2))[0]
    assert problems(None, RISK[DAY])[0].get("stuck_scores") is None  # one score for each day


def test_a_fall_in_accuracy_is_reported_without_an_event():
    confidence = np.where(SECOND_HALF, 0.4, 0.8) + 0.15 * UNIFORM
    result = calmix.monitor(correct=outcomes(confidence), confidence=confidence, time=DAY)
    assert "its accuracy has fallen" in result.verdict["headline"]


def test_events_that_are_labelled_first_need_a_delay(saved):
    y = outcomes(RISK)
    command = saved(where_known((y == 1) | (DAY <= 264), y), RISK)
    [delay, _] = re.findall(r"--label-delay (\d+)", refusal(*command))
    assert delay == "100"
    assert "--label-delay 100" in refusal(*command, "--label-delay", 30)
    run(*command, "--label-delay", delay, "--fail-if-miscalibrated")
    run(*command, "--label-delay", 0, "--fail-if-miscalibrated", status=1)


@pytest.mark.parametrize(
    ("event_delay", "other_delay"), [(0, 400), (0, 100 * UNIFORM), (100, 0), (30 * UNIFORM, 100)]
)
def test_any_arrival_by_outcome_is_refused(event_delay, other_delay):
    y = outcomes(RISK)
    y = where_known(np.where(y == 1, event_delay, other_delay) <= 364 - DAY, y)
    with pytest.raises(calmix.CalmixError, match="label_delay="):
        calmix.monitor(y, RISK, time=DAY)
    delay = np.max(np.maximum(event_delay, other_delay))
    assert calmix.monitor(y, RISK, time=DATES, label_delay=delay, period="year").alarm is None


def test_small_targets_that_are_labelled_first_are_refused():
    target = NOISE + np.random.default_rng(3).normal(size=ROWS)
    y = where_known((target < 0) | (DAY < 300), target)
    with pytest.raises(calmix.CalmixError, match="label_delay=65"):
        calmix.monitor(y, mean=NOISE, std=np.ones(ROWS), time=DAY)


@pytest.mark.parametrize(
    "is_known",
    [
        DAY < 340,
        UNIFORM < 0.4,
        100 * UNIFORM <= 364 - DAY,
        (RISK > 0.3) & (60 * UNIFORM < 364 - DAY),
    ],
)
def test_other_missing_labels_hide_no_real_error(is_known):
    y = outcomes(np.where(DAY > 280, expit(1.3 * NOISE), RISK))
    assert calmix.monitor(where_known(is_known, y), RISK, time=DATES, period="year").alarm


def test_a_delay_is_in_days_or_in_the_unit_of_the_times():
    y = outcomes(RISK)[:3000]
    for time, delay in ((DATES, 10), (DAY, 10), (DAY / 4, 2.5)):
        summary = calmix.monitor(y, RISK[:3000], time=time[:3000], label_delay=delay).to_dict()
        assert (summary["labelled"], summary["too_new"]) == (2000, 1000)
    assert not np.isnan(y).any()
    too_long = calmix.monitor(y, RISK[:3000], time=DAY[:3000], label_delay=30)
    assert "older than the label delay" in too_long.verdict["headline"]


@pytest.mark.parametrize("delay", [-1, np.nan, np.inf, "a year", True])
def test_an_unusable_delay_is_refused(delay):
    with pytest.raises(calmix.CalmixError, match="must be a number of at least 0"):
        calmix.monitor([0, 1], [0.2, 0.8], time=[1, 2], label_delay=delay)
