"""What all calibrators share: checks at the boundary, and state that saves as JSON and tensors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from calmix._arrays import Array, ArrayLike, as_labels, as_logits, as_probabilities, log, softmax
from calmix._errors import CalmixError, check_choice, quote_all, warn
from calmix._folders import PathLike, Tensors, prefixed, write_run


@dataclass(eq=False)
class Fitted:
    """Dataclass fields are the settings; attributes that end in `_` are what `fit` learned."""

    name: ClassVar[str]

    def save(self, path: PathLike, *, classes: Sequence[object] | None = None, overwrite: bool = False) -> None:
        """Write a folder of JSON and safetensors that `calmix.calibrators.load` and `calmix predict` open.

        `classes` names the columns of the scores, for files that don't number them from 0.
        """
        described, tensors = self._dump()
        count = getattr(self, "n_classes_", 0)
        names = [str(name) for name in (range(count) if classes is None else classes)]
        if len(names) != count or len(set(names)) != count:
            raise CalmixError(f"classes must give {count} different names, not {quote_all(names)}.")
        model = {"classes": names or None, "calibrator": described}
        write_run(Path(path), model, prefixed("calibrator", tensors), {}, overwrite)

    def _check_fitted(self) -> None:
        if not self._learned():
            raise CalmixError(f"This {type(self).__name__} is not fitted. Call fit first.")

    def _learned(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key.endswith("_")}

    def _dump(self) -> tuple[dict[str, Any], Tensors]:
        self._check_fitted()
        described: dict[str, Any] = {
            "name": self.name,
            "settings": {field.name: getattr(self, field.name) for field in fields(self)},
            "fitted": {},
            "parts": {},
        }
        tensors: Tensors = {}
        for key, value in self._learned().items():
            if isinstance(value, np.ndarray):
                tensors[key] = value
            elif isinstance(value, Fitted):
                described["parts"][key], inner = value._dump()
                tensors |= prefixed(key, inner)
            else:
                described["fitted"][key] = value
        return described, tensors


@dataclass(eq=False)
class Calibrator(Fitted, ABC):
    """Maps a classifier's scores to calibrated probabilities.

    `inputs` says whether the scores are "probs" or "logits"; it is never guessed. Scores are (n, K), or (n,) for
    class 1. A subclass writes `_fit` and `_predict`, and always gets checked logits of shape (n, K).
    """

    inputs: str = "probs"

    def __post_init__(self) -> None:
        check_choice("kind of inputs", self.inputs, ("probs", "logits"))

    def fit(self, scores: ArrayLike, y: ArrayLike) -> Self:
        logits = self._logits(scores)
        labels = as_labels(y, *logits.shape)
        absent = np.flatnonzero(np.bincount(labels, minlength=logits.shape[1]) == 0)
        if len(absent):
            warn(
                f"No row that the calibrator was fitted on has the class at position {quote_all(absent)}, "
                "so its calibrated probability is unchecked. Fit on rows that include every class."
            )
        self._fit(logits, labels)
        self.n_classes_ = logits.shape[1]
        return self

    def predict_proba(self, scores: ArrayLike) -> Array:
        """Calibrated probabilities, float64 of shape (n, K)."""
        self._check_fitted()
        logits = self._logits(scores)
        if logits.shape[1] != self.n_classes_:
            raise CalmixError(
                f"The scores have {logits.shape[1]} classes, but the calibrator was fitted on {self.n_classes_}. "
                "Pass scores from the same model."
            )
        return self._predict(logits)

    def _logits(self, scores: ArrayLike) -> Array:
        return as_logits(scores) if self.inputs == "logits" else log(as_probabilities(scores)[0])

    @abstractmethod
    def _fit(self, logits: Array, y: Array) -> None: ...

    @abstractmethod
    def _predict(self, logits: Array) -> Array: ...


class Identity(Calibrator):
    """Changes nothing. `Auto` chooses it when no repair clearly helps."""

    name = "none"

    def _fit(self, logits: Array, y: Array) -> None:
        return

    def _predict(self, logits: Array) -> Array:
        return softmax(logits)


def smoothed(probs: Array, rows: int) -> Array:
    """Add one imaginary row, spread over the classes: n rows cannot show that something never happens."""
    return (rows * probs + 1 / probs.shape[1]) / (rows + 1)


def log_odds(logits: Array) -> Array:
    """Each class against the rest, as float64 (n, K); with two classes, class 1 alone, as (n, 1)."""
    if logits.shape[1] == 2:
        return logits[:, 1:].astype(np.float64) - logits[:, :1]
    from scipy.special import logsumexp

    odds = logits.astype(np.float64)
    top = np.arange(len(odds)), odds.argmax(axis=1)
    odds -= odds[top][:, None]
    shares = np.exp(odds)
    # For the top class, 1 - p would round to 0 long before its odds stop mattering.
    shares[top], odds[top] = 0, -np.inf
    with np.errstate(divide="ignore"):
        rest_of_top = logsumexp(odds, axis=1)
    odds -= np.log1p(np.maximum(shares.sum(axis=1, keepdims=True) - shares, 0))
    odds[top] = -rest_of_top
    return odds


def against_rest(logits: Array, y: Array) -> list[tuple[Array, Array]]:
    """For each column of `log_odds`: its scores, and whether each row is of that class."""
    classes = [1] if logits.shape[1] == 2 else range(logits.shape[1])
    return [(scores, y == k) for k, scores in zip(classes, log_odds(logits).T, strict=True)]
