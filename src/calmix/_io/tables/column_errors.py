"""The errors that `Table.resolve` raises if the user names a column that cannot be used.

Either the table has no such column, or the file has it but it could not be read.
"""

from typing import TYPE_CHECKING

from calmix._io.tables.cells import is_text
from calmix._io.tables.formats import too_large
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, suggestion
from calmix._utils.text import cell_text, matching_key

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# How many rows are searched for the name of a missing column, in case the header is among them.
_HEADER_SEARCH_ROWS = 10


def no_such_column(table: "Table", name: str, role: str) -> CalmixError:
    """Return the error for an absent column. `role` is a phrase such as "weight column"."""
    return CalmixError(
        f"There is no {role} {quote(name)} in {table.source}. {_advice_to_find(table, name)}"
    )


def _advice_to_find(table: "Table", name: str) -> str:
    """Suggest skipping lines if the name occurs in a top row, or else suggest a similar name."""
    is_text_file = table.unit == "line"
    if is_text_file:
        for cells in filter(is_text, table.columns.values()):
            for row, cell in enumerate(cells[:_HEADER_SEARCH_ROWS].to_pylist()):
                if matching_key(cell_text(cell)) == matching_key(name):
                    line = table.positions[row]
                    skip_rows = option("skip_rows", line - 1)
                    return f"If line {line} is the header, pass {skip_rows}."
    return suggestion(name, table.columns)


def refuse_unread_column(table: "Table", column: str) -> None:
    """Raise an error for a column that was not read, unless the user's option `drop` names it.

    A column is not read if it is too large, or if its types conflict in a folder of Parquet files.
    """
    # Only training has the option `drop`. In any other command, the user must change the file.
    dropped = getattr(table.options, "drop", None)
    can_drop = dropped is not None
    if column in map(table.find, dropped or ()):
        return

    reason = table.unread[column]
    subject = f"Column {quote(column)} of {table.source}"
    if reason.is_too_large:
        problem = too_large(subject)
        remedy = "Shorten it"
    else:
        problem = f"{subject} changes its type: it is {reason.conflicting_types}."
        remedy = "Give it one type"
    if can_drop:
        remedy = f"Leave it out with {option('drop', column)}"
    raise CalmixError(f"{problem} {remedy}.")
