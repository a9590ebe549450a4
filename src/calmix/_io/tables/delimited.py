"""Splitting the lines of a CSV file, or one with another separator, into rows of text cells.

The module `read` opens a `DelimitedText` and passes its `blocks` on to `layout`, which finds the
header. A *block* is some consecutive lines, which `pyarrow.csv` parses together. Its rows come out
as one `RowGroup` for each *width*, or number of cells. Three things are added to Arrow's parser:

- Line numbers, which Arrow does not give. A quoted cell may make a row span several lines.
- Rows of another width, such as titles. Each width is parsed in a call of its own.
- Checks for stray quotes (see `quotes`), and for a last line that was only partly written.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from calmix._io.options import ReadOptions
from calmix._io.tables import quotes
from calmix._io.tables.arrow_csv import BLANK_LINE, ParsedText, read_csv
from calmix._io.tables.formats import MAX_LINE_CHARACTERS, rows_per_block
from calmix._io.tables.header import HEAD_ROWS
from calmix._io.tables.partial_lines import LastRow, has_line_ending, warn_of_partial_line
from calmix._io.tables.row_groups import RowGroup, empty_cells
from calmix._io.tables.separators import find_separator, without_quotes
from calmix._utils.arrays import Array

_MAX_BLOCK_LINES = 16_384

# Excel reads a first line such as "sep=;" as the name of the separator.
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\W*')


@dataclass(frozen=True)
class DelimitedText:
    """A text file whose separator is known.

    Attributes:
        source: How messages name the file.
        separator: The character between cells.
        head: The first lines, after any that are skipped.
        tail: All later lines.
        first_line: The number of the first line of `head`.
        is_log: Whether the file may still be being written. A partial last row is then left out.
            In any other file, one that is clearly cut short raises an error.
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
            head[0] = head[0].removeprefix("# ")  # numpy.savetxt writes its header as a comment.
        return cls(source, separator, head, lines, n_skipped + 1, is_log)

    @property
    def commas_may_split_cells(self) -> bool:
        """Whether the cells are unquoted, so that a comma inside one would split it.

        `find_header` needs this to tell such a cell from a column of row names.
        """
        # The first lines may be titles or the header, so the last line of `head` is examined.
        starts_with_quote = bool(self.head) and self.head[-1].startswith('"')
        return self.separator == "," and not starts_with_quote

    def blocks(self) -> Iterator[list[RowGroup]]:
        """Yield the rows, a block at a time, with each block's rows grouped by their width.

        A block may end inside a quoted cell. That row's lines are then carried over to the next
        block, and parsed again there.
        """
        lines = chain(self.head, self.tail)
        first_line = self.first_line
        # Rows of the table's usual width are parsed fastest. Each block updates this estimate.
        usual_width = self._commonest_width_in_head()
        unfinished: list[str] = []  # The lines of a row whose quote is still open.
        previous_groups: list[RowGroup] = []
        while True:
            # While a very long cell is unfinished, the block doubles, to avoid quadratic work.
            n_lines = max(rows_per_block(usual_width, _MAX_BLOCK_LINES), len(unfinished))
            new_lines = list(islice(lines, n_lines))
            if not new_lines:
                break
            if sum(map(len, unfinished)) > MAX_LINE_CHARACTERS:
                break  # Give up on the open quote, as if the file had ended.
            block = unfinished + new_lines
            groups, n_finished = self._parse_block(block, first_line, usual_width)
            unfinished = block[n_finished:]
            first_line += n_finished
            # Only the file's last line can lack a line ending.
            last_line = block[-1]
            if last_line.strip() and not has_line_ending(last_line) and not unfinished:
                groups = self._without_partial_row(groups, previous_groups, last_line)
            if groups:
                largest_group = max(groups, key=lambda group: len(group) * group.width)
                usual_width = largest_group.width
                previous_groups = groups
                yield groups
        if unfinished:
            if not self._is_partial_quoted_row(unfinished, usual_width):
                raise quotes.quote_error(first_line, "unexpected end of data", self.source)
            warn_of_partial_line(first_line, self.source)

    def _commonest_width_in_head(self) -> int:
        """Estimate the table's width from the separators in its first lines."""
        widths = Counter(line.count(self.separator) + 1 for line in without_quotes(self.head))
        return max(widths, key=lambda width: widths[width], default=1)

    def _is_partial_quoted_row(self, lines: list[str], width: int) -> bool:
        """Return whether these last lines are a log's half-written row, with its quote still open.

        If a later line has enough separators to be a row itself, the quote is a stray one instead.
        """
        has_other_rows = any(line.count(self.separator) >= width - 1 for line in lines[1:])
        return self.is_log and not has_line_ending(lines[-1]) and not has_other_rows

    def _without_partial_row(
        self, groups: list[RowGroup], previous: list[RowGroup], last_line: str
    ) -> list[RowGroup]:
        """Check the last row of a file with no final line ending, and in a log drop a partial one.

        In a file that is not a log, a last number that seems cut short raises an error. The last
        row is judged against the rows above it, so `previous`, the block before, is needed too.
        """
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
        missing_ending = "" if has_line_ending(lines[-1]) else "\n"
        # Arrow does not say whether the text ended inside a quote. So a blank line is added as an
        # end marker. If a quote is open, it swallows the marker. Either way, the last parsed row
        # holds the marker and is dropped, and all the rows before it are finished.
        text = "".join([*lines, missing_ending, BLANK_LINE])
        text = quotes.without_spaces_before_quotes(text, self.separator)
        parsed = read_csv(text, usual_width, self.separator, self.source)
        # `starts` holds the index in `lines` at which each row starts.
        n_finished_rows = parsed.n_rows - 1
        is_one_row_per_line = n_finished_rows == len(lines)
        if is_one_row_per_line:
            starts = np.arange(parsed.n_rows)
        else:
            starts = parsed.first_lines()
            quotes.check_quotes(lines, starts, first_line, self.separator, self.source)
        groups = self._group_by_width(parsed, lines, starts, first_line)
        # A cell can be too long only if it spans several lines, or its one line is too long.
        if not is_one_row_per_line or max(map(len, lines)) > quotes.MAX_CELL_CHARACTERS:
            for group in groups:
                quotes.check_cell_lengths(group, self.source)
        n_finished_lines = int(starts[-1])  # all lines before the dropped row
        return groups, n_finished_lines

    def _group_by_width(
        self, parsed: ParsedText, lines: list[str], starts: Array, first_line: int
    ) -> list[RowGroup]:
        """Return all of a block's rows but the last, which holds the end marker.

        Args:
            parsed: Arrow's result. Its attribute `usual` is a table of the rows of the usual width,
                and `usual_rows` their positions among all rows. `other_texts` holds the other rows
                unparsed, by width and then by position.
            lines: The block's lines.
            starts: The index in `lines` at which each row starts.
            first_line: The number of `lines[0]` in the file.
        """
        line_numbers = first_line + starts
        is_blank_row = _are_blank(lines)[starts[:-1]]  # for each finished row
        is_kept_row = np.append(~is_blank_row, False)  # The row with the end marker is not kept.

        usual = RowGroup(line_numbers[parsed.usual_rows], parsed.usual)
        groups = [usual.select(is_kept_row[parsed.usual_rows])]
        for width, text_by_row in parsed.other_texts.items():
            rows = [row for row in text_by_row if is_kept_row[row]]
            if rows:
                joined = "".join(text_by_row[row] + "\n" for row in rows)
                cells = read_csv(joined, width, self.separator, self.source).usual
                groups.append(RowGroup(line_numbers[rows], cells))
        # Arrow gives a blank line the usual width, as if it were ",,". It gets one cell instead.
        if is_blank_row.any():
            blank_cells = pa.table([empty_cells(is_blank_row.sum())], ["0"])
            groups.append(RowGroup(line_numbers[:-1][is_blank_row], blank_cells))
        return [group for group in groups if len(group)]


def _are_blank(lines: list[str]) -> Array:
    """Return whether each line has only spaces before its ending. Tabs may separate cells."""
    # Mapping a method over the lines runs no Python code, and leaves few to examine.
    is_blank = np.frombuffer(bytearray(map(str.isspace, lines)), bool)
    for index in np.flatnonzero(is_blank):
        is_blank[index] = not lines[index].strip(" \r\n")
    return is_blank
