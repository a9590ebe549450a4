"""The atomic writing of a run's folder, and the thresholds that format 1 did not save."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from support import contents, run

from calmix._runs.folders import read_run
from calmix._utils import run_folder
from calmix._utils.files import strip_prefix
from calmix.calibrators._thresholds import CalibrationStatistics


@pytest.mark.parametrize("survived", range(8))
def test_a_crash_leaves_the_old_run_or_the_new_one(tmp_path, monkeypatch, survived):
    def write(number):
        run_folder.write_run(
            tmp_path,
            {"n": number},
            {"n": np.array([number])},
            {"metrics.json": b"%d" % number},
            True,
        )

    def failing(function):
        def call(*arguments):
            calls.append(1)
            if len(calls) > survived:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    write(0)
    calls = []
    with monkeypatch.context() as patch:
        for owner, name in (
            (run_folder, "open_with_mode_of"),
            (Path, "rename"),
            (Path, "replace"),
            (Path, "rmdir"),
        ):
            patch.setattr(owner, name, failing(getattr(owner, name)))
        with pytest.raises(KeyboardInterrupt):
            write(1)
    with read_run(tmp_path) as (model, tensors):
        assert model["n"] == tensors["n"][0] == (survived > 3)
    write(2)
    assert contents(tmp_path)["metrics.json"] == b"2"
    assert len(list(tmp_path.iterdir())) == 3


def abstaining_runs_of_format_1():
    paths = sorted(Path(__file__).parent.glob("runs/1-*"))
    return [path for path in paths if "abstain" in pd.read_csv(path / "expected.csv")]


@pytest.mark.parametrize("path", abstaining_runs_of_format_1(), ids=lambda path: path.name)
def test_format_1_abstains_by_todays_rule_on_its_saved_rows(path, tmp_path):
    options = (path / "options.txt").read_text().split()
    run("predict", path, path / "input.csv", "--out", tmp_path / "out.csv", *options)

    weights = safetensors.numpy.load_file(path / "weights.safetensors")
    threshold = CalibrationStatistics(strip_prefix("held_out", weights)).abstention(
        float(options[-1])
    )
    confidence = pd.read_csv(path / "expected.csv")["confidence"]
    expected = confidence < (np.inf if threshold is None else threshold)
    assert pd.read_csv(tmp_path / "out.csv")["abstain"].tolist() == expected.tolist()
