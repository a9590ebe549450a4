"""`MixupClassifier` and `MixupRegressor`: `calmix.train` as scikit-learn estimators.

They train an ensemble of small neural networks and boosted trees by cross-validation, and calibrate
it on its out-of-fold predictions. The networks may use *mixing*: training on weighted averages of
pairs of rows, as Mixup does.

The base class, `MixupEstimator`, has the constructor, `fit` and `save`. These two classes add the
methods that predict, and say how the target is encoded.
"""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from calmix._models.tasks.base import Task
from calmix._models.tasks.classification import MAX_CLASSES, Classification
from calmix._models.tasks.regression import Regression
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix._utils.text import to_text
from calmix.estimators._mixup_base import MixupEstimator


class MixupClassifier(ClassifierMixin, MixupEstimator):  # type: ignore[misc]
    """A classifier with calibrated probabilities, for an array or a pandas or polars frame.

    Args:
        method: How the networks mix pairs of training rows: a name such as "mixup", "sk"
            (Similarity Kernel Mixup) or "none", or a `calmix.mixing.Method`. "auto" mixes only if
            that helps.
        model: "mlp", "trees", or "auto": an ensemble of both, or only the networks if `method` is
            not "auto".
        epochs: How many epochs to run, with no early stopping. Trees get at most 20 × `epochs`
            boosting rounds.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a
            copy is fitted.
        categorical: The columns, by name or number, whose numbers stand for categories.
        text: The columns, by name or number, of free text, which a frozen encoder embeds.
        text_model: That encoder: a name on Hugging Face, or a folder. By default, a MiniLM for
            their language.
        random_state: Decides the folds, the starting weights and the mixing.
        allow_markers: Whether to accept a target that looks like a missing-value code (-999).

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(x.sum(axis=1) > 0, "up", "down")
    >>> MixupClassifier(random_state=0).fit(x, y).predict([[1, 1]]).tolist()
    ['up']
    """

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities (n, K), in the order of `classes_`.

        Args:
            X: The features: an array (n, d), or a pandas or polars frame.
        """
        columns = self._read_columns(X)
        return self._fitted.predictor.predict_proba(columns)

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Args:
            X: The features: an array (n, d), or a pandas or polars frame.
        """
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def _encode_target(self, name: str, y: Array) -> tuple[Task, Array]:
        """Set `classes_`, and return the task with each row's index into it."""
        check_classification_targets(y)
        self.classes_, class_ids = np.unique(y, return_inverse=True)
        if len(self.classes_) > MAX_CLASSES:
            raise CalmixError(
                f"{quote(name)} has {len(self.classes_):,} classes, "
                f"and the limit is {MAX_CLASSES:,}."
            )
        class_names = [to_text(label) for label in self.classes_.tolist()]
        return Classification(name, class_names), class_ids


class MixupRegressor(RegressorMixin, MixupEstimator):  # type: ignore[misc]
    """A regressor that gives a mean and a calibrated standard deviation for each row.

    Args:
        method: How the networks mix pairs of training rows: a name such as "mixup", "sk"
            (Similarity Kernel Mixup) or "none", or a `calmix.mixing.Method`. "auto" mixes only if
            that helps.
        model: "mlp", "trees", or "auto": an ensemble of both, or only the networks if `method` is
            not "auto".
        epochs: How many epochs to run, with no early stopping. Trees get at most 20 × `epochs`
            boosting rounds.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a
            copy is fitted.
        categorical: The columns, by name or number, whose numbers stand for categories.
        text: The columns, by name or number, of free text, which a frozen encoder embeds.
        text_model: That encoder: a name on Hugging Face, or a folder. By default, a MiniLM for
            their language.
        random_state: Decides the folds, the starting weights and the mixing.
        allow_markers: Whether to accept a target that looks like a missing-value code (-999).
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predicted mean of each row.

        Args:
            X: The features: an array (n, d), or a pandas or polars frame.
            return_std: Whether to return `(mean, std)`.
        """
        columns = self._read_columns(X)
        return self._fitted.predictor.predict(columns, return_std=return_std)

    def _encode_target(self, name: str, y: Array) -> tuple[Task, Array]:
        """Return the task, with the targets as finite floats."""
        targets = check_array(y.astype(float), ensure_2d=False, input_name="y")
        return Regression(name), targets
