"""`ImageList`: images that have been found but not yet decoded, with what is known of each.

Images may come from folders, a table of paths, a list of files or an array. Each of these gives an
`ImageList`, so that training and prediction treat them alike. The labels are always in a `Table`
with a row for each image, so that the code which reads a table's labels serves images too.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calmix._io.options import ReadOptions
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array

# The column of labels in a table that `label_table` makes.
LABEL = "label"


@dataclass(frozen=True)
class ImageList:
    """Images, and a table with a row for each.

    Attributes:
        items: The images: an object array (n,) of paths or Pillow images, or pixels (n, H, W, C).
        table: The user's own table of paths, or else one that `label_table` made.
        display_paths: The paths as the user would recognise them, for messages and outputs. They
            are None for images that are not files.
        path_column: The column that held the paths, if the table is the user's own.
        classes: The names of the classes, if the data give them, as class folders do.

    Three more arrays are None until `inspection.inspect_images` fills them in before training:

        fingerprints: Each image's hash, (n,), by which exact duplicates are found.
        value_ranges: Each image's minimum and maximum, with and without outlying pixels, (n, 4).
        projections: A short vector for each image, by which near-duplicates are found.
    """

    items: Array
    table: Table
    display_paths: Array | None = None
    path_column: str | None = None
    classes: list[str] | None = None
    fingerprints: Any = None
    value_ranges: Any = None
    projections: Any = None

    def origins(self) -> dict[str, Any]:
        """Return the columns that say in an output where each image came from.

        "row" is the image's index. "file" is its path, if it has one. "line" is its line number in
        the user's table of paths, if there is such a table.
        """
        origins = {"row": np.arange(len(self.items))}
        if self.display_paths is not None:
            origins["file"] = self.display_paths
        if self.path_column is not None:
            origins["line"] = self.table.positions
        return origins


def label_table(data_name: str, labels: Sequence[str] | None, n_images: int) -> Table:
    """Return a table with a row for each image, and a column of labels if there are any.

    `data_name` is what messages call the images, such as "the list".
    """
    columns = {}
    if labels is not None:
        columns[LABEL] = pa.chunked_array([pa.array(labels, pa.large_string())])
    options = ReadOptions(na=("",))  # Only "" means missing, since a class may be named "NA".
    return Table(data_name, columns, positions=np.arange(n_images), unit="image", options=options)


def escape_invalid_utf8(name: str) -> str:
    """Escape any bytes of a file name that are not valid UTF-8, so that it can be written out."""
    return os.fsencode(name).decode(errors="backslashreplace")
