"""Results go to stdout; progress, warnings and errors to stderr. Users' text is never read as markup."""

import functools
import io
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any, ParamSpec

import typer

from calmix._errors import CalmixError, CalmixWarning, as_flag, spell_options
from calmix._progress import printable

P = ParamSpec("P")
Json = dict[str, Any]


def reporting(command: Callable[P, None]) -> Callable[P, None]:
    """Print each warning once, as it comes, and turn bad input into one message and exit status 2."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        @functools.cache
        def show(message: str) -> None:
            print(f"Warning: {printable(message)}", file=sys.stderr)

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash a console that lacks its letters
        with warnings.catch_warnings(), spell_options(as_flag):
            warnings.simplefilter("always", CalmixWarning)
            warnings.showwarning = lambda message, *_, **__: show(str(message))
            try:
                command(*args, **kwargs)
            except CalmixError as error:
                print(f"Error: {printable(error)}", file=sys.stderr)
                raise typer.Exit(2) from None

    return run


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def call(function: Callable[..., Any], json: bool, *arguments: Any, **options: Any) -> Json | None:
    """Call `calmix.train` or the like. Returns what `say_json` does."""
    with redirect_stdout(io.StringIO()) if json else nullcontext():
        result = function(*arguments, **options, verbose=True)
    return say_json(getattr(result, "report", result).to_dict(), json)


def say_json(summary: Json, wanted: bool) -> Json | None:
    """Print the summary if JSON is wanted. Otherwise return it, to be put in words."""
    from calmix._folders import to_json

    print(to_json(summary) if wanted else "", end="")
    return None if wanted else summary


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("", *("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def say_metrics(corner: str, columns: Mapping[str, Any], **selection: Any) -> None:
    from calmix.report._format import metric_table

    table = metric_table(*columns.values(), **selection)
    say_table([corner, *columns], ([measure.title, *map(_with_interval, cells)] for measure, cells in table))


def say_verdict(verdict: Mapping[str, str]) -> None:
    say(verdict["headline"], *textwrap.wrap(f"{verdict['text']} {verdict['advice']}", 100, break_on_hyphens=False))


def say_report(summary: Json, rows_are: str) -> None:
    """The verdict first, then the figures."""
    from calmix.metrics._table import METRICS
    from calmix.report._format import cell, sample_size

    say_verdict(summary["verdict"])
    columns = {"Value (95% interval)": summary["metrics"]}
    if "uncalibrated" in summary:
        columns = {"Before calibration": summary["uncalibrated"], "After (95% interval)": summary["metrics"]}
    say_metrics(f"{summary['rows']:,} {rows_are}", columns)
    say(*filter(None, [sample_size(summary)]))
    if floor := summary.get("noise_floor"):
        say(f"A perfectly calibrated model would show an ECE of about {floor['value']:.2g} on these rows, by chance.")
    if groups := summary.get("groups"):
        keys = [key for key in groups[0] if key in METRICS]
        lines = (
            [group["group"] or "(missing)", f"{group['rows']:,}"]
            + [_with_interval(cell(group[key])) for key in keys]
            + ["served worse" * group["served_worse"]]
            for group in groups
        )
        say_table(["Group", "Rows", *(METRICS[key].title for key in keys), ""], lines)


def _with_interval(cell: tuple[str, str]) -> str:
    return "{} ({})".format(*cell) if cell[1] else cell[0]
