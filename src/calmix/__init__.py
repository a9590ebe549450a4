"""Train, audit and calibrate models whose confidence has to be right.

Names are imported on first use, so that `import calmix` is quick and does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from calmix._errors import CalmixError, CalmixWarning
from calmix._version import __version__

if TYPE_CHECKING:
    from calmix import calibrators, metrics, mixing, nn, plots
    from calmix._pipeline.predictor import Predictor
    from calmix._pipeline.run import Run
    from calmix._workflows.calibrate import calibrate
    from calmix._workflows.compare import compare
    from calmix._workflows.load import load
    from calmix._workflows.train import train
    from calmix._workflows.tune import tune
    from calmix.estimators import MixupClassifier, MixupRegressor
    from calmix.mixing import SKMixup
    from calmix.report import Comparison, Report, Tuning, audit

__all__ = [
    "CalmixError",
    "CalmixWarning",
    "Comparison",
    "MixupClassifier",
    "MixupRegressor",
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
    "nn",
    "plots",
    "train",
    "tune",
]

_HOMES = {"Predictor": "_pipeline.predictor", "Run": "_pipeline.run", "SKMixup": "mixing"}
_HOMES |= dict.fromkeys(("Comparison", "Report", "Tuning", "audit"), "report")
_HOMES |= dict.fromkeys(("MixupClassifier", "MixupRegressor"), "estimators")
_HOMES |= {name: f"_workflows.{name}" for name in ("calibrate", "compare", "load", "train", "tune")}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"calmix.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"calmix.{name}")
    raise AttributeError(f"module 'calmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
