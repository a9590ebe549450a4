"""Thresholds for abstaining and for conformal sets, from held-out rows that a run keeps for the purpose."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, check_fraction
from calmix._folders import Tensors
from calmix.calibrators._conformal import Conformal
from calmix.metrics._rows import Classified, Events, Gaussians

_RISK = 0.05  # the chance that the true error rate is above the promised one
_CANDIDATES = 20


def risk_curve(events: Events) -> tuple[Array, Array, Array]:
    """For each distinct confidence, highest first: itself, the rows at or above it, and the mistakes among those."""
    order = np.argsort(-events.probability)
    confidence = events.probability[order]
    last = np.flatnonzero(np.append(confidence[1:] != confidence[:-1], True))
    return confidence[last].astype(np.float64), last + 1, np.cumsum(~events.y[order])[last]


@dataclass(frozen=True)
class Guards:
    """`tensors` may hold the three arrays of `risk_curve`, and `Conformal`'s scores."""

    tensors: Tensors
    classes: int

    @classmethod
    def fit(cls, rows: Classified | Events | Gaussians) -> Self:
        tensors: Tensors = {}
        if not isinstance(rows, Events):
            tensors["scores"] = Conformal()._fit(rows).scores_
        if not isinstance(rows, Gaussians):
            curve = risk_curve(rows if isinstance(rows, Events) else rows.events())
            tensors |= zip(("confidence", "answered", "mistakes"), curve, strict=True)
        return cls(tensors, rows.classes if isinstance(rows, Classified) else 0)

    def threshold(self, error_rate: float) -> float | None:
        """The least confidence at which to answer, so that at most `error_rate` of the answers are wrong.

        An exact binomial upper bound is checked at 20 thresholds, chosen without looking at the labels. They share
        a 5% risk, so picking the most generous one that passes keeps the guarantee. None if no threshold passes.
        """
        from scipy.special import bdtr

        check_fraction("The error rate", error_rate)
        if "confidence" not in self.tensors:
            raise CalmixError("--error-rate is for classification. For a regression, ask for intervals with --level.")
        confidence, answered, mistakes = (self.tensors[key] for key in ("confidence", "answered", "mistakes"))
        fewest = math.log(_RISK / _CANDIDATES) / math.log1p(-error_rate)  # that could pass with no mistake at all
        sizes = np.linspace(min(fewest, answered[-1]), answered[-1], _CANDIDATES)
        candidates = np.unique(np.searchsorted(answered, sizes))
        passed = bdtr(mistakes[candidates], answered[candidates], error_rate) <= _RISK / len(candidates)
        if not passed.any():
            return None
        chosen = candidates[passed][-1]
        return float(confidence[chosen])

    def conformal(self, level: float) -> Conformal:
        conformal = Conformal(level)
        if "scores" not in self.tensors:
            raise CalmixError("--level needs a probability for every class, and this run has top labels only.")
        conformal.scores_, conformal.n_classes_ = self.tensors["scores"], self.classes
        return conformal
