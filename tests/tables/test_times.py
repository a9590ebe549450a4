"""The time column of `monitor` and `train`, however it is written, and the status of a crash."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import flowers, prepare, refusal, run, run_json

import calmix
from calmix import CalmixError

DAYS = pd.date_range("2024-11-01", periods=120)
MONTHS = pd.date_range("2019-07-01", periods=12, freq="MS").repeat(10)
QUARTERS = pd.date_range("2023-01-01", periods=6, freq="QS").repeat(20)
WEEKS = pd.date_range("2024-11-04", periods=12, freq="7D").repeat(10)
LABELS = np.arange(120) % 2
RISKS = np.linspace(0.2, 0.8, 120)


def periods(time, **options):
    """Return the periods of a log without labels, which is quick to monitor."""
    return calmix.monitor(np.full(120, np.nan), RISKS, time=time, **options).periods


def log(time):
    return pd.DataFrame({"at": time, "label": LABELS, "p_1": RISKS})


@pytest.mark.parametrize(
    ("dates", "spelling"),
    [
        (DAYS, "%Y-%m-%d 00:00:00,123"),
        (DAYS, "%d%b%Y"),
        (DAYS, "%d%b%y:10:30:00"),
        (DAYS, "%Y%m%dT103000Z"),
        (DAYS, "%a, %d %b %Y 10:30:00 GMT"),
        (DAYS, "%d/%b/%Y:10:30:00 +0100"),
        (DAYS, "%G-W%V-%u"),
        (WEEKS, "%G-W%V"),
        (WEEKS, "%GW%V"),
        (MONTHS, "%m/%Y"),
        (MONTHS, "%YM%m"),
        (MONTHS, "%b%Y"),
    ],
)
def test_spellings_of_a_time(dates, spelling):
    assert periods(dates.strftime(spelling).str.upper()) == periods(dates)


def test_quarters_and_the_periods_of_pandas():
    assert periods(QUARTERS.to_period("Q")) == periods(QUARTERS)
    assert periods(QUARTERS.to_period("Q").strftime("Q%q %Y")) == periods(QUARTERS)
    assert periods(WEEKS.to_period("W")) == periods(WEEKS)


def test_a_comma_may_start_the_fraction_of_a_second():
    with pytest.raises(CalmixError, match=r"same time, '2025-01-01T00:00:01\.250000'"):
        periods(["2025-01-01 00:00:01,250"] * 120)


@pytest.mark.parametrize(
    ("dates", "spelling"),
    [
        (DAYS, "%Y%m%d"),
        (DAYS, "%Y%m%d07"),
        (DAYS, "%Y%m%d235959"),
        (DAYS, "%d%m%Y"),
        (DAYS, "%m%d%Y"),
        (DAYS, "%d%m%Y1030"),
        (MONTHS, "%m.%Y"),
        (MONTHS, "%m%Y"),
    ],
)
def test_digits_with_a_full_year_are_dates(dates, spelling):
    texts = dates.strftime(spelling)
    # As numbers, they lose their leading and trailing zeros.
    assert periods(texts) == periods(texts.astype(float)) == periods(dates)


@pytest.mark.parametrize(
    ("dates", "spelling", "order"),
    [
        (DAYS, "%m%d%y", "mdy"),
        (DAYS, "%d%m%y", "dmy"),
        (DAYS, "%y%m%d", "ymd"),
        (DAYS, "%d%m%y1030", "dmy"),
        (MONTHS, "%d%m%Y", "dmy"),
        (MONTHS, "%d%m%y", "dmy"),
        (MONTHS, "%m%y", "dmy"),
        (MONTHS, "%d/%m/%Y", "dmy"),
    ],
)
def test_unclear_digits_need_an_order(dates, spelling, order):
    texts = dates.strftime(spelling)
    with pytest.raises(CalmixError, match=f"date_order='{order}'"):
        periods(texts)
    assert periods(texts, date_order=order) == periods(dates)


@pytest.mark.parametrize(
    "spelling", ["{0.day}{0.month}{0.year}", "{0.year}.{0.month}", "{0:%V.%G}"]
)
def test_digits_that_cannot_be_ordered_are_refused(spelling):
    with pytest.raises(CalmixError, match="cannot be put in order"):
        periods([spelling.format(day) for day in DAYS])


def test_an_order_that_the_digits_contradict_is_refused():
    with pytest.raises(CalmixError, match="date_order='dmy' for ddmmyyyy"):
        periods(DAYS.strftime("%d%m%Y"), date_order="mdy")


def test_months_as_digits_are_dates_if_a_period_is_asked_for():
    months = MONTHS.strftime("%Y%m").astype(int)
    assert periods(months)[0]["start"] == 201907
    assert periods(months, period="quarter") == periods(MONTHS, period="quarter")


@pytest.mark.parametrize(
    ("first", "step"),
    [
        (0, 1),
        (101, 9),
        (1.01, 0.01),
        (10_000, 100),
        (20_100, 3),  # days since 1970
        (41_000, 7),  # a spreadsheet's days
        (202_501, 0.1),
        (10_011_950, 1),
        (1_710_201_600, 3600),
    ],
)
def test_counters_stay_numbers(first, step):
    assert periods(first + step * np.arange(120))[0]["start"] == first


def test_all_parts_of_a_file_and_an_npz_file_are_read_in_one_order(tmp_path, monkeypatch):
    monkeypatch.setattr("calmix._io.tables.read._MAX_BLOCK_ROWS", 10)
    monkeypatch.setattr("calmix._io.predictions.log._BLOCKS_PER_PART", 1)
    digits = DAYS.strftime("%d%m%Y").to_numpy(str)  # The first part alone is ambiguous.
    log(digits).to_csv(tmp_path / "log.csv", index=False)
    short = DAYS.strftime("%m%d%y").astype(int)
    np.savez(tmp_path / "log.npz", at=short, label=LABELS, probs=RISKS)
    for name, *flags in (["log.csv"], ["log.npz", "--date-order", "mdy"]):
        summary = run_json("monitor", tmp_path / name, "--time", "at", "--period", "month", *flags)
        assert [period["rows"] for period in summary["periods"]] == [30, 31, 31, 28]
    digits[100] = "31129999"
    log(digits).to_csv(tmp_path / "log.csv", index=False)
    assert "'31129999' in line 102" in refusal("monitor", tmp_path / "log.csv", "--time", "at")


def test_training_tests_on_the_latest_rows():
    def tested_rows(times, **options):
        table = flowers(120) | {"at": list(times)}
        return sorted(prepare(table, "price", time="at", **options).split.test)

    latest = list(range(96, 120))
    assert tested_rows(DAYS.strftime("%d%m%Y")) == latest
    assert tested_rows(DAYS.strftime("%m%d%y"), date_order="mdy") == latest
    with pytest.raises(CalmixError, match="date_order='mdy'"):
        tested_rows(DAYS.strftime("%m%d%y"))
    with pytest.raises(CalmixError, match="9999-12-31 in row 119"):
        tested_rows([*DAYS[1:].astype(str), "9999-12-31"])


def test_an_unknown_spelling_is_not_called_a_number():
    with pytest.raises(CalmixError, match=r"'week 1' in row 0 .* cannot be read as a time"):
        periods(["week 1", "week 2"] * 60)


@pytest.mark.parametrize("placeholder", ["9999-12-31", "0001-01-01", "1900-01-01", "1970-01-01"])
def test_a_placeholder_date_is_refused(tmp_path, placeholder):
    times = list(DAYS.astype(str))
    times[7] = placeholder
    log(times).to_csv(tmp_path / "log.csv", index=False)
    message = refusal("monitor", tmp_path / "log.csv", "--time", "at", "--out", tmp_path / "out")
    assert f"{placeholder} in line 9" in message


def test_two_nearby_placeholders_do_not_hide_each_other():
    times = list(DAYS.astype(str))
    times[7:9] = ["1899-12-30", "1900-01-01"]
    with pytest.raises(CalmixError, match=r"1899-12-30 in row 7 .* placeholder"):
        periods(times)


def test_a_series_may_really_start_on_such_a_date():
    years = pd.date_range("1900-01-01", periods=120, freq="YS")
    assert periods(years)[0]["start"] == "1900-01-01"


def test_a_placeholder_in_the_timestamps_of_spark(tmp_path):
    times = list(DAYS.to_pydatetime())
    times[7] = datetime(9999, 12, 31)
    table = pa.table({"at": times, "label": LABELS, "p_1": RISKS})
    file = tmp_path / "part-0.parquet"
    parquet.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    for path in (file, tmp_path):
        assert "9999-12-31 in row 8" in refusal("monitor", path, "--time", "at")


@pytest.mark.parametrize("error", [RuntimeError, EOFError, MemoryError])
def test_a_crash_does_not_exit_as_an_alarm_does(tmp_path, monkeypatch, error):
    def crash(*_):
        raise error

    monkeypatch.setattr("calmix._api.monitor.monitor_log", crash)
    log(DAYS).to_csv(tmp_path / "log.csv", index=False)
    assert error.__name__ in run("monitor", tmp_path / "log.csv", "--time", "at", status=3).stderr
