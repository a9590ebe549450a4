"""Fitting a clone of a scikit-learn estimator on each fold, with its rows' sample weights.

Estimators take weights in different ways: as `sample_weight`, under the name of a pipeline's step,
or not at all. Most of this module finds out which arguments of `fit` should get them.
"""

from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from calmix._utils.arrays import Array
from calmix._utils.notes import warn
from calmix.estimators._calibrated.splits import Split


def fit_clones(
    estimator: BaseEstimator, X: Any, y: Array, weights: Array | None, splits: list[Split]
) -> list[BaseEstimator]:
    """Fit a clone of the estimator to each split's training rows."""
    weights_by_argument = {}
    if weights is not None:
        weights_by_argument = dict.fromkeys(_weight_arguments(estimator), weights)
    models = []
    for train, _ in splits:
        arguments = {name: values[train] for name, values in weights_by_argument.items()}
        models.append(clone(estimator).fit(_safe_indexing(X, train), y[train], **arguments))
    return models


def _weight_arguments(estimator: BaseEstimator, is_final: bool = True) -> list[str]:
    """Return the arguments of `fit` that take sample weights, and warn if the final step has none.

    Each step of a pipeline gets the weights if it takes them, as in "svc__sample_weight". With
    scikit-learn's metadata routing, the one argument "sample_weight" serves all the steps.
    Without routing, the parts of a `ColumnTransformer` or a `FeatureUnion` get no weights.
    `is_final` is false for a step that only transforms the features.
    """
    if has_fit_parameter(estimator, "sample_weight") or get_config()["enable_metadata_routing"]:
        return ["sample_weight"]
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _weight_arguments(estimator.estimator, is_final)
    if isinstance(estimator, Pipeline):
        return [
            f"{step_name}__{argument}"
            for step_name, step in estimator.steps
            for argument in _weight_arguments(step, is_final and step is estimator[-1])
        ]
    if is_final:
        warn(
            f"{type(estimator).__name__} takes no sample_weight, "
            "so the weights serve only to calibrate it."
        )
    return []
