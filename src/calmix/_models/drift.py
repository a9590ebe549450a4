"""The warning that a model gives when new rows differ from those that it was fitted on.

Such a change is called *drift*. The statistical tests in `_data/drift.py` give a `Difference` for
each column that changed, and this module puts it into words for warnings and reports. A `Reference`
says what the new rows were compared with: a model's training rows, the scores or features that a
calibrator was fitted on, or the earliest period of a monitored log of predictions. A *level* is one
value of a categorical column. A warning reads, for example:

    These rows differ from the training rows: 'age' has shifted up (median 61, and 48 in training).
    Calibration may not hold for them.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from calmix._data.covariates import SECONDS_PER_DAY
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
# The heading of each such list. A `ShiftedLevel` shares its `kind`, and so "shifted" lists it too.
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
    Reference.CALIBRATION_FEATURES: "in the fit",
    Reference.EARLIEST: "at first",
}
# How a warning begins. The monitor's report states its differences itself, and gives no warning.
_OPENINGS = {
    Reference.TRAINING: "These rows differ from the training rows",
    Reference.CALIBRATION: "These scores differ from those that the calibrator was fitted on",
    Reference.CALIBRATION_FEATURES: (
        "These features differ from those that the calibrator was fitted on"
    ),
}
# A model's score is shown with at least 4 significant digits, and a feature with at least 6.
_SCORE_DIGITS = 4
_FEATURE_DIGITS = 6
_MAX_DIGITS = 17  # A float has no more.
# Dates that are closer together than this are given with their time of day.
_MIN_GAP_FOR_WHOLE_DAYS = 10 * SECONDS_PER_DAY


def warn_of_drift(differences: Sequence[Difference], reference: Reference) -> None:
    """Warn that new rows differ from the training or calibration rows, if they do."""
    if differences:
        opening = _OPENINGS[reference]
        warn(f"{opening}: {_summarise(differences)}. Calibration may not hold for them.")


def describe_difference(difference: Difference) -> str:
    """Return a clause that names the column and says how it differs."""
    column = quote(difference.column)
    match difference:
        case OutOfRange():
            values = [difference.low, difference.high, difference.farthest]
            low, high, farthest = _format_values(values, difference)
            rows = _count_rows(difference)
            return (
                f"{column} is outside its range ({low} to {high}) in {rows}, as far as {farthest}"
            )
        case ShiftedNumbers():
            return f"{column} {_describe_shift(difference)}"
        case ShiftedLevel():
            return (
                f"{column} is {quote(difference.level)} in "
                f"{_format_fraction(difference.fraction)}, "
                f"and was in {_format_fraction(difference.earlier_fraction)}"
            )
        case NewLevels():
            rows = _count_rows(difference)
            if difference.expected_fraction > 0:
                expected = _format_fraction(difference.expected_fraction)
                return f"{column} has new or rare levels in {rows}, where {expected} is usual"
            when = _REFERENCE_NAMES[difference.reference]
            return f"{column} has levels not seen {when}, in {rows}"
        case NewlyMissing():
            return (
                f"{column} is missing in {_count_rows(difference)}, "
                f"and was in {_format_fraction(difference.earlier_fraction)}"
            )


def _describe_shift(shift: ShiftedNumbers) -> str:
    """Say how a distribution has moved, and quote numbers that show it."""
    when = _REFERENCE_NAMES[shift.reference]
    if not shift.is_one_way:
        change = "has changed shape"
    elif shift.fraction_above > shift.earlier_fraction_above:
        change = "has shifted up"
    else:
        change = "has shifted down"

    if shift.is_one_way and shift.has_median_moved:
        now, before = _format_values([shift.median, shift.earlier_median], shift)
        return f"{change} (median {now}, and {before} {when})"
    # The median does not show this change, so the fractions above a threshold are quoted instead.
    # Formatting it together with the highest value keeps 0.99997 from being rounded to 1.
    threshold, _ = _format_values([shift.threshold, shift.highest], shift)
    now = _format_fraction(shift.fraction_above)
    before = _format_fraction(shift.earlier_fraction_above)
    side = "after" if shift.is_date else "above"
    return f"{change} ({now} of values {side} {threshold}, and {before} {when})"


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


def _format_values(values: list[float], difference: OutOfRange | ShiftedNumbers) -> list[str]:
    """Format numbers or dates that are quoted together, precisely enough to tell them apart."""
    neighbours = list(pairwise(sorted(set(values))))
    if difference.is_date:  # A date is held as seconds since 1970.
        are_close = any(high - low < _MIN_GAP_FOR_WHOLE_DAYS for low, high in neighbours)
        dates = np.array(values).astype("datetime64[s]")
        return np.datetime_as_string(dates, unit="auto" if are_close else "D").tolist()

    is_score = difference.reference in (Reference.CALIBRATION, Reference.EARLIEST)
    digits = _SCORE_DIGITS if is_score else _FEATURE_DIGITS
    for low, high in neighbours:
        # For example, 1000.1 and 1000.2 share 4 digits, and are then shown with about 2 more.
        shared_digits = math.log10(max(abs(low), abs(high))) - math.log10(high - low)
        digits = int(np.clip(np.ceil(shared_digits) + 2, digits, _MAX_DIGITS))
    return [f"{value:,.{digits}g}" for value in values]


def _format_fraction(fraction: float) -> str:
    """Format a percentage, which is never rounded to 0% or 100% unless it is exactly that."""
    fraction = round(fraction, 9)  # This removes floating-point error.
    if 0 < fraction < 0.01:
        return "under 1%"
    if 0.99 < fraction < 1:
        return "over 99%"
    return f"{abs(fraction):.0%}"  # `abs` keeps -0.0 from being shown as "-0%".


def _count_rows(difference: OutOfRange | NewLevels | NewlyMissing) -> str:
    """Say how many rows are affected, as in '3 of 200 rows'."""
    if difference.n_rows == 1:
        return "this row"
    return f"{difference.count:,} of {difference.n_rows:,} rows"
