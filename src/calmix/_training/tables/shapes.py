"""The networks that are tried on a table, and how long each is trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calmix._training.tables.rows import TableRows

_MOST_RAMPS, _RAMP_INPUTS = 16, 512  # for each number, and for all of them together
_WIDTH, _WIDE, _MANY_CLASSES = 64, 128, 16


@dataclass(frozen=True)
class Shape:
    name: str
    network: dict[str, Any]  # the settings of `mlp`
    epochs: int
    patience: int  # epochs without a better loss before stopping
    batch_size: int
    rate: float
    decay: float

    def weights(self, inputs: int, outputs: int) -> int:
        members, width, depth, numbers, ramps = map(self.network.__getitem__, _SIZES)
        return members * width * (inputs + numbers * ramps + (depth - 1) * width + outputs)


_SIZES = "members", "width", "depth", "numbers", "ramps"


def shapes(rows: TableRows, epochs: int | None) -> list[Shape]:
    """One network that can step like a tree, and a smooth one. Epochs that are asked for are all run."""
    count, numbers = len(rows.training.y), len(rows.numbers)
    ramps = min(_MOST_RAMPS, _RAMP_INPUTS // max(1, numbers))
    stepped = {"numbers": numbers * (ramps > 1), "ramps": ramps * (ramps > 1)}
    smooth = {"numbers": 0, "ramps": 0}
    if rows.target.classes:
        planned = 60 * min(1, (3000 / count) ** 0.35)
        recipes = [
            ("stepped", stepped | _layers(2, "relu", input_dropout=0.25, dropout=0.1), 0.02, 0.6),
            ("smooth", smooth | _layers(2, "silu", dropout=0.1), 0.02, 0.2),
        ]
    else:  # a fine fit takes more steps, and dropout's noise spoils it
        planned = 160 * min(1, (1500 / count) ** 0.45)
        recipes = [
            ("stepped", stepped | _layers(3, "silu"), 0.01, 0.1),
            ("smooth", smooth | _layers(3, "relu"), 0.02, 0.2),
        ]
    batch_size, planned = int(np.clip(count / 10, 32, 512)), max(4, round(planned))
    timing = epochs or planned, epochs or max(3, planned // 6), batch_size
    size = {"members": rows.fold_count, "width": _WIDE if rows.outputs > _MANY_CLASSES else _WIDTH}
    return [Shape(name, size | network, *timing, rate, decay) for name, network, rate, decay in recipes]


def _layers(depth: int, activation: str, input_dropout: float = 0.0, dropout: float = 0.0) -> dict[str, Any]:
    return {"depth": depth, "activation": activation, "input_dropout": input_dropout, "dropout": dropout}
