"""A table's feature columns: those that a model may learn from, with the type of each.

`FeatureColumns` is built when the table is read, before any split. It decides once whether each
column holds numbers, dates, categories or ids. Fitting the encodings and finding duplicate rows
both rely on that decision, so that they read a column alike.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from calmix._data.covariates import ColumnKind
from calmix._data.dataset import RowSelection
from calmix._io.columns.kinds import ColumnVerdict, classify_column
from calmix._io.tables.table import Table
from calmix._training.inputs.tables.fitting import ID_REASON
from calmix._training.inputs.tables.texts import TextColumns


@dataclass(frozen=True)
class FeatureColumns:
    """The feature columns of a table, before they are encoded.

    Attributes:
        table: The table.
        names: The columns to learn from.
        categorical: The columns that the user named as categorical.
        left_out: For each column with another role, such as the weight, why it is not used.
        from_array: Whether the table was an array, whose columns have no names of their own.
        texts: The columns that the user named as text, if there are any.
        typed_categorical: The columns that have a categorical type in a data frame.
    """

    table: Table
    names: Sequence[str]
    categorical: Collection[str]
    left_out: dict[str, str]
    from_array: bool = False
    texts: TextColumns | None = None
    typed_categorical: Collection[str] = ()

    @property
    def text_names(self) -> Sequence[str]:
        """The columns that the user named as text."""
        return self.texts.names if self.texts else ()

    @cached_property
    def column_types(self) -> dict[str, ColumnVerdict]:
        """The inferred type of each column but the texts: numbers, dates, categories or ids."""
        categorical = {*self.categorical, *self.typed_categorical}
        return {
            name: classify_column(self.table, name, categorical=name in categorical)
            for name in sorted(self.names)
            if name not in self.text_names
        }

    @property
    def category_names(self) -> list[str]:
        """The columns that hold categories."""
        types = self.column_types
        return [name for name in types if types[name].kind == ColumnKind.CATEGORY]

    def without_ids(self, id_names: Sequence[str]) -> Self:
        """Return these columns without some that turned out to be ids."""
        removed = [name for name in self.names if name in id_names]
        if not removed:
            return self
        return replace(
            self,
            names=[name for name in self.names if name not in removed],
            left_out=self.left_out | dict.fromkeys(removed, ID_REASON),
        )

    @cached_property
    def code_columns(self) -> list[str]:
        """The columns that look like numbers or dates, but that calmix takes for category codes.

        Their name, such as zip_code, or their type in a data frame marks them as such.
        A column with one value is not listed, because it is encoded alike whatever its kind.
        """
        return [
            name
            for name, column_type in self.column_types.items()
            if column_type.is_code
            and not column_type.identifies_rows  # as a column of unique ids does
            and name not in self.categorical
            and len(self.table.text(name).levels) > 1  # `levels` are its distinct values.
        ]


def feature_columns_of(selection: RowSelection) -> FeatureColumns:
    """Return the feature columns of the whole table from which these raw rows were selected."""
    columns: FeatureColumns = selection.raw_data
    return columns
