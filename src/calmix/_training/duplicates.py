"""Keeping duplicate rows on one side of every split.

A model that is tested on a duplicate of a training row looks better than it is. Oversampling or a
careless merge of files leaves such rows. So before the data are split, a row and its duplicates are
put in one cluster: a group of dependent rows, such as one patient's, which no split divides.

`Duplicates.find` runs the search of `_io/checks/duplicates` on each set of rows. If the user gave a
separate validation or test set, it also finds the training rows that recur there.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pandas import Index

from calmix._data.clusters import merge_clusters
from calmix._data.dataset import Dataset
from calmix._io.checks.duplicates import cluster_duplicates, describe_duplicates
from calmix._training.inputs.base import LoadedData
from calmix._utils.arrays import Array
from calmix._utils.notes import Doubt, warn, warn_of_doubt


@dataclass(frozen=True)
class Duplicates:
    """The duplicates and near-duplicates in each set that the user gave.

    Both dicts are keyed by the set's name: "train", "validation" or "test".

    Attributes:
        cluster_ids: An id for each row, which it shares with its duplicates in the same set. It is
            None if the set has no duplicates.
        recurs_in_later_set: Whether each row has a duplicate in a later set, in the order above.
    """

    cluster_ids: dict[str, Array | None]
    recurs_in_later_set: dict[str, Array]

    @classmethod
    def find(cls, loaded: LoadedData) -> Self:
        """Search within each set, and between it and the later sets."""
        names = [name for name in ("train", "validation", "test") if name in loaded.given_sets]
        datasets = [loaded.given_sets[name] for name in names]
        cluster_ids: dict[str, Array | None] = {}
        recurs_in_later_set: dict[str, Array] = {}
        for index, (name, dataset) in enumerate(zip(names, datasets, strict=True)):
            cluster_ids[name] = _cluster_duplicates(loaded, [dataset])
            recurs_in_later_set[name] = _has_duplicate_in(loaded, dataset, datasets[index + 1 :])
        return cls(cluster_ids, recurs_in_later_set)

    def sets_with_clusters(self, loaded: LoadedData) -> dict[str, Dataset]:
        """Return the given sets, with each row's duplicates added to its cluster."""
        return {
            name: replace(dataset, cluster=merge_clusters(dataset.cluster, self.cluster_ids[name]))
            for name, dataset in loaded.given_sets.items()
        }

    def warn_about_duplicates(self, loaded: LoadedData, train: Array, test: Array) -> None:
        """Warn how many rows are duplicates, or that a split divides some.

        Only a split that an earlier calmix version saved can divide them.

        Args:
            loaded: The data that were searched.
            train: The indices of the split's training rows in the given set "train".
            test: The indices of its test rows there. It is empty if the user gave a test set.
        """
        if self._is_divided_by(train, test):
            observation = (
                "Some test rows are duplicates of training rows, so the results are too optimistic."
            )
            advice = (
                "The saved split was drawn without finding them. To keep duplicates together, "
                "start again in a new folder."
            )
            warn_of_doubt(Doubt(observation, advice))
            return
        for set_name, cluster_ids in self.cluster_ids.items():
            if cluster_ids is not None:
                _warn_of_count(loaded, set_name, cluster_ids)

    def _is_divided_by(self, train: Array, test: Array) -> bool:
        """Return whether a training row has a duplicate among the rows that are tested on."""
        if len(test) == 0:  # The user gave a separate test set.
            return bool(self.recurs_in_later_set["train"][train].any())
        cluster_ids = self.cluster_ids["train"]
        if cluster_ids is None:
            return False
        return bool(np.isin(cluster_ids[test], cluster_ids[train]).any())


def _cluster_duplicates(loaded: LoadedData, datasets: list[Dataset]) -> Array | None:
    """Return a cluster id for each row of these sets in turn, or None if none has a duplicate."""
    raw_rows = [dataset.features for dataset in datasets]
    y = np.concatenate([dataset.y for dataset in datasets])

    # Near-duplicates are found among points: one vector for each row, close for similar rows.
    points = loaded.to_points(raw_rows) if loaded.to_points else None
    # Exact duplicates are found by hashes. Loose hashes ignore differences such as a text's case.
    hash_columns = loaded.hash_columns_loosely or loaded.hash_columns
    columns_by_set = [hash_columns(rows) for rows in raw_rows]
    columns = (np.concatenate(pieces) for pieces in zip(*columns_by_set, strict=True))
    return cluster_duplicates(columns, y, points, loaded.repeats_by_chance)


def _has_duplicate_in(loaded: LoadedData, dataset: Dataset, others: list[Dataset]) -> Array:
    """Return whether each row of a set has a duplicate in any of the other sets."""
    n_rows = len(dataset)
    joint_ids = _cluster_duplicates(loaded, [dataset, *others]) if others else None
    if joint_ids is None:
        return np.zeros(n_rows, bool)
    return np.isin(joint_ids[:n_rows], joint_ids[n_rows:])


def _warn_of_count(loaded: LoadedData, set_name: str, cluster_ids: Array) -> None:
    """Warn how many of a set's rows are duplicates, and say where the first one is."""
    duplicates = np.flatnonzero(Index(cluster_ids).duplicated())
    example = ""
    if loaded.locate and len(duplicates):
        first_pair = np.flatnonzero(cluster_ids == cluster_ids[duplicates[0]])[:2]
        raw_rows = loaded.given_sets[set_name].features
        original, duplicate = loaded.locate(raw_rows[first_pair])
        example = f" For example, {duplicate} repeats {original}."
    count = describe_duplicates(cluster_ids, "rows" if set_name == "train" else f"{set_name} rows")
    warn(
        f"{count}{example} A row and its duplicates or near-duplicates stay on the same side of "
        "every split, and do not count as independent. Nothing needs to be done."
    )
