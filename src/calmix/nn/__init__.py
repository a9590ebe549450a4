"""Calibrate a PyTorch model as a module, on the device where it already is.

`Calibrated` wraps a trained model with a calibrator. `collect` returns a model's logits and the
labels, for an audit or for any calibrator. `BestModel` keeps the best weights of a training run.

>>> import torch
>>> x = torch.randn(200, 3)
>>> loader = [(x, (x + torch.randn(200, 3)).argmax(dim=1))]
>>> Calibrated(torch.nn.Identity(), "temperature").fit(loader, verbose=False)(x).shape
torch.Size([200, 3])
"""

from calmix._utils.errors import needs_extra

with needs_extra(None, "calmix.nn"):
    from calmix.nn._best import BestModel
    from calmix.nn._calibrated import Calibrated
    from calmix.nn._collect import Collected, collect
    from calmix.nn._decisions import Prediction

__all__ = ["BestModel", "Calibrated", "Collected", "Prediction", "collect"]
