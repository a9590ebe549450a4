"""Reading everything about a table's rows except their features, for tables and images alike.

Besides the target, options may name columns that hold:

- sample weights (`weight`);
- cluster ids (`split_by`), which mark dependent rows, such as one patient's, that no split divides;
- times (`time`), for a split into earlier and later rows;
- subgroups (`group`), for which the report gives separate results.
"""

from typing import Any

import numpy as np

from calmix._data.dataset import Dataset, RowSelection
from calmix._data.rows import Rows
from calmix._data.splits import dense_rank
from calmix._io.columns.placeholder_ids import find_placeholder_rows
from calmix._io.tables.roles import read_clusters, read_groups, read_times, read_weights
from calmix._io.tables.table import Table
from calmix._models.tasks.base import Task
from calmix._training.data_options import DataOptions
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural, quote
from calmix._utils.notes import warn, warn_of_exclusion


def read_dataset(
    table: Table,
    task: Task,
    options: DataOptions,
    set_name: str,
    raw_data: object,
    id_column: str | None = None,
    **origin: Any,
) -> Dataset:
    """Read the rows of a table as a `Dataset`, leaving out any with no target or zero weight.

    Args:
        table: The table that holds the target, and any weights, clusters, times and groups.
        task: The task, which reads the target.
        options: The options that name those columns.
        set_name: "train", "validation" or "test". The last two may lack weights and clusters.
        raw_data: Whatever is needed to encode the rows later, such as a list of images.
        id_column: A repeated id, which defines the clusters if the user named none.
        origin: Arrays that say where a user would find each row: its `line`, `row` or `file`.
    """
    y = task.read(table, table.resolve(task.target, "target column"))
    labelled = Rows(y=y).is_labelled()
    _check_labelled(labelled, table, task.target)

    weight = _read_weight(table, options.weight, set_name, labelled)
    cluster: Array | None
    if options.split_by and set_name == "train":
        cluster = read_clusters(table, options.split_by, labelled, "split_by")
    else:
        cluster = _read_optional_clusters(table, options.split_by or id_column)
    time = None
    if options.time and set_name == "train":
        time = read_times(table, options.time, labelled)
    # Subgroups are needed only to report on the test rows. Without a separate test set, those
    # will be drawn from the set "train".
    group = None
    holds_test_rows = set_name == "test" or (set_name == "train" and options.test is None)
    if holds_test_rows:
        group = read_groups(table, options.reporting.group or (), options.categorical)

    dataset = Dataset(
        y=y,
        features=RowSelection(raw_data, np.arange(len(y))),
        position=np.arange(len(y)),
        weight=weight,
        cluster=cluster,
        time=time,
        group=group,
        unlabelled_fraction=float(np.mean(~labelled)),
        **origin,
    )
    usable = labelled if weight is None else labelled & (weight > 0)
    return dataset[np.flatnonzero(usable)]


def _check_labelled(labelled: Array, table: Table, target: str) -> None:
    """Raise an error if no row has a target, and warn if only some rows have one."""
    if not labelled.any():
        raise CalmixError(
            f"The target {quote(target)} has no values in {table.source}. Fill it in."
        )
    if not labelled.all():
        warn_of_exclusion(
            f"Left out {plural(int((~labelled).sum()), 'row')} with no value for {quote(target)}, "
            f"the first in {table.place(int(labelled.argmin()))}."
        )


def _read_weight(table: Table, column: str | None, set_name: str, labelled: Array) -> Array | None:
    """Return the sample weights, or None if none are named or this set lacks their column."""
    if not column:
        return None
    if set_name == "train" or table.find(column):
        return read_weights(table, column, labelled)
    warn(f"{table.source} has no column {quote(column)}, so its rows count equally.")
    return None


def _read_optional_clusters(table: Table, column: str | None) -> Array | None:
    """Return the cluster ids if the table has their column. A row with no id is its own cluster."""
    name = table.find(column) if column else None
    if not name:
        return None
    cluster_ids = table.text(name).codes  # an id for each distinct value, and -1 for an empty cell
    is_placeholder = find_placeholder_rows(table, name, cluster_ids, cluster_ids >= 0)
    has_no_id = (cluster_ids < 0) | is_placeholder
    unique_negative_ids = -1 - np.arange(len(cluster_ids))
    return dense_rank(np.where(has_no_id, unique_negative_ids, cluster_ids))
