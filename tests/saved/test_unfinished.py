"""Work that an earlier release left unfinished keeps all that was finished, and its splits.

Each folder in `unfinished` was written once, in the format that starts its name: never write one
again. `out` is what the interrupted command left, without the finished runs' weights and pages.
`expected.json` is from the same command unbroken. The data hold duplicates, which format 1 did not
keep together, so a fresh split would differ. The networks were narrowed to four channels to keep
the files small.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import contents, read_csv, refusal, run, run_json

import calmix


def read_json(path):
    return json.loads(Path(path).read_text())


def all_files(folder):
    """Map the path of each file in and below the folder to its bytes."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def scored_rows(run_folder):
    """Return the first column of a run's predictions, which says which rows they are for."""
    return next(iter(read_csv(f"{run_folder}/predictions.csv").values()))


def calibrated_nll(run_folder):
    return read_json(f"{run_folder}/metrics.json")["metrics"]["nll"]["value"]


def change_the_data():
    if Path("data.csv").exists():
        pd.read_csv("data.csv").eval("length = length ** 2").to_csv("data.csv", index=False)
    else:
        arrays = dict(np.load("data.npz"))
        np.savez("data.npz", **arrays | {"x": arrays["x"][:, ::-1]})


@pytest.fixture
def unfinished(tmp_path, monkeypatch, narrow_networks):
    """Provide a function that enters a copy of a fixture, and returns its command and results."""

    def open_copy(name):
        fixture = Path(__file__).parent / "unfinished" / name
        monkeypatch.chdir(shutil.copytree(fixture, tmp_path / name))
        command = [*Path("command.txt").read_text().split(), "--out", "out"]
        return command, read_json("expected.json")

    return open_copy


@pytest.fixture
def run_one_epoch(monkeypatch):
    """Provide a function that runs a command, and presses Ctrl-C after its first checkpoint."""
    replace = os.replace

    def replace_and_interrupt(source, destination):
        replace(source, destination)
        if Path(destination).match("checkpoint*.safetensors"):
            raise KeyboardInterrupt

    def run_interrupted(*command, status=130):
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_and_interrupt)
            run(*command, status=status)

    return run_interrupted


@pytest.mark.parametrize("name", ["1-checkpoint", "2-checkpoint"])
@pytest.mark.usefixtures("prompt_progress")
def test_a_checkpoint(unfinished, name):
    command, expected = unfinished(name)
    assert "--seed 0, not 1" in refusal(*command, "--seed", 1)
    assert "epoch 12 of" in run(*command).stderr.split("Training")[1]
    result = read_json("out/metrics.json")
    assert scored_rows("out") == expected["rows"]
    assert (result["method"], result["epochs"]["run"]) == (expected["method"], 12)
    # Some CPUs lack bfloat16.
    assert result["uncalibrated"]["nll"]["value"] == pytest.approx(expected["nll"], rel=0.1)


def test_a_checkpoint_knows_its_images_in_another_form(unfinished):
    command, expected = unfinished("1-checkpoint")
    arrays = dict(np.load("data.npz"))
    np.savez("data.npz", **arrays | {"x": arrays["x"] / 255})
    assert run_json(*command)["method"] == expected["method"]


def test_a_migrated_checkpoint_survives_a_second_interruption(unfinished, run_one_epoch):
    command, expected = unfinished("1-checkpoint")
    run_one_epoch(*command)
    assert run_json(*command)["method"] == expected["method"]
    assert scored_rows("out") == expected["rows"]


@pytest.mark.parametrize(
    "name",
    [
        "1-comparison",
        "1-comparison-in-time",
        "1-comparison-of-images",
        "2-comparison",
        "2-comparison-of-images",
    ],
)
def test_a_comparison(unfinished, name):
    command, expected = unfinished(name)
    finished = contents("out/runs/none-0")
    assert "another comparison, with --epochs" in refusal(*command, "--epochs", 9)
    result = run_json(*command)
    runs = {
        f"{label}-{scores['seed']}": scores
        for label, method in result["methods"].items()
        for scores in method["runs"]
    }
    assert runs.keys() == expected.keys()
    assert contents("out/runs/none-0") == finished
    assert read_json("out/comparison.json")["format"] == 3

    metric = "nll" if result["task"] == "classification" else "gaussian_nll"
    for stage in ("uncalibrated", "metrics"):
        assert runs["none-0"][stage][metric]["value"] == pytest.approx(expected["none-0"][stage])
    for run_name, scores in runs.items():
        # Format 1's split of a seed that it had not begun is not drawn: today's keeps duplicates
        # together. Format 2 drew the same splits as today.
        has_old_split = name.startswith("2-") or scores["seed"] == 0
        assert (scored_rows(f"out/runs/{run_name}") == expected[run_name]["rows"]) == has_old_split
        if has_old_split:
            uncalibrated = scores["uncalibrated"][metric]["value"]
            assert uncalibrated == pytest.approx(expected[run_name]["uncalibrated"], rel=0.1)
        else:
            assert "too good" not in str(read_json(f"out/runs/{run_name}/metrics.json")["notes"])
    assert run_json(*command) == result


def test_a_new_run_is_paired_only_with_a_baseline_under_the_same_rules(unfinished):
    command, expected = unfinished("2-comparison")
    result = run_json(*command)

    assert [path.name for path in Path("out/baselines").iterdir()] == ["0"]
    assert scored_rows("out/baselines/0") == expected["none-0"]["rows"]
    assert calibrated_nll("out/baselines/0") != pytest.approx(expected["none-0"]["metrics"])
    differences = [
        calibrated_nll("out/runs/sk-0") - calibrated_nll("out/baselines/0"),
        calibrated_nll("out/runs/sk-1") - calibrated_nll("out/runs/none-1"),
    ]
    reported = result["methods"]["sk"]["difference"]["metrics"]["nll"]["value"]
    assert reported == pytest.approx(np.mean(differences))
    assert any("'none-0'" in note for note in result["notes"])


def test_an_earlier_run_is_not_paired_with_a_new_baseline(unfinished):
    command, _ = unfinished("1-comparison-in-time")
    Path("out/runs/none-0").rename("out/runs/mixup-0")
    result = run_json(*command)

    assert result["methods"]["mixup"]["difference"] is None
    assert result["verdict"]["status"] == "inconclusive"
    assert any("seed 0 of 'mixup'" in note for note in result["notes"])


@pytest.mark.parametrize("name", ["1-tuning", "2-tuning"])
def test_a_tuning(unfinished, name):
    command, expected = unfinished(name)
    assert "another tuning, with --seed" in refusal(*command, "--seed", 1)
    result = run_json(*command)
    assert (result["study"], result["trials"][:2]) == (expected["study"], expected["trials"][:2])
    for trial, released in zip(result["trials"], expected["trials"], strict=True):
        assert trial["settings"] == released["settings"]
        # The remaining trials run under today's rules, which train a regression's networks faster.
        assert trial["metrics"]["score"] == pytest.approx(released["metrics"]["score"], rel=0.03)
        if name == "2-tuning":
            assert trial["metrics"].keys() == released["metrics"].keys()
    # Format 1 measured the other metrics after a correction, so they must not rank the trials.
    assert list(result["best_by_metric"]) == ["score"]
    assert any("earlier release" in note for note in result["notes"])
    assert run_json(*command, "--trials", 0)["trials"] == result["trials"]


@pytest.mark.parametrize("name", ["1-comparison", "2-comparison", "1-tuning", "3-tuning"])
def test_other_data_stop_the_work_and_show_what_was_finished(unfinished, name):
    command, expected = unfinished(name)
    change_the_data()
    before = all_files("out")
    assert "with other rows" in refusal(*command)

    finished = read_json("out/finished/metrics.json")
    if "tuning" in name:
        assert finished["trials"] == expected["trials"][:2]
    else:
        nll = finished["methods"]["none"]["metrics"]["nll"]["value"]
        assert nll == pytest.approx(expected["none-0"]["metrics"])
    shutil.rmtree("out/finished")
    assert all_files("out") == before


@pytest.mark.parametrize("name", ["1-checkpoint", "2-checkpoint"])
def test_other_images_leave_a_checkpoint_as_it_is(unfinished, name):
    command, _ = unfinished(name)
    change_the_data()
    before = all_files("out")
    message = refusal(*command)
    assert "with other images" in message
    assert "11 finished epochs" in message
    assert all_files("out") == before


@pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
def test_data_that_are_now_refused_still_show_what_was_finished(unfinished):
    """Earlier releases accepted classes that look alike."""
    unfinished("1-comparison")
    frame = pd.read_csv("data.csv")
    frame.loc[:9, "kind"] = "Rose"
    with pytest.raises(calmix.CalmixError, match=r"look alike.*finished"):
        calmix.compare(frame, "kind", drop="price", epochs=3, methods="sk,auto", seeds=2, out="out")
    assert list(read_json("out/finished/metrics.json")["methods"]) == ["none"]


@pytest.mark.parametrize(
    "command",
    [
        "train data.npz --epochs 3 --resume",
        "compare data.npz --epochs 3 --methods mixup --seeds 1",
        "tune data.npz --epochs 3 --trials 1",
    ],
    ids=lambda command: command.split()[0],
)
def test_new_work_continues_on_the_split_that_it_saved(
    unfinished, run_one_epoch, monkeypatch, command
):
    unfinished("1-checkpoint")
    words = command.split()
    unbroken = run_json(*words, "--out", "unbroken")
    run_one_epoch(*words, "--out", "new", status=0 if words[0] == "tune" else 130)
    # It is as if a later release drew its splits, and described its task, in another way.
    monkeypatch.setattr("calmix._training.split.Split.draw", None)
    monkeypatch.setattr("calmix.report._run.describe_task", lambda _: "in other words")
    result = run_json(*words, "--out", "new")
    if words[0] == "tune":
        assert result["trials"][:-1] == unbroken["trials"]
    else:
        run_folder = "" if words[0] == "train" else "runs/mixup-0"
        resumed, whole = (contents(Path(out, run_folder)) for out in ("new", "unbroken"))
        assert resumed["predictions.csv"] == whole["predictions.csv"]
