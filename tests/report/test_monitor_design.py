"""Monitoring a log with sampling weights, clusters and groups."""

import numpy as np
import pandas as pd
import pytest
from scenarios import risks, shifted
from support import refusal, run, run_json

import calmix
from calmix._audit.monitor.groups import weights_by_appearance
from calmix._audit.monitor.sequential import run_sequential_test
from calmix._audit.tolerances import Tolerances
from calmix._data.predictions import Probabilities
from calmix._io.predictions import log as reader
from calmix._io.tables import read


def log(rows=6000, factor=1, seed=0):
    """Return 300 days of predictions, whose true odds are the predicted ones times a factor."""
    rng = np.random.default_rng(seed)
    risk = risks(rng, rows, 0.2)
    return pd.DataFrame(
        {
            "day": np.datetime64("2025-01-01") + np.arange(rows) * 300 // rows,
            "label": (rng.random(rows) < shifted(risk, factor)).astype(int),
            "p_1": risk,
        }
    )


def sampled(table, one_in=5, seed=1):
    """Keep every event, and some of the non-events."""
    weight = np.where(table["label"] == 1, 1, one_in)
    return table.assign(weight=weight)[np.random.default_rng(seed).random(len(table)) < 1 / weight]


def monitor(table, **options):
    return calmix.monitor(table["label"], table["p_1"], time=table["day"], **options)


def has_alarm(table, weight=None, cluster=None):
    """Run the sequential test alone, because many whole reports would be slow."""
    rows = Probabilities.of(table["label"], table["p_1"], weight, cluster)
    return run_sequential_test(rows, np.arange(len(rows)), Tolerances(factor=1.25)).trigger


@pytest.fixture
def saved(tmp_path):
    def save(table):
        table.to_csv(tmp_path / "log.csv", index=False)
        return "monitor", tmp_path / "log.csv", "--time", "day"

    return save


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr(read, "_MAX_BLOCK_ROWS", 500)
    monkeypatch.setattr(reader, "_BLOCKS_PER_PART", 2)


def test_sampled_non_events_need_their_weight(saved):
    command = saved(sampled(log()))
    message = run(*command, status=2).stderr
    assert "--weight weight" in message
    assert "--drop weight" in message
    assert run_json(*command, "--drop", "weight")["alarm"]
    summary = run_json(*command, "--weight", "weight")
    assert summary["alarm"] is None
    assert "'weight' as the sampling weight" in summary["description"]["Read"]


def test_a_weighted_period_has_an_audits_values():
    table = sampled(log())
    january = table[table["day"] < "2025-02-01"]
    audit = calmix.audit(january["label"], january["p_1"], sample_weight=january["weight"])
    period = monitor(table, sample_weight=table["weight"]).periods[0]
    for key in ("observed_expected", "auroc"):
        assert period[key] == pytest.approx(audit.to_dict()["risk"][key], rel=1e-4)


def test_weights_make_no_period_look_shifted():
    table = sampled(log(3000))
    periods = monitor(table, sample_weight=table["weight"], period="week").periods
    assert not any(period["moved"] for period in periods)


def test_a_sampled_period_counts_all_its_events(monkeypatch):
    table = sampled(log())
    [whole] = monitor(table, sample_weight=table["weight"], period="year").periods
    monkeypatch.setattr("calmix._audit.monitor.periods._MAX_DEPENDENT_ROWS", 1000)
    [sample] = monitor(table, sample_weight=table["weight"], period="year").periods
    assert sample["events"] == pytest.approx(whole["events"], rel=0.15)


@pytest.mark.parametrize("one_in", [5, 100])
def test_weights_that_depend_on_the_outcome_raise_no_false_alarms(one_in):
    tables = [sampled(log(4000, 1.25, seed), one_in, seed + 100) for seed in range(20)]
    assert sum(bool(has_alarm(table, table["weight"])) for table in tables) <= 1


def test_a_change_is_found_with_uneven_weights_of_any_scale():
    table = sampled(log(12_000, np.repeat([1, 2.5], 6000)))
    weight = table["weight"] * np.random.default_rng(0).lognormal(0, 0.7, len(table))
    alarm = monitor(table, sample_weight=weight).alarm
    assert "2025-05-15" < alarm["since"] < alarm["time"] < "2025-07-01"
    assert monitor(table, sample_weight=1e6 * weight).alarm == alarm


def test_a_regression_takes_weights_and_clusters():
    rng = np.random.default_rng(0)
    y = rng.normal(size=4000)
    weight = np.where(y > 0, 1, 4)
    kept = np.flatnonzero(rng.random(4000) < 1 / weight).repeat(3)
    given = {"mean": 1e-6 * rng.random(len(kept)), "std": np.ones(len(kept)), "time": kept}
    design = {"sample_weight": weight[kept], "clusters": kept}
    assert calmix.monitor(y[kept], **given, clusters=kept).alarm["kind"] == "bias"
    assert calmix.monitor(y[kept], **given, **design).alarm is None
    assert calmix.monitor(y[kept] + 0.7, **given, **design).alarm["kind"] == "bias"


def test_only_labelled_rows_need_a_weight(saved):
    table = sampled(log(2000)).astype({"label": "Int8", "weight": float})
    table.loc[table["day"] > "2025-10-15", ["label", "weight"]] = None
    assert run_json(*saved(table), "--weight", "weight")["alarm"] is None
    assert monitor(table.astype({"label": float}), sample_weight=table["weight"]).alarm is None
    table.loc[table.index[3], "weight"] = None
    assert "empty in line 5" in refusal(*saved(table), "--weight", "weight")
    table.loc[table.index[3], "weight"] = -1
    assert "cannot be negative" in refusal(*saved(table), "--weight", "weight")


def test_rows_of_no_weight_are_not_judged():
    table = log(3000, np.repeat([9, 1], 1500))
    summary = monitor(table, sample_weight=np.repeat([0, 1], 1500)).to_dict()
    assert (summary["alarm"], summary["labelled"]) == (None, 1500)


def snapshots(seed, factor=1):
    """Return 200 customers, who are scored 20 times each and have one outcome."""
    table = pd.concat([log(200, factor, seed).assign(customer_id=np.arange(200))] * 20)
    jitter = np.random.default_rng(seed).uniform(0.99, 1, 4000)
    return table.assign(day=np.arange(4000) // 200, p_1=table["p_1"] * jitter)


def test_clusters_spread_over_time_raise_no_false_alarms():
    tables = [snapshots(seed, 1.25) for seed in range(20)]
    assert sum(bool(has_alarm(table)) for table in tables) >= 5
    assert sum(bool(has_alarm(table, cluster=table["customer_id"])) for table in tables) <= 1


def test_one_busy_customer_raises_no_alarm_and_hides_none():
    table = log(12_000, np.repeat([1, 2.5], [9000, 3000])).assign(customer=np.arange(12_000))
    table.loc[2000:2300, ["label", "p_1", "customer"]] = [1, 0.2, -1]
    assert has_alarm(table).time < 2300
    assert has_alarm(table, cluster=table["customer"]).time > 9000


def test_a_repeated_id_is_refused_until_it_is_the_cluster(saved, short_parts):
    command = saved(snapshots(0, factor=6))
    assert "--cluster customer_id" in refusal(*command)
    summary = run_json(*command, "--cluster", "customer_id")
    assert (summary["rows"], summary["notes"]) == (4000, [])
    table = snapshots(0, factor=6)
    assert summary["alarm"] == monitor(table, clusters=table["customer_id"]).alarm is not None


def channels(rows=12_000):
    is_web = np.arange(rows) % 5 == 0
    return log(rows, np.where(is_web, 2, 0.82)).assign(channel=np.where(is_web, "web", "shop"))


def test_an_alarm_names_its_group(saved, tmp_path):
    command = saved(channels())
    summary = run_json(*command)
    assert summary["alarm"] is None
    assert "Groups by 'channel' were not checked" in summary["verdict"]["text"]
    assert "--group channel" in summary["verdict"]["advice"]

    summary = run_json(*command, "--group", "channel")
    assert (summary["alarm"]["column"], summary["alarm"]["group"]) == ("channel", "web")
    assert "'web' of 'channel', the model underestimates" in summary["verdict"]["headline"]
    assert {row["group"]: row["served_worse"] for row in summary["groups"]} == {
        "shop": False,
        "web": True,
    }
    assert "miscalibrated" in run(*command, "--group", "channel", "--out", tmp_path / "out").stdout
    assert "▲ alarm" in (tmp_path / "out/report.html").read_text()


def test_a_group_that_appears_later_leaves_an_alarm_as_it_is():
    table = channels()
    alarm = monitor(table, groups=table["channel"]).alarm
    later = table["channel"].mask(table.index > 11_000, "app")
    assert monitor(table, groups=later).alarm == alarm


def test_a_late_group_is_watched_too():
    is_new = (np.arange(6000) > 4000) & (np.arange(6000) % 8 == 0)
    result = monitor(log(6000, np.where(is_new, 5, 1)), groups=np.where(is_new, "new", "old"))
    assert result.alarm["group"] == "new"


def test_the_groups_never_use_up_the_false_alarm_rate():
    first_times = np.array([0, 0, 5, 3, 3, *range(6, 101)])
    weights = weights_by_appearance(first_times)
    assert 0.9 < weights.sum() < 1
    assert weights[0] == weights[1] > weights[3] == weights[4] > weights[2]
    assert np.array_equal(weights_by_appearance(first_times[:5]), weights[:5])


def test_row_order_and_format_change_nothing(saved, short_parts, tmp_path):
    table = sampled(channels())
    table = table.assign(customer=table.index // 2, age=18 + table.index % 61)
    with pytest.warns(calmix.CalmixWarning, match="quintile"):
        wanted = monitor(
            table,
            sample_weight=table["weight"],
            clusters=table["customer"],
            groups=table[["channel", "age"]],
        ).to_dict()
    flags = ("--weight", "weight", "--cluster", "customer", "--group", "channel", "--group", "age")
    arrays = {name: np.array(values.tolist()) for name, values in table.drop(columns="day").items()}
    np.savez(tmp_path / "log.npz", day=table["day"].to_numpy(), **arrays)
    from_npz = run_json("monitor", tmp_path / "log.npz", "--time", "day", *flags)
    from_csv = run_json(*saved(table.sort_values(["label", "channel", "age"])), *flags)
    for summary in (from_npz, from_csv):
        assert summary["alarm"] == wanted["alarm"] is not None
        assert [(row["group"], row["rows"]) for row in summary["groups"]] == [
            (row["group"], row["rows"]) for row in wanted["groups"]
        ]


@pytest.mark.parametrize("scores", ["p_0,p_1", "p_paid,p_default", "p_default", "risk", "logit"])
@pytest.mark.parametrize("events_first", [True, False])
def test_a_log_sorted_by_its_label_keeps_its_event(scores, events_first, saved, short_parts):
    table = log(7000, 1.8)
    risk = table.pop("p_1")
    names = scores.split(",")
    table[names[-1]] = np.log(risk / (1 - risk)) if scores == "logit" else risk
    if len(names) == 2:
        table[names[0]] = 1 - risk
    ordered = table.sort_values("label", ascending=not events_first)
    if "default" in scores:
        ordered["label"] = ordered["label"].map({0: "paid", 1: "default"})
    summary = run_json(*saved(ordered))
    assert summary["positive"] == ("default" if "default" in scores else "1")
    assert "underestimates" in summary["alarm"]["text"]


def test_a_group_column_of_ids_is_refused(saved):
    table = log(300).assign(name=[f"n{row}" for row in range(300)])
    assert "over 100 different values" in refusal(*saved(table), "--group", "name")
    with pytest.raises(calmix.CalmixError, match="the limit is 100"):
        monitor(table, groups=table["name"])
