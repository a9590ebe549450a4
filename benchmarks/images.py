"""Compare `calmix train` on small images with the same recipe under other mixing methods.

The default ("auto") is SK Mixup with adaptive mixing. Its test accuracy, NLL and ECE are compared
with those of no mixing, Mixup and CutMix. The margins are 95% confidence intervals over the seeds.

The baseline without mixing gets its own best number of epochs: the default number is halved for as
long as that lowers the first seed's test NLL. Choosing on the test set favours this baseline,
whereas a few hundred validation images could weaken it by chance.

Finished runs are kept in --out, so a second call continues.

    python images.py 2k 10k:auto,none --data DIR
"""

import argparse
import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import make_parser, print_table, run_calmix
from scipy import stats

CASES = {
    "10k": "CIFAR-10, 10,000 images",
    "2k": "CIFAR-10, 2,000 images",
    "noisy": "CIFAR-10, 10,000, a quarter of the labels random",
    "cifar100": "CIFAR-100, 10,000 images",
    "fashion": "Fashion-MNIST, 10,000 images",
}
METHODS = {"auto": "Adaptive SK Mixup", "none": "No mixing", "mixup": "Mixup", "cutmix": "CutMix"}
SMALL_TRAINING_IMAGES = 2000  # in the case "2k"
LABEL_NOISE = 0.25  # in the case "noisy"
FASHION_TRAINING_IMAGES = 10_000
FASHION_TEST_IMAGES = 5000

LabelledImages = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Files:
    """The .npz files of a case's images."""

    train: Path
    test: Path


@dataclass(frozen=True)
class Run:
    """A finished run's length and test metrics."""

    epochs: int
    accuracy: float
    nll: float
    ece: float


def read_fashion_mnist(folder: Path, part: str, count: int) -> LabelledImages:
    """Read the first images and labels of the part "train" or "t10k", skipping the IDX headers."""
    image_bytes = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    label_bytes = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(image_bytes, np.uint8, offset=16).reshape(-1, 28, 28)
    y = np.frombuffer(label_bytes, np.uint8, offset=8)
    return x[:count], y[:count]


def read_npz(path: Path, count: int | None = None) -> LabelledImages:
    with np.load(path) as file:
        return file["x"][:count], file["y"][:count]


def write_npz(path: Path, images: LabelledImages, label_noise: float, seed: int) -> None:
    """Save images of ten classes, with a fraction of their labels drawn at random."""
    x, y = images
    rng = np.random.default_rng(seed)
    is_random = rng.random(len(y)) < label_noise
    np.savez(path, x=x, y=np.where(is_random, rng.integers(10, size=len(y)), y))


def prepare_files(case: str, options: argparse.Namespace) -> Files:
    """Return a case's files, writing them to --out if they are not in --data as they are."""
    folder = options.data / "images"
    cifar10 = Files(folder / "cifar10_train_10k.npz", folder / "cifar10_test_5k.npz")
    if case == "10k":
        return cifar10
    if case == "cifar100":
        return Files(folder / "cifar100_train_10k.npz", folder / "cifar100_test_3k.npz")

    if case == "fashion":
        train = read_fashion_mnist(options.fashion, "train", FASHION_TRAINING_IMAGES)
        test = read_fashion_mnist(options.fashion, "t10k", FASHION_TEST_IMAGES)
    else:
        train = read_npz(cifar10.train, SMALL_TRAINING_IMAGES if case == "2k" else None)
        test = read_npz(cifar10.test)
    # The test labels are as noisy as the training labels, and every run gets the same ones.
    label_noise = LABEL_NOISE if case == "noisy" else 0
    files = Files(options.out / f"{case}-train.npz", options.out / f"{case}-test.npz")
    write_npz(files.train, train, label_noise, seed=0)
    write_npz(files.test, test, label_noise, seed=1)
    return files


def read_run(folder: Path) -> Run:
    """Read a finished run's results from its folder."""
    summary = json.loads((folder / "metrics.json").read_text())
    return Run(
        epochs=summary["epochs"]["run"],
        accuracy=summary["metrics"]["accuracy"]["value"],
        nll=summary["metrics"]["nll"]["value"],
        ece=summary["metrics"]["ece"]["value"],
    )


def train(files: Files, out: Path, method: str, seed: int, epochs: int | None = None) -> Run:
    """Return a run's results, and train it first unless an earlier call has finished it."""
    name = f"{method}-{seed}"
    flags = ["--test", files.test, "--method", method, "--seed", seed]
    if epochs is not None:
        name += f"-{epochs}"
        flags += ["--epochs", epochs]
    if not (out / name / "metrics.json").exists():
        run_calmix("train", files.train, *flags, "--out", out / name, "--overwrite")
    return read_run(out / name)


def tune_unmixed_epochs(files: Files, out: Path) -> int | None:
    """Return the best number of epochs without mixing, or None if that is the default."""
    best_run = train(files, out, "none", seed=0)
    best_epochs = None
    while best_run.epochs // 2 > 1:
        epochs = best_run.epochs // 2
        shorter_run = train(files, out, "none", seed=0, epochs=epochs)
        if shorter_run.nll >= best_run.nll:
            break
        best_run = shorter_run
        best_epochs = epochs
    return best_epochs


def format_mean(values: list[float], spec: str) -> str:
    """Format the mean over the seeds, with the margin of its 95% confidence interval."""
    mean = format(np.mean(values), spec)
    if len(values) == 1:
        return mean
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean} ± {format(margin, spec.removeprefix('+'))}"


def format_nll_change(runs: list[Run], baseline_runs: list[Run]) -> str:
    """Format the relative change in NLL. Runs with the same seed have the same split, and pair."""
    pairs = zip(runs, baseline_runs, strict=True)
    return format_mean([run.nll / baseline.nll - 1 for run, baseline in pairs], "+.1%")


def compare_methods(argument: str, options: argparse.Namespace) -> Iterator[list[object]]:
    """Yield a row of the table for each method of a CASE[:METHODS] argument."""
    case, _, method_list = argument.partition(":")
    methods = method_list.split(",") if method_list else list(METHODS)
    files = prepare_files(case, options)
    out = options.out / case
    epochs = {"none": tune_unmixed_epochs(files, out)} if "none" in methods else {}
    runs_by_method = {
        method: [
            train(files, out, method, seed, epochs.get(method)) for seed in range(options.seeds)
        ]
        for method in methods
    }
    for method, runs in runs_by_method.items():
        change = ""
        if method != "auto" and "auto" in runs_by_method:
            change = format_nll_change(runs_by_method["auto"], runs)
        case_title = CASES[case] if method == methods[0] else ""
        yield [
            case_title,
            METHODS[method],
            runs[0].epochs,
            format_mean([run.accuracy for run in runs], ".1%"),
            format_mean([run.ece for run in runs], ".3f"),
            format_mean([run.nll for run in runs], ".3f"),
            change,
        ]


def main() -> None:
    """Print the comparison of the methods for each case on the command line."""
    parser = make_parser(__doc__, data=True, out="build/images")
    parser.add_argument(
        "cases", nargs="+", metavar="CASE[:METHODS]", help=f"{', '.join(CASES)}; as in 2k:auto,none"
    )
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    header = ["Case", "Method", "Epochs", "Accuracy", "ECE", "NLL", "SK Mixup's NLL against it"]
    print_table(header, (line for case in options.cases for line in compare_methods(case, options)))


if __name__ == "__main__":
    main()
