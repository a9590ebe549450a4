"""Watching a log: false alarms over its whole life, delays, and alarms that stay where they are."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scenarios import exact_events, labels, risks, shifted
from scipy.special import expit, logit
from support import refusal, run, run_json, softmax, write_csv

import calmix
from calmix._audit.monitor.result import Outcome
from calmix._audit.monitor.sequential import run_sequential_test
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Gaussians, Probabilities
from calmix._io.predictions import log as reader
from calmix._io.tables import read
from calmix.report._monitor import monitor_document

ROWS = 6000
DAYS = np.datetime64("2025-01-01") + np.arange(ROWS) // 20
LATE = np.arange(ROWS) >= 4000  # from 2025-07-20


def events(rng, factor):
    risk = risks(rng, len(factor), 0.25)
    return {"y": (rng.random(len(risk)) < shifted(risk, factor)).astype(float), "probs": risk}


def stale(seed=0, factor=2.5):
    return events(np.random.default_rng(seed), np.where(LATE, factor, 1))


def frame(given):
    return pd.DataFrame({"day": DAYS, "label": pd.array(given["y"], "Int8"), "p_1": given["probs"]})


def alarm_row(rows, **tolerances):
    """Run the detector alone, because hundreds of whole reports would be slow."""
    tolerances = Tolerances(**tolerances or {"factor": 1.25})
    trigger = run_sequential_test(rows, np.arange(len(rows)) // 10, tolerances).trigger
    return trigger.rows.stop if trigger else np.inf


def test_false_alarms_are_rare_even_at_the_edge_of_the_tolerances():
    rng = np.random.default_rng(0)
    edges = (np.full(10_000, 1.25), np.repeat([0.8, 1.25], 5000))
    alarms = [
        alarm_row(Probabilities.of(*events(rng, edge).values()))
        for edge in edges
        for _ in range(100)
    ]
    assert np.isfinite(alarms).mean() <= 0.05
    skewed = (0.2 + (rng.exponential(size=10_000) - 1) for _ in range(100))
    ends = {
        "mean": np.zeros(10_000),
        "std": np.ones(10_000),
        "low": np.full(10_000, -9),
        "level": 0.9,
    }
    held = (
        Gaussians(y=y, high=np.where(rng.random(10_000) < 0.85, 99, -8), **ends) for y in skewed
    )
    assert np.isfinite([alarm_row(rows, gap=0.05, bias=0.2) for rows in held]).mean() <= 0.05


@pytest.mark.parametrize(("factor", "most"), [(1.5, 3930), (2, 670), (0.5, 1046)])
def test_a_change_is_found_soon(factor, most):
    rng = np.random.default_rng(0)
    change = np.where(np.arange(26_000 + 2 * most) < 26_000, 1, factor)
    assert (
        0
        < np.median([alarm_row(Probabilities.of(*events(rng, change).values())) for _ in range(25)])
        - 26_000
        < most
    )


def faults():
    rng = np.random.default_rng(0)
    risk = risks(rng, ROWS, 0.25)
    logits = rng.normal(0, 2, (ROWS, 4))
    noise = rng.normal(size=ROWS)
    y = labels(rng, logits)
    sharp = logits * (1 + LATE[:, None])
    normal = {"mean": np.zeros(ROWS), "std": np.ones(ROWS)}
    flat = rng.random(ROWS) < np.where(LATE, expit(0.2 * logit(risk) - 0.9), risk)
    top = {"y": y, "prediction": sharp.argmax(axis=1), "confidence": softmax(sharp).max(axis=1)}
    yield stale(), "class_rate", "underestimates the risk of outcome 1"
    yield stale(factor=0.3), "class_rate", "overestimates the risk of outcome 1"
    yield {"y": flat, "probs": risk}, "class_curve", "too extreme"
    yield {"y": y, "logits": sharp}, "confidence", "is overconfident"
    yield top, "confidence", "is overconfident"
    yield (
        {"y": y, "logits": logits + np.outer(LATE, [0, 0, 1.2, 0])},
        "class_rate",
        "overestimates the risk of outcome 2",
    )
    yield normal | {"y": noise + 0.6 * LATE}, "bias", "too low"
    yield normal | {"y": noise - 5 * LATE}, "bias", "too high"
    yield normal | {"y": noise * (1 + LATE)}, "coverage", "too narrow"
    yield (
        {
            "y": noise / (1 + LATE),
            "low": normal["mean"] - 1.645,
            "high": normal["mean"] + 1.645,
            "level": 0.9,
        },
        "coverage",
        "too wide",
    )


@pytest.mark.filterwarnings("ignore:The intervals come with no std")
@pytest.mark.parametrize(("given", "kind", "words"), list(faults()))
def test_it_says_since_when_and_which_way(given, kind, words):
    result = calmix.monitor(**given, time=DAYS)
    assert result.alarm["kind"] == kind
    assert words in result.alarm["text"]
    assert words in result.verdict["headline"]
    assert "2025-07-08" < result.alarm["since"] < "2025-08-01"
    assert result.alarm["time"] >= max(result.alarm["since"], "2025-07-20")
    early = {key: one[:4000] if np.ndim(one) else one for key, one in given.items()}
    assert calmix.monitor(**early, time=DAYS[:4000]).alarm is None


def test_appending_or_shuffling_rows_leaves_the_alarm_as_it_is():
    y, risk = stale().values()
    alarm = calmix.monitor(y, risk, time=DAYS).alarm
    last = np.searchsorted(DAYS, np.datetime64(alarm["time"]), "right")
    order = np.random.default_rng(0).permutation(ROWS)
    for rows in (slice(last), slice(last + 7), slice(5500), order):
        assert calmix.monitor(y[rows], risk[rows], time=DAYS[rows], period="week").alarm == alarm
    assert calmix.monitor(y[: last - 20], risk[: last - 20], time=DAYS[: last - 20]).alarm is None


def test_unlabelled_rows_among_the_others_leave_the_alarm_as_it_is(monkeypatch):
    monkeypatch.setattr("calmix._data.log._MOVED_ROWS", 500)
    y, risk = stale().values()
    known = np.random.default_rng(0).random(ROWS) < 0.7
    alarm = calmix.monitor(np.where(known, y, np.nan), risk, time=DAYS).alarm
    assert alarm == calmix.monitor(y[known], risk[known], time=DAYS[known]).alarm is not None
    assert np.array_equal(risk, stale()["probs"])


def test_a_long_log_may_end_between_two_looks():
    """Beyond 50,000 rows the looks lie several rows apart, so one of these lengths does."""
    log = events(np.random.default_rng(0), np.full(60_002, 2.0)) | {"time": np.arange(60_002)}
    for rows in (60_001, 60_002):
        assert calmix.monitor(**{name: values[:rows] for name, values in log.items()}).alarm


def test_tolerances_move_the_bar():
    assert calmix.monitor(**stale(), time=DAYS, tolerances={"factor": 3}).alarm is None
    slight = events(np.random.default_rng(0), np.full(30_000, 1.2)) | {"time": np.arange(30_000)}
    assert calmix.monitor(**slight).alarm is None
    assert calmix.monitor(**slight, tolerances={"gap": 0.01}).alarm["since"] < 3000


def exact_log(factors, rows_each):
    """Return a log in which each time's true odds are exactly some factor times the predicted."""
    risk = risks(np.random.default_rng(0), rows_each, 0.25)
    return {
        "y": np.concatenate([exact_events(shifted(risk, factor)) for factor in factors]),
        "probs": np.tile(risk, len(factors)),
        "time": np.arange(len(factors)).repeat(rows_each),
    }


def test_no_alarm_is_no_comfort_without_proof():
    many = exact_log([1] * 16, 5000)
    waiting = many | {"y": np.where(many["time"] < 12, many["y"], np.nan)}
    for log, outcome, status, words in (
        (many, Outcome.CALIBRATED, "calibrated", "within the tolerances"),
        (exact_log([1] * 12, 500), Outcome.TOO_FEW_ROWS, "inconclusive", "too few"),
        (
            exact_log([1, 1.3, 1.3], 2000),
            Outcome.SUSPECTED_ERROR,
            "inconclusive",
            "suggests a problem",
        ),
        (waiting, Outcome.PROBLEM, "inconclusive", "labels are stale"),
    ):
        result = calmix.monitor(**log)
        assert monitor_document(result).result.outcome is outcome
        assert (result.alarm, result.verdict["status"]) == (None, status)
        assert words in result.verdict["headline"]


@pytest.mark.parametrize("gap", [np.nan, None, "masked"])
def test_rows_without_a_label_are_counted_and_show_only_drift(gap):
    y, risk = stale().values()
    y = (
        np.ma.masked_array(y, LATE)
        if gap == "masked"
        else [gap if late else int(one) for one, late in zip(y, LATE, strict=True)]
    )
    summary = calmix.monitor(y, np.where(LATE, shifted(risk, 4), risk), time=DAYS).to_dict()
    assert (summary["rows"], summary["labelled"], summary["alarm"]) == (ROWS, 4000, None)
    assert [one["labelled"] for one in summary["periods"][5:8]] == [600, 380, 0]
    assert [one["moved"] for one in summary["periods"]] == [False] * 6 + [True] * 4
    assert summary["periods"][-1]["observed_expected"] is None
    [drift] = summary["drift"]
    assert (drift["column"], drift["kind"]) == ("p_1", "shifted")
    assert drift["text"] in summary["verdict"]["text"]
    assert "shifted up" in drift["text"]
    assert summary["verdict"]["status"] == "inconclusive"


@pytest.mark.parametrize("labelled", [0, 1, 3])
def test_a_log_with_hardly_a_label_has_a_page(labelled):
    y = np.where(np.arange(40) < labelled, 1, np.nan)
    for given in ({"probs": np.full(40, 0.3)}, {"mean": np.zeros(40), "std": np.ones(40)}):
        result = calmix.monitor(y, **given, time=np.arange(40) // 10)
        assert result.verdict["status"] == "inconclusive"
        assert "Mean predict" in result.to_html()


def test_periods_follow_the_calendar_and_have_an_audits_figures():
    y, risk = stale().values()
    starts = {
        "auto": "2025-02-01",
        "day": "2025-01-02",
        "week": "2025-01-06",
        "quarter": "2025-04-01",
    }
    for period, second in starts.items():
        assert (
            calmix.monitor(y[:2000], risk[:2000], time=DAYS[::3], period=period).periods[1]["start"]
            == second
        )
    january = calmix.monitor(y, risk, time=DAYS).periods[0]
    audit = calmix.audit(y[:620], risk[:620]).to_dict()["risk"]
    for key in ("events", "expected", "observed_expected", "auroc", "calibration_slope"):
        assert january[key] == pytest.approx(audit[key], rel=1e-5)


def test_times_may_be_written_in_any_usual_way():
    given = stale()
    stamps = pd.Series(DAYS).astype("datetime64[ns]")
    wanted = calmix.monitor(**given, time=DAYS, period="month").to_dict()
    zoned = stamps.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    seconds = stamps.astype("int64") // 10**9
    for time in (
        stamps,
        zoned,
        zoned.astype(str),
        list(stamps.dt.date),
        stamps.dt.to_period("D"),
        stamps.dt.strftime("%d/%m/%Y"),
        seconds,
        1000 * seconds,
    ):
        assert calmix.monitor(**given, time=time, period="month").to_dict() == wanted
    years = calmix.monitor(**given, time=2020 + np.arange(ROWS) // 2000, period="year")
    assert ([one["start"] for one in years.periods], years.alarm["time"]) == (
        [2020, 2021, 2022],
        2022,
    )


def test_a_long_file_or_a_folder_gives_what_the_arrays_do(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "_MAX_BLOCK_ROWS", 250)
    monkeypatch.setattr(reader, "_BLOCKS_PER_PART", 2)
    given = stale()
    given["y"][5000:] = np.nan
    wanted = calmix.monitor(**given, time=DAYS).to_dict()
    log = frame(given)
    log.assign(month=log.day.dt.month).to_parquet(tmp_path / "log", partition_cols=["month"])
    log.to_csv(tmp_path / "log.csv", index=False)
    words = log.assign(label=log.label.map({0: "paid", 1: "default"})).rename(
        columns={"p_1": "p_default"}
    )
    words[::-1].to_csv(tmp_path / "newest_first.csv", index=False)
    np.savez(
        tmp_path / "log.npz", day=DAYS[:5000], label=given["y"][:5000], probs=given["probs"][:5000]
    )
    for name in ("log", "log.csv", "newest_first.csv", "log.npz"):
        summary = run_json("monitor", tmp_path / name, "--time", "day", "--period", "month")
        assert summary["alarm"]["text"].replace("'default'", "outcome 1") == wanted["alarm"]["text"]
        assert summary["labelled"] == 5000
        assert summary["periods"][3]["observed_expected"] == pytest.approx(
            wanted["periods"][3]["observed_expected"]
        )
    assert "may hold only Parquet" in refusal(
        "monitor", tmp_path / "log", "--time", "day", "--out", tmp_path / "log/a"
    )


def test_it_makes_a_nightly_job(tmp_path):
    path = tmp_path / "<b>log.csv"
    flags = ("--time", "day", "--out", tmp_path / "out", "--fail-if-miscalibrated")
    frame(stale())[:4000].to_csv(path, index=False)
    assert run_json("monitor", path, *flags)["alarm"] is None
    frame(stale()).to_csv(path, index=False)
    assert (
        "Failed: there is an alarm. Since about 2025-07"
        in run("monitor", path, *flags, status=1).stderr
    )
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("<svg") == 5
    assert "<b>" not in page
    assert str(tmp_path) not in page


def test_a_real_model_that_drifts_by_a_point_raises_no_alarm(data):
    summary = run_json("monitor", data / "predictions/employment.parquet", "--time", "year")
    assert (summary["alarm"], [one["start"] for one in summary["periods"]]) == (
        None,
        [2015, 2016, 2017, 2018],
    )


@pytest.mark.parametrize(
    ("times", "flags", "message"),
    [
        (["2025-01-01"] * 20, (), "Every row has the same time, '2025-01-01'"),
        (["2025-01-01"] * 19 + ["soon"], (), "has 'soon' in line 21"),
        (["2025-01-01"] * 19 + [""], (), "'at' is empty in line 21"),
        (["spring", "summer"] * 10, (), "--time takes numbers, or dates"),
        (["01/02/2025", "03/04/2025"] * 10, (), "--date-order"),
        (range(20), ("--period", "month"), "needs dates"),
        (range(20), ("--period", "hour"), "quarter"),
        (range(20), ("--time", "when"), "no time column 'when'"),
    ],
)
def test_unusable_times_are_refused(tmp_path, times, flags, message):
    path = write_csv(
        tmp_path / "log.csv", {"at": times, "label": [0, 1] * 10, "p_1": np.linspace(0.2, 0.6, 20)}
    )
    assert message in refusal("monitor", path, "--time", "at", *flags)


def test_an_audit_of_arrays_does_not_pay_for_the_logs_reader():
    code = (
        "import sys, calmix.cli._summary; calmix.audit([0, 1] * 9, [0.3, 0.6] * 9); "
        "print('pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_two_classes_without_an_event_show_their_mean_confidence():
    report = calmix.monitor(None, np.tile([0.9, 0.1], (200, 1)), time=np.arange(200) // 50)
    assert report.to_dict()["periods"][0]["mean_score"] == pytest.approx(0.9)
