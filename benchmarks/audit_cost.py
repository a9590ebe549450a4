"""Measure the time and peak memory of `calmix audit`, with start-up and the HTML report.

The inputs are files of simulated logits. The memory is shown beside its budget, which is three
times the file's size plus 300 MB.

A second table sets an audit of a CSV file of probabilities beside reading that file with pandas:
as whole processes, and as calls in a process that has already imported both.

    python audit_cost.py
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import MEGABYTE, median_seconds, print_table, run_calmix, simulate_overconfident_model
from scipy.special import softmax

from calmix._api.audit import audit_file
from calmix._api.options import AuditFileOptions

# Rows, classes and file format.
CASES = [
    (10_000, 10, "npz"),
    (10_000, 10, "csv"),
    (100_000, 10, "npz"),
    (1_000_000, 10, "npz"),
    (1_000_000, 10, "csv"),
    (1_000_000, 2, "npz"),
    (5_000, 1000, "npz"),
    (50_000, 1000, "npz"),
]
CASES_BESIDE_PANDAS = [(1000, 2), (1_000_000, 2), (1_000_000, 10)]  # rows and classes
REPEATS = 3  # the run with the median time is reported


def write_predictions(path: Path, rows: int, classes: int) -> None:
    y, logits = simulate_overconfident_model(rows, classes)
    if path.suffix == ".npz":
        np.savez(path, labels=y, logits=logits)
    else:
        header = ",".join(["label", *(f"logit_{k}" for k in range(classes))])
        values = np.column_stack([y, logits])
        np.savetxt(path, values, fmt="%.7g", delimiter=",", header=header, comments="")


def measure_audit(rows: int, classes: int, file_format: str) -> list[str]:
    """Audit a simulated file several times, and return the cost of the median run."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"predictions.{file_format}")
        write_predictions(path, rows, classes)
        file_megabytes = path.stat().st_size / MEGABYTE
        runs = [run_calmix("audit", path, "--out", Path(folder, "out")) for _ in range(REPEATS)]
    median_run = sorted(runs, key=lambda run: run.seconds)[REPEATS // 2]
    memory_budget = 3 * file_megabytes + 300
    return [
        f"{rows:,} × {classes:,}, {file_format}",
        f"{median_run.seconds:.1f}",
        f"{median_run.megabytes:.0f}",
        f"{memory_budget:.0f}",
    ]


def write_probabilities(path: Path, rows: int, classes: int) -> None:
    """Write a column for each class, or for two classes only the probability of the second."""
    y, logits = simulate_overconfident_model(rows, classes)
    probs = pd.DataFrame(softmax(logits, axis=1)).add_prefix("p_")
    if classes == 2:
        probs = probs[["p_1"]]
    probs.assign(label=y).to_csv(path, index=False)


def compare_with_pandas(rows: int, classes: int) -> list[str]:
    """Return the seconds of an audit over those of pandas, as processes and as calls."""

    def python(*arguments: object) -> None:
        subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.csv")
        write_probabilities(path, rows, classes)
        read_command = "import sys, pandas; pandas.read_csv(sys.argv[1])"
        calls = {
            "command": partial(python, "-m", "calmix", "audit", path),
            "command with JSON": partial(python, "-m", "calmix", "audit", path, "--json"),
            "pandas process": partial(python, "-c", read_command, path),
            "call": partial(audit_file, AuditFileOptions(predictions=path)),
            "pandas call": partial(pd.read_csv, path),
        }
        seconds = median_seconds(calls, REPEATS)

    def ratio(audit: str, peer: str) -> str:
        return f"{seconds[audit]:.2f} / {seconds[peer]:.3f} = {seconds[audit] / seconds[peer]:.1f}"

    return [
        f"{rows:,} × {classes}",
        ratio("command", "pandas process"),
        ratio("command with JSON", "pandas process"),
        ratio("call", "pandas call"),
    ]


def main() -> None:
    header = ["Predictions", "Seconds", "Peak MB", "3 × file + 300 MB"]
    print_table(header, (measure_audit(*case) for case in CASES))
    header = ["Predictions", "Command / pandas", "With --json / pandas", "Call / pandas"]
    print_table(header, (compare_with_pandas(*case) for case in CASES_BESIDE_PANDAS))


if __name__ == "__main__":
    main()
