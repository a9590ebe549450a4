"""Finding the character that separates the cells of a text file, from its first lines.

The parser of CSV calls `find_separator` unless the user named one. The first of these rules that
applies decides:

1. If every row is values with single spaces between them, it is the space.
2. If only one of , ; | and the tab occurs, it is that one. If none does, it is the comma.
3. If each row has exactly one more of ; | or the tab than the header, it is that one. R writes such
   files: it starts each row with the row's name, and gives that column no cell in the header.
4. Otherwise Python's `csv.Sniffer` chooses.
"""

import csv
import io
import re

from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_all

_USUAL_SEPARATORS = ",;\t|"
# R's write.table and numpy.savetxt put a space between cells. Each cell is then a number, a date,
# a constant such as NA, or a quoted text, which `without_quotes` has replaced with x.
_BARE_VALUE = r"x|NA|TRUE|FALSE|NaN|-?Inf|-?\d+([.,]\d+)?(e[+-]\d+)?|\d{4}-\d\d-\d\d"
_SPACE_SEPARATED_ROW = re.compile(rf"({_BARE_VALUE})( ({_BARE_VALUE}))+\s*", re.IGNORECASE)


def without_quotes(lines: list[str]) -> list[str]:
    """Return the lines that are not blank, with "x" in place of each quoted cell."""
    text = re.sub(r'"[^"]*"', "x", "".join(lines))
    return [line for line in io.StringIO(text, newline=None) if line.strip()]


def find_separator(head: list[str], source: str) -> str:
    """Return the separator that the first lines of a file use."""
    lines = without_quotes(head)
    text = "".join(lines)
    candidates = [separator for separator in _USUAL_SEPARATORS if separator in text]
    if _is_space_separated(lines, candidates):
        return " "
    if len(candidates) <= 1:
        return candidates[0] if candidates else ","
    # R's row names would confuse the sniffer below. A comma is not accepted here, because decimal
    # commas also give rows more commas than the header has.
    for separator in candidates:
        if separator != "," and _rows_have_one_more_cell(lines, separator):
            return separator
    # The sniffer looks for a character that each line has equally often. Letters could mislead it,
    # so all text between the separators is replaced with x.
    skeleton = re.sub(rf"[^{_USUAL_SEPARATORS}\n]+", "x", text)
    try:
        return csv.Sniffer().sniff(skeleton, _USUAL_SEPARATORS).delimiter
    except csv.Error:
        raise CalmixError(
            f"Cannot tell whether {quote_all(candidates)} separates the columns of {source}, "
            f"because its first rows differ in length. Name the separator with {option('sep')}, "
            f"and skip any notes above the header with {option('skip_rows')}."
        ) from None


def _is_space_separated(lines: list[str], candidates: list[str]) -> bool:
    """Return whether spaces separate the cells. `candidates` are the other separators present."""
    if len(lines) < 2 or " " not in lines[0].strip():
        return False
    # Any other separator rules out spaces, since "1 234,5" may be one number. The exception is R's
    # output with decimal commas, which is recognised by a header in which every name is quoted.
    has_quoted_names = set(lines[0].split()) == {"x"}
    if candidates and not (has_quoted_names and candidates == [","]):
        return False
    return all(map(_SPACE_SEPARATED_ROW.fullmatch, lines[1:]))


def _rows_have_one_more_cell(lines: list[str], separator: str) -> bool:
    """Return whether each row has one cell more than the header, as R's row names make it."""
    in_header = lines[0].count(separator)
    in_rows = {line.count(separator) for line in lines[1:] if line != lines[0]}
    return in_header > 0 and in_rows == {in_header + 1}
