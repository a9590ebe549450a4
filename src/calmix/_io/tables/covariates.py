"""Reading the features that accompany a model's predictions, for audits and multicalibration.

Both look for *segments*: subsets of the rows, such as "age over 60", in which the model is
miscalibrated. `read_covariates` decides what each column holds and converts it to a `Covariate`,
which is a feature's values as numbers, dates or categories. A column that cannot define a large
segment, such as an id, is ignored. `read_as` converts the same column of new data in the same way.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from calmix._data.covariates import MIN_SEGMENT_ROWS, ColumnKind, Covariate, Covariates
from calmix._data.rows import MIN_POOLED_ROWS
from calmix._io.columns.kinds import classify_column, warn_if_mostly_numbers
from calmix._io.options import ReadOptions
from calmix._io.tables.dates import Dates, UnclearDates
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array, as_array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import suppress_warnings, warn

# More features than this are refused.
_MAX_FEATURES = 2000
# A categorical column with up to this many levels (distinct values) is always usable.
_MAX_LEVELS_ALWAYS_USABLE = 10
# One with more levels is judged by at most this many of its commonest ones.
_MAX_COMMON_LEVELS = 200
# Those levels must together cover this fraction of the rows.
_MIN_COMMON_FRACTION = 0.1

# The reason that the user is given for ignoring a column whose values seldom or never repeat.
_ID_OR_TEXT = "an id or free text"


class _UnusableFeature(Exception):
    """A column cannot define a segment. The message is the reason."""


def feature_table(features: object, rows: int, options: ReadOptions | None = None) -> Table:
    """Make a table of a data frame, dict, Series or array, which must have `rows` rows."""
    if not (isinstance(features, Mapping) or hasattr(features, "columns")):
        features = _name_columns(features)
    table = replace(read_table(features, options), source="features")
    if len(table) != rows:
        raise CalmixError(
            f"features has {len(table):,} rows and the predictions have {rows:,}. "
            "Pass the same rows."
        )
    return table


def _name_columns(features: Any) -> dict[str, object]:
    """Return a Series under its own name, or an array's columns under x0, x1 and so on."""
    series_name = getattr(features, "name", None)
    if _is_column_of_texts(features):  # NumPy would pad every text to the length of the longest.
        return {str(series_name or "x0"): list(features)}
    array = None if isinstance(features, str) else as_array(features, "features")
    if array is None or array.ndim > 2:
        raise CalmixError(
            "features must be a data frame, or a dict of columns, with a row for each prediction."
        )
    if series_name:
        return {series_name: features}
    columns = array.reshape(len(array), -1).T
    return {f"x{number}": column for number, column in enumerate(columns)}


def _is_column_of_texts(features: Any) -> bool:
    is_sequence = isinstance(features, list | tuple) or getattr(features, "ndim", None) == 1
    is_column = is_sequence or hasattr(features, "to_list")  # polars' Series has no ndim.
    return is_column and isinstance(next(iter(features), None), str)


def read_covariates(
    table: Table, names: Iterable[str], categorical: Collection[str] = ()
) -> Covariates:
    """Read the named columns, and warn about those that cannot define a segment."""
    names = sorted(set(names))  # The order of a file's columns must not change the result.
    if len(names) > _MAX_FEATURES:
        raise CalmixError(
            f"There are {len(names):,} features, and the limit is {_MAX_FEATURES:,}. Name fewer."
        )
    columns = {}
    reasons_to_ignore = {}
    for name in names:
        try:
            columns[name] = _read_feature(table, name, categorical=name in categorical)
        except _UnusableFeature as reason:
            reasons_to_ignore[name] = str(reason)
    if reasons_to_ignore:
        listed = "; ".join(
            f"{quote(name)} ({reason})" for name, reason in reasons_to_ignore.items()
        )
        warn(f"These features are ignored, and so not searched for segments: {listed}.")
    return Covariates(columns, reasons_to_ignore)


def could_be_feature(table: Table, name: str) -> bool:
    """Return whether a column could define a segment, once any bad cell in it is corrected."""
    try:
        with suppress_warnings():
            _read_feature(table, name, categorical=False)
    except _UnusableFeature:
        return False
    except CalmixError:  # A bad cell does not make the column unusable.
        return True
    return True


def read_as(table: Table, name: str, kind: str, style: str | None = None) -> Covariate:
    """Read a column whose kind is known.

    Args:
        table: The table.
        name: The column's name, as the table spells it.
        kind: `ColumnKind.NUMBER`, `DATE` or `CATEGORY`, or its value from a saved run.
        style: How an earlier file wrote the column: its decimal mark, or its order of day, month
            and year. It is "" if neither mattered, and None if there was no earlier file.
    """
    if kind == ColumnKind.DATE:
        dates = Dates.read(table, name, style)
        return Covariate(ColumnKind.DATE, dates.checked(table, name), style=dates.order)
    if kind == ColumnKind.NUMBER:
        if style:
            table = replace(table, styles={name: style})
        remedy = ""
        if style is None:  # A style comes from a saved run, whose kinds the user cannot change.
            remedy = f" If the values are codes, pass {option('categorical', name)}."
        values = table.numbers(name, remedy, booleans=True, inequalities=True)
        return Covariate(ColumnKind.NUMBER, values, style=table.style(name))
    # Missing values form a last level, "".
    codes, levels = table.text(name)
    codes = np.where(codes < 0, len(levels), codes).astype(np.int32)
    return Covariate(ColumnKind.CATEGORY, codes, [*levels, ""])


def _read_feature(table: Table, name: str, categorical: bool) -> Covariate:
    """Classify and read a column, or raise `_UnusableFeature`."""
    if name in table.unread:
        is_too_large = table.unread[name].is_too_large
        raise _UnusableFeature("too large" if is_too_large else "of conflicting types")
    verdict = classify_column(table, name, categorical=categorical)
    if verdict.identifies_rows:
        raise _UnusableFeature(_ID_OR_TEXT)
    warn_if_mostly_numbers(table, name, verdict)
    try:
        feature = read_as(table, name, verdict.kind)
    except UnclearDates:
        reason = f"dates in an unclear order, which {option('date_order')} settles"
        raise _UnusableFeature(reason) from None
    _check_values_vary(feature, is_declared_category=categorical)
    return feature


def _check_values_vary(feature: Covariate, is_declared_category: bool) -> None:
    """Raise `_UnusableFeature` unless the values can divide the rows into large segments."""
    values = feature.values
    is_category = feature.kind == ColumnKind.CATEGORY
    missing_code = len(feature.levels) - 1  # A category's last level is for missing values.
    is_missing = (values == missing_code) if is_category else np.isnan(values)
    known = values[~is_missing]
    if len(known) < len(values) / 2:
        raise _UnusableFeature("mostly missing")
    if len(known) == len(values) and known.min() == known.max():
        raise _UnusableFeature("the same in every row")
    if is_category and not _has_common_levels(np.bincount(known)):
        raise _UnusableFeature(
            "too few rows for each value" if is_declared_category else _ID_OR_TEXT
        )


def _has_common_levels(level_counts: Array) -> bool:
    """Return whether a category repeats its levels often enough not to be an id or free text."""
    if len(level_counts) <= _MAX_LEVELS_ALWAYS_USABLE:
        return True
    # For privacy, a level with fewer than MIN_POOLED_ROWS rows is never saved or used.
    usable_counts = level_counts[level_counts >= MIN_POOLED_ROWS]
    common = np.sort(usable_counts)[-_MAX_COMMON_LEVELS:]
    covers_enough = common.sum() >= _MIN_COMMON_FRACTION * level_counts.sum()
    return bool(covers_enough and common.max() >= MIN_SEGMENT_ROWS)
