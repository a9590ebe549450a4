"""Finding the images to train on: in folders, a table of paths, an .npz file or a public data set.

`holds_images` and `lists_image_paths` decide whether the user's data are images at all, or an
ordinary table. If they are images, `list_image_sets` lists them with their labels.

In a table, a cell may name an image by its file, such as "cat1.jpg", or by an id without an
extension, such as "cat1". Ids are accepted only if an option shows that the user wants images,
since an ordinary table may have ids too.
"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np

from calmix._io.tables.formats import is_parquet_folder
from calmix._io.tables.paths import is_npz
from calmix._io.tables.table import Table
from calmix._models.images.arrays import from_npz, from_pixels
from calmix._models.images.files import is_image
from calmix._models.images.folders import from_split_folders
from calmix._models.images.listing import ImageList
from calmix._models.images.paths import ImageFinder
from calmix._training.data_options import DataOptions
from calmix._training.inputs.request import TrainingRequest
from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.messages import option, quote, quote_path
from calmix._utils.notes import warn

# The class in torchvision.datasets of each public data set.
_PUBLIC_DATA_SETS = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "fashion-mnist": "FashionMNIST"}


def holds_images(path: Path) -> bool:
    """Return whether the path is a source of images that is not a table."""
    if is_parquet_folder(path):
        return False
    return (
        path.is_dir() or _public_data_set_name(path) is not None or is_npz(path) or is_image(path)
    )


def lists_image_paths(table: Table, request: TrainingRequest) -> bool:
    """Return whether to learn from the images whose paths a table lists, and not from its columns.

    A table may have other columns beside the paths. A file is still read as images if they exist in
    or below its folder. A data frame has no folder to show that the images belong to it, so it is
    then read as images only if an option for images is given.
    """
    options = request.options
    if options.data_path and options.data_path.is_dir():
        return False  # A folder of Parquet files is not supported as a list of images.
    is_data_frame = options.data_path is None
    asked_for_images = bool(request.image_options)  # by an option such as `size` or `freeze`
    finder = ImageFinder(table, options.data_path)

    # A column that an option names, such as the target, cannot be the one with the paths.
    feature_columns = finder.candidate_columns(ignored=options.named_columns)
    has_several_features = len(feature_columns) > 1
    if is_data_frame and has_several_features and not asked_for_images:
        return False
    path_column = finder.find_path_column(
        ignored=options.named_columns, allow_no_extension=asked_for_images
    )
    if path_column is not None:
        return True

    # If the user asked for images, no warning is needed: the reader of tables raises an error.
    if not is_data_frame and not asked_for_images:
        for column in feature_columns:
            _warn_of_unused_images(finder, column)
    return False


def list_image_sets(options: DataOptions, table: Table | None) -> dict[str, ImageList]:
    """List the images of the set "train", and of "validation" and "test" if the data have them."""
    if table is not None:
        finder = ImageFinder(table, options.data_path)
        path_column = finder.find_path_column(options.named_columns, allow_no_extension=True)
        return {"train": finder.list_images(str(path_column))}
    path = Path(options.data)
    if path.is_dir():
        return from_split_folders(path)
    public_name = _public_data_set_name(path)
    if public_name:
        return from_public(public_name)
    if is_npz(path):
        return {"train": from_npz(path)}
    raise CalmixError(
        f"{quote_path(path)} is one image. Give a folder with a folder for each class."
    )


def from_public(name: str) -> dict[str, ImageList]:
    """List a public data set's "train" and "test" images, which are downloaded if need be."""
    with needs_extra("vision", f"The data set {name}"):
        from torch.hub import get_dir
        from torchvision import datasets

    folder = os.path.join(get_dir(), "datasets")
    dataset_class = getattr(datasets, _PUBLIC_DATA_SETS[name])
    image_lists = {}
    for set_name in ("train", "test"):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                data = dataset_class(folder, train=set_name == "train", download=True)
        except (OSError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise CalmixError(
                f"Cannot download {name}: {reason}. Check the network, or put torchvision's "
                f"files in {quote_path(folder)}."
            ) from None
        image_lists[set_name] = from_pixels(
            name, np.asarray(data.data), np.asarray(data.targets), np.array(data.classes)
        )
    return image_lists


def _public_data_set_name(path: Path) -> str | None:
    """Return the public data set that a path names, unless a file of that name exists."""
    name = str(path).lower().replace("cifar-", "cifar").replace("_", "-")
    return name if name in _PUBLIC_DATA_SETS and not path.exists() else None


def _warn_of_unused_images(finder: ImageFinder, column: str) -> None:
    """Warn if a column of a table that is read as features seems to refer to images."""
    if finder.has_image_extensions(column):
        warn(
            f"Column {quote(column)} names images that are not in or below the table's folder, so "
            "they are not used. To learn from them, put the table beside their folder, or write "
            "their paths in that column."
        )
    elif finder.has_image_ids(column):
        warn(
            f"Column {quote(column)} matches the names of images near the table, which are not "
            "used. To learn from them, and not from the other columns, name a network with "
            f"{option('model')} or pass {option('freeze', True)}."
        )
