"""Make commands from options classes, and print their output.

Results go to stdout. Progress, warnings and errors go to stderr. Users' text is never read as
markup.
"""

import functools
import inspect
import io
import os
import sys
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any, get_origin

import typer

from calmix._utils.arguments import Flag, Options, declared_options
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import as_flag, spell_options
from calmix._utils.notes import CalmixWarning
from calmix._utils.options import SWITCH_FLAG
from calmix._utils.progress import printable
from calmix._utils.text import path_argument, shell_command

if TYPE_CHECKING:
    from calmix.report._result import VerdictText

_BAD_INPUT_STATUS = 2
_CRASH_STATUS = 3
_BROKEN_PIPE_STATUS = 141  # what a shell reports for a program that SIGPIPE ended
_TEXT_WIDTH = 100


@dataclass(frozen=True)
class _CommandOption:
    """An option that the command line offers."""

    name: str
    default: Any
    help: str
    flag: Flag

    def typer_parameter(self) -> Parameter:
        """Return the annotated parameter from which Typer makes the flag."""
        default = Parameter.empty if self.flag.required else self.default
        help_text = self.help
        if get_origin(self.flag.type) is list:
            default = None
            help_text += " Can be repeated."
        elif isinstance(default, tuple):
            default = ",".join(default)

        if self.flag.positional:
            declaration = typer.Argument(help=help_text)
        else:
            # A switch that is neither on nor off by default needs --no-NAME too. Typer adds that
            # unless it is given the flag's name.
            needs_negation = self.flag.type is bool and default is None
            names = [] if needs_negation else [as_flag(self.name, None)]
            declaration = typer.Option(*names, metavar=self.flag.placeholder, help=help_text)
        annotation = Annotated[self.flag.type, declaration]  # type: ignore[name-defined]
        return Parameter(self.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    def words(self, value: object) -> list[str]:
        """Return the words of a command line that give the option this value."""
        if isinstance(value, list):
            return [word for item in value for word in (as_flag(self.name, None), str(item))]
        if value in (None, self.default):
            return []
        if self.flag.positional:
            return [path_argument(value)]
        if isinstance(value, bool):
            return [as_flag(self.name, value)]
        return [as_flag(self.name, None), str(value)]


_JSON_OPTION = _CommandOption(
    "json", False, "Print the result as JSON, and nothing else.", SWITCH_FLAG
)


def command(
    options_class: type[Options],
) -> Callable[[Callable[[Options, bool], None]], Callable[..., None]]:
    """Decorate a function of these options and of `json`, so that Typer can make it a command."""
    options = [
        _CommandOption(parameter.name, parameter.default, text, flag)
        for parameter, text, flag in declared_options(options_class)
        if flag
    ]
    options.append(_JSON_OPTION)

    def decorate(function: Callable[[Options, bool], None]) -> Callable[..., None]:
        """Return a function whose signature has a parameter for each option, as Typer needs."""

        def run(**values: Any) -> None:
            json = values.pop("json")

            def changed_command(changes: Mapping[str, object]) -> str:
                changed = {**values, "json": json, **changes}
                return _command_line(function.__name__, options, changed)

            with reporting_crashes(), _reporting_problems(changed_command):
                function(options_class(**values), json)

        signature = inspect.Signature([option.typer_parameter() for option in options])
        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__name__ = function.__name__
        run.__doc__ = function.__doc__
        return run

    return decorate


def _command_line(
    name: str, options: Iterable[_CommandOption], values: Mapping[str, object]
) -> str:
    """Return the command that gives the options these values."""
    words = ["calmix", name]
    positional_first = sorted(options, key=lambda option: not option.flag.positional)
    for option in positional_first:
        words += option.words(values[option.name])
    return shell_command(words)


@contextmanager
def _reporting_problems(changed_command: Callable[[Mapping[str, object]], str]) -> Iterator[None]:
    """Print each warning once, as it comes, and turn bad input into a message and exit status 2.

    Args:
        changed_command: Returns the user's command with some options changed. An ambiguous input
            gets such a command for each way of reading it.
    """

    @functools.cache
    def show_once(message: str) -> None:
        _say_problem(f"Warning: {printable(message)}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label must not crash a console that lacks its letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(), spell_options(as_flag):
        warnings.simplefilter("always", CalmixWarning)
        warnings.showwarning = lambda message, *_, **__: show_once(str(message))
        try:
            yield
        except Ambiguous as error:
            _say_problem(f"Error: {printable(error.problem)}")
            for meaning, changes in error.readings.items():
                _say_problem(f"{printable(meaning)}:\n  {printable(changed_command(changes))}")
            raise typer.Exit(_BAD_INPUT_STATUS) from None
        except CalmixError as error:
            _say_problem(f"Error: {printable(error)}")
            raise typer.Exit(_BAD_INPUT_STATUS) from None


@contextmanager
def reporting_crashes() -> Iterator[None]:
    """Give an unexpected error its own exit status.

    Python and Typer would exit with 1, which tells a script that the model failed a check.
    """
    try:
        yield
    except (typer.Exit, SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in a Rust extension is not an Exception.
        is_broken_pipe = isinstance(error, BrokenPipeError)
        with suppress(OSError):  # Even stderr may be closed, or on a full disk.
            if is_broken_pipe:
                # The reader has gone, as after `| head`. Python's last flush must not fail again.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            else:
                traceback.print_exc()
                _say_problem(
                    "Error: calmix failed unexpectedly. This says nothing about the model."
                )
        sys.exit(_BROKEN_PIPE_STATUS if is_broken_pipe else _CRASH_STATUS)


def _say_problem(text: str) -> None:
    print(text, file=sys.stderr)


def say(*lines: str) -> None:
    """Print each line, with any control characters spelled out."""
    for line in lines:
        print(printable(line))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print an empty line, and then a table with left-aligned columns."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("")
    for cells in lines:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        say("   ".join(padded).rstrip())


def say_metrics(
    corner: str, columns: Mapping[str, Any], *, abbreviate: bool = False, **selection: Any
) -> None:
    """Print a table with a row for each metric, and a column for each set of results.

    Args:
        corner: The title of the first column.
        columns: Each set of metrics, by the title of its column.
        abbreviate: Whether to leave the metrics' abbreviations unexplained, to save width.
        **selection: The arguments of `metric_table` that choose the metrics.
    """
    from calmix.report._cells import metric_table  # slow to import, and --help does not need it

    table = metric_table(*columns.values(), **selection)
    rows = [
        [metric.title if abbreviate else metric.full_title, *map(with_interval, cells)]
        for metric, cells in table
    ]
    say_table([corner, *columns], rows)


def say_wrapped(text: str, bullet: str = "") -> None:
    """Print a paragraph, with its lines indented under any bullet."""
    lines = textwrap.wrap(
        printable(text),
        _TEXT_WIDTH,
        break_on_hyphens=False,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
    )
    say(*lines)


def say_verdict(verdict: "VerdictText") -> None:
    """Print a verdict's headline, its points and its footnotes."""
    say_wrapped(verdict.headline)
    for title, text in verdict.points.items():
        say_wrapped(f"{title}: {text}", bullet="- ")
    for footnote in verdict.footnotes:
        say_wrapped(footnote)


def with_interval(cell: tuple[str, str]) -> str:
    """Join a formatted value with its confidence interval, if it has one."""
    value, interval = cell
    return f"{value} ({interval})" if interval else value
