"""Reading labelled images for training, before they are split.

`read_images` chooses the task from the labels, and the network from the images' size. It decodes
every image once, to check that it can be read, and to compute two summaries. Its hash finds exact
duplicates. Its projection, a short vector that resizing and compression hardly change, finds
near-duplicates. The pixels themselves are not kept.

An `ImageList` holds the paths or arrays of one set's images, with a table of their labels.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calmix._data.dataset import Dataset, RowSelection
from calmix._io.checks.duplicates.near.points import Points
from calmix._io.tables.table import Table
from calmix._models.images.images import typical_size
from calmix._models.images.inspection import inspect_images
from calmix._models.images.listing import LABEL, ImageList
from calmix._models.images.sources import list_new_images
from calmix._models.tasks import choose_task
from calmix._models.tasks.base import Task
from calmix._training.inputs.images.loaded import (
    SIZE_SAMPLE,
    LazyPretrained,
    LoadedImages,
    image_list_of,
)
from calmix._training.inputs.images.models import choose_model
from calmix._training.inputs.images.sources import list_image_sets
from calmix._training.inputs.read_dataset import read_dataset
from calmix._training.inputs.repeated_ids import check_repeated_ids
from calmix._training.inputs.request import TrainingRequest
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_all


def read_images(request: TrainingRequest, table: Table | None) -> LoadedImages:
    """List and check the images of each set, and choose the task and the network.

    Args:
        request: The user's options.
        table: The user's table of paths, or None if the images are in folders or arrays.
    """
    options = request.options
    image_lists = list_image_sets(options, table)
    train = image_lists["train"]
    task = _choose_task(train, request)
    # The images' size decides the network. Estimate it from an evenly spaced sample.
    stride = math.ceil(len(train.items) / SIZE_SAMPLE)
    network = choose_model(request, typical_size(train.items[::stride]))
    if options.test is not None:
        # The option `test` replaces any test set that came with the training images. It is listed
        # like new images at prediction time, so that its labels are matched to the task's classes.
        image_lists["test"] = list_new_images(
            options.test, train.path_column, task.classes, options
        )
    given_sets = {
        set_name: _read_set(images, task, request, set_name)
        for set_name, images in image_lists.items()
    }
    return LoadedImages(
        request=request,
        task=task,
        given_sets=given_sets,
        # The next three serve the search for duplicates and near-duplicates.
        hash_columns=_fingerprints,
        to_points=_projection_points,
        repeats_by_chance=False,  # Equal images are always duplicates.
        # A frozen network only embeds the images, and small models learn from the embeddings in
        # folds. A network that is trained on the pixels uses one validation set instead.
        cross_validated=network.frozen,
        uses_frozen_model=network.frozen,
        network=network,
        pretrained=LazyPretrained(str(network.model), options),
    )


def _choose_task(images: ImageList, request: TrainingRequest) -> Task:
    """Choose the task from the labels, and refuse options that do not apply to these images."""
    table = images.table
    options = request.options
    if options.text or options.text_model:
        raise CalmixError(
            f"{option('text')} is for a table, and {table.source} was read as images. Leave it out."
        )
    if images.path_column is not None:  # The user's table lists the paths, beside a target column.
        return request.choose_task_from(table)
    return _choose_task_from_labels(images, request)


def _choose_task_from_labels(images: ImageList, request: TrainingRequest) -> Task:
    """Choose the task for images in folders or arrays, which have labels and no other columns."""
    table = images.table
    options = request.options
    # Options that name a column, `target` among them, are mistakes here. The exception is a target
    # of "label" or "y", which names the labels that these images already have.
    named_columns = [*options.named_columns, *options.categorical]
    if options.target in (LABEL, "y"):
        named_columns.remove(options.target)
    if named_columns:
        raise CalmixError(
            f"{table.source} has no columns to name. Leave out {option('target')} and any other "
            "option that names a column."
        )
    if LABEL not in table.columns:
        raise CalmixError(f"{table.source} has no labels. Save them beside x, as y.")
    # A source that names its classes, as folders do, is a classification unless the user chose.
    default_task = "classification" if images.classes else None
    task = choose_task(table, LABEL, options.task or default_task)
    request.check_missing_value_markers(table, task)
    if not (task.classes and images.classes):
        return task

    empty = [name for name in images.classes if name not in task.classes]
    if empty:
        raise CalmixError(
            f"The class {quote_all(empty)} in {table.source} has no images. Remove it."
        )
    # Keep the source's own order of the classes, to which its class ids refer. Any label that the
    # source does not name as a class goes last.
    order = images.classes + task.classes
    return replace(task, classes=sorted(task.classes, key=order.index))


def _read_set(images: ImageList, task: Task, request: TrainingRequest, set_name: str) -> Dataset:
    """Read one set's labels, and decode each labelled image once to check and fingerprint it."""
    table = images.table
    is_users_table = images.path_column is not None  # Only such a table has a column of paths.
    if not is_users_table:
        # Folders and arrays call their labels `label`, whatever the training table called them.
        if LABEL not in table.columns:
            raise CalmixError(
                f"{table.source} has no labels to test against. Give a folder for each class, or y."
            )
        table = replace(table, columns={task.target: table.columns[LABEL]})
    origins = images.origins()  # where a user would find each image: its row, file and line
    id_column = None
    if is_users_table and set_name == "train":
        other_columns = set(table.columns) - {images.path_column, task.target}
        y = task.read(table, task.target)
        ids = check_repeated_ids(request, table, y, candidates=sorted(other_columns))
        id_column = ids[0].name if ids else None
    dataset = read_dataset(
        table, task, request.options, set_name, raw_data=images, id_column=id_column, **origins
    )
    kept_rows = dataset.position  # the indices of the images that have a label and no weight of 0
    inspected = inspect_images(images, kept_rows)  # the same list, with hashes and projections
    return replace(dataset, features=RowSelection(inspected, kept_rows))


def _fingerprints(selection: RowSelection) -> Iterator[Array]:
    """Yield the images' hashes as a single column, by which exact duplicates are found."""
    yield image_list_of(selection).fingerprints[selection.indices]


def _projection_points(selections: list[RowSelection]) -> Points:
    """Return a point for each image, such that near-duplicate images lie close together.

    The points are the images' projections, centred and scaled to a median length of 1.
    """
    values = np.concatenate(
        [image_list_of(selection).projections[selection.indices] for selection in selections]
    ).astype(float)
    values -= values.mean(axis=0)
    median_length = np.median(np.linalg.norm(values, axis=1))
    if median_length == 0:  # Avoid dividing by zero.
        scaled = values.astype(np.float32)
    else:
        scaled = (values / median_length).astype(np.float32)
    # `high_dimensional` tells the search that unrelated images are almost never very close, so that
    # even a single close pair counts as near-duplicates.
    return Points(scaled, high_dimensional=True)
