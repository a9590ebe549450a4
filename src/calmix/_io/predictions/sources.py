"""The interface through which the columns of a file of predictions are read.

It is implemented for tables in `table_source.py`, and for .npz files in `npz_source.py`.

A column's *role* is what it holds, such as labels, probabilities or weights. `resolve.py` first
inspects the columns to decide their roles, and `load.py` then reads each one for its role. In the
shapes, n counts the rows, K the classes and L the labels of a multi-label task.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.text import Categorical

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# `Source.sample` keeps at least this many rows, and fewer than twice as many.
SAMPLE_ROWS = 500


class Source(ABC):
    """Named columns, among which are a model's predictions.

    `text`, `numbers` and `sample` inspect any column, whatever it holds. The `read_*` methods load
    a column for a role, and raise an error if it does not fit that role.

    Attributes:
        name: How messages name the source.
        columns: The names of its columns.
        classes: The classes of the scores, if an .npz file has an array "classes".
    """

    name: str
    columns: list[str]
    classes: Array | None = None

    @abstractmethod
    def find(self, name: str) -> str | None:
        """Return a column's name as the source spells it, or None if there is no such column."""

    @abstractmethod
    def resolve(self, name: str, noun: str = "column") -> str:
        """Return a column's name as the source spells it, or raise an error if it is absent.

        `noun` is what the error calls the column, such as "label column".
        """

    @abstractmethod
    def text(self, column: str) -> Categorical:
        """Return a column as codes of its distinct texts."""

    @abstractmethod
    def numbers(self, column: str) -> Array:
        """Return a column as numbers, (n,), or (n, K) if it holds lists. Other cells are NaN."""

    @property
    @abstractmethod
    def sample(self) -> "Source":
        """Evenly spaced rows, which show quickly what a column holds."""

    def stacked_numbers(self, columns: Sequence[str]) -> Array:
        """Return the `numbers` of several columns side by side."""
        return np.column_stack([self.numbers(column) for column in columns])

    def has_value_per_row(self, column: str, reference: str) -> bool:
        """Return whether a column has exactly one value for each row of the `reference` column."""
        return True

    def stores_text(self, column: str) -> bool:
        """Return whether a column is stored as text in a format with types, such as Parquet."""
        return False

    @abstractmethod
    def read_numbers(
        self, columns: Sequence[str], allow_infinite: bool = False, allow_missing: bool = False
    ) -> Array:
        """Read predicted numbers: (n,), or (n, K) for several in a row. A missing one is NaN."""

    @abstractmethod
    def read_targets(self, column: str) -> Array:
        """Read a regression's true values. A table's missing values are masked."""

    @abstractmethod
    def read_labels(self, column: str, class_hints: Sequence[str] = ()) -> Categorical | Array:
        """Read true classes, or right-or-wrong grades. A table's missing values get the code -1.

        Args:
            column: The column.
            class_hints: Texts that mention the classes, such as the names of the scores' columns.
                A marker of a missing value, such as NA, is a class if they mention it.
        """

    @abstractmethod
    def read_predicted_classes(self, column: str) -> Categorical | Array:
        """Read predicted classes, which no row may lack. So a text such as NA is a class."""

    @abstractmethod
    def read_label_matrix(self, columns: Sequence[str]) -> Array:
        """Read multi-label targets, (n, L): 1, 0, or NaN where it is unknown."""

    @abstractmethod
    def read_weights(self, column: str, is_labelled: Array) -> Array | None:
        """Read sampling weights. A table needs them only in its labelled rows."""

    @abstractmethod
    def read_clusters(self, column: str, is_labelled: Array) -> Array:
        """Read each row's cluster. A table needs it only in its labelled rows."""

    @abstractmethod
    def read_follow_up(self, column: str, is_labelled: Array) -> Array:
        """Read the length of follow-up. A table needs it only in its labelled rows."""

    @abstractmethod
    def read_groups(
        self, columns: Sequence[str], categorical: Sequence[str]
    ) -> Mapping[str, Categorical | Array]:
        """Read group columns. The numbers in the `categorical` ones are codes."""

    @abstractmethod
    def feature_table(self, columns: Sequence[str]) -> "Table":
        """Return a table that has at least these columns, so that they can be read as features."""
