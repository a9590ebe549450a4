"""scikit-learn estimators."""

from calmix.estimators._mixup import MixupClassifier, MixupRegressor

__all__ = ["MixupClassifier", "MixupRegressor"]
