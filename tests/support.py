"""Made-up predictions and tables, and a way to run the command line."""

import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from typer.testing import CliRunner

import calmix
from calmix._training.experiment import TrainingData
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import TrainOptions
from calmix.cli import app
from calmix.report._run import describe_setup

ROOT = Path(__file__).parents[1]
ON_CPU = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT / "tests/uninstalled")}

# The vocabulary of `tickets`, and of the tiny text encoder that reads them.
TOPICS = ["refund", "login", "delivery"]
FILLER = ["a", "the", "very", "my", "is", "not"]
STRANGE = ["zebra", "quartz"]
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def softmax(logits):
    shares = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def simulated(rows, classes=3, temperature=1.0, seed=0):
    """Labels, and logits that `temperature` would calibrate."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (rows, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits * temperature


def gaussians(rows, scale=1.0, seed=0):
    """Targets, means, and standard deviations that are `scale` times too small."""
    rng = np.random.default_rng(seed)
    mean, std = rng.normal(30, 1, rows), rng.uniform(0.5, 2, rows)
    return rng.normal(mean, std * scale), mean, std


def flowers(rows=200, seed=0):
    """Numbers, a category and missing values; a class in `kind` and an amount in `price`."""
    rng = np.random.default_rng(seed)
    length, width, soil = (
        rng.normal(5, 1, rows),
        rng.normal(0, 1, rows),
        rng.choice(["clay", "sand", "peat"], rows),
    )
    score = 2 * (length - 5) + width + (soil == "clay") + rng.normal(0, 0.5, rows)
    return {
        "length": [f"{value:.2f}" for value in length],
        "width": ["" if row % 17 == 3 else f"{value:.2f}" for row, value in enumerate(width)],
        "soil": list(soil),
        "kind": list(np.array(["iris", "lily", "rose"])[np.digitize(score, [-0.8, 1.3])]),
        "price": [f"{1000 + 50 * value:.2f}" for value in score],
    }


def train_briefly(data, target=None, **options):
    """Train for one epoch without mixing, for a test of how the data are read."""
    return calmix.train(data, target, method="none", epochs=1, **options)


def saved_encoder(folder):
    """Return the section of a saved run's model.json that says how its inputs are encoded."""
    return json.loads(Path(folder, "model.json").read_text("utf-8"))["encoder"]


def prepare(data, target=None, seed=0, **options):
    """Read, split and encode the data as `train` would, without the time that training takes."""
    read = TrainingData.read(TrainingRequest(TrainOptions(data, target, **options)))
    return read.prepare(read.split(seed), seed)


def describe(data, target=None, **options):
    """Return the lines of a report's `description` that are known before training."""
    return describe_setup(prepare(data, target, **options).setup)


def mixed_table(rows=700, seed=0):
    """Flowers, with a column of every other kind."""
    rng, frame = np.random.default_rng(seed), pd.DataFrame(flowers(rows, seed))
    return frame.assign(
        sown=(np.datetime64("2022-01-01") + rng.integers(800, size=rows)).astype(str),
        farm=[f"farm {number}" for number in rng.integers(130, size=rows)],
        shade=rng.random(rows) < 0.5,
        rain=np.where(rng.random(rows) < 0.2, np.nan, rng.gamma(2, 3, rows)),
        serial=rng.normal(1e7, 30, rows),
    )


def write_csv(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return {name: list(cells) for name, *cells in zip(*csv.reader(file), strict=True)}


def run(*arguments, status=0):
    result = CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert status is None or result.exit_code == status, result.output
    return result


def run_json(*arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(run(*arguments, "--json").stdout, parse_constant=refuse)


def refusal(*arguments):
    """The one message of a command that must fail."""
    [message] = [
        line for line in run(*arguments, status=2).stderr.splitlines() if line.startswith("Error: ")
    ]
    return message


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*arguments):
    """Two processes on loopback, on the CPU."""
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command = [*launcher, f"--master-port={free_port()}", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=240, env=ON_CPU, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def blobs(count, seed=0, size=16):
    """uint8 images of noise, each brighter in one colour, and that colour's number."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 3
    return (rng.integers(0, 140, (count, size, size, 3)) + 100 * np.eye(3)[y, None, None]).astype(
        np.uint8
    ), y


def write_images(folder, count, seed=0, classes=("red", "green", "blue"), size=16):
    """A folder for each class. Returns the paths, and the classes' numbers."""
    x, y = blobs(count, seed, size)
    paths = [Path(folder, classes[label], f"{number}.png") for number, label in enumerate(y)]
    for path, pixels in zip(paths, x, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths, y


def save_tiny_resnet(folder):
    """Save a timm network with random weights as a pretrained one is saved, and return it."""
    import timm

    arguments = {"channels": (8, 8, 8, 16)}
    model = timm.create_model("test_resnet", **arguments).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.8}
    folder.mkdir()
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def one_feature_table(rows=300):
    """A feature `x`, and a class `kind` and an `amount` that follow it loosely."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    kind = np.array(["a", "b", "c"])[np.digitize(x + rng.normal(size=rows), [-0.5, 0.7])]
    return pd.DataFrame(
        {"x": x, "kind": kind, "amount": np.exp(3 + x / 2 + rng.normal(0, 0.5, rows)).round(2)}
    )


def noise(rows=300, columns=10, seed=0, levels=None):
    """Random features, and two classes in `y` that have nothing to do with them."""
    rng = np.random.default_rng(seed)
    x = (
        rng.normal(size=(rows, columns))
        if levels is None
        else rng.integers(levels, size=(rows, columns))
    )
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.integers(2, size=rows))


def jittered(frame, times=5, jitter=0.05):
    """Repeat each row, and add noise to all its columns but the last."""
    rng = np.random.default_rng(1)
    repeated = frame.loc[frame.index.repeat(times)].reset_index(drop=True)
    for name in frame.columns[:-1]:
        repeated[name] += rng.normal(0, jitter, len(repeated))
    return repeated


def rules(rows, seed=0):
    """Classes and an amount that change in steps, among columns of noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(12, rows))
    level = (x[0] > 0.3) * (x[1] > 0.4) + 2 * (x[2] > 0.6) * (x[0] < 0.8)
    return {f"x{k}": values for k, values in enumerate(x)}, level, level + rng.normal(0, 0.05, rows)


def tickets(rows=400, seed=0):
    """A text `body` that names the `topic`, and `hours` that follow the topic and the `age`."""
    rng = np.random.default_rng(seed)
    topic = rng.integers(3, size=rows)
    age = rng.normal(size=rows)
    body = [" ".join([*rng.choice(FILLER, 6), TOPICS[k]]) for k in topic]
    return pd.DataFrame(
        {"body": body, "age": age, "topic": np.array(TOPICS)[topic], "hours": 2.0 * topic + 2 * age}
    )
