"""Finding the columns of data in memory: a data frame, one or more records, or a dict.

`read_table` calls `columns_in` for any input that is not a file. A *record* is a dict that holds
one row, such as {"age": 42}. Code that needs only NumPy arrays imports this module too, so it must
not import pyarrow, which is slow to load.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from calmix._utils.arrays import as_frame
from calmix._utils.errors import CalmixError

# A column of up to this many rows is processed in plain Python, here and in `Table`. Arrow takes
# longer to set up its regular expressions and hash tables than a model takes to predict one record.
FEW_ROWS = 64


def are_records(data: object) -> bool:
    """Return whether the data are a list of mappings, with at least one."""
    if not isinstance(data, list | tuple) or not data:
        return False
    # A dict is a Mapping too, but the test for dict is much faster.
    return all(isinstance(record, dict | Mapping) for record in data)


def is_column(values: object) -> bool:
    """Return whether these are several rows' values, and not a single value."""
    return hasattr(values, "__len__") and not isinstance(values, str)


def columns_in(data: Any) -> list[tuple[str, Any]]:
    """Return each column's name and values. A name may occur twice, as it may in a frame.

    The data are tried as a data frame, one record, a list of records, and a dict of columns.
    """
    if hasattr(data, "columns"):
        columns = frame_columns(data)
        if columns:
            return columns
    if hasattr(data, "iloc"):  # One row of a pandas frame.
        data = data.to_dict()
    is_one_record = isinstance(data, Mapping) and data and not any(map(is_column, data.values()))
    if is_one_record:
        data = [data]
    if are_records(data):
        names = dict.fromkeys(chain.from_iterable(data))
        return [(str(name), [record.get(name) for record in data]) for name in names]
    if not isinstance(data, Mapping):
        raise CalmixError(
            "Expected a file name, a data frame, records or a dict of columns, not a "
            f"{type(data).__name__}."
        )
    return [(str(name), values) for name, values in data.items()]


def frame_columns(data: Any) -> list[tuple[str, Any]]:
    """Return the names and values of any library's data frame, or [] if it is not a frame."""
    if hasattr(data, "iloc"):
        # pandas is read directly, which for a few rows is five times faster than `as_frame`. Dates
        # (dtype kind "M") stay in their Series, because `values` would drop their time zone.
        return [
            (str(name), series if series.dtype.kind == "M" else series.values)
            for name, series in data.items()
        ]
    frame = as_frame(data)  # The library narwhals gives all data frames one interface.
    if frame is None:
        return []
    if len(frame) <= FEW_ROWS:
        return list(frame.to_dict(as_series=False).items())
    return list(zip(frame.columns, frame.to_arrow().columns, strict=True))


def category_columns(data: Any) -> set[str]:
    """Return the columns of a frame, or of a dict of Series, that have a categorical dtype."""
    if isinstance(data, Mapping):
        dtypes = [(name, getattr(values, "dtype", "")) for name, values in data.items()]
    elif hasattr(data, "columns"):
        dtypes = list(zip(data.columns, getattr(data, "dtypes", ()), strict=False))
    else:  # A single Series, or an array. Without a name, its column is called "x0".
        dtypes = [(getattr(data, "name", None) or "x0", getattr(data, "dtype", ""))]
    # pandas calls the type "category", and polars has "Categorical" and "Enum".
    return {
        str(name) for name, dtype in dtypes if str(dtype).lower().startswith(("categor", "enum"))
    }
