"""The jobs on neural networks: mixing, `Calibrated`, and training on images and on text."""

import shutil
import statistics
from collections.abc import Iterator
from functools import partial

import mixing_step
import numpy as np
import pandas as pd
import timm
import torch
from timm.data import Mixup as TimmMixup
from torchvision.transforms import v2

from calmix.mixing import SKMixup
from calmix.nn import Calibrated
from speed.epochs import time_epochs
from speed.timing import COMMAND_LINE, PYTHON, Setup, Times, Timing

CLASSES = 10
FEATURES = 512  # for each image
MIXER_TARGET = 0.9  # against torchvision, on the small batch
PHOTOS_TARGET = 1.1
TINY_PHOTO_STRIDE = 20  # With --tiny, one photo in this many is used.
EPOCHS = 4
EMBEDDING_ALONE = "transformers, only embedding"


def describe(x: torch.Tensor) -> str:
    return "×".join(map(str, x.shape))


def mixer(setup: Setup) -> Iterator[Timing]:
    """Time one call that mixes images and labels. SK Mixup is given the features to compare."""
    synchronize = torch.get_device_module(setup.device).synchronize
    torchvision_mixup = v2.MixUp(num_classes=CLASSES)
    timm_mixup = TimmMixup(mixup_alpha=1.0, mode="elem", label_smoothing=0, num_classes=CLASSES)
    for batch_size, pixels, rounds, repeats, target in [
        (128, 32, 60, 20, MIXER_TARGET),
        (64, 224, 11, 3, None),
    ]:
        x = torch.randn(batch_size, 3, pixels, pixels, device=setup.device)
        y = torch.randint(CLASSES, (batch_size,), device=setup.device)
        features = torch.randn(batch_size, FEATURES, device=setup.device)
        mix = partial(SKMixup(), x, y, num_classes=CLASSES, features=features)
        time_against = partial(
            setup.time_calls, mix, rounds=rounds, repeats=repeats, synchronize=synchronize
        )
        times = time_against(partial(torchvision_mixup, x, y))
        yield Timing("`SKMixup`", PYTHON, describe(x), "torchvision's `MixUp`", times, target)
        times = time_against(partial(timm_mixup, x.clone(), y))  # timm overwrites its input
        yield Timing("`SKMixup`", PYTHON, describe(x), "timm's `Mixup`, for each example", times)


def training_step(setup: Setup) -> Iterator[Timing]:
    """Time a step with SK Mixup, on two networks of mixing_step.py, which times every method."""
    device = torch.device(setup.device)
    synchronize = torch.get_device_module(device).synchronize
    for name, network, batch_size, rounds in [
        ("Five layers", mixing_step.five_layer_network(), 128, 60),
        ("ResNet-18", mixing_step.resnet18(), 16, 11),
    ]:
        step = mixing_step.Step(network, batch_size, device)
        for space in ("memory", "embedding"):
            times = setup.time_calls(
                partial(step, SKMixup(space=space)),
                partial(step, None),
                rounds=rounds,
                synchronize=synchronize,
            )
            job = f'A step with `SKMixup(space="{space}")`'
            yield Timing(job, PYTHON, f"{name}, {describe(step.x)}", "A bare step", times)


def calibrated_model(setup: Setup) -> Iterator[Timing]:
    """Time `Calibrated.predict`, with prediction sets, abstention and the outlier flag."""
    model = timm.create_model("resnet18", num_classes=CLASSES).eval()
    loader = [(torch.randn(50, 3, 32, 32), torch.randint(CLASSES, (50,))) for _ in range(10)]
    calibrated = Calibrated(model, "temperature")
    calibrated.fit(loader[:5], reference=loader[5:], verbose=False)
    for batch_size, pixels, rounds in [(1, 64, 60), (1, 224, 30), (8, 224, 9)]:
        x = torch.randn(batch_size, 3, pixels, pixels)
        predict = partial(calibrated.predict, x, level=0.9, error_rate=0.05)
        with torch.no_grad():
            times = setup.time_calls(predict, partial(model, x), rounds=rounds)
        description = f"ResNet-18, {describe(x)}"
        yield Timing("`Calibrated.predict`", PYTHON, description, "The model alone", times)


def train_on_small_images(setup: Setup) -> Iterator[Timing]:
    """Time an epoch of `train` on CIFAR-10, with its augmentation, validation and checkpoint."""
    file = setup.scratch / "images.npz"
    with np.load(setup.data / "images/cifar10_train_10k.npz") as images:
        y = images["y"]
        chosen = np.random.default_rng(0).permutation(len(y))[: setup.rows(len(y))]
        np.savez(file, x=images["x"][chosen], y=y[chosen])
    timer = time_epochs(file, epochs=2 if setup.is_tiny else EPOCHS)
    # The first epoch is left out, because it includes the start-up.
    times = Times(
        statistics.median(timer.calmix_seconds[1:]), statistics.median(timer.bare_seconds[1:])
    )
    description = f"CIFAR-10, {len(timer.bare_loop.y):,} images"
    yield Timing("An epoch of `train`", PYTHON, description, "A bare loop", times)


def train_on_photos(setup: Setup) -> Iterator[Timing]:
    """Time `calmix train` on all the photos. On a sample, its fixed costs would dominate."""
    source = setup.data / "images/clothing"
    folder = setup.scratch / "photos"
    files = sorted(source.glob("*/*/*"))[:: TINY_PHOTO_STRIDE if setup.is_tiny else 1]
    for file in files:
        copy = folder / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    command = ["train", folder, "--out", setup.scratch / "run"]
    times = setup.time_commands(command, ["embed_photos", folder], rounds=1)
    description = f"{len(files):,} photos"
    yield Timing("`train`", COMMAND_LINE, description, EMBEDDING_ALONE, times, PHOTOS_TARGET)


def train_on_text(setup: Setup) -> Iterator[Timing]:
    """Time `calmix train` on TREC's questions, with a frozen encoder."""
    train = setup.scratch / "trec_train.csv"
    test = setup.scratch / "trec_test.csv"
    n_texts = 0
    for file in (train, test):
        frame = pd.read_csv(setup.data / "text" / file.name, usecols=["text", "label"])
        frame = frame[: setup.rows(len(frame))]
        frame.to_csv(file, index=False)
        n_texts += len(frame)
    command = ["train", train, "--test", test, "--target", "label", "--text", "text", "--freeze"]
    command += ["--out", setup.scratch / "run"]
    times = setup.time_commands(command, ["embed_texts", train, test], rounds=1)
    description = f"TREC, {n_texts:,} texts"
    yield Timing("`train --text --freeze`", COMMAND_LINE, description, EMBEDDING_ALONE, times)
