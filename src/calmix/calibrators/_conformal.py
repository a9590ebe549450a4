"""Split conformal prediction."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._arrays import Array, ArrayLike, as_probabilities, as_std, as_vector
from calmix._errors import CalmixError, check_fraction, warn
from calmix.calibrators._base import Fitted
from calmix.metrics._rows import Classified, Gaussians


@dataclass(eq=False)
class Conformal(Fitted):
    """Sets of classes, or intervals, that hold the truth for at least `level` of new rows.

    The guarantee is an average over rows like the fitted ones, which must have served nothing else.

    >>> Conformal(level=0.8).fit([0] * 4, [1] * 4, [1, -2, 3, -4]).predict_interval([10], [1])
    array([[ 6., 14.]])
    """

    name = "conformal"
    level: float = 0.9

    def __post_init__(self) -> None:
        check_fraction("level", self.level)

    def fit(self, *arrays: ArrayLike) -> Self:
        """`fit(probs, y)` for sets, or `fit(mean, std, y)` for intervals."""
        if len(arrays) not in (2, 3):
            raise CalmixError(f"Conformal.fit takes (probs, y) or (mean, std, y), not {len(arrays)} arguments.")
        *predictions, y = arrays
        return self._fit(Classified.of(y, *predictions) if len(arrays) == 2 else Gaussians.of(y, *predictions))

    def predict_set(self, probs: ArrayLike) -> Array:
        """Booleans (n, K): the classes in each row's set. The most probable class is always in."""
        self._check_fitted()
        table, top, _ = as_probabilities(probs)
        if table.shape[1] != self.n_classes_:
            fitted = f"{self.n_classes_} classes" if self.n_classes_ else "a regression; call predict_interval"
            raise CalmixError(f"probs has {table.shape[1]} classes, but this Conformal was fitted on {fitted}.")
        return self._members(table, top)

    def predict_interval(self, mean: ArrayLike, std: ArrayLike) -> Array:
        """The low and high end (n, 2) of each row's interval."""
        self._check_fitted()
        if self.n_classes_:
            raise CalmixError("This Conformal was fitted on class probabilities. Call predict_set.")
        centre = as_vector(mean, "mean")
        half = self._threshold() * as_std(std, len(centre))
        return np.stack([centre - half, centre + half], axis=1)

    def _fit(self, rows: Classified | Gaussians) -> Self:
        self.scores_ = np.sort(-rows.true_probability if isinstance(rows, Classified) else np.abs(rows.z))
        self.n_classes_ = rows.classes if isinstance(rows, Classified) else 0
        return self

    def _members(self, probs: Array, top: Array) -> Array:
        members = probs >= np.float64(-self._threshold())
        members[np.arange(len(probs)), top] = True
        return members

    def _rank(self) -> int:
        return max(1, math.ceil((len(self.scores_) + 1) * self.level - 1e-9))

    def _threshold(self) -> float:
        if self._rank() > len(self.scores_):
            warn(
                f"A level of {self.level} takes at least {math.ceil(self.level / (1 - self.level) - 1e-9):,} held-out "
                f"rows and there are {len(self.scores_):,}, so nothing can be ruled out. Choose a lower level."
            )
            return math.inf
        return float(self.scores_[self._rank() - 1])
