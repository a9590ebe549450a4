"""The cross-validation splits of `CalibratedClassifier` and `CalibratedRegressor`.

A *cluster* is a set of rows that are not independent: a group that the user named, such as one
patient's visits, or a row and its duplicates. A model that trained on part of a cluster would look
too good on the rest. So the folds that are drawn here keep each cluster whole, and a user's own
splits get a warning if they do not.
"""

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from calmix._data.splits import assign_folds
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import plural
from calmix._utils.notes import Doubt, warn_of_doubt
from calmix._utils.validation import check_count


class Split(NamedTuple):
    """The positions of one fold's training rows and held-out rows."""

    train: Array
    held_out: Array


def make_splits(
    cv: Any,
    X: Any,
    y: Array,
    params: dict[str, Any],
    *,
    strata: Array | None,
    cluster: Array | None,
) -> list[Split]:
    """Return one split for each fold.

    Args:
        cv: A number of folds, or anything else that scikit-learn's `check_cv` takes. Unlike in
            scikit-learn, a number gives shuffled folds, with a fixed seed.
        X: The features.
        y: The targets.
        params: The keyword arguments of a splitter's `split`, such as `groups`.
        strata: The class ids by which folds are stratified, or None in a regression.
        cluster: Each row's cluster id, or None if all rows are independent.
    """
    if isinstance(cv, numbers.Integral):
        return _draw_splits(len(y), int(cv), strata, cluster)
    splitter = check_cv(cv, y, classifier=strata is not None)
    positions = np.arange(len(y))  # Indexing this turns lists and boolean masks into positions.
    splits = [
        Split(positions[train], positions[held_out])
        for train, held_out in splitter.split(X, y, **params)
    ]
    _warn_if_clusters_are_divided(splits, cluster)
    return splits


def _draw_splits(
    n_rows: int, n_folds: int, strata: Array | None, cluster: Array | None
) -> list[Split]:
    """Assign the rows to folds at random, without dividing any cluster."""
    check_count("cv", n_folds, 2)
    fold_of_row = assign_folds(n_rows, n_folds, np.random.default_rng(0), strata, cluster)
    fold_ids = np.unique(fold_of_row)
    if len(fold_ids) == 1:
        samples = "1 sample" if n_rows == 1 else "samples that are all in one group"
        raise CalmixError(
            f"Cross-validation needs samples to hold out, but got {samples}. Give more data."
        )
    return [
        Split(
            train=np.flatnonzero(fold_of_row != fold), held_out=np.flatnonzero(fold_of_row == fold)
        )
        for fold in fold_ids
    ]


def _warn_if_clusters_are_divided(splits: list[Split], cluster: Array | None) -> None:
    """Warn if the user's splits train on a duplicate of a held-out row, or on its group."""
    if cluster is None:
        return
    is_leaked = np.zeros(len(cluster), bool)
    for train, held_out in splits:
        is_leaked[held_out] |= np.isin(cluster[held_out], cluster[train])
    if is_leaked.any():
        observation = (
            f"cv puts {plural(int(is_leaked.sum()), 'held-out row')} in a fold whose model trains "
            "on a duplicate or on the same group, so the results may be too optimistic."
        )
        advice = (
            "To keep such rows together, pass a number of folds as cv, or remove the duplicates "
            "and use a splitter that respects groups."
        )
        warn_of_doubt(Doubt(observation, advice))
