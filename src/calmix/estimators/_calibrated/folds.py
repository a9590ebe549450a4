"""Cross-fitting a scikit-learn estimator, to get an out-of-fold prediction for each row.

`CalibratedClassifier` and `CalibratedRegressor` use `Folds` in three steps:

1. `Folds.fit` splits the rows, and fits one clone of the estimator for each fold.
2. The caller predicts each fold's held-out rows with that fold's model.
3. `to_calibration_set` joins those predictions with their targets and weights.

A *cluster* is a set of rows that are not independent: a group that the user named, the rows of a
repeated id, or a row and its duplicates. They matter for the splits and for confidence intervals.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from pandas.util import hash_array
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from calmix._data.predictions import Predictions
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array, as_clusters, as_weights
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural
from calmix.estimators._calibrated.clones import fit_clone, is_pairwise
from calmix.estimators._calibrated.data import CheckedData, check_data
from calmix.estimators._calibrated.metadata import Metadata
from calmix.estimators._calibrated.splits import Split, make_splits
from calmix.estimators._duplicate_weights import merge_duplicates

PredictionsT = TypeVar("PredictionsT", bound=Predictions)


@dataclass(frozen=True)
class Folds:
    """The folds of some data, and a model that was fitted for each.

    Attributes:
        X: The features, as the caller gave them.
        data: What the data checks found in X: its columns, and the rows' clusters.
        weight: The sample weights as the caller gave them, not normalised.
        splits: For each fold, the positions of its training rows and of its held-out rows.
        models: For each fold, the fitted estimator.
    """

    X: Any
    data: CheckedData
    weight: Array | None
    splits: list[Split]
    models: list[BaseEstimator]

    @classmethod
    def fit(
        cls,
        estimator: BaseEstimator,
        cv: Any,
        X: Any,
        y: Array,
        strata: Array | None,
        metadata: Metadata,
    ) -> Self:
        """Fit a clone of the estimator for each fold.

        A frozen estimator is assumed to have been fitted on other data, so all the rows form one
        held-out fold.

        Args:
            estimator: A scikit-learn estimator or pipeline.
            cv: A number of folds, a splitter, or a list of splits.
            X: The features.
            y: The targets.
            strata: The class ids by which folds are stratified, or None in a regression.
            metadata: The weights, the groups, and the arguments for the estimator and the splitter.
        """
        all_rows = np.arange(len(y))
        targets = y if strata is None else strata
        data = check_data(X, targets, metadata.groups, is_pairwise=is_pairwise(estimator))
        cluster = data.cluster

        if isinstance(estimator, FrozenEstimator):
            no_rows = all_rows[:0]
            splits = [Split(train=no_rows, held_out=all_rows)]
            models = [estimator]
        else:
            splits = make_splits(cv, X, y, metadata.splitter_params, strata=strata, cluster=cluster)
            models = [
                fit_clone(estimator, X, y, split.train, metadata.estimator_params)
                for split in splits
            ]
        return cls(X, data, metadata.weight, splits, models)

    @property
    def held_out_indices(self) -> Array:
        """The positions of the held-out rows, fold by fold.

        A user's splitter may hold a row out several times, or never.
        """
        return np.concatenate([split.held_out for split in self.splits])

    @property
    def has_positive_weight(self) -> Array:
        """Whether each row of `held_out_indices` has a weight above 0."""
        indices = self.held_out_indices
        return np.ones(len(indices), bool) if self.weight is None else self.weight[indices] > 0

    def to_calibration_set(self, predicted: PredictionsT, y: Array) -> PredictionsT:
        """Turn the out-of-fold predictions into the rows on which a calibrator is fitted.

        Targets, weights and clusters are added, and rows of weight 0 are dropped. The result's
        field `row` gives each prediction's position in X.

        Args:
            predicted: The predictions, in the order of `held_out_indices`.
            y: The targets of all the rows, in their given order.
        """
        indices = self.held_out_indices
        # Without groups, a row's position is its cluster id, so a row that is held out several
        # times forms one cluster.
        cluster_ids = indices if self.data.cluster is None else self.data.cluster[indices]
        weight = None if self.weight is None else self.weight[indices].astype(float)
        rows = replace(predicted, y=y[indices], weight=weight, cluster=cluster_ids, row=indices)
        rows = rows[self.has_positive_weight]
        rows = self._merge_duplicates(rows)

        # Renumber the clusters from 0. The result is None if no two rows share a cluster.
        cluster = as_clusters(rows.cluster, len(rows))
        is_one_cluster = cluster is not None and np.ptp(cluster) == 0
        if len(rows) < 2 or is_one_cluster:
            samples = plural(len(rows), "sample") + (" of one group" if len(rows) > 1 else "")
            raise CalmixError(
                "Calibration needs at least two independent samples with a weight above zero, "
                f"but got {samples}. Give more data."
            )
        return replace(rows, weight=as_weights(rows.weight, len(rows)), cluster=cluster)

    def _merge_duplicates(self, rows: PredictionsT) -> PredictionsT:
        """Merge each set of duplicates into one row, with their summed weight.

        scikit-learn requires that repeating a row has the same effect as weighting it. Nothing is
        merged if the columns have so few distinct values that rows could be equal by chance.
        """
        # If the splitter held a row out several times, merging would mistake its predictions for
        # duplicates, and multiply its weight.
        indices = self.held_out_indices
        is_held_out_once = len(np.unique(indices)) == len(indices)
        if self.data.table is None or not is_held_out_once:
            return rows
        assert rows.row is not None
        return merge_duplicates(rows, _hash_columns(self.data.table, rows.row))

    def attach_features(self, rows: Predictions) -> Predictions:
        """Add the columns of X to a calibration set, so that the report can search for subgroups.

        None are added if calmix cannot read X as columns of numbers and categories.
        """
        assert rows.row is not None
        features = self.data.features
        return replace(rows, features=None if features is None else features[rows.row])


def _hash_columns(table: Table, rows: Array) -> list[Array]:
    """Return each column's values in these rows as hashes."""
    return [hash_array(table.arrow(name).to_numpy()[rows]) for name in table.columns]
