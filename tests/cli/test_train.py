import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import contents, flowers, read_csv, refusal, run, run_json, write_csv

import calmix
from calmix._utils import progress

KIND = ["--target", "kind", "--drop", "price"]
PRICE = ["--target", "price", "--drop", "kind"]
QUICK = ["--method", "sk", "--epochs", 5]


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "flowers.csv", flowers())


@pytest.mark.parametrize(
    ("columns", "task", "key"), [(KIND, "classification", "nll"), (PRICE, "regression", "crps")]
)
@pytest.mark.renders
def test_train_predict_audit(table, tmp_path, columns, task, key):
    out = tmp_path / "run"
    result = run_json("train", table, *columns, "--epochs", 8, "--group", "soil", "--out", out)
    assert set(contents(out)) == {
        "model.json",
        "weights.safetensors",
        "metrics.json",
        "predictions.csv",
        "report.html",
    }
    assert json.loads((out / "metrics.json").read_text()) == result
    assert (result["task"], result["rows"], len(result["groups"])) == (task, 40, 3)
    assert result["metrics"].keys() == result["uncalibrated"].keys()
    assert all(end["low"] <= end["value"] <= end["high"] for end in result["metrics"].values())
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Before calibration", "Learning curve"))

    audited = run_json("audit", out / "predictions.csv", "--group", "soil")
    assert audited["metrics"][key] == pytest.approx(result["metrics"][key])
    run("predict", out, table, "--out", tmp_path / "all.csv")
    everything = read_csv(tmp_path / "all.csv")
    tested = read_csv(out / "predictions.csv")
    rows = np.array(tested["line"], int) - 2
    column = "confidence" if task == "classification" else "std"
    assert np.array(everything[column], float)[rows] == pytest.approx(
        np.array(tested[column], float), rel=1e-12
    )
    assert run_json("audit", tmp_path / "all.csv")["rows"] == 200


@pytest.mark.usefixtures("prompt_progress")
def test_says_what_it_understood(table, tmp_path):
    result = run("train", table, *KIND, *QUICK, "--out", tmp_path / "run")
    assert all(
        text in result.stdout
        for text in ("classification of 'kind'", "'soil'", "ECE", "report.html")
    )
    assert "Training plain MLP, sk" in result.stderr
    assert all(text in result.stdout for text in ("Model:", "Calibrator:"))
    assert "Tried" not in result.stdout
    assert "Tried" in (tmp_path / "run/report.html").read_text()


def test_work_of_under_a_second_shows_no_progress(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.progress_bar(True) as update:
        for name, step in (("quick", 0.2), ("slow", 0.6)):
            for epoch in range(1, 5):
                update(name, epoch, 4)
                clock.now += step
    assert capsys.readouterr().err == "Training slow: epoch 3 of up to 4\n"


@pytest.mark.parametrize(("columns", "target"), [(KIND, "kind"), (PRICE, "price")])
def test_test_rows_change_nothing_in_the_model(table, tmp_path, columns, target):
    rows = flowers(60, seed=1)
    for name, changed in {
        "a": rows,
        "b": rows | {target: rows[target][::-1]},
        "c": flowers(30, seed=2),
    }.items():
        test = write_csv(tmp_path / f"{name}.csv", changed)
        run("train", table, *columns, "--epochs", 3, "--test", test, "--out", tmp_path / name)
    first, *others = (contents(tmp_path / name) for name in "abc")
    for other in others:
        assert other["model.json"] == first["model.json"]
        assert other["weights.safetensors"] == first["weights.safetensors"]
        assert other["metrics.json"] != first["metrics.json"]


def test_predicting_on_rows_unlike_the_training_ones(table, tmp_path):
    run("train", table, *KIND, *QUICK, "--out", tmp_path / "run")
    new = {
        "id": ["007", "=1+1"],
        "SOIL": ["chalk", ""],
        "width": ["", "1"],
        "length": ["5", ""],
        "kind": ["fern", ""],
    }
    options = ["--keep", "id", "--level", 0.9, "--error-rate", 0.01, "--out", tmp_path / "out.csv"]
    result = run("predict", tmp_path / "run", write_csv(tmp_path / "new.csv", new), *options)
    assert all(
        text in result.stderr
        for text in ("'chalk'", "'length' is missing", "'fern'", "No row can be answered")
    )
    written = read_csv(tmp_path / "out.csv")
    assert (written["id"], written["label"], written["abstain"]) == (
        ["007", "'=1+1"],
        ["fern", ""],
        ["true"] * 2,
    )
    assert written["prediction"][0] in json.loads(written["set"][0])


@pytest.mark.parametrize("flag", ["--split-by", "--time"])
def test_tied_rows_are_tested_together(tmp_path, flag):
    days = np.random.default_rng(0).integers(25, size=200)
    table = write_csv(
        tmp_path / "t.csv", flowers() | {"day": [f"{day + 1}.03.2024" for day in days]}
    )
    result = run("train", table, *KIND, *QUICK, flag, "DAY", "--out", tmp_path / "run")
    tested = np.isin(
        np.arange(200) + 2, np.array(read_csv(tmp_path / "run/predictions.csv")["line"], int)
    )
    assert not set(days[tested]) & set(days[~tested])
    assert (
        (days[tested].min() > days[~tested].max())
        == (flag == "--time")
        == ("latest rows" in result.stdout)
    )


@pytest.mark.renders
def test_odd_names_stay_text_everywhere(tmp_path):
    names = {"iris": "=1+1", "lily": "<script>[red]", "rose": "$x^$\x1b[2J"}
    rows = flowers()
    table = write_csv(
        tmp_path / "t.csv", {"[/b]": rows["length"], "=y": [names[kind] for kind in rows["kind"]]}
    )
    result = run(
        "train", table, "--target", "=y", "--group", "=y", *QUICK, "--out", tmp_path / "run"
    )
    assert all(text in result.stdout for text in ("[/b]", "<script>[red]", r"\x1b[2J"))
    assert "<script>" not in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    written = read_csv(tmp_path / "run/predictions.csv")
    assert not any(
        cell.startswith("=") for name, cells in written.items() for cell in (name, *cells)
    )
    assert set(run_json("audit", tmp_path / "run/predictions.csv")["classes"]) == set(
        names.values()
    )
    assert set(calmix.load(tmp_path / "run").predict(pd.read_csv(table))) == set(names.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--target"),
        (["--target", "kinds"], "Did you mean 'kind'"),
        ([*KIND, "--drop", "soyl"], "Did you mean 'soil'"),
        ([*KIND, "--drop", "kind"], "is the target"),
        ([*KIND, "--method", "skk"], "Did you mean 'sk'"),
        ([*KIND, "--method", "sk", "--set", "tau=1"], "no setting 'tau'"),
        ([*KIND, "--method", "cutmix"], "For a table"),
        ([*KIND, "--method", "manifold", "--set", "layers=block9"], "Did you mean 'block"),
        ([*KIND, "--method", "regmixup", "--set", "eta=1e300"], "diverged in epoch 1"),
        ([*KIND, "--epochs", 0], "--epochs"),
        ([*KIND, "--split-by", "soil", "--time", "length"], "different splits"),
        ([*KIND, "--split-by", "width"], "is empty in line 5"),
        ([*KIND, "--time", "soil"], "--time takes numbers, or dates"),
        ([*KIND, "--date-order", "dym"], "Did you mean"),
        ([*KIND, "--seed", -1], "--seed"),
        ([*KIND, "--task", "regression"], "'iris'|'lily'|'rose'"),
        ([*KIND, "--group", "length", "--test", "missing.csv"], "no file 'missing.csv'"),
        ([*PRICE, "--task", "classification"], "classes in 200 rows"),
        ([*PRICE, "--calibrator", "platt"], "does not apply to regression"),
    ],
)
def test_bad_options(table, tmp_path, options, message):
    assert any(
        part in refusal("train", table, *options, "--out", tmp_path / "run")
        for part in message.split("|")
    )
    assert not (tmp_path / "run").exists()


def test_bad_tables(table, tmp_path):
    out = ["--out", tmp_path / "run"]
    assert "Did you mean 'flowers.csv'" in refusal("train", tmp_path / "flower.csv", *KIND, *out)
    assert "too few rows" in refusal(
        "train", write_csv(tmp_path / "t.csv", flowers(8)), *KIND, *out
    )
    assert "only one class" in refusal(
        "train", write_csv(tmp_path / "t.csv", flowers() | {"kind": "a" * 200}), *KIND, *out
    )
    unknown = write_csv(tmp_path / "t.csv", flowers(2) | {"kind": ["rose", "fern"]})
    assert "'fern' in line 3" in refusal("train", table, *KIND, "--test", unknown, *out)


def test_nothing_is_lost(table, tmp_path, monkeypatch):
    out = tmp_path / "run"
    run("train", table, *KIND, *QUICK, "--out", out)
    (out / "notes.txt").write_text("mine")
    saved = contents(out)
    assert "--overwrite" in refusal("train", table, *KIND, "--out", out)
    assert "not a calmix run" in refusal("train", table, *KIND, "--out", tmp_path, "--overwrite")
    assert "replace the input" in refusal(
        "calibrate", out / "predictions.csv", "--out", out, "--overwrite"
    )
    assert "holds a run" in refusal("audit", out / "predictions.csv", "--out", out)
    assert "would overwrite" in refusal("predict", out, table, "--out", table)
    assert "would overwrite" in refusal("predict", out, table, "--out", out / "predictions.csv")
    refusal(
        "train",
        table,
        *KIND,
        "--method",
        "regmixup",
        "--set",
        "eta=1e300",
        "--out",
        out,
        "--overwrite",
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            "calmix._training.learners.vectors.loop.NetworkTrainer.fit",
            lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt),
        )
        run("train", table, *KIND, "--out", out, "--overwrite", status=130)
    assert contents(out) == saved
    run("train", table, *PRICE, *QUICK, "--out", out, "--overwrite")
    assert (calmix.load(out).task, (out / "notes.txt").read_text()) == ("regression", "mine")


def test_the_demo_replaces_no_other_run(table, tmp_path):
    run("train", table, *KIND, *QUICK, "--out", tmp_path / "run")
    assert "--overwrite" in refusal("demo", "--out", tmp_path / "run")


def test_titanic_and_airfoil(data, tmp_path):
    drops = [part for name in ("name", "ticket", "boat", "body") for part in ("--drop", name)]
    titanic = [
        data / "classification/titanic3.csv",
        "--target",
        "survived",
        *drops,
        "--method",
        "sk",
    ]
    assert run_json("train", *titanic, "--out", tmp_path / "a")["metrics"]["nll"]["value"] <= 0.52
    airfoil = run_json(
        "train",
        data / "regression/airfoil.csv",
        "--target",
        "sound_pressure_db",
        "--out",
        tmp_path / "b",
    )
    assert airfoil["metrics"]["rmse"]["value"] <= 2
    assert 0.83 <= airfoil["metrics"]["coverage"]["value"] <= 0.96


def test_a_table_is_trained_without_the_slowest_imports(table):
    script = """
import sys
from calmix.cli import app
for line in ("train --out run", "compare --seeds 1 --methods sk --out comparison"):
    app([*line.split(), "flowers.csv", "--target", "kind", "--epochs", "1"], standalone_mode=False)
slow = {"lightning_fabric", "torch._dynamo", "torchvision"} & sys.modules.keys()
assert not slow, slow
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=table.parent,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert all((table.parent / folder / "report.html").exists() for folder in ("run", "comparison"))


def test_predict_keeps_the_predictions_of_another_run(tmp_path):
    table = write_csv(tmp_path / "t.csv", flowers() | {"line": np.arange(200) % 3})
    run("train", table, *KIND, *QUICK, "--out", tmp_path / "run")
    other = shutil.copytree(tmp_path / "run", tmp_path / "other")
    saved = contents(other)
    command = "predict", tmp_path / "run", table, "--keep", "line"
    assert "--overwrite" in refusal(*command, "--out", other / "predictions.csv")
    assert contents(other) == saved
