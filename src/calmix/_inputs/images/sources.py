"""Where images come from: folders, a table of paths, an .npz file, or a public data set by name."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from calmix._core.arrays import Array, as_array
from calmix._core.errors import CalmixError, needs_extra, option, quote, quote_all, quote_path, warn
from calmix._core.options import DataOptions, ReadOptions
from calmix._core.text import clean, match, to_text
from calmix._inputs.base import Request
from calmix._inputs.images.decode import as_images, is_image
from calmix._inputs.images.folders import from_folder, from_split_folders, inner_folder
from calmix._inputs.images.listing import ImageList, label_table, valid_text
from calmix._inputs.images.paths import ImageFinder
from calmix._io.tables.formats import is_parquet_folder
from calmix._io.tables.paths import existing_file, is_npz, opened_npz
from calmix._io.tables.read import read_table
from calmix._io.tables.table import Table

PUBLIC = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "fashion-mnist": "FashionMNIST"}


def from_paths(paths: Sequence[str | os.PathLike[str]]) -> ImageList:
    items = np.array([str(existing_file(path)) for path in paths], dtype=object)
    return ImageList(
        items, label_table("the list", None, len(items)), np.array([valid_text(path) for path in items], dtype=object)
    )


def from_npz(path: Path, known: list[str] | None = None) -> ImageList:
    source = quote_path(path)
    with opened_npz(path) as stored:
        if "x" not in stored:
            raise CalmixError(
                f"{source} holds {quote_all(stored) or 'nothing'}. It needs images in 'x', with labels in 'y'."
            )
        arrays = {name: stored[name] for name in ("x", "y", "classes") if name in stored}
    return from_pixels(source, arrays["x"], arrays.get("y"), arrays.get("classes"), known)


def from_pixels(
    source: str, x: Array, y: Array | None = None, names: Array | None = None, known: list[str] | None = None
) -> ImageList:
    """Whole numbers in `y` are positions in `names`, or else in a model's `known` classes if those are words."""
    items = as_images(x, f"x in {source}")
    if y is None:
        return ImageList(items, label_table(source, None, len(items)))
    if y.size != len(items):
        raise CalmixError(f"{source} has {len(items):,} images, but y has shape {y.shape}. Give one label for each.")
    y, classes = y.ravel(), None if names is None else [clean(str(name)) for name in names.astype(str)]
    if classes is None and known and max(match([to_text(value) for value in np.unique(y).tolist()], known)) < 0:
        classes = known
    if classes is not None and y.dtype.kind in "iu":
        if not 0 <= y.min() <= y.max() < len(classes):
            raise CalmixError(
                f"y in {source} runs from {y.min()} to {y.max()}, but the classes are {quote_all(classes)}."
            )
        y = np.array(classes)[y]
    labels = [to_text(value) for value in (y.astype(str) if y.dtype.kind == "S" else y).tolist()]
    return ImageList(
        items, label_table(source, ["" if text == "nan" else text for text in labels], len(items)), classes=classes
    )


def from_public(name: str) -> dict[str, ImageList]:
    with needs_extra("vision", f"The data set {name}"):
        from torch.hub import get_dir
        from torchvision import datasets

    folder, listings = os.path.join(get_dir(), "datasets"), {}
    for part in ("train", "test"):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                data = getattr(datasets, PUBLIC[name])(folder, train=part == "train", download=True)
        except (OSError, RuntimeError) as error:
            raise CalmixError(
                f"Cannot download {name}: {' '.join(str(error).split())}. Check the network, or put torchvision's "
                f"files in {quote_path(folder)}."
            ) from None
        listings[part] = from_pixels(name, np.asarray(data.data), np.asarray(data.targets), np.array(data.classes))
    return listings


def _public_name(path: Path) -> str | None:
    name = str(path).lower().replace("cifar-", "cifar").replace("_", "-")
    return name if name in PUBLIC and not path.exists() else None


def holds_images(path: Path) -> bool:
    return not is_parquet_folder(path) and bool(path.is_dir() or _public_name(path) or is_npz(path) or is_image(path))


def names_images(table: Table, request: Request) -> bool:
    """A frame with other features beside its paths is a table, unless an option for images says otherwise."""
    options, path, asked = request.options, request.options.path, bool(request.image_options)
    if path and path.is_dir():  # of Parquet files
        return False
    finder = ImageFinder(table, path)
    candidates = finder.candidates(options.named_columns)
    if not (path or asked) and len(candidates) > 1:
        return False
    if finder.column(options.named_columns, bare=asked) is not None:
        return True
    for name in candidates if path and not asked else ():
        if finder.has_suffixes(name):
            warn(
                f"Column {quote(name)} names images that are not in or below the table's folder, so they are not "
                "used. To learn from them, put the table beside their folder, or write their paths in that column."
            )
        elif finder.has_ids(name):
            warn(
                f"Column {quote(name)} matches the names of images near the table, which are not used. To learn from "
                f"them, and not from the other columns, name a network with {option('model')} or pass "
                f"{option('freeze', True)}."
            )
    return False


def read_parts(options: DataOptions, table: Table | None) -> dict[str, ImageList]:
    """By part: "train", and "validation" and "test" if the source has them."""
    if table is not None:
        finder = ImageFinder(table, options.path)
        return {"train": finder.listing(str(finder.column(options.named_columns, bare=True)))}
    if (path := Path(options.data)).is_dir():
        return from_split_folders(path)
    if name := _public_name(path):
        return from_public(name)
    if is_npz(path):
        return {"train": from_npz(path)}
    raise CalmixError(f"{quote_path(path)} is one image. Give a folder with a folder for each class.")


def from_memory(data: Any) -> ImageList:
    """One image or several, as Pillow's or as arrays."""
    data = [data] if isinstance(data, Image.Image) else data
    if isinstance(data, list | tuple) and data and all(isinstance(one, Image.Image) for one in data):
        return ImageList(np.fromiter(data, object), label_table("the list", None, len(data)))
    x = as_array(data, "The array")
    if x.ndim == 3 and len(x) == 3 and x.shape[2] > 4:
        warn(f"The array of shape {x.shape} was read as three grey images. If it is one in colour, pass x[None].")
    return from_pixels("the array", x[None] if x.ndim == 2 or (x.ndim == 3 and x.shape[2] in (1, 3, 4)) else x)


def read_like(data: Any, column: str | None, classes: list[str] | None, options: ReadOptions) -> ImageList:
    """Images for a model that has these `classes`, and that found their paths in `column` if it had a table."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return from_paths(data)
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if path is None and not isinstance(data, Mapping) and not hasattr(data, "columns"):
        return from_memory(data)
    if path is not None and path.is_dir():
        return from_folder(path, level=int(bool(classes) and inner_folder(path, classes or ()) != path))
    if path is not None and (is_npz(path) or is_image(path)):
        return from_npz(path, classes) if is_npz(path) else from_paths([path])
    finder = ImageFinder(table := read_table(data, options), path)
    found = (column and table.find(column)) or finder.column((), bare=True)
    if found is None:
        raise CalmixError(f"This model takes images, and no column of {table.source} holds the paths of any.")
    return finder.listing(found)
