"""Recognising a last line that was only partly written, for the parsers of CSV and JSON Lines.

A *log* is a file of predictions that may be read while its writer is in the middle of a line. Such
a line has no line ending, but neither has the last line of many complete files. A record of JSON
shows whether it is complete. A row of CSV that was cut in its last cell does not, since 0.7 may be
the start of 0.73. That cell is compared with the cells above it, by their *shapes*: their texts
with 0 in place of every digit, so that 0.73 has the shape 0.00.

A log's last row is left out, with a warning, on mere suspicion (`LastRow.may_be_partial`). In any
other file, strong evidence of a cut raises an error (`LastRow.check_number_is_complete`).
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from calmix._io.tables.row_groups import RowGroup
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix._utils.notes import warn_of_exclusion

# The last cell is compared with up to this many cells above it.
_COMPARED_ROWS = 5000
# In a file that is not a log, the last number counts as cut only with this many longer ones above.
_MIN_LONGER_CELLS = 200
# The shape of a number such as 12, -0.5 or 3,25.
_NUMBER_SHAPE = re.compile(r"[+-]?0+([.,]0*)?")
_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")


def has_line_ending(line: str) -> bool:
    return line.endswith(("\n", "\r"))


def is_partial_record(line: str) -> bool:
    """Return whether a line of JSON Lines stops before the end of its record."""
    if has_line_ending(line) or line.isspace():
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


@dataclass(frozen=True)
class LastRow:
    """The last row of a CSV file that has no final line ending.

    Attributes:
        line: Its line number.
        n_absent_cells: How many cells fewer it has than most rows above it. Negative if more.
        cell: Its last cell.
        is_quoted: Whether that cell ends in a closing quote.
        cells_above: The last cells of some of the rows above.
    """

    line: int
    n_absent_cells: int
    cell: str
    is_quoted: bool
    cells_above: list[str]

    @classmethod
    def of(cls, groups: Sequence[RowGroup], is_quoted: bool) -> Self:
        """Find the last row among the final rows of a file.

        The parser groups the rows by their number of cells (`width`). A group has their line
        numbers (`lines`), and an Arrow table of their text (`cells`).
        """
        last = max(groups, key=lambda group: group.lines[-1])
        line = int(last.lines[-1])
        earlier = [group.select(group.lines != line) for group in groups]
        # The group with the most cells is the table. Any other holds titles or blank lines.
        usual = max(earlier, key=lambda group: len(group) * group.width)
        return cls(
            line,
            n_absent_cells=usual.width - last.width,
            cell=last.cells.columns[-1][-1].as_py(),
            is_quoted=is_quoted,
            cells_above=usual.cells.columns[-1][-_COMPARED_ROWS:].to_pylist(),
        )

    def may_be_partial(self) -> bool:
        """Return whether the row may have been cut off before its end."""
        if self.n_absent_cells > 0:
            return True
        has_extra_cells = self.n_absent_cells < 0
        if has_extra_cells or self.is_quoted:
            return False
        if _shape(self.cell).isdigit():
            return self._integer_may_be_cut()
        return self._shape_may_be_cut()

    def _integer_may_be_cut(self) -> bool:
        """Return whether the last cell, an integer, may have lost digits."""
        numbers = [cell for cell in self.cells_above if cell[:1].isdigit()]
        all_have_its_length = set(map(_shape, numbers)) == {_shape(self.cell)}
        if not all_have_its_length:
            return True
        if len(self.cell) == 1:  # A single digit is usually a label.
            return False
        # A rising counter may have just gained a digit: after 999, a 100 may be the start of 1000.
        return self.cell < min(numbers)  # Texts of equal length sort as their numbers do.

    def _shape_may_be_cut(self) -> bool:
        """Return whether the cell's shape is new, or a prefix of one above, as 0.0 is of 0.00."""
        shape = _shape(self.cell)
        shapes_above = set(map(_shape, self.cells_above))
        could_continue = any(other != shape and other.startswith(shape) for other in shapes_above)
        return could_continue or shape not in shapes_above

    def check_number_is_complete(self, source: str) -> None:
        """Raise an error if the row ends in a number such as 0.7, and all above are longer.

        This is the test for a file that is not a log. It needs more evidence than `may_be_partial`.
        """
        shape = _shape(self.cell)
        has_usual_width = self.n_absent_cells == 0
        ends_in_bare_number = not self.is_quoted and _NUMBER_SHAPE.fullmatch(shape)
        if not (has_usual_width and ends_in_bare_number):
            return
        # A cell above need only start as a number does, so that 1e-05 counts too.
        shapes_above = list(filter(_NUMBER_SHAPE.match, map(_shape, self.cells_above)))
        if len(shapes_above) < _MIN_LONGER_CELLS:
            return
        is_shorter_than_all = len(shape) < min(map(len, shapes_above))
        could_continue = any(other.startswith(shape) for other in shapes_above)
        if is_shorter_than_all and could_continue:
            raise CalmixError(
                f"{source} may be cut short: line {self.line} has no line ending, and its last "
                f"cell, {quote(self.cell)}, is shorter than the numbers above it. Complete or "
                "remove the row; or, if it is complete, add a line ending."
            )


def warn_of_partial_line(line: int, source: str) -> None:
    warn_of_exclusion(
        f"Left out 1 partial line: line {line} of {source} has no line ending, and may have been "
        "only half written."
    )


def _shape(cell: str) -> str:
    return cell.translate(_DIGITS_TO_ZERO)
