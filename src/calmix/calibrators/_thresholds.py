"""Thresholds for abstaining and for conformal sets, from held-out rows that a run keeps for the purpose."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._arrays import Array
from calmix._errors import CalmixError, option
from calmix._folders import Tensors
from calmix._predictions import Events, Gaussians, Predictions, Probabilities, TopLabels
from calmix.calibrators._conformal import conformal_scores, conformal_threshold

_RISK = 0.05  # the chance that the true error rate is above the promised one
_CANDIDATES = 20


def risk_curve(events: Events) -> tuple[Array, Array, Array]:
    """For each distinct confidence, highest first: itself, the rows at or above it, and the mistakes among those.

    With weights or clusters, both count effective rows. If the mistakes lie on heavier rows than the rest, it is
    their weight that makes one row: otherwise a run of light rows would seem to rule a heavy mistake out.
    """
    order, counts = np.argsort(-events.probability), np.ones(len(events), np.int64)
    if (spread := events.variance_weight) is not None:
        weight = events.weigh(counts)
        counts = weight / max(spread[part].sum() / weight[part].sum() for part in (weight > 0, ~events.y) if part.any())
    confidence = events.probability[order]
    last = np.flatnonzero(np.append(confidence[1:] != confidence[:-1], True))
    answered, mistakes = np.cumsum(counts[order])[last], np.cumsum((counts * ~events.y)[order])[last]
    return confidence[last].astype(np.float64), answered, mistakes


@dataclass(frozen=True)
class Thresholds:
    """`tensors` may hold the three arrays of `risk_curve`, in whole rows, and the conformal scores."""

    tensors: Tensors

    @classmethod
    def fit(cls, rows: Predictions) -> Self:
        tensors: Tensors = {}
        if isinstance(rows, Probabilities | Gaussians):
            tensors["scores"] = conformal_scores(rows)
        if isinstance(rows, TopLabels):
            confidence, answered, mistakes = risk_curve(rows.events())
            answered = np.floor(answered + 1e-6).astype(np.int64)  # both are rounded to the safe side
            mistakes = np.minimum(np.ceil(mistakes - 1e-6).astype(np.int64), answered)
            last = np.append(np.diff(answered) > 0, True)
            tensors |= {"confidence": confidence[last], "answered": answered[last], "mistakes": mistakes[last]}
        return cls(tensors)

    def abstention(self, error_rate: float) -> float | None:
        """The least confidence at which to answer, so that at most `error_rate` of the answers are wrong.

        An exact binomial upper bound is checked at 20 thresholds, chosen without looking at the labels. They share
        a 5% risk, so picking the most generous one that passes keeps the guarantee. None if no threshold passes.
        """
        from scipy.special import bdtr

        if "confidence" not in self.tensors:
            raise CalmixError(
                f"{option('error_rate')} is for classification. For a regression, ask for intervals with "
                f"{option('level')}."
            )
        confidence, answered, mistakes = (self.tensors[key] for key in ("confidence", "answered", "mistakes"))
        fewest = math.log(_RISK / _CANDIDATES) / math.log1p(-error_rate)  # that could pass with no mistake at all
        sizes = np.linspace(min(fewest, answered[-1]), answered[-1], _CANDIDATES)
        candidates = np.unique(np.searchsorted(answered, sizes))
        passed = bdtr(mistakes[candidates], answered[candidates], error_rate) <= _RISK / len(candidates)
        return float(confidence[candidates[passed][-1]]) if passed.any() else None

    def conformal(self, level: float) -> float:
        if "scores" not in self.tensors:
            raise CalmixError(
                f"{option('level')} needs a probability for every class, and this run has top labels only."
            )
        return conformal_threshold(self.tensors["scores"], level)
