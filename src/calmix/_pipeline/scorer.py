"""Scorers, which turn encoded rows into raw outputs and embeddings. The one for vectors is plain NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from calmix._arrays import Array
from calmix._errors import check_count, lookup
from calmix._folders import Json, Tensors, prefixed, under
from calmix._pipeline.forest import Forest, Link

_CHUNK_ROWS = 256


class Scorer(ABC):
    device: Any = "cpu"
    unit_length = False  # whether its embeddings are compared by direction alone
    layers: tuple[int, ...] = ()  # the widths of the earlier layers' statistics with which an embedding starts

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        self.architecture, self.weights = architecture, weights

    @abstractmethod
    def batches(self, features: Any) -> Iterator[tuple[Any, Any]]:
        """float64 outputs and float32 embeddings, some rows at a time."""

    def __call__(self, features: Any) -> tuple[Array, Array]:
        outputs, embeddings = zip(*self.batches(features), strict=True)
        return np.concatenate(outputs), np.concatenate(embeddings)

    def in_float32(self) -> "Scorer":
        """The same to within rounding, and quicker on many rows."""
        return self

    def dump(self) -> tuple[Json, Tensors]:
        return {"architecture": self.architecture} if self.architecture else {}, prefixed("network", self.weights)


class IdentityScorer(Scorer):
    """For a saved calibrator, whose rows are already another model's predictions."""

    def __init__(self) -> None:
        super().__init__({}, {})

    def batches(self, features: Any) -> Iterator[tuple[Any, Any]]:
        yield features, None


class EnsembleScorer(Scorer):
    """MLPs and forests, whose outputs are averaged by their shares. A regression's log std is the MLPs' alone; with a
    `spread`, it is a multiple of that plus one more forest, which also sees the mean.

    The embedding is that of the first MLP's first member. Without one it is the features that `embedding` lists, and
    a backbone's features are an embedding already.

    Products are in float64: BLAS rounds a row by its place in the batch, which in float32 shows in the eighth digit.
    """

    def __init__(self, architecture: Json, weights: Tensors, dtype: type = float) -> None:
        super().__init__(architecture, weights)
        lookup("kind of network", architecture["kind"], {"blend": None})
        forests = architecture.get("forests", [])
        check_count("The number of networks", len(architecture["networks"]), 0 if forests else 1, 100)
        self._networks = [
            _MLP(one, under(f"networks.{k}", weights), dtype) for k, one in enumerate(architecture["networks"])
        ]
        self._forests = [
            (one["share"], Link(one["link"], one["offset"]), Forest(**under(f"forests.{k}", weights)))
            for k, one in enumerate(forests)
        ]
        self._spread = Forest(**under("spread", weights)) if "spread" in architecture else None
        self.unit_length = architecture.get("embedded", False)

    def in_float32(self) -> Scorer:
        return EnsembleScorer(self.architecture, self.weights, np.float32)

    def batches(self, features: Array) -> Iterator[tuple[Array, Array]]:
        shares = self.architecture["shares"]
        for start in range(0, len(features), _CHUNK_ROWS):
            x = features[start : start + _CHUNK_ROWS]
            results = [network(x) for network in self._networks]
            total: Any = sum(share * output for share, (output, _) in zip(shares, results, strict=True))
            total = sum((share * link(forest(x)) for share, link, forest in self._forests), total)
            if shares and self._forests and self._forests[0][1].name != "logits":
                total[:, 1] /= sum(shares)
            if self._spread:
                rest = self._spread(np.column_stack([x, total[:, 0].astype(np.float32)]))
                total[:, 1] = self.architecture["spread"]["power"] * total[:, 1] + rest[:, 0]
            if self.unit_length:
                embedding = x[:, self.architecture.get("first_embedded", 0) :]
            else:
                embedding = results[0][1] if results else x[:, self.architecture["embedding"]]
            yield total, embedding.astype(np.float32)


def _relu(x: Array) -> Array:
    return np.maximum(x, 0, out=x)


def _silu(x: Array) -> Array:
    with np.errstate(over="ignore"):
        exponential = np.negative(x, dtype=np.float32)  # exp is several times as fast in float32
        return np.divide(x, np.add(np.exp(exponential, out=exponential), 1, out=exponential), out=x)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": _relu, "silu": _silu}


class _MLP:
    """What `_learners.vectors.mlp` computes outside training. Activations are (members, rows, width)."""

    def __init__(self, settings: Json, weights: Tensors, dtype: type) -> None:
        depth = settings["depth"]
        check_count("depth", depth, 0, 100)
        self._activation = lookup("activation", settings["activation"], _ACTIVATIONS)
        self._embedding, self._layers = under("block1.0", weights), list[tuple[Array, Array]]()
        for name in (*["block1.2"][:depth], *(f"block{number}.0" for number in range(2, depth + 1)), "head"):
            weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            weight = weight.reshape(settings["members"], -1 if name == "head" else settings["width"], weight.shape[1])
            self._layers.append((np.ascontiguousarray(weight.mT, dtype), bias.reshape(len(weight), 1, -1)))
        self._members = settings["members"]
        weight, bias = self._layers.pop(0)  # all members read the same input, so one product serves them
        self._first = np.hstack(list(weight)), (bias - self._embedding["centre"][None] @ weight).ravel()

    def __call__(self, x: Array) -> tuple[Array, Array]:
        columns, slope, offset = (self._embedding[key] for key in ("columns", "slope", "offset"))
        bins = x[:, None, columns] * slope
        bins = np.add(bins, offset, out=bins).clip(0, 1, out=bins).reshape(len(x), -1)
        hidden = np.hstack([x, bins], dtype=self._first[0].dtype) @ self._first[0]
        hidden += self._first[1]
        if not self._layers:  # a linear model
            return hidden.reshape(len(x), self._members, -1).mean(axis=1, dtype=float), x
        hidden = self._activation(hidden).reshape(len(x), self._members, -1).swapaxes(0, 1)
        *blocks, (head, last_bias) = self._layers
        for weight, bias in blocks:
            hidden = hidden @ weight
            hidden = self._activation(np.add(hidden, bias, out=hidden))
        return (hidden @ head + last_bias).mean(axis=0, dtype=float), hidden[0]
