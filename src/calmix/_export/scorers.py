"""Trained models as torch modules, so that they can be exported to ONNX.

A scorer is the trained model between the input's encoding and the calibration. It maps features to
logits (n, classes) or, for a regression, to the standardised mean and log std (n, 2).

- For tables, a weighted ensemble of boosted trees and multilayer perceptrons (MLPs). It predicts in
  NumPy, which ONNX cannot trace, so `EnsembleModule` repeats it in torch.
- For images, a network that is averaged over augmented copies of each image: `PixelScorerModule`.

Each module is built from what a saved model holds: a JSON description, and its weights by name. It
must compute the same as the class that its docstring names. Every export checks that it does.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from calmix._export.float64 import as_float64
from calmix._export.forest import ForestModule
from calmix._models.ensemble import features_of_member
from calmix._models.mlp import MLPArchitecture, read_layers
from calmix._models.networks.images import restore_network
from calmix._models.networks.pixel_scorer import augmented_views
from calmix._training.learners.vectors.piecewise_linear import PiecewiseLinear
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, strip_prefix
from calmix._utils.messages import quote


class TreesModule(ForestModule):
    """The torch version of `TreesMember`: boosted trees, and the link from their sum to outputs."""

    def __init__(self, settings: Json, weights: Tensors) -> None:
        super().__init__(weights)
        self._is_classifier = settings["link"] == "logits"
        self._predicts_log_mean = settings["link"] == "log"
        self._mean_offset = settings["offset"]

    def forward(self, x: Tensor) -> Tensor:
        sums = super().forward(x)
        if self._is_classifier:
            # With two classes, the trees give one log-odds, which is split between two logits.
            is_binary = sums.shape[1] == 1
            return sums * as_float64([-0.5, 0.5]) if is_binary else sums
        mean = (sums.exp() if self._predicts_log_mean else sums) + as_float64(self._mean_offset)
        # Broadcast (n, 1) to the columns [mean, 0]. The 0 is the log std, which trees lack.
        return mean * as_float64([1, 0])


class MLPModule(nn.Module):
    """The torch version of `MLPMember`: the mean of one MLP for each training fold, in float64.

    onnxruntime up to 1.29 fuses some pairs of nodes into kernels that exist only for float32, and
    then cannot load a float64 graph. The network that was trained has two such pairs: a transpose
    next to a matrix product, and x × sigmoid(x). This module computes the same without them.
    """

    def __init__(self, settings: Json, weights: Tensors) -> None:
        super().__init__()
        architecture = MLPArchitecture(**settings)
        self._activation = _ACTIVATIONS[architecture.activation]
        encoding_weights = strip_prefix("block1.0", weights)  # the network's first module
        # The number of features is not saved, so it is worked out from the encoding's outputs. They
        # are the features themselves, and then one for each bin of each numeric feature.
        n_encoded = len(encoding_weights["centre"])
        n_bin_outputs = architecture.numbers * architecture.bins
        n_features = n_encoded - n_bin_outputs
        self.encoding = PiecewiseLinear(n_features, architecture.numbers, architecture.bins)
        self.encoding.load_state_dict(
            {name: torch.tensor(array) for name, array in encoding_weights.items()}
        )
        self.encoding.double()
        self.layers = nn.ModuleList(
            _FoldLayer(layer.weight, layer.bias)
            for layer in read_layers(architecture, weights, np.float64)
        )

    def forward(self, x: Tensor) -> Tensor:
        *hidden_layers, head = self.layers
        hidden = self.encoding(x.double())
        for layer in hidden_layers:
            hidden = self._activation(layer(hidden))
        return head(hidden).mean(dim=0)


class _FoldLayer(nn.Module):
    """A linear layer for each fold model, which gives (folds, rows, outputs)."""

    def __init__(self, weight: Array, bias: Array) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight))  # (folds, inputs, outputs)
        self.bias = nn.Parameter(torch.tensor(bias, dtype=torch.float64))  # (folds, 1, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


def _silu(x: Tensor) -> Tensor:
    """Return x × sigmoid(x), written as a division so that onnxruntime does not fuse it."""
    return x / (as_float64(1) + torch.exp(-x))


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "silu": _silu}

# The kinds of ensemble member that can be exported. Each is built from its settings and weights.
MEMBER_MODULES: dict[str, Callable[[Json, Tensors], nn.Module]] = {
    "mlp": MLPModule,
    "trees": TreesModule,
}


class EnsembleModule(nn.Module):
    """The torch version of `EnsembleScorer`: the weighted mean of its members, in float64.

    A regression may also have a forest that corrects its std. Then the log std becomes
    exponent × the ensemble's log std + forest(features, predicted mean).
    """

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        super().__init__()
        self.members = nn.ModuleList()
        self._member_weights: list[float] = []
        self._member_features: list[slice | list[int]] = []
        for index, saved in enumerate(architecture["members"]):
            member_tensors = strip_prefix(f"members.{index}", weights)
            self.members.append(_member_module(saved["kind"], saved["settings"], member_tensors))
            self._member_weights.append(saved["share"])
            self._member_features.append(features_of_member(architecture, saved))
        # The total weight of the members that predict each output. That is 1, except for a
        # regression's log std, which only the MLPs predict.
        self._weight_by_output = architecture.get("divisors", 1)

        self.std_forest: ForestModule | None = None
        if "spread" in architecture:  # the name under which that forest is saved
            self.std_forest = ForestModule(strip_prefix("spread", weights))
            self._std_exponent = architecture["spread"]["power"]

    def forward(self, x: Tensor) -> Tensor:
        total = as_float64(0)
        for weight, member, features in zip(
            self._member_weights, self.members, self._member_features, strict=True
        ):
            total = total + as_float64(weight) * member(x[:, features])
        outputs = total / as_float64(self._weight_by_output)
        if self.std_forest is None:
            return outputs

        mean = outputs[:, :1]
        correction = self.std_forest(torch.cat([x, mean.float()], dim=1))
        log_std = as_float64(self._std_exponent) * outputs[:, 1:] + correction
        return torch.cat([mean, log_std], dim=1)


def _member_module(kind: str, settings: Json, weights: Tensors) -> nn.Module:
    """Build one member of an ensemble, or raise an error if its kind has no torch version."""
    if kind not in MEMBER_MODULES:
        raise CalmixError(
            f"An ensemble member of the kind {quote(kind)} cannot be exported to "
            "ONNX. Serve this run with calmix.load."
        )
    return MEMBER_MODULES[kind](settings, weights)


class PixelScorerModule(nn.Module):
    """The torch version of `PixelScorer`: a network averaged over test-time augmentations.

    Those are the "views": mirrored or shifted copies of each image.
    """

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        super().__init__()
        self._view_options = architecture.get("views", {})
        self.network = restore_network(architecture, weights, torch.device("cpu"))

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = [self.network(view) for view in augmented_views(pixels, **self._view_options)]
        return torch.stack(outputs).mean(dim=0).double()
