"""The options `learning_rate` and `batch_size`."""

import numpy as np
import pytest
from support import blobs, refusal, run, write_csv
from torch.optim.optimizer import register_optimizer_step_pre_hook

import calmix
from calmix import CalmixError
from calmix._training.learners.base import Callback

pytestmark = pytest.mark.usefixtures("narrow_networks")


@pytest.fixture
def images(tmp_path):
    x, y = blobs(61, size=8)
    np.savez(tmp_path / "x.npz", x=x, y=y)
    return tmp_path / "x.npz"


def rates_in_training(images, **options):
    """Train for one epoch, and return the learning rates, (steps, parameter groups)."""
    rates = []

    def record(optimizer, *_):
        rates.append([group["lr"] for group in optimizer.param_groups])

    with register_optimizer_step_pre_hook(record):
        calmix.train(images, epochs=1, method="none", **options)
    return np.array(rates)


def test_the_learning_rate_scales_every_group_and_the_batch_size_sets_the_steps(images):
    default = rates_in_training(images, batch_size=1000)
    chosen = rates_in_training(images, batch_size=np.int64(1000), learning_rate=np.float32(0.01))
    assert len(chosen) == 1
    assert chosen[0, 0] == pytest.approx(0.005)  # Halfway, the schedule is at half its peak.
    assert chosen / chosen[0, 0] == pytest.approx(default / default[0, 0])
    assert len(rates_in_training(images, batch_size=2)) > 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0}, "above 0, not 0"),
        ({"learning_rate": float("nan")}, "above 0, not nan"),
        ({"learning_rate": "1e-3"}, "above 0, not '1e-3'"),
        ({"learning_rate": 1e4}, "at most 10, not 10000"),
        ({"batch_size": 1}, "whole number from 2"),
        ({"batch_size": 8.5}, "whole number from 2"),
        ({"batch_size": 8, "freeze": True}, "batch_size=8 needs the pixels"),
    ],
)
def test_bad_values(images, options, message):
    with pytest.raises(CalmixError, match=message):
        calmix.train(images, **options)


@pytest.mark.parametrize("command", ["train", "compare", "tune"])
def test_a_table_takes_neither(tmp_path, command):
    table = write_csv(tmp_path / "t.csv", {"a": range(60), "y": [0, 1] * 30})
    words = [command, table, "--target", "y", "--out", tmp_path / "run"]
    assert "--learning-rate 0.01 is for a network" in refusal(*words, "--learning-rate", 0.01)
    assert "--batch-size 8 is for a network" in refusal(*words, "--batch-size", 8)


def test_a_run_records_them_and_resumes_only_with_them(images, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = ["train", images, "--epochs", 2, "--resume", "--out", tmp_path / "run"]
    rate = ["--learning-rate", 0.05]
    batch_size = ["--batch-size", 8]
    with monkeypatch.context() as patch:
        patch.setattr(Callback, "epoch", interrupt)
        run(*command, *rate, *batch_size, status=130)
    assert "--learning-rate 0.05, not unset" in refusal(*command, *batch_size)
    assert "--batch-size 8, not 16" in refusal(*command, *rate)
    run(*command, *rate, *batch_size)
    recorded = (tmp_path / "run/report.html").read_text("utf-8")
    assert "--learning-rate 0.05" in recorded
    assert "--batch-size 8" in recorded
