"""Read a table that lists images, such as a CSV file with the columns "image" and "label".

The user need not say which column names the images. `ImageFinder.find_path_column` works that out
from the first cells, or finds that this is an ordinary table. `ImageFinder.list_images` then finds
the file for each row. A cell may hold a path, a file name ("cat_17.jpg") or an id ("cat_17").
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calmix._io.tables.table import Table
from calmix._models.images.file_search import FileSearch
from calmix._models.images.files import is_image
from calmix._models.images.listing import ImageList
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote, quote_all, quote_path, quote_some
from calmix._utils.text import clean_text, to_text

_SAMPLED_CELLS = 20  # This many cells at the top of a column decide whether it names images.
_NUMBER = re.compile(r"[-+\d.,e]*")  # such as "42", "-1.5" or "1e6"
# A column of plain numbers is taken for image ids only if its name matches this.
_IMAGE_ID_COLUMN = re.compile(r"id(_|\b)|index|image|img|photo|picture|file|name", re.IGNORECASE)
# These words are removed from the name first, because they only happen to end in "id" or "file".
# The pattern above cannot simply require "id" to be a whole word, which would miss "patientid".
_ORDINARY_WORD = re.compile(r"(?<![a-z])((un|pre)?paid|(in)?valid|grid|profile)", re.IGNORECASE)


class ImageFinder:
    """A search for the column of a table that names images, and for those images.

    The images are looked for in and below the folder of `table_file`. For a data frame,
    `table_file` is None, and the search starts in the working directory.
    """

    def __init__(self, table: Table, table_file: Path | None) -> None:
        self._table = table
        self._search = FileSearch(table_file)

    def find_path_column(self, ignored: Sequence[str], allow_no_extension: bool) -> str | None:
        """Return the column that names images, if there is one.

        The `ignored` columns, such as the target, are not considered. Of the others:

        1. A column of names such as "cat_17.jpg" qualifies. If there are other columns too, at
           least one of its first cells must also match an existing file.
        2. Failing that, a column of ids such as "cat_17" qualifies if they match images. This is
           tried only with `allow_no_extension`, or if there is no other column.
        """
        candidates = self.candidate_columns(ignored)
        has_one_candidate = len(candidates) == 1
        columns = [name for name in candidates if self.has_image_extensions(name)]
        if not has_one_candidate:
            columns = [name for name in columns if self._names_existing_file(name)]
        if not columns and (allow_no_extension or has_one_candidate):
            columns = [name for name in candidates if self.has_image_ids(name)]
        if len(columns) > 1:
            raise CalmixError(
                f"The columns {quote_all(columns)} all name images. Leave all but one out with "
                f"{option('drop')}."
            )
        return columns[0] if columns else None

    def candidate_columns(self, ignored: Sequence[str]) -> list[str]:
        """Return the table's columns, except those named in `ignored`."""
        excluded = {self._table.find(name) for name in ignored}
        return [name for name in self._table.columns if name not in excluded]

    def has_image_extensions(self, column: str) -> bool:
        """Return whether most of a column's first cells end in an image's extension."""
        cells = self._first_cells(column)
        return sum(map(is_image, cells)) > len(cells) / 2

    def has_image_ids(self, column: str) -> bool:
        """Return whether a column's first cells are mostly distinct, and all match an image."""
        cells = self._first_cells(column)
        is_numeric = all(_NUMBER.fullmatch(cell) for cell in cells)
        is_named_like_ids = _IMAGE_ID_COLUMN.search(_ORDINARY_WORD.sub("", column))
        if is_numeric and not is_named_like_ids:
            return False  # an age of 42 would match 42.png by chance
        is_mostly_distinct = len(set(cells)) > len(cells) / 2
        return is_mostly_distinct and all(self._matches_an_image(cell) for cell in cells)

    def list_images(self, column: str) -> ImageList:
        """List the images that a column names. Each cell must match exactly one file."""
        # Only an empty cell counts as missing, since an image may be named "NA".
        cells = self._table.text(column, missing=[""]).strings()
        is_empty = cells == ""
        if is_empty.any():
            first_empty_row = int(is_empty.argmax())
            place = self._table.place(first_empty_row)  # Such as "line 7 of 'data.csv'".
            raise CalmixError(f"Column {quote(column)} names no image in {place}.")
        paths = []
        not_found = []
        for cell in cells:
            matches = self._search.matching_files(cell)
            if len(matches) > 1:
                raise CalmixError(
                    f"{quote(cell)} in column {quote(column)} could be "
                    f"{' or '.join(map(quote_path, matches[:3]))}. Write each image's path in "
                    "that column, from the table's folder."
                )
            if matches:
                paths.append(matches[0])
            else:
                not_found.append(cell)
        if not_found:
            raise CalmixError(
                f"Cannot find {plural(len(not_found), 'image')} of column {quote(column)} in or "
                f"below {quote_path(self._search.root)}: {quote_some(not_found)}. Put the table "
                "beside the images' folder, or write their paths in that column."
            )
        return ImageList(
            np.array(paths, dtype=object), self._table, display_paths=cells, path_column=column
        )

    def _names_existing_file(self, column: str) -> bool:
        """Return whether any of a column's first cells matches a file."""
        return any(self._search.matching_files(cell) for cell in self._first_cells(column))

    def _matches_an_image(self, cell: str) -> bool:
        return any(is_image(path) for path in self._search.matching_files(cell))

    def _first_cells(self, column: str) -> list[str]:
        """Return the first `_SAMPLED_CELLS` values of a column, as text."""
        cells = self._table.arrow(column)[:_SAMPLED_CELLS].to_pylist()
        return [clean_text(to_text(cell)) for cell in cells]
