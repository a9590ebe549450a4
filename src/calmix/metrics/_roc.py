"""The receiver operating characteristic (ROC) curve and the precision-recall curve of a risk.

Both trace what happens as the threshold falls from the highest risk to the lowest. They are built
from the counts that the AUROC has made, so the rows are not sorted again.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._utils.arrays import Array

# Neighbouring points are then at most 0.005 apart on the ROC curve, which a plot cannot resolve.
_POINTS = 401


@dataclass(frozen=True)
class RocCurve:
    """Evenly spaced points on the ROC curve, from flagging no row to flagging all of them."""

    sensitivity: Array
    false_positive_rate: Array
    prevalence: float

    @classmethod
    def of(cls, cases: Array, controls: Array) -> Self:
        """Build from the weights of the events and of the others at each distinct risk, rising."""
        sensitivity = np.append(0, np.cumsum(cases[::-1])) / cases.sum()
        false_positive_rate = np.append(0, np.cumsum(controls[::-1])) / controls.sum()
        # Within a tie, this interpolation amounts to flagging a random part of the tied rows.
        distance = sensitivity + false_positive_rate
        points = np.linspace(0, 2, _POINTS)
        return cls(
            sensitivity=np.interp(points, distance, sensitivity),
            false_positive_rate=np.interp(points, distance, false_positive_rate),
            prevalence=float(cases.sum() / (cases.sum() + controls.sum())),
        )

    @property
    def precision(self) -> Array:
        """The precision at each point. The first flags no row, and so repeats the second."""
        true_positives = self.prevalence * self.sensitivity[1:]
        false_positives = (1 - self.prevalence) * self.false_positive_rate[1:]
        precision = true_positives / (true_positives + false_positives)
        return np.append(precision[0], precision)
