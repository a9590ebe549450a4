"""Choosing the encoding of each column of a table.

`fit_schema` returns a `Schema`, which turns the table into a matrix of numeric features, both in
training and at prediction. It holds one fitted encoding (a `Column`) or two for each usable column:

- Numbers and dates are standardised (`numeric.py`).
- Categories are one-hot encoded, and target-encoded too if there are many (`categorical.py`).
- Texts are embedded by a language model (`texts.py`).
- Ids and constant columns are left out.

A column's type, and the values that mean missing in it, are inferred from all rows. Everything
else, such as means and the list of categories, comes from the training rows alone.
"""

from collections.abc import Iterable

from calmix._data.covariates import ColumnKind
from calmix._io.columns.ids import name_suggests_row_id
from calmix._io.columns.kinds import ColumnVerdict, warn_if_mostly_numbers
from calmix._io.tables.table import Table
from calmix._models.tables.columns import Column, Number
from calmix._models.tables.schema import Schema
from calmix._models.tables.subgroup_columns import FREE_TEXT
from calmix._training.inputs.tables.categorical import fit_categorical_column
from calmix._training.inputs.tables.features import FeatureColumns
from calmix._training.inputs.tables.fitting import (
    ID_REASON,
    RARE_VALUES_REASON,
    LeftOut,
    TrainingRows,
)
from calmix._training.inputs.tables.numeric import fit_date_column, fit_numeric_column
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.notes import warn

# A table that makes more features than this is refused.
MAX_FEATURES = 25_000


def fit_schema(columns: FeatureColumns, training: TrainingRows, detect_markers: bool) -> Schema:
    """Fit an encoding to each column. Text columns come last.

    Args:
        columns: The table and its feature columns.
        training: The rows to learn from.
        detect_markers: Whether to read values such as -999 as missing.
    """
    table = columns.table
    text_encodings = columns.texts.fit(training.positions) if columns.texts else []
    encodings: list[Column] = []
    left_out = {}
    # The order of a file's columns must not change the result.
    for name in sorted(columns.column_types, key=lambda name: (name.casefold(), name)):
        try:
            encodings += _fit_column(
                table, name, columns.column_types[name], training, detect_markers
            )
        except LeftOut as reason:
            left_out[name] = str(reason)
    encodings += text_encodings

    _check_left_out(table, left_out, has_usable_column=bool(encodings))
    _warn_of_numbers_left_out_by_name(columns, left_out)
    number_names = [encoding.name for encoding in encodings if encoding.kind == ColumnKind.NUMBER]
    schema = Schema(encodings, left_out | columns.left_out, number_styles(table, number_names))
    if schema.width > MAX_FEATURES:
        raise CalmixError(
            f"The columns make {schema.width:,} features, and the limit is {MAX_FEATURES:,}. "
            f"Remove some with {option('drop')}."
        )
    return schema


def _fit_column(
    table: Table,
    name: str,
    column_type: ColumnVerdict,
    training: TrainingRows,
    detect_markers: bool,
) -> list[Column]:
    """Return a column's encodings, or raise `LeftOut`."""
    if column_type.kind == ColumnKind.ID:
        raise LeftOut(ID_REASON)
    warn_if_mostly_numbers(table, name, column_type)
    encoding: Number | None = None
    if column_type.kind in (ColumnKind.NUMBER, ColumnKind.ROW_NUMBER):
        encoding = fit_numeric_column(table, name, training.positions, detect_markers)
    elif column_type.kind == ColumnKind.DATE:
        encoding = fit_date_column(table, name, training.positions)
    # A constant number or date becomes a category: whether it is filled in may still matter.
    return [encoding] if encoding else fit_categorical_column(table, name, training)


def _check_left_out(table: Table, left_out: dict[str, str], has_usable_column: bool) -> None:
    """Warn about unused free text, and raise an error if no column is left."""
    free_texts = [name for name, reason in left_out.items() if reason == FREE_TEXT]
    if free_texts:
        remedy = f"To learn from it, pass {option('text', free_texts[0])}."
        if not has_usable_column:
            raise CalmixError(
                f"{table.source} has no column to learn from but the free text "
                f"{quote_all(free_texts)}. {remedy}"
            )
        warn(f"The free text in {quote_all(free_texts)} is left out. {remedy}")
    if not has_usable_column:
        examples = list(left_out.items())[:5]
        reasons = "".join(f" {quote(name)} is {reason}." for name, reason in examples)
        raise CalmixError(
            f"{table.source} has no column to learn from.{reasons} "
            f"Add one, or check {option('sep')}."
        )


def _warn_of_numbers_left_out_by_name(columns: FeatureColumns, left_out: dict[str, str]) -> None:
    """Warn if a numeric column was taken for a category because of its name, and then left out.

    A name such as sales_store suggests that the numbers are labels, like postcodes, though the
    column may hold a useful quantity.
    """
    for name in columns.code_columns:
        is_declared_categorical = name in columns.typed_categorical  # by a data frame's dtype
        is_category_by_name = not is_declared_categorical and not name_suggests_row_id(name)
        if is_category_by_name and left_out.get(name) == RARE_VALUES_REASON:
            warn(
                f"Column {quote(name)} is named like a code, and is left out because its values "
                "hardly repeat. If they are quantities, rename the column."
            )


def number_styles(table: Table, names: Iterable[str]) -> dict[str, str]:
    """Return how each of these columns writes its numbers, such as with a decimal comma.

    The model saves this, so that "1,234" in a new file is read as it was in training.
    """
    styles = {name: table.style(name) for name in names}
    return {name: style for name, style in styles.items() if style}
