"""Parsing CSV and its relatives with `pyarrow.csv`.

Arrow is given a block of whole lines at a time, and reads every cell as text. Three things are
added here:

- Line numbers, which Arrow does not give. A row spans one line more than its cells have breaks.
- Rows of another length, such as titles. Arrow hands those back, and parses them in a further call.
- A check on quotes. After a stray quote, Arrow takes all that follows for one cell, up to the next
  quote or the end of the file, and reports no error.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calmix._io.options import ReadOptions
from calmix._io.tables.cells import TEXT, any_contains
from calmix._io.tables.formats import MAX_LINE_CHARACTERS, rows_per_block
from calmix._io.tables.layout import HEAD_ROWS, RowGroup, check_width, empty_cells
from calmix._io.tables.partial_lines import LastRow, has_line_ending, warn_of_partial_line
from calmix._io.tables.separators import find_separator, without_quotes
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError

MAX_CELL_CHARACTERS = 2**17
_MAX_BLOCK_LINES = 16_384

# Excel reads a first line such as "sep=;" as the name of the separator.
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\W*')
# Arrow's separator must be an ASCII character. Any other is swapped for this control character.
_UNIT_SEPARATOR = "\x1f"

_BLANK_LINE = "\r\n"  # Unlike "\n", it does not merge with a "\r" that ends the line before it.
_LINE_BREAK = r"\r\n|\r|\n"
_OPEN_QUOTED_CELL = r'"[^"]*(?:""[^"]*)*'


@dataclass(frozen=True)
class DelimitedText:
    """A text file whose separator is known.

    Attributes:
        source: How messages name the file.
        separator: The character between cells.
        head: The first lines, after any that are skipped.
        tail: All later lines.
        first_line: The number of the first line of `head`.
        is_log: Whether a partial last row is left out. Otherwise it raises an error.
    """

    source: str
    separator: str
    head: list[str]
    tail: Iterator[str]
    first_line: int
    is_log: bool

    @classmethod
    def open(
        cls, lines: Iterator[str], source: str, options: ReadOptions, is_log: bool = False
    ) -> "DelimitedText":
        """Skip the lines that the user named, and find the separator."""
        n_skipped = sum(1 for _ in islice(lines, options.skip_rows))
        head = list(islice(lines, HEAD_ROWS))
        separator = options.separator
        declaration = _DECLARED_SEPARATOR.fullmatch(head[0]) if head else None
        if declaration:
            separator = separator or declaration[1]
            head = head[1:]
            n_skipped += 1
        may_end_in_partial_line = is_log and len(head) > 1 and not has_line_ending(head[-1])
        whole_lines = head[:-1] if may_end_in_partial_line else head
        separator = separator or find_separator(whole_lines, source)
        if separator == " " and head:
            head[0] = head[0].removeprefix("# ")  # numpy.savetxt marks its header so.
        return cls(source, separator, head, lines, n_skipped + 1, is_log)

    @property
    def commas_may_split_cells(self) -> bool:
        """Whether the cells are unquoted, so that a comma inside one would split it."""
        starts_with_quote = bool(self.head) and self.head[-1].startswith('"')
        return self.separator == "," and not starts_with_quote

    def blocks(self) -> Iterator[list[RowGroup]]:
        """Yield the rows, a block at a time, with each block's rows grouped by their length."""
        lines = chain(self.head, self.tail)
        first_line = self.first_line
        # Rows with the expected number of cells are parsed fastest. Each block is expected to have
        # the commonest width of the block before it.
        widths = Counter(line.count(self.separator) + 1 for line in without_quotes(self.head))
        width = max(widths, key=widths.__getitem__, default=1)
        # These are the lines of a row whose quoted cell goes on in the next block.
        unfinished: list[str] = []
        previous: list[RowGroup] = []
        while True:
            n_lines = max(rows_per_block(width, _MAX_BLOCK_LINES), len(unfinished))
            new_lines = list(islice(lines, n_lines))
            if not new_lines or sum(map(len, unfinished)) > MAX_LINE_CHARACTERS:
                break
            block = unfinished + new_lines
            groups, n_finished = self._parse_block(block, first_line, width)
            unfinished = block[n_finished:]
            first_line += n_finished
            if not unfinished and not has_line_ending(block[-1]) and block[-1].strip():
                groups = self._without_partial_row(groups, previous, block[-1])
            if groups:
                width = max(groups, key=lambda group: len(group) * group.width).width
                previous = groups
                yield groups
        if unfinished:
            if not self._is_partial_quoted_row(unfinished, width):
                raise self._quote_error(first_line, "unexpected end of data")
            warn_of_partial_line(first_line, self.source)

    def _is_partial_quoted_row(self, lines: list[str], width: int) -> bool:
        """Return whether a log ends inside a quoted cell, which has swallowed no other row."""
        has_other_rows = any(line.count(self.separator) >= width - 1 for line in lines[1:])
        return self.is_log and not has_line_ending(lines[-1]) and not has_other_rows

    def _without_partial_row(
        self, groups: list[RowGroup], previous: list[RowGroup], last_line: str
    ) -> list[RowGroup]:
        """Check the last block of a file that has no final line ending."""
        row = LastRow.of([*previous, *groups], is_quoted=last_line.endswith('"'))
        if not self.is_log:
            row.check_number_is_complete(self.source)
            return groups
        if not row.may_be_partial():
            return groups
        warn_of_partial_line(row.line, self.source)
        kept = [group.select(group.lines != row.line) for group in groups]
        return list(filter(len, kept))

    def _parse_block(
        self, lines: list[str], first_line: int, usual_width: int
    ) -> tuple[list[RowGroup], int]:
        """Return the block's finished rows, and the number of lines that they take up."""
        text = "".join(lines)
        if not has_line_ending(text):
            text += "\n"
        # The added blank line is the last row, unless a quote is still open and swallows it.
        # Either way, the last row is not a finished row of the file.
        parsed = self._read_csv(self._without_spaces_before_quotes(text) + _BLANK_LINE, usual_width)
        if parsed.n_rows == len(lines) + 1:
            starts = np.arange(parsed.n_rows)
        else:
            starts = parsed.first_lines()
            self._check_quotes(lines, starts, first_line)
        n_rows = parsed.n_rows - 1
        line_numbers = first_line + starts

        # Arrow gives a blank line the usual number of cells, but it is not a row of empty cells.
        is_blank_line = np.array([line.lstrip(" ") in ("\n", "\r\n", "\r", "") for line in lines])
        is_blank = is_blank_line[starts[:n_rows]]
        is_wanted = np.append(~is_blank, False)
        usual = RowGroup(line_numbers[parsed.usual_rows], parsed.usual)
        groups = [usual.select(is_wanted[parsed.usual_rows])]
        for width, texts in parsed.other_texts.items():
            rows = [row for row in texts if is_wanted[row]]
            if rows:
                joined = "".join(texts[row] + "\n" for row in rows)
                groups.append(RowGroup(line_numbers[rows], self._read_csv(joined, width).usual))
        if is_blank.any():
            blank_cells = pa.table([empty_cells(is_blank.sum())], ["0"])
            groups.append(RowGroup(line_numbers[:n_rows][is_blank], blank_cells))

        groups = [group for group in groups if len(group)]
        if n_rows < len(lines) or max(map(len, lines)) > MAX_CELL_CHARACTERS:
            for group in groups:
                self._check_cell_lengths(group)
        return groups, int(starts[-1])

    def _read_csv(self, text: str, width: int) -> "_ParsedText":
        """Parse the rows that have `width` cells, and collect the text of the others."""
        import pyarrow.csv

        check_width(width, self.source)
        separator = self.separator if self.separator.isascii() else _UNIT_SEPARATOR
        other_texts: dict[int, dict[int, str]] = defaultdict(dict)

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            # Arrow numbers the rows from 1, and the first is the blank line that is added below.
            row_text = row.text.replace(separator, self.separator)
            other_texts[row.actual_columns][row.number - 2] = row_text
            return "skip"

        # Arrow would drop a byte order mark at the start of its input, which may be in mid-file.
        text = _BLANK_LINE + text.replace(self.separator, separator)
        data = text.encode()
        names = [str(column) for column in range(width)]
        # Arrow knows a row's number only when it parses in one thread.
        read_options = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=names
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data), read_options, parse_options, convert_options
        )[1:]

        if separator != self.separator:
            columns = [pc.replace_substring(cells, separator, self.separator) for cells in table]
            table = pa.table(columns, names)
        if _has_leading_space(text, separator):  # As in "1, 2, 3".
            table = pa.table([pc.ascii_ltrim(cells, " ") for cells in table.columns], names)
        return _ParsedText(table, other_texts)

    def _without_spaces_before_quotes(self, text: str) -> str:
        """Remove the spaces that start a cell, since Arrow takes a quote after them for text.

        Where spaces are the separator, this also makes a run of them count as one.
        """
        before_cell = rf"{re.escape(self.separator)}\r\n"
        if self.separator != " " and not _has_leading_space(text, self.separator, before='"'):
            return text
        # `split` drops the spaces and keeps each quoted cell, in which nothing else is matched.
        pattern = rf'(?<![^{before_cell}])(?: *({_OPEN_QUOTED_CELL}"?)| +(?=\S))'
        return "".join(filter(None, re.split(pattern, text)))

    def _check_quotes(self, lines: list[str], starts: Array, first_line: int) -> None:
        """Raise an error if a row spans several lines and has text after a closing quote.

        That is how two stray quotes look, with the rows between them taken for one cell.
        """
        separator = re.escape(self.separator)
        cell = rf' *(?:{_OPEN_QUOTED_CELL}"|[^ "{separator}\r\n][^{separator}\r\n]*)?'
        well_quoted = re.compile(rf"(?>{cell})(?:{separator}(?>{cell}))*(?:{_LINE_BREAK})?")
        for row in np.flatnonzero(np.diff(starts) > 1):
            if not well_quoted.fullmatch("".join(lines[starts[row] : starts[row + 1]])):
                problem = f"'{self.separator}' expected after '\"'"
                raise self._quote_error(first_line + starts[row], problem)

    def _check_cell_lengths(self, group: RowGroup) -> None:
        """Raise an error for a cell beyond the limit, which is usually caused by a stray quote."""
        lengths = np.max([pc.utf8_length(cells) for cells in group.cells.columns], axis=0)
        too_long = lengths > MAX_CELL_CHARACTERS
        if too_long.any():
            problem = f"field larger than field limit ({MAX_CELL_CHARACTERS})"
            raise self._quote_error(group.lines[too_long.argmax()], problem)

    def _quote_error(self, line: int, problem: str) -> CalmixError:
        return CalmixError(
            f"Cannot read line {line} of {self.source}: {problem}. Look there for a quote that is "
            f"never closed. A cell may hold up to {MAX_CELL_CHARACTERS:,} characters."
        )


class _ParsedText:
    """The result of one call to Arrow. Rows are counted from 0.

    Attributes:
        usual: The rows that have the expected number of cells.
        other_texts: For each other number of cells, the unparsed text of each such row.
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
                n_lines[self.usual_rows] += pc.count_substring_regex(cells, _LINE_BREAK).to_numpy()
        for texts in self.other_texts.values():
            for row, text in texts.items():
                n_lines[row] += len(re.findall(_LINE_BREAK, text))
        return np.cumsum(n_lines) - n_lines


def _has_leading_space(text: str, separator: str, before: str = "") -> bool:
    """Return whether a cell may start with spaces, followed by the text `before`."""
    if " " not in text:  # One character is found many times faster than two.
        return False
    if before and " " + before not in text:
        return False
    text = "\n" + text
    return any(re.search(f"{re.escape(start)} +{before}", text) for start in (separator, *"\r\n"))
