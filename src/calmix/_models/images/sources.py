"""Find the images that a user passes to a trained model, in whichever form they come.

    ["a.jpg", "b.jpg"] or "a.jpg"     image files
    "photos/"                         a folder, whose subfolders may name the classes
    "test.csv", a data frame, a dict  a table with a column of paths, and perhaps one of labels
    "test.npz"                        images and labels in saved arrays
    an array or Pillow images         pixels in memory

Every form gives an `ImageList` of the images and any labels. No image file is decoded yet.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calmix._io.options import ReadOptions
from calmix._io.tables.paths import existing_file, is_npz
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table
from calmix._models.images.arrays import (
    from_memory,
    from_npz,
)
from calmix._models.images.files import is_image
from calmix._models.images.folder_scan import from_folder, skip_wrapper_folder
from calmix._models.images.listing import ImageList, escape_invalid_utf8, label_table
from calmix._models.images.paths import ImageFinder
from calmix._utils.errors import CalmixError


def list_new_images(
    data: Any, path_column: str | None, model_classes: list[str] | None, options: ReadOptions
) -> ImageList:
    """Return the images in `data`, with their labels if they have any.

    Args:
        data: The user's input, in any of the forms above.
        path_column: The column that held the paths, if the model was trained from a table.
        model_classes: The model's classes, or None for a regression. They help to recognise the
            labels of a folder or an .npz file.
        options: How to read a table.
    """
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return _from_image_files(data)
    if isinstance(data, Mapping) or hasattr(data, "columns"):  # A dict or a data frame.
        return _from_table(read_table(data, options), path_column, table_file=None)
    if not isinstance(data, str | os.PathLike):
        return from_memory(data)

    path = Path(data)
    if path.is_dir():
        # The class folders are either directly inside, as in test/cat, or one folder deeper, as
        # unpacking an archive often leaves them: test/test/cat.
        has_wrapper_folder = model_classes and skip_wrapper_folder(path, model_classes) != path
        return from_folder(path, label_depth=1 if has_wrapper_folder else 0)
    if is_npz(path):
        return from_npz(path, model_classes)
    if is_image(path):
        return _from_image_files([path])
    return _from_table(read_table(data, options), path_column, table_file=path)


def _from_image_files(paths: Sequence[str | os.PathLike[str]]) -> ImageList:
    """Return these image files without labels. A file that does not exist raises an error."""
    checked_paths = np.array([str(existing_file(path)) for path in paths], dtype=object)
    display_paths = np.array([escape_invalid_utf8(path) for path in checked_paths], dtype=object)
    no_labels = label_table("the list", labels=None, n_images=len(checked_paths))
    return ImageList(checked_paths, no_labels, display_paths)


def _from_table(table: Table, path_column: str | None, table_file: Path | None) -> ImageList:
    """Return the images that `path_column` names or, if it is absent, that another column names.

    They are looked for in the folder of `table_file`, or without one in the working directory.
    """
    finder = ImageFinder(table, table_file)
    column = table.find(path_column) if path_column else None
    column = column or finder.find_path_column(ignored=(), allow_no_extension=True)
    if column is None:
        raise CalmixError(
            f"This model takes images, and no column of {table.source} holds the paths of any."
        )
    return finder.list_images(column)
