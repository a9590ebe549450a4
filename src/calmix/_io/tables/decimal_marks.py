"""Deciding whether a column's decimal mark is a point or a comma.

The cell 1,234 could have a decimal comma, or a comma between thousands. The evidence is taken in
this order: the user's option, the column's other cells, the table's other columns, and the column's
style in training. If a cell is still ambiguous after that, reading it raises an error.

A column's *style* records how it wrote its numbers. A model saves the style of each column, so
that new data are read as its training data were. It is one of these texts:

    ""           The mark makes no difference, or is plainly a point, as in a CSV file with 1.5.
    "points"     A decimal point, in a setting where points often group thousands, such as euros.
                 It lets new data have 1.234 there, which would otherwise be refused as ambiguous.
    "." or ","   The decimal mark, if the column had commas or its table had decimal commas.
    ".," or ",." The same, followed by the mark that grouped thousands: ",." for 1.234,50.
    "h:m" etc.   The units of a duration.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from calmix._io.tables.cells import any_contains, any_matches, is_text, text_bytes, without_missing
from calmix._io.tables.numbers import LETTERED_CURRENCY, MarkEvidence, WrittenNumbers, plain_numbers
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

_DECIMAL_POINTS_STYLE = "points"
_DECIMAL_MARK_BY_STYLE = {_DECIMAL_POINTS_STYLE: ".", ".": ".", ".,": ".", ",": ",", ",.": ","}
_STYLES_WITH_ONE_MARK = (".", ",")
_STYLES_WITH_BOTH_MARKS = (".,", ",.")
# The other columns are judged by this many rows at the top of the table.
_SAMPLE_ROWS = 200
_COMMA_IN_NUMBER = re.compile(r"\d,|,\d")
# Amounts in these currencies are often written with points between the thousands.
_CURRENCY_WITH_POINT_GROUPS = f"[€₫₺₽]|{LETTERED_CURRENCY}"


def choose_decimal_mark(table: "Table", name: str, numbers: WrittenNumbers) -> str:
    """Return the decimal mark with which a column of text is read.

    `numbers` holds the column's cells, each tried with both marks. Its `evidence()` counts those
    that need a point, as 1.5 does, and those that need a comma, as 1,5 does.
    """
    if table.options.decimal:
        return table.options.decimal
    evidence = _column_evidence(table, name, numbers)
    if evidence.point or evidence.comma:
        return "," if evidence.comma > evidence.point else "."
    return _mark_from_context(table, name, numbers)


def _mark_from_context(table: "Table", name: str, numbers: WrittenNumbers) -> str:
    """Take the decimal mark from the other columns or from training, since no cell shows it."""
    shown_marks = table.decimal_marks  # What the other columns show: "", ".", "," or both, ",.".
    trained_style = table.styles.get(name, "")
    trained_mark = decimal_mark_of_style(trained_style)

    # If training saw both marks, it knows what each means, unless the other columns contradict it.
    if trained_style in _STYLES_WITH_BOTH_MARKS and shown_marks in ("", trained_mark):
        return trained_mark
    # If it saw only one, that counts as another column would, where no other column shows a mark.
    if trained_style in _STYLES_WITH_ONE_MARK and not shown_marks:
        shown_marks = trained_mark

    if shown_marks == ".":
        return "."
    if shown_marks == ",":
        # 1,234 is a decimal. But 1.234 may be a thousand, or a decimal pasted in from elsewhere.
        _refuse_ambiguous_cells(table, name, numbers.is_ambiguous("."))
        return ","

    # Neither mark is shown, or both are. A point is assumed, but a cell such as 1,234 is refused.
    # So is 1.234, if the only clue is a setting in which points often group thousands.
    is_ambiguous = numbers.is_ambiguous(",")
    has_no_clue = not shown_marks and not trained_style
    if has_no_clue and _points_may_group(table, name):
        is_ambiguous |= numbers.is_ambiguous(".")
    _refuse_ambiguous_cells(table, name, is_ambiguous)
    return "."


def _refuse_ambiguous_cells(table: "Table", name: str, is_ambiguous: Array) -> None:
    if is_ambiguous.any():
        row = int(is_ambiguous.argmax())
        raise CalmixError(
            f"Column {quote(name)} has {quote(table.cell(name, row))} in {table.place(row)}, which "
            "could be a decimal or thousands. Say which mark is the decimal one: "
            f"{option('decimal', ',')} or {option('decimal', '.')}"
        )


def decimal_mark_of_style(style: str) -> str:
    """Return the decimal mark that a style records, or "" if it records none."""
    return _DECIMAL_MARK_BY_STYLE.get(style, "")


def number_style(table: "Table", name: str) -> str:
    """Return the style of a column of text that holds numbers other than durations."""
    cells = table.arrow(name)
    if not table.has_decimal_commas and not any_contains(cells, ","):
        return _DECIMAL_POINTS_STYLE if _points_may_group(table, name) else ""
    decimal = choose_decimal_mark(table, name, WrittenNumbers(table.trimmed_text(name)))
    thousands = "." if decimal == "," else ","
    return decimal + thousands if any_contains(cells, thousands) else decimal


def shows_decimal_commas(table: "Table") -> bool:
    """Return whether a column at the top of the table is all numbers, with a decimal comma."""
    for top in _text_samples(table):
        # Rule out most columns with a text search, before parsing their cells.
        text = " ".join(filter(None, top.to_pylist()))
        if "," not in text or not _COMMA_IN_NUMBER.search(text):
            continue
        sample = without_missing(top, table.missing)
        numbers = WrittenNumbers(sample)
        all_are_numbers = numbers.is_number[","].sum() == len(sample) - sample.null_count
        if all_are_numbers and numbers.evidence().comma:
            return True
    return False


def shows_decimal_points(table: "Table") -> bool:
    """Return whether a column at the top of the table is all numbers, with a decimal point."""
    for top in _text_samples(table):
        sample = without_missing(top, table.missing)
        if plain_numbers(sample) is not None and WrittenNumbers(sample).evidence().point:
            return True
    return False


def _text_samples(table: "Table") -> Iterator[pa.ChunkedArray]:
    for cells in filter(is_text, table.columns.values()):
        yield cells if len(cells) <= _SAMPLE_ROWS else cells[:_SAMPLE_ROWS]


def _column_evidence(table: "Table", name: str, numbers: WrittenNumbers) -> MarkEvidence:
    """Count the column's cells that show their decimal mark.

    A long file is read in blocks of rows. If the table is such a block, and has only ambiguous
    cells, count in the whole file.
    """
    evidence = numbers.evidence()
    if table.file is None:  # The table is not a block.
        return evidence
    if evidence.point or evidence.comma:
        return evidence
    if numbers.is_ambiguous(",").any() or numbers.is_ambiguous(".").any():
        point, comma = table.file.total(_block_evidence, name)  # the sums over all blocks
        return MarkEvidence(point, comma)
    return evidence


def _block_evidence(block: "Table", name: str) -> MarkEvidence:
    return WrittenNumbers(block.trimmed_text(name)).evidence()


def _points_may_group(table: "Table", name: str) -> bool:
    """Return whether the column has points, in a setting where they often group thousands."""
    cells = table.arrow(name)
    if not any_contains(cells, "."):
        return False
    if table.semicolons:  # They separated the cells, as is usual with decimal commas.
        return True
    # A column with only the characters of plain numbers has no currency. Testing for that first is
    # much faster than the regular expression.
    has_other_characters = any(
        text_bytes(chunk).translate(None, delete=b"0123456789.+-e") for chunk in cells.chunks
    )
    return has_other_characters and any_matches(cells, _CURRENCY_WITH_POINT_GROUPS)
