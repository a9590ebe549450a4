"""Reading the features, such as age, that a saved calibrator needs beside the new predictions.

Multicalibration corrects predictions within subgroups, which those features define. The user gives
them in the argument `features`, or else as further columns of the predictions' table or .npz file.
Each is parsed as it was in the fit, so that, for example, "01/02/2020" still means the same day.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from calmix._data.covariates import Covariates
from calmix._io.tables.covariates import feature_table, read_as
from calmix._io.tables.paths import is_npz, opened_npz
from calmix._io.tables.table import Table
from calmix._models.encoder import Input
from calmix._utils.arrays import check_same_order
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all


class FeatureColumn(NamedTuple):
    """A feature's name, and the way to parse it."""

    name: str
    kind: str  # The value of a `ColumnKind`: number, date or category.
    style: str | None  # How it was written in the fit, such as with a decimal comma.


def read_features(features: Sequence[FeatureColumn], new_rows: Input, n_rows: int) -> Covariates:
    """Read each feature for `n_rows` predictions, or raise an error that lists those lacking."""
    names = [feature.name for feature in features]
    table = _find_table(names, new_rows, n_rows)
    lacking = [name for name in names if table is None or not table.find(name)]
    if table is None or lacking:
        if new_rows.options.features is None and new_rows.has_named_columns:
            remedy = "Add each as a column"
        else:
            remedy = "Pass a data frame or a dict with each as features="
        raise CalmixError(
            "This calibrator uses features for multicalibration, and these rows lack "
            f"{quote_all(lacking, limit=None)}. {remedy}."
        )
    columns = {
        name: read_as(table, table.resolve(name), kind, style) for name, kind, style in features
    }
    return Covariates(columns)


def _find_table(names: list[str], new_rows: Input, n_rows: int) -> Table | None:
    """Return the table that should hold the features, or None if the input is a bare array."""
    options = new_rows.options
    if options.features is not None:
        # Rows are paired by position, so any pandas indexes must be in the same order.
        # In a dict, each column may be a pandas series with an index of its own.
        columns = options.features if isinstance(options.features, Mapping) else {}
        named_columns = {f"features[{name!r}]": column for name, column in columns.items()}
        check_same_order(data=options.data, features=options.features, **named_columns)
        return feature_table(options.features, n_rows, options)
    if is_npz(new_rows.data):
        with opened_npz(new_rows.data) as stored:
            arrays = {name: stored[name] for name in names if name in stored}
        return feature_table(arrays, n_rows, options) if arrays else None
    return new_rows.table
