"""What serving a table costs: loading a run, one record, and `calmix predict` on Parquet files of growing length.

The run is trained on the made-up table of table_scale.py, or on --table. With --plain, only what every release can do
is measured.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pyarrow.csv
from common import calmix as command
from common import medians, table
from pyarrow import parquet
from table_scale import made_up

import calmix

LOAD = "import sys, time; t = time.time(); import calmix; calmix.load(sys.argv[1]); print(time.time() - t)"


def measure(run: Path, rows: pyarrow.Table, lengths: list[int], records: bool) -> list[str]:
    cells = [f"{min(float(subprocess.check_output([sys.executable, '-c', LOAD, run])) for _ in range(3)):.2f}"]
    predictor, record = calmix.load(run), rows[:1].to_pylist()[0] if records else rows[:1].to_pandas()
    calls = {
        name: partial(getattr(predictor, name), record) for name in ("predict_proba", "predict_frame")[: 1 + records]
    }
    cells += [f"{seconds * 1e3:.2f}" for seconds in medians(calls, 200).values()] + [""] * (not records)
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
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("build/serving"))
    options, lines = parser.parse_args(), []
    warnings.simplefilter("ignore")
    options.out.mkdir(parents=True, exist_ok=True)
    if (data := options.table) is None:
        pyarrow.csv.write_csv(made_up(20_000), data := options.out / "made_up.csv")
    for model in options.models:
        if not (run := options.out / f"{data.stem}-{model}").exists():
            command("train", data, "--target", options.target, *["--model", model] * (not options.plain), "--out", run)
        lines.append([model, *measure(run, pyarrow.csv.read_csv(data), options.rows, not options.plain)])
    header = ["Model", "Load, s", "`predict_proba`, ms", "`predict_frame`, ms"]
    table([*header, *(f"{rows:,} rows: a second (MB)" for rows in options.rows)], lines)
