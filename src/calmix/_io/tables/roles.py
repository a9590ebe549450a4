"""Reading the columns to which the user gave a role, as opposed to features.

Training and the readers of prediction files call one function for each role:

- *Weights* say how much each row counts.
- *Clusters* mark related rows, such as one patient's visits.
- *Follow-up* is for how long each row's outcome was observed.
- *Times* put the rows in order.
- *Groups*, such as sex or age, break a report down.

Each reader takes the column's name as the user wrote it. `needed` marks the rows that will be used,
in which the column must not be empty.

`table.text` returns a column's distinct texts as `levels`, and each row's position among them as
`codes`. An empty cell has the code -1.
"""

import re
from collections.abc import Sequence

import numpy as np

from calmix._data.clusters import with_own_clusters
from calmix._data.rows import MANY_CLUSTERS, Groups
from calmix._data.splits import dense_rank
from calmix._io.columns.groups import band_group
from calmix._io.columns.id_names import names_category
from calmix._io.columns.placeholder_ids import find_placeholder_rows, warn_of_placeholders
from calmix._io.tables.dates import holds_dates
from calmix._io.tables.digit_dates import read_digit_dates
from calmix._io.tables.table import Table
from calmix._io.tables.times import parse_times
from calmix._utils.arrays import Array, as_weights
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.text import Categorical

_ZERO_PADDED = re.compile(r"0\d")


def read_weights(table: Table, name: str, needed: Array) -> Array | None:
    """Read a sampling weight for every row. Rows that are not needed get 0."""
    column = table.resolve(name, "weight column")
    values = table.numbers(column)
    require_filled(table, column, np.isnan(values) & needed, "weight")
    with table.locate_errors():
        return as_weights(np.where(needed, values, 0), len(table), f"The weight {quote(column)}")


def read_clusters(table: Table, name: str, needed: Array, option_name: str) -> Array:
    """Number the clusters from 0, and return each row's number.

    `option_name` is the option that named the column, for an error.
    """
    column = table.resolve(name, "cluster column")
    codes = table.text(column).codes
    require_filled(table, column, (codes < 0) & needed, option_name)
    # An empty cell can only be in an unused row, so any number will do for it.
    cluster = codes.clip(min=0)
    if not holds_individual_ids(column, codes):
        return cluster
    # A placeholder, such as 0 or "unknown", stands for a missing id. Its rows are unrelated, so
    # they are marked with -1, and `with_own_clusters` gives each of them a cluster of its own.
    is_placeholder = find_placeholder_rows(table, column, codes, is_filled=codes >= 0)
    warn_of_placeholders(table, column, is_placeholder)
    return with_own_clusters(np.where(is_placeholder, -1, cluster))


def holds_individual_ids(column: str, codes: Array) -> bool:
    """Return whether a cluster column identifies individuals, such as patients, and not sites.

    Only then is a very common value such as 0 taken for a placeholder. A real site may be numbered
    0 and be much the largest. So may a cluster in the column "cluster" that calmix itself writes.
    """
    has_many_values = codes.max() >= MANY_CLUSTERS
    if not has_many_values or column == "cluster":
        return False
    return not names_category(column)  # A category's name is one such as shop_id or postcode.


def read_follow_up(table: Table, name: str, needed: Array) -> Array:
    """Read for how long each row was followed."""
    column = table.resolve(name, "follow-up column")
    if holds_dates(table, column):
        raise CalmixError(
            f"Column {quote(column)} holds dates. Give {option('follow_up')} the time that passed."
        )
    values = table.numbers(column)
    require_filled(table, column, np.isnan(values) & needed, "follow_up")
    return values


def read_times(table: Table, name: str, needed: Array) -> Array:
    """Read a number for each row that puts the rows in order of time."""
    column = table.resolve(name, "time column")
    values, is_dated = read_time_cells(table, column, needed)
    if is_dated:
        return values
    rows = np.flatnonzero(needed)
    # Numbers such as 31032025 may be dates. If they are not, the result is None. `place` tells an
    # error message where a row is in the file.
    seconds = read_digit_dates(
        values[rows], table.options.date_order, place=lambda row: table.place(rows[row])
    )
    if seconds is None:
        return values
    # Keep the numbers if the dates would put the rows in the same order. Nothing but the order is
    # used, and resuming a training run checks that its data have exactly the same values.
    if np.array_equal(dense_rank(seconds), dense_rank(values[rows])):
        return values
    times = np.full(len(table), np.nan)
    times[rows] = seconds
    return times


def read_time_cells(
    table: Table, column: str, needed: Array, *, fast: bool = False
) -> tuple[Array, bool]:
    """Return the times, and whether they are dates. Dates are given as seconds since 1970.

    A date without separators, such as 20250331, is still a plain number here. `fast` allows a
    quicker parser of dates, which may round a fraction of a second differently.
    """
    values, is_dated = parse_times(table, column, needed, fast)
    require_filled(table, column, np.isnan(values) & needed, "time")
    return values, is_dated


def read_groups(table: Table, names: Sequence[str], categorical: Sequence[str]) -> Groups | None:
    """Read the columns by which a report is broken down. Rows with no value form the group "".

    A column of many numbers is cut into ranges, unless `categorical` names it.
    """
    categorical_columns = {table.find(name) for name in categorical}
    columns = {}
    for name in names:
        column = table.resolve(name, "group column")
        codes, levels = table.text(column, missing=[""])
        bands = None if column in categorical_columns else _read_bands(table, column, levels)
        if bands is None:
            group_of_row = np.where(codes < 0, len(levels), codes)
            columns[column] = Categorical(group_of_row, [*levels, ""])
        else:
            columns[column] = bands
    return Groups(columns) if columns else None


def _read_bands(table: Table, column: str, levels: list[str]) -> Categorical | None:
    """Return a numeric group column cut into quintile bands, or None to leave its cells as typed.

    A band is a range such as "18 to 25". `levels` are the column's distinct texts.
    """
    values = read_group_numbers(table, column, levels)
    return None if values is None else band_group_column(column, values)


def read_group_numbers(table: Table, column: str, levels: list[str]) -> Array | None:
    """Return a group column's numbers, or None if it has any text or a zero-padded label (007)."""
    try:
        values, is_non_numeric = table.parse(column)
    except CalmixError:  # The decimal mark is ambiguous, as in 1,234.
        return None
    if is_non_numeric.any() or any(_ZERO_PADDED.match(level) for level in levels):
        return None
    return values


def band_group_column(column: str, values: Array) -> Categorical | None:
    """Cut a file's group column into quintile bands, unless its numbers are codes or few."""
    return band_group(column, values, f"pass {option('categorical', column)}")


def require_filled(table: Table, column: str, is_empty: Array, option_name: str) -> None:
    """Raise an error for the first empty cell of a column that the option `option_name` needs."""
    if is_empty.any():
        place = table.place(int(is_empty.argmax()))
        raise CalmixError(
            f"Column {quote(column)} is empty in {place}, and {option(option_name)} needs it. "
            "Fill it in."
        )
