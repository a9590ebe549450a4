"""Read a folder of training images, which may be divided into train, validation and test splits.

Two layouts are understood:

    pets/cat/1.jpg          Each subfolder is a class, and all images are in the split "train".
    pets/train/cat/1.jpg    Each subfolder is a split, which has a folder for each class.

Public data sets name their splits in many ways, such as "seg_train" or "val2017", so a split is
recognised by a word in its folder's name.
"""

import re
from collections import Counter
from pathlib import Path

from calmix._models.images.folder_scan import from_folder, skip_wrapper_folder, subfolders_of
from calmix._models.images.listing import ImageList, escape_invalid_utf8
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all, quote_path, quote_some
from calmix._utils.notes import warn, warn_of_exclusion
from calmix._utils.text import clean_text

_SPLIT_BY_WORD = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
# One word of a name in snake_case, CamelCase or capitals. Digits separate words too.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def from_split_folders(folder: Path) -> dict[str, ImageList]:
    """List the images of "train", and of "validation" and "test" if there are such folders."""
    folder = skip_wrapper_folder(folder)  # Unpacking an archive often leaves pets/pets/cat.
    subfolders = subfolders_of(folder)
    folder_by_split = _find_split_folders(subfolders)
    train_folder = folder_by_split.get("train")

    if train_folder is None or not subfolders_of(train_folder):  # The first layout: no splits.
        has_only_split_folders = len(folder_by_split) == len(subfolders)
        if train_folder and "test" in folder_by_split and has_only_split_folders:
            # Just "train" and "test" are splits whose images lack labels, and not two classes.
            raise _no_classes_error(train_folder)
        _warn_if_classes_are_deeper(subfolders)
        # Every subfolder is a class. That includes any named "train", as in a set of vehicles.
        return {"train": _from_class_folders(folder)}

    # The second layout: each subfolder is a split.
    unused = [
        subfolder.name for subfolder in subfolders if subfolder not in folder_by_split.values()
    ]
    if unused:
        warn_of_exclusion(
            f"Ignored the folder {quote_all(unused, limit=None)}: beside train, only val and "
            "test are read."
        )
    train = _from_class_folders(skip_wrapper_folder(train_folder))
    images_by_split = {"train": train}
    for split, split_folder in folder_by_split.items():
        if split == "train":
            continue
        if subfolders_of(split_folder):
            unwrapped = skip_wrapper_folder(split_folder, train.classes or ())
            images_by_split[split] = _from_class_folders(unwrapped, allow_empty_classes=True)
        else:
            warn_of_exclusion(
                f"Ignored {quote_path(split_folder)}, which has no folder for each class, and so "
                "no labels."
            )
    return images_by_split


def _find_split_folders(folders: list[Path]) -> dict[str, Path]:
    """Map each split to its folder.

    A folder named exactly "train", "val" and so on always matches here. A name that only contains
    such a word may be a split (seg_train) or a class (steam_train). It is taken for a split only if
    no other folder names the same split, and at least two different splits are found.
    """
    exact_matches = {}
    for folder in folders:
        name = folder.name.lower()
        if name in _SPLIT_BY_WORD:
            exact_matches[_SPLIT_BY_WORD[name]] = folder

    splits = [split_in_name(folder.name) for folder in folders]
    word_matches = {}
    for split, folder in zip(splits, folders, strict=True):
        if split and splits.count(split) == 1:
            word_matches[split] = folder

    all_matches = word_matches | exact_matches
    has_several_splits = len(all_matches) > 1
    return all_matches if has_several_splits else exact_matches


def split_in_name(name: str) -> str | None:
    """Return the split that a name such as seg_train or TestSet mentions, if there is just one."""
    words = [word.lower() for word in _WORD.findall(name)]
    splits = {_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD}
    return splits.pop() if len(splits) == 1 else None


def _from_class_folders(folder: Path, allow_empty_classes: bool = False) -> ImageList:
    """List the images in a folder that must have a subfolder for each class."""
    images = from_folder(folder)
    if not images.classes:
        raise _no_classes_error(folder)
    names = [clean_text(escape_invalid_utf8(subfolder.name)) for subfolder in subfolders_of(folder)]
    empty_classes = [name for name in names if name not in images.classes]
    if empty_classes and not allow_empty_classes:
        raise CalmixError(
            f"The class {quote_all(empty_classes)} in {quote_path(folder)} has no images. Fill or "
            "remove its folder."
        )
    return images


def _no_classes_error(folder: Path) -> CalmixError:
    return CalmixError(
        f"{quote_path(folder)} has no folder for each class. Sort the images into such folders, "
        "or give a table of their paths and labels."
    )


def _warn_if_classes_are_deeper(folders: list[Path]) -> None:
    """Warn of a layout such as 2020/cat and 2021/cat, whose real classes may lie one level down."""
    counts: Counter[str] = Counter()
    for folder in folders:
        counts.update(subfolder.name for subfolder in subfolders_of(skip_wrapper_folder(folder)))
    shared = [name for name, count in counts.items() if count > 1]
    if len(shared) > 1:
        warn(
            f"The classes are taken to be {quote_some([folder.name for folder in folders])}, but "
            f"several of those hold the same folders, {quote_some(shared)}. If these are the "
            "classes, name the upper folders train, val and test, or give a table of paths and "
            "labels. If they are the splits, put them above the classes."
        )
