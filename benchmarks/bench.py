"""Time each feature of calmix beside its peer, and print one table. `make bench` runs this.

Each finished job is kept in --out, so a second call continues. A result is reused only with the
same code, libraries, machine and flags. Name some jobs to time only those, even if they have
finished. The jobs are in the folder `speed`, and those that read real data need --data.

    python bench.py [JOB ...] [--data DIR]
"""

import argparse
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from common import ROOT, make_parser
from speed import estimators, networks, predictions, serving
from speed.results import Results, describe_machine, print_results
from speed.timing import Job, Setup

# The jobs that have a target come first.
JOBS = {
    "tables": Job(estimators.fit_tables, needs_data=True),
    "wrappers": Job(estimators.fit_wrappers, needs_data=True),
    "metrics": Job(predictions.metrics),
    "mixer": Job(networks.mixer),
    "photos": Job(networks.train_on_photos, needs_data=True),
    "audit": Job(predictions.audit),
    "calibrators": Job(predictions.calibrators),
    "calibrate": Job(predictions.calibrate),
    "monitor": Job(predictions.monitor),
    "step": Job(networks.training_step),
    "calibrated": Job(networks.calibrated_model),
    "predict": Job(serving.predict, needs_data=True),
    "train": Job(estimators.train_on_tables, needs_data=True),
    "compare": Job(estimators.compare, needs_data=True),
    "images": Job(networks.train_on_small_images, needs_data=True),
    "text": Job(networks.train_on_text, needs_data=True),
}


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, out=str(ROOT / "build/bench"))
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--data", type=Path, help="the data sets that docs/benchmarks.md describes")
    parser.add_argument("--device", default="cpu", help="where the jobs mixer and step run")
    parser.add_argument("--tiny", action="store_true", help="only show that the jobs run")
    options = parser.parse_args()
    for name in options.jobs:
        if name not in JOBS:
            parser.error(f"There is no job {name!r}. Choose from {', '.join(JOBS)}.")
    if options.data:
        if not options.data.is_dir():
            parser.error(f"--data must be a folder, and {options.data} is not one.")
        options.data = options.data.resolve()
    return options


def run_job(name: str, options: argparse.Namespace, results: Results) -> bool:
    """Run a job and keep its timings. If it fails, print why, and return False."""
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    start = time.perf_counter()
    results.delete(name)
    try:
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            setup = Setup(options.data, Path(scratch), options.device, options.tiny)
            results.save(name, list(JOBS[name].measure(setup)))
    except (Exception, SystemExit):  # The other jobs can still run.
        traceback.print_exc()
        return False
    print(f"{time.perf_counter() - start:.0f} s", file=sys.stderr)
    return True


def main() -> None:
    """Run the chosen jobs, or else the unfinished ones, and print every finished job."""
    options = parse_options()
    machine = describe_machine(options.device)
    results = Results(options.out, conditions=[machine, options.data, options.tiny])
    skipped = []
    failed = []
    for name in options.jobs or [name for name in JOBS if not results.load(name)]:
        if JOBS[name].needs_data and options.data is None:
            skipped.append(name)
        elif not run_job(name, options, results):
            failed.append(name)

    print(machine)
    if options.tiny:
        print("The inputs were tiny, so these times mean nothing.")
    print_results([timing for name in JOBS for timing in results.load(name)])
    if skipped:
        print(f"\nSkipped, for lack of the data folder: {', '.join(skipped)}.")
    if failed:
        sys.exit(f"\nThese jobs failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
