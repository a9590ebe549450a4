"""The reproductions run from end to end, briefly, on synthetic data in the shape of the real."""

import ast
import importlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import ROOT, blobs

pytestmark = pytest.mark.renders

BENCHMARKS = ROOT / "benchmarks"
ONE_SEED_ONE_ROUND = ("--seeds", 1, "--rounds", 1)


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Run a script in this process, and return its tables' lines, keyed by their first cell."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        importlib.import_module(name).main()
        lines = [line.strip("|").split("|") for line in capsys.readouterr().out.splitlines()]
        return {first.strip(): [cell.strip() for cell in cells] for first, *cells in lines}

    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "regression", "classification"):
        (tmp_path / folder).mkdir()
    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@pytest.mark.parametrize("path", sorted(BENCHMARKS.rglob("*.py")), ids=lambda path: path.name)
def test_what_a_script_takes_from_calmix_exists(path):
    """Most scripts are too slow to run here, or need their peers."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("calmix"):
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).iterdir()}


@pytest.fixture
def jobs(script, monkeypatch):
    """Replace the jobs of bench.py by some that take no time, and list the ones that run."""
    timing = importlib.import_module("speed.timing")
    started = []

    def job(name, seconds, **options):
        def measure(setup):
            started.append(name)
            times = timing.Times(calmix=seconds, peer=1 / seconds)
            yield timing.Timing(name, "Python", "rows", "peer", times, target=1.1)

        return timing.Job(measure, **options)

    fakes = {"quick": job("quick", 0.5), "slow": job("slow", 2, needs_data=True)}
    monkeypatch.setattr("bench.JOBS", fakes | {"broken": job("broken", 0, needs_data=True)})
    return started


def test_bench_continues_and_outlives_a_job_that_fails(script, jobs, capsys):
    printed = script("bench", "--out", "out")
    assert printed["quick"][-4:] == ["500 ms", "2.00 s", "0.25", "1.1, met"]
    assert "Skipped, for lack of the data folder: slow, broken." in printed
    assert script("bench", "--out", "out") == printed
    assert jobs == ["quick"]

    with pytest.raises(SystemExit, match="These jobs failed: broken"):
        script("bench", "broken", "slow", "--out", "out", "--data", ".")
    assert "furthest above its target is 4.00, for slow" in capsys.readouterr().out


def test_bench_times_a_job_again_if_it_is_named_or_anything_changed(script, jobs, monkeypatch):
    source = Path("source.py")
    source.write_text("first")
    monkeypatch.setattr("speed.results.source_files", lambda: [source])
    script("bench", "--out", "out")
    script("bench", "quick", "--out", "out")
    source.write_text("second")
    script("bench", "--out", "out")
    monkeypatch.setattr("bench.describe_machine", lambda device: "Another machine.")
    script("bench", "--out", "out")
    assert jobs == ["quick"] * 4


def test_cifar(script, monkeypatch):
    monkeypatch.setattr("cifar.QUICK_WIDTHS", (16,) * 5)
    monkeypatch.setattr("cifar.BATCH_SIZE", 32)
    x, y = blobs(201, size=8)
    np.savez("images/cifar10_train_10k.npz", x=x[:142], y=y[:142])  # four batches to train on
    np.savez("images/cifar10_test_5k.npz", x=x[142:], y=y[142:])
    options = ("quick", "--data", ".", "--epochs", 6, *ONE_SEED_ONE_ROUND)
    printed = script("cifar", *options)

    passes = {"none": 1, "sk": 2, "sk-memory": 1, "regmixup": 2, "mit-a": 2, "rankmixup": 4}
    assert {name: int(printed[name][-1]) for name in passes} == passes
    methods = [name for name in printed if name not in ("", "---")]
    assert len(methods) == 16
    for name in methods:
        accuracy, nll_before, nll_after = map(float, printed[name][:3])
        assert accuracy > 0.9, name
        assert nll_after <= nll_before, name
    # The classes are so distinct that mixing only lowers the confidence, and so raises the NLL.
    assert float(printed["none"][1]) < float(printed["mixup"][1])

    saved = modification_times("build/cifar")
    assert script("cifar", *options, "--methods", "sk")["sk"][:5] == printed["sk"][:5]
    assert modification_times("build/cifar") == saved


def test_a_stopped_cifar_run_ends_as_it_would_have(script, monkeypatch):
    monkeypatch.setattr("cifar.QUICK_WIDTHS", (16,) * 5)
    x, y = blobs(110, size=8)
    for part in ("train_10k", "test_5k"):
        np.savez(f"images/cifar10_{part}.npz", x=x, y=y)
    options = ("quick", "--data", ".", "--epochs", 10, *ONE_SEED_ONE_ROUND, "--methods", "steered")
    script("cifar", *options, "--out", "whole")
    save = torch.save

    def save_four_epochs(checkpoint, path):
        finished_epochs, _ = checkpoint
        if finished_epochs > 4:
            raise InterruptedError
        save(checkpoint, path)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_four_epochs)
        with pytest.raises(InterruptedError):
            script("cifar", *options, "--out", "stopped")
    finished_epochs, _ = torch.load(next(Path("stopped").glob("*.pt")))
    assert finished_epochs == 4

    script("cifar", *options, "--out", "stopped")
    [whole] = Path("whole").iterdir()
    [resumed] = Path("stopped").iterdir()
    assert np.array_equal(np.load(whole)["test"], np.load(resumed)["test"])


def test_the_papers_protocol_takes_all_of_cifar(script, monkeypatch):
    class Downloaded:
        def __init__(self, folder, train, download):
            self.data, self.targets = blobs(20 if train else 9, seed=train, size=4)
            self.classes = ["plane", "car", "bird"]

    monkeypatch.setattr("torchvision.datasets.CIFAR10", Downloaded)
    # Timing takes four more steps of a ResNet-34, and the other tests cover it.
    monkeypatch.setattr("cifar.median_seconds", lambda steps, *_, **__: dict.fromkeys(steps, 1))
    printed = script("cifar", "paper", "--methods", "sk", "--epochs", 1, *ONE_SEED_ONE_ROUND)
    accuracy, *_, peak_megabytes, forward_passes = printed["sk"]

    # Nine tenths of the training images are trained on, and one tenth is the validation set.
    with np.load("build/cifar/paper-18-1-sk-0.npz") as logits:
        assert logits["validation"].shape == (2, 10)
        assert logits["test"].shape == (9, 10)
        is_correct = logits["test"].argmax(axis=1) == np.arange(9) % 3
    assert float(accuracy) == pytest.approx(is_correct.mean(), abs=1e-3)
    resnet34_megabytes = 4 * 21.2e6 / 2**20
    assert float(peak_megabytes) > 2 * resnet34_megabytes  # the weights and their gradients
    assert forward_passes == "2"


def test_regimes(script, monkeypatch):
    title = "digits, 300 rows, 20% of training labels random"
    halves = importlib.import_module("regimes").HALVES
    (task,) = (task for task in halves["design"] if task.title == title)
    # A higher learning rate overfits the random labels in fewer epochs.
    monkeypatch.setitem(halves, "design", [replace(task, epochs=30, learning_rate=0.01)])
    printed = script("regimes", "--data", ".", "--halves", "design", "--seeds", 2)

    _epochs, plain_nll, *_, recipe_against_plain = printed[title]
    assert 0.1 < float(plain_nll) < 0.6
    assert recipe_against_plain.startswith("-")


def test_the_series_is_predicted_twelve_days_ahead(script, monkeypatch):
    monkeypatch.setattr("regression.DROPOUT_SAMPLES", 3)
    days = 100.0 + np.arange(310)
    series = pd.DataFrame({"a": days, "b": 2 * days})
    series.to_csv("regression/exchange_rate.csv", index=False)
    options = ("--data", ".", "--seeds", 1, "--epochs", 1, "--workers", 1)
    printed = script("regression", "exchange_rate", *options)

    naive_rmse = np.sqrt((12**2 + 24**2) / 2)
    assert float(printed["the last known value"][0]) == pytest.approx(naive_rmse, abs=1e-3)
    last_fifth = series.to_numpy()[248:]
    errors = {}
    for name in ("no mixing", "Mixup", "Manifold Mixup", "C-Mixup", "kernel"):
        with np.load(f"build/regression/exchange_rate-1-{name}-0.npz") as run:
            assert run["y"].reshape(-1, 2) == pytest.approx(last_fifth, rel=1e-6)
            errors[name] = np.sqrt(np.mean((run["y"] - run["mean"]) ** 2))
        assert float(printed[name][0]) == pytest.approx(errors[name], abs=1e-3)
    assert len(set(errors.values())) == 5


def test_toys(script, tmp_path):
    printed = script("toys", "--figures", ".", "--seeds", 1, "--steps", 30)
    mislabelled_far_pairs = {
        name: float(printed[f"Moons, {name}"][-1].rstrip("%")) for name in ("mixup", "kernel")
    }
    assert mislabelled_far_pairs["kernel"] < mislabelled_far_pairs["mixup"] / 2
    assert float(printed["Moons, no mixing"][0]) > 0.8
    assert np.asarray(Image.open(tmp_path / "toys.png")).std() > 20
