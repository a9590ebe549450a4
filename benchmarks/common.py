"""Helpers for the benchmark scripts: flags, timing, cached results, simulated data and tables."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
MEGABYTE = 2**20
HEADLINE_METRICS = ("accuracy", "nll", "ece")

# A child's peak memory starts at its parent's, so this small program stands between the benchmark
# and the command. After the command's own output, it prints the seconds and the peak megabytes.
MEASURE_COMMAND = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def make_parser(
    description: str | None, *, data: bool = False, out: str | None = None
) -> argparse.ArgumentParser:
    """Return a parser with the flags that many scripts have.

    Args:
        description: The script's docstring, which `--help` shows.
        data: Whether to require `--data`, the folder of data sets.
        out: The default of `--out`, if the script keeps results.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data:
        parser.add_argument(
            "--data",
            type=Path,
            required=True,
            help="the data sets that docs/benchmarks.md describes",
        )
    if out is not None:
        parser.add_argument("--out", type=Path, default=Path(out), help="where results are kept")
    return parser


def median_seconds(
    calls: Mapping[str, Callable[[], object]],
    rounds: int,
    *,
    repeats: int = 1,
    synchronize: Callable[[], object] = lambda: None,
    warm_up: bool = True,
) -> dict[str, float]:
    """Return the median time of each call.

    The calls take turns in a random order, so that drift and warm caches favour none of them.

    Args:
        calls: The functions to time, by name.
        rounds: How many turns each call gets.
        repeats: How many times it runs in each turn.
        synchronize: Waits for a device to finish its queued work.
        warm_up: Whether each call first gets one more turn, which does not count.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    rng = np.random.default_rng(0)
    for _ in range(rounds + 1 if warm_up else rounds):
        for name in rng.permutation(list(calls)):
            synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                calls[name]()
            synchronize()
            times[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(seconds[-rounds:]) for name, seconds in times.items()}


@dataclass(frozen=True)
class CommandRun:
    """The output and the cost of one command."""

    output: str
    seconds: float  # with start-up
    megabytes: float  # the peak memory of its largest process, on Linux

    @property
    def result(self) -> dict[str, Any]:
        """What a calmix command printed, as JSON."""
        return json.loads(self.output)


def run_python(*arguments: object) -> CommandRun:
    """Run Python in a new process and measure it, or exit with its error."""
    command = [sys.executable, "-c", MEASURE_COMMAND, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    output, _, cost = process.stdout.rstrip().rpartition("\n")
    seconds, megabytes = cost.split()
    return CommandRun(output, float(seconds), float(megabytes))


def run_calmix(*arguments: object) -> CommandRun:
    """Run a calmix command with --json, as `run_python` does."""
    return run_python("-m", "calmix", *arguments, "--json")


def cached(path: Path, compute: Callable[[], Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Return the arrays in an .npz file, computing and saving them first if it does not exist."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted write must not look like a finished result.
        unfinished = path.with_suffix(".part.npz")
        np.savez(unfinished, **compute())
        unfinished.rename(path)
    with np.load(path) as saved:
        return dict(saved)


def simulate_overconfident_model(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return labels, and float32 logits that are twice as large as calibrated ones."""
    rng = np.random.default_rng(0)
    true_logits = rng.standard_normal((rows, classes), np.float32) * 3
    # Adding Gumbel noise and taking the argmax samples from the softmax. Chunks save memory.
    labels = [
        (chunk + rng.gumbel(size=chunk.shape)).argmax(axis=1)
        for chunk in np.array_split(true_logits, 50)
    ]
    return np.concatenate(labels), true_logits * 2


def finds_miscalibration(verdict: Mapping[str, Any]) -> bool:
    """Return whether an audit's verdict reports a calibration error of any kind."""
    return verdict["status"] not in ("calibrated", "inconclusive")


def covers(interval: Mapping[str, float], truth: float) -> bool:
    """Return whether one of an audit's confidence intervals contains the true value."""
    return interval["low"] <= truth <= interval["high"]


def format_mean_and_std(values: Iterable[float], digits: int = 3) -> str:
    """Format the mean over seeds, with the standard deviation if there are several."""
    numbers = [float(value) for value in values]
    mean = f"{statistics.mean(numbers):.{digits}f}"
    if len(numbers) == 1:
        return mean
    return f"{mean} ± {statistics.stdev(numbers):.{digits}f}"


def format_headline_metrics(run: CommandRun) -> list[str]:
    """Format a run's accuracy, NLL and ECE, each with its confidence interval."""
    template = "{value:.3f} ({low:.3f} to {high:.3f})"
    return [template.format_map(run.result["metrics"][name]) for name in HEADLINE_METRICS]


def print_model_and_mixing(run: CommandRun) -> None:
    """Print which model `calmix train` chose, and how it mixed."""
    print(run.result["description"]["Model"])
    print(run.result["description"]["Mixing"])


def print_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, each row as soon as it has been computed."""

    def print_row(cells: Iterable[object]) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    titles = list(header)
    print()
    print_row(titles)
    print_row(["---"] * len(titles))
    for row in rows:
        print_row(row)
