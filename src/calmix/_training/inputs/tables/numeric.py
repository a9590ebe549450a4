"""Fitting the encoding of a column of numbers or dates, on the training rows.

Numbers are standardised, with a flag for missing values if training has any. A date is encoded as
a number of seconds, with further features for calendar cycles such as the week and the year. This
module finds the parameters, and the classes `Number` and `Date` apply them.
"""

from collections.abc import Sequence

import numpy as np

from calmix._data.covariates import ColumnKind
from calmix._data.scaling import robust_centre_and_scale
from calmix._io.columns.ids import classify_numbers
from calmix._io.tables.dates import Dates, UnclearDates
from calmix._io.tables.suspects import check_serial_dates, describe_markers, find_markers
from calmix._io.tables.table import Table
from calmix._models.tables.columns import CYCLES, Date, Number
from calmix._training.inputs.tables.fitting import ID_REASON, LeftOut
from calmix._utils.arrays import Array
from calmix._utils.messages import option, quote
from calmix._utils.notes import Doubt, warn, warn_of_doubt


def fit_numeric_column(
    table: Table, name: str, train_positions: Array, detect_markers: bool
) -> Number | None:
    """Return the encoding, or None if the training rows have fewer than two distinct values."""
    remedy = f" If the values are codes, pass {option('categorical', name)}."
    all_values = table.numbers(name, remedy, inequalities=True)
    values = all_values[train_positions]

    markers: Sequence[float] = []
    if detect_markers:
        values, markers = _mask_missing_value_markers(name, values, all_values)
    if not _varies(values):
        return None

    # The test for ids on the whole table can be fooled by a row that is not trained on, such as one
    # with no target, where the id may be empty or repeated. So repeat it on the training rows.
    kind = classify_numbers(name, values, table_rows=len(table))
    if kind == ColumnKind.ID:
        raise LeftOut(ID_REASON)
    if kind == ColumnKind.ROW_NUMBER:
        advice = (
            "If it is one, the rows' order may flatter the model: "
            f"leave it out with {option('drop')}."
        )
        warn_of_doubt(Doubt(f"Column {quote(name)} looks like a row number.", advice))
    check_serial_dates(name, values)
    return fit_number(name, values, markers)


def _mask_missing_value_markers(
    name: str, values: Array, all_values: Array
) -> tuple[Array, Sequence[float]]:
    """Return the training values with NaN in place of markers such as -999, and those markers.

    Markers are looked for in the whole column. They are kept as numbers if the training values
    would be constant without them.
    """
    markers = find_markers(all_values)
    masked = np.where(np.isin(values, markers), np.nan, values)
    if not (markers and _varies(masked)):
        return values, []
    warn(
        f"{describe_markers(name, all_values, markers)} That is read as missing, here and in "
        f"new rows. If it is real, pass {option('na', '')}."
    )
    return masked, markers


def fit_date_column(table: Table, name: str, train_positions: Array) -> Date | None:
    """Return the encoding, or None if the training rows have fewer than two distinct dates."""
    try:
        dates = Dates.read(table, name)
    except UnclearDates as error:
        if len(table.text(name).levels) == 1:  # It is constant in any order.
            return None
        raise UnclearDates(f"{error} To leave it out, pass {option('drop', name)}.") from None
    seconds = dates.checked(table, name)[train_positions]
    if not _varies(seconds):
        return None
    # `CYCLES` gives the period in seconds of each calendar cycle, such as the week. A cycle gets
    # features if the dates span a whole period, and the closest two are at most half of one apart.
    distinct = np.unique(seconds[~np.isnan(seconds)])
    resolution = np.diff(distinct).min()
    time_span = distinct[-1] - distinct[0]
    cycles = [cycle for cycle, period in CYCLES.items() if 2 * resolution <= period <= time_span]
    as_number = fit_number(name, seconds)  # A `Date` is a `Number` of seconds, with cycles added.
    return Date(**vars(as_number), cycles=cycles, order=dates.order)


def fit_number(name: str, values: Array, markers: Sequence[float] = ()) -> Number:
    """Standardise by the winsorised mean and standard deviation, which outliers cannot distort."""
    known = values[~np.isnan(values)]
    centre, scale = robust_centre_and_scale(known)
    flag_missing = len(known) < len(values)
    return Number(name, centre, scale, flag_missing, markers=list(markers))


def _varies(values: Array) -> bool:
    """Return whether there are at least two distinct values, apart from NaN."""
    known = values[~np.isnan(values)]
    return len(known) > 0 and bool(known.min() < known.max())
