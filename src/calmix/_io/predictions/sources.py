"""A table's columns and an .npz file's arrays, behind one interface.

A column's *role* is what it holds, such as labels, probabilities or weights. The *resolver*
(`resolve.py`) looks at the columns to decide their roles, and each is then read for its role.

An .npz file is not converted to a table, since its arrays may be large matrices, and since tables
need pyarrow, which is slow to import. For that reason this module imports the table code only
where it is used.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from calmix._io.predictions.labels import as_categorical, as_grades
from calmix._utils.arrays import Array, RowError
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.text import Categorical, binary_class_pair, match_texts

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# The resolver looks at a sample of at least this many rows, and fewer than twice as many.
_SAMPLE_ROWS = 500
_NO_DIGITS = re.compile(r"\D*")


class Source(ABC):
    """Named columns, among which are a model's predictions.

    `text`, `numbers` and `sample` let the resolver look at any column. The methods that start with
    `read` load a column for a role, and raise an error if it does not fit that role.

    Attributes:
        name: How messages name the source.
        columns: The names of its columns.
        classes: The classes of the scores, if the source lists them apart.
    """

    name: str
    columns: list[str]
    classes: Array | None = None

    @abstractmethod
    def find(self, name: str) -> str | None:
        """Return a column's name as the source spells it, or None if there is no such column."""

    @abstractmethod
    def resolve(self, name: str, noun: str = "column") -> str:
        """Return what `find` does, or raise an error that calls the absent column by `noun`."""

    @abstractmethod
    def text(self, column: str) -> Categorical:
        """Return a column as codes of its distinct texts."""

    @abstractmethod
    def numbers(self, column: str) -> Array:
        """Return a column with NaN for all but numbers: (n,), or (n, K) for a list in each row."""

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
        """Return whether a column is text, in a table that has types for numbers too."""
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
        """Read true classes or grades. A table's missing values get the code -1.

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
        """Read the truths of several labels, (n, L): 1, 0, or NaN where it is unknown."""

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


@dataclass(eq=False)
class NpzSource(Source):
    """The arrays of an open .npz file. They are returned unchecked, for `build_predictions`."""

    name: str
    _arrays: Mapping[str, Array]
    _loaded: dict[str, Array] = field(default_factory=dict)  # NumPy would unzip at each access
    _is_sample: bool = False

    def __post_init__(self) -> None:
        self.columns = [name for name in self._arrays if name != "classes"]
        self.classes = self._arrays.get("classes")

    def _array(self, name: str) -> Array:
        if name not in self._loaded:
            self._loaded[name] = np.atleast_1d(self._arrays[self.resolve(name)])
        array = self._loaded[name]
        if self._is_sample:
            return array[:: max(1, len(array) // _SAMPLE_ROWS)]
        return array

    def find(self, name: str) -> str | None:
        return name if name in self.columns else None

    def resolve(self, name: str, noun: str = "column") -> str:
        if name not in self.columns:
            raise CalmixError(
                f"There is no array {quote(name)} in {self.name}. "
                f"It holds {quote_all(self._arrays)}."
            )
        return name

    def text(self, column: str) -> Categorical:
        array = self._array(column)
        if array.ndim > 1:
            return Categorical(np.zeros(0, int), [])
        return as_categorical(array, column, len(array))

    def numbers(self, column: str) -> Array:
        array = self._array(column)
        if array.dtype == bool:  # NumPy cannot subtract these
            return array.astype(float)
        return array if array.dtype.kind in "iuf" else np.full(len(array), np.nan)

    @cached_property
    def sample(self) -> Source:
        return replace(self, _is_sample=True)

    def has_value_per_row(self, column: str, reference: str) -> bool:
        return self._array(column).shape == self._array(reference).shape[:1]

    def read_numbers(
        self, columns: Sequence[str], allow_infinite: bool = False, allow_missing: bool = False
    ) -> Array:
        arrays = [self._array(column) for column in columns]
        return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)

    def read_targets(self, column: str) -> Array:
        return self._array(column)

    def read_labels(self, column: str, class_hints: Sequence[str] = ()) -> Array:
        return self._array(column)

    def read_predicted_classes(self, column: str) -> Array:
        return self._array(column)

    def read_label_matrix(self, columns: Sequence[str]) -> Array:
        return self.read_numbers(columns)

    def read_weights(self, column: str, is_labelled: Array) -> Array:
        return self._array(column)

    def read_clusters(self, column: str, is_labelled: Array) -> Array:
        return self._array(column)

    def read_follow_up(self, column: str, is_labelled: Array) -> Array:
        return self._array(column)

    def read_groups(
        self, columns: Sequence[str], categorical: Sequence[str]
    ) -> Mapping[str, Categorical | Array]:
        return {
            name: self.text(name) if name in categorical else self._array(name) for name in columns
        }

    def feature_table(self, columns: Sequence[str]) -> "Table":
        from calmix._io.tables.read import read_table

        arrays = {name: self._array(name) for name in columns}
        for name, array in arrays.items():
            if array.ndim > 1:
                raise CalmixError(
                    f"The array {quote(name)} of {self.name} cannot be a feature, because it has "
                    f"shape {array.shape}. A feature has one value for each row."
                )
        return replace(read_table(arrays), source=self.name)


class TableSource(Source):
    """The columns of a table. A column that the resolver has looked at is not parsed again."""

    def __init__(self, table: "Table") -> None:
        self.name = table.source
        self.columns = list(table.columns)
        self._table = table
        self._texts: dict[str, Categorical] = {}
        self._parsed: dict[str, tuple[Array, Array]] = {}

    def find(self, name: str) -> str | None:
        return self._table.find(name)

    def resolve(self, name: str, noun: str = "column") -> str:
        return self._table.resolve(name, noun)

    def text(self, column: str) -> Categorical:
        if column not in self._texts:
            self._texts[column] = self._table.text(column)
        return self._texts[column]

    def numbers(self, column: str) -> Array:
        # This shortcut is for a single record, whose text takes longer to parse than to predict.
        if self._table.listed(column, _NO_DIGITS):
            return np.full(len(self._table), np.nan)
        try:
            self._parsed[column] = self._parse(column)
        except CalmixError:  # it is raised again if the column is given a role
            return np.full(len(self._table), np.nan)
        values, _ = self._parsed[column]
        return values

    def _parse(self, column: str) -> tuple[Array, Array]:
        """Return the column's numbers, and which rows hold a word instead."""
        if column in self._parsed:
            return self._parsed[column]
        matrix = self._table.lists(column)
        if matrix is not None:
            return matrix, np.zeros(len(matrix), bool)
        return self._table.parse(column)

    @cached_property
    def sample(self) -> Source:
        step = len(self._table) // _SAMPLE_ROWS
        if step < 2:
            return self
        return TableSource(self._table[np.arange(0, len(self._table), step)])

    def stores_text(self, column: str) -> bool:
        return self._table.stores_text(column)

    def read_numbers(
        self, columns: Sequence[str], allow_infinite: bool = False, allow_missing: bool = False
    ) -> Array:
        """Read one column as (n,), or several columns or one column of lists as (n, K)."""
        if len(columns) == 1:
            return self._read_number_column(columns[0], allow_infinite, allow_missing)
        matrix = np.empty((len(self._table), len(columns)))
        for index, column in enumerate(columns):
            values = self._read_number_column(column, allow_infinite, allow_missing)
            if values.ndim > 1:
                raise CalmixError(
                    f"Column {quote(column)} holds a list of scores in each row. Name only that "
                    "column."
                )
            matrix[:, index] = values
        return matrix

    def _read_number_column(self, column: str, allow_infinite: bool, allow_missing: bool) -> Array:
        """Read one column of numbers, or of lists of them."""
        values, is_word = self._parse(column)
        if values.ndim > 1:
            return values
        is_invalid = is_word if allow_infinite else is_word | np.isinf(values)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cell = self._table.cell(column, row)
            problem = f"Column {quote(column)} must hold numbers, but has {quote(cell)}"
            raise RowError(problem, row, "Correct or remove the row.")
        if not allow_missing:
            self._require_present(column, np.isnan(values))
        return values

    def _require_present(self, column: str, is_missing: Array) -> None:
        if is_missing.any():
            row = int(is_missing.argmax())
            cell = self._table.cell(column, row)
            problem = f"Column {quote(column)} has no value ({quote(cell)})"
            raise RowError(problem, row, "Predict the row again, or remove it.")

    def read_targets(self, column: str) -> Array:
        return np.ma.masked_invalid(self._table.numbers(column))

    def read_labels(self, column: str, class_hints: Sequence[str] = ()) -> Categorical:
        """Read labels, with -1 for a missing one. A marker that the hints mention is a class."""
        labels = self.text(column)
        if labels.codes.min() >= 0:
            return labels
        # Some cells look missing. Read them again, keeping any marker that is really a class.
        table = self._table
        user_markers = table.options.na
        classes = _markers_that_are_classes(table.missing, class_hints, labels.levels)
        labels = table.text(column, missing=["", *user_markers, *(table.missing - classes)])
        has_one_class = len(labels.levels) == 1 and not binary_class_pair(labels.levels)
        if has_one_class and len(class_hints) == 1 and not user_markers:
            self._refuse_ambiguous_marker(column, labels.levels[0])
        return labels

    def _refuse_ambiguous_marker(self, column: str, only_class: str) -> None:
        """Raise an error if a marker such as NA may be the other of a lone score's two classes."""
        markers = set(self._table.text(column, missing=[""]).levels) - {only_class}
        if len(markers) == 1:
            marker = markers.pop()
            raise Ambiguous(
                f"Column {quote(column)} has only {quote(only_class)} and {quote(marker)}, "
                "which may mark a missing value.",
                {"If it is a class": {"na": ""}, "If it means missing": {"na": marker}},
            )

    def read_predicted_classes(self, column: str) -> Categorical:
        predicted = self.text(column)
        if predicted.codes.min() < 0:
            predicted = self._table.text(column, missing=[""])
            self._require_present(column, predicted.codes < 0)
        return predicted

    def read_label_matrix(self, columns: Sequence[str]) -> Array:
        grades = [as_grades(self._table.text(name), f"Column {quote(name)}") for name in columns]
        matrix = np.column_stack(grades)
        return np.where(matrix < 0, np.nan, matrix)

    def read_weights(self, column: str, is_labelled: Array) -> Array | None:
        from calmix._io.tables.roles import read_weights

        return read_weights(self._table, column, is_labelled) if is_labelled.any() else None

    def read_clusters(self, column: str, is_labelled: Array) -> Array:
        from calmix._io.tables.roles import read_clusters

        return read_clusters(self._table, column, is_labelled, role="cluster")

    def read_follow_up(self, column: str, is_labelled: Array) -> Array:
        from calmix._io.tables.roles import read_follow_up

        return read_follow_up(self._table, column, is_labelled)

    def read_groups(
        self, columns: Sequence[str], categorical: Sequence[str]
    ) -> Mapping[str, Categorical]:
        from calmix._io.tables.roles import read_groups

        groups = read_groups(self._table, columns, categorical)
        if groups is None:
            return {}
        return {name: Categorical(*group) for name, group in groups.columns.items()}

    def feature_table(self, columns: Sequence[str]) -> "Table":
        return self._table


def _markers_that_are_classes(
    markers: frozenset[str], class_hints: Sequence[str], labels: Sequence[str]
) -> set[str]:
    """Return the markers of a missing value that the hints mention as a whole word.

    A mention in another letter case counts only if none is exact, and if it cannot refer to one of
    the ordinary `labels`.
    """
    hints = "\n".join(class_hints)

    def is_mentioned(marker: str, flags: re.RegexFlag = re.NOFLAG) -> bool:
        whole_word = rf"(?<![^\W_]){re.escape(marker)}(?![^\W_])"
        return re.search(whole_word, hints, flags) is not None

    exact = {marker for marker in markers if marker and is_mentioned(marker)}
    if exact:
        return exact
    return {
        marker
        for marker in markers
        if is_mentioned(marker, re.IGNORECASE) and match_texts([marker], labels) == [-1]
    }
