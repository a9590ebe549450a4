"""The network, image size, optimizer and schedule that suit a set of images."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from calmix._arrays import Array
from calmix._errors import CalmixError, check_count, option, quote, suggestion
from calmix._folders import Json
from calmix._learners.pixels.augment import Augment
from calmix._learners.pixels.networks import build_network, has_batch_norm, timm_config
from calmix._pipeline.task import Task

MAX_SIZE = 1024
_SMALL = 64  # pixels: up to this, a network trained from scratch does well
_PRETRAINED = "timm/resnet18.a1_in1k"
_RESNETS = {"resnet18": [2, 2, 2, 2], "resnet34": [3, 4, 6, 3]}
_MANY, _LEAST_SIDE, _CONVNET_WIDTH = 20_000, 8, 32


def default_model(native: tuple[int, int], count: int) -> str:
    if max(native) > _SMALL:
        return _PRETRAINED
    return "resnet18" if count >= _MANY and torch.cuda.is_available() else "convnet"


def image_size(model: str, native: tuple[int, int], wanted: int | None) -> tuple[int, int]:
    if wanted is not None:
        check_count(option("size"), wanted, _LEAST_SIDE, MAX_SIZE)
    if model.startswith("timm/"):
        config = timm_config(model.removeprefix("timm/"))
        _, height, width = config.input_size
        if config.fixed_input_size:
            if wanted not in (None, height):
                raise CalmixError(f"{model} takes images of {width}×{height} pixels only. Leave {option('size')} out.")
            return height, width
        least = max(_SMALL, *(config.min_input_size or (0,)))
        side = wanted or min(height, max(least, math.ceil(max(native) / 32) * 32))
        return side, side
    if model != "convnet" and model not in _RESNETS:
        known = ["convnet", *_RESNETS, _PRETRAINED]
        raise CalmixError(f"Unknown model {quote(model)}. {suggestion(model, known)} Any of timm's is timm/NAME.")
    scale = (wanted or min(_SMALL, max(native))) / max(native)
    return max(_LEAST_SIDE, round(native[0] * scale)), max(_LEAST_SIDE, round(native[1] * scale))


def architecture_for(model: str, pixels: Array) -> Json:
    """`pixels` are a sample of the training images."""
    values, size, name = pixels.reshape(-1, 3)[::7], pixels.shape[1:3], model.removeprefix("timm/")
    scaling = {"mean": values.mean(axis=0).round(2).tolist(), "std": values.std(axis=0).clip(1).round(2).tolist()}
    if model == "convnet":
        stride = max(1, min(math.ceil(max(size) / 20), min(size) // 4))
        return {"kind": "convnet", "stride": stride, "width": _CONVNET_WIDTH, **scaling}
    if model in _RESNETS:
        return {"kind": "resnet", "blocks": _RESNETS[model], **scaling}
    if "." in name:
        scaling = {key: [255.0 * value for value in getattr(timm_config(name), key)] for key in scaling}
    return {"kind": "timm", "name": name, **scaling}


@dataclass(frozen=True)
class Recipe:
    model: str
    size: tuple[int, int]
    architecture: Json
    augment: Augment

    @property
    def pretrained(self) -> bool:
        return "." in self.model

    def epochs(self, count: int) -> int:
        if self.pretrained:
            return int(np.clip(20_000 // count, 3, 12))
        return int(np.clip(270_000 // count, 10, 60)) if self.model == "convnet" else 60

    def batch_size(self, count: int, processes: int) -> int:
        """Over all processes."""
        if count < 4 * processes:
            raise CalmixError(f"{count} training images are too few to share among {processes} processes. Use fewer.")
        return max(128 if max(self.size) <= _SMALL and not self.pretrained and count >= 4000 else 32, 16 * processes)

    def network(self) -> nn.Module:
        built = build_network(self.architecture, **({"pretrained": True} if self.pretrained else {}))
        return built.to(memory_format=torch.channels_last)

    def optimizer(self, network: nn.Module, task: Task) -> torch.optim.Optimizer:
        """With each group's peak learning rate."""
        if self.architecture["kind"] != "timm":
            if not task.classes:  # squared error has no bound on its gradient, and SGD diverges on it
                return torch.optim.AdamW(network.parameters(), 0.005, weight_decay=0.1, fused=True)
            return torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=2e-3, nesterov=True, fused=True)
        # Weights that BatchNorm normalises can take larger steps than a pretrained transformer's.
        rates = (1e-3, 1e-3) if not self.pretrained else (7e-4, 7e-3) if has_batch_norm(network) else (3e-5, 1e-3)
        groups = [{"params": part.parameters(), "lr": lr} for part, lr in zip(network.children(), rates, strict=True)]
        return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
