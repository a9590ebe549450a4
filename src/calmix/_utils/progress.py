"""Progress bars and descriptions in the terminal. Users' text is never read as markup."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO, TypeAlias

# The arguments are the job's name, the steps that are done, and the steps that are planned.
Progress: TypeAlias = Callable[[str, float, int], None]

# `print_description` shortens any text with more characters than this.
_MAX_DESCRIPTION_LENGTH = 500

# A job that ends within this time shows no progress at all.
_QUIET_SECONDS = 1.0

# When stderr is a log file and not a terminal, a job writes a line this often.
_LOG_INTERVAL_SECONDS = 30.0


def printable(text: object) -> str:
    """Return the text with control characters escaped, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def print_description(description: Mapping[str, str]) -> None:
    """Print a line for each entry, with the texts aligned and long ones shortened."""
    for name, text in description.items():
        if len(text) > _MAX_DESCRIPTION_LENGTH:
            text = f"{text[:_MAX_DESCRIPTION_LENGTH]}... (the report has the rest)"
        print(_encodable(printable(f"{name + ':':<12}{text}"), sys.stdout))


def _encodable(text: str, stream: TextIO | None) -> str:
    """Escape the characters that the stream's encoding lacks, such as Cyrillic in cp1252."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


class _Display:
    """The progress of one job at a time, as a bar on a terminal and as lines in a log."""

    def __init__(self, title: str, count: str) -> None:
        from rich import progress  # slow to import
        from rich.console import Console

        self._title_template = title
        self._count_template = count
        self._bar = progress.Progress(
            progress.TextColumn(title.format("{task.description}"), markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._job: str | None = None
        self._show_at = 0.0  # The `time.monotonic` before which nothing more is shown.

    def update(self, job: str, done: float, planned: int) -> None:
        """Record a job's progress, and show it if the job has run long enough."""
        if job != self._job:
            self._begin(job, planned)
        is_due = time.monotonic() >= self._show_at
        self._bar.update(self._bar.task_ids[0], completed=done, visible=is_due)
        if not is_due:
            return
        if self._bar.console.is_terminal:
            self._bar.start()
        else:
            self._show_at = time.monotonic() + _LOG_INTERVAL_SECONDS
            title = self._title_template.format(_encodable(printable(job), sys.stderr))
            print(
                f"{title}: {self._count_template.format(math.ceil(done), planned)}", file=sys.stderr
            )

    def close(self) -> None:
        """Remove the bar from the terminal."""
        if self._bar.live.is_started:
            self._bar.stop()

    def _begin(self, job: str, planned: int) -> None:
        """Replace the previous job's bar with a hidden one for a new job."""
        for task_id in self._bar.task_ids:
            self._bar.remove_task(task_id)
        self._bar.add_task(_encodable(printable(job), sys.stderr), total=planned, visible=False)
        self._job = job
        self._show_at = time.monotonic() + _QUIET_SECONDS


@contextmanager
def progress_bar(
    visible: bool, title: str = "Training {}", count: str = "epoch {:,} of up to {:,}"
) -> Iterator[Progress]:
    """Yield a function that shows a job's progress on stderr.

    Args:
        visible: Whether to show anything.
        title: A template for the job's name.
        count: A template for the steps done and planned, which a log shows in place of a bar.
    """
    if not visible:
        yield lambda *_: None
        return
    display = _Display(title, count)
    try:
        yield display.update
    finally:
        display.close()
