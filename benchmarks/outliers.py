"""How well the outlier score tells Fashion-MNIST from CIFAR-10, for the default runs that images.py left."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from common import table
from sklearn.metrics import roc_auc_score

import calmix

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--fashion", type=Path, required=True, help="the file t10k-images-idx3-ubyte.gz")
    parser.add_argument("--runs", type=Path, default=Path("build/images"))
    options = parser.parse_args()
    clothes = np.frombuffer(gzip.decompress(options.fashion.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)
    lines = []
    for run in sorted(options.runs.glob("auto-*")):
        predictor = calmix.load(run)
        like, unlike = (
            predictor.predict_frame(x) for x in (options.data / "images/cifar10_test_5k.npz", clothes[:5000])
        )
        truth = np.repeat([0, 1], [len(like), len(unlike)])
        scores = np.append(like.outlier_score, unlike.outlier_score), -np.append(like.confidence, unlike.confidence)
        flagged = (f"{part.outlier.mean():.1%}" for part in (like, unlike))
        lines.append([run.name, *(f"{roc_auc_score(truth, score):.3f}" for score in scores), *flagged])
    table(["Run", "AUROC, outlier score", "AUROC, low confidence", "CIFAR-10 flagged", "Fashion-MNIST flagged"], lines)
