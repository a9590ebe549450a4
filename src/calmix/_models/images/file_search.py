"""Find the image file that a table's cell refers to, even if it lacks the folder or extension.

For example, the cell "cat_17" in train.csv may mean images/train/cat_17.jpg. A cell is first tried
as a path. If that fails, it is looked up by name among the images in and below the table's folder.
"""

import os
import unicodedata
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from calmix._models.images.files import is_image
from calmix._models.images.folders import split_in_name

# These limits keep the search quick when the table lies in a large folder, such as a home folder.
# They are rules of thumb. An image beyond them is found only if its cell gives its path.
_MAX_SEARCH_DEPTH = 3
_MAX_SEARCHED_FOLDERS = 2000
_MAX_ENTRIES_WITHOUT_IMAGE = 200  # The rest of a folder is skipped if these hold no image.


class FileSearch:
    """A search for image files near a table.

    `table_file` is None for a data frame, and the search then starts in the working directory.
    """

    def __init__(self, table_file: Path | None) -> None:
        self.root = table_file.parent if table_file else Path()
        # This is "train" for train.csv, and None if the table's name mentions no split.
        self._table_split = split_in_name(table_file.stem) if table_file else None

    def matching_files(self, cell: str) -> list[str]:
        """Return the files that a cell could mean: the one at that path, or those of that name."""
        cell = cell.replace("\\", "/")
        for normal_form in ("NFC", "NFD"):  # File systems differ in how they store accents.
            spelling = unicodedata.normalize(normal_form, cell)
            from_table_folder = os.path.join(self.root, spelling)
            from_working_directory = spelling
            for path in (from_table_folder, from_working_directory):
                if os.path.isfile(path):
                    return [path]

        # The cell "train/cat_17" matches any image named cat_17 in a folder named "train".
        folder, _, name = _normalise_accents(cell).rpartition("/")
        matches = [
            path for path in self._paths_by_name.get(name, ()) if _is_in_folder(path, folder)
        ]
        if len(matches) > 1 and self._table_split:
            # Prefer the files in the table's own split. If there are none, keep all the matches.
            return [path for path in matches if self._is_in_table_split(path)] or matches
        return matches

    def _is_in_table_split(self, path: str) -> bool:
        """Return whether a path lies in the table's split, as train/1.png does for train.csv."""
        names = Path(path).relative_to(self.root).parts
        return any(split_in_name(name) == self._table_split for name in names)

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        """The images near the table, by their names both with and without the extension."""
        paths_by_name: dict[str, list[str]] = {}
        for entry in _images_below(self.root):
            stem, _ = os.path.splitext(entry.name)
            for name in (entry.name, stem):
                paths_by_name.setdefault(_normalise_accents(name), []).append(entry.path)
        return paths_by_name


def _is_in_folder(path: str, folder: str) -> bool:
    """Return whether a file's folder ends with the names in `folder`, or `folder` is empty.

    For example, data/train/1.png is in "train" and in "data/train", but not in "rain".
    """
    parent = _normalise_accents(Path(path).parent.as_posix())
    return not folder or f"/{parent}".endswith("/" + folder.lstrip("/"))


def _images_below(root: Path) -> Iterator[os.DirEntry[str]]:
    """Yield the images in and below a folder, breadth first."""
    queue = deque([(str(root), 0)])
    n_searched = 0
    while queue and n_searched < _MAX_SEARCHED_FOLDERS:
        folder, depth = queue.popleft()
        n_searched += 1
        try:
            for entry in _visible_entries(folder):
                if is_image(entry.name):
                    yield entry
                elif depth < _MAX_SEARCH_DEPTH and entry.is_dir():
                    queue.append((entry.path, depth + 1))
        except OSError:  # a folder that cannot be read is unlikely to be the one that is meant
            continue


def _visible_entries(folder: str) -> list[os.DirEntry[str]]:
    """Return a folder's non-hidden entries, sorted by name.

    Reading stops after the first `_MAX_ENTRIES_WITHOUT_IMAGE` if none of those is an image.
    """
    with os.scandir(folder) as scan:
        entries = list(islice(scan, _MAX_ENTRIES_WITHOUT_IMAGE))
        if any(is_image(entry.name) for entry in entries):
            entries.extend(scan)
    visible = [entry for entry in entries if not entry.name.startswith(".")]
    return sorted(visible, key=lambda entry: entry.name)


def _normalise_accents(text: str) -> str:
    """Spell accents in one standard way (Unicode's NFC), so that equal names compare equal."""
    return unicodedata.normalize("NFC", text)
