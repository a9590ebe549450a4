"""Each scorer again, as a torch module that can be exported."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from calmix._export.inputs import double
from calmix._folders import Json, Tensors, under
from calmix._learners.pixels.networks import restore_network
from calmix._learners.pixels.scorer import views_of
from calmix._learners.vectors.mlp import mlp

_TREES = 500  # at a time, which bounds the memory that a large batch takes


class Forest(nn.Module):
    def __init__(self, tensors: Mapping[str, Any]) -> None:
        super().__init__()
        self._own = {name: torch.tensor(array) for name, array in tensors.items()}

    def forward(self, x: Tensor) -> Tensor:
        total, (_, width, outputs) = self._own["bias"].double(), self._own["leaves"].shape
        for features, borders, leaves in zip(
            *(self._own[key].split(_TREES) for key in ("features", "borders", "leaves")), strict=True
        ):
            answers = x.index_select(1, features.flatten().long()) > borders.flatten()
            leaf = answers.float().unflatten(1, features.shape) @ 2.0 ** torch.arange(features.shape[1])
            chosen = nn.functional.embedding(
                leaf.long() + width * torch.arange(len(leaves)), leaves.reshape(-1, outputs)
            )
            total = total + chosen.double().sum(dim=1)
        return total


class Ensemble(nn.Module):
    """As `EnsembleScorer`, in float64."""

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        super().__init__()
        self._architecture, self.networks = architecture, nn.ModuleList()
        for number, settings in enumerate(architecture["networks"]):
            self.networks.append(network := mlp(architecture["inputs"], architecture["outputs"], **settings))
            network.load_state_dict(
                {name: torch.tensor(one) for name, one in under(f"networks.{number}", weights).items()}
            )
        self.networks.double()
        self._forests = architecture.get("forests", [])
        self.forests = nn.ModuleList(Forest(under(f"forests.{k}", weights)) for k in range(len(self._forests)))
        self.spread = Forest(under("spread", weights)) if "spread" in architecture else None

    def forward(self, x: Tensor) -> Tensor:
        shares = self._architecture["shares"]
        total: Any = sum(
            double(share) * one(x.double()).mean(dim=1) for share, one in zip(shares, self.networks, strict=True)
        )
        if shares and self._forests and self._forests[0]["link"] != "logits":
            total = total * double([1, 1 / sum(shares)])
        for settings, forest in zip(self._forests, self.forests, strict=True):
            total = total + double(settings["share"]) * _link(forest(x), settings)
        if self.spread is None:
            return total
        rest = self.spread(torch.cat([x, total[:, :1].float()], dim=1))
        return torch.cat([total[:, :1], double(self._architecture["spread"]["power"]) * total[:, 1:] + rest], dim=1)


def _link(sums: Tensor, settings: Json) -> Tensor:
    if settings["link"] == "logits":
        return sums if sums.shape[1] > 1 else sums * double([-0.5, 0.5])
    return ((sums.exp() if settings["link"] == "log" else sums) + double(settings["offset"])) * double([1, 0])


class Views(nn.Module):
    """As `PixelScorer`."""

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        super().__init__()
        self._views, self.network = (
            architecture.get("views", {}),
            restore_network(architecture, weights, torch.device("cpu")),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.stack([self.network(view) for view in views_of(pixels, **self._views)]).mean(dim=0).double()
