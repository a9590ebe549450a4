"""Results go to stdout; progress, warnings and errors to stderr. Users' text is never read as markup."""

import functools
import io
import math
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec

import typer

from calmix._errors import CalmixError, CalmixWarning

P = ParamSpec("P")


def printable(text: object) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def reporting(command: Callable[P, None]) -> Callable[P, None]:
    """Print each warning once, as it comes, and turn bad input into one message and exit status 2."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        @functools.cache
        def show(message: str) -> None:
            print(f"Warning: {printable(message)}", file=sys.stderr)

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash a console that lacks its letters
        with warnings.catch_warnings():
            warnings.simplefilter("always", CalmixWarning)
            warnings.showwarning = lambda message, *_, **__: show(str(message))
            try:
                command(*args, **kwargs)
            except CalmixError as error:
                print(f"Error: {printable(error)}", file=sys.stderr)
                raise typer.Exit(2) from None

    return run


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[Callable[[str, float, int], None]]:
    """A bar on a terminal. In a log, a line when a method starts, and then at most two a minute."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    name_column = progress.TextColumn("Training {task.description}", markup=False)
    columns = name_column, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bars = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    tasks: dict[str, progress.TaskID] = {}
    logged = 0.0

    def update(name: str, done: float, planned: int) -> None:
        nonlocal logged
        if name not in tasks:
            for earlier in list(tasks):
                bars.remove_task(tasks.pop(earlier))
            tasks[name], logged = bars.add_task(printable(name), total=planned), -math.inf
            if console.is_terminal:
                bars.start()
        bars.update(tasks[name], completed=done)
        if not console.is_terminal and time.monotonic() - logged > 30:
            logged = time.monotonic()
            print(f"Training {printable(name)}: epoch {math.ceil(done)} of up to {planned}", file=sys.stderr)

    try:
        yield update if shown else lambda *_: None
    finally:
        if bars.live.is_started:
            bars.stop()


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_facts(facts: Mapping[str, str]) -> None:
    say(*(f"{name + ':':<12}{fact}" for name, fact in facts.items()))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("", *("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def say_metrics(corner: str, columns: Mapping[str, Any], **selection: Any) -> None:
    from calmix.report._measures import metric_table

    table = metric_table(*columns.values(), **selection)
    say_table([corner, *columns], ([measure.title, *map(_with_interval, cells)] for measure, cells in table))


def say_verdict(verdict: Mapping[str, str]) -> None:
    say(verdict["headline"], *textwrap.wrap(f"{verdict['text']} {verdict['advice']}", 100, break_on_hyphens=False))


def say_report(summary: Mapping[str, Any], rows_are: str) -> None:
    """The verdict first, then the figures."""
    from calmix.report._measures import MEASURES, cell

    say_verdict(summary["verdict"])
    columns = {"Value (95% interval)": summary["metrics"]}
    if "uncalibrated" in summary:
        columns = {"Before calibration": summary["uncalibrated"], "After (95% interval)": summary["metrics"]}
    say_metrics(f"{summary['rows']:,} {rows_are}", columns)
    if floor := summary.get("noise_floor"):
        say(f"A perfectly calibrated model would show an ECE of about {floor['value']:.2g} on these rows, by chance.")
    if groups := summary.get("groups"):
        keys = [key for key in groups[0] if key in MEASURES]
        lines = (
            [group["group"] or "(missing)", f"{group['rows']:,}"]
            + [_with_interval(cell(group[key])) for key in keys]
            + ["served worse" * group["served_worse"]]
            for group in groups
        )
        say_table(["Group", "Rows", *(MEASURES[key].title for key in keys), ""], lines)


def _with_interval(cell: tuple[str, str]) -> str:
    return "{} ({})".format(*cell) if cell[1] else cell[0]
