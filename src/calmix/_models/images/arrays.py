"""Read images that are given as pixels: in arrays, in .npz files, or as Pillow images.

Each `from_` function checks the shapes and the labels, and returns an `ImageList`: the images,
with a table that has a row for each. An array of images ends up with shape (n, H, W, C), whichever
of the common layouts it came in. Its values are not scaled here.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from calmix._io.tables.paths import opened_npz
from calmix._models.images.listing import ImageList, label_table
from calmix._utils.arrays import Array, as_array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all, quote_path
from calmix._utils.notes import warn
from calmix._utils.text import clean_text, is_null, match_texts, to_text

_CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA


def from_pixels(
    data_name: str,
    x: Array,
    y: Array | None = None,
    class_names: Array | None = None,
    model_classes: list[str] | None = None,
) -> ImageList:
    """Return the images `x`, with their labels `y` as text.

    Integer labels may be class indices: with the classes ["cat", "dog"], the label 1 means "dog".

    Args:
        data_name: What error messages call the data, such as "the array".
        x: The images, in any shape that `as_images` takes.
        y: One label for each image, if they have labels.
        class_names: The classes that came with the data. Integer labels are indices into them.
        model_classes: The classes of the trained model, when predicting. Without `class_names`,
            integer labels are indices into these. The exception is labels that are themselves
            classes, such as the label 2 for the classes ["1", "2"].
    """
    images = as_images(x, f"x in {data_name}")
    if y is None:
        return ImageList(images, label_table(data_name, labels=None, n_images=len(images)))
    if y.size != len(images):
        raise CalmixError(
            f"{data_name} has {len(images):,} images, but y has shape {y.shape}. Give one label "
            "for each."
        )
    y = y.ravel()
    classes = None
    if class_names is not None:
        classes = [clean_text(str(name)) for name in class_names.astype(str)]
    elif model_classes and not _any_label_is_a_class(y, model_classes):
        classes = model_classes
    labels = _labels_as_text(y, classes, data_name)
    return ImageList(images, label_table(data_name, labels, len(images)), classes=classes)


def from_npz(path: Path, model_classes: list[str] | None = None) -> ImageList:
    """Return the images "x" of an .npz file, with its labels "y" and "classes" if it has them."""
    data_name = quote_path(path)
    with opened_npz(path) as stored:
        if "x" not in stored:
            raise CalmixError(
                f"{data_name} holds {quote_all(stored) or 'nothing'}. It needs images in 'x', with "
                "labels in 'y'."
            )
        arrays = {name: stored[name] for name in ("x", "y", "classes") if name in stored}
    return from_pixels(
        data_name,
        arrays["x"],
        y=arrays.get("y"),
        class_names=arrays.get("classes"),
        model_classes=model_classes,
    )


def from_memory(data: Any) -> ImageList:
    """Return one unlabelled image or several, given as Pillow images or as arrays."""
    if isinstance(data, Image.Image):
        data = [data]
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(image, Image.Image) for image in data):
        # `np.array` would convert each image to its pixels, whereas `fromiter` keeps it whole.
        images = np.fromiter(data, object)
        return ImageList(images, label_table("the list", labels=None, n_images=len(images)))

    x = as_array(data, "The array")
    # Three axes are ambiguous: they are one image if the last can be its channels, as in
    # (32, 32, 3), and otherwise several grey images, as in (10, 32, 32).
    is_one_image = x.ndim == 2 or (x.ndim == 3 and x.shape[2] in _CHANNEL_COUNTS)
    # A shape such as (3, 32, 32) could also be one colour image with its channels first.
    may_be_channels_first = x.ndim == 3 and len(x) == 3 and x.shape[2] > max(_CHANNEL_COUNTS)
    if may_be_channels_first:
        warn(
            f"The array of shape {x.shape} was read as three grey images. If it is one colour "
            "image, pass x[None]."
        )
    return from_pixels("the array", x[None] if is_one_image else x)


def as_images(x: Array, name: str) -> Array:
    """Check images (n, H, W), (n, H, W, C) or (n, C, H, W), and return them as (n, H, W, C)."""
    if x.ndim == 3:
        x = x[..., None]
    has_channels = x.ndim == 4 and (x.shape[3] in _CHANNEL_COUNTS or x.shape[1] in _CHANNEL_COUNTS)
    is_numeric = x.dtype.kind in "biuf"  # booleans, signed or unsigned integers, or floats
    if not has_channels or not x.size or not is_numeric:
        raise CalmixError(
            f"{name} must be images of shape (n, H, W), (n, H, W, C) or (n, C, H, W), with 1, 3 or "
            f"4 channels; it is {x.dtype} of shape {x.shape}."
        )
    if x.dtype.kind == "f" and not 0 <= x.min() <= x.max() < np.inf:
        raise CalmixError(
            f"The values of {name} run from {x.min():g} to {x.max():g}. Give pixels from 0 to 1, "
            "or from 0 to 255: calmix standardises them itself."
        )
    has_channels_last = x.shape[3] in _CHANNEL_COUNTS
    return x if has_channels_last else x.transpose(0, 2, 3, 1)


def _any_label_is_a_class(y: Array, classes: list[str]) -> bool:
    distinct_labels = [to_text(label) for label in np.unique(y).tolist()]
    class_indices = match_texts(distinct_labels, classes)  # -1 where a label is not a class
    return any(index >= 0 for index in class_indices)


def _holds_class_indices(y: Array, classes: list[str]) -> bool:
    """Return whether the labels are integers, or whole floats that are not themselves classes."""
    if y.dtype.kind != "f":
        return y.dtype.kind in "iu"  # Signed or unsigned integers.
    # Class indices become floats if any label is missing, because NaN is a float.
    known = y[~np.isnan(y)]
    are_whole = known.size > 0 and np.array_equal(known, known.round())
    return are_whole and not _any_label_is_a_class(known, classes)


def _labels_as_text(y: Array, classes: list[str] | None, data_name: str) -> list[str]:
    """Return each label as text, with "" for NaN."""
    if classes is not None and _holds_class_indices(y, classes):
        is_missing = np.isnan(y)
        indices = y[~is_missing]
        if not 0 <= indices.min() <= indices.max() < len(classes):
            raise CalmixError(
                f"y in {data_name} runs from {indices.min()} to {indices.max()}, but the classes "
                f"are {quote_all(classes)}."
            )
        y = np.full(len(y), "", object)
        y[~is_missing] = np.array(classes)[indices.astype(int)]
    if y.dtype.kind == "S":  # Byte strings.
        y = y.astype(str)
    return ["" if is_null(value) else to_text(value) for value in y.tolist()]
