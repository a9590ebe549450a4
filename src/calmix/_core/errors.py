"""The error and the warning that calmix raises, and the wording that its messages share."""

import difflib
import math
import numbers
import os
import re
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")


def as_argument(name: str, value: object) -> str:
    return f"{name}={'' if value is None else quote(value) if isinstance(value, str) else value}"


def as_flag(name: str, value: object) -> str:
    flag = _FLAGS.get(name) or f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return flag
    if value is False:
        return f"--no-{flag[2:]}"
    return f"{flag} {value if re.fullmatch(_PLAIN_WORD, str(value)) else quote(value)}"


_FLAGS = {"settings": "--set", "features": "--feature", "tolerances": "--tolerance"}  # each is given once for an item
_PLAIN_WORD = r"[\w.,:=/-]{1,60}"
_NOTES: ContextVar[list["Note"] | None] = ContextVar("notes", default=None)
_PATHS: ContextVar[dict[str, str] | None] = ContextVar("paths", default=None)  # as quoted, and their last parts
_QUIET: ContextVar[bool] = ContextVar("quiet", default=False)
_FILTERS = threading.RLock()
_SPELLING: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=as_argument)


def option(name: str, value: object = None) -> str:
    """An option as the caller would write it: `task='regression'` in Python, `--task regression` in a shell."""
    return _SPELLING.get()(name, value)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def spell_options(spelling: Callable[[str, object], str]) -> AbstractContextManager[None]:
    return setting(_SPELLING, spelling)


class CalmixError(ValueError):
    """Something that the caller can put right. The message gives the thing, its value and the remedy."""


class Ambiguous(CalmixError):
    """The input can be read in several ways. Each has a meaning, and the options that ask for it; None drops one."""

    def __init__(self, problem: str, readings: Mapping[str, Mapping[str, str | None]]) -> None:
        super().__init__(problem, readings)
        self.problem, self.readings = problem, readings

    def __str__(self) -> str:
        ways = (
            f"{meaning}, pass {' and '.join(option(*pair) for pair in options.items() if pair[1] is not None)}."
            for meaning, options in self.readings.items()
        )
        return " ".join([self.problem, *ways])


class CalmixWarning(UserWarning):
    """A result was produced, but there is something to know before trusting it."""


class Note(NamedTuple):
    """A warning as data. One whose words vary with the rows has a `kind`, by which its repeats are known."""

    text: str
    kind: str | None = None
    column: str | None = None


TOO_GOOD = "too_good"  # the kind of a doubt that a verdict repeats: a fact, and then a sentence that starts with "If"


def warn(message: str, kind: str | None = None, column: str | None = None) -> None:
    notes, text = _NOTES.get(), message
    for path, name in (_PATHS.get() or {}).items():
        text = text.replace(path, name)
    if notes is not None and (note := Note(text, kind, column)) not in notes:
        notes.append(note)
    if not _QUIET.get():
        warnings.warn(message, CalmixWarning, stacklevel=3)


@contextmanager
def collect_warnings() -> Iterator[list[Note]]:
    """Keep a copy of each warning, so that a report can repeat it. Reports travel, so a path becomes a file name."""
    notes: list[Note] = []
    with setting(_NOTES, notes), setting(_PATHS, {} if (paths := _PATHS.get()) is None else paths):
        yield notes


@contextmanager
def suppress_warnings() -> Iterator[list[Note]]:
    """Silence trial fits, whose warnings the final fit repeats if they matter. Other threads still warn."""
    with setting(_QUIET, True), collect_warnings() as notes:
        yield notes


@contextmanager
def ignoring(category: type[Warning], message: str = "") -> Iterator[None]:
    """Another library's warning. The filters belong to the whole process, so threads take turns."""
    with _FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield


class Unavailable(CalmixError):
    """What is asked for is not on this machine: a package, a device, or a later calmix."""


class NotInstalled(Unavailable, ImportError):
    pass


@contextmanager
def needs_extra(extra: str | None, what: str) -> Iterator[None]:
    """Say what to install if an import fails. With no `extra`, it is what calmix has and calmix-slim lacks."""
    try:
        yield
    except NotInstalled:
        raise
    except ImportError as error:
        lacking = error.name if extra else f"{error.name}, which calmix-slim leaves out"
        install = f'pip install ".[{extra}]"' if extra else "pip install ."
        raise NotInstalled(f"{what} needs {lacking}. In calmix's folder, run: {install}") from None


def quote(value: object, limit: int = 60) -> str:
    """Quote a user's text for a message: shortened, with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def quote_path(path: object) -> str:
    quoted = quote(path, 200)
    if (paths := _PATHS.get()) is not None:
        paths[quoted] = quote(os.path.basename(os.path.abspath(str(path))))
    return quoted


def quote_all(values: Iterable[object], limit: int | None = 8) -> str:
    """What a report will show has no `limit`."""
    items = list(values)
    more = f" and {len(items) - limit:,} more" if limit and len(items) > limit else ""
    return ", ".join(quote(item) for item in items[:limit]) + more


def quote_some(values: Sequence[object]) -> str:
    """For a warning on values that can be as many as the rows."""
    return quote_all(values) if len(values) <= 8 else f"{len(values):,} values such as {quote_all(values[:5])}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, options: Collection[str], otherwise: str = "") -> str:
    """The sentence that follows "unknown name": the nearest options, or else all of them."""
    folded = {option.casefold(): option for option in options}
    near = difflib.get_close_matches(name.casefold(), folded, n=3)
    if near:
        return f"Did you mean {' or '.join(quote(folded[match]) for match in near)}?"
    return otherwise or f"Choose from {quote_all(options, 15)}."


def check_choice(kind: str, name: str, options: Collection[str]) -> None:
    if not isinstance(name, str) or name not in options:
        raise CalmixError(f"Unknown {kind} {quote(name)}. {suggestion(str(name), options)}")


def lookup(kind: str, name: str, table: Mapping[str, T]) -> T:
    check_choice(kind, name, table)
    return table[name]


def check_positive(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value < math.inf:
        raise CalmixError(f"{name} must be a finite number above 0, not {value!r}.")


def check_fraction(name: str, value: float) -> None:
    if not isinstance(value, numbers.Real) or not 0 < value < 1:
        raise CalmixError(f"{name} must be a fraction between 0 and 1, not {value!r}. Write 5% as 0.05.")


def check_count(name: str, value: int, least: int = 1, most: int = 10**9) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= value <= most:
        raise CalmixError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def no_temporary_space(what: str, error: Exception) -> CalmixError:
    return CalmixError(
        f"Cannot write {what} to a temporary file: {' '.join(str(error).split()).rstrip('.')}. Free some disk space, "
        "or set TMPDIR to a folder that has some."
    )
