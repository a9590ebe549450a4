"""scikit-learn estimators. They read, train and predict through the same code as `calmix train`."""

import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from calmix._arrays import Array, ArrayLike
from calmix._errors import CalmixError, check_count, collect_warnings, plural, quote
from calmix._folders import PathLike, check_writable
from calmix._saved.repairing import check_calibrator
from calmix._saved.table_model import TableModel, numbered
from calmix._tables.read import read_table
from calmix._tables.table import Table
from calmix._tables.target import MAX_CLASSES, Target
from calmix._tables.text import to_text
from calmix._training.methods import named
from calmix._training.rows import MAX_EPOCHS, Part, generator
from calmix._training.splits import Ties
from calmix._training.tables import fitting
from calmix._training.tables.copies import merged
from calmix._training.tables.rows import to_learn_from
from calmix.mixing import Method

__all__ = ["MixupClassifier", "MixupRegressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        method: str | Method = "auto",
        *,
        epochs: int | None = None,
        calibrator: str = "auto",
        categorical: Sequence[str | int] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.method = method
        self.epochs = epochs
        self.calibrator = calibrator
        self.categorical = categorical
        self.random_state = random_state

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Rows with the same value in `groups`, such as one patient's, stay in the same fold."""
        self.__dict__.pop("_fitted", None)
        if self.epochs is not None:
            check_count("epochs", self.epochs, 1, MAX_EPOCHS)
        if y is None:
            raise CalmixError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table, name = self._table(X, reset=True), getattr(y, "name", None)
        y = column_or_1d(check_array(y, dtype=None, ensure_2d=False, input_name="y"), warn=True)
        check_consistent_length(table.positions, y, groups)
        target, y = self._target(name if name and isinstance(name, str) else "target", y)
        check_calibrator(self.calibrator, target.task)
        method = self.method if isinstance(self.method, Method) else named(self.method, (), target.task)
        rows, weights = merged(table, y, _weights(sample_weight, len(y)))
        if len(rows) < 2 or (target.classes and np.ptp(y[rows]) == 0):
            found = plural(len(rows), "sample") + " of one class" * bool(target.classes)
            raise CalmixError(f"Fitting takes rows that differ in y and have a weight above zero, and got {found}.")
        ties = None if groups is None else Ties(column_or_1d(groups), in_time=False).of(rows)
        seed = self._seed()
        with collect_warnings() as self._notes:
            part, categorical = Part(table, rows, y[rows], ties), self._categorical(X, table)
            prepared = to_learn_from(part, list(table.columns), target, categorical, generator(seed), weights)
            self._fitted = fitting.fit(prepared, method, epochs=self.epochs, seed=seed, calibrator=self.calibrator)
        assert isinstance(self._fitted.model, TableModel)
        self._fitted.model._array_columns = None if hasattr(self, "feature_names_in_") else self.n_features_in_
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a run for `calmix.load` and `calmix predict`, with a report on the out-of-fold predictions."""
        check_is_fitted(self)
        check_writable(Path(path), overwrite)
        fitting.untested(self._fitted, self._notes).save(Path(path), overwrite)

    def _target(self, name: str, y: Array) -> tuple[Target, Array]:
        raise NotImplementedError

    def _columns(self, X: Any, reset: bool = False) -> dict[str, Any]:
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"  # NumPy would spell the numbers
            X = check_array(X, dtype=object if mixed else None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        if not hasattr(X, "columns"):
            columns = list(numbered(X, self.n_features_in_).values())
        else:
            columns = [values for _, values in X.items()] if hasattr(X, "items") else X.get_columns()
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(self.n_features_in_)])
        if len(set(names)) < len(names):
            raise CalmixError("X has more than one column of the same name. Rename them.")
        return dict(zip(names, columns, strict=True))

    def _table(self, X: Any, reset: bool) -> Table:
        return read_table(self._columns(X, reset))

    def _categorical(self, X: Any, table: Table) -> set[str]:
        names = list(table.columns)
        types = zip(names, map(str, getattr(X, "dtypes", ())), strict=False)
        found = {name for name, kind in types if kind.lower().startswith(("categor", "enum"))}
        given = () if self.categorical is None else self.categorical
        for column in [given] if isinstance(given, str) else given:
            if not isinstance(column, str):
                check_count("A column's number in categorical", column, 0, len(names) - 1)
            found.add(table.resolve(column) if isinstance(column, str) else names[column])
        return found

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            check_count("random_state", self.random_state, 0, 2**32 - 1)
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class MixupClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Calibrated class probabilities for a table: an array, or a pandas or polars frame as it comes.

    `method` is "auto", another name that `--method` takes, or a `calmix.mixing.Method`. `epochs` turns early stopping
    off. `categorical` lists, by name or number, the columns whose numbers are codes.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> MixupClassifier(random_state=0).fit(x, np.where(x.sum(axis=1) > 0, "up", "down")).predict([[1, 1]]).tolist()
    ['up']
    """

    def predict_proba(self, X: Any) -> Array:
        columns = self._columns(X)
        return self._fitted.model.predict_proba(columns)

    def predict(self, X: Any) -> Array:
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def _target(self, name: str, y: Array) -> tuple[Target, Array]:
        check_classification_targets(y)
        self.classes_, ids = np.unique(y, return_inverse=True)
        if len(self.classes_) > MAX_CLASSES:
            raise CalmixError(f"{quote(name)} has {len(self.classes_):,} classes, and the limit is {MAX_CLASSES:,}.")
        return Target(name, [to_text(label) for label in self.classes_.tolist()]), ids.astype(float)


class MixupRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A mean and a calibrated standard deviation for each row of a table. Its settings are `MixupClassifier`'s."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        columns = self._columns(X)
        return self._fitted.model.predict(columns, return_std=return_std)

    def _target(self, name: str, y: Array) -> tuple[Target, Array]:
        return Target(name, None), check_array(y.astype(float), ensure_2d=False, input_name="y")


def _weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    weights = np.asarray(1 if sample_weight is None else sample_weight, float)
    if weights.shape not in ((), (rows,)):
        raise CalmixError(f"sample_weight has shape {weights.shape}. Give one weight for each of the {rows:,} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise CalmixError("sample_weight has a value that is negative or not finite. Weights are 0 or more.")
    return np.broadcast_to(weights, rows)
