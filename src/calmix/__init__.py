"""Train, audit, calibrate and monitor models whose confidence has to be right.

Names are imported on first use, so that `import calmix` is quick and does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from calmix._core.errors import CalmixError, CalmixWarning
from calmix._version import __version__

if TYPE_CHECKING:
    from calmix import calibrators, metrics, mixing, nn, plots
    from calmix._predict.predictor import Predictor
    from calmix._runs.load import load
    from calmix._runs.run import Run
    from calmix._training.calibrate import calibrate
    from calmix._training.compare import compare
    from calmix._training.train import train
    from calmix._training.tune import tune
    from calmix.estimators import CalibratedClassifier, CalibratedRegressor, MixupClassifier, MixupRegressor
    from calmix.mixing._kernel import SKMixup
    from calmix.report import Comparison, Monitoring, Report, Tuning, audit, monitor

__all__ = [
    "CalibratedClassifier",
    "CalibratedRegressor",
    "CalmixError",
    "CalmixWarning",
    "Comparison",
    "MixupClassifier",
    "MixupRegressor",
    "Monitoring",
    "Predictor",
    "Report",
    "Run",
    "SKMixup",
    "Tuning",
    "__version__",
    "audit",
    "calibrate",
    "calibrators",
    "compare",
    "load",
    "metrics",
    "mixing",
    "monitor",
    "nn",
    "plots",
    "train",
    "tune",
]

_HOMES = {"Predictor": "_predict.predictor", "Run": "_runs.run", "load": "_runs.load", "SKMixup": "mixing"}
_HOMES |= dict.fromkeys(("Comparison", "Monitoring", "Report", "Tuning", "audit", "monitor"), "report")
_HOMES |= dict.fromkeys(
    ("CalibratedClassifier", "CalibratedRegressor", "MixupClassifier", "MixupRegressor"), "estimators"
)
_HOMES |= {name: f"_training.{name}" for name in ("calibrate", "compare", "train", "tune")}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"calmix.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"calmix.{name}")
    raise AttributeError(f"module 'calmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
