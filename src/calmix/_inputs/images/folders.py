"""Images in folders, as file managers and archives leave them."""

import os
from pathlib import Path

import numpy as np

from calmix._errors import CalmixError, plural, quote_all, quote_path, warn
from calmix._inputs.images.decode import SUFFIXES, is_image
from calmix._inputs.images.listing import ImageList, label_table, valid_text
from calmix._tables.text import clean, natural_order

_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PARTS |= dict.fromkeys(("val", "valid", "validation"), "validation")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r")  # left by file managers


def _entries(folder: Path) -> list[Path]:
    try:
        visible = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in _CLUTTER)
        return sorted(visible, key=lambda path: natural_order(path.name))
    except OSError as error:
        raise CalmixError(f"Cannot read the folder {quote_path(folder)}: {error.strerror}.") from None


def _files(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    if (real := folder.resolve()) in above:  # a link back to a folder that holds this one
        return []
    found: list[str] = []
    for entry in _entries(folder):
        found += _files(entry, (*above, real)) if entry.is_dir() else [str(entry)]
    return found


def from_folder(folder: Path) -> ImageList:
    """Every image below `folder`. Its label is the name of the first folder on the way to it, if there is one."""
    everything = _files(folder)
    paths = [path for path in everything if is_image(path)]
    if not paths:
        raise CalmixError(f"There are no images in {quote_path(folder)}. calmix reads {', '.join(SUFFIXES)}.")
    files = [valid_text(os.path.relpath(path, folder)).replace(os.sep, "/") for path in paths]
    if others := [valid_text(os.path.relpath(path, folder)) for path in everything if not is_image(path)]:
        warn(
            f"Passed over {plural(len(others), 'file')} in {quote_path(folder)} with no image's extension"
            f"{', such as' if len(others) > 3 else ':'} {quote_all(others[:3])}."
        )
    labels = [clean(file.partition("/")[0]) if "/" in file else "" for file in files]
    table = label_table(quote_path(folder), labels if any(labels) else None, len(paths))
    classes = sorted(set(labels) - {""}, key=natural_order)
    return ImageList(np.array(paths, dtype=object), table, np.array(files, dtype=object), classes=classes)


def from_class_folders(folder: Path, complete: bool = True) -> ImageList:
    listing = from_folder(folder)
    if not listing.classes:
        raise CalmixError(
            f"{quote_path(folder)} has no folder for each class. Sort the images into such folders, or give a table "
            "of their paths and labels."
        )
    names = (clean(valid_text(entry.name)) for entry in _entries(folder) if entry.is_dir())
    if complete and (empty := [name for name in names if name not in listing.classes]):
        raise CalmixError(
            f"The class {quote_all(empty)} in {quote_path(folder)} has no images. Fill or remove its folder."
        )
    return listing


def from_split_folders(folder: Path) -> dict[str, ImageList]:
    """By part: "train", and "validation" and "test" if there are such folders above the classes."""
    folders = [entry for entry in _entries(folder) if entry.is_dir()]
    parts = {_PARTS[entry.name.lower()]: entry for entry in folders if entry.name.lower() in _PARTS}
    if "train" not in parts or not any(entry.is_dir() for entry in _entries(parts["train"])):
        if "train" in parts and "test" in parts and len(parts) == len(folders):
            from_class_folders(parts["train"])  # raises: these are parts without classes, not classes
        return {"train": from_class_folders(folder)}  # "train" may well be a class, beside "car"
    if unused := [entry.name for entry in folders if entry not in parts.values()]:
        warn(f"Passed over the folder {quote_all(unused, None)}: beside train, only val and test are read.")
    for part, path in list(parts.items()):
        if not any(entry.is_dir() for entry in _entries(path)):
            warn(f"Passed over {quote_path(path)}, which has no folder for each class, and so no labels.")
            del parts[part]
    return {part: from_class_folders(path, complete=part == "train") for part, path in parts.items()}
