"""Finding how an estimator takes sample weights or groups, without metadata routing.

A meta-estimator's `fit` takes `**params`, so its signature does not show what it accepts. This
module knows how scikit-learn's meta-estimators pass their arguments on. Any other estimator is
judged by its signature, as in `CalibratedClassifierCV`.
"""

from typing import Any

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

_ENSEMBLES = (VotingClassifier, VotingRegressor, StackingClassifier, StackingRegressor)


def find_fit_arguments(estimator: Any, name: str) -> dict[str, bool]:
    """Return the arguments of the estimator's `fit` that take "sample_weight" or "groups".

    Each is mapped to whether it reaches the model that predicts, and not only a transformer.

    >>> from sklearn.preprocessing import StandardScaler
    >>> pipeline = Pipeline([("scale", StandardScaler()), ("model", LinearRegression())])
    >>> find_fit_arguments(pipeline, "sample_weight")
    {'scale__sample_weight': False, 'model__sample_weight': True}
    """
    if isinstance(estimator, Pipeline) and not has_fit_parameter(estimator, name):
        return _pipeline_arguments(estimator, name)
    if isinstance(estimator, BaseSearchCV):
        return _search_arguments(estimator, name)
    if isinstance(estimator, TransformedTargetRegressor):
        regressor = LinearRegression() if estimator.regressor is None else estimator.regressor
        return find_fit_arguments(regressor, name)
    return {name: True} if _accepts(estimator, name) else {}


def _accepts(estimator: Any, name: str) -> bool:
    """Return whether the estimator's `fit` takes the argument under its plain name."""
    if isinstance(estimator, FrozenEstimator):
        return True
    if isinstance(estimator, _ENSEMBLES) and name == "sample_weight":
        # These pass the weights to every member, and fail if one does not take them.
        members = [member for _, member in estimator.estimators if member != "drop"]
        if getattr(estimator, "final_estimator", None) is not None:
            members.append(estimator.final_estimator)
        return all(name in find_fit_arguments(member, name) for member in members)
    if isinstance(estimator, RFECV) and name == "groups":
        return hasattr(estimator.cv, "split")
    return bool(has_fit_parameter(estimator, name))


def _pipeline_arguments(pipeline: Pipeline, name: str) -> dict[str, bool]:
    """Return an argument such as "svc__sample_weight" for each step that can take the values.

    The values belong to the original rows, so no step gets them once the rows are resampled.
    imbalanced-learn's pipeline does that only in steps that have `fit_resample`. Any other
    subclass with a `fit` of its own might do it anywhere.
    """
    has_own_fit = type(pipeline).fit is not Pipeline.fit
    if has_own_fit and not hasattr(type(pipeline), "fit_resample"):
        return {}
    final_name, _ = pipeline.steps[-1]
    arguments = {}
    for step_name, step in pipeline.steps:
        if hasattr(step, "fit_resample"):
            break
        for argument, reaches_model in find_fit_arguments(step, name).items():
            arguments[f"{step_name}__{argument}"] = reaches_model and step_name == final_name
    return arguments


def _search_arguments(search: BaseSearchCV, name: str) -> dict[str, bool]:
    """Return the arguments that a parameter search can pass to all of its candidates."""
    arguments = find_fit_arguments(search.estimator, name)
    for candidate in _candidates_with_other_steps(search):
        accepted = find_fit_arguments(candidate, name)
        arguments = {key: value for key, value in arguments.items() if key in accepted}
    if name == "groups":
        # The search keeps this argument for its splitter. A number of folds has no use for it.
        arguments.pop(name, None)
        if hasattr(search.cv, "split"):
            arguments[name] = True
    return arguments


def _candidates_with_other_steps(search: BaseSearchCV) -> list[Any]:
    """Return the searched estimator once for each step that the search replaces or removes."""
    grids = getattr(search, "param_grid", getattr(search, "param_distributions", []))
    if isinstance(grids, dict):
        grids = [grids]
    parameters = search.estimator.get_params()
    return [
        clone(search.estimator).set_params(**{parameter: value})
        for grid in grids
        for parameter, values in grid.items()
        if parameter in parameters and isinstance(values, list | tuple)
        for value in values
        if value is None or hasattr(value, "fit")
    ]
