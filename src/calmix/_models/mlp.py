"""A multilayer perceptron (MLP) in NumPy, so that predicting needs no torch.

Training fits one torch network for each cross-validation fold (`_training/learners/vectors/mlp.py`)
and saves these *fold models* stacked in one state dict. `MLPMember` reads that dict, and averages
their outputs. Each fold model takes these steps:

1. Append a piecewise-linear encoding of the numeric features to the input, and centre the result.
2. Apply the hidden layers. The last one is the embedding by which outliers are detected.
3. Apply a linear head, which gives logits, or a regression's mean and log std.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, strip_prefix
from calmix._utils.validation import check_count, lookup

# This many rows are predicted at a time, so that their activations stay in the processor's cache.
_CHUNK_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class MLPArchitecture:
    """The shape of a network. The names of the fields are keys in saved models."""

    members: int  # the number of fold models
    width: int  # the number of units in each hidden layer of one fold model
    numbers: int  # the number of numeric features that get a piecewise-linear encoding
    bins: int  # the number of bins in the encoding of each
    depth: int  # the number of hidden layers; with none it is a linear model
    activation: str
    input_dropout: float
    dropout: float

    def __post_init__(self) -> None:
        check_count("depth", self.depth, least=0, most=100)  # It may come from a damaged file.

    def weight_count(self, features: int, outputs: int) -> int:
        """Return roughly how many weights all the fold models have together."""
        if not self.depth:
            return self.members * features * outputs
        n_inputs = features + self.numbers * self.bins
        first_layer = n_inputs * self.width
        later_layers = (self.depth - 1) * self.width**2
        head = self.width * outputs
        return self.members * (first_layer + later_layers + head)


class MLPMember:
    """A trained MLP, as one member of the ensemble in `ensemble.py`.

    `settings` holds the fields of `MLPArchitecture`, and `weights` is the state dict as arrays.
    Matrix products use `dtype`. In float32, a row's last digits depend on its place in the batch,
    because of how BLAS rounds.
    """

    def __init__(self, settings: Json, weights: Tensors, dtype: type) -> None:
        architecture = MLPArchitecture(**settings)
        self._fold_count = architecture.members
        self._activation = lookup("activation", architecture.activation, _ACTIVATIONS)
        # The torch network's first module, "block1.0", encodes and centres the input.
        input_weights = strip_prefix("block1.0", weights)
        self._piecewise_linear = _PiecewiseLinear(
            input_weights["columns"], input_weights["slope"], input_weights["offset"]
        )
        first, *self._later_layers = read_layers(architecture, weights, dtype)
        # All fold models read the same input, so one product serves as the first layer of them all.
        self._first_weight = np.hstack(list(first.weight))  # (inputs, fold models × width)
        # The bias absorbs the centring: (x − centre) W + b = x W + (b − centre W).
        centre = input_weights["centre"][None]
        self._first_bias = (first.bias - centre @ first.weight).ravel()

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Return the mean output of the fold models, and the embedding."""
        means = []
        embeddings = []
        for start in range(0, len(x), _CHUNK_ROWS):
            outputs, embedding = self.by_fold(x[start : start + _CHUNK_ROWS])
            means.append(outputs.mean(axis=0, dtype=float))
            embeddings.append(embedding.astype(np.float32))
        return np.concatenate(means), np.concatenate(embeddings)

    def by_fold(self, x: Array) -> tuple[Array, Array]:
        """Return the outputs (fold models, rows, outputs), and the embedding.

        The embedding is the first fold model's last hidden layer, or the input of a linear model.
        """
        inputs = np.hstack([x, self._piecewise_linear(x)], dtype=self._first_weight.dtype)
        hidden = inputs @ self._first_weight
        hidden += self._first_bias
        if not self._later_layers:  # A linear model, whose first layer is its head.
            return self._split_by_fold(hidden), x

        hidden = self._split_by_fold(self._activation(hidden))
        *hidden_layers, head = self._later_layers
        for layer in hidden_layers:
            hidden = hidden @ layer.weight
            hidden += layer.bias
            hidden = self._activation(hidden)
        outputs = hidden @ head.weight + head.bias
        return outputs, hidden[0]

    def _split_by_fold(self, hidden: Array) -> Array:
        """View (rows, fold models × width) as (fold models, rows, width)."""
        return hidden.reshape(len(hidden), self._fold_count, -1).swapaxes(0, 1)


class _PiecewiseLinear(NamedTuple):
    """The encoding of Gorishniy et al. (2022): for each bin of a number, a ramp from 0 to 1."""

    columns: Array  # The indices of the numeric features.
    slope: Array  # (bins, numeric features)
    offset: Array  # (bins, numeric features)

    def __call__(self, x: Array) -> Array:
        """Return clip(slope · x + offset, 0, 1), as (rows, bins × numeric features)."""
        ramps = x[:, None, self.columns] * self.slope
        ramps += self.offset
        return ramps.clip(0, 1, out=ramps).reshape(len(x), -1)


class _Layer(NamedTuple):
    weight: Array  # (fold models, inputs, outputs)
    bias: Array  # (fold models, 1, outputs)


def read_layers(architecture: MLPArchitecture, weights: Tensors, dtype: type) -> list[_Layer]:
    """Return the linear layers in order, from the torch network's state dict."""
    # The linear layer is module 0 of its block, as in "block2.0". In the first block it is module
    # 2, because the piecewise-linear encoding and a dropout come before it.
    names = [
        "block1.2" if number == 1 else f"block{number}.0"
        for number in range(1, architecture.depth + 1)
    ]
    n_folds = architecture.members
    layers = []
    for name in [*names, "head"]:
        weight = weights[f"{name}.weight"]
        n_outputs = -1 if name == "head" else architecture.width  # NumPy infers the head's.
        # The fold models are stacked along the first axis: (fold models × outputs, inputs).
        weight = weight.reshape(n_folds, n_outputs, weight.shape[1])
        bias = weights[f"{name}.bias"].reshape(n_folds, 1, -1)
        layers.append(_Layer(np.ascontiguousarray(weight.mT, dtype), bias))
    return layers


def _relu_in_place(x: Array) -> Array:
    return np.maximum(x, 0, out=x)


def _silu_in_place(x: Array) -> Array:
    """Compute x / (1 + exp(−x)). The exponential is several times as fast in float32."""
    with np.errstate(over="ignore"):
        denominator = np.negative(x, dtype=np.float32)
        np.exp(denominator, out=denominator)
        denominator += 1
        return np.divide(x, denominator, out=x)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": _relu_in_place, "silu": _silu_in_place}
