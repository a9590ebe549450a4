"""An array that is built from many parts, in hardly more memory than its final size."""

import numpy as np

from calmix._utils.arrays import Array


class GrowingArray:
    """Rows that are appended a part at a time. All parts get the type of the first.

    To concatenate a list of parts takes twice the memory, and the process seldom gets back that of
    the small parts. One `bytearray` grows in place.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._template: Array | None = None  # no rows, but the type and the shape of a row

    def append(self, values: Array) -> None:
        """Add some rows at the end."""
        if self._template is None:
            self._template = values[:0].copy()
        self._buffer += np.ascontiguousarray(values, self._template.dtype).data

    def finish(self) -> Array:
        """Return all the rows, of which there must be some, and let go of their memory."""
        assert self._template is not None
        values = np.frombuffer(self._buffer, self._template.dtype)
        self._buffer = bytearray()
        return values.reshape(-1, *self._template.shape[1:])
