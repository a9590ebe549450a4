"""Wrappers that calibrate any scikit-learn estimator by cross-validation, without importing torch.

classifier.py      `CalibratedClassifier`.
scores.py          Its log-probabilities, made finite and comparable between folds.
regressor.py       `CalibratedRegressor`.
base.py            What both share: checking the input, and describing the fit in the report.
metadata.py        Distributing the arguments of `fit` between the estimator and the splitter.
fit_arguments.py   Finding how an estimator takes weights and groups, without metadata routing.
data.py         Passing X through the data checks.
folds.py           Fitting a model on each fold, and collecting the out-of-fold predictions.
splits.py          Choosing each fold's rows.
clones.py          Fitting one fold's model.
"""

from calmix.estimators._calibrated.classifier import CalibratedClassifier
from calmix.estimators._calibrated.regressor import CalibratedRegressor

__all__ = ["CalibratedClassifier", "CalibratedRegressor"]
