"""Fitting a clone of a scikit-learn estimator on each fold's training rows."""

from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import _check_method_params

from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError


def fit_clone(
    estimator: BaseEstimator, X: Any, y: Array, train: Array, params: dict[str, Any]
) -> BaseEstimator:
    """Return a clone of the estimator that is fitted to the rows at the positions `train`.

    Those of `params` that have a value for each row are cut down to the same rows. The others, such
    as a booster's `eval_set`, are passed whole.
    """
    model = clone(estimator)
    train_x = _safe_indexing(X, train)
    train_params = _check_method_params(X, params, indices=train)
    if not is_pairwise(estimator):
        model.fit(train_x, y[train], **train_params)
        return model

    # The model can use only the columns of its own training rows. A first step selects them, so
    # that every fold's model takes the same X.
    selector = FunctionTransformer(
        _safe_indexing, kw_args={"indices": train, "axis": 1}, validate=True, accept_sparse=True
    )
    selector.fit(train_x)
    if selector.n_features_in_ != len(y):
        raise CalmixError(
            f"{type(estimator).__name__} takes a precomputed kernel or distance matrix, so X must "
            f"be square, but its shape is ({len(y)}, {selector.n_features_in_})."
        )
    model.fit(selector.transform(train_x), y[train], **train_params)
    return make_pipeline(selector, model)


def is_pairwise(estimator: BaseEstimator) -> bool:
    """Return whether X is a kernel or distance matrix, with a column for each training row."""
    return bool(get_tags(estimator).input_tags.pairwise)
