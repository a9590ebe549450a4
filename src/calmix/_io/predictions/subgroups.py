"""Convert the groups and the features that come with predictions to calmix's own types.

An audit reports on each *group*, such as each value of a column "sex". It searches the *features*
for other subsets of the rows in which the model is miscalibrated.
"""

from collections.abc import Mapping

from calmix._data.covariates import Covariates
from calmix._data.rows import Groups
from calmix._io.columns.groups import band_group
from calmix._io.predictions.labels import as_categorical
from calmix._io.tables.memory import category_columns
from calmix._utils.arrays import ArrayLike, as_array, as_floats, as_frame
from calmix._utils.text import Categorical


def as_groups(groups: ArrayLike, n_rows: int) -> Groups | None:
    """Convert a mapping, a data frame or a single column to groups."""
    if groups is None:
        return None
    frame = as_frame(groups)
    if frame is not None:
        groups = frame.to_dict()
    elif not isinstance(groups, Mapping):
        series_name = getattr(groups, "name", None)
        groups = {series_name or "group": groups}
    columns = {str(name): _group_column(str(name), groups[name], n_rows) for name in groups}
    return Groups(columns) if columns else None


def _group_column(name: str, values: ArrayLike, n_rows: int) -> Categorical:
    """Make a group of each distinct value, or of each quintile of a quantity."""
    distinct = as_categorical(values, "groups", n_rows)
    has_category_dtype = isinstance(values, Categorical) or category_columns({name: values})
    if has_category_dtype:
        return distinct
    if as_array(values, "groups").dtype.kind not in "iuf":
        return distinct
    numbers = as_floats(values, "groups").astype(float)
    # `band_group` returns None if the numbers are codes, or have few distinct values.
    return band_group(name, numbers, remedy="give them as text") or distinct


def as_features(features: ArrayLike, n_rows: int) -> Covariates | None:
    """Convert a data frame, a mapping or an array to `Covariates`: typed feature columns."""
    if features is None or isinstance(features, Covariates):
        return features
    # This imports pyarrow, which is slow.
    from calmix._io.tables.covariates import feature_table, read_covariates

    table = feature_table(features, n_rows)
    return read_covariates(table, table.columns, category_columns(features))
