"""Calibrate a PyTorch model as a module, on the device where it already is.

`Calibrated` wraps a trained model with a calibrator, and `calibrate_head` folds a correction into
the model's own weights. `evaluate` audits a model, and `collect` returns its logits and the labels,
for any calibrator. `BestModel` keeps the best weights of a training run.

>>> import torch
>>> x = torch.randn(200, 3)
>>> loader = [(x, (x + torch.randn(200, 3)).argmax(dim=1))]
>>> Calibrated(torch.nn.Identity(), "temperature").fit(loader, verbose=False)(x).shape
torch.Size([200, 3])
"""

from importlib import import_module
from typing import Any

from calmix._utils.errors import needs_extra

with needs_extra(None, "calmix.nn"):
    from calmix.nn._best import BestModel
    from calmix.nn._calibrated import Calibrated
    from calmix.nn._collect import Collected, collect
    from calmix.nn._decisions import Prediction

__all__ = [
    "BestModel",
    "Calibrated",
    "Collected",
    "Prediction",
    "calibrate_head",
    "collect",
    "evaluate",
]

# A function that returns a report belongs to a higher layer, so it is imported on first use.
_MODULE_BY_NAME = {
    "calibrate_head": "calmix._api.calibrate_head",
    "evaluate": "calmix._api.evaluate",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
    raise AttributeError(f"module 'calmix.nn' has no attribute {name!r}")
