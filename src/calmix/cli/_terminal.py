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
    say_table([corner, *columns], ([measure.title, *map(with_interval, cells)] for measure, cells in table))


def say_wrapped(text: str, bullet: str = "") -> None:
    indents: dict[str, Any] = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    say(*textwrap.wrap(printable(text), 100, break_on_hyphens=False, **indents))


def say_verdict(verdict: Mapping[str, str]) -> None:
    say(verdict["headline"])
    say_wrapped(f"{verdict['text']} {verdict['advice']}")


def with_interval(cell: tuple[str, str]) -> str:
    return "{} ({})".format(*cell) if cell[1] else cell[0]
