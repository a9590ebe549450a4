"""The networks that are tried on vectors, and how long each is trained."""

from dataclasses import dataclass, replace

import numpy as np

from calmix._folders import Json
from calmix._pipeline.task import Task

_MOST_BINS, _BIN_FEATURES = 16, 512  # for each number, and for all of them together
_WIDTH, _WIDE, _MANY_CLASSES = 64, 128, 16
_TITLES = {"stepped": "MLP with piecewise-linear embeddings", "smooth": "plain MLP", "large": "larger MLP"}
_TITLES |= {"linear": "linear head", "hidden": "MLP head"}


@dataclass(frozen=True)
class Recipe:
    key: str  # in the JSON
    architecture: Json  # the settings of `mlp`
    epochs: int
    patience: int  # epochs without a better loss before stopping
    batch_size: int
    learning_rate: float
    weight_decay: float

    @property
    def title(self) -> str:
        return _TITLES[self.key]

    def parameters(self, features: int, outputs: int) -> int:
        members, width, depth, numbers, bins = map(self.architecture.__getitem__, _SIZES)
        if not depth:
            return members * features * outputs
        return members * width * (features + numbers * bins + (depth - 1) * width + outputs)


_SIZES = "members", "width", "depth", "numbers", "ramps"


def recipes(task: Task, rows: int, numbers: int, members: int, epochs: int | None) -> list[Recipe]:
    """One network that can step like a tree, and a plain one. Epochs that are asked for are all run."""
    embedded, plain = _binned(numbers), _binned(0)
    if task.classes:
        planned = 60 * min(1, (3000 / rows) ** 0.35)
        first = embedded | _layers(2, "relu", input_dropout=0.25, dropout=0.1), 0.02, 0.6
        second = plain | _layers(2, "silu", dropout=0.1), 0.02, 0.2
    else:  # a fine fit takes more steps, and dropout's noise spoils it
        planned = 160 * min(1, (1500 / rows) ** 0.45)
        first, second = (embedded | _layers(3, "silu"), 0.01, 0.1), (plain | _layers(3, "relu"), 0.02, 0.2)
    planned = max(4, round(planned))
    timing = epochs or planned, epochs or max(3, planned // 6), int(np.clip(rows / 10, 32, 512))
    size = {"members": members, "width": _WIDE if task.outputs > _MANY_CLASSES else _WIDTH}
    return [
        Recipe(key, size | layers, *timing, rate, decay)
        for key, (layers, rate, decay) in zip(("stepped", "smooth"), (first, second), strict=True)
    ]


def larger(plain: Recipe) -> Recipe:
    """For a table on which the first networks underfit."""
    architecture = plain.architecture | {"width": _WIDE, "depth": plain.architecture["depth"] + 1}
    timing = {"epochs": 2 * plain.epochs, "patience": 2 * plain.patience}
    return replace(plain, key="large", architecture=architecture, learning_rate=plain.learning_rate / 2, **timing)


def heads(rows: int, numbers: int, members: int, epochs: int | None) -> list[Recipe]:
    """For a backbone's embeddings: one hidden layer, and none, which for classes is a logistic regression.

    The fewer the rows, the more the weights decay, as a fixed prior would have it. Many rows get few epochs, and
    so larger steps.
    """
    planned = int(np.clip(40 * (1200 / rows) ** 0.35, 8, 60))
    timing = epochs or planned, epochs or max(3, planned // 3), int(np.clip(rows / 10, 16, 256))
    size, decay = {"members": members, "width": _WIDE} | _binned(numbers), min(1, 1200 / rows)
    rate = float(np.clip(1.5e-6 * rows, 0.003, 0.008))
    return [
        Recipe("hidden", size | _layers(1, "relu", dropout=0.1), *timing, rate, 3 * decay),
        Recipe("linear", size | _layers(0, "relu", input_dropout=0.25), *timing, 0.005, 4 * decay),
    ]


def _binned(numbers: int) -> Json:
    bins = min(_MOST_BINS, _BIN_FEATURES // numbers) if numbers else 0
    return {"numbers": numbers * (bins > 1), "ramps": bins * (bins > 1)}


def _layers(depth: int, activation: str, input_dropout: float = 0.0, dropout: float = 0.0) -> Json:
    return {"depth": depth, "activation": activation, "input_dropout": input_dropout, "dropout": dropout}
