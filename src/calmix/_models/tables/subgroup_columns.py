"""Hand a table's parsed columns to the audit, which is calmix's check of a model's calibration.

The audit looks for subgroups in which a model is miscalibrated, such as an age range or a region.
It defines them by *covariates*. A `Covariate` holds one column's numbers, or for a categorical
column a code for each row and the names of the *levels* (its distinct values).

Training has already parsed these columns with its `Schema`, the fitted encodings of the table, so
they are converted here and need not be read again.
"""

import numpy as np

from calmix._data.covariates import Covariate, Covariates
from calmix._models.tables.columns import Category, Number, Text
from calmix._models.tables.schema import ColumnValues, Schema
from calmix._utils.arrays import Array

# The reason that is shown to the user when a column of free text is left out.
FREE_TEXT = "free text"


def to_covariates(schema: Schema, values: ColumnValues) -> Covariates:
    """Return the numbers, dates and categories in `values`, which `schema.read` returned."""
    columns = {}
    for number, numbers in zip(schema.of_kind(Number), values.numbers, strict=True):
        columns[number.name] = Covariate(number.kind, numbers)
    for category, one_hot_index in zip(schema.of_kind(Category), values.levels, strict=True):
        columns[category.name] = _categorical_covariate(category, one_hot_index)
    reason_by_left_out_column = {text.name: FREE_TEXT for text in schema.of_kind(Text)}
    return Covariates(columns, reason_by_left_out_column)


def _categorical_covariate(category: Category, one_hot_index: Array) -> Covariate:
    """Convert each row's position in a one-hot vector to the audit's code for its level.

    With the levels ["red", "blue"]:

        cell         one-hot index   code
        red          0               0
        blue         1               1
        any other    2               -1, which is in no subgroup
        missing      3               2, a further level named ""
    """
    n_levels = len(category.levels)
    is_other_level = one_hot_index == n_levels
    codes = np.where(is_other_level, -1, one_hot_index.clip(max=n_levels))
    return Covariate(category.kind, codes, [*category.levels, ""])
