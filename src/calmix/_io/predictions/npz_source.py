"""Read the arrays of an .npz file as named columns.

The file is not converted to a table, since its arrays may be large matrices, and since tables need
pyarrow, which is slow to import.

The reader of predictions uses a `Source` in two stages. It inspects the columns with `text`,
`numbers` and `sample`, to decide which holds the labels, the probabilities and so on. It then loads
each with the `read_*` method for that use. The base class documents each method.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from calmix._io.predictions.labels import as_categorical
from calmix._io.predictions.sources import SAMPLE_ROWS, Source
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.text import Categorical

if TYPE_CHECKING:
    from calmix._io.tables.table import Table


@dataclass(eq=False)
class NpzSource(Source):
    """The arrays of an open .npz file, each of which counts as one column.

    The `read_*` methods return an array as it is stored. `build_predictions` checks it later, as it
    checks a caller's arrays. So these methods ignore the arguments that guide the parsing of text.

    Attributes:
        name: How messages name the file.
        _arrays: The open file. An array "classes" is no column: it names the scores' classes.
        _loaded: The arrays that were read so far. NumPy would unzip them again at each access.
        _is_sample: Whether to return only evenly spaced rows of each array.
    """

    name: str
    _arrays: Mapping[str, Array]
    _loaded: dict[str, Array] = field(default_factory=dict)
    _is_sample: bool = False

    def __post_init__(self) -> None:
        self.columns = [name for name in self._arrays if name != "classes"]
        self.classes = self._arrays.get("classes")

    def _array(self, name: str) -> Array:
        """Return an array, or about `SAMPLE_ROWS` of its rows if this source is a sample."""
        if name not in self._loaded:
            self._loaded[name] = np.atleast_1d(self._arrays[self.resolve(name)])
        array = self._loaded[name]
        if self._is_sample:
            step = max(1, len(array) // SAMPLE_ROWS)
            return array[::step]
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
        if array.ndim > 1:  # A matrix has no text for each row, so the result is empty.
            return Categorical(np.zeros(0, int), [])
        return as_categorical(array, column, len(array))

    def numbers(self, column: str) -> Array:
        array = self._array(column)
        if array.dtype == bool:  # Callers do arithmetic, and NumPy cannot subtract bools.
            return array.astype(float)
        return array if array.dtype.kind in "iuf" else np.full(len(array), np.nan)

    @cached_property
    def sample(self) -> Source:
        return replace(self, _is_sample=True)  # The copy shares the arrays in `_loaded`.

    def has_value_per_row(self, column: str, reference: str) -> bool:
        n_rows = len(self._array(reference))
        return self._array(column).shape == (n_rows,)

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
        from calmix._io.tables.read import read_table  # It imports pyarrow.

        arrays = {name: self._array(name) for name in columns}
        for name, array in arrays.items():
            if array.ndim > 1:
                raise CalmixError(
                    f"The array {quote(name)} of {self.name} cannot be a feature, because it has "
                    f"shape {array.shape}. A feature has one value for each row."
                )
        return replace(read_table(arrays), source=self.name)
