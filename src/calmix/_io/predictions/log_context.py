"""Read the weights, clusters and groups of a log that comes in parts.

An audit reads each of these columns whole: it scales the weights, numbers the clusters, and may cut
a numeric group column into quintiles. None of that can be done one part at a time, since the result
would depend on the order of the rows. So `ContextReader` keeps each part's raw values, and converts
them all at the end. Group columns are read by log_groups.py.
"""

import numpy as np

from calmix._data.log import fill_missing_weights
from calmix._data.rows import Groups, Rows
from calmix._io.checks.log import NO_ID, hash_cells, hash_ids
from calmix._io.options import LogOptions
from calmix._io.predictions.log_groups import GroupReader, PossibleGroups
from calmix._io.tables.roles import holds_individual_ids, require_filled
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array, as_weights, check_elements
from calmix._utils.growing_array import GrowingArray
from calmix._utils.messages import plural, quote
from calmix._utils.notes import warn
from calmix._utils.options import as_strings


class ContextReader:
    """The weights, clusters and groups of the parts that have been read so far.

    Args:
        table: Any part of the log.
        options: The user's options, which name the columns.
        unused_columns: The columns that have no role, some of which may be possible groups.
    """

    def __init__(self, table: Table, options: LogOptions, unused_columns: list[str]) -> None:
        self.columns: dict[str, str] = {}  # the names of the weight and the cluster, by role
        for role, name in (("weight", options.weight), ("cluster", options.cluster)):
            if name:
                self.columns[role] = table.resolve(name, f"{role} column")
        categorical = {table.resolve(name) for name in options.categorical}
        names = dict.fromkeys(
            table.resolve(name, "group column") for name in as_strings(options.group)
        )
        self._groups = [GroupReader(name, is_categorical=name in categorical) for name in names]
        self._weights = GrowingArray()
        self._cluster_hashes = GrowingArray()
        self._n_placeholders = 0
        self.possible_groups = PossibleGroups(table, unused_columns)

    def add(self, table: Table, is_labelled: Array) -> None:
        """Read the next part. Only its labelled rows need a weight and a cluster."""
        if "weight" in self.columns:
            self._add_weights(table, is_labelled)
        if "cluster" in self.columns:
            self._add_clusters(table, is_labelled)
        for group in self._groups:
            group.add(table)
        self.possible_groups.add(table)

    def finish(self) -> Rows:
        """Return the weights, clusters and groups of all the rows, in the order of the file."""
        groups = {group.column: group.finish() for group in self._groups}
        return Rows(
            weight=self._finish_weights() if "weight" in self.columns else None,
            cluster=self._finish_clusters() if "cluster" in self.columns else None,
            group=Groups(groups) if groups else None,
        )

    def _add_weights(self, table: Table, is_labelled: Array) -> None:
        column = self.columns["weight"]
        weight = table.numbers(column)
        require_filled(table, column, np.isnan(weight) & is_labelled, "weight")
        with table.locate_errors():
            remedy = "Weights cannot be negative."
            check_elements(~(weight < 0), weight, f"The weight {quote(column)}", remedy)
        self._weights.append(weight)

    def _finish_weights(self) -> Array | None:
        weight = fill_missing_weights(self._weights.finish())
        scaled = as_weights(weight, len(weight), f"The weight {quote(self.columns['weight'])}")
        return None if scaled is None else scaled.astype(np.float32)

    def _add_clusters(self, table: Table, is_labelled: Array) -> None:
        column = self.columns["cluster"]
        codes = table.codes(column)
        is_empty = codes < 0
        require_filled(table, column, is_empty & is_labelled, "cluster")
        # Among individuals, an id such as 0 or "unknown" is a placeholder. A site's is not.
        if holds_individual_ids(column, codes):
            hashes = hash_ids(table, column)
        else:
            hashes = hash_cells(table, column)
        self._n_placeholders += int(np.count_nonzero((hashes == NO_ID) & ~is_empty))
        self._cluster_hashes.append(hashes)

    def _finish_clusters(self) -> Array | None:
        """Number the clusters from 0, or return None if no two rows share one."""
        if self._n_placeholders:
            warn(
                f"Column {quote(self.columns['cluster'])} has a placeholder for an unknown id in "
                f"{plural(self._n_placeholders, 'row')}, so those rows count as unrelated. If they "
                "are related, give them an ordinary id."
            )
        # This takes half the memory of `np.unique`, and gives each unknown id a number of its own.
        hashes = self._cluster_hashes.finish()
        order = np.argsort(hashes)
        hashes.sort()
        starts_cluster = np.append(True, hashes[1:] != hashes[:-1]) | (hashes == NO_ID)
        del hashes
        if starts_cluster.all():  # No two rows share a cluster.
            return None
        cluster = np.empty(len(order), np.int32)
        cluster[order] = np.cumsum(starts_cluster, dtype=np.int32) - 1
        return cluster
