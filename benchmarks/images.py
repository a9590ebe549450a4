"""`calmix train` on 10,000 CIFAR-10 images: the default against no mixing and Mixup, over three seeds.

Finished runs are kept in --out, so a second call continues. Options that it does not know go to `calmix train`.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import calmix, table

from calmix import calibrators, load, metrics

METHODS, SEEDS = {"default": "auto", "no mixing": "none", "Mixup": "mixup"}, range(3)
KEYS = (
    ("metrics", "accuracy"),
    ("uncalibrated", "nll"),
    ("metrics", "nll"),
    ("uncalibrated", "ece"),
    ("metrics", "ece"),
)


def trained(data: Path, run: Path, method: str, seed: int, extra: list[str]) -> dict:
    if not (run / "cost.json").exists():
        files = [data / "images/cifar10_train_10k.npz", "--test", data / "images/cifar10_test_5k.npz"]
        ran = calmix("train", *files, "--method", method, "--seed", seed, "--out", run, "--overwrite", *extra)
        (run / "cost.json").write_text(json.dumps({"seconds": ran.seconds}))
    result = json.loads((run / "metrics.json").read_text()) | json.loads((run / "cost.json").read_text())
    rows, predictor = pd.read_csv(run / "predictions.csv"), load(run)
    unchanged = calibrators.Identity(inputs="logits").fit(np.eye(10), np.arange(10))
    predictor = replace(predictor, postprocessor=replace(predictor.postprocessor, calibrator=unchanged))
    after = rows[[f"p_{name}" for name in result["classes"]]].to_numpy()
    before = predictor.predict_proba(data / "images/cifar10_test_5k.npz")
    return result | {
        "y": rows["label"].map(result["classes"].index).to_numpy(),
        "probs": {"metrics": after, "uncalibrated": before},
    }


def paired(own: list[dict], other: list[dict], stage: str, key: str) -> str:
    """The mean over seeds, with an interval over the test images, which all runs share."""
    metric, y = getattr(metrics, key), own[0]["y"]

    def mean(labels: np.ndarray, probs: np.ndarray) -> float:
        return np.mean([metric(labels, probs[:, seed]) for seed in SEEDS])

    ours, theirs = (np.stack([run["probs"][stage] for run in runs], axis=1) for runs in (own, other))
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*metrics.interval(mean, y, ours, baseline=theirs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("build/images"))
    options, extra = parser.parse_known_args()
    runs: dict[str, list[dict]] = {name: [] for name in METHODS}
    for seed in SEEDS:  # the methods take turns, so that a slow spell of the machine falls on all of them
        for name, method in METHODS.items():
            runs[name].append(trained(options.data, options.out / f"{method}-{seed}", method, seed, extra))
    header = ["", "Accuracy", "NLL, before", "NLL, after", "ECE, before", "ECE, after"]
    lines = []
    for name, results in runs.items():
        means = (np.mean([result[stage][key]["value"] for result in results]) for stage, key in KEYS)
        lines.append([name, *(f"{mean:.3f}" for mean in means), ", ".join(f"{r['seconds']:.0f}" for r in results)])
    table([*header, "Seconds"], lines)
    table(
        header,
        (
            [f"default − {name}", *(paired(runs["default"], runs[name], *key) for key in KEYS)]
            for name in list(runs)[1:]
        ),
    )
    for stage, key in (KEYS[0], KEYS[-1]):
        print(f"The default's {key} by seed:", *(f"{result[stage][key]['value']:.4f}" for result in runs["default"]))
