"""Choosing a calibrator by cross-validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._arrays import Array, ArrayLike, as_clusters, as_labels, as_weights
from calmix._errors import check_count, suppress_warnings, warn
from calmix._rows import Rows
from calmix._splits import assign_folds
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


@dataclass(eq=False)
class Auto(Calibrator):
    """The simplest calibrator whose cross-validated NLL is within one paired standard error of the best.

    Changing nothing is among the choices, since a fit on few rows often does harm.
    After `fit`, `calibrator_` is the choice and `scores_` has each candidate's cross-validated NLL.

    Args:
        inputs: Whether the scores are "probs" or "logits". It is never guessed.
        keep: Whether changing nothing is among the choices.
        seed: Decides the folds.

    >>> Auto().fit([0.99] * 40, [1, 1, 1, 0] * 10).calibrator_.name
    'temperature'
    """

    name = "auto"
    keep: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("seed", self.seed, 0, 2**63)

    def _candidates(self, rows: float, classes: int) -> list[type[Calibrator]]:
        """Simplest first."""
        candidates: list[type[Calibrator]] = [Identity, Temperature] if self.keep else [Temperature]
        if classes == 2:
            return [*candidates, Platt, Quadratic, *[Isotonic] * (rows >= _MIN_ISOTONIC_ROWS)]
        return [*candidates, StructuredVector, *[StructuredMatrix] * (classes <= _MAX_MATRIX_CLASSES)]

    def fit(
        self, scores: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike = None, clusters: ArrayLike = None
    ) -> Self:
        """Choose and fit on rows that the model did not train on, and return the calibrator.

        Args:
            scores: Probabilities or logits, as `inputs` says: (n, K), or (n,) for class 1.
            y: The class ids, (n,).
            sample_weight: Sampling weights, (n,). Their scale means nothing.
            clusters: Any labels, (n,). Rows that share one are not independent.
        """
        if clusters is None:
            return super().fit(scores, y, sample_weight=sample_weight)
        logits = self._logits(scores)
        self._fit(
            logits,
            as_labels(y, *logits.shape),
            as_weights(sample_weight, len(logits)),
            as_clusters(clusters, len(logits)),
        )
        self.n_classes_ = logits.shape[1]
        return self

    def _fit(self, logits: Array, y: Array, weight: Array | None = None, cluster: Array | None = None) -> None:
        rows, classes = Rows(y=y, weight=weight, cluster=cluster), logits.shape[1]
        counted = np.flatnonzero(rows.weigh(np.ones(len(y))))
        candidates = self._candidates(rows.effective_size(logits.argmax(axis=1) == y), classes)
        self.scores_: dict[str, float] = {}
        choice = candidates[0]
        if len(counted) < MIN_ROWS or (cluster is not None and not np.ptp(cluster[counted])):
            found = f"there are {len(counted)}" if len(counted) < MIN_ROWS else "these are one cluster"
            warn(f"Choosing a calibrator takes at least {MIN_ROWS} rows and {found}: using {choice.name!r}.")
        else:
            sample = np.random.default_rng(self.seed).permutation(counted)[: min(_MAX_ROWS, _MAX_CELLS // classes)]
            rows = rows[sample]
            losses = [self._losses(kind, logits[sample], rows) for kind in candidates]
            self.scores_ = {kind.name: rows.average(loss) for kind, loss in zip(candidates, losses, strict=True)}
            best = min(losses, key=rows.average)
            choice = next(
                kind
                for kind, loss in zip(candidates, losses, strict=True)
                if rows.average(loss - best) <= rows.standard_error(loss - best)
            )
        self.calibrator_ = choice(inputs="logits").fit(logits, y, sample_weight=weight)

    def _predict(self, logits: Array) -> Array:
        return self.calibrator_.predict_proba(logits)

    def _losses(self, kind: type[Calibrator], logits: Array, rows: Rows) -> Array:
        """Each row's NLL under a calibrator that was fitted without it."""
        fold = assign_folds(len(rows), FOLDS, np.random.default_rng(self.seed), cluster=rows.cluster)
        truth = np.empty(len(rows))
        with suppress_warnings():
            for held in fold == np.unique(fold)[:, None]:
                calibrator = kind(inputs="logits").fit(logits[~held], rows.y[~held], sample_weight=rows[~held].weight)
                truth[held] = calibrator.predict_proba(logits[held])[np.arange(held.sum()), rows.y[held]]
        return -np.log(np.where(truth == 0, ZERO_STAND_IN, truth))
