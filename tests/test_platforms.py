"""What differs on Windows and macOS, imitated on a CPU under Linux."""

import io
import multiprocessing
import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from support import contents, simulated, train_briefly, write_images

import calmix

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")


@pytest.fixture
def spawning():
    previous = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(previous, force=True)


@pytest.mark.usefixtures("spawning", "narrow_networks")
def test_spawned_workers_do_not_run_the_users_script(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text("raise SystemExit('The script ran again.')")
    main_module = ModuleType("__main__")
    main_module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, "__main__", main_module)
    # With no memory to keep decoded images in, a worker decodes them.
    monkeypatch.setattr("calmix._models.images.images.IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("calmix._training.learners.pixels.feed.MAX_WORKERS", 1)
    write_images(tmp_path / "images", 60)

    trained = train_briefly(tmp_path / "images")

    assert trained.predictor.classes == ["blue", "green", "red"]
    assert sys.modules["__main__"] is main_module


def test_collect_leaves_float_targets_where_they_are():
    class HostOnly(torch.Tensor):
        def to(self, *args, **kwargs):
            assert args == ("cpu",), "MPS has no float64."
            return super().to(*args, **kwargs)

    y = torch.rand(4, dtype=torch.float64)
    batches = [(torch.ones(4, 2), y.as_subclass(HostOnly))]
    collected = calmix.nn.collect(torch.nn.Linear(2, 1), batches)
    assert collected.y.tolist() == y.tolist()


def hold_open(monkeypatch, held, opens_after_the_check=False):
    """Refuse to rename or replace a file, as Windows does while a program has it open."""
    replace = os.replace

    def refusing(source, target):
        if Path(target) == held and not (opens_after_the_check and source == target):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)


def calibrate_into(folder, seed):
    y, logits = simulated(300, temperature=2, seed=seed)
    calmix.calibrate(y, logits=logits, calibrator="temperature", out=folder, overwrite=True)


@pytest.mark.parametrize("name", ["report.html", "weights.safetensors"])
def test_a_run_with_an_open_file_is_left_as_it_was(name, tmp_path, monkeypatch):
    calibrate_into(tmp_path, seed=0)
    before = contents(tmp_path)
    hold_open(monkeypatch, tmp_path / name)
    with pytest.raises(calmix.CalmixError, match=f"{name}.*Close any program"):
        calibrate_into(tmp_path, seed=1)
    assert contents(tmp_path) == before


def test_a_file_opened_while_saving_leaves_a_matching_model_and_weights(tmp_path, monkeypatch):
    calibrate_into(tmp_path, seed=0)
    before = contents(tmp_path)
    hold_open(monkeypatch, tmp_path / "report.html", opens_after_the_check=True)
    with pytest.raises(calmix.CalmixError, match="Close any program"):
        calibrate_into(tmp_path, seed=1)
    for name in ("model.json", "weights.safetensors"):
        assert (tmp_path / name).read_bytes() == before[name]
    calmix.load(tmp_path)


@pytest.mark.usefixtures("prompt_progress")
def test_verbose_training_escapes_letters_that_the_output_lacks(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    rng = np.random.default_rng(0)
    table = {"größe": rng.normal(size=120), "вид": rng.choice(["кот", "bär"], 120)}

    train_briefly(table, "вид", model="mlp", verbose=True)

    printed = stream.buffer.getvalue().decode("cp1252")
    assert r"\u0432\u0438\u0434" in printed
    assert stream.errors == "strict"
