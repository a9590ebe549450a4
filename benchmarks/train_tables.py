"""`calmix train` on Titanic and Airfoil, over five seeds, with start-up and the report included in the cost."""

import tempfile

import numpy as np
from common import calmix, data_folder, table

TITANIC = ["--target", "survived", *(part for name in ("name", "ticket", "boat", "body") for part in ("--drop", name))]
RUNS = {
    "Titanic, `--method sk`": ("classification/titanic3.csv", [*TITANIC, "--method", "sk"], ("nll", "accuracy")),
    "Titanic, `--method none`": ("classification/titanic3.csv", [*TITANIC, "--method", "none"], ("nll", "accuracy")),
    "Airfoil, defaults": ("regression/airfoil.csv", ["--target", "sound_pressure_db"], ("rmse", "coverage")),
}


def measure(name: str) -> list[str]:
    file, options, keys = RUNS[name]
    with tempfile.TemporaryDirectory() as out:
        runs = [calmix("train", data_folder() / file, *options, "--seed", s, "--out", f"{out}/{s}") for s in range(5)]
    values = {key: np.array([run.result["metrics"][key]["value"] for run in runs]) for key in keys}
    cells = [f"{key} {v.mean():.3f} ({v.min():.3f} to {v.max():.3f})" for key, v in values.items()]
    return [name, *cells, f"{max(run.seconds for run in runs):.1f}", f"{max(run.megabytes for run in runs):,.0f}"]


if __name__ == "__main__":
    table(["Run", "Mean (range)", "", "Most seconds", "Peak MB"], map(measure, RUNS))
