"""What serving a table costs: loading a run, and `calmix predict` on Parquet files of growing length.

The run is trained on the made-up table of table_scale.py, or on --table.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.csv
from common import calmix as command
from common import table
from pyarrow import parquet
from table_scale import made_up

LOAD = "import sys, time; t = time.time(); import calmix; calmix.load(sys.argv[1]); print(time.time() - t)"


def measure(run: Path, rows: pyarrow.Table, lengths: list[int]) -> list[str]:
    cells = [f"{min(float(subprocess.check_output([sys.executable, '-c', LOAD, run])) for _ in range(3)):.2f}"]
    with tempfile.TemporaryDirectory() as folder:
        for length in lengths:
            with parquet.ParquetWriter(file := Path(folder, "new.parquet"), rows.schema) as writer:
                for start in range(0, length, len(rows)):
                    writer.write_table(rows[: length - start])
            ran = command("predict", run, file, "--out", Path(folder, "out.parquet"))
            cells.append(f"{length / ran.seconds:,.0f} ({ran.megabytes:.0f})")
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--table", type=Path)
    parser.add_argument("--target", default="y")
    parser.add_argument("--models", nargs="+", default=["mlp", "auto"])
    parser.add_argument("--out", type=Path, default=Path("build/serving"))
    options, lines = parser.parse_args(), []
    options.out.mkdir(parents=True, exist_ok=True)
    if (data := options.table) is None:
        pyarrow.csv.write_csv(made_up(20_000), data := options.out / "made_up.csv")
    for model in options.models:
        if not (run := options.out / f"{data.stem}-{model}").exists():
            command("train", data, "--target", options.target, "--model", model, "--out", run)
        lines.append([model, *measure(run, pyarrow.csv.read_csv(data), options.rows)])
    table(["Model", "Load, s", *(f"{rows:,} rows: a second (MB)" for rows in options.rows)], lines)
