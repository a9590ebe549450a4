"""Run everything that needs a GPU, in calls that each take under ten minutes.

The work has four pieces: the CUDA tests, mixing_step.py, the job "mixer" of bench.py, and cifar.py
with the SK Mixup paper's protocol. Each finished piece leaves its output in --out, and cifar.py
keeps every epoch, so call this script again until it prints "Done". Without CUDA, a tiny version
runs on the CPU with random images, and its numbers mean nothing.

    python gpu.py [--data DIR]
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from common import ROOT, make_parser

PAPER_METHODS = ["none", "mixup", "sk", "sk-memory", "steered"]

# Each piece's name, and the arguments with which Python runs it.
Pieces = dict[str, list[object]]


def paper_comparison(out: Path) -> list[object]:
    """Return the arguments that run cifar.py with the paper's protocol."""
    return ["benchmarks/cifar.py", "paper", "--methods", *PAPER_METHODS, "--out", out / "cifar"]


def cuda_pieces(out: Path, data: Path | None) -> Pieces:
    """Return the full-size pieces, for a GPU."""
    data_flags = ["--data", data.resolve()] if data else []
    return {
        "tests": ["-m", "pytest", "-q", "-k", "cuda or never_waits"],
        "steps": ["benchmarks/mixing_step.py", "--device", "cuda"],
        "call": ["benchmarks/bench.py", "mixer", "--device", "cuda"],
        "paper": [*paper_comparison(out), *data_flags],
    }


def tiny_pieces(out: Path) -> Pieces:
    """Return the pieces for a CPU, which read the images of `write_random_images(out)`."""
    tiny_flags = ["--seeds", 1, "--epochs", 2, "--rounds", 1, "--data", out]
    return {
        "tests": ["-m", "pytest", "-q", "-k", "cpu and test_mix"],
        "steps": ["benchmarks/mixing_step.py", "--tiny"],
        "call": ["benchmarks/bench.py", "mixer", "--tiny"],
        "paper": [*paper_comparison(out), *tiny_flags],
    }


def write_random_images(data: Path) -> None:
    """Write a few tiny images under the names of the CIFAR-10 sample."""
    rng = np.random.default_rng(0)
    (data / "images").mkdir(exist_ok=True)
    for part in ("train_10k", "test_5k"):
        x = rng.integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
        np.savez(data / f"images/cifar10_{part}.npz", x=x, y=[0, 1] * 20)


def run_piece(name: str, arguments: list[object], seconds: float) -> str:
    """Return what a piece prints, or exit if it fails."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(
        command, cwd=ROOT, timeout=seconds, stdout=subprocess.PIPE, text=True, check=False
    )
    if process.returncode:
        sys.exit(f"{process.stdout}\nThe piece {name!r} failed.")
    return process.stdout


def main() -> None:
    """Run each unfinished piece until the time is up, and print all finished outputs."""
    parser = make_parser(__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="holds the sample of CIFAR-10; without it, all of it is downloaded",
    )
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu")
    options = parser.parse_args()
    has_cuda = torch.cuda.is_available()
    deadline = time.monotonic() + 60 * options.minutes
    out = options.out.resolve() / ("cuda" if has_cuda else "tiny")
    out.mkdir(parents=True, exist_ok=True)
    if has_cuda:
        pieces = cuda_pieces(out, options.data)
    else:
        write_random_images(out)
        pieces = tiny_pieces(out)

    for name, arguments in pieces.items():
        output_file = out / f"{name}.txt"
        if not output_file.exists():
            try:
                output = run_piece(name, arguments, deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                print(f"The time ran out in the piece {name!r}. Call again to go on.")
                return
            output_file.write_text(output)
        print(output_file.read_text(), flush=True)
    print(f"Done. The results are in {out}; delete one to run its piece again.")


if __name__ == "__main__":
    main()
