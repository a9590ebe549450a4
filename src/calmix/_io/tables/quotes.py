"""Handling the quotes in CSV that `pyarrow.csv` would misread, for our parser, `delimited`.

After a stray quote, one that opens a cell by mistake, Arrow takes all that follows for one cell, up
to the next quote or the end of the file. Rows would thus vanish with no error. Arrow also takes a
quote for plain text if a space comes before it.
"""

import re

import numpy as np
import pyarrow.compute as pc

from calmix._io.tables.arrow_csv import LINE_BREAK, has_leading_space
from calmix._io.tables.row_groups import RowGroup
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError

MAX_CELL_CHARACTERS = 2**17
# A quoted cell without its closing quote. A quote inside the cell is doubled.
_OPEN_QUOTED_CELL = r'"[^"]*(?:""[^"]*)*'


def without_spaces_before_quotes(text: str, separator: str) -> str:
    """Remove the spaces that start a cell, since Arrow takes a quote after them for text.

    Where spaces are the separator, this also makes a run of them count as one.
    """
    if separator != " " and not has_leading_space(text, separator, followed_by='"'):
        return text
    # A cell starts after a separator or a line break, or at the start of the text.
    at_cell_start = rf"(?<![^{re.escape(separator)}\r\n])"
    spaces_and_quoted_cell = rf' *({_OPEN_QUOTED_CELL}"?)'
    spaces_before_text = r" +(?=\S)"
    # `split` removes each match but keeps its captured group, so a quoted cell survives unchanged.
    pattern = f"{at_cell_start}(?:{spaces_and_quoted_cell}|{spaces_before_text})"
    return "".join(filter(None, re.split(pattern, text)))


def check_quotes(
    lines: list[str], starts: Array, first_line: int, separator: str, source: str
) -> None:
    """Raise an error if a row spans several lines and has text after a closing quote.

    That is how two stray quotes look, with the rows between them taken for one cell. Here the quote
    on the second line closes the one on the first, and "large" follows it:

        1,"small
        2,"large

    Args:
        lines: Consecutive lines of the file.
        starts: The index in `lines` at which each row starts.
        first_line: The number of `lines[0]` in the file.
        separator: The character between cells.
        source: How messages name the file.
    """
    escaped = re.escape(separator)
    quoted_cell = f'{_OPEN_QUOTED_CELL}"'
    bare_cell = rf'[^ "{escaped}\r\n][^{escaped}\r\n]*'
    cell = f" *(?:{quoted_cell}|{bare_cell})?"
    # A row is cells with separators between them. (?>...) forbids slow backtracking into a cell.
    well_quoted = re.compile(rf"(?>{cell})(?:{escaped}(?>{cell}))*(?:{LINE_BREAK})?")
    multiline_rows = np.flatnonzero(np.diff(starts) > 1)
    for row in multiline_rows:
        if not well_quoted.fullmatch("".join(lines[starts[row] : starts[row + 1]])):
            problem = f"'{separator}' expected after '\"'"
            raise quote_error(first_line + starts[row], problem, source)


def check_cell_lengths(group: RowGroup, source: str) -> None:
    """Raise an error for a cell beyond the limit, which is usually caused by a stray quote."""
    lengths = np.max([pc.utf8_length(cells) for cells in group.cells.columns], axis=0)
    too_long = lengths > MAX_CELL_CHARACTERS
    if too_long.any():
        problem = f"field larger than field limit ({MAX_CELL_CHARACTERS})"
        raise quote_error(group.lines[too_long.argmax()], problem, source)


def quote_error(line: int, problem: str, source: str) -> CalmixError:
    """Return the error for a line that cannot be parsed, most likely because of a stray quote."""
    return CalmixError(
        f"Cannot read line {line} of {source}: {problem}. Look there for a quote that is "
        f"never closed. A cell may hold up to {MAX_CELL_CHARACTERS:,} characters."
    )
