"""Parsing some lines of CSV with `pyarrow.csv`, with every cell read as text.

The module `delimited` calls `read_csv` for each block of a file's lines. Arrow parses only rows of
one given *width*, or number of cells. The text of any other row, such as a title, is set aside, so
that the caller can parse it in a further call.
"""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.tables.cells import TEXT, any_contains
from calmix._io.tables.header import check_width
from calmix._utils.arrays import Array

# A blank line to add to a text. "\n" would merge with a "\r" that ends the line before it.
BLANK_LINE = "\r\n"
LINE_BREAK = r"\r\n|\r|\n"
# Arrow's delimiter must be ASCII. Any other separator is swapped for this control character.
_UNIT_SEPARATOR = "\x1f"
# Arrow numbers rows from 1, and its row 1 is a blank line that `read_csv` puts before the text.
_FIRST_ROW_NUMBER = 2


class ParsedText:
    """The result of one call to Arrow. Rows are counted from 0.

    Attributes:
        usual: The rows that have the expected width.
        other_texts: The unparsed rows, by their width and then their position. {1: {0: "Sales"}}
            means that the first row is the single cell "Sales".
        n_rows: The number of rows of both kinds.
        usual_rows: The position of each row of `usual` among all the rows.
    """

    def __init__(self, usual: pa.Table, other_texts: dict[int, dict[int, str]]) -> None:
        self.usual = usual
        self.other_texts = other_texts
        other_rows = [row for texts in other_texts.values() for row in texts]
        self.n_rows = len(usual) + len(other_rows)
        self.usual_rows = np.delete(np.arange(self.n_rows), other_rows)

    def first_lines(self) -> Array:
        """Return the line on which each row starts, counted from 0."""
        n_lines = np.ones(self.n_rows, int)
        for cells in self.usual.columns:
            if any_contains(cells, "\n") or any_contains(cells, "\r"):
                n_lines[self.usual_rows] += pc.count_substring_regex(cells, LINE_BREAK).to_numpy()
        for texts in self.other_texts.values():
            for row, text in texts.items():
                n_lines[row] += len(re.findall(LINE_BREAK, text))
        return np.cumsum(n_lines) - n_lines


def read_csv(text: str, width: int, separator: str, source: str) -> ParsedText:
    """Parse the rows that have `width` cells, and collect the text of the others.

    `source` is how messages name the file.
    """
    import pyarrow.csv

    check_width(width, source)
    delimiter = separator if separator.isascii() else _UNIT_SEPARATOR
    other_texts: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        position = row.number - _FIRST_ROW_NUMBER
        other_texts[row.actual_columns][position] = row.text.replace(delimiter, separator)
        return "skip"

    # Arrow drops a byte order mark at the start of its input. This text may come from the middle of
    # a file, where that character belongs to a cell, so a blank line is put before it.
    text = BLANK_LINE + text.replace(separator, delimiter)
    data = text.encode()
    names = [str(column) for column in range(width)]
    # Arrow knows a row's number only when it parses in one thread.
    read_options = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=len(data) + 1, column_names=names
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=set_aside,
    )
    # The bytes were encoded just above, so they are valid UTF-8.
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, TEXT), check_utf8=False
    )
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data), read_options, parse_options, convert_options
    )
    table = table[1:]  # Drop the added blank line.

    if delimiter != separator:
        columns = [pc.replace_substring(cells, delimiter, separator) for cells in table]
        table = pa.table(columns, names)
    if has_leading_space(text, delimiter):  # As in "1, 2, 3".
        table = pa.table([pc.ascii_ltrim(cells, " ") for cells in table.columns], names)
    return ParsedText(table, other_texts)


def has_leading_space(text: str, separator: str, followed_by: str = "") -> bool:
    """Return whether spaces follow a separator or start a line, with `followed_by` after them."""
    if " " not in text:  # One character is found many times faster than two.
        return False
    if followed_by and " " + followed_by not in text:
        return False
    text = "\n" + text
    return any(
        re.search(f"{re.escape(start)} +{followed_by}", text) for start in (separator, *"\r\n")
    )
