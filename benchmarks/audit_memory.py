"""Measure the peak memory of `calmix audit`, with the HTML report. bench.py times it.

The inputs are files of simulated logits. The memory is shown beside its budget, which is three
times the file's size plus 300 MB.

    python audit_memory.py
"""

import tempfile
from pathlib import Path

import numpy as np
from common import MEGABYTE, print_table, run_calmix, simulate_overconfident_model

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


def write_predictions(path: Path, rows: int, classes: int) -> None:
    y, logits = simulate_overconfident_model(rows, classes)
    if path.suffix == ".npz":
        np.savez(path, labels=y, logits=logits)
    else:
        header = ",".join(["label", *(f"logit_{k}" for k in range(classes))])
        values = np.column_stack([y, logits])
        np.savetxt(path, values, fmt="%.7g", delimiter=",", header=header, comments="")


def measure_audit(rows: int, classes: int, file_format: str) -> list[str]:
    """Audit a simulated file, and return its line of the table."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"predictions.{file_format}")
        write_predictions(path, rows, classes)
        file_megabytes = path.stat().st_size / MEGABYTE
        run = run_calmix("audit", path, "--out", Path(folder, "out"))
    memory_budget = 3 * file_megabytes + 300
    return [
        f"{rows:,} × {classes:,}, {file_format}",
        f"{run.megabytes:.0f}",
        f"{memory_budget:.0f}",
    ]


def main() -> None:
    header = ["Predictions", "Peak MB", "3 × file + 300 MB"]
    print_table(header, (measure_audit(*case) for case in CASES))


if __name__ == "__main__":
    main()
