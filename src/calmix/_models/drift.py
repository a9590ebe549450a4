"""The warning that a model gives when new rows differ from those that it was fitted on.

Such a change is called *drift*. The statistical tests in `_data/drift.py` give a `Difference` for
each column that changed, and this module puts it into words for warnings and reports. A `Reference`
says what the new rows were compared with: a model's training rows, the scores that a calibrator was
fitted on, or the earliest period of a monitored log of predictions. A *level* is one value of a
categorical column. A warning reads, for example:

    These rows differ from the training rows: 'age' has shifted up (median 61, and 48 in training).
    Calibration may not hold for them.
"""

from collections.abc import Sequence

import numpy as np

from calmix._data.drift import (
    Difference,
    NewLevels,
    NewlyMissing,
    OutOfRange,
    Reference,
    ShiftedLevel,
    ShiftedNumbers,
)
from calmix._utils.messages import quote, quote_all
from calmix._utils.notes import warn

# With more differences than this, a warning only lists the columns of each kind.
_MAX_DESCRIBED = 8
# The heading of each such list. `ShiftedLevel` has the same `kind` as `ShiftedNumbers`.
_KIND_NAMES = {
    OutOfRange.kind: "outside the earlier range",
    ShiftedNumbers.kind: "shifted",
    NewLevels.kind: "new levels",
    NewlyMissing.kind: "missing more often",
}
# The words for the rows that the new ones were compared with.
_REFERENCE_NAMES = {
    Reference.TRAINING: "in training",
    Reference.CALIBRATION: "in the fit",
    Reference.EARLIEST: "at first",
}


def warn_of_drift(differences: Sequence[Difference], reference: Reference) -> None:
    """Warn that new rows differ from the training or calibration rows, if they do.

    `reference` is never `EARLIEST`, because the monitor's report states its differences itself.
    """
    if not differences:
        return
    if reference is Reference.TRAINING:
        opening = "These rows differ from the training rows"
    else:
        opening = "These scores differ from those that the calibrator was fitted on"
    warn(f"{opening}: {_summarise(differences)}. Calibration may not hold for them.")


def describe_difference(difference: Difference) -> str:
    """Return a clause that names the column and says how it differs."""
    column = quote(difference.column)
    match difference:
        case OutOfRange():
            low = _format_value(difference.low, difference)
            high = _format_value(difference.high, difference)
            farthest = _format_value(difference.farthest, difference)
            rows = _count_rows(difference)
            return (
                f"{column} is outside its range ({low} to {high}) in {rows}, as far as {farthest}"
            )
        case ShiftedNumbers():
            direction = "up" if difference.shift > 0 else "down"
            now = _format_value(difference.median, difference)
            before = _format_value(difference.earlier_median, difference)
            when = _REFERENCE_NAMES[difference.reference]
            return f"{column} has shifted {direction} (median {now}, and {before} {when})"
        case ShiftedLevel():
            return (
                f"{column} is {quote(difference.level)} in {difference.fraction:.0%}, "
                f"and was in {difference.earlier_fraction:.0%}"
            )
        case NewLevels():
            return f"{column} has levels not seen in training, in {_count_rows(difference)}"
        case NewlyMissing():
            return (
                f"{column} is missing in {_count_rows(difference)}, "
                f"and was in {difference.earlier_fraction:.0%}"
            )


def _summarise(differences: Sequence[Difference]) -> str:
    """Describe each difference or, if there are many, list the columns of each kind."""
    if len(differences) <= _MAX_DESCRIBED:
        return "; ".join(map(describe_difference, differences))
    parts = []
    for kind, kind_name in _KIND_NAMES.items():
        columns = [difference.column for difference in differences if difference.kind == kind]
        if columns:
            parts.append(f"{quote_all(columns)} ({kind_name})")
    return "; ".join(parts)


def _format_value(value: float, difference: OutOfRange | ShiftedNumbers) -> str:
    """Format a date, a value of a model's input column (6 digits), or any other value (4)."""
    if difference.is_date:  # A date is held as seconds since 1970.
        return str(np.datetime64(int(value), "s").astype("datetime64[D]"))
    is_input_column = difference.reference is Reference.TRAINING
    return f"{value:,.6g}" if is_input_column else f"{value:,.4g}"


def _count_rows(difference: OutOfRange | NewLevels | NewlyMissing) -> str:
    """Say how many rows are affected, as in '3 of 200 rows'."""
    if difference.n_rows == 1:
        return "this row"
    return f"{difference.count:,} of {difference.n_rows:,} rows"
