"""From a text file's bytes to its lines, and from those to cells."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO

from calmix._core.errors import CalmixError, option, quote, quote_all
from calmix._core.options import ReadOptions

_SEPARATORS = ",;\t|"
_SPACED = re.compile(r"({0})( ({0}))+\s*".format(r"x|NA|TRUE|FALSE|-?Inf|-?\d+(\.\d+)?(e[+-]\d+)?"), re.I)
_LINE_CHARACTERS = 2**22

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


def read_lines(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[str]:
    encoding = options.encoding or "utf-8"
    try:
        file = io.TextIOWrapper(
            stream, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding, newline=""
        )
    except LookupError:
        raise CalmixError(f"Unknown encoding {quote(encoding)}. Try utf-8, cp1252 or utf-16.") from None
    with file:
        while line := file.readline(_LINE_CHARACTERS + 1):
            if len(line) > _LINE_CHARACTERS:
                raise CalmixError(
                    f"{source} has a line longer than the limit of {_LINE_CHARACTERS:,} characters. Give each row, or "
                    "each record of JSON, a line of its own."
                )
            yield line


def text_records(lines: Iterable[str], line: int, separator: str, source: str) -> Iterator[Record]:
    """`pyarrow.csv` cannot serve: it gives a row no line number, pads no short row, and lets a stray quote pass."""
    recent: deque[str] = deque()

    def remembered() -> Iterator[str]:
        for text in lines:
            recent.append(text)
            yield text

    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(recent) > 1:  # a stray quote would swallow the rows after it without a word
                next(csv.reader(recent, delimiter=separator, skipinitialspace=True, strict=True))
            yield line, cells
            line += len(recent)
            recent.clear()
    except csv.Error as error:
        raise CalmixError(
            f"Cannot read line {line} of {source}: {error}. Look there for a quote that is never closed. "
            f"A cell may hold up to {csv.field_size_limit():,} characters."
        ) from None


def find_separator(head: list[str], source: str) -> str:
    # Quoted cells and blank lines say nothing about the separator, and mislead the sniffer.
    lines = [line for line in io.StringIO(re.sub(r'"[^"]*"', "x", "".join(head)), newline=None) if line.strip()]
    present = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    if not present:  # R's write.table and numpy.savetxt put a space between cells that are quoted or are numbers
        return " " if lines[1:] and " " in lines[0].strip() and all(map(_SPACED.fullmatch, lines[1:])) else ","
    if len(present) == 1:
        return present[0]
    try:
        return csv.Sniffer().sniff(re.sub(rf"[^{_SEPARATORS}\n]+", "x", "".join(lines)), _SEPARATORS).delimiter
    except csv.Error:
        raise CalmixError(
            f"Cannot tell whether {quote_all(present)} separates the columns of {source}, because its first rows "
            f"differ in length. Name the separator with {option('sep')}, and pass over any notes above the header "
            f"with {option('skip_rows')}."
        ) from None
