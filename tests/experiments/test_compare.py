import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from support import flowers, refusal, run, run_json, write_csv, write_images

import calmix
from calmix import CalmixError, CalmixWarning
from calmix.mixing import Mixup, RegMixup, SKMixup

QUICK = ("--target", "kind", "--drop", "price", "--epochs", 3)
FIRST = (*QUICK, "--methods", "none,sk,regmixup", "--seeds", 2)


def quality(result):
    keys = ("metrics", "uncalibrated", "difference")
    return {label: [method[key] for key in keys] for label, method in result["methods"].items()}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "flowers.csv", flowers())


@pytest.fixture(scope="module")
def first(table):
    return run_json("compare", table, *FIRST, "--out", table.parent / "first")


@pytest.fixture
def folder(table, first, tmp_path):
    return shutil.copytree(table.parent / "first", tmp_path / "out")


@pytest.fixture
def backward_passes(monkeypatch):
    """Provide a list that grows with each step of training."""
    calls = []
    backward = torch.autograd.backward

    def counting(*arguments, **keywords):
        calls.append(None)
        return backward(*arguments, **keywords)

    monkeypatch.setattr(torch.autograd, "backward", counting)
    return calls


def finish_times(folder):
    """Map the name of each finished run to the time at which its scores were written."""
    files = folder.glob("runs/*/scores.safetensors")
    return {file.parent.name: file.stat().st_mtime_ns for file in files}


def trained_since(before, folder):
    """Return the runs that have finished since `before = finish_times(folder)`, in order."""
    now = finish_times(folder)
    return sorted((name for name in now if now[name] != before.get(name)), key=now.get)


def test_each_run_is_the_one_that_train_gives(table, first, folder, tmp_path):
    alone = run_json(
        "train", table, *QUICK, "--method", "sk", "--seed", 1, "--out", tmp_path / "run"
    )
    inside = first["methods"]["sk"]["runs"][1]
    assert all(
        inside[stage][key] == alone[stage][key]
        for stage in ("metrics", "uncalibrated")
        for key in inside[stage]
    )
    lines = {
        path.name: pd.read_csv(path / "predictions.csv")["line"].tolist()
        for path in (folder / "runs").iterdir()
    }
    assert lines["none-0"] == lines["sk-0"] == lines["regmixup-0"] != lines["sk-1"]
    assert calmix.load(folder / "runs/sk-1").classes == ["iris", "lily", "rose"]


def test_differences_and_costs(first, folder):
    none, kernel, both = first["methods"].values()
    assert none["difference"] is None
    for key, difference in kernel["difference"]["metrics"].items():
        assert difference["value"] == pytest.approx(
            kernel["metrics"][key]["value"] - none["metrics"][key]["value"]
        )
        assert (difference["verdict"] == "no clear difference") == (
            difference["low"] <= 0 <= difference["high"]
        )
    assert [method["cost"]["forward_passes"] for method in (none, kernel, both)] == [1, 2, 2]
    assert both["cost"]["peak_memory_mb"] > none["cost"]["peak_memory_mb"] > 0
    assert 0 < none["cost"]["training_seconds"] < none["cost"]["seconds"]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2 + 3
    assert "no clear difference" in page
    assert json.loads((folder / "metrics.json").read_text()) == first


def test_a_second_call_trains_only_what_is_new_or_damaged(table, first, folder, backward_passes):
    assert run_json("compare", table, *FIRST, "--out", folder) == first
    assert backward_passes == []
    (folder / "runs/sk-1/scores.safetensors").write_bytes(b"half")
    before = finish_times(folder)
    output = run(
        "compare", table, *QUICK, "--methods", "sk,regmixup,mixup", "--seeds", 2, "--out", folder
    ).stdout
    assert backward_passes
    assert trained_since(before, folder) == ["mixup-0", "sk-1", "mixup-1"]
    assert "Forward passes" in output


def test_scores_that_lack_an_entry_count_as_damaged(table, folder):
    file = folder / "runs/sk-1/scores.safetensors"
    scores = safetensors.numpy.load(file.read_bytes())
    del scores["blocks"]
    file.write_bytes(safetensors.numpy.save(scores))
    before = finish_times(folder)
    run_json("compare", table, *FIRST, "--out", folder)
    assert trained_since(before, folder) == ["sk-1"]


def test_killed_halfway_and_restarted(table, first, tmp_path):
    command = [
        sys.executable,
        "-m",
        "calmix",
        "compare",
        *map(str, (table, *FIRST, "--out", tmp_path)),
    ]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        while (
            process.poll() is None
            and not (tmp_path / "runs/regmixup-0/scores.safetensors").exists()
        ):
            time.sleep(0.01)
        process.kill()
        assert all(line.startswith("Training ") for line in process.stderr)
    before = finish_times(tmp_path)
    assert quality(run_json("compare", table, *FIRST, "--out", tmp_path)) == quality(first)
    assert 0 < len(trained_since(before, tmp_path)) <= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--methods", "none,mixxup"], "Did you mean 'mixup'"),
        (["--methods", "none"], "methods beside none"),
        (["--methods", "sk,sk"], "listed twice"),
        (["--methods", "../=sk"], "The label"),
        (["--set", "tau=1"], "fits none of"),
        (["--set", "sk.tau_max=-1"], "above 0"),
        (["--seeds", 0], "--seeds must be"),
        (["--set", "tau_max=0.5"], "another comparison, with other settings for 'sk'"),
        (["--methods", "none,sk"], "another comparison, with the method 'regmixup'"),
        (["--seeds", 1], "another comparison, with 2 seeds"),
        (["--epochs", 4], "another comparison, with --epochs 3, not 4"),
        (["--drop", "soil"], "another comparison, with other rows"),
        (["--target", "soil"], "another comparison, with task"),
    ],
)
def test_refused_before_any_training(table, folder, backward_passes, options, message):
    before = (folder / "comparison.json").read_bytes()
    assert message in refusal("compare", table, *FIRST, *options, "--out", folder)
    assert (backward_passes, (folder / "comparison.json").read_bytes()) == ([], before)


def test_other_folders_and_other_data_are_refused(table, folder, backward_passes, tmp_path):
    assert "is not a comparison" in refusal("compare", table, *FIRST, "--out", folder / "runs/sk-0")
    assert "is a file" in refusal("compare", table, *FIRST, "--out", table)
    assert "is not a tuning" in refusal("tune", table, *QUICK, "--out", folder)
    assert "holds other files" in refusal("train", table, *QUICK, "--out", folder, "--overwrite")
    assert "other rows" in refusal(
        "compare", write_csv(tmp_path / "t.csv", flowers(seed=1)), *FIRST, "--out", folder
    )
    for text, message in (('{"format": 4, "plan": {}}', "Upgrade calmix"), ("[", "damaged")):
        (folder / "comparison.json").write_text(text)
        assert message in refusal("compare", table, *FIRST, "--out", folder)
    assert backward_passes == []


@pytest.mark.renders
def test_a_failed_run_loses_no_other_and_is_tried_again(tmp_path, monkeypatch):
    def compare():
        methods = {"<b>$x^$": Mixup(alpha=0.2), "box": "cutmix"}
        with pytest.warns(CalmixWarning, match="which failed"):
            return calmix.compare(
                flowers(), "price", drop="kind", methods=methods, seeds=1, epochs=2, out=tmp_path
            )

    with monkeypatch.context() as patch:
        patch.setattr(Mixup, "draw", lambda *_: 1 / 0)
        result = compare().to_dict()
    assert [(one["method"], one["error"][:13]) for one in result["failed"]] == [
        ("<b>$x^$", "ZeroDivisionE"),
        ("box", "CutMix needs "),
    ]
    assert result["verdict"]["status"] == "inconclusive"
    assert list(result["methods"]) == ["none"]
    comparison = compare()
    assert list(comparison.to_dict()["methods"]) == ["none", "<b>$x^$"]
    assert {"rmse", "uce", "coverage"} < set(
        comparison.to_dict()["methods"]["none"]["uncalibrated"]
    )
    assert "<b>" not in comparison.to_html()
    assert "With one seed" in repr(comparison)


def test_runs_on_other_test_rows_are_not_paired(table, folder):
    shutil.copy(folder / "runs/sk-1/scores.safetensors", folder / "runs/sk-0")
    result = run_json("compare", table, *FIRST, "--out", folder)

    none, kernel, _ = result["methods"].values()
    none_nll, kernel_nll = (method["runs"][1]["metrics"]["nll"] for method in (none, kernel))
    difference = kernel["difference"]["metrics"]["nll"]["value"]
    assert difference == pytest.approx(kernel_nll["value"] - none_nll["value"])
    assert any("seed 0 of 'sk'" in note for note in result["notes"])
    assert "one seed" in result["verdict"]["text"]


def test_every_run_failing_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.autograd, "backward", lambda *_, **__: 1 / 0)
    with pytest.raises(CalmixError, match="Every run failed"), pytest.warns(CalmixWarning):
        calmix.compare(flowers(), "soil", out=tmp_path)


def test_a_harmful_method_is_called_worse(tmp_path):
    x = np.random.default_rng(0).uniform(-3, 3, 400)
    frame = pd.DataFrame({"x": x, "y": np.cos(3 * x)})
    result = calmix.compare(
        frame, "y", methods=[Mixup(alpha=50)], epochs=15, out=tmp_path
    ).to_dict()
    assert result["methods"]["mixup"]["difference"]["metrics"]["rmse"]["verdict"] == "worse"
    assert result["verdict"]["status"] == "worse"


def test_images_start_each_run_with_an_empty_memory_and_resume_within_one(tmp_path, monkeypatch):
    write_images(tmp_path / "photos", 45, size=8)
    method = RegMixup(mixer=SKMixup(space="memory"))

    def compare(out):
        return calmix.compare(
            tmp_path / "photos", methods=[method], seeds=1, epochs=3, out=tmp_path / out
        ).to_dict()

    def interrupt(self, history, planned):
        if len(history.raw_nlls) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("calmix._training.learners.cost.CostMeter.epoch", interrupt)
        with pytest.raises(KeyboardInterrupt):
            compare("broken")
    assert (tmp_path / "broken/runs/none-0/checkpoint.safetensors").exists()
    resumed, whole = compare("broken"), compare("whole")
    assert quality(resumed) == quality(whole)
    assert [one["cost"]["forward_passes"] for one in resumed["methods"].values()] == [1, 2]
    assert not any(tensor.numel() for tensor in method.state_dict().values())
