import base64
import io
import json
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    ON_CPU,
    blobs,
    contents,
    free_port,
    read_csv,
    refusal,
    run,
    run_json,
    torchrun,
    write_csv,
    write_images,
)

import calmix
from calmix._models.images import images
from calmix._runs import checkpoint


@pytest.fixture
def photos(tmp_path):
    write_images(tmp_path / "photos", 123)
    return tmp_path / "photos"


def started(*arguments, **environment):
    command = [sys.executable, "-m", "calmix", *map(str, arguments)]
    return subprocess.Popen(
        command, env=ON_CPU | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finished(process):
    output, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    return output


def interrupt_after(epochs, monkeypatch):
    write = checkpoint.Checkpoint.write
    written = []

    def interrupting(*arguments):
        written.append(write(*arguments))
        if len(written) == epochs:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "write", interrupting)


@pytest.mark.renders
def test_from_a_folder_to_predictions(photos, tmp_path, monkeypatch):
    # These images are too easy to need mixing, so make the scheduler see overfitting.
    monkeypatch.setattr("calmix.mixing._scheduler.OVERFITTING_GAP", -2)
    monkeypatch.setattr("calmix.mixing._scheduler.MIN_EPOCHS_LEFT", 0)
    out = tmp_path / "run"
    result = run_json("train", photos, "--epochs", 10, "--out", out)
    assert result["metrics"]["accuracy"]["value"] == 1
    assert result["method"]["space"] == "memory"
    assert [len(result["robustness"][name]) for name in ("noise", "blur")] == [5, 5]
    assert len(contents(out)) == 5
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(
        text in page
        for text in ("Sample mixes", "data:image/png;base64,", "Under noise", "Under blur")
    )

    run("predict", out, photos, "--out", tmp_path / "all.csv")
    everything = read_csv(tmp_path / "all.csv")
    tested = read_csv(out / "predictions.csv")
    assert (
        everything["label"]
        == everything["prediction"]
        == [file.split("/")[0] for file in everything["file"]]
    )
    same = [float(everything["p_red"][everything["file"].index(file)]) for file in tested["file"]]
    assert same == pytest.approx([float(cell) for cell in tested["p_red"]], abs=1e-3)
    assert run_json("audit", tmp_path / "all.csv")["rows"] == 123

    (tmp_path / "new/monday").mkdir(parents=True)
    Image.fromarray(np.uint8(np.indices((40, 30)).sum(axis=0) // 8 % 2 * 255)).save(
        tmp_path / "new/monday/stripes.jpg"
    )
    for source in ("new", "new/monday/stripes.jpg"):
        run("predict", out, tmp_path / source, "--out", tmp_path / "new.csv")
        assert read_csv(tmp_path / "new.csv")["outlier"] == ["true"]
        assert "label" not in read_csv(tmp_path / "new.csv")
    predictor = calmix.load(out)
    assert predictor.predict(blobs(3, seed=5)[0]).tolist() == ["red", "green", "blue"]
    assert predictor.predict([photos / "blue/2.png", photos / "red/0.png"]).tolist() == [
        "blue",
        "red",
    ]


@pytest.mark.renders
def test_confident_mistakes_are_shown_as_the_images_they_are(photos, tmp_path):
    write_images(tmp_path / "test", 9, seed=1)
    (tmp_path / "test/red/3.png").rename(tmp_path / "test/green/<b>.png")
    made = calmix.train(photos, test=tmp_path / "test", epochs=5, out=tmp_path / "run")
    result = made.report.to_dict()
    assert [row["file"] for row in result["review"]["confidently_wrong"]] == ["green/<b>.png"]
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    [shown] = re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="true green', page)
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(shown))), blobs(9, seed=1)[0][3])
    assert "<b>" not in page


@pytest.mark.renders
def test_regression_from_a_table_of_paths(tmp_path):
    paths, y = write_images(tmp_path, 90)
    amounts = 100 * y + np.random.default_rng(0).normal(size=90)
    table = write_csv(
        tmp_path / "t.csv", {"path": paths, "grams": amounts, "site": ["a", "b"] * 45}
    )
    result = run_json(
        "train",
        table,
        "--target",
        "grams",
        "--group",
        "site",
        "--epochs",
        20,
        "--out",
        tmp_path / "run",
    )
    assert result["metrics"]["rmse"]["value"] < 30
    assert len(result["groups"]) == 2
    run(
        "predict",
        tmp_path / "run",
        table,
        "--keep",
        "site",
        "--level",
        0.8,
        "--out",
        tmp_path / "out.csv",
    )
    assert list(read_csv(tmp_path / "out.csv"))[:5] == ["site", "file", "label", "mean", "std"]


@pytest.mark.parametrize(
    "options",
    [
        "--augment none --method none",
        "--augment jitter --method cutmix",
        "--augment autoaugment --method manifold",
        "--augment randaugment --method cmixup",
        "--model resnet18 --method regmixup --size 8",
        "--model timm/test_resnet --size 32",
    ],
)
def test_other_recipes_learn_and_load(photos, tmp_path, options):
    run("train", photos, *options.split(), "--epochs", 6, "--out", tmp_path / "run")
    x, y = blobs(30, seed=3)
    assert (
        calmix.load(tmp_path / "run").predict(x) == np.array(["red", "green", "blue"])[y]
    ).mean() > 0.6


def test_pretrained_weights_are_fetched_for_training_only(photos, tmp_path, monkeypatch):
    import timm

    create = timm.create_model
    online = [False]

    def hub(name, pretrained, **settings):
        if pretrained and not online[0]:
            raise ConnectionError("no route")
        return create(name, pretrained=False, **settings)

    monkeypatch.setattr(timm, "create_model", hub)
    command = [
        "train",
        photos,
        "--model",
        "timm/test_resnet.r160_in1k",
        "--size",
        32,
        "--epochs",
        1,
        "--out",
        tmp_path / "run",
    ]
    assert "Cannot download the weights of timm/test_resnet.r160_in1k: no route" in refusal(
        *command
    )
    online[0] = True
    run(*command)
    online[0] = False
    assert calmix.load(tmp_path / "run").predict_proba(photos).shape == (123, 3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="exact only on a CPU")
@pytest.mark.usefixtures("narrow_networks")
def test_streaming_and_test_labels_change_nothing(photos, tmp_path, monkeypatch):
    x, y = blobs(12, seed=1)
    for name, labels in (("kept", y), ("streamed", y[::-1])):
        np.savez(tmp_path / "test.npz", x=x, y=labels)
        run(
            "train",
            photos,
            "--test",
            tmp_path / "test.npz",
            "--augment",
            "jitter",
            "--epochs",
            2,
            "--out",
            tmp_path / name,
        )
        monkeypatch.setattr(images, "IN_MEMORY_BYTES", 0)
    for name in ("model.json", "weights.safetensors"):
        assert contents(tmp_path / "kept")[name] == contents(tmp_path / "streamed")[name]


def test_resuming_after_a_kill_gives_the_same_weights(photos, tmp_path):
    command = ["train", photos, "--epochs", 14]
    victim = started(*command, "--out", tmp_path / "broken")
    while not (tmp_path / "broken/checkpoint.safetensors").exists() and victim.poll() is None:
        time.sleep(0.01)
    time.sleep(0.1)
    victim.send_signal(signal.SIGKILL)
    victim.communicate()
    assert not (tmp_path / "broken/model.json").exists()
    finished(started(*command, "--out", tmp_path / "broken", "--resume"))
    finished(started(*command, "--out", tmp_path / "whole"))
    broken = contents(tmp_path / "broken")
    whole = contents(tmp_path / "whole")
    assert broken.keys() == whole.keys()
    assert broken["weights.safetensors"] == whole["weights.safetensors"]


@pytest.mark.parametrize("epochs", [2, 4])
@pytest.mark.parametrize(
    "options", [[], ["--model", "timm/test_resnet", "--size", 32, "--augment", "randaugment"]]
)
@pytest.mark.usefixtures("narrow_networks")
def test_ctrl_c_keeps_the_work(photos, tmp_path, monkeypatch, epochs, options):
    command = [
        "train",
        photos,
        "--epochs",
        4,
        "--method",
        "sk",
        "--set",
        "space=memory",
        *options,
        "--out",
    ]
    with monkeypatch.context() as patch:
        interrupt_after(epochs, patch)
        assert "--resume" in run(*command, tmp_path / "broken", status=130).stderr
    assert run_json(*command, tmp_path / "broken", "--resume")["epochs"]["run"] == 4
    if not torch.cuda.is_available():
        run(*command, tmp_path / "whole")
        assert (
            contents(tmp_path / "broken")["model.json"]
            == contents(tmp_path / "whole")["model.json"]
        )


@pytest.mark.usefixtures("narrow_networks")
def test_resuming_something_else_is_refused_and_loses_nothing(photos, tmp_path, monkeypatch):
    out = tmp_path / "run"
    command = ["train", photos, "--epochs", 2, "--out", out]
    run(*command)
    assert "nothing to resume" in refusal(*command, "--resume")
    with monkeypatch.context() as patch:
        interrupt_after(1, patch)
        run(*command, "--overwrite", status=130)
    saved = contents(out)
    assert calmix.load(out).task == "classification"
    assert "--resume" in refusal(*command)
    assert "--epochs 2, not 3" in refusal(*command, "--resume", "--epochs", 3)
    assert "--method auto, not mixup" in refusal(*command, "--resume", "--method", "mixup")
    write_images(photos, 123, seed=9)
    assert "other images or labels" in refusal(*command, "--resume")
    assert contents(out) == saved
    (out / "checkpoint.safetensors").write_bytes(saved["checkpoint.safetensors"][:999])
    assert "damaged" in refusal(*command, "--resume")


@pytest.mark.parametrize("launch", ["devices", "nodes", "torchrun"])
def test_two_processes_score_every_test_row_once(photos, tmp_path, launch):
    command = ["train", photos, "--epochs", 10, "--out", tmp_path / "run", "--json"]
    if launch == "nodes":
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "OMP_NUM_THREADS": "1",
        }
        output = "".join(
            map(
                finished,
                [started(*command, "--nodes", 2, NODE_RANK=rank, **shared) for rank in "01"],
            )
        )
    else:
        output = (
            torchrun("-m", "calmix", *command)
            if launch == "torchrun"
            else finished(started(*command, "--devices", 2))
        )
    result = json.loads(output)
    files = read_csv(tmp_path / "run/predictions.csv")["file"]
    assert result["rows"] == len(files) == len(set(files)) == 25
    assert result["metrics"]["accuracy"]["value"] == 1


@pytest.mark.usefixtures("narrow_networks")
def test_a_lone_process_is_the_first_whatever_job_it_runs_inside(photos, tmp_path, monkeypatch):
    for name in ("NODE_RANK", "LOCAL_RANK", "RANK"):
        monkeypatch.setenv(name, "1")
    command = ["train", photos, "--epochs", 1, "--out", tmp_path / "run"]
    assert run_json(*command)["rows"] == 25
    assert "--overwrite" in refusal(*command)
    assert "NODE_RANK" in refusal(*command, "--overwrite", "--devices", 2)


def test_options_that_do_not_fit(photos, tmp_path):
    out = ["--out", tmp_path / "run"]
    assert "MASTER_ADDR" in refusal("train", photos, "--nodes", 2, *out)
    assert "--devices" in refusal("train", photos, "--devices", 0, *out)
    assert "no columns" in refusal("train", photos, "--target", "kind", *out)
    assert "read as part of the data" in refusal("train", photos, "--out", photos / "run")
    assert "one image" in refusal("train", photos / "red/0.png", *out)
    table = write_csv(
        tmp_path / "t.csv", {"photo": ["gone.png"] * 30, "a": range(30), "y": [0, 1] * 15}
    )
    assert "images that exist" in refusal(
        "train", table, "--target", "y", "--model", "convnet", *out
    )
