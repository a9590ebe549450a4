"""Counting over a whole file that is being read in *blocks* of consecutive rows.

One block may not show whether 01/02/2024 is in January, or whether 1,234 is a decimal. The evidence
is then counted in all blocks, so that every block is read in the same way.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings

if TYPE_CHECKING:
    from calmix._io.tables.table import Table


@dataclass
class WholeFile:
    """A long file that can be read again. All its blocks share one instance.

    Attributes:
        first_block: The first rows of the file.
        blocks: A function that reads the file again, and yields its blocks.
    """

    first_block: "Table"
    blocks: Callable[[], Iterator["Table"]]
    _totals: dict[object, Array] = field(default_factory=dict)

    def total(self, count: Callable[["Table", str], Sequence[int]], name: str) -> Array:
        """Sum `count(block, name)` over all blocks, where `name` is the name of a column.

        `count` returns several counts, such as those of the cells with a decimal point and with a
        decimal comma, and each is summed separately. This reads the file again, so the result is
        cached.
        """
        if (count, name) not in self._totals:
            with suppress_warnings():  # The main pass over the file gives the same warnings.
                counts = [count(block, name) for block in self.blocks()]
            self._totals[count, name] = np.sum(counts, axis=0)
        return self._totals[count, name]
