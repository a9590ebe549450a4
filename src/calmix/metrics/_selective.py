"""The area under the risk-coverage curve (AURC), which measures how well a model can abstain.

A model answers only the rows whose confidence reaches a threshold. The *coverage* is the fraction
of the rows that it answers, and the *risk* is the error rate of those answers. Geifman, Uziel and
El-Yaniv (2019, arXiv 1805.08206) take each row's confidence as the threshold in turn:

    AURC = mean over the rows i of  risk(confidence ≥ confidence of row i)

No threshold can separate rows of equal confidence, so they are answered together. The result
therefore does not depend on the rows' order, and a weight of 2 is the same as a repeated row.
"""

from dataclasses import dataclass

import numpy as np

from calmix._data.dense import IGNORE_INDEX
from calmix._data.predictions import Probabilities, TopLabels
from calmix._utils.arrays import ArrayLike
from calmix.metrics._estimates import Interval, Mean, wilson_interval


@dataclass(frozen=True)
class Aurc(Mean):
    """The AURC. `scores` are its value plus each row's influence on it."""

    def interval(self, level: float = 0.95, seed: int = 0) -> Interval:
        """Return the interval of a mean, widened for outcomes that are too rare to have occurred.

        The few confident mistakes weigh most, and a sample may have none. So the interval reaches
        at least as far on each side as that of a proportion with no events.
        """
        value, low, high = super().interval(level, seed)
        _, unseen_rate = wilson_interval(0.0, self.rows.effective_size(self.scores), level)
        low = min(low, value - float(unseen_rate) * value)
        high = max(high, value + float(unseen_rate) * (1 - value))
        return Interval(value, low, max(min(high, 1.0), value))


def aurc_estimate(rows: TopLabels) -> Aurc:
    """Compute the AURC, and each row's influence on it.

    A row acts in two ways. Its confidence is one of the thresholds, and it is among the answers at
    that threshold and at every lower one.
    """
    is_mistake = rows.prediction != rows.y
    # These arrays have an entry for each distinct confidence, from the highest.
    _, rank = np.unique(-rows.confidence, return_inverse=True)
    weight = np.bincount(rank, rows.weight) / rows.total_weight
    mistakes = np.bincount(rank, rows.weigh(is_mistake)) / rows.total_weight
    coverage = np.cumsum(weight)
    coverage[coverage == 0] = 1  # Only rows of no weight are answered here, so any number will do.
    risk = np.cumsum(mistakes) / coverage

    # One more answer moves a threshold's risk by (is_mistake − risk) / coverage. Sum the two terms
    # over the row's own threshold and all lower ones.
    cost_of_mistake = np.cumsum((weight / coverage)[::-1])[::-1]
    gain_of_answer = np.cumsum((weight * risk / coverage)[::-1])[::-1]
    scores = (risk - gain_of_answer)[rank] + is_mistake * cost_of_mistake[rank]
    return Aurc(scores, rows, least=0)


def aurc(
    y: ArrayLike,
    probs: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
) -> float:
    """Compute the area under the risk-coverage curve. Lower is better.

    It is the mean error rate of the k most confident predictions, for k from 1 to n. Rows of equal
    confidence enter together. A confidence that says nothing about the mistakes gives about the
    model's error rate.

    Args:
        y: The class ids, (n,).
        probs: Probabilities (n, K), or (n,) for class 1.
        sample_weight: Sampling weights, (n,). Only their ratios matter.
        ignore_index: The class id of the rows, pixels or tokens to leave out.
        class_dim: The class axis of the scores, if each pixel or token has a label.

    >>> round(aurc([1, 1, 1, 0], [0.9, 0.8, 0.7, 0.6]), 4)  # (0 + 0 + 0 + 1/4) / 4
    0.0625
    """
    rows = Probabilities.of(y, probs, sample_weight, ignore_index=ignore_index, class_dim=class_dim)
    return aurc_estimate(rows).value
