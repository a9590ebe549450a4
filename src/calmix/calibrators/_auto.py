"""Choosing a calibrator by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calmix._arrays import Array
from calmix._errors import check_count, suppress_warnings, warn
from calmix.calibrators._base import Calibrator, Identity
from calmix.calibrators._isotonic import Isotonic
from calmix.calibrators._logistic import Platt, Quadratic
from calmix.calibrators._structured import StructuredMatrix, StructuredVector
from calmix.calibrators._temperature import Temperature
from calmix.metrics._scores import ZERO_STAND_IN

FOLDS = 5
MIN_ROWS = 2 * FOLDS
_MAX_MATRIX_CLASSES = 128
_MIN_ISOTONIC_ROWS = 1000  # on fewer, it sometimes wins by luck and then does far worse
_MAX_ROWS, _MAX_CELLS = 50_000, 5_000_000  # of the sample on which the choice is made


def folds(rows: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """The rows to fit on and the rows to score, for each fold."""
    fold = np.random.default_rng(seed).permutation(rows) % FOLDS
    return ((np.flatnonzero(fold != held), np.flatnonzero(fold == held)) for held in range(FOLDS))


@dataclass(eq=False)
class Auto(Calibrator):
    """The simplest calibrator whose cross-validated NLL is within one paired standard error of the best.

    Changing nothing is among the choices, since a fit on few rows often does harm; `keep=False` removes it.
    After `fit`, `calibrator_` is the choice and `scores_` has each candidate's cross-validated NLL.

    >>> Auto().fit([0.99] * 40, [1, 1, 1, 0] * 10).calibrator_.name
    'temperature'
    """

    name = "auto"
    keep: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("seed", self.seed, 0, 2**63)

    def _candidates(self, rows: int, classes: int) -> list[type[Calibrator]]:
        """Simplest first."""
        candidates: list[type[Calibrator]] = [Identity, Temperature] if self.keep else [Temperature]
        if classes == 2:
            return [*candidates, Platt, Quadratic, *[Isotonic] * (rows >= _MIN_ISOTONIC_ROWS)]
        return [*candidates, StructuredVector, *[StructuredMatrix] * (classes <= _MAX_MATRIX_CLASSES)]

    def _fit(self, logits: Array, y: Array) -> None:
        rows, classes = logits.shape
        candidates = self._candidates(rows, classes)
        self.scores_: dict[str, float] = {}
        choice = candidates[0]
        if rows < MIN_ROWS:
            warn(f"Choosing a calibrator takes at least {MIN_ROWS} rows and there are {rows}: using {choice.name!r}.")
        else:
            sample = np.random.default_rng(self.seed).permutation(rows)[: min(_MAX_ROWS, _MAX_CELLS // classes)]
            losses = np.array([self._losses(kind, logits[sample], y[sample]) for kind in candidates])
            means = losses.mean(axis=1)
            excess = losses - losses[means.argmin()]
            close = excess.mean(axis=1) <= excess.std(axis=1, ddof=1) / np.sqrt(len(sample))
            choice = candidates[int(close.argmax())]
            self.scores_ = {kind.name: float(mean) for kind, mean in zip(candidates, means, strict=True)}
        self.calibrator_ = choice(inputs="logits")
        self.calibrator_._fit(logits, y)
        self.calibrator_.n_classes_ = classes

    def _predict(self, logits: Array) -> Array:
        return self.calibrator_._predict(logits)

    def _losses(self, kind: type[Calibrator], logits: Array, y: Array) -> Array:
        """Each row's NLL under a calibrator that was fitted without it."""
        truth = np.empty(len(y))
        with suppress_warnings():
            for fitted, scored in folds(len(y), self.seed):
                calibrator = kind(inputs="logits")
                calibrator._fit(logits[fitted], y[fitted])
                truth[scored] = calibrator._predict(logits[scored])[np.arange(len(scored)), y[scored]]
        return -np.log(np.where(truth == 0, ZERO_STAND_IN, truth))
