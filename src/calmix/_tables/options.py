"""What a user can say about a file when the file cannot say it."""

from dataclasses import dataclass

from calmix._errors import CalmixError, check_choice, check_count, quote

DATE_ORDERS = ("dmy", "mdy", "ymd")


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
        check_count("--skip-rows", self.skip_rows, 0)
        if self.decimal is not None:
            check_choice("--decimal mark", self.decimal, (".", ","))
        if self.date_order is not None:
            check_choice("--date-order", self.date_order, DATE_ORDERS)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise CalmixError(f"--sep must be one character, or the word tab, not {quote(self.sep)}.")

    @property
    def separator(self) -> str | None:
        return "\t" if self.sep in ("tab", r"\t") else self.sep
