"""Deciding which arguments of a wrapper's `fit` go to its estimator, and which to its splitter.

scikit-learn calls these arguments *metadata*. If its metadata routing is enabled, each object gets
what it has requested. Otherwise the estimator gets all the extra arguments, as in
`CalibratedClassifierCV`, and also the weights and the groups wherever it can take them.

https://scikit-learn.org/stable/metadata_routing.html
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import process_routing

from calmix._utils.arrays import Array, ArrayLike, as_weights
from calmix._utils.messages import quote_all
from calmix._utils.notes import warn
from calmix.estimators._calibrated.fit_arguments import find_fit_arguments


@dataclass(frozen=True)
class Metadata:
    """The arguments of a wrapper's `fit` other than X and y, by who uses them.

    Attributes:
        weight: The sample weights for the calibrator and the report, or None.
        groups: Labels for the rows that must stay in one fold, or None.
        estimator_params: The keyword arguments of the estimator's `fit`, for all the rows.
        splitter_params: The keyword arguments of the splitter's `split`.
    """

    weight: Array | None
    groups: ArrayLike | None
    estimator_params: dict[str, Any]
    splitter_params: dict[str, Any]


def route_metadata(
    wrapper: BaseEstimator,
    n_rows: int,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    fit_params: dict[str, Any],
) -> Metadata:
    """Distribute the arguments of the wrapper's `fit`, and warn of any that have no effect."""
    estimator = wrapper.estimator
    weight = _check_weights(sample_weight, n_rows)
    named = {"sample_weight": weight, "groups": groups}
    named = {name: values for name, values in named.items() if values is not None}

    # A frozen estimator is neither fitted nor split, so it need not declare any requests.
    is_frozen = isinstance(estimator, FrozenEstimator)
    if get_config()["enable_metadata_routing"] and not is_frozen:
        routed = process_routing(wrapper, "fit", **named, **fit_params)
        estimator_params = dict(routed.estimator.fit)
        splitter_params = dict(routed.splitter.split)
    else:
        estimator_params = {
            argument: values
            for name, values in named.items()
            for argument in find_fit_arguments(estimator, name)
        }
        estimator_params |= fit_params  # A step's own weights, if given, take precedence.
        splitter_params = {"groups": groups}
        if fit_params and is_frozen:
            warn(f"A frozen estimator is not fitted, so it ignores {quote_all(list(fit_params))}.")

    if weight is not None and "sample_weight" not in estimator_params:
        _warn_unless_model_takes_weights(estimator)
    return Metadata(weight, groups, estimator_params, splitter_params)


def _check_weights(weight: ArrayLike | None, n_rows: int) -> Array | None:
    """Return valid weights as an array, not rescaled: the estimator may depend on the scale."""
    if weight is None:
        return None
    weights = np.full(n_rows, weight) if np.isscalar(weight) else np.asarray(weight)
    as_weights(weights, n_rows)  # This raises an error if they are invalid.
    return weights


def _warn_unless_model_takes_weights(estimator: BaseEstimator) -> None:
    """Warn if no argument of the estimator's `fit` brings weights to the model that predicts."""
    if not any(find_fit_arguments(estimator, "sample_weight").values()):
        warn(
            f"{type(estimator).__name__} takes no sample_weight, or cannot pass it on to its "
            "model, so the weights serve only to calibrate it."
        )
