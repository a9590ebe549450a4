"""Measure the test NLL and accuracy of `calmix train` when it fine-tunes on a few hundred images.

The recipe was designed on the training images of "clothing" and "cifar10". The other sets were not
used for that. Each seed draws its own training images, and all seeds share the test images.

The script calls only `calmix.train`, so it also measures an older release: install that release,
and choose another --out. Finished runs are kept in --out, so a second call continues.

    python fine_tuning.py --data DIR --fashion FOLDER
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import cached, format_mean_and_std, make_parser, print_table
from images import LabelledImages, read_fashion_mnist, read_npz
from PIL import Image
from sklearn.datasets import load_digits

import calmix

SETS = ("clothing", "cifar10", "cifar100", "fashion", "digits")
TRAINING_IMAGES = 500  # including the validation set
MAX_TEST_IMAGES = 1000
CIFAR100_CLASSES = 20  # With all 100, a class would have only four images to train on.
DIGITS_TEST_IMAGES = 800


class ImageSet(NamedTuple):
    """The images from which a training set is drawn, and the test images."""

    pool: LabelledImages
    test: LabelledImages


def read_photos(folder: Path, side: int) -> LabelledImages:
    """Read a folder of photos for each class, as squares of this side."""
    files = sorted(folder.glob("*/*"))
    photos = [Image.open(file).convert("RGB").resize((side, side)) for file in files]
    return np.stack(photos), np.array([file.parent.name for file in files])


def first_classes(images: LabelledImages, n_classes: int) -> LabelledImages:
    x, y = images
    return x[y < n_classes], y[y < n_classes]


def read_set(name: str, options: argparse.Namespace) -> ImageSet:
    folder = options.data / "images"
    if name == "clothing":
        pool = read_photos(folder / "clothing/train", options.size)
        return ImageSet(pool, read_photos(folder / "clothing/test", options.size))
    if name == "cifar10":
        pool = read_npz(folder / "cifar10_train_10k.npz")
        return ImageSet(pool, read_npz(folder / "cifar10_test_5k.npz"))
    if name == "cifar100":
        pool = first_classes(read_npz(folder / "cifar100_train_10k.npz"), CIFAR100_CLASSES)
        test = first_classes(read_npz(folder / "cifar100_test_3k.npz"), CIFAR100_CLASSES)
        return ImageSet(pool, test)
    if name == "fashion":
        pool = read_fashion_mnist(options.fashion, "train", count=10_000)
        return ImageSet(pool, read_fashion_mnist(options.fashion, "t10k", MAX_TEST_IMAGES))

    digits = load_digits()
    x = np.rint(digits.images * 255 / 16).astype(np.uint8)  # Their pixels go from 0 to 16.
    y = digits.target
    first_test = len(y) - DIGITS_TEST_IMAGES
    return ImageSet(pool=(x[:first_test], y[:first_test]), test=(x[first_test:], y[first_test:]))


def write_sample(path: Path, images: LabelledImages, count: int, seed: int) -> Path:
    """Save a random sample of at most `count` images."""
    x, y = images
    chosen = np.random.default_rng(seed).permutation(len(y))[:count]
    np.savez(path, x=x[chosen], y=y[chosen])
    return path


def fine_tune(
    images: ImageSet, method: str, seed: int, options: argparse.Namespace
) -> dict[str, float]:
    """Train once, and return the calibrated model's test metrics and the processor time."""
    train = write_sample(options.out / "train.npz", images.pool, TRAINING_IMAGES, seed)
    test = write_sample(options.out / "test.npz", images.test, MAX_TEST_IMAGES, seed=0)
    start = time.process_time()
    run = calmix.train(
        train,
        test=test,
        model=options.model,
        freeze=False,
        size=options.size,
        epochs=options.epochs,
        method=method,
        seed=seed,
    )
    metrics = run.report.metrics
    return {
        "nll": metrics["nll"]["value"],
        "accuracy": metrics["accuracy"]["value"],
        "seconds": time.process_time() - start,
    }


def result_rows(options: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row of the table for each set and method."""
    setup = f"{options.model.replace('/', '-')}-{options.size}-{options.epochs}"
    for name in options.sets:
        images = read_set(name, options)
        for method in options.methods:
            results = []
            for seed in range(options.seeds):
                path = options.out / setup / f"{name}-{method}-{seed}.npz"
                results.append(cached(path, partial(fine_tune, images, method, seed, options)))
            nll = format_mean_and_std(result["nll"] for result in results)
            accuracy = format_mean_and_std(result["accuracy"] for result in results)
            seconds = np.mean([result["seconds"] for result in results])
            yield [name, method, nll, accuracy, f"{seconds:.0f}"]


def main() -> None:
    parser = make_parser(__doc__, data=True, out="build/fine-tuning")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--methods", nargs="+", default=["auto"], help="such as auto, none or sk")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, help="by default, calmix chooses")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's four files")
    options = parser.parse_args()
    if "fashion" in options.sets and options.fashion is None:
        parser.error("The set fashion needs --fashion.")
    print_table(["Set", "Method", "NLL", "Accuracy", "CPU seconds"], result_rows(options))


if __name__ == "__main__":
    main()
