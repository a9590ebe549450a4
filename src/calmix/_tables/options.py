"""What a user can say about a file when the file cannot say it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from calmix._errors import CalmixError, check_choice, check_count, option, quote

DATE_ORDERS = ("dmy", "mdy", "ymd")
_REPEATABLE = ("na", "drop", "categorical", "group", "text")
T = TypeVar("T")


def from_arguments(kind: type[T], arguments: Mapping[str, Any]) -> T:
    """A dataclass from a function's or a command's arguments, which are named as the fields that they fill."""
    given = {one.name: arguments[one.name] for one in fields(kind) if arguments.get(one.name) is not None}  # type: ignore[arg-type]
    for name in given.keys() & _REPEATABLE:
        given[name] = tuple(map(str, [given[name]] if isinstance(given[name], str | int | float) else given[name]))
    return kind(**given)


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    sheet: str | None = None
    na: tuple[str, ...] = ()
    date_order: str | None = None

    def __post_init__(self) -> None:
        check_count(option("skip_rows"), self.skip_rows, 0)
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, (".", ","))
        if self.date_order is not None:
            check_choice("date order", self.date_order, DATE_ORDERS)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise CalmixError(f"{option('sep')} must be one character, or the word tab, not {quote(self.sep)}.")

    @property
    def separator(self) -> str | None:
        return "\t" if self.sep in ("tab", r"\t") else self.sep
