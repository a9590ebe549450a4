"""Train, audit and repair models whose confidence has to be right.

Names are imported on first use, so that `import calmix` is quick and does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from calmix._errors import CalmixError, CalmixWarning
from calmix._version import __version__

if TYPE_CHECKING:
    from calmix import calibrators, metrics, mixing, plots
    from calmix._experiments.compare import compare
    from calmix._saved import Predictor, load
    from calmix.estimators import MixupClassifier, MixupRegressor
    from calmix.mixing import SKMixup
    from calmix.report import Comparison, Report, audit

__all__ = [
    "CalmixError",
    "CalmixWarning",
    "Comparison",
    "MixupClassifier",
    "MixupRegressor",
    "Predictor",
    "Report",
    "SKMixup",
    "__version__",
    "audit",
    "calibrators",
    "compare",
    "load",
    "metrics",
    "mixing",
    "plots",
]

_HOMES = {
    "Predictor": "_saved",
    "load": "_saved",
    "SKMixup": "mixing",
    "Report": "report",
    "audit": "report",
    "compare": "_experiments.compare",
    "Comparison": "report",
    "MixupClassifier": "estimators",
    "MixupRegressor": "estimators",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"calmix.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"calmix.{name}")
    raise AttributeError(f"module 'calmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
