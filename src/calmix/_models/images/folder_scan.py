"""Find the images in a folder, and label each by the subfolder that it is in.

For example, pets/cat/1.jpg is an image of the class "cat". Hidden files, and those that file
managers leave behind, are skipped. Nothing is decoded here: the `ImageList` that is returned holds
only paths and labels. `folders.py` handles folders for train, validation and test.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calmix._models.images.files import SUFFIXES, is_image
from calmix._models.images.listing import ImageList, escape_invalid_utf8, label_table
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural, quote_all, quote_path
from calmix._utils.notes import warn_of_exclusion
from calmix._utils.text import clean_text, natural_sort_key

# macOS, Windows and Synology drives add these to folders. They are compared in lower case.
# The name of macOS's file for a folder icon really ends in a carriage return.
_FILE_MANAGER_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r")
_MAX_FILES_IN_WARNING = 3


def from_folder(folder: Path, label_depth: int = 0) -> ImageList:
    """List every image below a folder, labelled by the name of a subfolder.

    `label_depth` picks the subfolder: within `folder`, test/cat/1.jpg is labelled "test" at depth 0
    and "cat" at depth 1. An image that has no subfolder at that depth has no label.
    """
    all_paths = _files_below(folder)
    image_paths = [path for path in all_paths if is_image(path)]
    if not image_paths:
        raise CalmixError(
            f"There are no images in {quote_path(folder)}. calmix reads {', '.join(SUFFIXES)}."
        )
    other_paths = [path for path in all_paths if not is_image(path)]
    if other_paths:
        _warn_of_ignored_files(other_paths, folder)

    relative_paths = [_relative_path(path, folder).replace(os.sep, "/") for path in image_paths]
    labels = [_label_of(path, label_depth) for path in relative_paths]
    return ImageList(
        items=np.array(image_paths, dtype=object),
        table=label_table(quote_path(folder), labels if any(labels) else None, len(image_paths)),
        display_paths=np.array(relative_paths, dtype=object),
        classes=sorted(set(labels) - {""}, key=natural_sort_key),
    )


def _relative_path(path: str, folder: Path) -> str:
    return escape_invalid_utf8(os.path.relpath(path, folder))


def _label_of(relative_path: str, label_depth: int) -> str:
    """Return the name of the path's folder at this depth, or "" if it has none."""
    folder_names = relative_path.split("/")[:-1]
    return clean_text(folder_names[label_depth]) if label_depth < len(folder_names) else ""


def _warn_of_ignored_files(paths: list[str], folder: Path) -> None:
    examples = [_relative_path(path, folder) for path in paths[:_MAX_FILES_IN_WARNING]]
    lead_in = ", such as" if len(paths) > len(examples) else ":"
    warn_of_exclusion(
        f"Ignored {plural(len(paths), 'file')} in {quote_path(folder)} without an image "
        f"extension{lead_in} {quote_all(examples)}."
    )


def skip_wrapper_folder(folder: Path, known_classes: Sequence[str] = ()) -> Path:
    """Step into the extra folder that unpacking an archive often adds, as in test/test/cat.

    A wrapper is the only subfolder of a folder that has no images of its own. It must hold a folder
    named after one of the `known_classes` or, if no classes are given, at least two folders.
    Without a wrapper, `folder` itself is returned.
    """
    subfolders = subfolders_of(folder)
    if len(subfolders) != 1 or any(map(is_image, _visible_entries(folder))):
        return folder
    [only_subfolder] = subfolders
    if clean_text(only_subfolder.name) in known_classes:  # It is a class, and not a wrapper.
        return folder
    names_inside = [clean_text(subfolder.name) for subfolder in subfolders_of(only_subfolder)]
    if known_classes:
        is_wrapper = not set(known_classes).isdisjoint(names_inside)
    else:
        is_wrapper = len(names_inside) > 1
    return only_subfolder if is_wrapper else folder


def subfolders_of(folder: Path) -> list[Path]:
    """Return the visible folders that lie directly inside a folder."""
    return _visible_entries(folder, only_folders=True)


def _files_below(folder: Path, ancestors: tuple[Path, ...] = ()) -> list[str]:
    """Return all files below a folder, following links except those back to an ancestor."""
    resolved = folder.resolve()
    if resolved in ancestors:
        return []
    files = []
    for entry in _visible_entries(folder):
        if entry.is_dir():
            files += _files_below(entry, (*ancestors, resolved))
        else:
            files.append(str(entry))
    return files


def _visible_entries(folder: Path, only_folders: bool = False) -> list[Path]:
    """Return a folder's entries in natural order (2 before 10), without hidden ones and clutter."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if not only_folders or _is_folder(entry)]
    except OSError as error:
        raise CalmixError(
            f"Cannot read the folder {quote_path(folder)}: {error.strerror}."
        ) from None
    return [
        folder / name
        for name in sorted(names, key=natural_sort_key)
        if not name.startswith(".") and name.lower() not in _FILE_MANAGER_CLUTTER
    ]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # `is_dir` is quicker, but raises an error for a circular link.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
