"""Turn the dense arrays and the ignored labels of a Python call into one row for each label.

*Dense* arrays have a label for each *position*: a pixel of an image, or a token of a text. They are
flattened by `_data.dense`, as for the metrics. This module does the same to the arguments that go
with them, such as the groups, which may be data frames and may have one value for each example.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calmix._data.dense import flatten_positions, is_dense
from calmix._utils.arrays import Array, ArrayLike, as_array, check_rows


@dataclass(frozen=True)
class KeptPositions:
    """The positions whose label is not ignored. With one label per example, they are examples.

    Attributes:
        labels: The labels as they were given, (B, ...).
        ignore_index: The label of the positions to leave out.
        class_dim: The class axis of dense scores.
    """

    labels: Array
    ignore_index: int
    class_dim: int

    @classmethod
    def find(
        cls, y: ArrayLike, scores: ArrayLike, ignore_index: int, class_dim: int
    ) -> Self | None:
        """Return the positions to keep, or None if the arrays have one row for each already."""
        labels = as_array(y, "y")
        if is_dense(scores, "probs"):
            # as_array drops a last axis of length 1.
            return cls(labels.reshape(np.shape(y)), ignore_index, class_dim)
        is_numeric_vector = labels.ndim == 1 and labels.dtype.kind in "iuf"
        if is_numeric_vector and (labels == ignore_index).any():
            return cls(labels, ignore_index, class_dim)
        return None

    @property
    def is_dense(self) -> bool:
        """Whether an example has several positions."""
        return self.labels.ndim > 1

    @property
    def mask(self) -> Array:
        """Whether each position is kept, in the shape of the labels."""
        return self.labels != self.ignore_index

    @property
    def examples(self) -> Array:
        """The index of the example that each kept position belongs to."""
        return self.mask.nonzero()[0]

    def scores(self, values: ArrayLike, name: str) -> ArrayLike:
        """Return the probabilities or logits of the kept positions."""
        flat = flatten_positions(self.labels, values, None, None, self.ignore_index, self.class_dim)
        # A data frame or a Series keeps its names, which say which class each column is for.
        return flat.scores if self.is_dense else self.select(values, name)

    def select(self, values: ArrayLike, name: str) -> ArrayLike:
        """Return a value for each kept position, from one for each position or for each example.

        `values` may also be a mapping or a table of such columns, or None.
        """
        if values is None:
            return None
        if isinstance(values, Mapping):
            return {key: self.select(column, name) for key, column in values.items()}
        import narwhals.stable.v2 as nw  # slow to import

        named: Any = nw.from_native(values, pass_through=True, allow_series=True)
        is_named = isinstance(named, nw.DataFrame | nw.Series)
        if not is_named:
            array = as_array(values, name)
            if array.shape == self.labels.shape:
                return array[self.mask]

        check_rows(np.arange(len(values)), name, len(self.labels))
        if is_named:
            return nw.maybe_reset_index(named[self.examples]).to_native()
        return array[self.examples]
