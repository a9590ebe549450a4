"""Measure the monitor's false alarms and delays, and its cost on ten million rows.

Each simulated log draws its risks from a real credit model, and its outcomes from those risks with
the odds multiplied by a factor. The baseline is a z-test of the number of events, repeated each
month or each week. Further tables cover weights, clusters and groups, late labels, and the problems
that the headline reports. monitor_logs.py simulates their logs.

    python monitor.py --data DIR [--tables designs labels]
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import monitor_logs
import numpy as np
import pandas as pd
import pyarrow as pa
from common import make_parser, print_table, run_calmix, simulate_overconfident_model
from pyarrow import csv, dataset
from scipy.special import expit, logit

import calmix

LOGS = 200  # simulated for each row of the first table
LOG_ROWS = 52_000  # a year of 1,000 predictions a week
CRITICAL_Z = 1.96  # a two-sided test at 5%
# The factor on the odds, and the row from which it applies.
CHANGES = {
    "1": (1, 0),
    "1.1": (1.1, 0),
    "1.25": (1.25, 0),
    "0.8": (0.8, 0),
    "1.5, from the middle": (1.5, LOG_ROWS // 2),
    "2, from the middle": (2, LOG_ROWS // 2),
    "0.5, from the middle": (0.5, LOG_ROWS // 2),
}

FALSE_ALARM_LOGS = 100  # simulated for each rate of false alarms in the further tables
OTHER_LOGS = 20  # for each of their delays and rates of detection
EDGES = (1.25, 0.8)  # the factors on the odds that are only just tolerated
DESIGN_ARGUMENTS = ("sample_weight", "clusters", "groups")
# Later rows can change an alarm with weights or clusters, so these logs are checked as they grow.
RECHECKED_DESIGNS = ("Non-events kept 1 in 100", "700 customers, weekly, correlation 1")
CHECK_DAYS = (7, 14, 30, 60, 120, 240, 365)

LARGE_LOG_ROWS = 10_000_000
LARGE_LOG_CUSTOMERS = 2_000_000
LARGE_LOG_GROUPS = 20
DESIGN_FLAGS = ("--weight", "w", "--cluster", "customer", "--group", "region")
UNLABELLED_FRACTION = 0.05  # of the rows in the large logs of classifiers
ROWS_PER_PARQUET_FILE = 2**20
SECONDS_PER_YEAR = 365 * 86_400


def first_monitor_alarm(y: np.ndarray, risk: np.ndarray) -> float:
    """Return the row at which the monitor raises its alarm, or infinity."""
    alarm = calmix.monitor(y, risk, time=np.arange(len(y))).alarm
    return alarm["time"] if alarm else np.inf


def first_z_test_alarm(y: np.ndarray, risk: np.ndarray, periods: int) -> float:
    """Return the last row of the first period whose number of events fails, or infinity."""
    for rows in np.array_split(np.arange(len(y)), periods):
        excess_events = (y[rows] - risk[rows]).sum()
        variance = risk[rows] @ (1 - risk[rows])
        if abs(excess_events / np.sqrt(variance)) > CRITICAL_Z:
            return rows[-1]
    return np.inf


def format_alarms(alarm_rows: np.ndarray, change_row: int) -> str:
    """Format how often there was an alarm or, for a change in mid-log, its median delay."""
    if change_row == 0:
        return f"{np.isfinite(alarm_rows).mean():.1%}"
    too_early = alarm_rows < change_row
    delays = alarm_rows[~too_early] - change_row + 1
    return f"{np.median(delays):,.0f} rows; {too_early.mean():.0%} too early"


def simulate_logs(risk_pool: np.ndarray, odds_factor: float, change_row: int) -> list[str]:
    """Return the results of the monitor, the monthly z-test and the weekly z-test."""
    rng = np.random.default_rng(0)
    logit_shift = np.where(np.arange(LOG_ROWS) >= change_row, np.log(odds_factor), 0)
    alarm_rows = []
    for _ in range(LOGS):
        risk = rng.choice(risk_pool, LOG_ROWS)
        y = rng.random(LOG_ROWS) < expit(logit(risk) + logit_shift)
        monthly = first_z_test_alarm(y, risk, periods=12)
        weekly = first_z_test_alarm(y, risk, periods=52)
        alarm_rows.append([first_monitor_alarm(y, risk), monthly, weekly])
    return [format_alarms(column, change_row) for column in np.transpose(alarm_rows)]


def print_changes(risk_pool: np.ndarray) -> None:
    """Compare the monitor with repeated z-tests, on independent rows."""
    header = ["True odds ÷ stated", "Monitor", "z-test each month", "z-test each week"]
    lines = ([name, *simulate_logs(risk_pool, *change)] for name, change in CHANGES.items())
    print_table(header, lines)


def draw_logs(
    scenario: Callable[[monitor_logs.Simulation], monitor_logs.Log],
    risk_pool: np.ndarray,
    count: int,
    odds_factors: tuple[float | np.ndarray, ...] = (1.0,),
) -> Iterator[monitor_logs.Log]:
    """Yield a scenario's logs, which take the factors on the odds in turn."""
    rng = np.random.default_rng(0)
    for index in range(count):
        odds_factor = odds_factors[index % len(odds_factors)]
        yield scenario(monitor_logs.Simulation(rng, risk_pool, odds_factor))


def summarize(log: monitor_logs.Log) -> dict | None:
    """Return the monitor's JSON, or None if it asks for a label delay."""
    try:
        return calmix.monitor(**log, period="year").to_dict()  # One period is quickest.
    except calmix.CalmixError as error:
        if "label_delay" not in str(error):
            raise
        return None


def has_alarm(summary: dict | None) -> bool:
    return summary is not None and summary["alarm"] is not None


def percent(flags: Iterator[bool] | list[bool]) -> str:
    return f"{np.mean(list(flags)):.0%}"


def days_until_alarm(log: monitor_logs.Log) -> float:
    """Return the days from the middle of the log until the alarm, or infinity."""
    alarm = summarize(log)["alarm"]
    if alarm is None:
        return np.inf
    days = (np.datetime64(alarm["time"]) - monitor_logs.FIRST_DATE).astype(int)
    return days - monitor_logs.MIDDLE_DAY + 1


def measure_design(name: str, risk_pool: np.ndarray) -> list[str]:
    """Return a design's false alarms, with and without its options, and its median delay."""
    draw = partial(draw_logs, monitor_logs.DESIGNS[name], risk_pool)
    ignoring = (
        {key: value for key, value in log.items() if key not in DESIGN_ARGUMENTS}
        for log in draw(OTHER_LOGS, EDGES)
    )
    doubled = np.where(monitor_logs.IS_SECOND_HALF, 2, 1)
    delay = np.median([days_until_alarm(log) for log in draw(OTHER_LOGS, (doubled,))])
    return [
        name,
        percent(has_alarm(summarize(log)) for log in draw(FALSE_ALARM_LOGS, EDGES)),
        percent(has_alarm(summarize(log)) for log in ignoring),
        f"{delay:.0f}" if np.isfinite(delay) else "none",
    ]


def has_alarm_at_any_check(log: monitor_logs.Log) -> bool:
    ends = monitor_logs.FIRST_DATE + np.array(CHECK_DAYS)
    return any(has_alarm(summarize(monitor_logs.select(log, log["time"] < end))) for end in ends)


def print_designs(risk_pool: np.ndarray) -> None:
    """Measure the false alarms and the delays with weights, clusters and groups."""
    header = ["Log", "False alarms", "Without the options", "Days to detect doubled odds"]
    print_table(header, (measure_design(name, risk_pool) for name in monitor_logs.DESIGNS))
    lines = []
    for name in RECHECKED_DESIGNS:
        logs = draw_logs(monitor_logs.DESIGNS[name], risk_pool, FALSE_ALARM_LOGS, EDGES)
        lines.append([name, percent(map(has_alarm_at_any_check, logs))])
    print_table(["Log", f"A false alarm at any of {len(CHECK_DAYS)} checks"], lines)


def measure_late_labels(name: str, risk_pool: np.ndarray) -> list[str]:
    """Return what happens without a label delay, and the false alarms with the right one."""
    events, non_events = monitor_logs.BY_OUTCOME[name]
    scenario = partial(monitor_logs.late_by_outcome, events=events, non_events=non_events)
    logs = list(draw_logs(scenario, risk_pool, FALSE_ALARM_LOGS))
    without_delay = [summarize(log) for log in logs]
    with_delay = [summarize(log | {"label_delay": max(*events, *non_events)}) for log in logs]
    return [
        name,
        percent(summary is None for summary in without_delay),
        percent(map(has_alarm, without_delay)),
        percent(summary is None or has_alarm(summary) for summary in with_delay),
    ]


def measure_refusals(name: str, risk_pool: np.ndarray) -> list[str]:
    """Return how often a log is wrongly refused, if the model is tolerable and if it is not."""
    draw = partial(draw_logs, monitor_logs.NOT_BY_OUTCOME[name], risk_pool, FALSE_ALARM_LOGS)
    doubled = np.where(monitor_logs.AGE < 90, 2, 1)
    refusals = [
        percent(summarize(log) is None for log in draw(factors)) for factors in (EDGES, (doubled,))
    ]
    return [name, *refusals]


def print_labels(risk_pool: np.ndarray) -> None:
    """Measure the check of how labels arrive."""
    header = ["Labels by outcome", "Refused", "False alarm", "Either, with the delay"]
    print_table(header, (measure_late_labels(name, risk_pool) for name in monitor_logs.BY_OUTCOME))
    header = ["Other missing labels", "Refused: tolerable model", "Refused: odds doubled lately"]
    print_table(header, (measure_refusals(name, risk_pool) for name in monitor_logs.NOT_BY_OUTCOME))


def measure_healthy(name: str, risk_pool: np.ndarray) -> list[str]:
    """Return how often a healthy log has a problem or an alarm, and how often it passes."""
    logs = draw_logs(monitor_logs.HEALTHY[name], risk_pool, FALSE_ALARM_LOGS)
    summaries = [summarize(log) for log in logs]
    return [
        name,
        percent(summary is None or bool(summary["problems"]) for summary in summaries),
        percent(map(has_alarm, summaries)),
        percent(bool(each) and each["verdict"]["status"] == "calibrated" for each in summaries),
    ]


def measure_unhealthy(name: str, risk_pool: np.ndarray) -> list[str]:
    """Return how often a problem is reported as what it is."""
    scenario, kind = monitor_logs.UNHEALTHY[name]
    problems = (summarize(log)["problems"] for log in draw_logs(scenario, risk_pool, OTHER_LOGS))
    return [name, percent(any(each["kind"] == kind for each in found) for found in problems)]


def print_problems(risk_pool: np.ndarray) -> None:
    """Measure the problems that the headline reports, on healthy logs and on others."""
    header = ["Healthy log", "A problem or a refusal", "An alarm", "Calibrated"]
    print_table(header, (measure_healthy(name, risk_pool) for name in monitor_logs.HEALTHY))
    lines = (measure_unhealthy(name, risk_pool) for name in monitor_logs.UNHEALTHY)
    print_table(["Unhealthy log", "Reported"], lines)


def write_large_logs(risk_pool: np.ndarray, folder: Path) -> Iterator[tuple[str, Path]]:
    """Write each kind of log, a year of rows in random order, and yield its title and path."""
    rng = np.random.default_rng(0)
    risk = rng.choice(risk_pool, LARGE_LOG_ROWS)
    seconds = rng.integers(SECONDS_PER_YEAR, size=LARGE_LOG_ROWS)
    context = {"at": np.datetime64("2025-01-01T00:00:00") + seconds}
    occurred = rng.random(LARGE_LOG_ROWS) < risk
    unlabelled = rng.random(LARGE_LOG_ROWS) < UNLABELLED_FRACTION
    events = {"label": pa.array(occurred.astype(np.int8), mask=unlabelled), "p_1": risk}
    context |= {
        "w": rng.uniform(1, 5, LARGE_LOG_ROWS).round(2),
        "customer": rng.integers(LARGE_LOG_CUSTOMERS, size=LARGE_LOG_ROWS),
        "region": pa.array(rng.integers(LARGE_LOG_GROUPS, size=LARGE_LOG_ROWS)).cast(pa.string()),
    }
    csv.write_csv(pa.table(context | events), folder / "log.csv")
    yield "An event, CSV", folder / "log.csv"

    regression = {"label": rng.normal(risk), "mean": risk, "std": np.ones(LARGE_LOG_ROWS)}
    y, overconfident_logits = simulate_overconfident_model(LARGE_LOG_ROWS, 10)
    ten_classes = {"label": pa.array(y, mask=unlabelled)}
    ten_classes |= {f"logit_{k}": column / 2 for k, column in enumerate(overconfident_logits.T)}
    logs = {"An event": events, "A regression": regression, "Ten classes": ten_classes}
    for name, columns in logs.items():
        log = pa.table(context | columns)
        dataset.write_dataset(
            log, folder / name, format="parquet", max_rows_per_file=ROWS_PER_PARQUET_FILE
        )
        yield f"{name}, a folder of Parquet files", folder / name


def measure_cost(title: str, log: Path) -> list[str]:
    """Return the seconds and the megabytes, without and with the weights, clusters and groups."""
    command = ("monitor", log, "--time", "at", "--out", log.with_name("report"))
    cells = [title]
    for flags in (("--drop", "customer", "--drop", "w"), DESIGN_FLAGS):
        run = run_calmix(*command, *flags)
        cells += [f"{run.seconds:.0f}", f"{run.megabytes:,.0f}"]
    return cells


def print_costs(risk_pool: np.ndarray) -> None:
    """Measure the command on ten million rows."""
    header = ["Ten million rows", "Seconds", "MB", "With weights, clusters and groups", "MB"]
    with tempfile.TemporaryDirectory() as folder:
        logs = write_large_logs(risk_pool, Path(folder))
        print_table(header, (measure_cost(title, log) for title, log in logs))


TABLES = {
    "changes": print_changes,
    "designs": print_designs,
    "labels": print_labels,
    "problems": print_problems,
    "costs": print_costs,
}


def main() -> None:
    """Print the chosen tables."""
    parser = make_parser(__doc__, data=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    credit_model = pd.read_csv(options.data / "predictions/credit_default_logistic.csv")
    warnings.simplefilter("ignore", calmix.CalmixWarning)
    for name in options.tables:
        TABLES[name](credit_model["p_1"].to_numpy())


if __name__ == "__main__":
    main()
