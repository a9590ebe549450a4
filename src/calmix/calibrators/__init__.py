"""Calibrate a model's confidence after training. Nothing here imports torch.

Fit a calibrator on rows that the model did not train on:

>>> calibrator = Temperature(inputs="logits").fit([[2, 0]] * 4, [0, 0, 0, 1])
>>> calibrator.predict_proba([[2, 0]]).round(2)
array([[0.75, 0.25]])
"""

from calmix.calibrators._auto import Auto
from calmix.calibrators._base import Calibrator, Identity
from calmix.calibrators._conformal import Conformal
from calmix.calibrators._isotonic import Isotonic
from calmix.calibrators._logistic import Platt, Quadratic
from calmix.calibrators._names import load
from calmix.calibrators._per_label import PerLabel
from calmix.calibrators._prior import PriorShift
from calmix.calibrators._spline import Spline
from calmix.calibrators._structured import StructuredMatrix, StructuredVector
from calmix.calibrators._temperature import Capped, Temperature, VarianceScaling

__all__ = [
    "Auto",
    "Calibrator",
    "Capped",
    "Conformal",
    "Identity",
    "Isotonic",
    "PerLabel",
    "Platt",
    "PriorShift",
    "Quadratic",
    "Spline",
    "StructuredMatrix",
    "StructuredVector",
    "Temperature",
    "VarianceScaling",
    "load",
]
