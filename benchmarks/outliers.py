"""Measure how well a CIFAR-10 run detects out-of-distribution (OOD) images.

For each other kind of image, the table gives the fraction that is flagged, and the AUROC of telling
it from CIFAR-10's test images: by the outlier score, and by the baseline of low confidence. It uses
the default runs that images.py leaves.

    python images.py 10k:auto --data DIR
    python outliers.py --data DIR
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import make_parser, print_table
from images import FASHION_TEST_IMAGES, read_fashion_mnist
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import calmix

IN_DISTRIBUTION = "CIFAR-10's own test images"
GREY_IMAGES = 2000


def load_image_sets(data: Path, fashion: Path | None) -> dict[str, np.ndarray | Path]:
    """Return CIFAR-10's test images and each OOD set, as pixels or as a folder."""
    cifar10 = np.load(data / "images/cifar10_test_5k.npz")["x"]
    image_sets = {
        IN_DISTRIBUTION: cifar10,
        "Handwritten digits": load_digits().images / 16,  # their pixels run from 0 to 16
        "Photos of clothing": data / "images/clothing/test",
        "CIFAR-100": np.load(data / "images/cifar100_test_3k.npz")["x"],
        "CIFAR-10 in grey": cifar10[:GREY_IMAGES].mean(axis=3).astype(np.uint8),
    }
    if fashion is not None:
        image_sets["Fashion-MNIST"], _ = read_fashion_mnist(fashion, "t10k", FASHION_TEST_IMAGES)
    return image_sets


def detection_auroc(familiar_scores: pd.Series, ood_scores: pd.Series) -> float:
    """Return the AUROC of a score that should be higher for OOD images."""
    is_ood = [0] * len(familiar_scores) + [1] * len(ood_scores)
    return roc_auc_score(is_ood, np.append(familiar_scores, ood_scores))


def summarise(familiar_by_seed: list[pd.DataFrame], ood_by_seed: list[pd.DataFrame]) -> list[str]:
    """Return each seed's flagged fraction, and the two AUROCs as means over the seeds."""
    flagged = ", ".join(f"{ood['outlier'].mean():.1%}" for ood in ood_by_seed)
    score_aurocs = []
    confidence_aurocs = []
    for familiar, ood in zip(familiar_by_seed, ood_by_seed, strict=True):
        score_aurocs.append(detection_auroc(familiar["outlier_score"], ood["outlier_score"]))
        confidence_aurocs.append(detection_auroc(-familiar["confidence"], -ood["confidence"]))
    return [flagged, f"{np.mean(score_aurocs):.2f}", f"{np.mean(confidence_aurocs):.2f}"]


def main() -> None:
    """Predict every image set with each saved run, and print the detection results."""
    parser = make_parser(__doc__, data=True)
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    parser.add_argument("--runs", type=Path, default=Path("build/images/10k"))
    options = parser.parse_args()
    predictors = [calmix.load(run) for run in sorted(options.runs.glob("auto-?"))]
    predictions = {
        name: [predictor.predict_frame(images) for predictor in predictors]
        for name, images in load_image_sets(options.data, options.fashion).items()
    }
    familiar = predictions[IN_DISTRIBUTION]
    header = ["Images", "Flagged, by seed", "AUROC of the score", "AUROC of low confidence"]
    print_table(header, ([name, *summarise(familiar, ood)] for name, ood in predictions.items()))


if __name__ == "__main__":
    main()
