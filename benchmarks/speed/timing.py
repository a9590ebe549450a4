"""What a job is given and what it yields, and the two ways to time calmix in turns with a peer."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import peer_programs
from common import median_seconds, run_python
from scipy.stats import gmean

PYTHON = "Python"
SCIKIT_LEARN = "scikit-learn"
COMMAND_LINE = "Command line"

# With --tiny, no input has more rows than this.
TINY_ROWS = 200


@dataclass(frozen=True)
class Times:
    """The seconds that calmix and its peer took, and the peak memory of a calmix command."""

    calmix: float
    peer: float
    megabytes: float | None = None

    @property
    def ratio(self) -> float:
        """The time of calmix over that of the peer. Lower is better."""
        return self.calmix / self.peer


@dataclass(frozen=True)
class Timing:
    """One line of the table. `target` is the highest ratio that the project aims for, if any."""

    job: str
    interface: str
    input: str
    peer: str
    times: Times
    target: float | None = None


@dataclass(frozen=True)
class Setup:
    """The conditions of a job.

    Attributes:
        data: The folder of data sets. Only a job that needs it may rely on it.
        scratch: An empty folder, which is deleted afterwards.
        device: The torch device on which to mix.
        is_tiny: Whether only to show that the job runs.
    """

    data: Path
    scratch: Path
    device: str
    is_tiny: bool

    def rows(self, count: int) -> int:
        """Return the size to use for an input that normally has this many rows."""
        return min(count, TINY_ROWS) if self.is_tiny else count

    def time_calls(
        self,
        calmix: Callable[[], object],
        peer: Callable[[], object],
        *,
        rounds: int,
        repeats: int = 1,
        synchronize: Callable[[], object] = lambda: None,
    ) -> Times:
        """Time two functions in turns, as `median_seconds` does.

        A single round has no warm-up, so the caller must have had the imports done.
        """
        seconds = median_seconds(
            {"calmix": calmix, "peer": peer},
            1 if self.is_tiny else rounds,
            repeats=1 if self.is_tiny else repeats,
            synchronize=synchronize,
            warm_up=rounds > 1,
        )
        return Times(**seconds)

    def time_commands(
        self, command: Sequence[object], peer: Sequence[object], *, rounds: int
    ) -> Times:
        """Time two whole processes in turns, with their start-up, and return the medians.

        Args:
            command: The arguments of `calmix`.
            peer: The name of a function in peer_programs.py, and its arguments.
            rounds: How many times each runs.
        """
        runs = []
        peer_runs = []
        for _ in range(1 if self.is_tiny else rounds):
            runs.append(run_python("-m", "calmix", *command))
            peer_runs.append(run_python(peer_programs.__file__, *peer))
        return Times(
            calmix=statistics.median(run.seconds for run in runs),
            peer=statistics.median(run.seconds for run in peer_runs),
            megabytes=max(run.megabytes for run in runs),
        )


@dataclass(frozen=True)
class Job:
    """A group of timings, which are run and kept together."""

    measure: Callable[[Setup], Iterable[Timing]]
    needs_data: bool = False


def geometric_mean(times: Sequence[Times]) -> Times:
    """Return the geometric means of both sides. Their ratio is the geometric mean of the ratios."""
    return Times(
        calmix=float(gmean([pair.calmix for pair in times])),
        peer=float(gmean([pair.peer for pair in times])),
    )
