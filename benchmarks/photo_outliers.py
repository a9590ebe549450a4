"""Measure how many out-of-distribution (OOD) images a ResNet-18 for photos of clothing flags.

Three models are tested: `calmix.train` with the backbone frozen and fine-tuned, and `Calibrated`
around the frozen backbone with a linear head. The first table gives the fraction of each test set
that the model flags. A threshold from 100 validation images varies by chance, so the second table
gives the fraction above the score of 99% of the test photos of clothing.

    python photo_outliers.py --data DIR
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
from common import format_mean_and_std, make_parser, print_table
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression

import calmix
from calmix.nn import Calibrated

BACKBONE = "resnet18.a1_in1k"
TRAINING_PHOTOS = 500
VALIDATION_PHOTOS = 100  # of the training photos, as `calmix.train` holds out
FAMILIAR_PHOTOS = 400
CIFAR_IMAGES = 200
NOISE_IMAGES = 50
EPOCHS = 6
BATCH_SIZE = 50
FALSE_ALARM_RATE = 0.01
TEST_SETS = ["Clothing", "Noise", "CIFAR-10"]


class Photos(NamedTuple):
    """Images and their class ids."""

    x: np.ndarray  # uint8 (n, size, size, 3)
    y: np.ndarray


class Flags(NamedTuple):
    """Whether each image was flagged, and its OOD score."""

    outlier: np.ndarray
    score: np.ndarray


def read_photos(folder: Path, count: int, size: int, rng: np.random.Generator) -> Photos:
    """Return a random sample of the photos in a folder of classes, cropped to squares."""
    classes = sorted(path.name for path in folder.iterdir())
    files = rng.permutation(sorted(folder.glob("*/*")))[:count]
    squares = [ImageOps.fit(Image.open(file).convert("RGB"), (size, size)) for file in files]
    return Photos(np.stack(squares), np.array([classes.index(file.parent.name) for file in files]))


def make_test_sets(data: Path, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the images of each of TEST_SETS."""
    familiar = read_photos(data / "images/clothing/test", FAMILIAR_PHOTOS, size, rng)
    noise = rng.integers(256, size=(NOISE_IMAGES, size, size, 3), dtype=np.uint8)
    cifar = rng.permutation(np.load(data / "images/cifar10_test_5k.npz")["x"])[:CIFAR_IMAGES]
    enlarged = [Image.fromarray(image).resize((size, size)) for image in cifar]
    return [familiar.x, noise, np.stack(enlarged)]


def flag_with_train(
    photos: Photos, test_sets: list[np.ndarray], seed: int, **options: object
) -> list[Flags]:
    """Train with calmix, and return the flags that the run gives for each test set."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "train.npz", **photos._asdict())
        # A test set keeps `train` from holding out photos for its report, which is not used here.
        np.savez(folder / "test.npz", x=test_sets[1][:10], y=photos.y[:10])
        run = calmix.train(
            folder / "train.npz",
            test=folder / "test.npz",
            model=f"timm/{BACKBONE}",
            size=photos.x.shape[1],
            seed=seed,
            **options,
        )
    frames = [run.predictor.predict_frame(images) for images in test_sets]
    return [
        Flags(frame["outlier"].to_numpy(), frame["outlier_score"].to_numpy()) for frame in frames
    ]


@torch.no_grad()
def flag_with_calibrated(photos: Photos, test_sets: list[np.ndarray]) -> list[Flags]:
    """Fit a linear head on the frozen backbone, and return the flags that `Calibrated` gives."""
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
    mean = torch.tensor(model.pretrained_cfg["mean"])
    std = torch.tensor(model.pretrained_cfg["std"])

    def batches(images: np.ndarray) -> tuple[torch.Tensor, ...]:
        standardised = (torch.from_numpy(images) / 255 - mean) / std
        return standardised.permute(0, 3, 1, 2).split(BATCH_SIZE)

    loader = list(zip(batches(photos.x), torch.from_numpy(photos.y).split(BATCH_SIZE), strict=True))
    n_validation_batches = VALIDATION_PHOTOS // BATCH_SIZE
    reference = loader[n_validation_batches:]
    embeddings = torch.cat([model(x) for x, _ in reference])
    probe = LogisticRegression(C=0.1, max_iter=200).fit(embeddings, photos.y[VALIDATION_PHOTOS:])
    model.reset_classifier(len(probe.classes_))
    model.get_classifier().weight.copy_(torch.from_numpy(probe.coef_))
    model.get_classifier().bias.copy_(torch.from_numpy(probe.intercept_))

    calibrated = Calibrated(model)
    calibrated.fit(loader[:n_validation_batches], reference=reference, verbose=False)
    flags = []
    for images in test_sets:
        results = [calibrated.predict(x) for x in batches(images)]
        outlier = np.concatenate([result.outlier for result in results])
        flags.append(Flags(outlier, np.concatenate([result.outlier_score for result in results])))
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
    options = parser.parse_args()

    fractions: dict[str, list[list[list[float]]]] = {}
    for seed in range(options.seeds):
        rng = np.random.default_rng(seed)
        folder = options.data / "images/clothing/train"
        photos = read_photos(folder, TRAINING_PHOTOS, options.size, rng)
        test_sets = make_test_sets(options.data, options.size, rng)
        flags_by_model = {
            "`train`, frozen": flag_with_train(photos, test_sets, seed, freeze=True),
            "`train`, fine-tuned": flag_with_train(
                photos, test_sets, seed, freeze=False, epochs=EPOCHS
            ),
            "`Calibrated`, frozen": flag_with_calibrated(photos, test_sets),
        }
        for name, flags in flags_by_model.items():
            fractions.setdefault(name, []).append(flagged_fractions(flags))

    for index, title in enumerate(["Flagged, %", "At 1% false flags, %"]):
        lines = []
        for name, by_seed in fractions.items():
            by_test_set = 100 * np.array(by_seed)[:, index].T
            lines.append([name, *(format_mean_and_std(values, 1) for values in by_test_set)])
        print_table([title, *TEST_SETS], lines)


if __name__ == "__main__":
    main()
