"""Measure how many out-of-distribution (OOD) images a model for photos of clothing flags.

A ResNet-18 is tested in four ways: frozen and fine-tuned, by `calmix.train` and in `Calibrated`.
The first table gives the fraction of each test set that the model flags. A threshold from 100
validation images varies by chance, so the second table gives the fraction above the score of 99% of
the test photos of clothing.

CIFAR-10's images are enlarged from 32 pixels, so their blur alone gives them away. `--blur` takes
that clue away, by reducing the photos to 32 pixels first. `--default` tests the default of
`calmix.train` instead of the ResNet, on the photos' own files.

    python photo_outliers.py --data DIR
    python photo_outliers.py --data DIR --blur
    python photo_outliers.py --data DIR --default --size 224
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import timm
import torch
from common import format_mean_and_std, make_parser, print_table
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

import calmix
from calmix.nn import Calibrated

BACKBONE = "resnet18.a1_in1k"
TRAINING_PHOTOS = 500
VALIDATION_PHOTOS = 100  # of the training photos, as `calmix.train` holds out
FAMILIAR_PHOTOS = 400
CIFAR_IMAGES = 200
CIFAR_SIDE = 32
NOISE_IMAGES = 50
EPOCHS = 6
BATCH_SIZE = 25
LEARNING_RATE = 1e-3
FALSE_ALARM_RATE = 0.01
TEST_SETS = ["Clothing", "Noise", "CIFAR-10"]


class Photos(NamedTuple):
    """Images with their class ids and their files."""

    x: np.ndarray  # uint8 (n, size, size, 3)
    y: np.ndarray
    files: list[str]


class Flags(NamedTuple):
    """Whether each image was flagged, and its OOD score."""

    outlier: np.ndarray
    score: np.ndarray


def read_photos(folder: Path, count: int, side: int, size: int, rng: np.random.Generator) -> Photos:
    """Return a random sample of a folder of classes, as squares of `side` resized to `size`."""
    classes = sorted(path.name for path in folder.iterdir())
    files = rng.permutation(sorted(folder.glob("*/*")))[:count]
    squares = [ImageOps.fit(Image.open(file).convert("RGB"), (side, side)) for file in files]
    return Photos(
        x=np.stack([square.resize((size, size)) for square in squares]),
        y=np.array([classes.index(file.parent.name) for file in files]),
        files=[str(file) for file in files],
    )


def make_ood_sets(data: Path, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the images of noise, and those of CIFAR-10."""
    noise = rng.integers(256, size=(NOISE_IMAGES, size, size, 3), dtype=np.uint8)
    cifar = rng.permutation(np.load(data / "images/cifar10_test_5k.npz")["x"])[:CIFAR_IMAGES]
    enlarged = [Image.fromarray(image).resize((size, size)) for image in cifar]
    return [noise, np.stack(enlarged)]


def predict_flags(predictor: calmix.Predictor, test_sets: Sequence[object]) -> list[Flags]:
    frames = [predictor.predict_frame(images) for images in test_sets]
    return [
        Flags(frame["outlier"].to_numpy(), frame["outlier_score"].to_numpy()) for frame in frames
    ]


def train_default(photos: Photos, familiar: Photos, seed: int) -> calmix.Predictor:
    """Train with no options, on a table of the photos' files."""
    train = pd.DataFrame({"path": photos.files, "label": photos.y})
    # A test set keeps `train` from holding out photos for its report, which is not used here.
    test = pd.DataFrame({"path": familiar.files[:2], "label": familiar.y[:2]})
    return calmix.train(train, "label", task="classification", test=test, seed=seed).predictor


def train_resnet(photos: Photos, familiar: Photos, seed: int, freeze: bool) -> calmix.Predictor:
    """Train on the photos' pixels, with a small test set as in `train_default`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "train.npz", x=photos.x, y=photos.y)
        np.savez(folder / "test.npz", x=familiar.x[:2], y=familiar.y[:2])
        run = calmix.train(
            folder / "train.npz",
            test=folder / "test.npz",
            model=f"timm/{BACKBONE}",
            size=photos.x.shape[1],
            freeze=freeze,
            epochs=None if freeze else EPOCHS,
            seed=seed,
        )
    return run.predictor


@torch.no_grad()
def fit_linear_head(model: nn.Module, loader: list[tuple[Tensor, Tensor]]) -> None:
    """Give a model without a head one that is fitted to its frozen embeddings."""
    embeddings = torch.cat([model(x) for x, _ in loader])
    labels = torch.cat([y for _, y in loader])
    probe = LogisticRegression(C=0.1, max_iter=200).fit(embeddings, labels)
    model.reset_classifier(len(probe.classes_))
    model.get_classifier().weight.copy_(torch.from_numpy(probe.coef_))
    model.get_classifier().bias.copy_(torch.from_numpy(probe.intercept_))


def fine_tune(model: nn.Module, loader: list[tuple[Tensor, Tensor]]) -> None:
    """Train all the weights in a plain loop."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    model.train()
    for _ in range(EPOCHS):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    model.eval()


def flag_with_calibrated(photos: Photos, test_sets: list[np.ndarray], freeze: bool) -> list[Flags]:
    """Train the ResNet without calmix, and return the flags that `Calibrated` gives."""
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
    mean = torch.tensor(model.pretrained_cfg["mean"])
    std = torch.tensor(model.pretrained_cfg["std"])

    def batches(images: np.ndarray) -> tuple[Tensor, ...]:
        standardised = (torch.from_numpy(images) / 255 - mean) / std
        return standardised.permute(0, 3, 1, 2).split(BATCH_SIZE)

    loader = list(zip(batches(photos.x), torch.from_numpy(photos.y).split(BATCH_SIZE), strict=True))
    n_validation_batches = VALIDATION_PHOTOS // BATCH_SIZE
    reference = loader[n_validation_batches:]
    fit_linear_head(model, reference)
    if not freeze:
        fine_tune(model, reference)

    calibrated = Calibrated(model)
    calibrated.fit(loader[:n_validation_batches], reference=reference, verbose=False)
    flags = []
    for images in test_sets:
        results = [calibrated.predict(x) for x in batches(images)]
        outlier = np.concatenate([result.outlier for result in results])
        flags.append(Flags(outlier, np.concatenate([result.outlier_score for result in results])))
    return flags


def flags_by_model(options: argparse.Namespace, seed: int) -> dict[str, list[Flags]]:
    """Draw this seed's images, and return each model's flags for each of TEST_SETS."""
    rng = np.random.default_rng(seed)
    folder = options.data / "images/clothing"
    side = CIFAR_SIDE if options.blur else options.size
    photos = read_photos(folder / "train", TRAINING_PHOTOS, side, options.size, rng)
    familiar = read_photos(folder / "test", FAMILIAR_PHOTOS, side, options.size, rng)
    ood_sets = make_ood_sets(options.data, options.size, rng)
    if options.default:
        predictor = train_default(photos, familiar, seed)
        return {"`train`, default": predict_flags(predictor, [familiar.files, *ood_sets])}

    test_sets = [familiar.x, *ood_sets]
    flags = {}
    for name, freeze in [("frozen", True), ("fine-tuned", False)]:
        predictor = train_resnet(photos, familiar, seed, freeze)
        flags[f"`train`, {name}"] = predict_flags(predictor, test_sets)
        flags[f"`Calibrated`, {name}"] = flag_with_calibrated(photos, test_sets, freeze)
    return flags


def flagged_fractions(flags: list[Flags]) -> list[list[float]]:
    """Return each test set's flagged fraction, by the model's threshold and by an exact one."""
    exact_threshold = np.quantile(flags[0].score, 1 - FALSE_ALARM_RATE)
    return [
        [test_set.outlier.mean() for test_set in flags],
        [(test_set.score > exact_threshold).mean() for test_set in flags],
    ]


def main() -> None:
    parser = make_parser(__doc__, data=True)
    parser.add_argument("--size", type=int, default=64, help="the side of the images, in pixels")
    parser.add_argument("--seeds", type=int, default=3)
    variants = parser.add_mutually_exclusive_group()
    variants.add_argument("--blur", action="store_true", help="make the photos as blurred as CIFAR")
    variants.add_argument("--default", action="store_true", help="test the default of train")
    options = parser.parse_args()

    fractions: dict[str, list[list[list[float]]]] = {}
    for seed in range(options.seeds):
        for name, flags in flags_by_model(options, seed).items():
            fractions.setdefault(name, []).append(flagged_fractions(flags))

    for index, title in enumerate(["Flagged, %", "At 1% false flags, %"]):
        lines = []
        for name, by_seed in fractions.items():
            by_test_set = 100 * np.array(by_seed)[:, index].T
            lines.append([name, *(format_mean_and_std(values, 1) for values in by_test_set)])
        print_table([title, *TEST_SETS], lines)


if __name__ == "__main__":
    main()
